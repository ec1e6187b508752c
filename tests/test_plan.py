"""Plan and sync side by side: the sync takes the planned route or a named fallback, within the plan's bytes."""

import json

import pytest

from tests.support.billing import GIB, HugeTable
from tests.support.command import entry
from tests.support.http_server import refusal
from tests.support.read_server import NO_ROLE

METHODS = ("FULL_TABLE", "INCREMENTAL", "LOG_BASED")
NO_JOBS = refusal(403, "accessDenied", "Access Denied: User does not have bigquery.jobs.create permission")
_KINDS = {
    "table": "CREATE TABLE $.{0} AS SELECT * FROM $.base",
    "streaming": "CREATE TABLE $.{0} AS SELECT * FROM $.base",
    "view": "CREATE VIEW $.{0} AS SELECT * FROM $.base",
    "shards": "CREATE TABLE $.{0}_20240101 AS SELECT * FROM $.base",
}
# Routes that another one uses for its parts.
_WITHIN = {
    "windows": {"query", "export", "staged copy"},
    "staged copy": {"query", "storage read", "rest", "windows"},
}


def side_by_side(tap, servers, **options):
    """Each stream's plan and report."""
    printed = tap.run("--plan=json", status=None, **options)
    assert printed.stdout, printed.errors
    planned = json.loads(printed.stdout)["streams"]
    assert not servers.jobs + servers.read.reads
    output = tap.run(status=None, report_path="report.json", **options)
    reports = json.loads((tap.folder / "report.json").read_text())["streams"]
    servers.api.requests.clear()
    servers.read.reads.clear()
    for plan in planned:
        report = reports[plan["stream"]]
        assert bool(plan["error"]) == (report["status"] == "failed") or plan["risks"], (plan, report)
        if not (plan["error"] or report["error"]):
            named = {plan["route"], *(fallback["route"] for fallback in plan["fallbacks"])}
            assert set(report["routes"]) <= named.union(*(_WITHIN.get(route, ()) for route in named)), (
                plan,
                report,
            )
            assert plan["route"] in report["routes"] or not report["rows_read"] or plan["risks"], (
                plan,
                report,
            )
            assert plan["guarantee"] == report["guarantee"]
    return output, {
        plan["stream"].partition("-")[2] or plan["stream"]: (plan, reports[plan["stream"]])
        for plan in planned
    }


@pytest.mark.parametrize("setting", ["records", "export", "direct export", "no read role", "no job role"])
def test_every_kind_of_relation_by_every_method(tap, dataset, servers, bucket, setting):
    names = [f"{kind}_{method.lower()}" for kind in _KINDS for method in METHODS]
    dataset.execute(
        "CREATE TABLE $.base AS SELECT 1 AS id, TIMESTAMP '2024-01-01' AS updated_at;"
        + ";".join(_KINDS[name.partition("_")[0]].format(name) for name in names)
    )
    servers.api.edit("GET .*/tables/streaming", lambda table: table.update(streamingBuffer={}))
    select = f"SELECT * FROM {dataset.name}.base"
    tap.config |= {
        "filter_tables": names,
        "sharded_tables": ["shards*"],
        "staging_dataset": dataset.name,
        "queries": [
            {"name": f"query_{m.lower()}", "sql": select, "replication_key": "updated_at"} for m in METHODS
        ],
    }
    catalog = tap.discover()
    for each in catalog["streams"]:
        each["replication_method"] = next(
            method for method in METHODS if each["stream"].endswith(method.lower())
        )
    if "export" in setting:
        tap.config["google_storage_bucket"] = bucket
    if setting == "direct export":
        tap.config["batch_config"] = {
            "encoding": {"format": "parquet"},
            "storage": {"root": f"gs://{bucket}/final"},
        }
    if setting == "no read role":
        servers.read.before_session = lambda _: NO_ROLE
    if setting == "no job role":
        servers.api.on("POST .*/jobs$", NO_JOBS)

    output, streams = side_by_side(tap, servers, catalog=catalog)

    assert len(streams) == 15
    assert streams["table_full_table"][0]["route"] == {
        "records": "storage read",
        "no read role": "rest",
        "no job role": "storage read",
    }.get(setting, setting)
    succeeded = {name for name, (_, report) in streams.items() if report["rows_sent"] == 1}
    assert succeeded == (
        {"table_full_table", "shards_full_table", "shards_incremental"}
        if setting == "no job role"
        else set(streams)
    )
    if setting == "records":
        dataset.execute(
            "".join(
                f"INSERT INTO $.{name} VALUES (2, TIMESTAMP '2024-01-02');" for name in ("base", *names[:6])
            )
        )
        side_by_side(tap, servers, catalog=catalog, state=output.state)
        assert not tap.run("--test", catalog=catalog).of_type("ACTIVATE_VERSION")
        assert not servers.jobs


@pytest.mark.parametrize(
    ("method", "layout", "has_jobs", "route"),
    [
        ("FULL_TABLE", None, True, "storage read in slices"),
        ("FULL_TABLE", None, False, "storage read"),
        ("INCREMENTAL", None, True, "windows"),
        ("INCREMENTAL", "partitioned", True, "windows"),
        ("LOG_BASED", None, True, "storage read in slices"),
    ],
)
def test_the_plan_bounds_the_bill_of_a_huge_table(tap, dataset, servers, method, layout, has_jobs, route):
    table = HugeTable(servers, dataset, range(720), layout=layout, gib=8 if layout else 1024)
    table.facts["numRows"] = "720" if method == "INCREMENTAL" else "200000000"
    catalog = tap.discover()
    entry(catalog, "t")["replication_method"] = method
    if not has_jobs:
        servers.api.on("POST .*/jobs$", NO_JOBS)

    output, streams = side_by_side(tap, servers, catalog=catalog)

    plan, report = streams["t"]
    assert (plan["route"], len(output.records())) == (route, 720)
    assert table.size <= report["bytes_billed"] <= plan["estimated_bytes"]
    assert has_jobs or "Reading by storage read, because storage read in slices failed" in output.warnings
    if method == "LOG_BASED":
        dataset.execute("DELETE FROM $.t WHERE id = 1")
        plan, report = side_by_side(tap, servers, catalog=catalog, state=output.state)[1]["t"]
        assert report["deletes"] == 1
        assert 2 * table.size <= report["bytes_billed"] <= plan["estimated_bytes"] <= 2.2 * table.size


def test_the_plan_names_the_risk_of_repeating_primary_keys(tap, dataset, servers):
    HugeTable(servers, dataset, range(720), ids=[place % 100 for place in range(720)])

    plan, report = side_by_side(tap, servers)[1]["t"]

    assert "staging_dataset" in plan["risks"][0]
    assert "staging_dataset" in report["error"]
    assert (plan["primary_keys"], plan["source_rows"]) == (["id"], 720)


def test_hidden_byte_counts_are_taken_for_the_tables_size(tap, dataset, servers):
    table = HugeTable(servers, dataset, range(720), gib=8, hides_bytes=True)
    dataset.execute("CREATE VIEW $.v AS SELECT id FROM $.t")

    _, streams = side_by_side(tap, servers)

    assert streams["t"][0]["estimated_bytes"] >= 8 * GIB
    assert streams["v"][0]["estimated_bytes"] is streams["t"][1]["bytes_billed"] is None
    assert sum(table.billed) < 2.5 * table.size
