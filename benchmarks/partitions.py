"""How much sooner `tap-bigquery-partitions` finishes with its default number of jobs than with one at a time."""

import contextlib
import datetime as dt
import re
import tempfile
import time
from pathlib import Path

from tests.support.command import Command
from tests.support.http_server import ScriptedHttp

PARTITIONS, JOB_SECONDS, TARGET = 100, 1, 8
ONE_BY_ONE = 8
PROJECT, BUCKET = "benchmark", "backups"
FIRST_DAY = dt.date(2024, 1, 1)
TABLE = {
    "tableReference": {"projectId": PROJECT, "datasetId": "shop", "tableId": "orders"},
    "schema": {"fields": [{"name": "id", "type": "INTEGER"}]},
    "timePartitioning": {"type": "DAY"},
}


@contextlib.contextmanager
def bucket_of(objects):
    """The Cloud Storage emulator serves one request at a time and drops connections beyond a few."""

    def name_in(request):
        return request.path.partition("/o/")[2]

    def described(name):
        return {"bucket": BUCKET, "name": name, "size": len(objects[name])}

    def listing(request):
        names = [name for name in list(objects) if name.startswith(request.query["prefix"])]
        return {"kind": "storage#objects", "items": list(map(described, names))}

    def upload(request):
        name, content = re.search(rb'"name": "(.*?)".*?\n--.*?\n\n(.*)\n--', request.body, re.DOTALL).groups()
        objects[name.decode()] = content
        return described(name.decode())

    def copy(request):
        source, target = name_in(request).split(f"/rewriteTo/b/{BUCKET}/o/")
        objects[target] = objects[source]
        return {"done": True}

    def delete(request):
        del objects[name_in(request)]
        return {}

    with contextlib.closing(ScriptedHttp()) as gcs:
        gcs.on(r"GET /storage/.*/o$", listing)
        gcs.on(r"GET /storage/.*/o/", lambda request: described(name_in(request)))
        gcs.on(r"GET /download/", lambda request: objects[name_in(request)])
        gcs.on(r"POST /upload/", upload)
        gcs.on(r"POST .*/rewriteTo/", copy)
        gcs.on(r"DELETE ", delete)
        yield gcs.url


@contextlib.contextmanager
def slow_bigquery(objects):
    """Each job is running for JOB_SECONDS, and an extract writes one file."""
    jobs = {}

    def insert(request):
        job = request.json
        jobs[job["jobReference"]["jobId"]] = job, time.monotonic() + JOB_SECONDS
        for uri in job["configuration"].get("extract", {}).get("destinationUris", []):
            objects[uri.removeprefix(f"gs://{BUCKET}/").replace("*", "000000000000")] = b'{"id":"1"}\n'
        return job | {"status": {"state": "RUNNING"}}

    def poll(request):
        job, end = jobs[request.path.rpartition("/")[2]]
        return job | {"status": {"state": "DONE" if time.monotonic() >= end else "RUNNING"}}

    with contextlib.closing(ScriptedHttp()) as api:
        api.on(r"GET .*/tables/orders$", TABLE)
        api.on(r"GET .*/rowAccessPolicies$", {})
        api.on(r"POST .*/jobs$", insert)
        api.on(r"GET .*/jobs/", poll)
        yield api.url


def seconds_taken(command, operation, prefix, count, *options):
    """For PARTITIONS. If `count` is fewer, the rest are taken to follow at the pace of those."""
    last_day = FIRST_DAY + dt.timedelta(days=count - 1)
    arguments = (
        "-d=shop",
        "-t=orders",
        f"-s={FIRST_DAY}",
        f"-e={last_day}",
        f"-g=gs://{BUCKET}/{prefix}",
    )
    started = time.monotonic()
    with command.start(f"-o={operation}", *arguments, *options) as process:
        ends = [time.monotonic() for line in process.stdout if line.endswith(b" succeeded\n")]
        log = process.stderr.read()
    seconds = time.monotonic() - started
    if process.returncode or len(ends) != count:
        raise RuntimeError(f"The {operation} did not move every partition: {log.decode()}")
    return seconds + (PARTITIONS - count) * (ends[-1] - ends[0]) / (count - 1)


def report() -> str:
    rows, objects = [], {}
    with (
        bucket_of(objects) as gcs_url,
        slow_bigquery(objects) as api_url,
        tempfile.TemporaryDirectory() as folder,
    ):
        config = {"project_id": PROJECT, "api_endpoint": api_url, "gcs_endpoint": gcs_url}
        command = Command(Path(folder), config, "tap-bigquery-partitions")
        for operation in ("export", "import"):
            alone = seconds_taken(command, operation, "one-by-one", ONE_BY_ONE, "--parallel=1")
            together = seconds_taken(command, operation, "default", PARTITIONS)
            ratio = alone / together
            verdict = "" if ratio >= TARGET else ", **missed**"
            rows.append(
                f"| {operation} | {alone:.1f} s | {together:.1f} s | {ratio:.1f}x | {TARGET}x{verdict} |"
            )
    return "\n".join(
        [
            "## Partitions",
            "",
            f"`tap-bigquery-partitions` moves {PARTITIONS} daily partitions of one small file each, with its default",
            f"options and with `--parallel=1`. A scripted BigQuery API keeps each job running for {JOB_SECONDS} s, and",
            "a scripted bucket holds the files; neither has rate limits. Times are wall-clock, with start-up.",
            f"The one-by-one run moves {ONE_BY_ONE} partitions, and the rest are added at its pace.",
            "",
            "| Operation | One by one | Default | Faster by | Target |",
            "| --- | ---: | ---: | ---: | ---: |",
            *rows,
            "",
        ]
    )


if __name__ == "__main__":
    print(report())
