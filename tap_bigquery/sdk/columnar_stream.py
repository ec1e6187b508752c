"""A stream that yields Arrow batches. Selection, maps, output and STATE are the same for every source."""

import abc
import contextlib
import copy
import functools
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from typing import Any, NoReturn

import pyarrow as pa
from singer_sdk.mapper import StreamMap
from typing_extensions import override

from tap_bigquery.errors import TapError
from tap_bigquery.events import Event, Events, Flush, Ready, Versioned
from tap_bigquery.output.batch_files import VERSION_PROPERTY
from tap_bigquery.output.selection import Selection
from tap_bigquery.output.spelling import Speller
from tap_bigquery.sdk import state, stream_log
from tap_bigquery.sdk.catalog import FULL_TABLE, INCREMENTAL, LOG_BASED, Entry
from tap_bigquery.sdk.delivery import Delivery, Tally
from tap_bigquery.sdk.host import Host
from tap_bigquery.sdk.private import StreamHooks
from tap_bigquery.sdk.shape import Shape, shape_of

__all__ = ["ColumnarStream", "Events"]

_ACTIVATE = "emit_activate_version_messages"


class ColumnarStream(StreamHooks):
    """An SDK stream whose source gives `live_fields` and `read`, in place of `get_records`.

    `start` begins the work, billed or not, and `send_rows` delivers it after the SDK has written SCHEMA.
    """

    methods: tuple[str, ...] = (FULL_TABLE, INCREMENTAL)
    keeps_missing_fields = False
    warns_of_new_columns = True

    def __init__(self, tap: Host, entry: Entry, **sdk_arguments: Any) -> None:
        self.tap, self.entry = tap, entry
        self.catalog_entry = entry.raw
        super().__init__(tap, **sdk_arguments)
        self.selected = True
        self.primary_keys = entry.key_properties
        self.forced_replication_method = entry.replication_method
        self.replication_key = entry.replication_key if entry.replication_method == INCREMENTAL else None
        self.tally = Tally()
        self._events: Events | None = None
        self._ahead: Future[Iterator[Event]] | None = None
        self._started: Iterator[Event] | None = None

    @abc.abstractmethod
    def live_fields(self) -> pa.Schema:
        """The source's columns as they are now."""

    @abc.abstractmethod
    def read(self, fields: pa.Schema) -> Events:
        """Batches that hold at least the top-level `fields`, typed exactly so, with events between them."""

    def read_some(self, fields: pa.Schema, rows: int) -> Events:  # noqa: ARG002
        """For `max_record_count`. It is closed once it has given `rows` rows, and its checkpoints are dropped."""
        return self.read(fields)

    def sample(self, fields: pa.Schema, rows: int) -> Events:  # noqa: ARG002
        """For `--test`: as `read_some`, but it need only check access, as cheaply as can be."""
        return self.read(fields)

    def why_not_activated(self) -> str | None:
        """Why the destination may rightly hold rows that the source no longer gives."""

    def facts(self) -> dict[str, Any]:
        """What the source adds to the report. Called after a failure too, so it makes no request."""
        return {}

    def summary(self) -> str:
        return f"{self.tally.rows_sent:,} rows in {self.tally.seconds:.1f} s"

    @property
    def saved_state(self) -> dict[str, Any]:
        return copy.deepcopy(self.tap_state.get("bookmarks", {}).get(self.name, {}))

    @property
    def decimals_as_text(self) -> bool:
        return bool(self.config.get("use_singer_decimal"))

    @property
    def row_limit(self) -> int | None:
        return self.ABORT_AT_RECORD_COUNT or self.config.get("max_record_count")

    @property
    def table_mates(self) -> list[str]:
        """The catalog's other streams, selected or not, that a target may load into the same table."""
        return self.tap.versions.mates(self.name)

    @property
    def maps_fingerprint(self) -> str:
        """Changes with any setting that changes what becomes of this stream's rows."""
        return self.shape.fingerprint(decimals_as_text=self.decimals_as_text)

    def new_version(self) -> int:
        return self.tap.run_version

    @property
    def carries_version(self) -> bool:
        if self.row_limit or self.replication_method != FULL_TABLE:
            return not self.row_limit and self.replication_method == LOG_BASED
        if (chosen := self.config.get(_ACTIVATE)) is not None:
            return chosen
        return self.tap.replaces_by_default and not self.tap.sends_batches and self._may_replace_by_default

    @functools.cached_property
    def _may_replace_by_default(self) -> bool:
        why = (
            "its state holds a bookmark, so the destination may hold rows that have left the source"
            if state.holds_bookmark(self.saved_state)
            else self.tap.versions.why_not_with_mates(self.name) or self.why_not_activated()
        )
        if why:
            self.logger.info(
                "No ACTIVATE_VERSION, so old rows stay: %s. Set %s to true to send it.", why, _ACTIVATE
            )
        return not why

    @property
    def sends_rows_unchanged(self) -> bool:
        """Whether files that the source writes could be announced as they are."""
        shape = self.shape
        changed = (
            shape.renames or shape.zone or self.decimals_as_text or self.row_limit or self.carries_version
        )
        # A target deletes the files that it has loaded, so two output streams cannot share them.
        return not changed and [projection.keeps_rows_whole for projection in shape.projections] == [True]

    @functools.cached_property
    def shape(self) -> Shape:
        self._check_method()
        selection = Selection(self.entry.is_selected, self.decimals_as_text, self.keeps_missing_fields)
        shape = shape_of(self.tap, self.entry, self.live_fields(), selection, self.logger)
        for warning in selection.warnings(of_new_columns=self.warns_of_new_columns):
            self.logger.warning("%s", warning)
        if self.tap.sends_batches and self.carries_version:
            for projection in shape.projections:
                schema = projection.stream_map.transformed_schema
                schema["properties"] = schema["properties"] | VERSION_PROPERTY
        return shape

    def _check_method(self) -> None:
        method = self.replication_method
        if method not in self.methods:
            raise TapError(f"The replication method must be {' or '.join(self.methods)}, not {method}.")
        if method == INCREMENTAL and not self.replication_key:
            raise TapError("INCREMENTAL needs a replication key. Name one in the catalog, or use FULL_TABLE.")
        if method == LOG_BASED and self.config.get(_ACTIVATE) is False:
            raise TapError(f"LOG_BASED needs ACTIVATE_VERSION to replace an old copy. Unset {_ACTIVATE}.")
        if method != FULL_TABLE:
            state.refuse_foreign(self.saved_state)

    def run_ahead(self, pool: Executor) -> None:
        """Do the waiting that comes before the first row while earlier streams have stdout."""
        if self._ahead is None and self._started is None:
            self._ahead = pool.submit(self._open)

    def start(self) -> Iterator[Event]:
        """Work up to the first event, so that a stream that cannot be read fails before its SCHEMA."""
        if self._started is None:
            with self._timed():
                self._started = self._ahead.result() if self._ahead else self._open()
        return self._started

    def _open(self) -> Iterator[Event]:
        with stream_log.about(self.name):
            if not self.shape.projections:
                return iter(())
            fields, limit = self.shape.fields, self.row_limit
            read_some = self.sample if self.ABORT_AT_RECORD_COUNT else self.read_some
            self._events = events = (
                _first_rows(read_some(fields, limit), limit) if limit else self.read(fields)
            )
            return itertools.chain(list(itertools.islice(events, 1)), events)

    @override
    def send_rows(self) -> None:
        events = self.start()
        replaces = self.replication_method == FULL_TABLE and self.shape.projections and self.carries_version
        # A connection test sends its one row as a RECORD.
        files = None if self.ABORT_AT_RECORD_COUNT else self.tap.batch_options
        with self._timed(), stream_log.about(self.name):
            try:
                Delivery(self.tap, self, self.shape, files, self.tally).send(
                    itertools.chain([Versioned(self.new_version())] if replaces else [], events),
                    Speller(decimals_as_text=self.decimals_as_text),
                )
            finally:
                self.abandon()
                self._started = self._ahead = None
        if replaces:
            self.tap.versions.complete(self.name, self.shape.aliases, self.new_version())
        self.tap.state_output.save(self.name, self.saved_state)

    def abandon(self) -> None:
        """Release what the stream holds, also if it ran ahead and its turn never came."""
        if self._ahead is not None and not self._ahead.cancel():
            with contextlib.suppress(TimeoutError):
                self._ahead.exception(timeout=10)
        if self._events is not None and not self._events.gi_running:  # type: ignore[attr-defined]
            self._events.close()

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.tally.seconds += time.monotonic() - began

    @property
    @override
    def stream_maps(self) -> list[StreamMap]:
        return [projection.stream_map for projection in self.shape.projections]

    @property
    @override
    def emit_activate_version_messages(self) -> bool:
        """The SDK would send it before the rows, and a failure would then leave the destination empty."""
        return False

    @override
    def get_replication_key_signpost(self, context: Any = None) -> None:
        """The stream keeps its own bookmark."""

    @override
    def get_batch_config(self, config: Any) -> None:
        """The SDK's batch writer skips stream maps, so `send_rows` writes the files."""

    @override
    def get_records(self, context: Any) -> NoReturn:
        raise TypeError("This stream yields Arrow batches: call sync() or read().")


def _first_rows(events: Events, rows: int) -> Events:
    """With nothing that would move a bookmark or replace the destination's rows."""
    with contextlib.closing(events):
        for event in events:
            if isinstance(event, Ready):
                yield Ready(min(event.expected_rows or rows, rows))
            elif isinstance(event, Flush):
                yield event
            elif isinstance(event, pa.RecordBatch):
                yield event[:rows]
                if (rows := rows - event.num_rows) <= 0:
                    return
