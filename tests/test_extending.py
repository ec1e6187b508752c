"""The SDK's own ways to extend a SQL tap."""

import json
import sys

import pytest
import sqlalchemy as sa

from tap_bigquery.connector import BigQueryConnector
from tests.support.destination import Pipeline

SUBCLASS = """
import sys
import sqlalchemy as sa
from tap_bigquery.streams.table import TableStream
from tap_bigquery.tap import TapBigQuery

class Filtered(TableStream):
{}

class Tap(TapBigQuery):
    default_stream_class = Filtered

del sys.argv[1]
Tap.cli()
"""
HOOKS = {
    "filters": """
    def apply_query_filters(self, query, table, *, context=None):
        return super().apply_query_filters(query, table).where(table.c.tenant.in_(["100% 'a'", "c"]))
    """,
    "query": """
    def build_query(self, *, context=None):
        query = super().build_query(context=context)
        return query.where(query.selected_columns.tenant != "b")
    """,
    "from scratch": """
    def build_query(self, *, context=None):
        table = self.connector.get_table(self.fully_qualified_name)
        return sa.select(table).where(sa.text("tenant != 'b'"))
    """,
}


@pytest.fixture(autouse=True)
def table(dataset):
    dataset.execute("""
        CREATE TABLE $.t (id INT64, tenant STRING, o STRUCT<a ARRAY<INT64>>, updated_at TIMESTAMP,
          PRIMARY KEY (id) NOT ENFORCED);
        INSERT INTO $.t (id, tenant, updated_at) VALUES (1, "100% 'a'", TIMESTAMP '2024-01-02'),
          (2, 'b', TIMESTAMP '2024-01-03'), (3, 'c', TIMESTAMP '2024-01-01')
    """)


def subclassed(tap, hook, **options):
    (tap.folder / "subclass.py").write_text(SUBCLASS.format(HOOKS[hook]))
    return Pipeline(tap, launcher=[sys.executable, "subclass.py"], **options)


@pytest.mark.parametrize("hook", HOOKS)
def test_an_override_changes_an_incremental_sync(tap, dataset, hook):
    pipeline = subclassed(tap, hook)
    first = pipeline.run()
    dataset.execute(
        "INSERT INTO $.t (id, tenant, updated_at) "
        "VALUES (4, 'b', TIMESTAMP '2024-01-04'), (5, 'c', TIMESTAMP '2023-12-31')"
    )

    assert (first.column(), first.bookmark[:10]) == ([3, 1], "2024-01-02")
    assert pipeline.run().column() == [5]


def test_an_override_may_name_a_column_that_a_map_removes(tap):
    maps = {"*": {"tenant": None}}

    output = subclassed(tap, "query", default_replication_method="LOG_BASED", stream_maps=maps).run()

    assert sorted(output.column()) == [1, 3]
    assert "tenant" not in output.schema()


def test_an_override_is_read_by_a_query_and_shapes_both_sides_of_a_comparison(tap, dataset):
    whole = subclassed(tap, "filters", default_replication_method="FULL_TABLE")
    mirror = subclassed(tap, "filters", default_replication_method="LOG_BASED")
    mirror.run()
    dataset.execute("UPDATE $.t SET tenant = 'b' WHERE id = 3; DELETE FROM $.t WHERE id = 2")

    assert json.loads(tap.run("--plan=json", **whole.options).stdout)["streams"][0]["route"] == "query"
    assert whole.run().column() == [1]
    assert mirror.run().column() == [3]
    assert mirror.destination.values(dataset.stream("t"), "id") == [(1,)]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_the_connector_reflects_through_the_sdks_methods(emulators, dataset):
    connector = BigQueryConnector(emulators.config | {"filter_schemas": [dataset.name]})
    name = connector.get_fully_qualified_name("t", dataset.name)

    assert [each["stream"] for each in connector.discover_catalog_entries()] == [dataset.stream("t")]
    assert connector.discover_catalog_entries(exclude_schemas=[dataset.name]) == []
    assert connector.table_exists(name)
    assert not connector.table_exists(f"demo-project.{dataset.name}.none")
    assert connector.get_table(name).columns.keys() == ["id", "tenant", "o", "updated_at"]
    (column,) = connector.get_table_columns(f"{dataset.name}.t", ["UPDATED_AT"]).values()
    assert isinstance(column.type, sa.TIMESTAMP)
