"""The real command, on each route, gives the rows that were written."""

import json
import re
from decimal import Decimal

import pytest

from tests.support.command import entry, metadata, read_batch_file, with_key
from tests.test_types import EVERY_TYPE, FULL_ROW, GREATEST_BIGNUMERIC, NULL_ROW, by_id

every_route = pytest.mark.parametrize("route", ["storage", "rest", "export"], indirect=True)
with_and_without_a_job = pytest.mark.parametrize("key", [None, "ts"], ids=["full", "incremental"])
ANOTHER_ROUTE = re.compile("Trying another route|Reading by")


@every_route
@with_and_without_a_job
def test_every_type(tap, table, route, key):
    table.execute(EVERY_TYPE)

    output = tap.run(**route, replication_key_column=key)

    assert by_id(output.rows()) == [NULL_ROW, FULL_ROW]
    assert not ANOTHER_ROUTE.search(output.log) or "api_endpoint" in route


@pytest.mark.bigquery_only("has wire forms of its own for these types")
@every_route
def test_extreme_values(tap, table, route):
    table.execute(f"""
        CREATE TABLE $.t AS SELECT
          BIGNUMERIC '{GREATEST_BIGNUMERIC}' AS big, 1.7976931348623157e308 AS f,
          INTERVAL '-2-1 3 -1:2:3.000001' YEAR TO SECOND AS i,
          RANGE<TIMESTAMP> '[UNBOUNDED, 2024-01-01 00:00:00.000001)' AS r,
          [JSON '{{"a":1}}', JSON 'null'] AS js, TIMESTAMP '0001-01-01' AS earliest,
          STRUCT(ST_GEOGFROMTEXT('POINT(1 2)') AS g, CAST(NULL AS ARRAY<INT64>) AS missing) AS o""")

    assert tap.run(**route).rows() == [
        {
            "big": Decimal(GREATEST_BIGNUMERIC),
            "f": Decimal("1.7976931348623157e308"),
            "i": "P-2Y-1M3DT-1H-2M-3.000001S",
            "r": {"start": None, "end": "2024-01-01T00:00:00.000001+00:00"},
            "js": ['{"a":1}', "null"],
            "earliest": "0001-01-01T00:00:00.000000+00:00",
            "o": {"g": "POINT(1 2)", "missing": []},
        }
    ]


def test_a_direct_export(tap, table, scratch, folder, tmp_path):
    table.execute(EVERY_TYPE)
    catalog = tap.discover()
    left_out = {"big", "i", "r", "floats"}  # any of these sends the rows through the tap
    for name in left_out:
        metadata(entry(catalog, table.name), name)["selected"] = False
    batches = {"encoding": {"format": "parquet"}, "storage": {"root": f"gs://{folder}/out"}}

    output = tap.run(catalog=catalog, google_storage_bucket=folder, batch_config=batches)

    rows = []
    for url in output.files():
        assert "/tap_bigquery_" in url.removeprefix(f"gs://{folder}"), "not named by its job"
        scratch.google.filesystem.get_file(url, str(tmp_path / "copy"))
        rows += read_batch_file(tmp_path / "copy", {"format": "parquet"})
    assert by_id(rows) == [
        {name: row[name] for name in row.keys() - left_out} for row in (NULL_ROW, FULL_ROW)
    ]


@pytest.mark.parametrize("route", ["storage", "export"], indirect=True)
@pytest.mark.parametrize(
    "key",
    [
        pytest.param("TIMESTAMP_ADD(TIMESTAMP '2024-01-01', INTERVAL n DAY)", id="TIMESTAMP"),
        pytest.param("DATETIME_ADD(DATETIME '2024-01-01', INTERVAL n DAY)", id="DATETIME"),
        pytest.param("DATE_ADD(DATE '2024-01-01', INTERVAL n DAY)", id="DATE"),
        pytest.param("n", id="INT64"),
        pytest.param("CAST(n AS NUMERIC)", id="NUMERIC"),
        pytest.param("CAST(n AS STRING)", id="STRING"),
    ],
)
def test_a_second_run_sends_only_the_new_rows(tap, table, route, key):
    table.execute(f"CREATE TABLE $.t AS SELECT n AS id, {key} AS k FROM UNNEST([1, 2, NULL]) AS n")
    catalog = with_key(tap.discover(), "k")

    first = tap.run(**route, catalog=catalog)
    table.execute(f"INSERT INTO $.t SELECT n, {key} FROM UNNEST([3]) AS n")
    second = tap.run(**route, catalog=catalog, state=first.state)

    assert set(first.column()) == {1, 2, None}
    assert set(second.column()) == {3}


def test_a_late_row(tap, table):
    table.execute("CREATE TABLE $.t AS SELECT 1 AS id, TIMESTAMP '2024-01-01 10:00:00' AS updated_at")
    first = tap.run()

    table.execute("INSERT INTO $.t VALUES (2, TIMESTAMP '2024-01-01 09:58:00')")

    assert tap.run(state=first.state).column() == [2]


@every_route
def test_an_empty_table(tap, table, route):
    table.execute("CREATE TABLE $.t (id INT64)")

    assert tap.run(**route).rows() == []


@every_route
def test_unusual_column_names(tap, table, route):
    names = ["two words", "1st", "a-b", "größe", "100%", table.name]
    table.execute(
        f"CREATE TABLE $.t AS SELECT {', '.join(f'1 AS `{name}`' for name in names)}, 2 AS left_out"
    )
    catalog = tap.discover()
    metadata(entry(catalog, table.name), "left_out")["selected"] = False

    assert tap.run(**route, catalog=catalog).rows() == [dict.fromkeys(names, 1)]


