"""Decides, from the probe's answer, what an incremental run reads and what it may bookmark."""

import collections
import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tap_bigquery.replication import sent_columns
from tap_bigquery.replication.bookmark import Bookmark
from tap_bigquery.replication.digests import Digests, add_up
from tap_bigquery.replication.history import ALWAYS_CHANGED, Seen
from tap_bigquery.replication.keys import Key
from tap_bigquery.replication.picks import NewOrChanged, Snapshot
from tap_bigquery.replication.policy import Policy, Scope
from tap_bigquery.replication.question import Answer, Columns, Group, Question
from tap_bigquery.replication.window import Window, highest, is_below, lowest

# A cell that lost rows may hide a late one, but under updates most cells lose rows all the time.
_LEAST_SHRUNK_ROWS, _SHRUNK_ROWS_FOR_EACH_NEW = 100_000, 10


@dataclass
class Arrivals:
    """The rows that a read gave, where it is another snapshot than the probe's."""

    rows: int = 0
    by_cell: collections.Counter[int] | None = field(default_factory=collections.Counter)
    """None once rows have come whose keys the tap cannot see."""
    greatest: Key | None = None


@dataclass(frozen=True, slots=True)
class Suspects:
    """The saved cells that differ."""

    cells: frozenset[int] = frozenset()
    unchecked_rows: int = 0
    looks_rebuilt: bool = False


