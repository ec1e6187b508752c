"""Carries a stream's events into the pipeline, with the SDK's metrics and a view of progress."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from singer_sdk.mapper import StreamMap

from tap_bigquery import signals
from tap_bigquery.events import Checkpoint, FinishedFiles, Ready
from tap_bigquery.output.batch_files import FileSink
from tap_bigquery.output.pipeline import Pipeline
from tap_bigquery.output.progress import Progress
from tap_bigquery.output.sinks import RecordSink, Sink
from tap_bigquery.output.spelling import Speller
from tap_bigquery.sdk.private import batch_message

if TYPE_CHECKING:
    from tap_bigquery.sdk.columnar_stream import ColumnarStream


class Delivery:
    def __init__(self, stream: "ColumnarStream") -> None:
        self._stream, self._tap, self._shape = stream, stream.tap, stream.shape
        # A connection test sends its one row as a RECORD.
        self._batch_options = stream.tap.batch_options if stream.ABORT_AT_RECORD_COUNT is None else None
        self._batch_counter = stream.get_batch_counter()

    def send(self, events: Iterator[Any]) -> None:
        stream = self._stream
        speller = Speller(decimals_as_text=stream.decimals_as_text)
        outputs = [(projection, self._sink(projection.stream_map)) for projection in self._shape.projections]
        with (
            stream.get_sync_timer(),
            stream.get_record_counter() as counter,
            self._batch_counter if self._batch_options else contextlib.nullcontext(),
            contextlib.closing(Progress(stream.name, stream.logger)) as progress,
            Pipeline(outputs, speller, self._write_state) as pipeline,
        ):
            try:
                for event in events:
                    rows = self._pass_on(event, pipeline, progress)
                    stream.rows_read += rows
                    counter.increment(rows)
                    progress.advance(rows)
            except signals.Interrupted:
                self._tap.stop_work()  # before the pipeline waits for a slow target to take its last line
                raise
        self._write_state(stream.saved_state)
        if speller.non_finite_count:
            stream.logger.warning("%d infinite or NaN values were sent as null.", speller.non_finite_count)

    def _pass_on(self, event: Any, pipeline: Pipeline, progress: Progress) -> int:
        """Returns the event's number of rows."""
        match event:
            case Ready(expected_rows):
                progress.expect(expected_rows)
            case Checkpoint(state):
                pipeline.checkpoint(state)
            case FinishedFiles(urls, rows):
                pipeline.flush()
                (projection,) = self._shape.projections
                pipeline.in_order(functools.partial(self._announce, projection.stream_map.stream_alias, urls))
                return rows
            case batch:
                pipeline.put(batch.select(self._shape.fields.names))
                return batch.num_rows
        return 0

    def _sink(self, stream_map: StreamMap) -> Sink:
        alias = stream_map.stream_alias
        if self._batch_options is None:
            return RecordSink(alias, self._stream.version)
        announce = functools.partial(self._announce, alias)
        return FileSink(self._batch_options, alias, stream_map.transformed_schema, announce)

    def _announce(self, alias: str, urls: list[str]) -> None:
        if urls and self._batch_options:
            self._tap.write_message(
                batch_message(alias, self._batch_options.encoding, urls, self._stream.version)
            )
            self._batch_counter.increment()

    def _write_state(self, state: dict[str, Any]) -> None:
        self._tap.state.setdefault("bookmarks", {})[self._stream.name] = state
        self._tap.state_writer.write_state(self._tap.state)
