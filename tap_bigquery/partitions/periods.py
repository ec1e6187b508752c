"""From the dates that a user writes to the ids of partitions."""

import contextlib
import datetime as dt
import logging
import re
from dataclasses import dataclass
from typing import Self

from tap_bigquery.errors import TapError

logger = logging.getLogger(__name__)

_ID_LENGTHS = {"YEAR": 4, "MONTH": 6, "DAY": 8, "HOUR": 10}
_DATE = re.compile(r"\d{4}(-\d\d(-\d\d([T ]\d\d)?)?)?|\d{4}(\d\d){1,3}", re.ASCII)
# A project's daily quota of extract jobs, and of load jobs.
_MOST_PARTITIONS = 100_000


def first_hour(partition: str) -> dt.datetime:
    digits = partition + "0000010100"[len(partition) :]
    return dt.datetime(int(digits[:4]), int(digits[4:6]), int(digits[6:8]), int(digits[8:]), tzinfo=dt.UTC)


def last_hour(partition: str) -> dt.datetime:
    first = first_hour(partition)
    if len(partition) == _ID_LENGTHS["HOUR"]:
        return first
    if len(partition) == _ID_LENGTHS["DAY"]:
        return first.replace(hour=23)
    if len(partition) == _ID_LENGTHS["YEAR"] or first.month == 12:
        return first.replace(month=12, day=31, hour=23)
    return first.replace(month=first.month + 1) - dt.timedelta(hours=1)


def is_partition(name: str) -> bool:
    with contextlib.suppress(TapError):
        return _parse("", name) == name
    return False


def unit_of(partition: str) -> str:
    return next(unit for unit, length in _ID_LENGTHS.items() if length == len(partition))


def _partition_at(hour: dt.datetime, unit: str) -> str:
    return f"{hour.year:04}{hour:%m%d%H}"[: _ID_LENGTHS[unit]]


def _parse(option: str, text: str) -> str:
    if _DATE.fullmatch(text):
        partition = re.sub(r"\D", "", text)
        with contextlib.suppress(ValueError):
            first_hour(partition)
            return partition
    raise TapError(
        f"{option} has '{text[:40]}', which is not a date. Write 2024-01-31, or 2024-01-31T09, 2024-01 or 2024."
    )


@dataclass(frozen=True, slots=True)
class Period:
    """Both hours are included."""

    first: dt.datetime
    last: dt.datetime
    only: frozenset[str] | None = None

    @classmethod
    def parse(cls, start: str, end: str, only: str | None) -> Self:
        first, last = first_hour(_parse("--start", start)), last_hour(_parse("--end", end))
        if first > last:
            raise TapError(f"--start ({start}) is after --end ({end}). Swap them.")
        if only is None:
            return cls(first, last)
        return cls(first, last, frozenset(_parse("--only", text.strip()) for text in only.split(",")))

    def partitions(self, unit: str) -> list[str]:
        found = [_partition_at(self.first, unit)]
        while (end := last_hour(found[-1])) < self.last:
            if len(found) == _MOST_PARTITIONS:
                raise TapError(
                    f"The dates span more than {_MOST_PARTITIONS:,} partitions, which is BigQuery's quota of "
                    "jobs for a day. Narrow --start and --end."
                )
            found.append(_partition_at(end + dt.timedelta(hours=1), unit))
        if (first_hour(found[0]), end) != (self.first, self.last):
            logger.warning(
                "Each partition is a whole %s, so the dates widen to %s through %s.",
                unit.lower(),
                found[0],
                found[-1],
            )
        if self.only is None:
            return found
        if strays := sorted(self.only.difference(found)):
            raise TapError(
                f"--only has {strays[0]}, which is not a partition in the range. "
                f"Choose from {found[0]} through {found[-1]}."
            )
        return sorted(self.only)
