"""Puts the stream's name in each log line about it, since Meltano's text log shows no logger names."""

import contextlib
import contextvars
import logging
import re
from collections.abc import Iterator

_stream: contextvars.ContextVar[str] = contextvars.ContextVar("stream", default="")
# The SDK would say that it skips the environment, which the tap has read, and announce a failure twice.
_MISLEADING = ("env var settings", "An unhandled error occurred")


def install() -> None:
    for handler in logging.getLogger().handlers:
        handler.addFilter(_name_the_stream)


@contextlib.contextmanager
def about(stream: str) -> Iterator[None]:
    """For the lines of code that knows nothing of streams, such as a retry's."""
    token = _stream.set(stream)
    try:
        yield
    finally:
        _stream.reset(token)


def _name_the_stream(record: logging.LogRecord) -> bool:
    if any(text in str(record.msg) for text in _MISLEADING):
        return False
    owner, _, child = record.name.partition(".")
    stream = child if owner.startswith("tap-") else _stream.get() if owner == "tap_bigquery" else ""
    if stream and not re.search(rf"(?<![\w-]){re.escape(stream)}(?![\w-])", message := record.getMessage()):
        record.msg, record.args = f"{stream}: {message}", ()
    return True
