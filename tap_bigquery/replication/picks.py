"""Which rows a comparison picks. `bigquery/comparison.py` says the same in SQL."""

import datetime as dt
from dataclasses import dataclass

import pyarrow as pa

from tap_bigquery.replication.window import EVERY_ROW, Window


@dataclass(frozen=True, slots=True)
class Snapshot:
    """An earlier instant. If `counted` no longer has `rows` rows then, its history cannot be trusted."""

    at: dt.datetime
    rows: int | None = None
    counted: Window = EVERY_ROW
    fields: pa.Schema | None = None
    """For a `Difference`: those that were sent then, if they are not today's."""


@dataclass(frozen=True, slots=True)
class NewOrChanged:
    """For INCREMENTAL: the rows `within` that any of the reasons below picks.

    Rows are compared as a multiset and never joined by primary key, since a table may be a log of versions.
    For the same reason a picked row brings along each row with its primary key and a greater key.
    """

    within: Window = EVERY_ROW
    since: Snapshot | None = None
    """Picks the rows that it lacks."""
    whole_rows: bool = True
    """Otherwise only keys are compared, and all rows with the same keys are picked if there are more of them."""
    resent: tuple[Window, ...] = ()
    new_columns: tuple[str, ...] = ()
    """Dotted paths that are not compared. A row with a value in one is picked."""


@dataclass(frozen=True, slots=True)
class Difference:
    """For LOG_BASED: each identity that is not in every `earlier` snapshot exactly as it is now."""

    earlier: tuple[Snapshot, ...] = ()
    every_row: bool = False
    """Picks the unchanged rows too."""
    has_row_id: bool = False
    salt: int = 0
    """Keeps the ids of identical rows in two shards apart."""
