"""Builds the catalog: tables, groups of daily shards, and custom queries."""

import collections
import datetime as dt
import logging
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Protocol

import pyarrow as pa

from tap_bigquery.bigquery import failures, listing, shard_tables
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.reader import Reader
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.config.settings import Settings, parse_start_date
from tap_bigquery.errors import TapError
from tap_bigquery.output.schema import object_schema
from tap_bigquery.replication.shard_bookmark import SHARD_DATE, ShardBookmark, parse_day
from tap_bigquery.sdk.catalog import new_entry

logger = logging.getLogger(__name__)

KIND = "tap-bigquery-kind"
SHARDS, QUERY = "shards", "query"
# Google calls the first two unique, but a visit that crosses midnight repeats them.
_GA360_KEY = ("fullVisitorId", "visitId", "visitStartTime")

RawEntry = dict[str, Any]


class Connector(Protocol):
    """What discovery asks of the tap's connector."""

    settings: Settings
    google: Google

    @property
    def config(self) -> Mapping[str, Any]: ...
    def reader(self, stream: str) -> Reader: ...
    def reflect(self, dataset: str, table: str) -> Relation: ...
    def reflect_shards(self, dataset: str, tables: Mapping[dt.date, str]) -> dict[dt.date, Relation]: ...
    def is_wanted(self, table: str) -> bool: ...
    def wanted_shards(self, base: str, tables: Mapping[dt.date, str]) -> dict[dt.date, str]: ...
    def choose_replication_key(self, stream: str, relation: Relation) -> str | None: ...


