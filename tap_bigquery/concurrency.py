"""Threads that stop when their consumer does."""

import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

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


def _inherit(context: contextvars.Context) -> None:
    """So that a worker's log lines name the stream that it works for."""
    for variable, value in context.items():
        variable.set(value)


def _pop(items: list[T]) -> T | None:
    try:
        return items.pop()
    except IndexError:
        return None
