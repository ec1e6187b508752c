"""Memory follows the decoded size of a batch, however the source hides it."""

import datetime as dt
import io
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import launcher
from tap_bigquery.bigquery import parquet

MOST_BYTES = 500 * 10**6
MEASURED = (sys.executable, launcher.__file__, "used.json")


def peak_bytes(tap):
    return json.loads((tap.folder / "used.json").read_text())["peak_bytes"]


def repeated_text(rows):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, rows), ["x" * 30_000])


def test_an_export_of_repeated_text(tap, dataset, servers, bucket):
    dataset.execute("CREATE TABLE $.t AS SELECT 'x' AS text FROM UNNEST(GENERATE_ARRAY(1, 20000))")
    pq.write_table(pa.table({"text": repeated_text(20_000)}), file := io.BytesIO(), store_schema=False)
    servers.gcs.on("GET /download/", file.getvalue())

    output = tap.run(
        google_storage_bucket=bucket, batch_config={"encoding": {"format": "parquet"}}, launcher=MEASURED
    )

    assert sum(pq.read_metadata(url.removeprefix("file://")).num_rows for url in output.files()) == 20_000
    assert peak_bytes(tap) < MOST_BYTES


def test_repeated_text_is_found_wherever_it_lies(tmp_path):
    text = repeated_text(1500).dictionary_decode()
    structs = pa.StructArray.from_arrays([text], ["inner"])
    columns = {
        "late": pa.concat_arrays([pa.repeat("short", 30_000), text]),
        "in lists": pa.ListArray.from_arrays([0] * 2000 + list(range(1501)), structs),
        "as JSON": text.cast(pa.json_()),
    }
    for name, column in columns.items():
        pq.write_table(pa.table({name: column}), tmp_path / "file", store_schema=False)

        batches = [(len(batch), batch.nbytes) for batch in parquet.batches(tmp_path / "file")]

        assert sum(rows for rows, _ in batches) == len(column)
        assert max(size for _, size in batches) < 25 * 10**6, name


def test_one_long_value_does_not_make_every_batch_small(tmp_path):
    pq.write_table(pa.table({"text": ["x" * 500_000, *["short"] * 50_000]}), tmp_path / "file")

    assert len(list(parquet.batches(tmp_path / "file"))) < 10


def test_many_shards_share_their_schema(tap, dataset, servers):
    """At 1,200 fields each, these would take as much memory as ten years of Google Analytics."""
    days = [dt.date(2020, 1, 1) + dt.timedelta(number) for number in range(1000)]
    fields = [{"name": f"column_{number}", "type": "STRING"} for number in range(1200)]
    schema = json.dumps({"fields": fields})

    def reference(name):
        return {"projectId": "demo-project", "datasetId": dataset.name, "tableId": name}

    def describe(request):
        table = json.dumps(reference(request.path.rpartition("/")[2]))
        return f'{{"tableReference": {table}, "schema": {schema}}}'.encode()

    servers.api.on(
        "GET .*/tables$", {"tables": [{"tableReference": reference(f"t_{day:%Y%m%d}")} for day in days]}
    )
    servers.api.on("GET .*/tables/t_", describe)

    (found,) = tap.discover(sharded_tables=["t"], launcher=MEASURED)["streams"]

    assert len(found["schema"]["properties"]) == 1201
    assert len(servers.api.seen("GET .*/tables/t_")) == len(days)
    assert peak_bytes(tap) < 300 * 10**6
