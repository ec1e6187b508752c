"""The one place that writes Singer messages, so that output always ends on a whole line."""

import select
import sys

from singer_sdk.io_base import SingerWriter
from singer_sdk.singerlib import Message
from typing_extensions import override

from tap_bigquery import signals
from tap_bigquery.errors import OutputClosed, RunError

# How much can still go to a slow target after a signal.
_SLICE_BYTES = 256 << 10


class MessageWriter(SingerWriter):
    @override
    def write_message(self, message: Message) -> None:
        write_lines(f"{self.format_message(message)}\n".encode())


def write_lines(lines: bytes) -> None:
    signals.check()
    write_even_if_stopping(lines)
    signals.check()


def write_even_if_stopping(lines: bytes) -> None:
    """After a signal, this ends with the first whole line."""
    try:
        with signals.deferred():
            _write_until_signal(memoryview(lines).cast("B"))
    except BrokenPipeError:
        raise OutputClosed("Whatever read the tap's output has ended.") from None
    except OSError as error:
        raise RunError(f"Cannot write to standard output: {error.strerror}.") from error


def _write_until_signal(lines: memoryview) -> None:
    # Unbuffered, so that a signal or a closed pipe leaves nothing behind to flush.
    out = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
    sent, end = 0, len(lines)
    while sent < end:
        written = out.write(lines[sent : min(end, sent + _SLICE_BYTES)])
        if written is None:
            select.select([], [out], [])  # the parent handed us a non-blocking pipe
            continue
        sent += written
        if signals.received():
            end = sent + bytes(lines[sent - 1 : end]).index(b"\n")
