"""Extract and load jobs on one partition, which no emulator here can run."""

import pytest
from google.cloud import bigquery

from tap_bigquery.partitions import access, tables
from tests.live.scratch import SignedInCommand

ROWS = """
CREATE TABLE $.t (
  id INT64, day DATE, f FLOAT64, n NUMERIC, y BYTES, ts TIMESTAMP, tm TIME,
  items ARRAY<STRUCT<sku STRING, tags ARRAY<STRING>>>) PARTITION BY day CLUSTER BY id;
INSERT INTO $.t VALUES (
  9223372036854775807, DATE '2024-01-01', 0.1, NUMERIC '0.000000001', FROM_HEX('00ff'),
  TIMESTAMP '2024-01-01 00:00:00.000001', TIME '01:02:03.000004', [STRUCT('tea', ['green'])]);
INSERT INTO $.t (id, day) VALUES (2, DATE '2024-01-01'), (3, DATE '2024-01-03')
"""
EVERY_ROW = "SELECT * FROM $.t ORDER BY id"


NO_DECORATORS = pytest.mark.bigquery_only("has no partition decorators")


@pytest.fixture
def porter(scratch, table, folder, tmp_path):
    """Runs an operation on the first two days. The second is empty."""
    command = SignedInCommand(tmp_path, scratch.config, "tap-bigquery-partitions")
    days = [
        *(f"--dataset={scratch.dataset}", f"--table={table.name}", f"--gcs-prefix=gs://{folder}"),
        *("--start=2024-01-01", "--end=2024-01-02"),
    ]
    table.execute(ROWS)
    return lambda operation, *extra, status=0: command.run(f"-o={operation}", *days, *extra, status=status)


@NO_DECORATORS
@pytest.mark.parametrize(
    ("file_format", "compression"), [("json", "gzip"), ("parquet", "zstd"), ("avro", "snappy")]
)
def test_an_import_restores_the_exported_days_alone(porter, table, file_format, compression):
    before = table.execute(EVERY_ROW)

    porter("export", f"--format={file_format}", f"--compression={compression}")
    table.execute("UPDATE $.t SET id = -id WHERE day = DATE '2024-01-01'")
    porter("import")

    assert table.execute(EVERY_ROW) == before


@NO_DECORATORS
def test_an_unchanged_day_replaces_its_backup_and_a_smaller_one_does_not(porter, table):
    porter("export")
    assert "Moved" not in porter("export").warnings
    table.execute("DELETE FROM $.t WHERE id = 2")

    assert "fell from 2 rows to 1" in porter("export").warnings


@NO_DECORATORS
@pytest.mark.parametrize("file_format", ["parquet", "avro"])
def test_a_load_creates_its_table_and_later_ones_add_columns(porter, scratch, table, folder, file_format):
    porter("export", f"--format={file_format}")
    table.execute("ALTER TABLE $.t ADD COLUMN later STRING")
    porter("export", f"--format={file_format}", "--start=2024-01-03", "--end=2024-01-03")
    scratch.google.filesystem.rm_file(f"{folder}/_table.json")

    porter("import", f"--table={table.name}_copy", "--end=2024-01-03", "--parallel=1")

    columns = "id, day, n, ts, ARRAY_LENGTH(items), later"
    assert table.execute(
        f"SELECT {columns}, DATE(_PARTITIONTIME) FROM $.t_copy ORDER BY id"
    ) == table.execute(f"SELECT {columns}, day FROM $.t ORDER BY id")


@NO_DECORATORS
def test_an_avro_load_takes_a_schema(porter, scratch, table, folder):
    """As it is given one to keep policy tags, which take a taxonomy to try."""
    porter("export", "--format=avro")
    before, client = table.execute(EVERY_ROW), scratch.google.client
    config = bigquery.LoadJobConfig(
        source_format="AVRO",
        use_avro_logical_types=True,
        write_disposition="WRITE_TRUNCATE",
        schema=client.get_table(table.reference).schema,
        time_partitioning=bigquery.TimePartitioning(field="day"),
        clustering_fields=["id"],
    )

    day = tables.partition_of(table.reference, "20240101")
    client.load_table_from_uri(f"gs://{folder}/20240101/*", day, job_config=config).result()

    assert table.execute(EVERY_ROW) == before


@pytest.mark.bigquery_only("does not report row access policies in a job's statistics")
def test_a_row_policy_shows_in_the_listing_in_a_dry_run_and_in_an_extract(porter, scratch, table, folder):
    google = scratch.google
    described = google.client.get_table(table.reference)
    assert not access.dry_run_shows_policies(google, described)
    table.execute(
        "CREATE ROW ACCESS POLICY two ON $.t GRANT TO ('allAuthenticatedUsers') FILTER USING (id = 2)"
    )

    assert "row access policies" in porter("import", status=1).errors
    assert access.dry_run_shows_policies(google, described)
    config = bigquery.ExtractJobConfig(destination_format="NEWLINE_DELIMITED_JSON")
    job = google.client.extract_table(table.reference, f"gs://{folder}/*.json", job_config=config)
    assert access.was_restricted(job.result())
