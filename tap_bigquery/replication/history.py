"""What a run saw of a table, and whether the table has changed since.

BigQuery keeps days of every table's history, so the instant of a run is enough to look at the same rows again.
"""

import datetime as dt
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

# Metadata can trail a write. An instant this far behind a description is safely before any write that it missed.
SETTLING = dt.timedelta(hours=1)
ALWAYS_CHANGED = ""
_MOST_MARKS = 32
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)


@dataclass(frozen=True, slots=True)
class Description:
    """A table's metadata, as far as it tells of change."""

    mark: str = ALWAYS_CHANGED
    """Differs whenever the rows or the settings may."""
    modified: dt.datetime | None = None
    at: dt.datetime | None = None


@dataclass(frozen=True, slots=True)
class Seen:
    """A table as the destination has it."""

    at: dt.datetime | None = None
    """None if there is no history to look it up in."""
    rows: int | None = None
    mark: str | None = ALWAYS_CHANGED
    """None if STATE had no room for it."""

    def is_current(self, table: Description) -> bool:
        if table.mark == ALWAYS_CHANGED:
            return False
        if self.mark is None:
            return bool(self.at and table.modified and table.modified < self.at - SETTLING)
        return self.mark == table.mark

    def still(self, table: Description) -> "Seen":
        """For an unchanged table, whose instant must keep up with the history."""
        at = max(self.at, table.at - SETTLING) if self.at and table.at else self.at
        return replace(self, at=at, mark=table.mark)


SeenTables = Mapping[int, Seen]
"""By a shard's day, as an ordinal. A lone table is number 0."""


def pack_seen(tables: SeenTables) -> str:
    """`instant=ranges;...|number:mark:rows;...`, so that years of shards take a line."""
    by_instant: dict[dt.datetime | None, list[int]] = {}
    for number, seen in sorted(tables.items()):
        by_instant.setdefault(seen.at, []).append(number)
    instants = (
        f"{(at - _EPOCH) // _MICROSECOND if at else ''}={_ranges(numbers)}"
        for at, numbers in by_instant.items()
    )
    # A later shard is likelier to change. Without its mark, a shard is judged by its modification time.
    marked = [number for number in sorted(tables, reverse=True) if tables[number].mark is not None]
    details = (
        f"{number}:{tables[number].mark}:{'' if tables[number].rows is None else tables[number].rows}"
        for place, number in enumerate(marked)
        if place < _MOST_MARKS or tables[number].at is None
    )
    return f"{';'.join(instants)}|{';'.join(details)}"


def unpack_seen(text: str) -> dict[int, Seen]:
    instants, details = (filter(None, part.split(";")) for part in text.split("|"))
    tables: dict[int, Seen] = {}
    for instant, ranges in (group.split("=") for group in instants):
        seen = Seen(_EPOCH + int(instant) * _MICROSECOND if instant else None, mark=None)
        for first, _, last in (span.partition("-") for span in ranges.split(",")):
            if int(last or first) > dt.date.max.toordinal():
                raise ValueError(last)
            tables |= dict.fromkeys(range(int(first), int(last or first) + 1), seen)
    for number, mark, rows in (detail.split(":") for detail in details):
        tables[int(number)] = Seen(tables[int(number)].at, int(rows) if rows else None, mark)
    return tables


def _ranges(numbers: Iterable[int]) -> str:
    runs = (
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
