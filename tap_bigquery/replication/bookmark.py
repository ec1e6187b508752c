"""What STATE holds for a stream that replicates by a key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from tap_bigquery.errors import TapError
from tap_bigquery.replication import state_entry
from tap_bigquery.replication.digests import Digests
from tap_bigquery.replication.history import Seen, pack_seen, unpack_seen
from tap_bigquery.replication.keys import Key, KeyType
from tap_bigquery.replication.window import Window

_KIND = "key"
_JsonKey = str | int | None
_NO_END = 2**63 - 1


class _Saved(state_entry.StateEntry):
    type: KeyType
    bookmark: _JsonKey
    unfinished: bool
    seen: str
    counts: list[tuple[_JsonKey, _JsonKey, int]]
    anchor: _JsonKey
    digests: str | None
    columns: str | None
    start: _JsonKey
    staged_as: str | None
    guarantee: str


@dataclass(frozen=True, slots=True)
class Bookmark:
    """Every row whose key is at most `value` has been sent as it was in `seen`."""

    value: Key | None = None
    unfinished: bool = False
    """Whether rows above `value` may have been there and not sent."""
    seen: Seen = field(default_factory=Seen)
    counts: tuple[tuple[Window, int], ...] = ()
    """The rows that `seen` had in some windows, widest first."""
    digests: Digests | None = None
    columns: str | None = None
    """None in a bookmark from elsewhere."""
    start: Key | None = None
    """Nothing at or below this key has been read."""
    staged_as: str | None = None
    guarantee: str = ""
    made_for: str | None = None

    @classmethod
    def from_state(cls, state: Mapping[str, Any], column: str, key_type: KeyType) -> Self:
        """A bookmark on another column, or from when this one had another type, says nothing about it."""
        if str(state.get("replication_key") or column).casefold() != column.casefold():
            return cls()
        given, saved = state.get("replication_key_value"), state_entry.read_changes(state, _KIND, _Saved)
        if saved and saved.bookmark == given and saved.type is not key_type:
            return cls()
        try:
            value = None if given is None else key_type.from_json(given)
        except ValueError:
            raise TapError(
                f"The bookmark {given!r:.200} cannot be read as a {key_type}, the type of '{column}'. "
                "Correct it, or remove the stream from the state to start afresh."
            ) from None
        if "changes" not in state:
            return cls(
                value, digests=None if value is None else _format_1_counts(state.get("late_rows"), key_type)
            )
        # A bookmark that someone has moved is taken as it stands.
        if saved is None or saved.bookmark != given:
            return cls(value)

        def key(text: _JsonKey) -> Key | None:
            return None if text is None else key_type.from_json(text)

        with state_entry.reading("changes"):
            anchor = key(saved.anchor)
            return cls(
                value,
                saved.unfinished,
                unpack_seen(saved.seen)[0],
                tuple((Window(key(lower), key(upper)), rows) for lower, upper, rows in saved.counts),
                Digests.from_text(saved.digests, anchor, key_type)
                if saved.digests and anchor is not None
                else None,
                saved.columns,
                key(saved.start),
                saved.staged_as,
                saved.guarantee,
                saved.made_for,
            )

    def to_state(self, column: str, key_type: KeyType) -> dict[str, Any]:
        def text(key: Key | None) -> _JsonKey:
            return None if key is None else key_type.to_json(key)

        saved = _Saved(
            kind=_KIND,
            made_for=self.made_for or "",
            type=key_type,
            bookmark=text(self.value),
            unfinished=self.unfinished,
            seen=pack_seen({0: self.seen}),
            counts=[(text(window.lower), text(window.upper), rows) for window, rows in self.counts],
            anchor=text(self.digests.anchor) if self.digests else None,
            digests=self.digests.to_text() if self.digests else None,
            columns=self.columns,
            start=text(self.start),
            staged_as=self.staged_as,
            guarantee=self.guarantee,
        )
        changes = msgspec.json.decode(msgspec.json.encode(saved))
        return {"replication_key": column, "replication_key_value": saved.bookmark, "changes": changes}


def _format_1_counts(saved: Any, key_type: KeyType) -> Digests | None:
    """Its bands of row counts are cells without hashes."""
    if saved is None:
        return None
    with state_entry.reading("late_rows"):
        state_entry.require_format(saved, 1)
        if saved["type"] != key_type:
            return None
        anchor = key_type.from_json(saved["anchor"])
        bands = [
            (_NO_END if reach is None else int(reach), int(count))
            for reach, count in zip(saved["reaches"], saved["counts"], strict=True)
        ]
        reaches, counts = zip(*bands, strict=True)
        if list(reaches) != sorted(reaches) or not 0 <= reaches[0] <= reaches[-1] <= _NO_END:
            raise ValueError(reaches)
    return None if anchor is None else Digests(anchor, reaches, counts)
