"""Runs BigQuery jobs to their end, and cancels those that nobody waits for any more."""

import contextlib
import logging
import re
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from google.api_core import exceptions

from tap_bigquery import signals
from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.errors import TapError

logger = logging.getLogger(__name__)

Job = TypeVar("Job")
_CANCEL_SECONDS = 5


class JobRunner:
    """Safe to share between threads."""

    def __init__(self, google: Google) -> None:
        self._google = google
        self._running: dict[str, str | None] = {}
        self._closed = threading.Event()

    def labels(self, stream: str) -> dict[str, str]:
        own = {"tap": "tap-bigquery", "stream": re.sub(r"[^a-z0-9_-]", "_", stream.lower())[:63]}
        return {**own, **(self._google.settings.job_labels or {})}

    def run(self, start: Callable[..., Job], location: str | None) -> Job:
        """Call `start` with the client's `job_id`, `location` and `retry` arguments, and wait for its job.

        A job that fails for a passing reason is started again under a new id.
        """
        patience = failures.Patience(self._google.settings.retry_seconds, self._pause)
        with failures.explained():
            while True:
                try:
                    return self._run_once(start, self._google.settings.location or location)
                except exceptions.GoogleAPICallError as error:
                    if not failures.is_passing(error):
                        raise
                    if not patience.wait(error):
                        raise exceptions.RetryError(str(error), error) from error

    def close(self) -> None:
        """Cancel the jobs that are running, and start no more."""
        self._closed.set()
        with ThreadPoolExecutor(16) as pool:
            pool.map(self._cancel, list(self._running))

    def _run_once(self, start: Callable[..., Any], location: str | None) -> Any:
        client, retry = self._google.client, self._google.retry
        # The id is ours, so that a repeated request finds the first one's job and does not pay twice.
        job_id = f"tap_bigquery_{uuid.uuid4().hex}"
        self._running[job_id] = location
        try:
            self._pause(0)
            try:
                job = start(job_id=job_id, location=location, retry=retry)
            except exceptions.Conflict:
                job = client.get_job(job_id, location=location, retry=retry)
            except exceptions.GoogleAPICallError:
                self._running.pop(job_id, None)
                raise
            self._running[job_id] = job.location
            delay = 0.05
            while job.state != "DONE":
                self._pause(delay)
                delay = min(delay * 1.25, 2)
                job.reload(retry=retry)
            self._running.pop(job_id, None)
        finally:
            with signals.deferred():
                self._cancel(job_id)
        if job.error_result:
            raise job.exception()
        return job

    def _pause(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise TapError("The run ended before this job did.")

    def _cancel(self, job_id: str) -> None:
        try:
            location = self._running.pop(job_id)
        except KeyError:
            return

        # A thread, because the server may be what failed, and the exit must not wait for it.
        def cancel() -> None:
            with contextlib.suppress(Exception):
                self._google.client.cancel_job(
                    job_id, location=location, retry=failures.retry_for(_CANCEL_SECONDS)
                )
                logger.info("Cancelled job %s.", job_id)

        thread = threading.Thread(target=cancel, daemon=True)
        thread.start()
        thread.join(_CANCEL_SECONDS)
