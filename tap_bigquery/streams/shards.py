"""Daily shards as one stream, read one at a time and oldest first."""

import contextlib
import datetime as dt
import functools

import pyarrow as pa
from typing_extensions import override

from tap_bigquery.bigquery import shard_tables
from tap_bigquery.bigquery.conform import conform
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.config.settings import parse_start_date
from tap_bigquery.errors import TapError
from tap_bigquery.events import Checkpoint, Ready
from tap_bigquery.reads.extractor import Request
from tap_bigquery.reads.whole import WholeRead
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.shard_bookmark import SHARD_DATE, ShardBookmark, spell_day
from tap_bigquery.sdk.columnar_stream import Events
from tap_bigquery.streams.base import BigQueryStream, Intent


class ShardStream(BigQueryStream):
    keeps_missing_fields = True
    adds_columns = True

    @functools.cached_property
    def _start_day(self) -> dt.date | None:
        start = parse_start_date(self.settings.start_date)
        return start and start.date()

    @functools.cached_property
    def _saved(self) -> ShardBookmark:
        if self.replication_key not in (None, SHARD_DATE):
            raise TapError(
                f"Daily shards replicate by {SHARD_DATE}. Remove the catalog's other replication key."
            )
        saved = ShardBookmark.from_state(self.saved_state if self.replication_key else {})
        if saved.day and _is_future(saved.day):
            self.logger.warning(
                "The bookmark %s is in the future, so shards were being skipped. Starting afresh.", saved.day
            )
            return ShardBookmark()
        return saved

    @functools.cached_property
    def _recent(self) -> dict[dt.date, Relation]:
        """The shards that are new or may have changed. Older ones are never described."""
        dataset, base = self.dataset_and_table
        earliest = self._saved.earliest(self._start_day, self.settings.late_row_days)
        tables = self.bigquery.list_shards(dataset, base)
        return self.bigquery.reflect_shards(
            dataset, {day: name for day, name in tables.items() if day >= earliest}
        )

    @override
    def live_fields(self) -> pa.Schema:
        return pa.schema(
            shard_tables.union(
                [[shard_tables.DATE_FIELD], *(shard.fields for shard in reversed(self._recent.values()))]
            )
        )

    @override
    def intent(self) -> Intent:
        _, due = self._due()
        return Intent(
            [self._request(day) for day in due], bookmark=self._saved.day and spell_day(self._saved.day)
        )

    @override
    def read(self, fields: pa.Schema) -> Events:
        bookmark, due = self._due()
        yield Ready(sum(self._recent[day].rows for day in due))
        for day, version in due.items():
            if bookmark.day and day < bookmark.day:
                self.logger.info("The shard of %s changed or arrived late, so it is read again.", day)
            request = self._request(day)
            read = WholeRead(self.extractor, request.relation, request.fields, self.shape.key_properties)
            yield from self.complete(read.events(), request, fields)
            if self.replication_key and not _is_future(day):
                bookmark = bookmark.after(day, version, self.settings.late_row_days)
                yield Checkpoint(bookmark.to_state())

    @override
    def complete(self, events: Events, request: Request, fields: pa.Schema) -> Events:
        day = next(day for day, shard in self._recent.items() if shard is request.relation)
        with contextlib.closing(events):
            for event in events:
                if isinstance(event, pa.RecordBatch):
                    dated = event.append_column(SHARD_DATE, pa.repeat(day, event.num_rows))
                    yield conform(dated, fields, pad=True)
                else:
                    yield event

    def _due(self) -> tuple[ShardBookmark, dict[dt.date, str]]:
        versions = {day: shard_tables.version(shard) for day, shard in self._recent.items()}
        bookmark = self._saved.adopting(versions)
        due = {day: version for day, version in versions.items() if not bookmark.has_read(day, version)}
        for day, shard in self._recent.items():
            matters = day in due or day >= (self._start_day or day)
            if matters and (found := shard_tables.conflict(self._stored_fields, shard.fields)):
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
        return bookmark, due

    @property
    def _stored_fields(self) -> list[pa.Field]:
        return [field for field in self.shape.fields if field.name != SHARD_DATE]

    def _request(self, day: dt.date) -> Request:
        shard = self._recent[day]
        # Even a shard with none of the selected columns has rows to count.
        return Request(
            shard, pa.schema(shard_tables.shared(self._stored_fields, shard.fields) or list(shard.fields)[:1])
        )


def _is_future(day: dt.date) -> bool:
    return KeyType.DATE.is_future(day, dt.datetime.now(dt.UTC))
