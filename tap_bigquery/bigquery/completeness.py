"""A read is whole, or it fails. Every route's rows are held against the service's own count here."""

import contextlib
from collections.abc import Callable, Generator

import pyarrow as pa

from tap_bigquery.errors import TapError

Batches = Generator[pa.RecordBatch]


def require(reported: int | None, arrived: int, remedy: str = "Run again.") -> None:
    """`reported` is None where the service gave no count."""
    if reported is not None and arrived != reported:
        raise TapError(f"BigQuery reported {reported} rows but delivered {arrived}. {remedy}")


def counted(batches: Batches, reported: int | Callable[[int], int | None] | None) -> Batches:
    """Fails in place of ending, so that nothing is committed.

    `reported` may be a function of the rows that arrived, for a count that is only worth fetching then.
    """
    arrived = 0
    with contextlib.closing(batches):
        for batch in batches:
            arrived += batch.num_rows
            yield batch
    require(reported(arrived) if callable(reported) else reported, arrived)
