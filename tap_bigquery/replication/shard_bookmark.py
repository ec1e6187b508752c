"""Which daily shards a run reads, and what STATE remembers of them."""

import contextlib
import datetime as dt
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tap_bigquery.errors import TapError
from tap_bigquery.replication.bookmark import FORMAT, require_known_format

SHARD_DATE = "_sdc_shard_date"


def parse_day(text: str) -> dt.date | None:
    with contextlib.suppress(ValueError):
        return dt.date.fromisoformat(text) if re.fullmatch(r"[0-9]{8}", text) else None
    return None


def spell_day(day: dt.date) -> str:
    return day.isoformat().replace("-", "")


@dataclass(frozen=True, slots=True)
class ShardBookmark:
    day: dt.date | None = None
    versions: Mapping[dt.date, str] | None = None
    """What each recent shard looked like when it was read. None in a bookmark that another tap wrote."""

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        value, saved = state.get("replication_key_value"), state.get("shards")
        # A key's value from the days when this name was a plain table says nothing about shards.
        if value is None or (
            state.get("replication_key", SHARD_DATE) != SHARD_DATE and not parse_day(str(value))
        ):
            return cls()
        if not (day := parse_day(str(value))):
            raise TapError(
                f"The bookmark {value!r:.200} is not a date written YYYYMMDD. Correct it, or remove it."
            )
        if saved is None:
            return cls(day)
        try:
            require_known_format(saved)
            return cls(day, {dt.date.fromisoformat(text): version for text, version in saved["read"].items()})
        except (KeyError, TypeError, ValueError, AttributeError):
            raise TapError(
                "The state's shards entry is damaged. Remove it to go on from the bookmark."
            ) from None

    def to_state(self) -> dict[str, Any]:
        if self.day is None:
            return {}
        read = {spell_day(day): version for day, version in sorted((self.versions or {}).items())}
        return {
            "replication_key": SHARD_DATE,
            "replication_key_value": spell_day(self.day),
            "shards": {"format": FORMAT, "read": read},
        }

    def earliest(self, start: dt.date | None, late_days: int) -> dt.date:
        """The first day that may need reading. `start` limits re-reads, but never skips past the bookmark."""
        if self.day is None:
            return start or dt.date.min
        return min(self.day, max(_days_before(self.day, late_days), start or dt.date.min))

    def adopting(self, current: Mapping[dt.date, str]) -> "ShardBookmark":
        """A bare bookmark vouches for the shards before it, but not for its own."""
        if self.day is None or self.versions is not None:
            return self
        return ShardBookmark(self.day, {day: version for day, version in current.items() if day < self.day})

    def has_read(self, day: dt.date, version: str) -> bool:
        return (self.versions or {}).get(day) == version

    def after(self, day: dt.date, version: str, late_days: int) -> "ShardBookmark":
        newest = max(day, self.day or day)
        versions = {**(self.versions or {}), day: version}
        return ShardBookmark(
            newest, {day: versions[day] for day in versions if day >= _days_before(newest, late_days)}
        )


def _days_before(day: dt.date, days: int) -> dt.date:
    return dt.date.fromordinal(max(1, day.toordinal() - days))
