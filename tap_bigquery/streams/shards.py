"""Daily shards as one stream, read one at a time and oldest first."""

import datetime as dt
import functools

import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import override

from tap_bigquery import arrays
from tap_bigquery.bigquery import shard_tables
from tap_bigquery.bigquery.conform import conform
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.request import IS_INSERT
from tap_bigquery.errors import TapError
from tap_bigquery.events import DELETED_AT, ROW_ID
from tap_bigquery.reads.by_shard import ByShard, usable_bookmark
from tap_bigquery.reads.strategy import Part, Situation, Strategy
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.shard_bookmark import SHARD_DATE, ShardBookmark
from tap_bigquery.sdk.catalog import FULL_TABLE
from tap_bigquery.streams.base import BigQueryStream


class ShardStream(BigQueryStream):
    keeps_missing_fields = True
    adds_columns = True

    @functools.cached_property
    def _saved(self) -> ShardBookmark:
        if (self.replication_key or SHARD_DATE).casefold() != SHARD_DATE:
            raise TapError(
                f"Daily shards replicate by {SHARD_DATE}. Remove the catalog's other replication key."
            )
        state = self.saved_state if self.replication_key else {}
        return usable_bookmark(state, self.source_fingerprint, self.logger)

    @functools.cached_property
    def _tables(self) -> dict[dt.date, str]:
        return self.bigquery.list_shards(*self.dataset_and_table)

    @functools.cached_property
    def _recent(self) -> dict[dt.date, Relation]:
        """The shards that are new or may have changed. Older ones are never described."""
        start, late_days = self._start_day, self.settings.late_row_days
        due = {
            day: name
            for day, name in self._tables.items()
            if self._saved.is_due(day, start, late_days) and not self._is_past_the_end(day)
        }
        return self.bigquery.reflect_shards(self.dataset_and_table[0], due)

    @property
    def _start_day(self) -> dt.date | None:
        return self.settings.start and self.settings.start.date()

    def _is_past_the_end(self, day: dt.date) -> bool:
        end = self.settings.end
        return end is not None and day >= KeyType.DATE.just_before(end) + dt.timedelta(1)  # type: ignore[operator]

    @override
    def live_fields(self) -> pa.Schema:
        newest_first = (shard.fields for shard in reversed(self._recent.values()))
        return pa.schema(shard_tables.union([[shard_tables.DATE_FIELD], *newest_first]))

    @override
    def source(self) -> object:
        return self.settings.project_id, self.dataset_and_table

    @override
    def parts(self) -> list[Part]:
        self._refuse_conflicts()
        parts = [
            Part(self.request_for(shard), day.toordinal(), functools.partial(self._complete, day))
            for day, shard in self._recent.items()
        ]
        self._source_rows = None  # older shards are not described
        return parts

    @override
    def incremental(self, situation: Situation) -> Strategy:
        return ByShard(situation, self.parts(), self._saved, self.shape.fields)

    @property
    @override
    def is_cut(self) -> bool:
        return any(map(self._is_past_the_end, self._tables))

    @property
    @override
    def carries_version(self) -> bool:
        return not (self.replication_method == FULL_TABLE and self.is_cut) and super().carries_version

    @override
    def why_not_activated(self) -> str | None:
        if self.is_cut:
            return "end_date cuts it short"
        # Intraday rows are provisional, and are meant to go once the day's own table has them.
        return None if self.dataset_and_table[1].endswith("_intraday") else "old shards expire"

    def _complete(self, day: dt.date, batch: pa.RecordBatch) -> pa.RecordBatch:
        added = {
            name: batch.column(name) for name in (ROW_ID, DELETED_AT, IS_INSERT) if name in batch.schema.names
        }
        dates: object = day
        if DELETED_AT in added and SHARD_DATE not in self.shape.key_properties:
            dates = pc.if_else(added[DELETED_AT].is_null(), day, None)
        padded = conform(arrays.with_columns(batch, {SHARD_DATE: dates}), self.shape.fields, pad=True)
        return arrays.with_columns(padded, added)

    def _refuse_conflicts(self) -> None:
        stored = [field for field in self.shape.fields if field.name != SHARD_DATE]
        for day, shard in self._recent.items():
            matters = day >= (self._start_day or day) or day.toordinal() not in (self._saved.seen or {})
            if matters and (found := shard_tables.conflict(stored, shard.fields)):
                path, own, wanted = found
                newer = next(
                    other
                    for other in reversed(self._recent.values())
                    if shard_tables.conflict(shard.fields, other.fields)
                )
                raise TapError(
                    f"'{path}' is {own} in shard {shard.reference.table_id} "
                    f"but {wanted} in {newer.reference.table_id}. "
                    "Deselect the field, or set start_date past the older shard."
                )
