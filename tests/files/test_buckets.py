import gzip
import subprocess
import sys
import threading

import pytest

from tests.files.conftest import MANY_ROWS
from tests.files.test_avro_and_parquet import avro, parquet
from tests.support.command import offline_environment
from tests.support.http_server import refusal

KEYS = {"AWS_ACCESS_KEY_ID": "AKIAEXAMPLEKEYID", "AWS_SECRET_ACCESS_KEY": "example-secret-value"}
_SERVE_S3 = """
import sys, boto3
from moto.server import ThreadedMotoServer

server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
url = "http://127.0.0.1:%d" % server.get_host_and_port()[1]
s3 = boto3.client("s3", "us-east-1", endpoint_url=url)
s3.create_bucket(Bucket="drops", ACL="public-read")
for key, body in {"in/": "", "in/a.csv": "id\\n1\\n", "in/sub/b.csv": "id\\n2\\n", "inner.csv": "id\\n3\\n"}.items():
    s3.put_object(Bucket="drops", Key=key, Body=body, ACL="public-read")
print(url, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The environment that aims the tap at a bucket on loopback."""
    with subprocess.Popen(
        [sys.executable, "-c", _SERVE_S3],
        env=offline_environment(tmp_path_factory.mktemp("s3"), **KEYS),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        url = server.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:")
        yield {"AWS_ENDPOINT_URL": url}


def test_s3_with_keys_and_batch_files(files, s3):
    files.config |= {"protocol": "s3", "file_path": "drops/in", **KEYS}
    first = files.run(env=s3 | {"LOGLEVEL": "debug"})
    assert first.column() == ["1", "2"]
    assert not any(secret in first.log + first.stdout.decode() for secret in KEYS.values())
    assert not list(files.folder.glob("tap-bigquery-files-*"))
    assert files.run(env=s3, state=first.state).rows() == []
    (url,) = files.run(env=s3, batch_config={"storage": {"root": "s3://drops/out"}}).files()
    assert url.startswith("s3://drops/out/")


def test_s3_without_keys(files, s3):
    files.config |= {"protocol": "s3", "file_path": "s3://drops/in/a.csv"}
    assert "s3_anonymous_connection" in files.fail(env=s3)
    assert files.rows(env=s3, s3_anonymous_connection=True, caching_strategy="persistent") == [{"id": "1"}]
    assert [copy.read_text() for copy in files.folder.glob("tap-bigquery-files-*/*/*")] == ["id\n1\n"]


@pytest.mark.parametrize(
    ("file_type", "extension", "content", "caching"),
    [
        pytest.param("jsonl", "json.gz", gzip.compress(b'{"id":1}\n'), "once", id="json"),
        pytest.param("parquet", "parquet", parquet({"id": [1]}), "none", id="parquet"),
        pytest.param("avro", "avro", avro({"id": "long"}, [{"id": 1}]), "none", id="avro"),
    ],
)
def test_a_partition_export_in_cloud_storage(
    files, emulators, gcs, bucket, file_type, extension, content, caching
):
    for folder in ("20240101", "20240102", "_staging/x", "_replaced/x/20240101"):
        gcs.pipe_file(f"{bucket}/{folder}/x-000001-of-000001.{extension}", content)
    gcs.pipe_file(f"{bucket}/_table.json", b'{\n"schema": {}\n}')
    files.config = {"protocol": "gcs", "file_path": f"gs://{bucket}", "gcs_endpoint": emulators.gcs}
    assert files.rows(file_type=file_type, caching_strategy=caching) == [{"id": 1}] * 2


@pytest.mark.parametrize("has_catalog", [False, True])
def test_small_objects_download_together_and_a_refused_one_fails_in_its_turn(
    files, servers, gcs, bucket, has_catalog
):
    for number in range(4):
        gcs.pipe_file(f"{bucket}/{number}.csv", f"id\n{number}\n".encode())
    files.config = {"protocol": "gcs", "file_path": bucket, "gcs_endpoint": servers.gcs.url}
    catalog, all_asked = files.discover() if has_catalog else None, threading.Barrier(4)

    def once_all_are_asked_for(request):
        all_asked.wait(timeout=20)
        return refusal(403, "forbidden", "No.") if has_catalog and "2.csv" in request.path else None

    servers.gcs.on(r"GET /download/", once_all_are_asked_for)

    output = files.run(catalog=catalog, status=int(has_catalog))

    assert output.column() == (["0", "1"] if has_catalog else ["0", "1", "2", "3"])
    assert ("2.csv" in output.errors) == has_catalog
    assert not all_asked.broken


@pytest.mark.parametrize("caching", ["once", "none"])
def test_an_object_that_is_replaced_during_the_run(files, emulators, gcs, bucket, caching):
    gcs.pipe_file(f"{bucket}/a.csv.gz", gzip.compress(MANY_ROWS.encode()))
    for number in range(20):  # more than are fetched ahead
        gcs.pipe_file(f"{bucket}/a{number}.csv", b"id\n")
    gcs.pipe_file(f"{bucket}/b.csv", b"id\nold\n")
    files.config = {"protocol": "gcs", "file_path": bucket, "gcs_endpoint": emulators.gcs}
    catalog = files.discover()
    failed = files.run_with(
        lambda: gcs.pipe_file(f"{bucket}/b.csv", b"id\nnew\n"), catalog=catalog, caching_strategy=caching
    )
    assert "b.csv changed while it was being read" in failed.errors
    assert files.run(catalog=catalog, state=failed.state).column() == ["new"]
