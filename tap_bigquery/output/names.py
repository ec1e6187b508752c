"""Matches the names that a user wrote with those of streams and columns."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable


def matches(pattern: str, stream: str) -> bool:
    return stream == pattern or fnmatch.fnmatchcase(stream, pattern)


def find(name: str, names: Collection[str]) -> str | None:
    """A column's name without regard to case, as in BigQuery. An exact match comes first."""
    if name in names:
        return name
    return next((other for other in names if other.casefold() == name.casefold()), None)


def nearly(name: str, names: Iterable[str]) -> str | None:
    """The first of `names` of which `name` looks like a mistyping."""
    return next((other for other in names if is_near(name, other)), None)


def nearly_stream(name: str, streams: Iterable[str]) -> str | None:
    """As `nearly`, where `name` may also be a bare table, or a dotted path with or without the project."""
    parts = re.split(r"[-.:/]", name)
    for stream in streams:
        dataset, _, table = stream.partition("-")
        if _letters(name) == _letters(stream) or is_near(name, table or dataset):
            return stream
        for cut in range(1, len(parts)):
            if is_near(parts[cut - 1], dataset) and is_near("-".join(parts[cut:]), table):
                return stream
    return None


def is_near(one: str, other: str) -> bool:
    """Alike but for case, punctuation and one slip of the hand. Numbered names, such as shards, differ."""
    short, long = sorted((_letters(one), _letters(other)), key=len)
    if short == long:
        return bool(short)
    if len(long) < 3 or len(long) - len(short) > 2 or re.sub(r"\d+", "0", short) == re.sub(r"\d+", "0", long):
        return False
    same = len(os.path.commonprefix([short, long]))  # noqa: RUF071
    rest, longer_rest = short[same:], long[same:]
    if len(rest) == len(longer_rest):
        return rest[1:] == longer_rest[1:] or rest[1::-1] + rest[2:] == longer_rest
    if len(rest) + 1 == len(longer_rest):
        return rest == longer_rest[1:]
    letters = iter(longer_rest)  # two letters dropped from within a long name
    return len(short) >= 8 and bool(same and rest) and all(letter in letters for letter in rest)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
