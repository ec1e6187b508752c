import gzip
import json
import signal
import threading

import pyarrow as pa

from tests.partitions.support import avro, expire_partitions, json_rows, outcomes, parquet
from tests.support.command import finish
from tests.support.http_server import refusal

OLD, NEW = "20200101T000000Z-0123abcd", "20210101T000000Z-0123abcd"


def one_row_a_day(days):
    return {day: f"2024-01-{day:02}" for day in range(1, days + 1)}


def definition(unit="DAY"):
    table = {
        "tableReference": {"projectId": "p", "datasetId": "d", "tableId": "t"},
        "schema": {"fields": [{"name": "id", "type": "INTEGER"}, {"name": "seen", "type": "TIMESTAMP"}]},
        "timePartitioning": {"type": unit, "field": "seen"},
    }
    return {"_table.json": json.dumps(table).encode()}


def test_only_partitions_with_data_are_replaced(porter, servers):
    porter.create(one_row_a_day(10))
    porter.put(
        {
            "20240101/000000000000.json": json_rows(1, 101),
            "20240101/000000000001.json": b"",
            "20240101/part-2": gzip.compress(json_rows(1, 102)),
            "20240101/_SUCCESS": b"not data",
            "20240103/000000000000.json": b"",
            "20240104/000000000000.json": b"\n",
            "20240105/000000000000.json.gz": gzip.compress(b""),
            "20240106/000000000000.parquet": parquet(id=pa.array([], pa.int64())),
            "20240107/000000000000.avro": avro(),
            "20240108/": b"",
            f"20240109/{OLD}-000001-of-000001.json": json_rows(9, 108),
            f"20240109/{NEW}-000001-of-000001.json": json_rows(9, 109),
            "20240110/000000000000.json": json_rows(10, 110),
        }
    )
    skipped = {f"2024010{day}": "skipped: only empty files" for day in range(3, 8)}
    skipped |= dict.fromkeys(["20240102", "20240108"], "skipped: no files")

    planned = porter.run("import", "--dry-run", end="2024-01-09")

    assert outcomes(planned) == skipped | {
        "20240101": "would replace the partition with 2 json files",
        "20240109": "would replace the partition with 1 json file",
    }
    assert not servers.jobs

    output = porter.run("import", end="2024-01-09")

    assert outcomes(output) == skipped | {"20240101": "succeeded", "20240109": "succeeded"}
    assert porter.ids() == [2, 3, 4, 5, 6, 7, 8, 10, 101, 102, 109]


def test_a_faulty_folder_fails_alone_and_its_partition_keeps_its_rows(porter):
    porter.create(one_row_a_day(10))
    faults = {
        "different partitions": {"a.json": json_rows(1, 101) + json_rows(2, 102)},
        "Error while reading data": {"a.json": json_rows(2, 102), "b.json": b"{cut sho"},
        "has 1 of its export's 2 files": {f"{NEW}-000002-of-000002.json": json_rows(3, 103)},
        "mixes an export with other files": {
            f"{NEW}-000001-of-000001.json": json_rows(4, 104),
            "a.json": b"{}",
        },
        "mixes json and parquet": {"a.json": json_rows(5, 105), "b.parquet": parquet(id=[105])},
        "is a folder": {"a.json": json_rows(6, 106), "more/b.json": json_rows(6, 107)},
        "a column extra": {"a.parquet": parquet(id=[107], extra=["lost"])},
        "a whole parquet file": {"a.parquet": b"PAR1 cut short"},
        "for a wildcard": {"*.json": json_rows(9, 109)},
    }
    failed = [f"2024010{day}" for day in range(1, 10)]
    for folder, files in zip(failed, faults.values(), strict=True):
        porter.put({f"{folder}/{name}": content for name, content in files.items()})
    porter.put({"20240110/a.json": json_rows(10, 110)})

    output = porter.run("import", end="2024-01-10", status=1)

    assert outcomes(output) == dict.fromkeys(failed, "failed") | {"20240110": "succeeded"}
    for partition, cause in zip(failed, faults, strict=True):
        assert any(f"${partition}:" in line and cause in line for line in output.lines("ERROR")), cause
    assert output.errors.endswith(f"--only={','.join(failed)}")
    assert porter.ids() == [*range(1, 10), 110]


def test_a_partition_that_would_expire_at_once_is_not_loaded(porter, servers):
    porter.create({})
    expire_partitions(servers)
    porter.put({"20240101/a.json": json_rows(1, 101)})

    assert "partition_expiration_days" in porter.run("import", status=1).errors
    assert not servers.jobs


def test_no_table_is_created_by_a_dry_run_or_for_no_rows(porter, servers):
    porter.put(definition() | {"20240101/a.json": json_rows(1, 101)})

    assert "Would create" in porter.run("import", "--dry-run").log
    assert set(outcomes(porter.run("import", start="2024-01-02", status=1)).values()) == {"skipped: no files"}
    assert not servers.api.seen("POST")


def test_a_table_that_cannot_be_created_ends_the_run(porter, servers):
    porter.put(definition() | {f"2024010{day}/a.json": json_rows(day, day) for day in (1, 2, 3)})
    servers.api.on(
        r"POST .*/tables$", refusal(403, "accessDenied", "Permission bigquery.tables.create denied")
    )

    output = porter.run("import", status=1)

    assert output.errors.count("roles/bigquery.dataEditor") == 1
    assert output.errors.endswith("--only=20240101,20240102,20240103")


def test_an_export_of_another_unit_is_refused(porter):
    porter.create({})
    porter.put(definition("MONTH"))

    assert "partitioned by day, but the export by month" in porter.run("import", status=1).errors


