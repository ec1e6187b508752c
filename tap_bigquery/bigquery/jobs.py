"""Runs BigQuery jobs to their end, and cancels those that nobody waits for any more."""

import contextlib
import logging
import re
import threading
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from google.api_core import exceptions
from google.cloud import bigquery

from tap_bigquery import signals
from tap_bigquery.bigquery import failures, retries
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

    def run(
        self, start: Callable[..., Job], location: str | None, ended: Callable[[Job], None] = lambda _: None
    ) -> Job:
        """Call `start` with the client's `job_id`, `location` and `retry` arguments, and wait for its job.

        A job that fails for a passing reason is started again under a new id. `ended` sees each try's job.
        """
        patience = retries.Patience(self._google.settings.retry_seconds)
        with failures.explained():
            while True:
                job = self._run_once(start, self._google.settings.location or location)
                ended(job)
                if not job.error_result:
                    return job
                self._pause(patience.pause_after(failures.of_job(job.error_result)))

    def find(self, job_id: str, location: str | None) -> Any | None:
        """The job that has this id, if one does."""
        google, location = self._google, self._google.settings.location or location

        def get() -> Any | None:
            try:
                return google.client.get_job(job_id, location=location, retry=None)  # type: ignore[arg-type]
            except exceptions.NotFound:
                return None

        with failures.explained():
            return google.retry(get)()

    def claim(self, job_id: str, sql: str, location: str | None, labels: Mapping[str, str]) -> Any:
        """Start a query under exactly this id, and leave it running. If the id is taken, the job that has it."""
        config = bigquery.QueryJobConfig(labels=dict(labels))

        def start(**options: Any) -> bigquery.QueryJob:
            return self._google.client.query(sql, config, job_retry=None, **options)

        with failures.explained():
            return self._insert(start, job_id, self._google.settings.location or location)

    def close(self) -> None:
        """Cancel the jobs that are running, and start no more."""
        self._closed.set()
        with ThreadPoolExecutor(16) as pool:
            pool.map(self._cancel, list(self._running))

    def _insert(self, start: Callable[..., Any], job_id: str, location: str | None) -> Any:
        """The id is ours, so that a repeated request finds the first one's job and does not pay twice."""
        try:
            return start(job_id=job_id, location=location, retry=self._google.retry)
        except exceptions.Conflict:
            return self._google.client.get_job(job_id, location=location, retry=self._google.retry)

    def _run_once(self, start: Callable[..., Any], location: str | None) -> Any:
        job_id = f"tap_bigquery_{uuid.uuid4().hex}"
        self._running[job_id] = location
        try:
            self._pause(0)
            try:
                job = self._insert(start, job_id, location)
            except exceptions.GoogleAPICallError:
                self._running.pop(job_id, None)
                raise
            self._running[job_id] = job.location
            delay = 0.05
            while job.state != "DONE":
                self._pause(delay)
                delay = min(delay * 1.25, 2)
                job.reload(retry=self._google.retry)
            self._running.pop(job_id, None)
        finally:
            with signals.deferred():
                self._cancel(job_id)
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
                    job_id, location=location, retry=retries.Retry(_CANCEL_SECONDS)
                )
                logger.info("Cancelled job %s.", job_id)

        thread = threading.Thread(target=cancel, daemon=True)
        thread.start()
        thread.join(_CANCEL_SECONDS)