@dataclass(frozen=True)
class Run:
    """One incremental run between its probe and its last checkpoint."""

    policy: Policy
    saved: Bookmark
    scope: Scope
    columns: Columns
    question: Question
    answer: Answer
    has_history: bool
    """Whether every read is of the probe's instant, and the next run can look at that again."""
    has_primary_key: bool

    @property
    def null_rows(self) -> int:
        return _rows(group for group in self.answer.groups if group.greatest is None)

    @property
    def future_rows(self) -> int:
        return _rows(group for group in self.answer.groups if group.is_future)

    @property
    def plain_rows(self) -> int:
        return self.null_rows + _rows(group for group in self.answer.groups if group.is_plain)

    @property
    def greatest(self) -> Key | None:
        return highest([group.greatest for group in self.answer.groups])

    @property
    def guarantee_by_digests(self) -> str:
        """What can be said of a run that compares no snapshots."""
        if self.saved.value is None:
            return self.policy.guarantee(self.scope, has_history=self.has_history)
        has_rows = (
            self.question.saved_hashed not in (None, self.columns.keys) and not self.suspects.looks_rebuilt
        )
        is_whole = has_rows or self.columns.keys == tuple(self.columns.signatures)
        scope = (Scope.RECENT if is_whole else Scope.RECENT_KEYS) if self.question.saved else Scope.NONE
        return self.policy.guarantee(scope, has_history=False)

    def narrowed(self, comparison: NewOrChanged) -> NewOrChanged | None:
        """What the probe leaves to compare. Its digests can clear a range of keys, but not of whole rows."""
        saved, since = self.question.saved, comparison.since
        if not (self.answer.groups or self.policy.gap(self.saved)):
            return None
        if comparison.whole_rows or comparison.resent or not (saved and saved.sums and since):
            return comparison
        # No cell holds the NULL keys, and a changed one is followed by its newer versions, wherever they are.
        size = len(saved.reaches)
        if (
            self.null_rows
            or self.question.saved_hashed != self.columns.keys
            or any(g.saved_cell == size for g in self.answer.groups)
        ):
            return comparison
        counts, sums = self._saved_cells_now(size)
        differing = [c for c in range(size) if (counts[c], sums[c]) != (saved.counts[c], saved.sums[c])]
        if not differing:
            within = replace(comparison.within, lower=saved.anchor)
            return replace(comparison, within=within, since=Snapshot(since.at)) if self.plain_rows else None
        lower = highest(
            [self.policy.edge(saved.anchor, saved.reaches[differing[-1]]), comparison.within.lower]
        )
        counted = Snapshot(
            since.at, sum(saved.counts[: differing[-1] + 1]), Window(lower, saved.anchor, nulls=False)
        )
        is_whole_cell = lower != comparison.within.lower
        return replace(
            comparison,
            within=replace(comparison.within, lower=lower),
            since=counted if is_whole_cell else since,
        )

    def looks_rebuilt(self, comparison: NewOrChanged, picked_old_rows: int) -> bool:
        """Whether most old rows have been replaced. With no primary key, they could only be appended."""
        before = comparison.since and comparison.since.rows
        if self.has_primary_key or not (before and comparison.whole_rows):
            return False
        if comparison.new_columns or self.policy.gap(self.saved):
            return False
        old_rows = _rows(group for group in self.answer.groups if not group.is_new)
        return min(picked_old_rows, before + picked_old_rows - old_rows) > before / 2

    def by_digests(self) -> NewOrChanged | None:
        """What to read beyond the plain query where there is no history. None if nothing."""
        resent = [*self.policy.gap(self.saved), *self._suspect_windows()]
        new_columns = self.columns.new if self.scope in (Scope.ALL, Scope.RECENT) else ()
        if not (resent or new_columns):
            return None
        resent.append(self.policy.plain(self.saved))
        lowers = [window.lower for window in resent]
        if new_columns:
            compared = self.policy.compared(self.saved, self.scope)
            lowers.append(compared.lower)
            if sent_columns.were_sent(new_columns, self.saved.columns):
                resent.append(compared)
        return NewOrChanged(
            Window(lowest(lowers), self.policy.last_key), resent=tuple(resent), new_columns=new_columns
        )

    @functools.cached_property
    def suspects(self) -> Suspects:
        saved = self.question.saved
        if saved is None:
            return Suspects()
        size, groups = len(saved.reaches), self.answer.groups
        counts, sums = self._saved_cells_now(size)
        unread, _ = add_up(
            size, ((group.saved_cell, group.rows, 0) for group in groups if not group.is_plain)
        )
        cells = [cell for cell in range(size) if unread[cell]]
        grown = {cell for cell in cells if counts[cell] > saved.counts[cell]}
        if saved.sums is None:
            return Suspects(frozenset(grown))
        altered = {
            cell
            for cell in cells
            if self.question.saved_hashed is not None
            and counts[cell] == saved.counts[cell]
            and sums[cell] != saved.sums[cell]
        }
        looks_rebuilt = (
            not self.has_primary_key
            and self.question.saved_hashed != self.columns.keys
            and sum(unread[cell] for cell in altered) > sum(unread) / 2
        )
        picked = grown if looks_rebuilt else grown | altered
        room, unchecked = max(_LEAST_SHRUNK_ROWS, _SHRUNK_ROWS_FOR_EACH_NEW * self.plain_rows), 0
        for cell in (cell for cell in cells if counts[cell] < saved.counts[cell]):
            if (room := room - unread[cell]) >= 0:
                picked.add(cell)
            else:
                unchecked += unread[cell]
        return Suspects(frozenset(picked), unchecked, looks_rebuilt)

    @property
    def rows_by_digests(self) -> int:
        return _rows(self._groups_read)

    @functools.cached_property
    def cell_ends(self) -> list[Key]:
        """The greatest key of each new cell, and of what lies below them, as far down as there are keys."""
        watermark, policy = self.answer.watermark, self.policy
        if watermark is None:
            return []
        if policy.key_type.has_steps:
            edges = [policy.edge(watermark, reach) for reach in policy.reaches]
        else:
            edges = [self._greatest_below(watermark) for _ in policy.reaches]
        return [watermark, *(edge for edge in edges if edge is not None)]

    def checkpoint(self, completed: Key, arrivals: Arrivals) -> Bookmark | None:
        """What may be saved once every row up to `completed` is out. None if the saved state must stand.

        Changes at or below the bookmark sort first, and only after them may the new instant be saved.
        """
        watermark = self.answer.watermark
        if watermark is None or is_below(completed, self.saved.value):
            return None
        value = lowest([completed, watermark])
        short = {cell for cell in self._short_cells(arrivals) if not is_below(value, self.cell_ends[cell])}
        return replace(self._bookmark(value, short), unfinished=True)

    def finished(self, arrivals: Arrivals, mark: str) -> Bookmark | None:
        """None if rows that the probe counted went missing, and no cell would notice their return."""
        value, short = self.answer.watermark, self._short_cells(arrivals)
        is_short = not self.has_history and arrivals.rows < self.rows_by_digests
        if is_short and (arrivals.by_cell is None or len(self.policy.reaches) in short):
            return None
        if short and is_below(arrivals.greatest, value):
            value = highest([arrivals.greatest, self.saved.value])
        bookmark = self._bookmark(value, short)
        is_settled = not (short or is_short or self.policy.lookback_seconds)
        return replace(
            bookmark,
            unfinished=self.policy.last_key is not None,
            seen=replace(bookmark.seen, mark=mark if is_settled else ALWAYS_CHANGED),
        )

    def _bookmark(self, value: Key | None, short: set[int]) -> Bookmark:
        policy, saved, watermark = self.policy, self.saved, self.answer.watermark
        digests, size = None, len(policy.reaches)
        if watermark is not None and size:
            # A cell whose rows did not all arrive is saved as empty, so that the next run reads it.
            parts = ((g.cell, g.rows, g.hashes) for g in self.answer.groups if g.cell not in short)
            digests = Digests(
                watermark, policy.reaches, *add_up(size, parts), self.columns.basis(self.question.hashed)
            )
        return Bookmark(
            value,
            seen=Seen(self.answer.now if self.has_history else None),
            counts=self._counts() if self.has_history else (),
            digests=digests,
            columns=sent_columns.remember(self.columns.signatures, saved.columns),
            start=policy.floor if saved.columns is None else lowest([policy.floor, saved.start]),
        )

    def _counts(self) -> tuple[tuple[Window, int], ...]:
        """For whichever scope the next run can afford."""
        probed, watermark, size = self.question.window, self.answer.watermark, len(self.policy.reaches)
        counts = [(probed, _rows(self.answer.groups))]
        edge = None if watermark is None else self.policy.edge(watermark, self.policy.reaches[-1])
        if is_below(probed.lower, edge):
            counts.append(
                (Window(edge, probed.upper), _rows(g for g in self.answer.groups if g.cell != size))
            )
        return tuple(counts)

    def _short_cells(self, arrivals: Arrivals) -> set[int]:
        if self.has_history or arrivals.by_cell is None:
            return set()
        expected: collections.Counter[int] = collections.Counter()
        for group in self._groups_read:
            if group.cell is not None and group.cell >= 0:
                expected[group.cell] += group.rows
        return set(expected - arrivals.by_cell)

    @functools.cached_property
    def _groups_read(self) -> list[Group]:
        return [
            group
            for group in self.answer.groups
            if group.is_plain or group.greatest is None or group.saved_cell in self.suspects.cells
        ]

    def _saved_cells_now(self, size: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return add_up(
            size, ((group.saved_cell, group.rows, group.saved_hashes) for group in self.answer.groups)
        )

    def _suspect_windows(self) -> list[Window]:
        """One for each run of neighbouring cells."""
        saved, policy = self.question.saved, self.policy
        if saved is None or not self.suspects.cells:
            return []
        if not policy.key_type.has_steps:
            return [Window(self._greatest_below(saved.anchor), saved.anchor, nulls=False)]
        windows: list[Window] = []
        for cell in sorted(self.suspects.cells):
            lower = highest([policy.edge(saved.anchor, saved.reaches[cell]), self.question.window.lower])
            upper = policy.edge(saved.anchor, saved.reaches[cell - 1]) if cell else saved.anchor
            if cell - 1 in self.suspects.cells:
                upper = windows.pop().upper
            windows.append(Window(lower, upper, nulls=False))
        return windows

    def _greatest_below(self, key: Key) -> Key | None:
        return highest([group.greatest for group in self.answer.groups if is_below(group.greatest, key)])


def _rows(groups: Iterable[Group]) -> int:
    return sum(group.rows for group in groups)
