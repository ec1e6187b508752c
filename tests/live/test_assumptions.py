"""What the tap takes for granted although Google does not document it, and the paths that only huge tables take."""

import datetime as dt

import pyarrow as pa
import pytest
from google.api_core.exceptions import Conflict

from tap_bigquery import arrays
from tap_bigquery.bigquery import probes, sql, staging
from tap_bigquery.bigquery.export import export_statement
from tap_bigquery.bigquery.failures import MissingError
from tap_bigquery.bigquery.request import Request
from tap_bigquery.bigquery.storage_read import session_schema
from tap_bigquery.replication.window import EVERY_ROW, Window

DAYS = """
CREATE TABLE $.t (id INT64, day DATE) PARTITION BY day;
INSERT INTO $.t SELECT n, DATE_ADD(DATE '2024-01-01', INTERVAL MOD(n, 10) DAY)
FROM UNNEST(GENERATE_ARRAY(1, 1000)) AS n;
INSERT INTO $.t VALUES (0, NULL)
"""
LAST_DAY = Window(dt.date(2024, 1, 9))
# Its primary keys repeat, or a load this large into files would not be sorted.
SHUFFLED = """
CREATE TABLE $.t (id INT64, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t SELECT MOD(n, 1000), TIMESTAMP_SECONDS(MOD(n * 7919, 200003))
FROM UNNEST(GENERATE_ARRAY(1, 200000)) AS n
"""


def select(relation, window=EVERY_ROW):
    return sql.plain(Request(relation, relation.fields, relation.key("day"), window))


def surveyed(reader, relation, key, primary_keys=()):
    request = Request(relation, relation.fields, relation.key(key), primary_keys=primary_keys)
    return probes.read_survey(reader.one_row(reader.run(probes.survey(request, sql.plain), relation)))


def ids(batches):
    return sorted(pa.Table.from_batches(list(batches))["id"].to_pylist())


@pytest.mark.parametrize("route", ["storage", "rest", "export"], indirect=True)
def test_a_sorted_result_keeps_its_order(tap, table, route):
    table.execute(SHUFFLED)

    keys = tap.run(**route).column("updated_at")

    assert len(keys) == 200_000
    assert keys == sorted(keys)


@pytest.mark.bigquery_only("counts no bytes")
def test_or_is_null_still_prunes_partitions(scratch, table):
    table.execute(DAYS)
    relation = table.describe()

    whole, last_day = (
        scratch.reader().dry_run(select(relation, window), relation.location).total_bytes_processed or 0
        for window in (EVERY_ROW, LAST_DAY)
    )

    assert 0 < last_day < whole / 5


def test_an_export_takes_parameters_and_reports_its_rows(scratch, table, folder):
    table.execute(DAYS)
    relation = table.describe()

    job = scratch.reader().run(export_statement(select(relation, LAST_DAY), f"{folder}/*.parquet"), relation)

    statistics = job._properties["statistics"]["query"]["exportDataStatistics"]  # noqa: SLF001
    assert int(statistics["rowCount"]) == 101
    assert scratch.google.filesystem.find(folder)


def test_a_staged_copy_takes_parameters_and_is_deleted(scratch, table):
    table.execute(DAYS)
    relation, reader = table.describe(), scratch.reader(staging_dataset=scratch.dataset)

    with staging.copied(reader, select(relation, LAST_DAY), relation, relation.key("day")) as copy:
        copied = ids(reader.read_table(reader.open_table(copy, copy.fields), copy.fields))

    assert copied == [0, *range(9, 1000, 10)]
    with pytest.raises(MissingError):
        scratch.google.describe(copy.reference)


@pytest.mark.bigquery_only("drops a script's temporary tables as it ends")
def test_a_scripts_temporary_table_can_be_read_and_queried_afterwards(scratch, table):
    table.execute(DAYS)
    relation, reader = table.describe(), scratch.reader()

    with staging.copied(reader, select(relation, LAST_DAY), relation, relation.key("day")) as copy:
        read = ids(reader.read_table(reader.open_table(copy, copy.fields), copy.fields))
        queried = ids(reader.query(select(copy), copy, copy.fields, ordered=False).batches)

    assert read == queried == [0, *range(9, 1000, 10)]


