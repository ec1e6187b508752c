import json
from pathlib import Path

import pytest

from tests.partitions.support import expire_partitions, outcomes
from tests.support.command import Command

MAGIC = {".json": b"{", ".json.gz": b"\x1f\x8b", ".parquet": b"PAR1", ".avro": b"Obj\x01"}


@pytest.mark.parametrize(
    ("options", "extension"),
    [
        pytest.param([], ".json", id="json"),
        pytest.param(["--compression=gzip"], ".json.gz", id="gzip"),
        pytest.param(["--format=parquet", "--compression=zstd"], ".parquet", id="parquet"),
        pytest.param(["--format=avro", "--compression=deflate"], ".avro", id="avro"),
    ],
)
def test_a_missing_table_is_restored_as_it_was(porter, dataset, decorators, servers, options, extension):
    dataset.execute("""
        CREATE TABLE $.t (
          id INT64 NOT NULL, day DATE, seen TIMESTAMP, price NUMERIC, note STRING OPTIONS (description = 'Free text'),
          tags ARRAY<STRING>, buyer STRUCT<name STRING, is_new BOOL>, PRIMARY KEY (id) NOT ENFORCED
        ) PARTITION BY day CLUSTER BY note OPTIONS (description = 'Orders');
        INSERT INTO $.t VALUES
          (1, '2023-12-31', NULL, NULL, 'before the range', [], NULL),
          (2, '2024-01-01', '2024-01-01 01:02:03.000004', 12.25, 'é <&> "\\n', ['a', 'b'], STRUCT('Ann', TRUE)),
          (9007199254740993, '2024-01-01', NULL, NULL, NULL, [], NULL),
          (4, '2024-01-03', NULL, -0.5, '', ['c'], STRUCT(NULL, FALSE)),
          (5, '2024-01-04', NULL, NULL, 'after the range', [], NULL)
    """)
    decorators.files_per_export = 2
    expire_partitions(servers)
    porter.prefix += "/it's 100%25 é&x=$1"

    exported = porter.run("export", *options)

    assert f"exporting {dataset.name}.t$20240101 succeeded\n" in exported.stdout.decode()
    assert outcomes(exported) == {
        "20240101": "succeeded",
        "20240102": "succeeded: no rows",
        "20240103": "succeeded",
    }
    assert [job.keys() - {"labels"} for job in servers.jobs] == [{"extract"}] * 3
    stored = porter.stored()
    assert json.loads(stored.pop("_table.json"))["timePartitioning"] == {"type": "DAY", "field": "day"}
    assert {path.split("/")[0] for path in stored} == {"20240101", "20240103"}
    assert all(
        path.endswith(extension) and data.startswith(MAGIC[extension]) for path, data in stored.items()
    )

    imported = porter.run("import", table="copy")

    line = f"importing gs://{porter.prefix}/20240101/* to {dataset.name}.copy$20240101 succeeded\n"
    assert line in imported.stdout.decode()
    assert outcomes(imported) == {
        "20240101": "succeeded",
        "20240102": "skipped: no files",
        "20240103": "succeeded",
    }
    assert porter.rows("copy") == [row for row in porter.rows() if row[0] not in ("1", "5")]
    original, copy = porter.describe("t"), porter.describe("copy")
    for name in ("schema", "timePartitioning", "clustering", "description", "tableConstraints"):
        assert copy[name] == original[name]

    (created,) = servers.api.seen(r"POST .*/tables$")
    assert "expirationMs" not in created.json["timePartitioning"]

    # The emulator does not need these, but BigQuery does.
    load = servers.jobs[-1]["load"]
    assert (load["timePartitioning"], load["clustering"]) == (copy["timePartitioning"], copy["clustering"])
    assert load.get("parquetOptions") == ({"enableListInference": True} if extension == ".parquet" else None)
    assert ("schema" in load) == (extension != ".avro")


def test_what_version_1_0_exported_is_restored(porter):
    """One day in each of JSON, gzipped JSON, Parquet and Avro, as that version's command left them."""
    recorded = Path(__file__).with_name("format1")
    files = {path.relative_to(recorded).as_posix(): path.read_bytes() for path in recorded.rglob("*.*")}
    porter.put(files)

    output = porter.run("import", end="2024-01-04")

    assert (list(outcomes(output).values()), output.warnings) == (["succeeded"] * 4, "")
    assert porter.rows(columns="id, CAST(DATE(seen) AS STRING), note, ARRAY_TO_STRING(tags, '')") == [
        [str(key), f"2024-01-0{(key + 1) // 2}", f"é{key}", "ab"] for key in range(1, 9)
    ]
    described, saved = porter.describe("t"), json.loads(files["_table.json"])
    assert {name for name in saved if described[name] != saved[name]} == {"tableReference"}


@pytest.mark.parametrize(
    ("unit", "start", "end", "folders", "ids"),
    [
        ("HOUR", "2023-12-31T23", "2024-01-01T00", {"2023123123", "2024010100"}, [2, 3]),
        ("MONTH", "2023-12-15", "2024-01-31", {"202312", "202401"}, [1, 2, 3, 4]),
        ("YEAR", "2024", "2024", {"2024"}, [3, 4, 5]),
    ],
)
def test_other_partition_units(porter, unit, start, end, folders, ids):
    times = ["2023-12-01", "2023-12-31 23:59:59", "2024-01-01 00:30:00", "2024-01-01 01:00:00", "2024-02-01"]
    porter.create(dict(enumerate(times, 1)), partition_by=f"TIMESTAMP_TRUNC(seen, {unit})")

    exported = porter.run("export", start=start, end=end)
    porter.run("import", table="copy", start=start, end=end)

    assert {path.split("/")[0] for path in porter.stored("2")} == folders
    assert ("dates widen to 202312 through 202401" in exported.warnings) == (unit == "MONTH")
    assert porter.ids("copy") == ids
    assert porter.describe("copy")["timePartitioning"]["type"] == unit


@pytest.mark.parametrize(
    ("file_format", "compression"), [("json", "gzip"), ("parquet", "snappy"), ("avro", "snappy")]
)
def test_the_file_tap_reads_an_export(porter, tap, emulators, file_format, compression):
    porter.create({1: "2024-01-01 10:00:00", 2: "2024-01-03 10:00:00"})
    porter.run("export", f"--format={file_format}", f"--compression={compression}")
    source = {"protocol": "gcs", "file_path": porter.prefix, "gcs_endpoint": emulators.gcs}

    output = Command(tap.folder, source, "tap-bigquery-files").run(
        file_type=file_format.replace("json", "jsonl")
    )

    assert sorted(map(int, output.column())) == [1, 2]
