"""Something to select from, and the facts about it that decide how it is read."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
from google.cloud import bigquery

from tap_bigquery.bigquery import types
from tap_bigquery.errors import TapError
from tap_bigquery.replication.keys import Key, KeyType

if TYPE_CHECKING:
    from tap_bigquery.bigquery.statement import Statement

PARTITION_TIME = "_PARTITIONTIME"


@dataclass(frozen=True, slots=True)
class KeyColumn:
    name: str
    type: KeyType

    @property
    def field(self) -> pa.Field:
        """As a result has it. BigQuery does not let a result's column be called _PARTITIONTIME."""
        alias = "_sdc_partition_time" if self.name == PARTITION_TIME else self.name
        return types.arrow_schema([{"name": alias, "type": self.type}]).field(0)


@dataclass(frozen=True, slots=True)
class Partitioning:
    column: str
    unit: str | None = None
    """HOUR, DAY, MONTH or YEAR; None for integer ranges."""
    start: int = 0
    interval: int = 1

    def first_key(self, key: Key) -> Key:
        """The least key of the partition that holds `key`."""
        if isinstance(key, int):
            return key - (key - self.start) % self.interval
        reset: dict[str, Any] = {"MONTH": {"day": 1}, "YEAR": {"month": 1, "day": 1}}.get(self.unit or "", {})
        if isinstance(key, dt.datetime):
            reset |= {
                "hour": key.hour if self.unit == "HOUR" else 0,
                "minute": 0,
                "second": 0,
                "microsecond": 0,
            }
        return key.replace(**reset)  # type: ignore[union-attr,call-arg]


@dataclass(frozen=True, kw_only=True)
class Relation:
    fields: pa.Schema
    table: bigquery.TableReference | None = None
    query: "Statement | None" = None
    """Where there is no table."""
    conditions: tuple[str, ...] = ()
    """The user's SQL, all of which a row must meet."""
    is_overridden: bool = False
    """Whether a subclass of the stream shapes its SELECT."""
    has_unstable_filter: bool = False
    """Whether the filter may choose other rows of the same table next time."""
    is_copy: bool = False
    """Whether the tap made it from a stream's rows, so that the stream's own SQL has been applied."""
    kind: str = "QUERY"
    location: str | None = None
    description: str | None = None
    primary_keys: tuple[str, ...] = ()
    rows: int = 0
    size: int = 0
    created: dt.datetime | None = None
    modified: str = ""
    described_at: dt.datetime | None = None
    """By Google's clock, and never later than the request for the description."""
    is_streaming: bool = False
    may_be_stale: bool = False
    """Whether it has upserts that only a query applies."""
    partitions_expire: bool = False
    partitioning: Partitioning | None = None
    requires_partition_filter: bool = False
    clustering: tuple[str, ...] = ()

    @classmethod
    def from_table(cls, table: bigquery.Table) -> Self:
        resource = table.to_api_repr()
        partitioning = None
        if (by_time := resource.get("timePartitioning")) is not None:
            partitioning = Partitioning(by_time.get("field") or PARTITION_TIME, by_time.get("type") or "DAY")
        elif by_range := resource.get("rangePartitioning"):
            span = by_range["range"]
            partitioning = Partitioning(by_range["field"], None, int(span["start"]), int(span["interval"]))
        hive = (resource.get("externalDataConfiguration") or {}).get("hivePartitioningOptions") or {}
        if hive.get("requirePartitionFilter") and hive.get("fields"):
            partitioning = Partitioning(hive["fields"][0], "DAY")
        primary_key = (resource.get("tableConstraints") or {}).get("primaryKey") or {}
        return cls(
            fields=types.arrow_schema((resource.get("schema") or {}).get("fields") or []),
            table=table.reference,
            kind=table.table_type or "TABLE",
            location=table.location,
            description=table.description,
            primary_keys=tuple(primary_key.get("columns") or ()),
            rows=table.num_rows or 0,
            size=table.num_bytes or 0,
            modified=str(resource.get("lastModifiedTime", "")),
            created=table.created,
            is_streaming="streamingBuffer" in resource,
            may_be_stale=bool(resource.get("maxStaleness")),
            partitions_expire=bool((by_time or {}).get("expirationMs")),
            partitioning=partitioning,
            requires_partition_filter=bool(
                table.require_partition_filter or (by_time or hive).get("requirePartitionFilter")
            ),
            clustering=tuple(table.clustering_fields or ()),
        )

    @property
    def reference(self) -> bigquery.TableReference:
        if self.table is None:
            raise TypeError("A custom query has no table.")
        return self.table

    @property
    def is_stored(self) -> bool:
        """Whether its rows stand still between two jobs. A view may compute them as it is read."""
        return self.kind in ("TABLE", "SNAPSHOT") and not self.has_unstable_filter

    @property
    def shows_changes(self) -> bool:
        """Whether its metadata changes whenever its rows do."""
        return self.is_stored and not (self.is_streaming or self.may_be_stale or self.partitions_expire)

    @property
    def modified_at(self) -> dt.datetime | None:
        return (
            dt.datetime.fromtimestamp(int(self.modified) / 1000, dt.UTC) if self.modified.isdigit() else None
        )

    @property
    def why_not_direct(self) -> str | None:
        """Why it takes a query to read, if it does."""
        if self.is_overridden:
            return "a subclass shapes its query"
        if self.has_unstable_filter:
            return "its filter has a subquery or reads the clock"
        if not self.is_stored:
            return {"QUERY": "a custom query", "EXTERNAL": "an external table"}.get(self.kind, "a view")
        if self.may_be_stale:
            return "it has max_staleness"
        return "it has a streaming buffer" if self.is_streaming else None

    @property
    def key_columns(self) -> list[KeyColumn]:
        """The columns whose order Python and BigQuery agree on."""
        columns = [
            KeyColumn(field.name, KeyType(types.bigquery_type(field)))
            for field in self.fields
            if types.bigquery_type(field) in KeyType.__members__
            and not (pa.types.is_list(field.type) or types.has_collation(field))
        ]
        by_ingestion = self.partitioning and self.partitioning.column == PARTITION_TIME
        return [*columns, KeyColumn(PARTITION_TIME, KeyType.TIMESTAMP)] if by_ingestion else columns

    def find_key(self, name: str) -> KeyColumn | None:
        """BigQuery's column names ignore case."""
        return next(
            (column for column in self.key_columns if column.name.casefold() == name.casefold()), None
        )

    def key(self, name: str) -> KeyColumn:
        if column := self.find_key(name):
            return column
        if name.casefold() not in (column.casefold() for column in self.fields.names):
            raise TapError(f"The replication key '{name}' is not a column. Choose another in the catalog.")
        raise TapError(
            f"'{name}' cannot be a replication key. Choose a column of one of these types, not repeated and "
            f"without a collation: {', '.join(KeyType)}."
        )

    def is_partitioned_by(self, key: KeyColumn) -> bool:
        return self.partitioning is not None and self.partitioning.column.casefold() == key.name.casefold()

    def aligned(self, key: KeyColumn, cuts: Iterable[Key]) -> list[Key]:
        """Move each cut down to the end of a partition, so that no partition is billed twice."""
        if not (self.partitioning and self.is_partitioned_by(key)) or self.kind == "EXTERNAL":
            return list(cuts)
        ends = (key.type.minus(self.partitioning.first_key(cut), 1) for cut in cuts)
        return [end for end in ends if end is not None]

    def is_clustered_by(self, key: KeyColumn) -> bool:
        return [name.casefold() for name in self.clustering[:1]] == [key.name.casefold()]
