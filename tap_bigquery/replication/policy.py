"""What the settings make of a bookmark, before anything has been asked of BigQuery."""

import datetime as dt
import enum
from collections.abc import Callable
from dataclasses import dataclass

from tap_bigquery.replication import digests, sent_columns
from tap_bigquery.replication.bookmark import Bookmark
from tap_bigquery.replication.keys import Key, KeyType
from tap_bigquery.replication.picks import NewOrChanged, Snapshot
from tap_bigquery.replication.window import Window, highest, is_below, lowest

ALWAYS_AFFORDABLE_BYTES = 256 << 20
MOST_PLAIN_QUERIES = 3


class Scope(enum.Enum):
    """How much a run compares, from most to least."""

    ALL = enum.auto()
    RECENT = enum.auto()
    """Whole rows, within `late_row_days` of the bookmark."""
    RECENT_KEYS = enum.auto()
    NONE = enum.auto()


@dataclass(frozen=True, slots=True)
class Policy:
    """The rules of INCREMENTAL for one key, under one set of settings."""

    key_type: KeyType
    late_row_days: int = 7
    lookback_seconds: int = 0
    start: dt.datetime | None = None
    end: dt.datetime | None = None

    @property
    def floor(self) -> Key | None:
        return self.key_type.just_before(self.start) if self.start and self.key_type.is_temporal else None

    @property
    def last_key(self) -> Key | None:
        return self.key_type.just_before(self.end) if self.end and self.key_type.is_temporal else None

    @property
    def reaches(self) -> tuple[int, ...]:
        furthest = digests.furthest_reach(self.key_type, self.late_row_days)
        return digests.reaches_to(self.key_type, furthest) if self.late_row_days else ()

    def corrected(self, saved: Bookmark, now: dt.datetime) -> Bookmark:
        """Other taps bookmark days that are still open, and future keys, and then skip rows."""
        ceiling = self.key_type.ceiling(now)
        if saved.value is None or ceiling is None or not is_below(ceiling, saved.value):
            return saved
        return Bookmark() if self.key_type.is_future(saved.value, now) else Bookmark(ceiling)

    def has_passed_the_end(self, saved: Bookmark) -> bool:
        return self.last_key is not None and is_below(self.last_key, saved.value)

    def plain(self, saved: Bookmark) -> Window:
        """`key > bookmark`, widened by `lookback_seconds`."""
        lower = saved.value
        if lower is not None and self.key_type.is_temporal:
            lower = self.key_type.minus(lower, self.key_type.steps_in(self.lookback_seconds))
        return self.above(lower, saved)

    def above(self, lower: Key | None, saved: Bookmark) -> Window:
        """`start` limits re-reads, but never skips a row above the bookmark."""
        floored = highest([lower, self.floor])
        return Window(floored if saved.value is None else lowest([floored, saved.value]), self.last_key)

    def edge(self, anchor: Key, reach: int) -> Key | None:
        """The lower bound of a cell, where arithmetic can tell."""
        return self.key_type.minus(anchor, reach + 1) if self.key_type.has_steps else None

    def compared(self, saved: Bookmark, scope: Scope) -> Window:
        plain = self.plain(saved)
        if scope is Scope.NONE:
            return plain
        is_bounded = scope is not Scope.ALL and saved.value is not None
        edge = self.edge(saved.value, self.reaches[-1]) if is_bounded else None  # type: ignore[arg-type]
        return self.above(lowest([edge, plain.lower]), saved)

    def gap(self, saved: Bookmark) -> tuple[Window, ...]:
        """What a `start_date` that moved earlier has uncovered."""
        if saved.start is None or not is_below(self.floor, saved.start):
            return ()
        upper = saved.start if self.last_key is None else lowest([saved.start, self.last_key])
        return (Window(self.floor, upper, nulls=False),)

    def scope(
        self, saved: Bookmark, price: Callable[[Window, bool], float], cap: int | None, plain: float
    ) -> Scope:
        """The most that can be afforded. `price` gives a scan's bytes, of whole rows or of keys alone."""
        if not self.late_row_days:
            return Scope.NONE
        for scope in (Scope.ALL, Scope.RECENT):
            window = self.compared(saved, scope)
            comparison = 2 * price(window, True)  # noqa: FBT003
            if comparison > (cap or comparison):
                continue
            total = comparison + price(window, False)  # noqa: FBT003
            if total <= max(ALWAYS_AFFORDABLE_BYTES, MOST_PLAIN_QUERIES * plain):
                return scope
        return Scope.RECENT_KEYS

    def comparison(self, saved: Bookmark, scope: Scope, new_columns: tuple[str, ...]) -> NewOrChanged | None:
        """None if the last run left no snapshot to compare with."""
        if saved.seen.at is None or scope is Scope.NONE:
            return None
        resent = list(self.gap(saved))
        plain = self.plain(saved)
        if saved.unfinished or (self.lookback_seconds and self.key_type.is_temporal):
            resent.append(Window(plain.lower, plain.upper, nulls=False))
        lower = lowest([self.compared(saved, scope).lower, *(window.lower for window in resent)])
        within = Window(lower, self.last_key)
        counts = (
            Snapshot(saved.seen.at, rows, window) for window, rows in saved.counts if within.covers(window)
        )
        whole_rows = scope is not Scope.RECENT_KEYS
        if whole_rows and sent_columns.were_sent(new_columns, saved.columns):
            resent.append(within)  # a NULL must overwrite the old value too
        return NewOrChanged(
            within,
            next(counts, Snapshot(saved.seen.at)),
            whole_rows,
            tuple(resent),
            new_columns if whole_rows else (),
        )

    def guarantee(self, scope: Scope, *, has_history: bool) -> str:
        if scope is Scope.NONE:
            return "keys above the bookmark"
        if scope is Scope.ALL and has_history:
            return "every insert and update"
        what = "new keys" if scope is Scope.RECENT_KEYS else "inserts and updates"
        if self.key_type.is_temporal:
            return f"{what} down to {self.late_row_days} days below the bookmark"
        if self.key_type.has_steps:
            return f"{what} down to {self.reaches[-1]:,} below the bookmark"
        return what if has_history else f"{what} from the bookmark up"
