"""A read is whole, or it fails: one table of faults, over every route."""

import io
import re
import time

import pyarrow.parquet as pq
import pytest
from grpc import StatusCode

from tests.support.http_server import DROP, Reply, refusal
from tests.support.read_server import DROPPED, END

ROWS, PAGE = 300, 100
IDS = list(range(1, ROWS + 1))
NUMBERS = f"SELECT id FROM UNNEST(GENERATE_ARRAY(1, {ROWS})) AS id"
OVER_REST = {"storage_read_endpoint": None}
BUSY = refusal(503, "backendError", "Try again")
QUOTA = refusal(
    403, "quotaExceeded", "Quota exceeded: Your project exceeded quota for tabledata.list bytes per second"
)


def cut_off(request):
    reply = request.forward()
    reply.send = lambda content, write: write(content[: len(content) // 2])
    return reply


def last_page(request):
    reply = request.forward()
    reply.body.pop("pageToken", None)
    return reply


def rowless_page(request):
    reply = request.forward()
    del reply.body["rows"]
    return reply


def fewer_rows(request):
    pq.write_table(pq.read_table(io.BytesIO(request.forward().body))[:PAGE], file := io.BytesIO())
    return file.getvalue()


# By name: how often it strikes, and what it does to a page, to a read stream and to a download.
PASSING = {
    "busy": (1, BUSY, DROPPED, BUSY),
    "limited": (
        1,
        QUOTA,
        (StatusCode.RESOURCE_EXHAUSTED, "Quota exceeded: bytes"),
        refusal(429, "", "Slow down"),
    ),
    "dropped": (1, DROP, (StatusCode.INTERNAL, "RST_STREAM"), DROP),
    "cut": (1, cut_off, END, cut_off),
    "blank": (1, {}, (StatusCode.UNKNOWN, ""), Reply(b"", 502)),
    "rowless": (1, rowless_page, None, None),
    "unfinished": (1, {"jobComplete": False}, None, None),
}
LASTING = {
    "down": (1000, BUSY, DROPPED, BUSY),
    "short": (1000, last_page, END, fewer_rows),
    "void": (1000, {}, None, None),
}


class Faults:
    """Gives each stream the fault that it is named after, part of the way through its rows."""

    def __init__(self, servers):
        self.struck, self._faults = [], PASSING | LASTING
        self._names = {f"/tables/{name}": name for name in self._faults}
        servers.api.edit("POST .*/jobs$|GET .*/jobs/", self._note_job)
        servers.api.on("GET .*/(data$|queries/)", self._page)
        servers.gcs.on("GET /download/", lambda request: self._answer(request, self._strike(request.path, 3)))
        servers.gcs.on(
            "GET .*/o$", lambda request: {} if self._name(request.query["prefix"]) == "void" else None
        )
        servers.read.rows_per_message = PAGE
        servers.read.after_session = self._note_session
        servers.read.before_message = lambda stream, offset: offset and self._strike(stream, 2)

    def _name(self, text):
        return next((name for mark, name in list(self._names.items()) if mark in text), None)

    def _note_job(self, job):
        if job["configuration"].get("dryRun"):
            return
        name = job["configuration"]["labels"]["stream"].rpartition("-")[2]
        folders = re.findall(r"tap-bigquery-\w+", job["configuration"]["query"]["query"])
        self._names |= dict.fromkeys([job["jobReference"]["jobId"], *folders], name)
        if name == "void":
            job["statistics"].get("query", {}).pop("exportDataStatistics", None)

    def _note_session(self, request, session):
        name = self._name(request.read_session.table)
        self._names |= {stream.name: name for stream in session.streams}
        if name == "void":
            session.streams = []

    def _page(self, request):
        if request.query["maxResults"] == "0":
            return None
        request.target = re.sub(r"maxResults=\d+", f"maxResults={PAGE}", request.target)
        return self._answer(request, self._strike(request.path, 1)) if "pageToken" in request.query else None

    def _strike(self, text, place):
        name = self._name(text)
        if self._faults[name][place] is None or self.struck.count(name) >= self._faults[name][0]:
            return None
        self.struck.append(name)
        return self._faults[name][place]

    @staticmethod
    def _answer(request, fault):
        return fault(request) if callable(fault) else fault


@pytest.mark.parametrize(
    ("kind", "route"),
    [("TABLE", "storage"), ("TABLE", "rest"), ("VIEW", "storage"), ("VIEW", "rest"), ("TABLE", "export")],
)
def test_every_route_outlives_passing_faults_and_commits_nothing_after_others(
    tap, dataset, servers, bucket, kind, route
):
    dataset.execute("".join(f"CREATE {kind} $.{name} AS {NUMBERS};" for name in PASSING | LASTING))
    faults = Faults(servers)
    settings = {"rest": OVER_REST, "export": {"google_storage_bucket": bucket}}.get(route, {})

    output = tap.run(retry_seconds=1, emit_activate_version_messages=True, status=1, **settings)

    assert set(faults.struck) >= {"busy", "limited", "dropped", "cut", "blank", "down", "short"}
    for name in PASSING:
        assert sorted(output.column(stream=dataset.stream(name))) == IDS, name
        assert output.of_type("ACTIVATE_VERSION", dataset.stream(name)), name
    for name in LASTING:
        assert f"'{dataset.stream(name)}' failed" in output.errors
        assert not output.of_type("ACTIVATE_VERSION", dataset.stream(name)), name
        assert not output.state["bookmarks"].get(dataset.stream(name)), name
    assert f"{dataset.stream('busy')}: Retrying after" in output.warnings
    assert "Gave up after retrying" in output.errors
    assert f"reported {ROWS} rows but delivered" in output.errors
    assert not re.search("Grant|Unexpected", output.errors)


def test_counts_that_are_stale_or_include_hidden_rows_fail_no_read(tap, dataset, servers):
    dataset.execute(f"CREATE TABLE $.stale AS {NUMBERS}; CREATE TABLE $.guarded AS {NUMBERS}")
    servers.api.edit(
        "GET .*/tables/(stale|guarded)$", lambda table: table.update(numRows="1000", numBytes="8000")
    )
    servers.api.on("GET .*/guarded/data$", refusal(403, "accessDenied", "Access Denied: row-level security"))

    def withhold(_request, session):
        session.estimated_row_count = session.estimated_total_bytes_scanned = 0

    servers.read.after_session = withhold

    output = tap.run()

    assert sorted(output.column()) == sorted(IDS * 2)
    assert "bytes billed unknown" in output.log
    assert not servers.jobs
    assert "up to 8000 bytes, over the cap" in tap.fail(maximum_bytes_billed=7000)


def test_a_table_that_changes_under_a_rest_read_gives_right_rows_or_a_failure(tap, dataset, servers):
    dataset.execute(f"""
        CREATE TABLE $.swapped AS SELECT 'a' AS a, 'b' AS b;
        CREATE TABLE $.shrunk AS {NUMBERS}
    """)

    def swap(_request):
        dataset.execute("CREATE OR REPLACE TABLE $.swapped AS SELECT 'b' AS b, 'a' AS a")

    def shrink(request):
        request.target = re.sub(r"maxResults=\d+", f"maxResults={PAGE}", request.target)
        if "pageToken" in request.query:
            dataset.execute("DELETE FROM $.shrunk WHERE id <= 10")

    servers.api.on("GET .*/swapped/data$", swap, times=1)
    servers.api.on("GET .*/shrunk/data$", shrink)

    output = tap.run(status=1, **OVER_REST)

    assert output.records(dataset.stream("swapped")) == [{"a": "a", "b": "b"}]
    assert re.search(r"shrunk.*changed while it was read", output.errors)
    assert not output.of_type("ACTIVATE_VERSION", dataset.stream("shrunk"))


def test_an_export_that_lost_a_file_sends_nothing_but_one_that_counts_an_unwritten_file_is_good(
    tap, dataset, servers, bucket
):
    dataset.execute(f"CREATE TABLE $.lost AS {NUMBERS}; CREATE TABLE $.good AS {NUMBERS}")

    def miscount(job):
        if counts := job["statistics"].get("query", {}).get("exportDataStatistics"):
            is_lost = job["configuration"]["labels"]["stream"].endswith("lost")
            counts.update(fileCount="2", rowCount=str(ROWS + is_lost))

    servers.api.edit("POST .*/jobs$|GET .*/jobs/", miscount)

    output = tap.run(google_storage_bucket=bucket, batch_config={"batch_size": 10}, status=1)

    assert sorted(output.column()) == IDS
    assert re.search(r"lost.*no lifecycle rule", output.errors)


def test_the_time_out_of_cloud_storage_is_on_silence(tap, dataset, servers, bucket):
    dataset.execute(f"CREATE TABLE $.t AS {NUMBERS}")

    def steadily(content, write):
        for start in range(0, len(content), step := len(content) // 10):
            time.sleep(0.5)
            write(content[start : start + step])

    servers.gcs.on("GET /download/", lambda request: Reply(request.forward().body, send=steadily))
    servers.gcs.on("GET .*/o$", lambda _: time.sleep(8), times=1)

    output = tap.run(google_storage_bucket=bucket, request_timeout_seconds=3)

    assert sorted(output.column()) == IDS
    assert "Timeout" in output.warnings
    assert len(servers.gcs.seen("GET /download/")) == 1


DENIALS = {
    "scopes": ("Request had insufficient authentication scopes.", "the scopes in docs/authentication.md"),
    "usage": (
        "Caller does not have serviceusage.services.use access",
        "roles/serviceusage.serviceUsageConsumer",
    ),
    "perimeter": ("VPC Service Controls: Request is prohibited by organization's policy.", "policy."),
}


@pytest.mark.parametrize("service", ["bigquery", "storage"])
def test_each_denial_gets_its_own_remedy_or_none(tap, dataset, servers, bucket, service):
    role = "roles/bigquery.dataViewer" if service == "bigquery" else "roles/storage.objectUser on the bucket"
    permission = "bigquery.tables.getData" if service == "bigquery" else "storage.objects.get"
    denials = DENIALS | {"role": (f"Permission {permission} denied.", role)}
    dataset.execute("".join(f"CREATE TABLE $.{name} AS SELECT 1 AS id;" for name in denials))

    def deny(request):
        job = (
            request
            if service == "bigquery"
            else next(
                job
                for job in servers.api.seen("POST .*/jobs$")
                if job.json["jobReference"]["jobId"] in request.path
            )
        )
        name = job.json["configuration"]["labels"]["stream"].rpartition("-")[2]
        return refusal(403, "accessDenied", denials[name][0])

    servers.api.on("POST .*/jobs$", deny if service == "bigquery" else None)
    servers.gcs.on("GET /download/", deny)

    output = tap.run(google_storage_bucket=bucket, status=1)

    for name, (_, remedy) in denials.items():
        (line,) = (line for line in output.lines("ERROR") if f"'{dataset.stream(name)}' failed" in line)
        assert remedy in line
        assert (role in line) == (name == "role")
