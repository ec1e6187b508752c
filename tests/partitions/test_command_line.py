import contextlib
import os
import pty
import termios

import pytest

from tap_bigquery.errors import TapError
from tap_bigquery.partitions.periods import Period
from tests.partitions.support import THREE_DAYS, outcomes
from tests.support.command import Command, finish


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-s=2023-02-29"], "--start has '2023-02-29', which is not a date"),
        (["-e=01/02/2024"], "--end has '01/02/2024', which is not a date"),
        (["-s=2024-01-04"], "--start (2024-01-04) is after --end (2024-01-03)"),
        (["-g=s3://bucket/prefix"], "takes gs://bucket/prefix"),
        (["-g=gs://bucket/*"], "takes gs://bucket/prefix"),
        (["-p="], "No project is named"),
        (["-t=t$20240101"], "--table has 't$20240101', but takes a bare name"),
        (["--format=avro", "--compression=gzip"], "cannot write avro with gzip"),
    ],
)
def test_bad_options_are_refused_before_any_request(porter, servers, arguments, cause):
    output = porter.run("export", *arguments, status=1)

    (error,) = output.lines("ERROR")
    assert cause in error
    assert (output.stdout, servers.api.requests, servers.gcs.requests) == (b"", [], [])


BY_DAY = "TABLE $.t (day DATE) PARTITION BY day"


@pytest.mark.parametrize(
    ("operation", "created", "arguments", "cause"),
    [
        ("export", "TABLE $.t (id INT64)", [], "is not partitioned"),
        ("import", "TABLE $.t (id INT64)", [], "is not partitioned"),
        ("export", "VIEW $.t AS SELECT 1 AS id", [], "is a view"),
        ("export", BY_DAY, ["-t=absent"], "There is no table"),
        ("import", BY_DAY, ["-t=absent"], "create the partitioned table first"),
        ("import", BY_DAY, ["-g=gs://absent"], "There is no bucket absent"),
    ],
)
def test_unsuitable_tables_are_refused_before_any_job(porter, servers, operation, created, arguments, cause):
    porter.dataset.execute(f"CREATE {created}")

    (error,) = porter.run(operation, *arguments, status=1).lines("ERROR")

    assert cause in error
    assert not servers.api.seen("POST")


def test_integer_range_partitions_are_refused(porter, servers):
    porter.dataset.execute("CREATE TABLE $.t (id INT64)")
    by_range = {"field": "id", "range": {"start": "0", "end": "9", "interval": "1"}}
    servers.api.edit(r"GET .*/tables/t$", lambda table: table.update(rangePartitioning=by_range))

    assert "by integer range" in porter.run("export", status=1).errors


def test_long_options_and_settings_from_the_environment(porter, servers, dataset, tmp_path):
    porter.create(THREE_DAYS)
    environment = {
        "TAP_BIGQUERY_PROJECT_ID": "overridden",
        "TAP_BIGQUERY_API_ENDPOINT": servers.api.url,
        "TAP_BIGQUERY_TOKEN_ENDPOINT": f"{servers.api.url}/token",
        "TAP_BIGQUERY_AUTH_TYPE": "oauth",
        "TAP_BIGQUERY_CLIENT_ID": "client",
        "TAP_BIGQUERY_CLIENT_SECRET": "hush-secret",
        "TAP_BIGQUERY_REFRESH_TOKEN": "hush-refresh",
        "TAP_BIGQUERY_BILLING_PROJECT": "payer",
        "TAP_BIGQUERY_JOB_LABELS": '{"team": "data"}',
        "TAP_BIGQUERY_STREAM_MAPS": '{"t": null}',
        "LOGLEVEL": "debug",
    }
    (tmp_path / ".env").write_text(f"TAP_BIGQUERY_GCS_ENDPOINT={servers.gcs.url}\n")
    servers.api.on(r"POST /token$", {"access_token": "hush-access", "expires_in": 3600})

    output = Command(tmp_path, {}, program="tap-bigquery-partitions").run(
        *("--project", "demo-project", "--dataset", dataset.name, "--table=t", "--operation=export"),
        *("--start=2024-01-02", "--end", "2024-01-02", f"--gcs-prefix=gs://{porter.prefix}//"),
        env=environment,
    )

    assert porter.exported_ids("2") == [3]
    (job,) = servers.api.seen(r"POST .*/projects/payer/jobs$")
    assert job.json["configuration"]["labels"]["team"] == "data"
    assert {each.headers["authorization"] for each in (job, *servers.gcs.requests)} == {"Bearer hush-access"}
    assert not output.warnings
    assert "hush" not in output.log + output.stdout.decode()


def test_a_terminal_gets_a_progress_bar(porter):
    porter.create(THREE_DAYS)
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = porter.command.start(*porter.arguments("export"), stderr=terminal, stream_maps={"t": None})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(reader, "rb", buffering=0) as screen:
        while chunk := screen.read(4096):
            shown += chunk

    assert len(outcomes(finish(process))) == 3
    assert b"2/3" in shown
    assert b"unknown setting" not in shown


@pytest.mark.parametrize(
    ("start", "end", "unit", "expected"),
    [
        ("2024-02-28", "2024-03-01", "DAY", ["20240228", "20240229", "20240301"]),
        ("2023-02", "202302", "DAY", [f"202302{day:02}" for day in range(1, 29)]),
        ("2024-01-01", "2024-01-01", "HOUR", [f"20240101{hour:02}" for hour in range(24)]),
        ("2024-01-01T22", "2024-01-01", "HOUR", ["2024010122", "2024010123"]),
        ("9999-11-30", "9999-12-31", "MONTH", ["999911", "999912"]),
        ("0001", "0002", "YEAR", ["0001", "0002"]),
    ],
)
def test_both_dates_are_included(start, end, unit, expected):
    assert Period.parse(start, end, None).partitions(unit) == expected


@pytest.mark.parametrize(
    ("start", "only", "cause"),
    [
        ("1024", None, "more than 100,000 partitions"),
        ("2024", "20240101,20250101", "20250101, which is not a partition in the range"),
        ("2024", "", "--only has ''"),
        ("2024-1-1", None, "not a date"),
        ("2024-01-01T24", None, "not a date"),
    ],
)
def test_other_faulty_ranges(start, only, cause):
    with pytest.raises(TapError, match=cause):
        Period.parse(start, "2024", only).partitions("DAY")
