"""The `changes` entry that each kind of stream keeps in STATE. docs/state.md gives the formats.

Meltano deep-merges state, so a key that a run leaves out would come back. Every key is therefore always
written, and whatever varies in number is packed into one string.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from tap_bigquery.errors import TapError

FORMAT = 2


class StateEntry(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    kind: str
    made_for: str
    """A fingerprint of the source and the settings that the state is true of."""


Saved = TypeVar("Saved", bound=StateEntry)


def read_changes(state: Mapping[str, Any], kind: str, form: type[Saved]) -> Saved | None:
    """None if there is no entry, or another kind of stream left it."""
    if (entry := state.get("changes")) is None:
        return None
    with reading("changes"):
        require_format(entry, FORMAT)
        return msgspec.convert(entry, form) if entry["kind"] == kind else None


def require_format(entry: Mapping[str, Any], known: int) -> None:
    if entry["format"] != known:
        raise TapError(
            f"The state has format {entry['format']!s:.20}, from a newer tap-bigquery. Upgrade the tap."
        )


@contextlib.contextmanager
def reading(entry: str) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, msgspec.ValidationError):
        raise TapError(f"The state's {entry} entry is damaged. Remove it to go on without it.") from None


def fingerprint(*facts: object, size: int = 6) -> str:
    return hashlib.blake2s(msgspec.json.encode(facts, enc_hook=str), digest_size=size).hexdigest()
