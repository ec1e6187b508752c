"""Works through partitions several at once, and says what became of each."""

import concurrent.futures
import logging
from collections.abc import Sequence
from typing import Protocol

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from tap_bigquery import errors, signals
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.concurrency import thread_pool
from tap_bigquery.errors import RunError, TapError
from tap_bigquery.output.stdout import write_even_if_stopping

logger = logging.getLogger(__name__)

# How long a stopped run waits for folders that are half-way through a change, and for loads to end.
_TIDY_SECONDS = 20


class Operation(Protocol):
    unit: str

    def title(self, partition: str) -> str: ...

    def run(self, partition: str) -> str:
        """Returns the words that end the partition's line."""
        ...

    def conclude(self) -> None:
        """Called when no partition has failed. Raises if the run as a whole has."""


def run_all(operation: Operation, partitions: Sequence[str], jobs: JobRunner, parallel: int) -> None:
    with (
        thread_pool(parallel) as pool,
        logging_redirect_tqdm(),
        tqdm(total=len(partitions), unit=" partitions", leave=False, disable=None) as bar,
    ):
        futures: dict[concurrent.futures.Future[str], str] = {}
        reported = set()
        try:
            for partition in partitions:
                futures[pool.submit(operation.run, partition)] = partition
            for future in concurrent.futures.as_completed(futures):
                with signals.deferred():
                    reported.add(future)
                    _report(operation.title(futures[future]), future)
                bar.update()
                if isinstance(future.exception(), RunError):
                    break
        finally:
            with signals.deferred():
                running = [future for future in futures if not future.cancel()]
                jobs.close()
                concurrent.futures.wait(running, _TIDY_SECONDS)
                succeeded = [future for future in running if future.done() and not future.exception()]
                for future in succeeded:
                    if future not in reported:
                        _report(operation.title(futures[future]), future)
            finished = {futures[future] for future in succeeded}
            left = [partition for partition in partitions if partition not in finished]
            if left and signals.received():
                logger.warning("%s", _rerun_advice(left, partitions))
    if left:
        raise TapError(_rerun_advice(left, partitions))
    operation.conclude()


def _report(title: str, future: concurrent.futures.Future[str]) -> None:
    try:
        outcome = future.result()
    except Exception as error:  # noqa: BLE001
        outcome = "failed"
        logger.error("%s: %s", title, errors.describe(error))  # noqa: TRY400
    with tqdm.external_write_mode():
        write_even_if_stopping(f"{title} {outcome}\n".encode())


def _rerun_advice(left: Sequence[str], partitions: Sequence[str]) -> str:
    return (
        f"{len(left)} of {len(partitions)} partitions did not finish. "
        f"To repeat just those, run the same command with --only={','.join(left)}"
    )
