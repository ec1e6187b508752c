"""Remembers which fields have been sent, in six characters each, to tell which columns are new to the next run."""

import base64
import hashlib
import re
from collections.abc import Mapping

_HALF = 3
_NO_LONGER_SENT = "-" * _HALF


def remember(signatures: Mapping[str, str], remembered: str | None) -> str:
    """`signatures` has a line for each value in a column. A column that has left stays, since its values do."""
    codes = [code for name in signatures for code in _codes(name, signatures[name])]
    left = _columns(remembered) - {_column(name) for name in signatures}
    return "".join([*codes, *(column + _NO_LONGER_SENT for column in sorted(left))])


def added(signatures: Mapping[str, str], remembered: str | None) -> tuple[str, ...]:
    if remembered is None:
        return ()
    known = set(re.findall("." * 2 * _HALF, remembered))
    return tuple(name for name in signatures if not known.issuperset(_codes(name, signatures[name])))


def were_sent(names: tuple[str, ...], remembered: str | None) -> bool:
    """Whether the destination may have values in one of these columns."""
    return not _columns(remembered).isdisjoint(map(_column, names))


def _columns(remembered: str | None) -> set[str]:
    return {code[:_HALF] for code in re.findall("." * 2 * _HALF, remembered or "")}


def _codes(name: str, signature: str) -> list[str]:
    return [_column(name) + _hash(line) for line in signature.split("\n")]


def _column(name: str) -> str:
    return _hash(name.casefold())


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.blake2s(text.encode(), digest_size=3).digest()).decode()[:_HALF]
