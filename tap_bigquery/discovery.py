"""Builds the catalog: tables, groups of daily shards, and custom queries."""

import collections
import contextlib
import datetime as dt
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Protocol

import pyarrow as pa

from tap_bigquery.bigquery import failures, listing, patterns, shard_tables, user_sql
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.reader import Reader
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.shard_tables import INTRADAY
from tap_bigquery.config.settings import Settings
from tap_bigquery.errors import TapError
from tap_bigquery.output.schema import object_schema
from tap_bigquery.replication.shard_bookmark import SHARD_DATE, ShardBookmark
from tap_bigquery.sdk import stream_options
from tap_bigquery.sdk.catalog import FULL_TABLE, LOG_BASED, Entry, new_entry

logger = logging.getLogger(__name__)

KIND = "tap-bigquery-kind"
SHARDS, QUERY = "shards", "query"
# Google calls the first two unique, but a visit that crosses midnight repeats them.
_GA360_KEY = ("fullVisitorId", "visitId", "visitStartTime")
_UNREADABLE = (failures.DeniedError, failures.MissingError, failures.RefusedError)

RawEntry = dict[str, Any]
Days = dict[dt.date, str]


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
        names: set[str] = set()
        for dataset, listed in self._tables_by_dataset().items():
            groups = self._shard_groups(dataset, listed)
            grouped = {table for group in groups.values() for table in group.values()}
            single = [table for table in listed if table not in grouped and self._connector.is_wanted(table)]
            patterns.suggest_sharding(dataset, single, self._settings.sharded_tables)
            tables += [(dataset, table) for table in single]
            entries += [self._shards_entry(dataset, base, days) for base, days in groups.items()]
            names |= {*listed, *groups}
        patterns.warn_of_idle(self._settings, names)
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
        refusals: list[TapError] = []

        def tables_in(dataset: str) -> list[str] | None:
            try:
                return listing.list_tables(google, dataset)
            except _UNREADABLE as error:
                if named and isinstance(error, failures.MissingError):
                    raise TapError(
                        f"The dataset '{dataset}' of filter_schemas does not exist in project "
                        f"{self._settings.project_id}. Names are case-sensitive."
                    ) from error
                logger.warning("Skipping dataset %s: %s", dataset, error)
                refusals.append(error)
                return None

        datasets = named or listing.list_datasets(google)
        listed = zip(datasets, listing.paced_map(tables_in, datasets), strict=True)
        readable = {dataset: tables for dataset, tables in listed if tables is not None}
        if datasets and not readable:
            raise TapError(f"No dataset could be listed. {refusals[0]}")
        return readable

    def _shard_groups(self, dataset: str, tables: list[str]) -> dict[str, Days]:
        groups = shard_tables.group(tables, self._settings.sharded_tables)
        for base, days in shard_tables.dated(tables).items():
            daily = base.removesuffix(INTRADAY)
            if daily != base and any(fnmatchcase(daily, each) for each in self._settings.sharded_tables):
                groups[base] = days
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
        method = self._default_method(name, relation)
        key = None if method else self._connector.choose_replication_key(name, relation)
        entry = self._entry(name, relation, method, key, relation.primary_keys, {"schema-name": dataset})
        return entry | {"table_name": table, "is_view": relation.kind in ("VIEW", "MATERIALIZED_VIEW")}

    def _shards_entry(self, dataset: str, base: str, tables: Days) -> RawEntry | None:
        name, is_intraday = f"{dataset}-{base}", base.endswith(INTRADAY)
        if not (tables := self._connector.wanted_shards(base, tables)):
            return None
        method = FULL_TABLE if is_intraday else self._settings.default_replication_method
        newest_first = self._to_describe(tables, ShardBookmark() if method else self._saved(dataset, base))
        shards = _unless_unreadable(name, lambda: self._connector.reflect_shards(dataset, newest_first))
        if not shards:
            return None
        described = {tables[day]: shard for day, shard in shards.items()}
        fields = _fields_of_shards(name, described)
        declared = next(iter(described.values())).primary_keys
        keys = (*declared, SHARD_DATE) if declared else ()
        if set(fields.names) >= set(_GA360_KEY):
            keys = _GA360_KEY
        valid = [] if is_intraday else [SHARD_DATE]
        metadata = {"schema-name": dataset, KIND: SHARDS, "valid-replication-keys": valid}
        logger.info("%s: %d daily shards, %s.", name, len(tables), method or "replicated by their dates")
        entry = self._entry(
            name, Relation(fields=fields), method, SHARD_DATE, keys, metadata, automatic=[SHARD_DATE]
        )
        return entry | {"table_name": base, "is_view": False}

    def _saved(self, dataset: str, base: str) -> ShardBookmark:
        """The bookmark that the stream will go on from."""
        name = f"{dataset}-{base}"
        with contextlib.suppress(TapError):  # the stream reports it
            saved = ShardBookmark.from_state(self._bookmarks.get(name, {}))
            clauses = stream_options.where_clauses(self._connector.config, name)
            source = user_sql.source_fingerprint((self._settings.project_id, (dataset, base)), clauses)
            if saved.made_for in (None, source):
                return saved
        return ShardBookmark()

    def _to_describe(self, tables: Days, saved: ShardBookmark) -> Days:
        """The shards that a sync may read, newest first. The nearest stands in if there is none."""
        start, end = self._settings.start, self._settings.end
        first, late_days = start and start.date(), self._settings.late_row_days
        last = (end - dt.timedelta(microseconds=1)).date() if end else dt.date.max
        days = sorted((day for day in tables if day <= last), reverse=True) or [min(tables)]
        return {day: tables[day] for day in days if day == days[0] or saved.is_due(day, first, late_days)}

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
        method = self._default_method(name, relation)
        return self._entry(name, relation, method, key, keys, {KIND: QUERY}) | {"is_view": False}

    def _default_method(self, name: str, relation: Relation) -> str | None:
        """None leaves it to the replication key."""
        method = self._settings.default_replication_method
        if method == LOG_BASED and not (relation.is_stored or self._settings.staging_dataset):
            logger.warning(
                "%s is %s, which has no history to compare, so it stays on its usual method. "
                "Set staging_dataset to make it LOG_BASED.",
                name,
                relation.why_not_direct,
            )
            return None
        return method

    def _entry(  # noqa: PLR0913, PLR0917
        self,
        name: str,
        relation: Relation,
        method: str | None,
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
            method=method,
            stream_metadata={"valid-replication-keys": valid, **metadata},
            automatic=automatic,
        )


