"""The run's link to BigQuery: credentials, per-table reflection and the choice of replication key."""

import datetime as dt
import logging
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import sqlalchemy as sa
from google.cloud.bigquery import DatasetReference
from singer_sdk.sql import SQLConnector
from singer_sdk.sql.connector import FullyQualifiedName
from typing_extensions import override

from tap_bigquery.bigquery import failures, listing, shard_tables
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.reader import Reader
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.storage_read import StorageRead
from tap_bigquery.config.settings import Settings
from tap_bigquery.errors import TapError
from tap_bigquery.sdk.catalog import Entry

logger = logging.getLogger(__name__)

KEY_NAMES = ("updated_at", "modified_at", "last_modified", "_sdc_batched_at", "created_at")


class BigQueryConnector(SQLConnector):
    """Signs in once for all streams, and describes tables.

    It reflects with `tables.get`, since the SQLAlchemy dialect drops primary keys and some types.
    """

    def __init__(self, config: Mapping[str, Any], *, writes_to_gcs: bool = False) -> None:
        super().__init__(dict(config))
        self.settings = Settings.from_config(config)
        self.google = Google(self.settings, uses_gcs=writes_to_gcs or bool(self.settings.export_folder))
        self.jobs = JobRunner(self.google)
        self._storage = StorageRead(self.google)

    @override
    def discover_catalog_entries(
        self,
        *,
        exclude_schemas: Sequence[str] = (),
        reflect_indices: bool = True,
        bookmarks: Mapping[str, Any] | None = None,
    ) -> list[dict[str, Any]]:
        """With `bookmarks`, the catalog is for one sync, which needs no shard that it will not read."""
        from tap_bigquery.discovery import Discovery

        entries = Discovery(self, bookmarks or {}).entries()
        return [entry for entry in entries if Entry(entry).root.get("schema-name") not in exclude_schemas]

    @override
    def get_fully_qualified_name(
        self,
        table_name: str | None = None,
        schema_name: str | None = None,
        db_name: str | None = None,
        delimiter: str = ".",
    ) -> FullyQualifiedName:
        """The SDK asks an engine for the dialect, and there is none: statements go through Google's client."""
        from tap_bigquery.bigquery.statement import DIALECT

        return FullyQualifiedName(
            table=table_name or "", schema=schema_name, database=db_name, delimiter=delimiter, dialect=DIALECT
        )

    @override
    def table_exists(self, full_table_name: str | FullyQualifiedName) -> bool:
        try:
            self._reflect_named(full_table_name)
        except failures.MissingError:
            return False
        return True

    @override
    def get_table_columns(
        self, full_table_name: str | FullyQualifiedName, column_names: list[str] | None = None
    ) -> dict[str, sa.Column[Any]]:
        return {column.name: column for column in self.get_table(full_table_name, column_names).columns}

    @override
    def get_table(
        self, full_table_name: str | FullyQualifiedName, column_names: list[str] | None = None
    ) -> sa.Table:
        from tap_bigquery.bigquery import sql

        relation = self._reflect_named(full_table_name)
        wanted = {name.casefold() for name in column_names or relation.fields.names}
        return sql.named_table(
            relation, [field for field in relation.fields if field.name.casefold() in wanted]
        )

    def _reflect_named(self, name: str | FullyQualifiedName) -> Relation:
        """`dataset.table`, or with its project. Only a project's name can hold a dot."""
        project, dataset, table = (
            self.parse_full_table_name(name)
            if isinstance(name, FullyQualifiedName)
            else [None, None, *name.rsplit(".", 2)][-3:]
        )
        if not (dataset and table):
            raise TapError(f"'{name}' needs its dataset, as in shop.orders.")
        return self.reflect(dataset, table, project)

    def reader(self, stream: str) -> Reader:
        return Reader(self.google, self.jobs, self._storage, stream)

    def reflect(self, dataset: str, table: str, project: str | None = None) -> Relation:
        """Discovery, the streams and the SDK's methods above all describe a table through this."""
        return self.google.describe(
            DatasetReference(project or self.settings.project_id, dataset).table(table)
        )

    def reflect_shards(self, dataset: str, tables: Mapping[dt.date, str]) -> dict[dt.date, Relation]:
        return dict(
            zip(
                tables,
                listing.paced_map(lambda name: self.reflect(dataset, name), tables.values()),
                strict=True,
            )
        )

    def is_wanted(self, table: str) -> bool:
        patterns = self.settings.filter_tables
        return not patterns or any(fnmatchcase(table, pattern) for pattern in patterns)

    def wanted_shards(self, base: str, tables: Mapping[dt.date, str]) -> dict[dt.date, str]:
        """`filter_tables` may name the base, or some of its shards."""
        return {day: table for day, table in tables.items() if self.is_wanted(base) or self.is_wanted(table)}

    def list_shards(self, dataset: str, base: str) -> dict[dt.date, str]:
        tables = shard_tables.group(listing.list_tables(self.google, dataset), [base]).get(base, {})
        return self.wanted_shards(base, tables) or tables

    def choose_replication_key(self, stream: str, relation: Relation) -> str | None:
        named = self.settings.replication_key_column
        candidates = (relation.find_key(name) for name in (named, *KEY_NAMES) if name)
        key = next((column.name for column in candidates if column and column.type.is_temporal), None)
        passed_over = (
            f" It has no TIMESTAMP, DATETIME or DATE column '{named}'."
            if named and (key or "").casefold() != named.casefold()
            else ""
        )
        if key is None:
            logger.info("%s: no replication key, so FULL_TABLE.%s", stream, passed_over)
        else:
            logger.info("%s: replication key %s.%s", stream, key, passed_over)
        return key