def test_the_survey_finds_quantiles_and_repeated_primary_keys(scratch, table):
    table.execute(f"{DAYS}; INSERT INTO $.t VALUES (1, DATE '2024-01-05')")
    relation, reader = table.describe(), scratch.reader()

    survey = surveyed(reader, relation, "day", ("id",))

    assert (survey.quantiles[0], survey.quantiles[-1]) == (dt.date(2024, 1, 1), dt.date(2024, 1, 10))
    assert survey.needs_order


@pytest.mark.parametrize(
    "key",
    [
        "TIMESTAMP_MICROS(n)",
        "DATETIME(TIMESTAMP_MICROS(n))",
        "DATE_FROM_UNIX_DATE(n)",
        "n",
        "CAST(n AS NUMERIC)",
        "CONCAT('\"', CAST(n AS STRING))",
    ],
    ids=["TIMESTAMP", "DATETIME", "DATE", "INT64", "NUMERIC", "STRING"],
)
def test_a_row_restriction_takes_a_literal_of_each_key_type(scratch, table, key):
    table.execute(
        f"CREATE TABLE $.t AS SELECT IFNULL(n, 0) AS id, {key} AS k FROM UNNEST([1, 2, 3, NULL]) AS n"
    )
    (lower,), (upper,) = table.execute("SELECT k FROM $.t WHERE id IN (1, 2) ORDER BY id")
    relation, reader = table.describe(), scratch.reader()

    session = reader.open_table(relation, relation.fields, relation.key("k"), Window(lower, upper))

    assert ids(reader.read_table(session, relation.fields)) == [0, 2]


@pytest.mark.bigquery_only("has no snapshots")
def test_the_instant_of_a_probe_serves_as_a_snapshot_time(scratch, table):
    table.execute("CREATE TABLE $.t AS SELECT 1 AS id")
    relation, reader = table.describe(), scratch.reader()
    now = surveyed(reader, relation, "id").now
    table.execute("INSERT INTO $.t VALUES (2)")

    session = reader.open_table(relation, relation.fields, snapshot=now)

    assert ids(reader.read_table(session, relation.fields)) == [1]


@pytest.mark.bigquery_only("ignores dotted paths")
def test_storage_read_selects_inside_an_array_of_structs(scratch, table):
    table.execute("CREATE TABLE $.t AS SELECT 1 AS id, [STRUCT('tea' AS sku, 2 AS cost)] AS items")

    schema = session_schema(scratch.reader().storage.open(table.reference, ["id", "items.sku"]))

    assert schema.names == ["id", "items"]
    assert [field.name for field in arrays.subfields(schema.field("items"))] == ["sku"]


def test_a_job_id_cannot_be_used_twice(scratch, table):
    """So a request that is sent again does not pay twice."""
    client = scratch.google.client
    options = {"location": scratch.config.get("location"), "job_retry": None}
    client.query("SELECT 1", job_id=f"{scratch.dataset}_{table.name}", **options).result()

    with pytest.raises(Conflict):
        client.query("SELECT 1", job_id=f"{scratch.dataset}_{table.name}", **options)


@pytest.mark.bigquery_only("ignores the cap on bytes")
def test_the_refusal_over_the_cap_is_recognised(tap, table):
    table.execute(DAYS)

    assert "Raise maximum_bytes_billed" in tap.fail(replication_key_column="day", maximum_bytes_billed=1)


@pytest.mark.bigquery_only("does not refuse such a view")
def test_the_refusal_of_a_view_without_a_partition_filter_is_recognised(tap, table):
    table.execute("""
        CREATE TABLE $.t_base (id INT64, day DATE) PARTITION BY day;
        CREATE VIEW $.t AS SELECT * FROM $.t_base;
        ALTER TABLE $.t_base SET OPTIONS (require_partition_filter = TRUE)""")

    assert "a custom query that has such a filter" in tap.fail()


def test_a_dry_run_makes_up_names_that_the_tap_recognises(tap):
    assert "needs a name" in tap.fail("--discover", queries=[{"name": "q", "sql": "SELECT 1"}])
