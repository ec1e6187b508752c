"""Failures that a user can mend, and how a command reports them."""

import contextlib
import errno
import logging
import os
import sys
from collections.abc import Iterator

from tap_bigquery import signals

logger = logging.getLogger(__name__)

# Their debug lines can hold keys and tokens.
_TALKATIVE_LIBRARIES = ("aiobotocore", "botocore", "fsspec", "gcsfs", "google", "s3fs", "urllib3")


class TapError(Exception):
    """The message names the cause and the remedy, and holds no secret."""


class RunError(TapError):
    """A failure that every remaining stream would meet too."""


class OutputClosed(BaseException):
    """Whoever read stdout has gone. Not an `Exception`, so that nothing tries to carry on."""


def describe(error: BaseException) -> str:
    """One line for the log. The traceback goes to debug logging."""
    logger.debug("Traceback:", exc_info=error)
    text = " ".join(str(error).split())
    if isinstance(error, TapError | OutputClosed | signals.Interrupted):
        return text
    return f"Unexpected {type(error).__name__}: {text} (LOGLEVEL=debug shows the traceback)"


@contextlib.contextmanager
def trying_to(action: str, remedy: str) -> Iterator[None]:
    """For file systems and decoders, each of which has errors of its own and several of Python's."""
    try:
        yield
    except TapError:
        raise
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EFBIG):
            remedy = "Free some space on that disk. Temporary files go to TMPDIR."
        cause = f"{type(error).__name__}: {error!s:.300}".rstrip(".: ")
        raise TapError(f"Cannot {action}: {cause}. {remedy}") from error


def log_to_stderr() -> None:
    """For a command that has no SDK tap to set its log up."""
    logging.basicConfig(format="{asctime} | {levelname:8s} | {message}", style="{")
    level = (os.environ.get("TAP_BIGQUERY_LOGLEVEL") or os.environ.get("LOGLEVEL") or "").upper()
    logging.getLogger("tap_bigquery").setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))


@contextlib.contextmanager
def exit_on_failure() -> Iterator[None]:
    """Turn whatever ends a command early into one log line and an exit status."""
    signals.install()
    for library in _TALKATIVE_LIBRARIES:
        logging.getLogger(library).setLevel(max(logging.INFO, logging.getLogger().level))
    try:
        yield
    except signals.Interrupted as interruption:
        logger.warning("%s", interruption)
        # A normal exit would wait for threads that are blocked on the network.
        os._exit(128 + interruption.signal)
    except OutputClosed:
        sys.exit(141)  # what a shell reports for SIGPIPE
    except Exception as error:  # noqa: BLE001
        logger.error("%s", describe(error))  # noqa: TRY400
        sys.exit(1)
