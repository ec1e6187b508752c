"""What the checks of a read's counts, and the typing of its values, take for granted."""

import datetime as dt

import pytest

from tap_bigquery.bigquery import rest
from tap_bigquery.bigquery.reader import estimated_bytes, statistics
from tap_bigquery.bigquery.statement import Statement

NUMBERS = "CREATE TABLE $.t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 1000)) AS id"


def test_a_session_and_a_listing_count_the_rows_that_are_left(scratch, table):
    table.execute(f"{NUMBERS}; DELETE FROM $.t WHERE id > 900")
    relation = table.describe()

    listed = rest.fetch_page(scratch.google, f"{relation.reference.path}/data", {"maxResults": 0})

    assert listed.total_rows == 900
    assert scratch.reader().storage.open(relation.reference).estimated_row_count >= 900


def test_a_description_carries_googles_time(table):
    table.execute(NUMBERS)

    assert abs(table.describe().described_at - dt.datetime.now(dt.UTC)) < dt.timedelta(minutes=10)


def test_a_scripts_result_is_that_of_its_last_statement(scratch, table):
    table.execute(NUMBERS)
    relation, reader = table.describe(), scratch.reader()
    script = Statement("CREATE TEMP TABLE x AS SELECT 7 AS id; SELECT id FROM x")

    result = reader.query(script, relation, relation.fields, ordered=True)
    job = reader.run(script, relation)

    assert [batch.to_pylist() for batch in result.batches] == [[{"id": 7}]]
    assert reader.rows_of(job) == [(7,)]
    assert reader.child_jobs(job)[-1].statement_type == "SELECT"


def test_a_scripts_export_is_counted_on_its_last_job(scratch, table, folder):
    table.execute(NUMBERS)
    reader, options = scratch.reader(), f"uri = 'gs://{folder}/*.parquet', format = 'PARQUET'"
    script = f"CREATE TEMP TABLE x AS SELECT 7 AS id; EXPORT DATA OPTIONS ({options}) AS SELECT id FROM x"

    last = reader.child_jobs(reader.run(Statement(script), table.describe()))[-1]

    assert statistics(last)["exportDataStatistics"]["rowCount"] == "1"


def test_a_view_gains_the_new_columns_of_its_table(table):
    table.execute("""
        CREATE TABLE $.t_base (id INT64); CREATE VIEW $.t AS SELECT * FROM $.t_base;
        ALTER TABLE $.t_base ADD COLUMN added STRING""")

    assert table.describe().fields.names == ["id", "added"]


@pytest.mark.bigquery_only("has no row access policies")
def test_a_row_access_policy_withholds_bytes_in_place_of_giving_zero(scratch, table):
    table.execute(NUMBERS)
    ((email,),) = table.execute("SELECT SESSION_USER()")
    kind = "serviceAccount" if email.endswith(".gserviceaccount.com") else "user"
    table.execute(f"CREATE ROW ACCESS POLICY few ON $.t GRANT TO ('{kind}:{email}') FILTER USING (id < 10)")
    relation, reader = table.describe(), scratch.reader()
    select = Statement(f"SELECT id FROM `{relation.reference}`")

    assert estimated_bytes(reader.dry_run(select, relation.location)) != 0
