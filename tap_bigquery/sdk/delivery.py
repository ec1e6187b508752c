"""Carries a stream's events into the pipeline, with the SDK's metrics and a view of progress."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from singer_sdk import Stream

from tap_bigquery import signals
from tap_bigquery.events import (
    DELETED_AT,
    Activate,
    Checkpoint,
    Event,
    FinishedFiles,
    Flush,
    Ready,
    Versioned,
)
from tap_bigquery.output.batch_files import BatchOptions, FileSink
from tap_bigquery.output.maps import Projection
from tap_bigquery.output.pipeline import Pipeline
from tap_bigquery.output.progress import Progress
from tap_bigquery.output.sinks import RecordSink, Sink
from tap_bigquery.output.spelling import Speller
from tap_bigquery.sdk.host import Host
from tap_bigquery.sdk.private import batch_message
from tap_bigquery.sdk.shape import Shape
from tap_bigquery.sdk.state import LAST_VERSION


@dataclass
class Tally:
    rows_read: int = 0
    rows_sent: int = 0
    """After filters, and once for each output stream."""
    rows_deleted: int = 0
    seconds: float = 0.0


class Delivery:
    """One stream's turn on stdout. Rows, files, versions and STATE go out in the order of its events."""

    def __init__(
        self, tap: Host, stream: Stream, shape: Shape, files: BatchOptions | None, tally: Tally
    ) -> None:
        self._tap, self._stream, self._shape, self._files, self._tally = tap, stream, shape, files, tally
        self._record_counter, self._batch_counter = stream.get_record_counter(), stream.get_batch_counter()
        self._outputs = [(projection, self._sink(projection)) for projection in shape.projections]
        self._version: int | None = None
        self._finished_rows = self._counted = 0

    def send(self, events: Iterator[Event], speller: Speller) -> None:
        stream = self._stream
        save_state = functools.partial(self._tap.state_output.save, stream.name)
        with contextlib.ExitStack() as stack:
            stack.enter_context(stream.get_sync_timer())
            stack.enter_context(self._record_counter)
            if self._files:
                stack.enter_context(self._batch_counter)
            stack.callback(self._count_sent)
            progress = stack.enter_context(contextlib.closing(Progress(stream.name, stream.logger)))
            pipeline = stack.enter_context(Pipeline(self._outputs, speller, save_state))
            try:
                for event in events:
                    rows = self._pass_on(event, pipeline, progress)
                    self._tally.rows_read += rows
                    progress.advance(rows)
                    self._count_sent()
            except signals.Interrupted:
                self._tap.stop_work()  # before the pipeline waits for a slow target to take its last line
                raise
        if speller.non_finite_count:
            stream.logger.warning("%d infinite or NaN values were sent as null.", speller.non_finite_count)

    def _pass_on(self, event: Event, pipeline: Pipeline, progress: Progress) -> int:
        """Returns the event's number of rows."""
        match event:
            case Ready(expected_rows):
                progress.expect(expected_rows)
            case Checkpoint(state):
                pipeline.checkpoint(state)
            case Flush():
                pipeline.flush()
            case Versioned(version):
                pipeline.flush()
                pipeline.in_order(functools.partial(self._begin_version, version))
                pipeline.version = version
            case Activate():
                pipeline.flush()
                pipeline.in_order(self._activate)
            case FinishedFiles(urls, rows):
                pipeline.flush()
                (alias,) = self._shape.aliases
                pipeline.in_order(functools.partial(self._announce, alias, urls, rows))
                return rows
            case batch:
                batch = self._shape.as_announced(batch)
                if DELETED_AT in batch.schema.names[len(self._shape.fields) :]:
                    self._tally.rows_deleted += batch.num_rows - batch.column(DELETED_AT).null_count
                pipeline.put(batch)
                return batch.num_rows
        return 0

    def _sink(self, projection: Projection) -> Sink:
        alias = projection.alias
        if self._files is None:
            return RecordSink(alias)
        announce = functools.partial(self._announce, alias)
        return FileSink(self._files, alias, projection.stream_map.transformed_schema, announce)

    def _begin_version(self, version: int) -> None:
        self._version = version
        state: dict[str, int] = self._tap.state  # type: ignore[assignment]
        state[LAST_VERSION] = max(version, state.get(LAST_VERSION, 0))

    def _activate(self) -> None:
        if self._version is None:
            raise ValueError("Activate came before Versioned.")
        self._tap.versions.activate(self._shape.aliases, self._version)

    def _announce(self, alias: str, urls: list[str], finished_rows: int = 0) -> None:
        if urls and self._files:
            self._tap.write_message(batch_message(alias, self._files.encoding, urls, self._version))
            self._batch_counter.increment()
            self._finished_rows += finished_rows

    def _count_sent(self) -> None:
        more = self._finished_rows + sum(sink.delivered for _, sink in self._outputs) - self._counted
        self._counted += more
        self._tally.rows_sent += more
        self._record_counter.increment(more)
