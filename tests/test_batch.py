"""BATCH files, and the export's use of the bucket. test_types.py compares their rows with RECORD mode's."""

import datetime as dt
import hashlib
import io
import re
import threading
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from moto.server import ThreadedMotoServer

from tests.support.command import Command, finish, read_batch_file
from tests.support.http_server import refusal

PEOPLE = """
CREATE TABLE $.t (id INT64, email STRING, ssn STRING, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t VALUES
  (1, 'new@example.com', '123', TIMESTAMP '2024-01-03'), (2, 'b@example.com', '456', TIMESTAMP '2024-01-02'),
  (1, 'old@example.com', '123', TIMESTAMP '2024-01-01')
"""


def batches(file_format="jsonl", root="out", compression=None, **options):
    return {
        "encoding": {"format": file_format, "compression": compression},
        "storage": {"root": root, "prefix": "p-"},
        **options,
    }


@pytest.fixture
def exporting(tap, dataset, bucket):
    dataset.execute(PEOPLE)
    tap.config["google_storage_bucket"] = f"gs://{bucket}//"
    return tap


def edit_statistics(servers, **statistics):
    def change(job):
        job.get("statistics", {}).get("query", {}).get("exportDataStatistics", {}).update(statistics)

    servers.api.edit("POST .*/jobs$|GET .*/jobs/", change)


def test_the_default_is_local_gzipped_json_lines_then_state(exporting, servers, gcs, bucket):
    gcs.pipe(f"{bucket}/shop.orders-backup.json.gz", b"not ours")

    output = exporting.run()

    assert [message["type"] for message in output.messages] == ["SCHEMA", "BATCH", "STATE"]
    assert output.messages[1]["encoding"] == {"format": "jsonl", "compression": "gzip"}
    assert re.fullmatch(r"file:///.*\.json\.gz", *output.files())
    assert output.column("email") == ["old@example.com", "b@example.com", "new@example.com"]
    assert "`updated_at` <= @watermark OR" in servers.queries[-1]
    assert gcs.find(bucket) == [f"{bucket}/shop.orders-backup.json.gz"]
    assert not servers.gcs.seen("backup")
    assert [path for path in exporting.folder.glob("tap-bigquery-*/*") if not path.name.endswith(".gz")] == []


@pytest.mark.parametrize("file_format", ["jsonl", "parquet", "arrow"])
def test_no_file_holds_what_a_map_hides(exporting, gcs, bucket, tmp_path, file_format):
    maps = {
        "*": {
            "email": "md5(email)",
            "ssn": None,
            "n": "int(id + 1)",
            "__filter__": "id == 2",
            "__alias__": "people",
        }
    }

    output = exporting.run(stream_maps=maps, batch_config=batches(file_format, f"gs://{bucket}/out", "none"))

    (message,) = output.of_type("BATCH", "people")
    assert gcs.find(bucket) == [url.removeprefix("gs://") for url in message["manifest"]]
    gcs.get_file(message["manifest"][0], str(tmp_path / "copy"))
    (row,) = read_batch_file(tmp_path / "copy", message["encoding"])
    assert row.keys() == {"id", "email", "n", "updated_at"}
    assert (row["email"], row["n"]) == (hashlib.md5(b"b@example.com").hexdigest(), 3)


@pytest.mark.parametrize(
    ("file_format", "compression"), [("jsonl", "none"), ("parquet", "gzip"), ("arrow", None)]
)
def test_files_are_cut_at_batch_size_and_state_follows_its_rows(tap, dataset, file_format, compression):
    dataset.execute("""
        CREATE TABLE $.t AS SELECT id, IF(id > 70000, 'x', NULL) AS late_text, TIMESTAMP_SECONDS(id) AS updated_at
        FROM UNNEST(GENERATE_ARRAY(1, 100000)) AS id
    """)
    root = tap.folder / "a folder"

    output = tap.run(batch_config=batches(file_format, f"file://{root}", compression, batch_size=45_000))

    sizes, checkpoints = [], []
    for message in output.messages:
        if message["type"] == "BATCH":
            sizes.append(
                len(read_batch_file(message["manifest"][0].removeprefix("file://"), message["encoding"]))
            )
        elif message["type"] == "STATE" and message["value"]["bookmarks"]:
            (saved,) = message["value"]["bookmarks"].values()
            checkpoints.append(dt.datetime.fromisoformat(saved["replication_key_value"]).timestamp())
            assert checkpoints[-1] <= sum(sizes)
    assert sizes == [45_000, 45_000, 10_000]
    assert len(checkpoints) >= 3
    assert sorted(root.glob("p-*")) == [Path(url.removeprefix("file://")) for url in output.files()]
    if file_format == "parquet":
        assert len({str(pq.read_schema(path)) for path in root.iterdir()}) == 1


@pytest.mark.filterwarnings("ignore")  # moto's
def test_an_s3_root(tap, dataset):
    dataset.execute(PEOPLE)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        s3 = s3fs.S3FileSystem(key="a", secret="b", endpoint_url=url, skip_instance_cache=True)
        s3.mkdir("lake")
        environment = {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}

        (file,) = tap.run(batch_config=batches("parquet", "s3://lake/in"), env=environment).files()

        assert file.startswith("s3://lake/in/p-")
        assert pq.read_table(io.BytesIO(s3.cat(file)))["id"].to_pylist() == [1, 2, 1]
    finally:
        server.stop()


