"""SIGTERM and SIGINT: the first unwinds the run, the second ends it at once."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_received: list[signal.Signals] = []
_deferring = threading.local()


class Interrupted(BaseException):
    def __init__(self, received: signal.Signals) -> None:
        super().__init__(f"Stopped by {received.name}.")
        self.signal = received


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def handle(number: int, _frame: FrameType | None) -> None:
    if _received:
        os._exit(128 + number)
    _received.append(signal.Signals(number))
    if not getattr(_deferring, "active", False):
        check()


def received() -> bool:
    return bool(_received)


def check() -> None:
    """Python raises in the main thread only, so other threads ask."""
    if _received:
        raise Interrupted(_received[0])


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Let the block finish before a first signal takes effect."""
    already_received, outer = received(), getattr(_deferring, "active", False)
    _deferring.active = True
    try:
        yield
    finally:
        _deferring.active = outer
    if not (already_received or outer):
        check()
