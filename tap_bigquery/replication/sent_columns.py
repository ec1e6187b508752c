"""Remembers which fields a run sent, in four characters each, to tell which columns are new to the next."""

import base64
import hashlib
from collections.abc import Mapping


def remember(signatures: Mapping[str, str]) -> str:
    """`signatures` has a line for each value in a column."""
    return "".join(_code(line) for signature in signatures.values() for line in signature.split("\n"))


def added(signatures: Mapping[str, str], remembered: str | None) -> tuple[str, ...]:
    if remembered is None:
        return ()
    known = {remembered[start : start + 4] for start in range(0, len(remembered), 4)}
    return tuple(
        name for name, signature in signatures.items() if set(map(_code, signature.split("\n"))) - known
    )


def _code(signature: str) -> str:
    return base64.b64encode(hashlib.blake2s(signature.encode(), digest_size=3).digest()).decode()