def _fields_of_shards(stream: str, shards: Mapping[str, Relation]) -> pa.Schema:
    # Equal schemas are one object, so years of shards cost no more here than their few versions.
    versions: dict[int, tuple[str, pa.Schema]] = {}
    for table, shard in shards.items():
        versions.setdefault(id(shard.fields), (table, shard.fields))
    fields = shard_tables.union([[shard_tables.DATE_FIELD], *(schema for _, schema in versions.values())])
    for table, schema in versions.values():
        if found := shard_tables.conflict(fields, schema):
            logger.warning("%s: in shard %s, '%s' is %s, not %s. It cannot be synced.", stream, table, *found)
            break
    return pa.schema(fields)


def warn_of_overridden_patterns(settings: Settings, selected: Iterable[Entry]) -> None:
    """For the selected entries of a given catalog."""
    tables: dict[str | None, list[str]] = collections.defaultdict(list)
    for entry in selected:
        tables[entry.root.get(KIND)] += filter(None, [entry.raw.get("table_name")])
    patterns.warn_of_overridden(settings, tables[None], tables[SHARDS])


def _unless_unreadable(stream: str, describe: Callable[[], Any]) -> Any:
    """One table that is locked or has just gone must not hide the others."""
    try:
        return describe()
    except _UNREADABLE as error:
        logger.warning("Skipping %s: %s", stream, error)
        return None
