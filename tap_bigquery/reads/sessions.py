"""Reading a job's rows, and the one recovery from a read session that has expired."""

import contextlib
import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.completeness import counted
from tap_bigquery.bigquery.request import Request
from tap_bigquery.errors import TapError
from tap_bigquery.events import FinishedFiles, Ready
from tap_bigquery.reads.extractor import Extractor
from tap_bigquery.reads.plan import Route
from tap_bigquery.replication.frontier import Frontier
from tap_bigquery.replication.keys import Key
from tap_bigquery.replication.window import Window, is_below


@dataclass(frozen=True, slots=True)
class Answered(Ready):
    """A job has finished, and none of its rows has been yielded."""

    window: Window | None = None


@dataclass(frozen=True, slots=True)
class Completed:
    """Every row up to this key has been yielded."""

    key: Key
    ends_window: bool = False


RowEvents = Generator[pa.RecordBatch | Ready | FinishedFiles | Completed]


def job_rows(extractor: Extractor, request: Request, route: Route) -> RowEvents:
    """An export and an unsorted query complete no key before their end."""
    key = request.key if request.ordered and route is Route.QUERY else None
    frontier = Frontier()
    with extractor.fetch(request.with_key() if route is Route.QUERY else request, route) as result:
        yield Answered(result.rows, request.window)
        for batch in result.batches:
            if key:
                _advance(frontier, batch.column(key.field.name))
            yield batch
            if frontier.completed is not None:
                yield Completed(frontier.completed)


def table_rows(extractor: Extractor, request: Request) -> RowEvents:
    """Straight from the table, by Storage Read."""
    reader = extractor.reader
    session = reader.open_table(
        request.relation, request.fields, request.key, request.window, request.instant
    )
    return counted(reader.read_table(session, request.fields, request.relation.size), request.rows)


def renewing(
    read: Callable[[Request], RowEvents],
    request: Request,
    logger: logging.Logger,
    divide: Callable[[Window], list[Window]] = lambda window: [window],
) -> RowEvents:
    """A session lasts six hours. Read on from the last complete key, or in smaller windows, or once more."""
    # Rows of an incremental stream may repeat, since a failed run would repeat them too.
    may_repeat = bool(request.primary_keys or request.pick or request.is_incremental)
    waiting = [(request.window, False)]
    while waiting:
        window, has_stalled = waiting.pop()
        rest = request if window == request.window else replace(request, window=window, rows=None)
        completed, has_sent = None, False
        try:
            with contextlib.closing(read(rest)) as events:
                for event in events:
                    completed = event.key if isinstance(event, Completed) else completed
                    has_sent |= not isinstance(event, Ready)
                    yield event
        except failures.ExpiredError as error:
            left = divide(window) if completed is None else [window.after(completed)]
            stalls = left == [window]
            if stalls and (has_stalled or (has_sent and not may_repeat)):
                key = "" if request.is_incremental else "Give the stream a replication key, or "
                raise TapError(
                    f"The read outlasted its six-hour session ({error}) {key}{'s' if key else 'S'}et "
                    "google_storage_bucket or batch_config so that the target does not hold the read up."
                ) from error
            logger.warning(
                "The read session expired, so %s.", "it starts over" if stalls else "the rest is read anew"
            )
            waiting += [(part, stalls) for part in reversed(left)]


def _advance(frontier: Frontier, keys: pa.Array) -> None:
    """A checkpoint taken from rows out of order would skip rows for ever, so the order is checked."""
    present = keys[keys.null_count :]
    if (
        present.null_count
        or (len(keys) and is_below(keys[0].as_py(), frontier.latest))
        or pc.any(pc.less(present[1:], present[:-1])).as_py()
    ):
        raise TapError("BigQuery sent a sorted result out of order. Run again, or set google_storage_bucket.")
    frontier.advance(len(keys), lambda row: keys[row].as_py())
