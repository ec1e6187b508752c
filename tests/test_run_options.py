"""Samples, the report, logs and `datetime_zone`."""

import json
import signal

import pytest

from tests.support.command import finish
from tests.support.http_server import refusal
from tests.support.in_process import leaves_connections, rows_of_standard_suites
from tests.test_types import EVERY_TYPE

SHOP = """
CREATE TABLE $.orders AS
  SELECT id, TIMESTAMP_SECONDS(id) AS updated_at FROM UNNEST(GENERATE_ARRAY(1, 10)) AS id;
CREATE TABLE $.prices AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 10)) AS id
"""


def report(tap):
    return json.loads((tap.folder / "reports/run.json").read_text())


@pytest.mark.parametrize("file_format", [None, "parquet"])
def test_a_sample_moves_no_bookmark_and_activates_no_version(tap, dataset, file_format):
    dataset.execute(SHOP)
    saved = {"replication_key": "updated_at", "replication_key_value": "1970-01-01T00:00:02+00:00"}

    output = tap.run(
        state={"bookmarks": {dataset.stream("orders"): saved}},
        max_record_count=3,
        emit_activate_version_messages=True,
        batch_config=file_format and {"encoding": {"format": file_format}},
    )

    assert [len(output.rows(dataset.stream(table))) for table in ("orders", "prices")] == [3, 3]
    assert bool(output.files()) == bool(file_format)
    assert output.state == {"bookmarks": {dataset.stream("orders"): saved, dataset.stream("prices"): {}}}
    assert not output.of_type("ACTIVATE_VERSION")


def test_the_report_the_summary_and_the_metric_count_rows_sent(tap, dataset):
    dataset.execute(SHOP)
    orders, prices = map(dataset.stream, ("orders", "prices"))
    maps = {orders: {"__filter__": "id > 6"}, prices: {"idd": None}}

    output = tap.run(stream_maps=maps, report_path="reports/run.json", status=1)

    whole = report(tap)
    good, bad = whole["streams"][orders], whole["streams"][prices]
    expected = {
        "status": "succeeded",
        "method": "INCREMENTAL",
        "rows_read": 10,
        "rows_sent": 4,
        "rows_deleted": 0,
    }
    assert (
        good.items() >= (expected | {"bookmark": "1970-01-01T00:00:10.000000+00:00", "error": None}).items()
    )
    assert good.keys() & bad.keys() >= {"guarantee", "source_rows", "bytes_billed", "seconds"}
    assert (whole["status"], bad["status"], bad["rows_sent"]) == ("failed", "failed", 0)
    assert "Did you mean 'id'?" in bad["error"]
    assert f"{orders}: 4 rows" in output.log
    assert '"metric":"record_count","value":4' in output.log


def test_the_report_is_written_however_the_run_ends(tap, dataset):
    dataset.execute("CREATE TABLE $.t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 30000)) AS id")
    tap.config["report_path"] = "reports/run.json"

    process = tap.start()
    first = process.stdout.readline()
    assert report(tap)["status"] == "running"
    process.send_signal(signal.SIGTERM)
    finish(process, first)
    assert report(tap)["status"] == report(tap)["streams"][dataset.stream("t")]["status"] == "interrupted"

    tap.fail(late_row_days=-1)
    assert "late_row_days" in report(tap)["error"]

    refused = tap.run(report_path="config.json/run.json", status=1)
    assert "report_path" in refused.errors
    assert not refused.stdout


def test_each_line_about_a_stream_names_it_without_the_loggers_name(tap, dataset, servers):
    dataset.execute("CREATE TABLE $.t AS SELECT 1.0 AS f, 1 AS dropped, STRUCT(1 AS a) AS o")
    catalog = tap.discover()
    dataset.execute(
        "CREATE OR REPLACE TABLE $.t AS SELECT CAST('nan' AS FLOAT64) AS f, 2 AS added, STRUCT(1 AS a, 2 AS b) AS o"
    )
    servers.api.on("GET .*/tables/t$", refusal(503, "backendError", "try again"), times=1)

    output = tap.run(catalog=catalog)

    texts = [line.split(" | ", 3)[3] for line in output.lines("WARNING")]
    assert len(texts) == 4
    assert all(dataset.stream("t") in text for text in texts)
    assert "left out: o.b, added. To add them, run `meltano run --refresh-catalog" in output.warnings


LOCAL_AND_UTC = {
    "2024-01-15 12:00:00.000001": "2024-01-15T17:00:00.000001",
    "2024-03-10 02:30:00": "2024-03-10T07:30:00.000000",  # skipped
    "2024-03-10 03:00:00": "2024-03-10T07:00:00.000000",
    "2024-11-03 01:30:00": "2024-11-03T05:30:00.000000",  # repeated
    "2024-11-03 02:00:00": "2024-11-03T07:00:00.000000",
    "1960-07-01 12:00:00": "1960-07-01T16:00:00.000000",
    "2100-07-01 12:00:00": "2100-07-01T16:00:00.000000",
    "9999-12-31 23:59:59": "9999-12-31T23:59:59.999999",
}


def test_datetime_zone_reaches_every_datetime_but_not_the_bookmark(tap, dataset):
    times = ", ".join(f"DATETIME '{local}'" for local in LOCAL_AND_UTC)
    dataset.execute(f"""
        CREATE TABLE $.t (seen DATETIME, never DATETIME, o STRUCT<times ARRAY<DATETIME>>, r RANGE<DATETIME>);
        INSERT INTO $.t VALUES (
          DATETIME '2024-07-01', NULL, STRUCT([{times}]), RANGE<DATETIME> '[2024-01-01 00:00:00, UNBOUNDED)')""")

    output = tap.run(datetime_zone="America/New_York", replication_key_column="seen")

    assert output.records() == [
        {
            "seen": "2024-07-01T04:00:00.000000+00:00",
            "never": None,
            "o": {"times": [f"{utc}+00:00" for utc in LOCAL_AND_UTC.values()]},
            "r": {"start": "2024-01-01T05:00:00.000000+00:00", "end": None},
        }
    ]
    assert output.bookmark.startswith("2024-07-01T00:00:00")


@leaves_connections
def test_with_a_zone_the_sdks_standard_suites_pass_on_every_type_but_time(emulators, dataset):
    dataset.execute(f"{EVERY_TYPE} ALTER TABLE $.t DROP COLUMN tm")
    settings = emulators.config | {"filter_schemas": [dataset.name], "datetime_zone": "Europe/Oslo"}

    assert len(rows_of_standard_suites(settings)) == 2