def test_more_files_than_a_job_can_name_are_loaded_by_wildcard(porter, servers):
    porter.create({})
    bucket, _, prefix = f"{porter.prefix}/20240101/".partition("/")
    names = [f"{NEW}-{number:06}-of-010001.json" for number in range(1, 10_002)]
    porter.put({f"20240101/{names[0]}": (content := json_rows(1, 101))})
    items = [{"bucket": bucket, "name": prefix + name, "size": len(content)} for name in names]
    listing = {"kind": "storage#objects", "items": items}
    servers.gcs.on(r"GET .*/o$", lambda request: listing if request.query["prefix"] == prefix else None)
    servers.api.on(r"POST .*/jobs$", lambda request: request.json | {"status": {"state": "DONE"}})

    porter.run("import", end="2024-01-01")

    assert servers.jobs[0]["load"]["sourceUris"] == [f"gs://{bucket}/{prefix}{NEW}-*-of-010001.json"]


def test_a_restore_of_nothing_fails_and_says_where_to_look(porter):
    porter.create(one_row_a_day(3))
    porter.put({"20231230/a.json": b"{}", "20231231/a.json": b"", "2023-notes/a.json": b"{}"})

    mistyped = porter.run("import", f"-g=gs://{porter.prefix}x", status=1)
    other_dates = porter.run("import", "--dry-run", status=1)
    empty = porter.run("import", start="2023-12-31", status=1)

    assert list(outcomes(mistyped).values()) == ["skipped: no files"] * 3
    assert f"gs://{porter.prefix}x/ has no files" in mistyped.errors
    assert "Check --gcs-prefix" in mistyped.errors
    assert "from 20231230 to 20231231. Check --start and --end" in other_dates.errors
    assert "only empty files" in empty.errors
    assert porter.ids() == [1, 2, 3]


def test_another_tables_export_over_a_table_that_exists_names_both(porter, dataset):
    porter.create(one_row_a_day(1))
    porter.create({}, table="other")
    porter.run("export", end="2024-01-01")

    assert not porter.run("import").warnings
    (warning,) = porter.run("import", table="other").lines("WARNING")

    assert f"export of demo-project.{dataset.name}.t, " in warning
    assert f"those of demo-project.{dataset.name}.other." in warning
    assert porter.ids("other") == [1]


def test_a_load_that_outruns_its_cancellation_gets_its_line(porter, servers):
    porter.create({})
    porter.put({f"2024010{day}/a.json": json_rows(day, day) for day in (1, 2, 3)})
    jobs, polled, both_running = {}, set(), threading.Event()

    def insert(request):
        job = request.json | {"status": {"state": "RUNNING"}}
        return jobs.setdefault(job["jobReference"]["jobId"], job)

    def poll(request):
        polled.add(job_id := request.path.rpartition("/")[2])
        if len(polled) == 2:
            both_running.set()
        return jobs[job_id]

    def cancel(request):
        job = jobs[request.path.split("/")[-2]]
        is_too_late = job["configuration"]["load"]["destinationTable"]["tableId"] == "t$20240101"
        stopped = {} if is_too_late else {"errorResult": {"reason": "stopped", "message": "Cancelled"}}
        job["status"] = {"state": "DONE", **stopped}
        return {"job": job}

    servers.api.on(r"POST .*/jobs$", insert)
    servers.api.on(r"GET .*/jobs/", poll)
    servers.api.on(r"/cancel$", cancel)
    process = porter.command.start(*porter.arguments("import", "--parallel=2"))
    both_running.wait(60)
    process.send_signal(signal.SIGINT)
    output = finish(process)

    assert output.status == 128 + signal.SIGINT
    assert outcomes(output) == {"20240101": "succeeded"}
    assert "--only=20240102,20240103" in output.warnings


def test_files_that_state_their_schema_create_their_table(porter, decorators):
    porter.put(
        {
            "202401/000000000000.parquet": parquet(id=[1], code=["007"]),
            "202402/000000000000.avro": avro({"id": 2, "note": "later"}, note="string"),
            "202403/000000000000.parquet": parquet(id=[3], extra=["last"]),
        }
    )
    months = {"start": "2024-01", "end": "2024-04"}

    assert "Would create" in porter.run("import", "--dry-run", **months).warnings
    assert "error" in porter.describe("t")
    (warning,) = porter.run("import", **months).lines("WARNING")

    assert "partitioned by ingestion month" in warning
    assert porter.describe("t")["timePartitioning"] == {"type": "MONTH"}
    assert decorators.ingested == {"202401": [1], "202402": [2], "202403": [3]}
    assert porter.rows(columns="code, note, extra") == [
        ["007", None, None],
        [None, "later", None],
        [None, None, "last"],
    ]


def test_json_creates_a_table_only_with_its_description(porter, servers):
    porter.create({}, table="original")
    porter.put({"20240101/000000000000.json": json_rows(1, 101)})

    assert "JSON files do not state their columns' types" in porter.run("import", status=1).errors
    assert not servers.api.seen("POST")

    shown = porter.describe("original") | {"expirationTime": "1"}
    porter.put({"_table.json": json.dumps(shown | {"schema": {"fields": ["id"]}}).encode()})
    assert "does not describe an exported table" in porter.run("import", status=1).errors

    porter.put({"_table.json": json.dumps(shown).encode()})
    porter.run("import")

    assert porter.ids() == [101]
    (created,) = servers.api.seen(r"POST .*/tables$")
    assert not created.json.keys() & {"expirationTime", "id", "etag"}
