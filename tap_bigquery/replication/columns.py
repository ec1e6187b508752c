"""Remembers which columns a run sent, in four characters each, to tell which are new to the next."""

import base64
import hashlib
from collections.abc import Mapping


def remember(signatures: Mapping[str, str]) -> str:
    """`signatures` gives each column's name and type as text."""
    return "".join(map(_code, signatures.values()))


def added(signatures: Mapping[str, str], remembered: str | None) -> tuple[str, ...]:
    if remembered is None:
        return ()
    known = {remembered[start : start + 4] for start in range(0, len(remembered), 4)}
    return tuple(name for name, signature in signatures.items() if _code(signature) not in known)


def _code(signature: str) -> str:
    return base64.b64encode(hashlib.blake2s(signature.encode(), digest_size=3).digest()).decode()
