"""Reads all of a relation, without a job wherever BigQuery allows that."""

import contextlib
import datetime as dt
import logging
import time
from collections.abc import Callable, Sequence

import pyarrow as pa

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.reader import Batches, first_that_works
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.errors import TapError
from tap_bigquery.events import Ready
from tap_bigquery.reads.extractor import Extractor, Request
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.rules import EVERY_ROW, Window
from tap_bigquery.sdk.columnar_stream import Events

logger = logging.getLogger(__name__)

# A read session lasts six hours. A target that takes 2,500 rows a second gets through this many.
SESSION_ROWS = 50_000_000
_SESSION_SECONDS = 3 * 3600
# Each slice that does not prune scans the whole table, at a sixth of a query's price.
_MOST_UNPRUNED_SLICES = 10


class WholeRead:
    def __init__(
        self, extractor: Extractor, relation: Relation, fields: pa.Schema, primary_keys: Sequence[str]
    ) -> None:
        self._extractor, self._reader = extractor, extractor.reader
        self._relation, self._fields, self._primary_keys = relation, fields, primary_keys

    def events(self) -> Events:
        if self._extractor.exports or self._relation.why_not_direct:
            yield from self._by_job()
        else:
            yield Ready(self._relation.rows)
            # Row policies, among other things, are served by neither of the first two.
            yield from first_that_works([self._by_storage, self._by_rest, self._by_job])

    def _by_rest(self) -> Batches:
        return self._reader.list_rows(self._relation, self._fields)

    def _by_job(self) -> Events:
        request = Request(self._relation, self._fields)
        try:
            yield from _renewing(lambda: self._fetch(request), repeats_allowed=bool(self._primary_keys))
        except failures.TooLargeError:
            if self._extractor.exports or not self._reader.google.settings.staging_dataset:
                raise
            with self._extractor.staged(request) as staged:
                yield from WholeRead(self._extractor, staged, self._fields, self._primary_keys).events()

    def _fetch(self, request: Request) -> Events:
        with self._extractor.fetch(request) as result:
            yield Ready(result.rows)
            yield from result.batches

    def _by_storage(self) -> Events:
        if self._relation.rows > SESSION_ROWS and (key := self._slicing_column()):
            self._reader.open_table(
                self._relation, self._fields
            )  # fails for free if Storage Read cannot be used
            return self._in_slices(key)
        return self._slice()

    def _in_slices(self, key: KeyColumn) -> Events:
        """Sessions on one snapshot, each sized by how fast the target took the one before."""
        from tap_bigquery.bigquery import probes

        job = self._reader.run(probes.survey(self._relation, key, EVERY_ROW), self._relation)
        quantiles = probes.read_survey(self._reader.one_row(job)).quantiles
        steps = max(len(quantiles) - 1, 1)
        least = 1 if self._relation.is_partitioned_by(key) else -(-steps // _MOST_UNPRUNED_SLICES)
        position, stride = 0, steps * SESSION_ROWS // self._relation.rows
        rest: Window | None = EVERY_ROW
        while rest is not None:
            stride = max(stride, least)
            position += stride
            cuts = self._relation.aligned(key, quantiles[position : min(position + 1, steps)])
            window, *remainder = rest.split(cuts)
            if not remainder and position < steps:
                continue  # that quantile lies in a tie or a partition that is done
            began = time.monotonic()
            yield from self._slice(key, window, job.ended)
            stride = int(stride * _SESSION_SECONDS / max(time.monotonic() - began, 1))
            rest = remainder[0] if remainder else None

    def _slice(
        self, key: KeyColumn | None = None, window: Window = EVERY_ROW, snapshot: dt.datetime | None = None
    ) -> Events:
        def read() -> Batches:
            session = self._reader.open_table(self._relation, self._fields, key, window, snapshot)
            return self._reader.read_table(session, self._fields)

        return _renewing(read, repeats_allowed=bool(self._primary_keys))

    def _slicing_column(self) -> KeyColumn | None:
        """One that prunes if there is one, else the likeliest to have many values."""
        relation = self._relation
        partition = [relation.partitioning.column] if relation.partitioning else []
        by_type = sorted(relation.key_columns, key=lambda column: list(KeyType).index(column.type))
        names = [
            *partition,
            *relation.clustering[:1],
            *self._primary_keys[:1],
            *(column.name for column in by_type),
        ]
        # A deselected column may be one that this identity must not read.
        usable = {*self._fields.names, *partition}
        return next(filter(None, (relation.find_key(name) for name in names if name in usable)), None)


def _renewing(read: Callable[[], Events], *, repeats_allowed: bool) -> Events:
    """An unsorted read cannot resume in a new session. It can start over if that doubles no row."""
    has_sent = False
    for last_try in (False, True):
        try:
            with contextlib.closing(read()) as events:
                for event in events:
                    has_sent |= not isinstance(event, Ready)
                    yield event
        except failures.ExpiredError as error:
            if last_try or (has_sent and not repeats_allowed):
                raise TapError(
                    f"The read outlasted its six-hour session ({error}) Give the stream a replication key, "
                    "or set google_storage_bucket or batch_config so that the target does not hold the read up."
                ) from error
            logger.warning("The read session expired, so it starts over.")
        else:
            return
