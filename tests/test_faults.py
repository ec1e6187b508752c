"""What a run survives, and how it ends when it cannot."""

import signal
import socket
import threading
import time

import pytest
from grpc import StatusCode

from tests.support.command import finish
from tests.support.http_server import DROP, failed_job, refusal
from tests.support.read_server import DROPPED, EXPIRED


def numbered(rows, key="NULL", constraint=""):
    """Incremental if it is given a key."""
    name = "updated_at" if key != "NULL" else "other"
    return f"""
        CREATE TABLE $.t (id INT64, {name} TIMESTAMP {constraint});
        INSERT INTO $.t SELECT id, TIMESTAMP_SECONDS({key}) FROM UNNEST(GENERATE_ARRAY(1, {rows})) AS id
    """


def is_job(request):
    return not request.json["configuration"].get("dryRun")


def with_status(request, status):
    reply = request.forward()
    reply.body["status"] = status
    return reply


def test_passing_http_faults_are_retried_with_a_log_line(tap, dataset, servers):
    dataset.execute(numbered(60_000, "id"))
    servers.api.on("GET .*/tables$", refusal(403, "rateLimitExceeded", "Exceeded rate limits"), times=1)
    servers.api.on("GET .*/tables/t$", DROP, times=1)
    servers.api.on("POST .*/jobs$", refusal(503, "backendError", "Try again"), times=1)
    faults = [DROP, b'{"rows": [{"f"', refusal(500, "internalError", "Oops")]
    servers.api.on(
        "GET .*/queries/", lambda request: faults.pop() if faults and "pageToken" in request.query else None
    )

    output = tap.run(storage_read_endpoint=None)

    assert output.column() == list(range(1, 60_001))
    assert output.warnings.count("Retrying after") == 6


def test_a_lost_reply_does_not_run_a_job_twice(tap, dataset, servers):
    dataset.execute("CREATE VIEW $.t AS SELECT 1 AS id")
    lost = [DROP]
    servers.api.on(
        "POST .*/jobs$",
        lambda request: request.forward() and lost.pop() if lost and is_job(request) else None,
    )
    servers.api.on("GET .*/jobs/", refusal(404, "notFound", "Not found: Job demo-project:US.x"), times=1)

    assert tap.run().column() == [1]
    sent = [
        request.json["jobReference"]["jobId"] for request in filter(is_job, servers.api.seen("POST .*/jobs$"))
    ]
    assert sent == sent[:1] * 2


def test_a_job_that_fails_for_a_passing_reason_runs_again(tap, dataset, servers):
    dataset.execute("CREATE VIEW $.t AS SELECT 1 AS id")
    failing = [failed_job("jobBackendError", "Retry the job")]
    servers.api.on(
        "POST .*/jobs$",
        lambda request: time.sleep(2) or failing.pop()(request) if failing and is_job(request) else None,
    )

    assert tap.run(retry_seconds=1).column() == [1]  # the time for retries starts at the failure
    assert len(servers.jobs) == 2


def test_a_silent_server_times_out(tap, dataset, servers):
    dataset.execute(numbered(5000))
    stalls = [8]
    servers.api.on("GET .*/tables/t$", lambda _: time.sleep(8), times=1)
    servers.read.before_message = lambda _, offset: (
        time.sleep(stalls.pop()) if offset == 2000 and stalls else None
    )

    output = tap.run(request_timeout_seconds=3)

    assert output.column() == list(range(1, 5001))
    assert "ReadTimeout" in output.warnings
    assert [read.offset for read in servers.read.reads] == [0, 2000]


@pytest.mark.parametrize(
    "failure", [DROPPED, (StatusCode.RESOURCE_EXHAUSTED, "quota"), (StatusCode.INTERNAL, "RST_STREAM")]
)
def test_a_broken_read_resumes_at_its_offset(tap, dataset, servers, failure):
    dataset.execute(numbered(30_000))
    servers.read.fail_at(17_000, failure, times=2)

    assert tap.run().column() == list(range(1, 30_001))
    assert [read.offset for read in servers.read.reads] == [0, 17_000, 17_000]


def test_retries_are_bounded_and_keep_what_was_completed(tap, dataset, servers):
    dataset.execute(numbered(5000, "id"))
    servers.read.fail_at(3000, DROPPED, times=1000)

    output = tap.run(retry_seconds=1, status=1)

    assert "Gave up after retrying" in output.errors
    assert output.column() == list(range(1, 3001))
    assert output.bookmark == "1970-01-01T00:49:59.000000+00:00"


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_an_unreachable_api_is_reported_while_retries_go_on(tap, closed_port):
    output = tap.run(api_endpoint=closed_port, retry_seconds=2, status=1)

    assert f"cannot reach {closed_port}" in output.warnings
    assert len(output.lines("ERROR")) == 1


def test_an_unreachable_read_api_falls_back_to_rest(tap, dataset, closed_port):
    dataset.execute(numbered(3))

    output = tap.run(storage_read_endpoint=closed_port, retry_seconds=1)

    assert output.column() == [1, 2, 3]
    assert "Reading over REST" in output.warnings


