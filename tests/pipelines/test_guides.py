"""Each page of docs/guides does what it says. test_week.py runs the first."""

import functools
import json

import pytest

from tests.pipelines.comparison import live_rows
from tests.pipelines.guides import Guide


@pytest.fixture
def guide(meltano_for_guides, database):
    return functools.partial(Guide, meltano_for_guides, database)


def test_slow_target(guide, database, dataset):
    build = """
        CREATE OR REPLACE TABLE $.customers AS
        SELECT n AS customer_id, {score} AS score, CURRENT_TIMESTAMP() AS built_at
        FROM UNNEST(GENERATE_ARRAY({first}, {first} + 999)) AS n"""
    dataset.execute(build.format(score=0, first=1))
    page = guide("slow-target", marts=dataset.name)
    page.run()
    dataset.execute(build.format(score="IF(n = 500, 1, 0)", first=3))

    log = page.run().stderr

    assert "2 inserts, 1 updates, 2 deletes" in log
    scores = {row["customer_id"]: row["score"] for row in live_rows(database, dataset.name, "customers")}
    assert scores == {n: int(n == 500) for n in range(3, 1003)}


def test_backfill(guide, database, dataset):
    """An order's id is its day of the year."""
    dataset.execute("""
        CREATE TABLE $.orders AS SELECT n AS id, TIMESTAMP_ADD(TIMESTAMP '2023-12-31', INTERVAL n DAY) AS updated_at
        FROM UNNEST(GENERATE_ARRAY(1, 100)) AS n;
        CREATE TABLE $.refunds AS SELECT 1 AS id, TIMESTAMP '2024-04-05' AS updated_at""")
    page, loads = guide("backfill", shop=dataset.name), set()

    def newly_loaded(heading):
        page.run(heading)
        now = {(row["id"], row["_sdc_batched_at"]) for row in database.rows(dataset.name, "orders")}
        new = sorted(order for order, _ in now - loads)
        loads.update(now)
        return new

    sample = newly_loaded("Take a sample")
    refunds = len(database.rows(dataset.name, "refunds"))
    assert len(sample) == 5
    assert set(newly_loaded("Load history in steps")) == set(range(61, 101))
    assert newly_loaded("Send a range again") == list(range(70, 80))
    assert newly_loaded("Re-sync one stream") == list(range(61, 101))
    assert newly_loaded("Go further back") == list(range(32, 61))
    assert len(database.rows(dataset.name, "refunds")) == refunds + 1


def test_ga4(guide, database, dataset):
    def day(table, pages):
        return f"""
            CREATE OR REPLACE TABLE $.{table} AS
            SELECT 'page_view' AS event_name, 1 AS event_timestamp, 'u' AS user_pseudo_id, 'web' AS platform,
              STRUCT('Norway' AS country, 'Oslo' AS city) AS geo,
              [STRUCT('ga_session_id' AS key, STRUCT(CAST(NULL AS STRING) AS string_value, 7 AS int_value) AS value),
               STRUCT(IF(page = '', 'other', 'page_location') AS key,
                      STRUCT(page AS string_value, CAST(NULL AS INT64) AS int_value) AS value)] AS event_params
            FROM UNNEST({pages}) AS page;"""

    dataset.execute(day("events_20240101", ["/a", "/a", "/bot"]) + day("events_intraday_20240102", ["/c"]))
    page = guide("ga4", analytics_123=dataset.name)
    page.run()
    (today,) = live_rows(database, dataset.name, "events_intraday")
    dataset.execute(
        f"""{day("events_20240101", ["/a", "/a", "/late"])} {day("events_20240102", ["/c", ""])}
        {day("events_intraday_20240103", ["/d"])} DROP TABLE $.events_intraday_20240102"""
    )

    page.run()

    assert today["page"] == "/c"
    assert not today.keys() & {"event_params", "platform", "geo__city"}
    assert sorted(page.query(), key=lambda row: row["page"] or "") == [
        {"page": path, "session_id": 7, "geo__country": "Norway"}
        for path in (None, "/a", "/a", "/c", "/late")
    ]
    assert [row["page"] for row in live_rows(database, dataset.name, "events_intraday")] == ["/d"]


def test_several_projects(guide, database, dataset):
    for region in ("eu", "us"):
        name = f"`acme-{region}`.{dataset.name}"
        dataset.execute(f"CREATE SCHEMA {name}; CREATE TABLE {name}.orders AS SELECT '{region}' AS region")

    guide("projects", shop=dataset.name).run()

    for region in ("eu", "us"):
        assert [row["region"] for row in live_rows(database, f"{dataset.name}_{region}", "orders")] == [
            region
        ]


def test_orchestrator(guide, meltano_for_guides, database, dataset, servers):
    dataset.execute("""
        CREATE TABLE $.orders AS SELECT 1 AS id, TIMESTAMP '2024-01-01' AS updated_at;
        CREATE TABLE $.visits AS SELECT 1 AS id""")
    page, (orders, visits) = (
        guide("orchestrator", shop=dataset.name),
        map(dataset.stream, ("orders", "visits")),
    )
    page.run("Before: check")
    planned = json.loads(meltano_for_guides.shell("cat plan.json").stdout)
    servers.api.edit("GET .*/tables/visits$", lambda table: table.update(numBytes=str(10**12)))
    servers.read.after_session = lambda request, session: setattr(
        session,
        "estimated_total_bytes_scanned",
        10**12 if request.read_session.table.endswith("visits") else 1,
    )

    page.run("The task", status=1)
    page.run("Before: check", status=1)
    replanned = json.loads(meltano_for_guides.shell("cat plan.json").stdout)
    failed = page.run("After: report").stdout.splitlines()
    servers.api.reset()
    servers.read.after_session = lambda *_: None
    page.run("The task")

    assert [plan["stream"] for plan in planned["streams"]] == [orders, visits]
    assert replanned["streams"][0]["bookmark"].startswith("2024-01-01")
    assert failed[:2] == ["failed", f"{orders} succeeded 1 "]
    assert failed[2].startswith(f"{visits} failed 0 ")
    assert "maximum_bytes_billed" in failed[2]
    assert page.run("After: report").stdout.split() == [
        "succeeded",
        orders,
        "succeeded",
        "0",
        visits,
        "succeeded",
        "1",
    ]
    assert len(database.rows(dataset.name, "orders")) == 1