class Discovery:
    """Lists what the settings select, and makes a catalog entry of each thing that can be read."""

    def __init__(self, connector: Connector, bookmarks: Mapping[str, Any]) -> None:
        """With `bookmarks`, the catalog is for one sync, which needs no shard that it will not read."""
        self._connector, self._settings, self._bookmarks = connector, connector.settings, bookmarks

    def entries(self) -> list[RawEntry]:
        tables: list[tuple[str, str]] = []
        entries: list[RawEntry | None] = []
        names = set()
        for dataset, listed in self._tables_by_dataset().items():
            groups = self._shard_groups(dataset, listed)
            grouped = {table for group in groups.values() for table in group.values()}
            tables += [
                (dataset, table)
                for table in listed
                if table not in grouped and self._connector.is_wanted(table)
            ]
            entries += [self._shards_entry(dataset, base, group) for base, group in groups.items()]
            names |= {*listed, *groups}
        for pattern in self._settings.filter_tables:
            if not any(fnmatchcase(name, pattern) for name in names):
                logger.warning(
                    "filter_tables: '%s' matches no table. It is matched without the dataset.", pattern
                )
        described = listing.paced_map(lambda table: self._table_entry(*table), tables)
        if tables and not any(described):
            raise TapError("No table could be described. The warnings above say why.")
        entries += described + listing.paced_map(self._query_entry, self._settings.queries)
        found = sorted(filter(None, entries), key=lambda entry: entry["stream"])
        for name, count in collections.Counter(entry["stream"] for entry in found).items():
            if count > 1:
                raise TapError(f"More than one stream is named '{name}'. Rename the custom query.")
        if not found:
            logger.warning(
                "Found no table in project %s that this identity can see.", self._settings.project_id
            )
        return found

    def _tables_by_dataset(self) -> dict[str, list[str]]:
        google, named = self._connector.google, self._settings.datasets

        def tables_in(dataset: str) -> list[str] | None:
            try:
                return listing.list_tables(google, dataset)
            except (failures.DeniedError, failures.MissingError) as error:
                if named and isinstance(error, failures.MissingError):
                    raise TapError(
                        f"The dataset '{dataset}' of filter_schemas does not exist in project "
                        f"{self._settings.project_id}. Names are case-sensitive."
                    ) from error
                logger.warning("Skipping dataset %s: %s", dataset, error)
                return None

        datasets = named or listing.list_datasets(google)
        listed = zip(datasets, listing.paced_map(tables_in, datasets), strict=True)
        readable = {dataset: tables for dataset, tables in listed if tables is not None}
        if datasets and not readable:
            raise TapError("No dataset could be listed. Grant roles/bigquery.dataViewer on those to read.")
        return readable

    def _shard_groups(self, dataset: str, tables: list[str]) -> dict[str, dict[dt.date, str]]:
        groups = shard_tables.group(tables, self._settings.sharded_tables)
        for base in groups.keys() & tables:
            logger.warning(
                "%s.%s is a table, so its namesakes with dates stay separate streams.", dataset, base
            )
            del groups[base]
        return groups

    def _table_entry(self, dataset: str, table: str) -> RawEntry | None:
        name = f"{dataset}-{table}"
        relation = _unless_unreadable(name, lambda: self._connector.reflect(dataset, table))
        if relation is None:
            return None
        if not relation.fields:
            logger.warning("Skipping %s, which has no columns.", name)
            return None
        key = self._connector.choose_replication_key(name, relation)
        entry = self._entry(name, relation, key, relation.primary_keys, {"schema-name": dataset})
        return entry | {"table_name": table, "is_view": relation.kind in ("VIEW", "MATERIALIZED_VIEW")}

    def _shards_entry(self, dataset: str, base: str, tables: Mapping[dt.date, str]) -> RawEntry | None:
        name = f"{dataset}-{base}"
        if not (tables := self._connector.wanted_shards(base, tables)):
            return None
        start = parse_start_date(self._settings.start_date)
        bookmark = ShardBookmark(parse_day(str(self._bookmarks.get(name, {}).get("replication_key_value"))))
        earliest = bookmark.earliest(start and start.date(), self._settings.late_row_days)
        newest_first = {
            day: tables[day] for day in sorted(tables, reverse=True) if day >= min(earliest, max(tables))
        }
        described = _unless_unreadable(name, lambda: self._connector.reflect_shards(dataset, newest_first))
        if described is None:
            return None
        fields = shard_tables.union(
            [[shard_tables.DATE_FIELD], *(shard.fields for shard in described.values())]
        )
        for day, shard in described.items():
            if found := shard_tables.conflict(fields, shard.fields):
                logger.warning(
                    "%s: in shard %s, '%s' is %s, not %s. It cannot be synced.", name, tables[day], *found
                )
                break
        declared = next(iter(described.values())).primary_keys
        keys = (*declared, SHARD_DATE) if declared else ()
        if {field.name for field in fields} >= set(_GA360_KEY):
            keys = _GA360_KEY
        metadata = {"schema-name": dataset, KIND: SHARDS, "valid-replication-keys": [SHARD_DATE]}
        logger.info("%s: %d daily shards, replicated by their dates.", name, len(tables))
        entry = self._entry(
            name, Relation(fields=pa.schema(fields)), SHARD_DATE, keys, metadata, automatic=[SHARD_DATE]
        )
        return entry | {"table_name": base, "is_view": False}

    def _query_entry(self, query: Mapping[str, Any]) -> RawEntry:
        from tap_bigquery.bigquery.custom_query import describe_query

        name, key, keys = query["name"], query.get("replication_key"), query.get("primary_keys") or ()
        try:
            relation = describe_query(self._connector.reader(name), query["sql"])
            key = key and relation.key(key).name
            if unknown := [column for column in keys if column not in relation.fields.names]:
                raise TapError(f"Its primary key '{unknown[0]}' is not one of its columns.")  # noqa: TRY301
        except TapError as error:
            raise TapError(f"The custom query '{name}' cannot be used: {error}") from error
        return self._entry(name, relation, key, keys, {KIND: QUERY}) | {"is_view": False}

    def _entry(  # noqa: PLR0913
        self,
        name: str,
        relation: Relation,
        key: str | None,
        primary_keys: Sequence[str],
        metadata: dict[str, Any],
        *,
        automatic: Sequence[str] = (),
    ) -> RawEntry:
        schema = object_schema(
            relation.fields, decimals_as_text=bool(self._connector.config.get("use_singer_decimal"))
        )
        if relation.description:
            schema["description"] = relation.description
        valid = [
            column.name for column in relation.key_columns if column.type.is_temporal or column.name == key
        ]
        return new_entry(
            name,
            schema,
            key_properties=primary_keys,
            replication_key=key,
            stream_metadata={"valid-replication-keys": valid, **metadata},
            automatic=automatic,
        )


def _unless_unreadable(stream: str, describe: Callable[[], Any]) -> Any:
    """One table that is locked or has just gone must not hide the others."""
    try:
        return describe()
    except (failures.DeniedError, failures.MissingError, failures.RefusedError) as error:
        logger.warning("Skipping %s: %s", stream, error)
        return None
