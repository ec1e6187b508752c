"""Routes, selection and catalogs."""

import os
import pty
import re
import termios
import time

import pyarrow as pa
import pytest
from grpc import StatusCode

from tests.support.command import entry, finish, metadata
from tests.support.http_server import refusal
from tests.support.read_server import NO_ROLE

EVENTS = """
CREATE TABLE $.t AS SELECT
  1 AS id, DATE '1990-01-01' AS born, TIMESTAMP '2024-01-01' AS seen_at,
  [STRUCT('a' AS key, STRUCT('secret' AS text, 1 AS number) AS value), STRUCT('b', NULL)] AS params,
  STRUCT('Oslo' AS city, 'secret' AS street) AS address
UNION ALL SELECT 2, NULL, TIMESTAMP '2024-01-02', [], NULL
"""


def numbered(rows):
    return f"CREATE TABLE $.t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, {rows})) AS id"


def test_a_plain_table_is_read_without_a_job(tap, dataset, servers):
    dataset.execute(numbered(250_000))

    output = tap.run()

    assert sorted(output.column()) == list(range(1, 250_001))
    assert not servers.jobs
    assert len({read.read_stream for read in servers.read.reads}) == 3
    assert [message["type"] for message in output.messages[-3:]] == ["RECORD", "ACTIVATE_VERSION", "STATE"]
    assert output.messages[2]["version"] == output.messages[-2]["version"]
    assert output.messages[2].keys() == {"type", "stream", "record", "version", "time_extracted"}
    assert output.state["bookmarks"] == {dataset.stream("t"): {}}
    assert '"metric":"record_count","value":250000' in output.log
    assert '"metric":"sync_duration"' in output.log


@pytest.mark.parametrize("refused_at", ["session", "read"])
def test_without_the_read_role_it_syncs_over_rest_and_says_so_once(tap, dataset, servers, refused_at):
    dataset.execute(f"{numbered(120_000)}; CREATE VIEW $.v AS SELECT id FROM $.t WHERE id <= 60000")
    if refused_at == "session":
        servers.read.before_session = lambda _: NO_ROLE
    else:
        servers.read.before_message = lambda *_: NO_ROLE

    output = tap.run()

    assert sorted(output.column(stream=dataset.stream("t"))) == list(range(1, 120_001))
    assert sorted(output.column(stream=dataset.stream("v"))) == list(range(1, 60_001))
    assert output.log.count("roles/bigquery.readSessionUser") == 1
    assert len(servers.jobs) == 1


def test_row_policies_fall_back_to_a_query(tap, dataset, servers):
    dataset.execute(numbered(3))
    denial = (StatusCode.PERMISSION_DENIED, "the table has row access policies")
    servers.read.before_session = lambda request: (
        denial if request.read_session.table.endswith("/t") else None
    )
    servers.api.on("GET .*/t/data$", refusal(403, "accessDenied", "Access Denied: row-level security"))

    assert sorted(tap.run().column()) == [1, 2, 3]
    assert len(servers.jobs) == 1


@pytest.mark.parametrize("route", ["storage", "rest", "query", "export"])
def test_selection_reaches_into_structs_and_arrays(tap, dataset, servers, bucket, route):
    dataset.execute(EVENTS)
    catalog = tap.discover(replication_key_column="seen_at" if route == "query" else None)
    for path in (["born"], ["params", "value", "text"], ["address", "street"]):
        metadata(entry(catalog, "t"), *path)["selected"] = False
    settings = {"rest": {"storage_read_endpoint": None}, "export": {"google_storage_bucket": bucket}}.get(
        route, {}
    )

    output = tap.run(catalog=catalog, **settings)

    assert [{name: row[name] for name in row.keys() - {"seen_at"}} for row in output.rows()] == [
        {
            "id": 1,
            "params": [{"key": "a", "value": {"number": 1}}, {"key": "b", "value": None}],
            "address": {"city": "Oslo"},
        },
        {"id": 2, "params": [], "address": None},
    ]
    assert output.schema()["params"]["items"]["properties"]["value"]["properties"].keys() == {"number"}
    assert not any(name in query for query in servers.queries for name in ("born", "`text`", "street"))
    if route == "storage":
        asked = list(servers.read.sessions[0].read_session.read_options.selected_fields)
        assert asked == ["id", "seen_at", "params.key", "params.value.number", "address.city"]
    if route == "rest":
        assert servers.api.seen("/data$")[0].query["selectedFields"] == "id,seen_at,params,address"


def test_with_every_column_deselected_nothing_is_read(tap, dataset, servers):
    dataset.execute(EVENTS)
    catalog = tap.discover()
    for item in entry(catalog, "t")["metadata"]:
        item["metadata"]["selected"] = not item["breadcrumb"]

    output = tap.run(catalog=catalog)

    assert not output.records()
    assert not servers.read.sessions
    assert "No column is selected" in output.warnings


def test_a_catalog_that_selects_nothing_is_a_warning(tap, dataset, servers):
    dataset.execute(EVENTS)
    catalog = tap.discover()
    del metadata(entry(catalog, "t"))["selected"]
    servers.api.reset()

    for given in (catalog, {"streams": []}):
        assert "selects no stream" in tap.run(catalog=given).warnings
    assert not servers.api.requests