def test_an_incremental_stream_outlives_its_sessions(tap, dataset, servers):
    dataset.execute(numbered(10_000, "DIV(id, 7)") + "; INSERT INTO $.t VALUES (0, NULL)")
    servers.read.fail_at(3000, EXPIRED, times=100)

    ids = tap.run().column()

    assert set(ids) == set(range(10_001))
    assert ids.count(0) == 1
    assert len(ids) < 10_030


def test_a_tie_that_outlives_every_session_is_an_error(tap, dataset, servers):
    dataset.execute(numbered(5000, "1"))
    servers.read.fail_at(3000, EXPIRED, times=100)

    output = tap.run(status=1)

    assert "google_storage_bucket" in output.errors
    assert output.bookmark is None


def test_a_full_table_starts_over_only_if_that_doubles_no_row(tap, dataset, servers):
    dataset.execute(numbered(5000))
    servers.read.fail_at(3000, EXPIRED)
    assert "six-hour session" in tap.fail()

    dataset.execute("DROP TABLE $.t;" + numbered(5000, constraint=", PRIMARY KEY (id) NOT ENFORCED"))
    servers.read.fail_at(3000, EXPIRED)
    assert set(tap.run().column()) == set(range(1, 5001))


def test_a_very_large_table_is_read_in_slices_of_one_snapshot(tap, dataset, servers):
    dataset.execute(
        numbered(2000, constraint=", PRIMARY KEY (id) NOT ENFORCED") + "; INSERT INTO $.t VALUES (0, NULL)"
    )
    servers.api.edit("GET .*/tables/t$", lambda table: table.update(numRows=str(200_000_000)))

    assert sorted(tap.run().column()) == list(range(2001))
    slices = [
        request.read_session
        for request in servers.read.sessions
        if request.read_session.read_options.row_restriction
    ]
    assert len(slices) == 2  # this target is fast, so the second takes all that is left
    assert len({session.table_modifiers.snapshot_time for session in slices} - {None}) == 1


def test_failing_streams_do_not_stop_the_others(tap, dataset, servers):
    dataset.execute("".join(f"CREATE VIEW $.{name} AS SELECT 1 AS id;" for name in "abcd"))
    catalog = tap.discover()
    dataset.execute("DROP VIEW $.a")
    denied = refusal(
        403, "accessDenied", "Access Denied: User does not have bigquery.jobs.create permission in project p."
    )
    servers.api.on("POST .*/jobs$", lambda request: denied if b"`c`" in request.body else None)

    output = tap.run(catalog=catalog, status=1)

    assert [message["stream"][-1] for message in output.of_type("RECORD")] == ["b", "d"]
    first, second, summary = output.lines("ERROR")
    assert "Not found" in first
    assert "roles/bigquery.jobUser" in second
    assert f"2 of 4 streams failed: {dataset.stream('a')}, {dataset.stream('c')}" in summary


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_output_on_a_whole_line(tap, dataset, number):
    dataset.execute(numbered(100_000, "id"))
    process = tap.start(env={"PYTHONUNBUFFERED": "1"})
    first = b"".join(process.stdout.readline() for _ in range(20))
    time.sleep(0.5)  # the tap is now blocked in a write

    process.send_signal(number)
    time.sleep(0.5)
    output = finish(process, first)

    assert output.status == 128 + number
    assert output.stdout.endswith(b"\n")
    assert output.column() == list(range(1, len(output.records()) + 1))
    assert len(output.records()) < 30_000
    assert output.bookmark is None


def test_a_second_signal_does_not_wait_for_a_stalled_target(tap, dataset):
    dataset.execute(numbered(100_000))
    process = tap.start()
    for _ in range(20):
        process.stdout.readline()

    for _ in range(2):
        time.sleep(0.5)
        process.terminate()

    assert process.wait(timeout=30) == 143
    finish(process)


def test_a_signal_cancels_running_jobs(tap, dataset, servers):
    dataset.execute("CREATE VIEW $.a AS SELECT 1 AS id; CREATE VIEW $.b AS SELECT 1 AS id")
    polled = threading.Event()

    def still_running(request):
        if len({each.path for each in servers.api.seen("GET .*/jobs/")}) == 2:
            polled.set()
        return with_status(request, {"state": "RUNNING"})

    servers.api.on("POST .*/jobs$|GET .*/jobs/", still_running)
    process = tap.start()
    assert polled.wait(60)

    process.terminate()

    assert finish(process).status == 143
    assert len({request.path for request in servers.api.seen("POST .*/cancel$")}) == 2


def test_a_closed_pipe_ends_quietly(tap, dataset):
    dataset.execute(numbered(100_000))
    process = tap.start()
    for _ in range(5):
        process.stdout.readline()

    process.stdout.close()
    process.stdout = None
    output = finish(process)

    assert output.status == 141
    assert not output.errors + output.warnings
    assert "Exception" not in output.log
