"""Keeps a run within BigQuery's rate limit, however many streams ask at once."""

import contextlib
import threading
import time
from collections.abc import Iterator

# BigQuery allows 100 requests a second for each user and method.
_REQUESTS_PER_SECOND = 95
AT_ONCE = 24


class Pace:
    """Of one API method. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(AT_ONCE)
        self._next_turn = 0.0

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self._slots:
            with self._lock:
                turn = max(self._next_turn, time.monotonic())
                self._next_turn = turn + 1 / _REQUESTS_PER_SECOND
            time.sleep(max(0, turn - time.monotonic()))
            yield