def test_a_catalog_of_the_meltanolabs_tap_works(tap, dataset):
    dataset.execute(EVENTS)
    properties = {
        "id": {"type": ["integer", "null"], "x-sql-datatype": "smallint"},
        "seen_at": {"type": ["string", "null"], "format": "date-time"},
        "address": {"type": ["object", "null"], "properties": {"city": {"type": ["string", "null"]}}},
        "address.city": {"type": ["string", "null"]},
    }
    root = {
        "selected": True,
        "schema-name": dataset.name,
        "table-key-properties": ["id"],
        "forced-replication-method": "",
    }
    old = {
        "tap_stream_id": dataset.stream("t"),
        "stream": "another-name",
        "table_name": "t",
        "replication_method": "",
        "key_properties": [],
        "schema": {"type": "object", "properties": properties},
        "metadata": [{"breadcrumb": [], "metadata": root | {"replication-key": "seen_at"}}],
    }

    output = tap.run(catalog={"streams": [old]})

    assert output.records()[0] == {
        "id": 1,
        "seen_at": "2024-01-01T00:00:00.000000+00:00",
        "address": {"city": "Oslo"},
    }
    assert output.schema()["id"] == properties["id"]
    assert output.of_type("SCHEMA")[0]["key_properties"] == ["id"]
    assert output.bookmark == "2024-01-02T00:00:00.000000+00:00"


@pytest.mark.parametrize(
    ("top_level", "in_metadata", "is_incremental"),
    [
        pytest.param(
            {"replication_key": "seen_at"}, {"replication-key": "seen_at"}, True, id="meltano-key-only"
        ),
        pytest.param(
            {"replication_key": "seen_at", "replication_method": "INCREMENTAL"}, {}, True, id="top-level"
        ),
        pytest.param(
            {"replication_key": "seen_at"},
            {"replication-method": "FULL_TABLE", "replication-key": "seen_at"},
            False,
            id="full",
        ),
        pytest.param(
            {},
            {"replication-key": "seen_at", "valid-replication-keys": ["seen_at"]},
            False,
            id="sdk-sole-key",
        ),
    ],
)
def test_the_method_follows_the_users_choice(tap, dataset, top_level, in_metadata, is_incremental):
    dataset.execute(EVENTS)
    catalog = tap.discover()
    entry(catalog, "t").update(top_level)
    metadata(entry(catalog, "t")).update(in_metadata)

    assert (tap.run(catalog=catalog).bookmark is not None) == is_incremental


def test_no_record_contradicts_its_schema_after_the_table_changed(tap, dataset):
    dataset.execute(
        "CREATE TABLE $.t AS SELECT 1 AS id, 1 AS widened, 'x' AS dropped, STRUCT(1 AS a, 2 AS b) AS o"
    )
    catalog = tap.discover()
    dataset.execute(
        "CREATE OR REPLACE TABLE $.t AS SELECT 1 AS id, 'one' AS widened, 5 AS added, STRUCT(1 AS a, 3 AS c) AS o"
    )

    output = tap.run(catalog=catalog)

    assert output.records() == [{"id": 1, "widened": "one", "o": {"a": 1}}]
    assert output.schema().keys() == {"id", "widened", "o"}
    assert output.schema()["widened"] == {"type": ["string", "null"]}
    assert "left out: dropped, o.b." in output.warnings
    assert "widened" in output.warnings


def test_awkward_names_stay_names(tap, dataset, bucket):
    names = ["t", "select", "a b", "1st", "50%", "x:y", "it's", "größe", "_tap_row", "_tap_key"]
    columns = ", ".join(f"{number} AS `{name}`" for number, name in enumerate(names))
    dataset.execute(f"CREATE TABLE $.t AS SELECT {columns}, DATE '2024-01-01' AS `seen %at :x`")
    expected = [{name: number for number, name in enumerate(names)} | {"seen %at :x": "2024-01-01"}]

    assert tap.run().rows() == expected
    assert tap.run(replication_key_column="seen %at :x").rows() == expected
    assert tap.run(replication_key_column="seen %at :x", google_storage_bucket=bucket).rows() == expected


def test_a_long_stream_reports_progress(tap, dataset, servers):
    dataset.execute(numbered(80_000))
    servers.read.before_message = lambda _, offset: time.sleep(10) if offset == 30_000 else None

    assert re.search(r"\d\d,000 rows, [\d,]+ rows/s, [45]\d% done", tap.run().log)


def test_a_terminal_gets_a_progress_bar(tap, dataset, servers):
    dataset.execute(numbered(80_000))
    servers.read.before_message = lambda _, offset: time.sleep(1) if offset == 30_000 else None
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))

    output = finish(tap.start(stderr=terminal))

    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert output.status == 0
    assert re.search(r"[45]\d%\|", shown)


def test_reading_waits_for_a_slow_target_however_many_streams_there_are(tap, dataset, servers):
    dataset.execute("CREATE TABLE $.t (id INT64)")
    servers.read.tables["t"] = [
        pa.table({"id": range(start, start + 2000)}) for start in range(0, 600_000, 2000)
    ]

    process = tap.start()
    first = b"".join(process.stdout.readline() for _ in range(10))
    time.sleep(2)
    started_while_stalled = len(servers.read.reads)
    output = finish(process, first)

    assert started_while_stalled < 100  # of 300: a few batches, and the streams that are open
    assert output.stdout.count(b'"RECORD"') == 600_000


def test_a_deselected_field_does_not_leak_once_its_struct_has_become_json(tap, dataset):
    dataset.execute(EVENTS)
    catalog = tap.discover()
    metadata(entry(catalog, "t"), "address", "street")["selected"] = False
    dataset.execute(
        """CREATE OR REPLACE TABLE $.t AS SELECT 1 AS id, JSON '{"street": "secret"}' AS address"""
    )

    output = tap.run(catalog=catalog, status=1)

    assert "Part of 'address' is deselected" in output.errors
    assert b"secret" not in output.stdout
