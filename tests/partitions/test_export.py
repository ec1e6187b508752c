import signal
import threading

from tests.partitions.decorators import JobError
from tests.partitions.support import THREE_DAYS, earlier_export, json_rows, outcomes
from tests.support.command import finish
from tests.support.http_server import refusal


def test_failures_keep_the_earlier_export_and_can_be_repeated_alone(porter, decorators, servers, gcs):
    porter.create(THREE_DAYS | {5: "2024-01-04"})
    earlier = earlier_export(1, 10, 11) | earlier_export(2, 20) | earlier_export(3, 30)
    porter.put(earlier | earlier_export(4, 40))
    decorators.files_per_export = 2

    def fail_half_way(partition, extract):
        if partition == "20240102":
            gcs.pipe_file(extract["destinationUris"][0].replace("*", "0"), json_rows(2, 99))
            raise JobError("invalid", "The disk is on fire")

    def lose_a_file(request):
        if "_staging" in request.query["prefix"] and request.query["prefix"].endswith("/20240103/"):
            for path in gcs.find(porter.prefix):
                if "/20240103/" in path and path.endswith("000000000001.json"):
                    gcs.rm_file(path)

    decorators.before = fail_half_way
    servers.gcs.on(r"GET .*/o$", lose_a_file)
    servers.gcs.on(r"rewriteTo.*/20240101/.*000002-of", refusal(403, "forbidden", "Not allowed"))

    output = porter.run("export", end="2024-01-04", status=1)

    failed = ["20240101", "20240102", "20240103"]
    assert outcomes(output) == dict.fromkeys(failed, "failed") | {"20240104": "succeeded"}
    for cause in ("Not allowed", "The disk is on fire", "wrote 2 files but the bucket holds 1"):
        assert cause in output.errors
    assert {path: data for path, data in porter.stored().items() if path[:8] in failed} == earlier
    assert porter.exported_ids("20240104/") == [5]
    assert not porter.stored("_staging")

    servers.gcs.reset()
    decorators.before = lambda *_: None
    repeated = porter.run("export", output.errors.split()[-1], end="2024-01-04")

    assert outcomes(repeated) == dict.fromkeys(failed, "succeeded")
    assert porter.exported_ids("2") == [1, 2, 3, 4, 5]


def test_the_files_of_a_retried_job_are_not_published(porter, decorators, gcs):
    porter.create(THREE_DAYS)

    def fail_once(_partition, extract):
        decorators.before = lambda *_: None
        gcs.pipe_file(extract["destinationUris"][0].replace("*", "000000000007"), json_rows(1, 99))
        raise JobError("backendError", "Try again")

    decorators.before = fail_once

    porter.run("export", end="2024-01-01")

    assert porter.exported_ids("2") == [1, 2]
    assert not porter.stored("_staging")


def test_a_run_killed_while_copying_leaves_an_export_that_imports(porter, decorators, servers):
    porter.create(THREE_DAYS)
    porter.put(earlier_export(1, 10, 11))
    decorators.files_per_export = 2

    def kill(_request):
        process.kill()
        return refusal(503, "backendError", "Too late")

    servers.gcs.on(r"rewriteTo.*000002-of", kill)
    process = porter.command.start(*porter.arguments("export", end="2024-01-01"))
    assert finish(process).status == -signal.SIGKILL
    assert len(porter.stored("20240101/")) == 3

    output = porter.run("import", table="copy", end="2024-01-01")

    assert porter.ids("copy") == [10, 11]
    assert "unfinished export" in output.warnings


def test_jobs_run_at_once_up_to_the_limit_and_a_signal_cancels_them(porter, servers):
    porter.create(THREE_DAYS)
    porter.put(earlier := earlier_export(1, 10))
    jobs, polled, all_running = {}, set(), threading.Event()

    def never_finish(request):
        job = request.json | {"status": {"state": "RUNNING"}}
        return jobs.setdefault(job["jobReference"]["jobId"], job)

    def poll(request):
        polled.add(job_id := request.path.rpartition("/")[2])
        if len(polled) == 4:
            all_running.set()
        return jobs[job_id]

    servers.api.on(r"POST .*/jobs$", never_finish)
    servers.api.on(r"GET .*/jobs/", poll)
    servers.api.on(r"/cancel$", lambda request: {"job": jobs[request.path.split("/")[-2]]})
    process = porter.command.start(*porter.arguments("export", "--parallel=4", end="2024-01-06"))
    all_running.wait(60)
    process.terminate()
    output = finish(process)

    assert output.status == 128 + signal.SIGTERM
    assert len(jobs) == 4
    assert {request.path.split("/")[-2] for request in servers.api.seen("/cancel$")} == jobs.keys()
    assert "--only=20240101,20240102,20240103,20240104,20240105,20240106" in output.warnings
    assert porter.stored() == earlier


def test_another_tables_prefix_is_refused(porter, servers):
    porter.create(THREE_DAYS)
    porter.create({9: "2024-01-01"}, table="other")
    porter.run("export", end="2024-01-01")
    before = porter.stored()

    output = porter.run("export", table="other", status=1)

    assert f"holds an export of demo-project.{porter.dataset.name}.t" in output.errors
    assert (porter.stored(), len(servers.jobs)) == (before, 1)


def test_a_dry_run_changes_nothing_and_warns_of_gaps(porter, dataset, servers):
    dataset.execute("CREATE TABLE $.t (day DATE, outer_part STRUCT<wall DATETIME>) PARTITION BY day")
    servers.api.edit(r"GET .*/tables/t$", lambda table: table.update(streamingBuffer={}))
    porter.put(earlier := earlier_export(1, 10))

    output = porter.run("export", "--dry-run", "--format=avro", end="2024-01-02")

    assert outcomes(output) == {
        "20240101": f"would replace gs://{porter.prefix}/20240101/",
        "20240102": f"would write gs://{porter.prefix}/20240102/",
    }
    assert (porter.stored(), servers.jobs) == (earlier, [])
    assert "outer_part.wall (DATETIME)" in output.warnings
    assert "streaming buffer" in output.warnings
