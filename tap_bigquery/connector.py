"""The run's link to BigQuery: credentials, per-table reflection and the choice of replication key."""

import datetime as dt
import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from singer_sdk.sql import SQLConnector

from tap_bigquery.bigquery import listing, shard_tables
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.reader import Reader
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.storage_read import StorageRead
from tap_bigquery.config.settings import Settings

logger = logging.getLogger(__name__)

KEY_NAMES = ("updated_at", "modified_at", "last_modified", "_sdc_batched_at", "created_at")


class BigQueryConnector(SQLConnector):
    """Reflects with `tables.get`, since the SQLAlchemy dialect drops primary keys and some types."""

    def __init__(self, config: Mapping[str, Any], *, writes_to_gcs: bool = False) -> None:
        super().__init__(dict(config))
        self.settings = Settings.from_config(config)
        self.google = Google(self.settings, uses_gcs=writes_to_gcs or bool(self.settings.export_folder))
        self.jobs = JobRunner(self.google)
        self._storage = StorageRead(self.google)

    def reader(self, stream: str) -> Reader:
        return Reader(self.google, self.jobs, self._storage, stream)

    def reflect(self, dataset: str, table: str) -> Relation:
        return self.google.describe(self.google.dataset(dataset).table(table))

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
            blind = ", which sees new rows but no updates" if key.casefold() == "created_at" else ""
            logger.info("%s: replication key %s%s.%s", stream, key, blind, passed_over)
        return key
