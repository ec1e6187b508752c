"""Remembers which fields have been sent, in a few characters each, to tell which are new to the next run.

`signatures` have a line for each leaf of each column, as `bigquery/leaves.py` writes them.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping

_PATH, _TYPE = 4, 2
_NO_LONGER_SENT = "-" * _TYPE


def remember(signatures: Mapping[str, str], remembered: str | None) -> str:
    """A field that has left stays, since its values in the destination do."""
    codes = _codes(signatures).values()
    left = _paths_in(remembered) - {code[:_PATH] for code in codes}
    return "".join([*codes, *(path + _NO_LONGER_SENT for path in sorted(left))])


def added(signatures: Mapping[str, str], remembered: str | None) -> tuple[str, ...]:
    """The paths that the last run did not send, or sent as another type."""
    if remembered is None:
        return ()
    known = set(_cut(remembered, _PATH + _TYPE))
    return tuple(path for path, code in _codes(signatures).items() if code not in known)


def were_sent(paths: Iterable[str], remembered: str | None) -> bool:
    """Whether the destination may have values in one of these fields."""
    return not _paths_in(remembered).isdisjoint(map(_hash, paths))


def listed(paths: Iterable[str]) -> str:
    """Without types, for `among`."""
    return "".join(map(_hash, paths))


def among(paths: Iterable[str], listing: str) -> list[str]:
    """The paths that were `listed`, in the order that they had."""
    by_code = {_hash(path): path for path in paths}
    return [by_code[code] for code in _cut(listing, _PATH) if code in by_code]


def _paths_in(remembered: str | None) -> set[str]:
    return {code[:_PATH] for code in _cut(remembered or "", _PATH + _TYPE)}


def _codes(signatures: Mapping[str, str]) -> dict[str, str]:
    lines = (line.partition("\t") for signature in signatures.values() for line in signature.split("\n"))
    return {path: _hash(path) + _hash(path + kinds)[:_TYPE] for path, _, kinds in lines}


def _cut(text: str, size: int) -> list[str]:
    return re.findall("." * size, text)


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.blake2s(text.casefold().encode(), digest_size=3).digest()).decode()
