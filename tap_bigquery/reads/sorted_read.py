"""Reads one key window with one query, and tells which keys are complete as it goes."""

import logging
from collections.abc import Generator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery.bigquery import failures
from tap_bigquery.errors import TapError
from tap_bigquery.events import FinishedFiles, Ready
from tap_bigquery.reads.extractor import Extractor, Request
from tap_bigquery.replication.frontier import Frontier
from tap_bigquery.replication.keys import Key
from tap_bigquery.replication.rules import is_below

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Completed:
    """Every row up to this key has been yielded."""

    key: Key
    ends_window: bool = False


WindowEvents = Generator[pa.RecordBatch | Ready | FinishedFiles | Completed]


def read_window(extractor: Extractor, request: Request) -> WindowEvents:
    """An export and an unsorted query complete no key before their end."""
    key = request.key if request.ordered and not extractor.exports else None
    if key and key.field.name not in request.fields.names:
        request = replace(request, fields=request.fields.append(key.field))
    has_stalled = False
    while True:
        frontier = Frontier()
        try:
            with extractor.fetch(request) as result:
                yield Ready()
                for batch in result.batches:
                    if key:
                        _advance(frontier, batch.column(key.field.name))
                    yield batch
                    if frontier.completed is not None:
                        yield Completed(frontier.completed)
        except failures.ExpiredError as error:
            if frontier.completed is None and has_stalled:
                raise TapError(
                    f"The read session expired twice before one key's rows were through ({error}) Set "
                    "google_storage_bucket or batch_config so that the target does not hold the read up."
                ) from error
            has_stalled = frontier.completed is None
            if frontier.completed is not None:
                request = replace(request, window=request.window.after(frontier.completed))
            logger.warning(
                "%s: the read session expired, so querying again for the rest.", extractor.reader.stream
            )
        else:
            return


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