def test_many_files_some_of_them_empty(exporting, servers, gcs, bucket):
    def split_the_export(request):
        if prefix := request.query.get("prefix"):
            (path,) = gcs.find(f"{bucket.partition('/')[0]}/{prefix}")
            table = pq.read_table(io.BytesIO(gcs.cat(path)))
            for number, part in enumerate([table[:1], table[:0], None, table[1:]]):
                file = io.BytesIO()
                if part is not None:
                    pq.write_table(part, file)
                gcs.pipe(path.replace("000000000000.", f"{number:012}."), file.getvalue())

    servers.gcs.on("GET .*/o$", split_the_export, times=1)
    edit_statistics(servers, fileCount="4")

    assert exporting.run().column() == [1, 2, 1]
    assert not gcs.find(bucket)


def test_an_empty_export_may_leave_no_file(tap, dataset, servers, bucket):
    dataset.execute("CREATE TABLE $.t (id INT64)")
    servers.gcs.on("GET .*/o$", {"kind": "storage#objects"})

    assert not tap.run(google_storage_bucket=bucket).files()


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("missing file", "Check that no lifecycle rule"),
        ("missing rows", "reported 4 rows but delivered 3"),
        ("denied download", "Cannot download"),
        ("damaged download", "Cannot decode"),
        ("denied export", "roles/storage.objectUser"),
        ("full disk", "Cannot write the batch file"),
    ],
)
def test_a_failure_announces_nothing_keeps_the_bookmark_and_cleans_up(
    exporting, dataset, servers, gcs, bucket, fault, expected
):
    options = {"batch_config": batches(compression="none")}
    if fault.startswith("missing"):
        edit_statistics(servers, rowCount="4", fileCount="2" if fault == "missing file" else "1")
    elif fault.endswith("download"):
        servers.gcs.on(
            "GET /download/", refusal(403, "forbidden", "No access") if "denied" in fault else b"PAR1"
        )
    elif fault == "denied export":
        denial = refusal(
            403, "accessDenied", "Access Denied: BigQuery: Permission denied while writing data to gs://b/x"
        )
        servers.api.on("POST .*/jobs$", lambda request: denial if b"EXPORT" in request.body else None)
    else:
        dataset.execute(
            "INSERT INTO $.t SELECT id, REPEAT('x', 1000), '', NULL FROM UNNEST(GENERATE_ARRAY(3, 999)) AS id"
        )
        options["launcher"] = ("sh", "-c", 'ulimit -f 400; exec "$@"', "sh")

    output = exporting.run(status=1, **options)

    assert expected in output.errors
    assert (output.files(), output.bookmark) == ([], None)
    assert not gcs.find(bucket)
    assert not list(exporting.folder.glob("out/*"))


def test_a_signal_cleans_the_bucket_of_this_stream_and_of_those_run_ahead(
    exporting, dataset, servers, gcs, bucket
):
    dataset.execute("CREATE TABLE $.u AS SELECT 1 AS id")
    release = threading.Event()
    servers.gcs.on("GET /download/", lambda _: release.wait(60) and None)
    process = exporting.start()
    while process.poll() is None and not (servers.gcs.seen("/download/") and len(gcs.find(bucket)) == 2):
        time.sleep(0.05)

    process.terminate()
    output = finish(process)
    release.set()

    assert output.status == 143
    assert not gcs.find(bucket)
    assert not output.files()


def test_two_runs_at_once_do_not_see_each_others_files(exporting, servers, tmp_path):
    both_exported = threading.Barrier(2, timeout=90)

    def wait_for_the_other(_):
        both_exported.wait()

    servers.gcs.on("GET .*/o$", wait_for_the_other, times=2)
    (tmp_path / "other").mkdir()

    running = [exporting.start(), Command(tmp_path / "other", exporting.config).start()]

    assert [finish(process).column() for process in running] == [[1, 2, 1]] * 2


def test_keys_that_a_map_announces_also_put_the_newest_version_last(tap, dataset, bucket):
    dataset.execute(PEOPLE.replace(", PRIMARY KEY (id) NOT ENFORCED", ""))
    maps = {"*": {"person": "id", "__key_properties__": ["person"]}}

    output = tap.run(google_storage_bucket=bucket, stream_maps=maps)

    assert output.column("email")[-1] == "new@example.com"


@pytest.mark.parametrize("file_format", ["parquet", "arrow"])
def test_a_nested_time_that_starts_as_null_keeps_one_schema(tap, dataset, servers, file_format):
    dataset.execute("CREATE TABLE $.t (o STRUCT<seen TIMESTAMP>)")
    values = [{"seen": None}] * 25_000 + [{"seen": dt.datetime(2024, 1, 1, tzinfo=dt.UTC)}]
    servers.read.tables["t"] = [pa.table({"o": values})]

    output = tap.run(batch_config=batches(file_format))

    assert len(output.files()) == 1
    assert output.column("o")[-2:] == [{"seen": None}, {"seen": "2024-01-01T00:00:00.000000+00:00"}]


def test_a_quiet_run_leaves_no_folder(exporting):
    first = exporting.run()
    (folder,) = exporting.folder.glob("tap-bigquery-*")

    assert not exporting.run(state=first.state).files()
    assert list(exporting.folder.glob("tap-bigquery-*")) == [folder]
    assert folder.stat().st_mode & 0o777 == 0o700
