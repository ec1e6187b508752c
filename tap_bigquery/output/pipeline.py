"""Takes a stream's batches through spelling, maps and sinks, and lets STATE out only behind its rows.

Batches are encoded in a few threads and written in order by one, while the caller fetches the next.
"""

import collections
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import Any, Self

import pyarrow as pa

from tap_bigquery.output.maps import Projection
from tap_bigquery.output.sinks import Sink
from tap_bigquery.output.spelling import Speller

# Reading and writing keep one core busy, and beyond three the encoders only wait for the interpreter.
_ENCODERS = min(3, max(1, (os.cpu_count() or 1) - 1))


class Pipeline:
    """A stream's way out. Each call takes effect after all earlier ones, or not at all."""

    version: int | None = None
    """Of the rows that are put from now on."""

    def __init__(
        self,
        outputs: list[tuple[Projection, Sink]],
        speller: Speller,
        write_state: Callable[[dict[str, Any]], None],
    ) -> None:
        self._outputs, self._speller, self._write_state = outputs, speller, write_state
        self._sinks = [sink for _, sink in outputs]
        # The SDK's expression evaluator keeps the current row in itself.
        encoders = 1 if any(projection.has_expressions for projection, _ in outputs) else _ENCODERS
        self._encoders, self._writer = ThreadPoolExecutor(encoders), ThreadPoolExecutor(1)
        self._most_in_flight = encoders + 1
        self._in_flight: collections.deque[Future[None]] = collections.deque()
        self._waiting_states: collections.deque[tuple[list[int], dict[str, Any]]] = collections.deque()
        self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self.flush()
            # When the source fails, what it yielded before is still good and may complete a checkpoint.
            if error is None or isinstance(error, Exception):
                self._wait(leaving=0)
        finally:
            self._stopped = True
            self._writer.shutdown()
            self._encoders.shutdown(cancel_futures=True)
            for sink in self._sinks:
                sink.discard()

    def put(self, batch: pa.RecordBatch) -> None:
        encoding = self._encoders.submit(self._encode, batch, self.version)

        def write() -> None:
            for sink, parts in zip(self._sinks, encoding.result(), strict=True):
                for part in parts:
                    sink.write(part)

        self.in_order(write)

    def checkpoint(self, state: dict[str, Any]) -> None:
        self.in_order(lambda: self._waiting_states.append(([sink.accepted for sink in self._sinks], state)))

    def flush(self) -> None:
        for sink in self._sinks:
            self.in_order(sink.flush)

    def in_order(self, step: Callable[[], None]) -> None:
        """Run `step` after all earlier ones, unless one of them failed. Waits while the target is behind."""
        self._in_flight.append(self._writer.submit(self._run, step))
        self._wait(leaving=self._most_in_flight)

    def _wait(self, leaving: int) -> None:
        while self._in_flight and (len(self._in_flight) > leaving or self._in_flight[0].done()):
            self._in_flight.popleft().result()

    def _encode(self, batch: pa.RecordBatch, version: int | None) -> list[Any]:
        spelled = pa.record_batch([self._speller(column) for column in batch.columns], batch.schema.names)
        return [sink.encode(projection.apply(spelled), version) for projection, sink in self._outputs]

    def _run(self, step: Callable[[], None]) -> None:
        if self._stopped:
            return
        try:
            step()
            self._release_state()
        except BaseException:
            self._stopped = True
            raise

    def _release_state(self) -> None:
        newest = None
        while self._waiting_states and all(
            sink.delivered >= accepted
            for sink, accepted in zip(self._sinks, self._waiting_states[0][0], strict=True)
        ):
            newest = self._waiting_states.popleft()[1]
        if newest is not None:
            self._write_state(newest)
