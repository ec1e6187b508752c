"""Which daily shards an incremental run reads, and what STATE remembers of them."""

import contextlib
import datetime as dt
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from tap_bigquery.errors import TapError
from tap_bigquery.replication import state_entry
from tap_bigquery.replication.history import Seen, SeenTables, pack_seen, unpack_seen

SHARD_DATE = "_sdc_shard_date"
_KIND = "shards"


class _Saved(state_entry.StateEntry):
    bookmark: str | None
    seen: str
    columns: str | None
    start: dt.date | None


def parse_day(text: str) -> dt.date | None:
    with contextlib.suppress(ValueError):
        return dt.date.fromisoformat(text) if re.fullmatch(r"[0-9]{8}", text) else None
    return None


def spell_day(day: dt.date) -> str:
    return day.isoformat().replace("-", "")


@dataclass(frozen=True, slots=True)
class ShardBookmark:
    """The newest shard that has been sent, and how the recent ones were when they were."""

    day: dt.date | None = None
    seen: SeenTables | None = None
    """None in a bookmark that another tap wrote."""
    columns: str | None = None
    """None before format 2."""
    start: dt.date | None = None
    """No earlier shard has been read."""
    made_for: str | None = None

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        value = state.get("replication_key_value")
        day = parse_day(str(value))
        # A key's value from the days when this name was a plain table says nothing about shards.
        if not day and state.get("replication_key", SHARD_DATE) != SHARD_DATE:
            return cls()
        if not day and value is not None:
            raise TapError(
                f"The bookmark {value!r:.200} is not a date written YYYYMMDD. Correct it, or remove it."
            )
        if "changes" not in state:
            return cls(day, _format_1_marks(state.get("shards")) if day else None)
        saved = state_entry.read_changes(state, _KIND, _Saved)
        if saved is None or saved.bookmark != value:
            return cls(day)
        with state_entry.reading("changes"):
            return cls(day, unpack_seen(saved.seen), saved.columns, saved.start, saved.made_for)

    def to_state(self) -> dict[str, Any]:
        saved = _Saved(
            kind=_KIND,
            made_for=self.made_for or "",
            bookmark=spell_day(self.day) if self.day else None,
            seen=pack_seen(self.seen or {}),
            columns=self.columns,
            start=self.start,
        )
        changes = msgspec.to_builtins(saved)
        return {"replication_key": SHARD_DATE, "replication_key_value": saved.bookmark, "changes": changes}

    def earliest(self, start: dt.date | None, late_days: int) -> dt.date:
        """The first day that may need reading. `start` limits re-reads, but never skips past the bookmark."""
        if self.day is None:
            return start or dt.date.min
        return min(self.day, max(days_before(self.day, late_days), start or dt.date.min))

    def is_due(self, day: dt.date, start: dt.date | None, late_days: int) -> bool:
        """Also if a `start` that moved earlier has uncovered it."""
        is_in_gap = self.start is not None and (start or dt.date.min) <= day < self.start
        return is_in_gap or day >= self.earliest(start, late_days)

    def after(self, day: dt.date, seen: Seen, late_days: int, *, is_future: bool = False) -> Self:
        newest = self.day if is_future else max(day, self.day or day)
        first = days_before(newest, late_days).toordinal() if newest else 0
        tables = {**(self.seen or {}), day.toordinal(): seen}
        return replace(
            self, day=newest, seen={number: tables[number] for number in tables if number >= first}
        )


def days_before(day: dt.date, days: int) -> dt.date:
    return dt.date.fromordinal(max(1, day.toordinal() - days))


def _format_1_marks(saved: Any) -> SeenTables | None:
    if saved is None:
        return None
    with state_entry.reading("shards"):
        state_entry.require_format(saved, 1)
        return {
            dt.date.fromisoformat(day).toordinal(): Seen(mark=bytes.fromhex(mark).hex())
            for day, mark in saved["read"].items()
        }
