"""A stream that yields Arrow batches. Selection, maps, output and STATE are the same for every source."""

import abc
import contextlib
import copy
import functools
import itertools
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa
from singer_sdk.mapper import StreamMap
from typing_extensions import override

from tap_bigquery.errors import TapError
from tap_bigquery.events import Checkpoint, FinishedFiles, Ready
from tap_bigquery.output.selection import Selection
from tap_bigquery.sdk.catalog import FULL_TABLE, INCREMENTAL, Entry
from tap_bigquery.sdk.delivery import Delivery
from tap_bigquery.sdk.private import StreamHooks
from tap_bigquery.sdk.shape import Shape, shape_of

if TYPE_CHECKING:
    from tap_bigquery.sdk.columnar_tap import ColumnarTap

Events = Generator[pa.RecordBatch | Ready | Checkpoint | FinishedFiles]


class ColumnarStream(StreamHooks):
    keeps_missing_fields = False

    def __init__(self, tap: "ColumnarTap", entry: Entry, **sdk_arguments: Any) -> None:
        self.tap, self.entry = tap, entry
        self.catalog_entry = entry.raw
        super().__init__(tap, **sdk_arguments)
        self.selected = True
        self.primary_keys = entry.key_properties
        self.forced_replication_method = entry.replication_method
        self.replication_key = entry.replication_key if entry.replication_method == INCREMENTAL else None
        self.rows_read = 0
        self.seconds = 0.0
        self._events: Events | None = None
        self._ahead: Future[Iterator[Any]] | None = None
        self._started: Iterator[Any] | None = None

    @abc.abstractmethod
    def live_fields(self) -> pa.Schema:
        """The source's columns as they are now."""

    @abc.abstractmethod
    def read(self, fields: pa.Schema) -> Events:
        """Batches that hold at least the top-level `fields`, typed exactly so, with events between them."""

    def sample(self, fields: pa.Schema, rows: int) -> Events:
        """For `--test`: check access as cheaply as can be, with at most `rows` rows and no checkpoint."""
        with contextlib.closing(self.read(fields)) as events:
            for batch in itertools.islice(
                (event for event in events if isinstance(event, pa.RecordBatch)), 1
            ):
                yield batch[:rows]

    @property
    def saved_state(self) -> dict[str, Any]:
        return copy.deepcopy(self.tap_state.get("bookmarks", {}).get(self.name, {}))

    @property
    def decimals_as_text(self) -> bool:
        return bool(self.config.get("use_singer_decimal"))

    @functools.cached_property
    def shape(self) -> Shape:
        if self.replication_method not in (FULL_TABLE, INCREMENTAL):
            raise TapError(
                f"The replication method must be FULL_TABLE or INCREMENTAL, not {self.replication_method}."
            )
        if self.replication_method == INCREMENTAL and not self.replication_key:
            raise TapError("INCREMENTAL needs a replication key. Name one in the catalog, or use FULL_TABLE.")
        selection = Selection(self.entry.is_selected, self.decimals_as_text, self.keeps_missing_fields)
        return shape_of(self.entry, self.live_fields(), selection, self.tap.mapper, self.logger)

    def summary(self) -> str:
        return f"{self.rows_read:,} rows in {self.seconds:.1f} s"

    def run_ahead(self, pool: Executor) -> None:
        """Do the waiting that comes before the first row while earlier streams have stdout."""
        if self._ahead is None and self._started is None:
            self._ahead = pool.submit(self._start)

    def abandon(self) -> None:
        """Release what the stream holds, also if it ran ahead and its turn never came."""
        if self._ahead is not None and not self._ahead.cancel():
            with contextlib.suppress(TimeoutError):
                self._ahead.exception(timeout=10)
        if self._events is not None and not self._events.gi_running:  # type: ignore[attr-defined]
            self._events.close()

    def _start(self) -> Iterator[Any]:
        if not self.shape.projections:
            return iter(())
        fields, limit = self.shape.fields, self.ABORT_AT_RECORD_COUNT
        self._events = events = self.read(fields) if limit is None else self.sample(fields, limit)
        return itertools.chain(list(itertools.islice(events, 1)), events)

    @property
    @override
    def stream_maps(self) -> list[StreamMap]:
        """The SDK asks for these to write SCHEMA, which is the first that a stream hears of its turn."""
        with self.tap.failure_noted(self):
            if self.name not in self.tap.failures:
                if self._started is None and self.tap.is_syncing:
                    self._take_turn()
                return [projection.stream_map for projection in self.shape.projections]
        return []

    def _take_turn(self) -> None:
        began = time.monotonic()
        self._started = iter(())
        self.tap.start_streams_after(self)
        self._started = self._ahead.result() if self._ahead else self._start()
        self.seconds = time.monotonic() - began

    @override
    def send_rows(self) -> None:
        began = time.monotonic()
        with self.tap.failure_noted(self):
            if self.name not in self.tap.failures:
                try:
                    Delivery(self).send(self._started or self._start())
                finally:
                    self.abandon()
                    self._started = self._ahead = None
        self.seconds += time.monotonic() - began

    @override
    def get_replication_key_signpost(self, context: Any = None) -> None:
        """The stream keeps its own bookmark."""

    @override
    def get_batch_config(self, config: Any) -> None:
        """The SDK's batch writer skips stream maps, so `send_rows` writes the files."""

    @override
    def get_records(self, context: Any) -> NoReturn:
        raise TypeError("This stream yields Arrow batches: call sync() or read().")
