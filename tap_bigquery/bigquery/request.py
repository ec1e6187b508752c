"""Rows to be read, described without SQL, so that a plan can be made before any is written."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tap_bigquery.bigquery import types
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.events import DELETED_AT, ROW_ID
from tap_bigquery.replication.picks import Difference, NewOrChanged
from tap_bigquery.replication.window import EVERY_ROW, Window

IS_INSERT = "_sdc_is_insert"
_DIFFERENCE_FIELDS = types.arrow_schema(
    {"name": name, "type": kind}
    for name, kind in ((ROW_ID, "STRING"), (DELETED_AT, "TIMESTAMP"), (IS_INSERT, "BOOL"))
)


@dataclass(frozen=True, slots=True)
class Instant:
    at: dt.datetime
    name: str = "now"
    """Of its query parameter."""


@dataclass(frozen=True, slots=True)
class Clock:
    """BigQuery's own time as the statement starts."""

    seconds_behind: int = 0
    not_before: dt.datetime | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """These fields of this relation, within a window of a key, at an instant."""

    relation: Relation
    fields: pa.Schema
    key: KeyColumn | None = None
    window: Window = EVERY_ROW
    ordered: bool = False
    is_incremental: bool = False
    as_of: Instant | Clock | None = None
    primary_keys: tuple[str, ...] = ()
    pick: NewOrChanged | Difference | None = None
    """A comparison that chooses among the rows."""
    limit: int | None = None
    rows: int | None = None
    """How many it has, where a job has counted them at the same instant."""
    rewrites: Mapping[str, str] = field(default_factory=dict)
    """For a BigQuery type, the SQL that replaces each value of it, with `{0}` for the value."""
    bound_names: tuple[str, str] = ("bookmark", "watermark")

    @property
    def result_fields(self) -> pa.Schema:
        if not isinstance(self.pick, Difference):
            return self.fields
        added = [each for each in _DIFFERENCE_FIELDS if self.pick.has_row_id or each.name != ROW_ID]
        return pa.schema([*self.fields, *added])

    @property
    def instant(self) -> dt.datetime | None:
        return self.as_of.at if isinstance(self.as_of, Instant) else None

    def with_key(self) -> "Request":
        """A deselected key still replicates."""
        if self.key is None or self.key.field.name in self.fields.names:
            return self
        return replace(self, fields=self.fields.append(self.key.field))

    def narrowed(self, *names: str) -> "Request":
        """Only some columns, as they are stored, in no order."""
        fields = pa.schema(
            [each for each in self.with_key().fields if each.name in names] or list(self.fields)[:1]
        )
        return replace(self, fields=fields, ordered=False, pick=None, rewrites={})

    @property
    def key_names(self) -> tuple[str, ...]:
        """The replication key and the primary key, as a result names them."""
        return tuple(dict.fromkeys([*([self.key.field.name] if self.key else []), *self.primary_keys]))

    def over(self, relation: Relation) -> "Request":
        """The same rows from a relation that has been made of them."""
        key = self.key and KeyColumn(self.key.field.name, self.key.type)
        return replace(
            self, relation=relation, fields=self.result_fields, key=key, as_of=None, pick=None, rows=None
        )
