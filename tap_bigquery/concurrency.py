"""Threads that stop when their consumer does."""

import contextlib
import contextvars
import math
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_FINISHED = object()


@contextlib.contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its backlog on exit, so that a failure or a signal is not kept waiting."""
    pool = ThreadPoolExecutor(workers, initializer=_inherit, initargs=(contextvars.copy_context(),))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def read_ahead(
    sources: Sequence[Iterable[T]], *, workers: int = 1, cancel: Callable[[], None] = lambda: None
) -> Generator[T]:
    """Drain `sources` in threads, keeping each one's order.

    A worker holds one item and waits for the consumer, so memory does not depend on who is faster.
    `cancel` must unblock the sources; it is called when the consumer is done.
    """
    waiting = list(reversed(sources))
    handed: queue.SimpleQueue[tuple[object, threading.Semaphore]] = queue.SimpleQueue()
    stopped = threading.Event()

    def work(turn: threading.Semaphore) -> None:
        outcome: object = _FINISHED
        try:
            while not stopped.is_set() and (source := _pop(waiting)) is not None:
                for item in source:
                    handed.put((item, turn))
                    turn.acquire()
                    if stopped.is_set():
                        return
        except BaseException as error:  # noqa: BLE001
            outcome = error
        handed.put((outcome, turn))

    turns = [threading.Semaphore(0) for _ in range(min(workers, len(sources)))]
    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(work, turn), daemon=True)
        for turn in turns
    ]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            while (entry := handed.get())[0] is not _FINISHED:
                item, turn = entry
                if isinstance(item, BaseException):
                    raise item
                turn.release()
                yield item  # type: ignore[misc]
    finally:
        stopped.set()
        cancel()
        for turn, thread in zip(turns, threads, strict=True):
            turn.release()
            if thread.is_alive():
                thread.join(timeout=1)


class Watchdog:
    """Cancels a streaming call that stays silent for too long, and every call once it is stopped."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadlines: dict[Any, float] = {}
        self.stopped = threading.Event()
        threading.Thread(target=self._patrol, daemon=True).start()

    def watch(self, call: Any) -> Generator[Any]:
        """The call's messages. The time that their consumer takes is not silence."""
        self._deadlines[call] = time.monotonic() + self._seconds
        try:
            if self.stopped.is_set():
                return
            for message in call:
                self._deadlines[call] = math.inf
                yield message
                self._deadlines[call] = time.monotonic() + self._seconds
        except Exception as error:
            if time.monotonic() >= self._deadlines[call]:
                raise TimeoutError(f"nothing arrived for {self._seconds} seconds") from error
            raise
        finally:
            del self._deadlines[call]
            call.cancel()

    def stop(self) -> None:
        self.stopped.set()
        self._cancel_due(math.inf)

    def _patrol(self) -> None:
        while not self.stopped.wait(self._seconds / 10):
            self._cancel_due(time.monotonic())

    def _cancel_due(self, now: float) -> None:
        for call, deadline in self._deadlines.copy().items():
            if deadline <= now:
                call.cancel()


def _inherit(context: contextvars.Context) -> None:
    """So that a worker's log lines name the stream that it works for."""
    for variable, value in context.items():
        variable.set(value)


def _pop(items: list[T]) -> T | None:
    try:
        return items.pop()
    except IndexError:
        return None