@every_route
@with_and_without_a_job
def test_a_table_that_requires_a_partition_filter(tap, table, route, key):
    table.execute("""
        CREATE TABLE $.t (id INT64, ts TIMESTAMP) PARTITION BY DATE(ts) OPTIONS (require_partition_filter = TRUE);
        INSERT INTO $.t VALUES (1, TIMESTAMP '2024-01-01'), (2, NULL)""")

    output = tap.run(**route, replication_key_column=key)

    assert sorted(output.column()) == [1, 2]
    assert not ANOTHER_ROUTE.search(output.log) or "api_endpoint" in route


@every_route
def test_ingestion_time_as_the_key(tap, table, route):
    table.execute("""
        CREATE TABLE $.t (id INT64) PARTITION BY _PARTITIONDATE OPTIONS (require_partition_filter = TRUE);
        INSERT INTO $.t (_PARTITIONTIME, id) VALUES (TIMESTAMP '2024-01-01', 1)""")

    output = tap.run(**route, catalog=with_key(tap.discover(), "_PARTITIONTIME"))

    assert output.column() == [1]
    assert output.bookmark == "2024-01-01T00:00:00.000000+00:00"


@pytest.mark.parametrize(
    "definition",
    [
        pytest.param("VIEW $.t AS SELECT id FROM $.t_base", id="view"),
        pytest.param("MATERIALIZED VIEW $.t AS SELECT id FROM $.t_base", id="materialized_view"),
        pytest.param("SNAPSHOT TABLE $.t CLONE $.t_base", id="snapshot"),
    ],
)
def test_other_kinds_of_table(tap, table, definition):
    table.execute("CREATE TABLE $.t_base AS SELECT 1 AS id")
    table.execute(f"CREATE {definition}")

    assert tap.run().column() == [1]


@pytest.mark.bigquery_only("reads no rows from an external table")
def test_an_external_table(tap, table, scratch, folder):
    scratch.google.filesystem.pipe_file(f"{folder}/rows.json", b'{"id": 1}\n')
    table.execute(
        f"CREATE EXTERNAL TABLE $.t (id INT64) OPTIONS (format = 'JSON', uris = ['gs://{folder}/rows.json'])"
    )

    assert tap.run().column() == [1]


@every_route
def test_a_custom_query(tap, table, route):
    table.execute("CREATE TABLE $.t_base AS SELECT 1 AS id, DATE '2024-01-01' AS day")
    sql = table.spelled("WITH base AS (SELECT * FROM $.t_base) SELECT id + 1 AS id, day FROM base; -- done")

    output = tap.run(**route, queries=[{"name": "q", "sql": sql, "replication_key": "day"}])

    assert (output.column(), output.bookmark) == ([2], "2024-01-01")


@pytest.mark.parametrize("route", ["storage", "export"], indirect=True)
def test_a_recursive_custom_query(tap, route):
    sql = "WITH RECURSIVE r AS (SELECT 1 AS id UNION ALL SELECT id + 1 FROM r WHERE id < 3) SELECT id FROM r"

    output = tap.run(**route, queries=[{"name": "q", "sql": sql, "replication_key": "id"}])

    assert (sorted(output.column()), output.bookmark) == ([1, 2, 3], 3)


@pytest.mark.bigquery_only("reads no rows from an external table")
def test_an_external_table_that_requires_a_partition_filter(tap, table, scratch, folder):
    scratch.google.filesystem.pipe_file(f"{folder}/country=DE/rows.json", b'{"id": 1}\n')
    table.execute(f"""
        CREATE EXTERNAL TABLE $.t (id INT64) WITH PARTITION COLUMNS (country STRING) OPTIONS (format = 'JSON',
          uris = ['gs://{folder}/*'], hive_partition_uri_prefix = 'gs://{folder}',
          require_hive_partition_filter = TRUE)""")

    assert tap.run().rows() == [{"id": 1, "country": "DE"}]


@pytest.mark.bigquery_only("has no streaming buffer")
@every_route
def test_rows_in_the_streaming_buffer(tap, table, scratch, route):
    table.execute("CREATE TABLE $.t (id INT64)")
    assert not scratch.google.client.insert_rows_json(table.reference, [{"id": 1}])

    assert tap.run(**route).column() == [1]


@pytest.mark.bigquery_only("cannot make this policy, and never refuses a direct read")
def test_a_row_access_policy(tap, table):
    table.execute("CREATE TABLE $.t AS SELECT id FROM UNNEST([1, 2]) AS id")
    ((email,),) = table.execute("SELECT SESSION_USER()")
    kind = "serviceAccount" if email.endswith(".gserviceaccount.com") else "user"
    table.execute(
        f"CREATE ROW ACCESS POLICY only_one ON $.t GRANT TO ('{kind}:{email}') FILTER USING (id = 1)"
    )

    assert tap.run().column() == [1]


@pytest.mark.bigquery_only("has rules of its own for a table's modification time")
def test_a_rewritten_shard_is_read_again(tap, table):
    table.execute("CREATE TABLE $.t_20240101 AS SELECT 1 AS id; CREATE TABLE $.t_20240102 AS SELECT 2 AS id")
    first = tap.run(sharded_tables=[table.name])

    table.execute("UPDATE $.t_20240101 SET id = 3 WHERE TRUE")

    assert first.column() == [1, 2]
    assert tap.run(sharded_tables=[table.name], state=first.state).column() == [3]


@pytest.mark.bigquery_only("counts no bytes")
@pytest.mark.parametrize("route", ["storage", "export"], indirect=True)
def test_the_plan_has_a_size_and_finds_the_permissions(tap, table, route):
    table.execute("CREATE TABLE $.t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 1000)) AS id")

    (plan,) = json.loads(tap.run("--plan=json", **route).stdout)["streams"]

    assert plan["estimated_bytes"] > 0
    assert not plan["missing_permissions"]
