"""The one question that an incremental run asks of the key column, and its answer."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tap_bigquery.replication.bookmark import Bookmark
from tap_bigquery.replication.digests import Digests
from tap_bigquery.replication.keys import Key
from tap_bigquery.replication.policy import Policy, Scope
from tap_bigquery.replication.state_entry import fingerprint
from tap_bigquery.replication.window import Window, lowest

ABOVE_THE_CELLS = -1


@dataclass(frozen=True, slots=True)
class Columns:
    """The columns that a stream reads, each with its name and type as text."""

    signatures: Mapping[str, str]
    keys: tuple[str, ...]
    """The replication key and the primary key."""
    new: tuple[str, ...] = ()
    """Dotted paths."""

    def basis(self, names: tuple[str, ...]) -> str:
        return fingerprint([self.signatures[name].casefold() for name in names], size=3)

    def behind(self, basis: str) -> tuple[str, ...] | None:
        """The columns that a digest was made from, if they are still there."""
        grown = {path.partition(".")[0] for path in self.new}
        old = tuple(name for name in self.signatures if name not in grown)
        return next((names for names in (self.keys, old) if self.basis(names) == basis), None)


@dataclass(frozen=True, slots=True)
class Question:
    window: Window
    bookmark: Key | None
    plain_start: Key | None
    reaches: tuple[int, ...]
    """Of the new cells, which hang from the watermark."""
    hashed: tuple[str, ...]
    saved: Digests | None
    saved_hashed: tuple[str, ...] | None
    """None if the saved cells can only be counted."""
    asks_repeats: bool = False

    @classmethod
    def of(  # noqa: PLR0913
        cls,
        policy: Policy,
        saved: Bookmark,
        scope: Scope,
        columns: Columns,
        *,
        has_history: bool,
        is_tiny: bool,
    ) -> Self:
        """Where snapshots are compared, digests are only a spare, and of keys unless the table is tiny."""
        digests = saved.digests if policy.reaches else None
        edges = [policy.compared(saved, scope if has_history or scope is Scope.NONE else Scope.RECENT).lower]
        if digests:
            edges.append(policy.edge(digests.anchor, digests.reaches[-1]))
        whole_rows = (is_tiny or not has_history) and scope in (Scope.ALL, Scope.RECENT)
        hashed = tuple(columns.signatures) if whole_rows else columns.keys
        saved_hashed = columns.behind(digests.basis) if digests and digests.sums else None
        if has_history and scope is Scope.RECENT_KEYS and saved_hashed != columns.keys:
            saved_hashed = None  # whole rows have become too dear for a spare
        return cls(
            policy.above(lowest(edges), saved),
            saved.value,
            policy.plain(saved).lower,
            policy.reaches,
            hashed if policy.reaches else (),
            digests,
            saved_hashed,
        )


@dataclass(frozen=True, slots=True)
class Group:
    """Rows that are alike in the first five fields. A cell is None for NULL keys, and past the last below it."""

    saved_cell: int | None
    cell: int | None
    is_new: bool
    is_plain: bool
    """Whether `key > plain_start`."""
    is_future: bool
    rows: int
    saved_hashes: int
    hashes: int
    greatest: Key | None


@dataclass(frozen=True, slots=True)
class Answer:
    now: dt.datetime
    watermark: Key | None
    """The greatest key that may be bookmarked, or the bookmark if that is greater."""
    groups: tuple[Group, ...]
    keys_repeat: bool = True
    """Whether a primary key may have several rows."""
