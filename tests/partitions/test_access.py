"""Neither operation weakens a table's access controls."""

import pytest

from tests.partitions.support import THREE_DAYS, avro, earlier_export, json_rows, outcomes
from tests.support.http_server import refusal

ONLY_ONE = "CREATE ROW ACCESS POLICY only_one ON $.t GRANT TO ('allUsers') FILTER USING (id = 1)"
TAGS = {"names": ["projects/p/locations/us/taxonomies/1/policyTags/2"]}
KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"


def deny_listing(servers):
    """As for every role below dataOwner."""
    denial = refusal(403, "accessDenied", "Permission bigquery.rowAccessPolicies.list denied on table t")
    servers.api.on(r"GET .*/rowAccessPolicies$", denial)


def test_a_table_with_row_policies_is_exported_only_when_asked_and_never_loaded(porter, dataset, servers):
    porter.create(THREE_DAYS)
    porter.run("export", end="2024-01-01")
    whole = porter.stored()
    dataset.execute(ONLY_ONE)
    servers.api.requests.clear()

    assert "--visible-only" in porter.run("export", status=1).errors
    assert "has row access policies" in porter.run("import", "--unprotected", status=1).errors
    assert (porter.stored(), servers.jobs) == (whole, [])

    output = porter.run("export", "--visible-only", end="2024-01-01")

    assert "only what this identity sees" in output.warnings
    assert (porter.exported_ids("2"), "fell from 2 rows to 1" in output.warnings) == ([1], True)

    dataset.execute("DROP ALL ROW ACCESS POLICIES ON $.t")
    porter.run("export", start="2024-01-03")

    assert "--unprotected" in porter.run("import", table="copy", status=1).errors
    assert "error" in porter.describe("copy")
    porter.run("import", "--unprotected", table="copy")
    assert porter.ids("copy") == [1, 4]


@pytest.mark.parametrize(
    ("statistics", "cause"),
    [
        ({"query": {"totalBytesProcessed": "0"}}, None),
        ({"query": {}}, "has row access policies"),
        (
            {
                "query": {"totalBytesProcessed": "0"},
                "rowLevelSecurityStatistics": {"rowLevelSecurityApplied": True},
            },
            "has row access policies",
        ),
        (None, "Cannot tell whether"),
    ],
)
def test_who_may_not_list_policies_learns_of_them_from_a_dry_run(porter, dataset, servers, statistics, cause):
    dataset.execute(
        "CREATE TABLE $.t (id INT64, seen TIMESTAMP) PARTITION BY DATE(seen) OPTIONS (require_partition_filter = TRUE)"
    )
    porter.put({"20240101/a.json": json_rows(1, 101)})
    deny_listing(servers)

    def dry_run(request):
        assert request.json["configuration"]["dryRun"]
        reply = request.forward()
        assert reply.status == 200, reply.body
        if statistics is None:
            return refusal(403, "accessDenied", "Permission bigquery.tables.getData denied")
        return reply.body | {"statistics": statistics}

    servers.api.on(r"POST .*/jobs$", dry_run)

    output = porter.run("import", "--dry-run", end="2024-01-01", status=1 if cause else 0)

    assert cause in output.errors if cause else "would replace" in outcomes(output)["20240101"]


@pytest.mark.parametrize("control", ["rowLevelSecurity", "dataMasking"])
def test_a_policy_that_only_the_job_reports_stops_the_export(porter, servers, control):
    porter.create(THREE_DAYS)
    porter.put(earlier := earlier_export(1, 10))
    done = {"status": {"state": "DONE"}, "statistics": {f"{control}Statistics": {f"{control}Applied": True}}}
    servers.api.on(r"POST .*/jobs$", lambda request: request.json | done)

    assert "--visible-only" in porter.run("export", end="2024-01-01", status=1).errors
    assert porter.stored() == earlier


def test_tags_and_keys_go_with_every_load_and_every_restored_table(porter, dataset, servers):
    for table in ("t", "plain"):
        dataset.execute(
            f"CREATE TABLE $.{table} (id INT64, day DATE, buyer STRUCT<email STRING>) PARTITION BY day"
        )
    dataset.execute(
        "INSERT INTO $.t VALUES (1, '2024-01-01', STRUCT('a')), (2, '2024-01-02', NULL), (3, '2024-01-03', NULL)"
    )

    def protect(table):
        table["schema"]["fields"][0]["policyTags"] = {"names": []}
        table["schema"]["fields"][2]["fields"][0]["policyTags"] = TAGS
        table["encryptionConfiguration"] = {"kmsKeyName": f"{KEY}/cryptoKeyVersions/1"}
        table["resourceTags"] = {"1/secrecy": "high"}

    def tags(resource):
        return resource["schema"]["fields"][2]["fields"][0].get("policyTags")

    servers.api.edit(r"GET .*/tables/t$", protect)
    for day, file_format in enumerate(("json", "parquet", "avro"), 1):
        date = f"2024-01-0{day}"
        output = porter.run("export", f"--format={file_format}", start=date, end=date)
        assert "will see these protected columns: buyer.email." in output.warnings
    nested = {"type": "record", "name": "Buyer", "fields": [{"name": "phone", "type": "string"}]}
    porter.put({"20240104/a.avro": avro({"id": 4, "buyer": None}, buyer=["null", nested])})
    servers.api.requests.clear()

    output = porter.run("import", end="2024-01-04", status=1)

    assert "a column buyer.phone" in output.errors
    loads = [job["load"] for job in servers.jobs]
    assert [tags(load) for load in loads] == [TAGS] * 3
    assert [load["destinationEncryptionConfiguration"] for load in loads] == [{"kmsKeyName": KEY}] * 3

    porter.run("import", table="copy", end="2024-01-01")

    created = servers.api.seen(r"POST .*/tables$")[0].json
    assert (tags(created), created["resourceTags"]) == (TAGS, {"1/secrecy": "high"})
    assert created["encryptionConfiguration"] == {"kmsKeyName": KEY}
    assert ".plain: buyer.email." in porter.run("import", "--dry-run", table="plain").warnings
