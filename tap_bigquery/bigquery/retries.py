"""The one retry policy of BigQuery, Storage Read and Cloud Storage."""

import contextlib
import contextvars
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from google.api_core import exceptions, retry

from tap_bigquery.bigquery import failures

logger = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30
_RENEWALS = 2
_CLEANING_SECONDS = 10
_most_seconds = contextvars.ContextVar("most_seconds", default=math.inf)


@contextlib.contextmanager
def briefly() -> Iterator[None]:
    """For cleaning up: the service may be what failed, and an exit must not wait long for it."""
    token = _most_seconds.set(_CLEANING_SECONDS)
    try:
        yield
    finally:
        _most_seconds.reset(token)


class Patience:
    """The tries at one call: growing pauses, for `seconds` from the first failure, however late that came."""

    def __init__(self, seconds: float) -> None:
        self._seconds = min(seconds, _most_seconds.get())
        self._deadline: float | None = None
        self._delays = retry.exponential_sleep_generator(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._renewals = 0

    def pause_after(self, error: Exception) -> float:
        """The seconds to wait before the next try. Raises if there is to be none."""
        if not failures.is_passing(error):
            raise error
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if (left := self._deadline - time.monotonic()) <= 0:
            raise exceptions.RetryError(failures.summary(error), error) from error
        logger.warning("Retrying after: %s", failures.summary(error))
        return min(next(self._delays), left)

    def deserves_new_token(self, error: Exception) -> bool:
        """A token can be revoked before it expires."""
        if not isinstance(error, exceptions.Unauthorized):
            return False
        self._renewals += 1
        return self._renewals <= _RENEWALS


class Retry(retry.Retry):
    """`Patience`, in the form that Google's client takes."""

    def __init__(self, seconds: float) -> None:
        super().__init__(failures.is_passing, timeout=seconds)
        self._seconds = seconds

    def __call__(self, func: Callable[..., Any], on_error: object = None) -> Callable[..., Any]:  # noqa: ARG002
        @functools.wraps(func)
        def patiently(*arguments: Any, **options: Any) -> Any:
            patience = Patience(self._seconds)
            while True:
                try:
                    return func(*arguments, **options)
                except Exception as error:  # noqa: BLE001
                    time.sleep(patience.pause_after(error))

        return patiently
