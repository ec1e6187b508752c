"""Ranges of a key. A lower bound is always exclusive, and None where there is none."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tap_bigquery.replication.keys import Key


@dataclass(frozen=True, slots=True)
class Window:
    """The rows with `lower < key <= upper`, and those with a NULL key if `nulls`."""

    lower: Key | None = None
    upper: Key | None = None
    nulls: bool = True

    def holds(self, key: Key) -> bool:
        return is_below(self.lower, key) and (self.upper is None or not is_below(self.upper, key))

    def covers(self, other: "Window") -> bool:
        ends_inside = self.upper is None or (
            other.upper is not None and not is_below(self.upper, other.upper)
        )
        return ends_inside and not is_below(other.lower, self.lower)

    def after(self, key: Key) -> "Window":
        """What is left once everything up to `key` is done. NULL keys sort first."""
        return replace(self, lower=key, nulls=False)

    def split(self, cuts: Iterable[Key]) -> list["Window"]:
        inner = sorted({cut for cut in cuts if self.holds(cut) and cut != self.upper})
        edges = itertools.pairwise([self.lower, *inner, self.upper])
        return [Window(lower, upper, self.nulls and not index) for index, (lower, upper) in enumerate(edges)]


EVERY_ROW = Window()


def is_below(low: Key | None, high: Key | None) -> bool:
    """None is below every key."""
    return high is not None and (low is None or low < high)  # type: ignore[operator]


def lowest(bounds: list[Key | None]) -> Key | None:
    return None if None in bounds else min(bounds)  # type: ignore[type-var]


def highest(bounds: list[Key | None]) -> Key | None:
    return max((bound for bound in bounds if bound is not None), default=None)
