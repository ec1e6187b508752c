"""The plan, caps, labels, who pays, and jobs that run ahead."""

import json
import threading

import pytest

from tests.support.billing import GIB, HugeTable
from tests.support.command import entry
from tests.support.http_server import refusal
from tests.support.read_server import NO_ROLE


@pytest.fixture
def table(servers, dataset):
    return HugeTable(servers, dataset, range(48), gib=1)


def plan(tap, **options):
    return json.loads(tap.run("--plan=json", **options).stdout)


@pytest.mark.parametrize("exports", [False, True])
def test_the_plan_dry_runs_the_statements_of_the_sync_and_reads_nothing(
    tap, dataset, servers, table, bucket, gcs, exports
):
    tap.config |= {"google_storage_bucket": bucket if exports else None, "late_row_days": 0}
    state = tap.run().state
    dataset.execute("INSERT INTO $.t VALUES (99, TIMESTAMP '2024-02-01', '')")
    servers.api.requests.clear()
    servers.read.reads.clear()

    planned = plan(tap, state=state)
    assert not servers.jobs + servers.read.reads + gcs.find(bucket)
    tap.run(state=state)

    (stream,) = planned["streams"]
    assert [each["sql"].partition("SELECT")[2] for each in stream["statements"]] == [
        query.partition("SELECT")[2] for query in servers.queries
    ]
    assert (stream["route"], stream["key"]) == ("export" if exports else "query", "updated_at")
    assert stream["bookmark"] == "2024-01-02T23:00:00.000000+00:00"
    assert stream["upper_bound"]
    assert planned["total"]["estimated_bytes"] == sum(table.billed[-2:])
    assert planned["total"]["estimated_dollars"] == pytest.approx(1.05 * 6.25 / 1024)


def test_the_plan_as_a_table(tap, dataset, table):
    dataset.execute("CREATE VIEW $.v AS SELECT id FROM $.t")
    catalog = tap.discover()
    entry(catalog, "t")["replication_method"] = "FULL_TABLE"

    text = tap.run("--plan", "--sql", catalog=catalog).stdout.decode()

    header, direct, view, total = (" ".join(line.split()) for line in text.splitlines()[:4])
    assert header == "STREAM METHOD KEY BOOKMARK ROUTE BYTES COST WHY"
    assert (
        direct
        == f"{dataset.stream('t')} FULL_TABLE - - storage read 1.0 GiB $0.00 a plain table needs no job"
    )
    assert view.endswith("query 51.2 MiB $0.00 a view")
    assert total.startswith("total 1.0 GiB")
    assert "SELECT _tap_row.`id`" in text
    assert not table.billed


def test_the_plan_names_each_missing_permission_with_its_role(tap, servers, table, bucket):
    servers.read.before_session = lambda _: NO_ROLE
    assert plan(tap)["streams"][0]["missing_permissions"] == {
        "bigquery.readsessions.create": "roles/bigquery.readSessionUser"
    }

    servers.gcs.on(
        "testPermissions",
        {"permissions": ["storage.objects.get", "storage.objects.list", "storage.objects.create"]},
    )
    servers.api.on(
        "POST .*/jobs$", refusal(403, "accessDenied", "User does not have bigquery.jobs.create permission")
    )
    assert plan(tap, google_storage_bucket=bucket, status=1)["streams"][0]["missing_permissions"] == {
        "storage.objects.delete": "roles/storage.objectUser",
        "bigquery.jobs.create": "roles/bigquery.jobUser",
    }
    assert not table.billed


@pytest.mark.parametrize("method", ["FULL_TABLE", "INCREMENTAL"])
def test_the_cap_stops_jobs_and_direct_reads(tap, dataset, servers, table, method):
    catalog = tap.discover()
    entry(catalog, "t")["replication_method"] = method

    error = tap.fail(catalog=catalog, maximum_bytes_billed=GIB // 2)

    assert all(
        str(part) in error for part in (dataset.stream("t"), table.size, GIB // 2, "maximum_bytes_billed")
    )
    assert not servers.read.reads
    assert (
        "maximum_bytes_billed"
        in tap.run("--plan", catalog=catalog, maximum_bytes_billed=GIB // 2, status=1).stdout.decode()
    )


def test_jobs_are_labelled_and_the_run_ends_with_its_bill(tap, dataset, servers, table):
    output = tap.run(job_labels={"team": "data"}, location="US")

    assert [job["labels"] for job in servers.jobs] == [
        {"tap": "tap-bigquery", "stream": dataset.stream("t"), "team": "data"}
    ] * 2
    assert {request.json["jobReference"]["location"] for request in servers.api.seen("POST .*/jobs$")} == {
        "US"
    }
    summary = output.log.partition("Summary:")[2]
    assert f"{dataset.stream('t')}: {len(table.keys)} rows in " in summary
    assert "1.1 GiB billed" in summary


def test_jobs_and_sessions_belong_to_the_billing_project(tap, dataset, servers):
    dataset.execute("CREATE TABLE $.t AS SELECT 1 AS id, TIMESTAMP '2024-01-01' AS updated_at")
    servers.api.on(
        "POST .*/demo-project/jobs$",
        refusal(403, "accessDenied", "User does not have bigquery.jobs.create permission"),
    )

    assert "billing_project" in tap.fail()
    assert tap.run(billing_project="payer").column() == [1]
    assert {request.parent for request in servers.read.sessions} == {"projects/payer"}


def test_a_domain_scoped_project_is_one_name(tap, dataset, servers):
    dataset.execute("CREATE TABLE $.t AS SELECT 1 AS id, TIMESTAMP '2024-01-01' AS updated_at")
    scoped = "example.com:demo-project"

    def as_plain_project(request):
        request.target = request.target.replace("example.com:", "")
        reply = request.forward(
            json.loads(request.body.replace(b"example.com:", b"")) if request.body else None
        )
        if "tableReference" in reply.body:
            reply.body["tableReference"]["projectId"] = scoped
        return reply

    servers.api.on("", as_plain_project)

    assert tap.run(project_id=scoped).column() == [1]
    assert f"FROM `{scoped}`.`{dataset.name}`.`t`" in servers.queries[-1]


def test_later_streams_jobs_run_ahead_within_a_bound_and_messages_keep_their_order(tap, dataset, servers):
    names = [f"t{number:02}" for number in range(20)]
    dataset.execute(
        "".join(
            f"CREATE TABLE $.{name} AS SELECT 1 AS id, DATE '2024-01-01' AS updated_at;" for name in names
        )
    )
    others_are_done = threading.Event()
    seen_meanwhile = []

    def hold_the_first_stream(request):
        if b"`t00`" not in request.body and len(servers.jobs) == 1 + 2 * 12:
            threading.Timer(1, others_are_done.set).start()
        if b"`t00`" in request.body and not seen_meanwhile:
            others_are_done.wait(90)
            seen_meanwhile.append(len(servers.jobs))

    servers.api.on("POST .*/jobs$", hold_the_first_stream)
    output = tap.run()

    assert seen_meanwhile == [1 + 2 * 12]
    sent = [(message["type"], message["stream"]) for message in output.messages if "stream" in message]
    assert sent == [(kind, dataset.stream(name)) for name in names for kind in ("SCHEMA", "RECORD")]
    states = [message["value"]["bookmarks"] for message in output.of_type("STATE")]
    assert [len(state) for state in states] == list(range(1, 21))
