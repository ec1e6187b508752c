"""What STATE holds for a LOG_BASED stream, and what a run must send to make the copy exact again."""

import functools
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec

from tap_bigquery.replication import state_entry
from tap_bigquery.replication.history import Description, Seen, SeenTables, pack_seen, unpack_seen
from tap_bigquery.replication.picks import Difference, Snapshot

_KIND = "copy"
_RESHAPES = "reshapes "
# Each lost attempt costs one more scan, so past this a fresh copy is cheaper.
MOST_LOST_ATTEMPTS = 3


class _Saved(state_entry.StateEntry):
    version: int
    journal: str
    attempts: int
    seen: str
    staged_as: str | None
    is_active: bool
    rows_of: str
    columns: str | None


@dataclass(frozen=True, slots=True)
class Attempt:
    """A run's note that it is about to send rows, made where the loss of its STATE cannot erase it."""

    seen: SeenTables | None = None
    """None for a fresh copy, and for a note that cannot be read."""
    reshapes: bool = False
    """Whether its columns or maps were not those of the state."""

    def to_text(self) -> str:
        return "fresh copy" if self.seen is None else _RESHAPES * self.reshapes + pack_seen(self.seen)

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            return cls(unpack_seen(text.removeprefix(_RESHAPES)), text.startswith(_RESHAPES))
        except (ValueError, LookupError):
            return cls()


@dataclass(frozen=True, slots=True)
class Form:
    """Fingerprints of whatever shapes a stream's rows."""

    made_for: str
    rows_of: str = ""
    """The part of `made_for` that says which rows there are, and how they are told apart."""
    columns: str | None = None
    """The selected fields of shards. A table's are part of `made_for`."""


@dataclass(frozen=True, slots=True)
class Copy:
    """The destination equals the source as `seen`, unless an attempt after `attempts` has sent more."""

    version: int
    form: Form
    seen: SeenTables
    journal: str = field(default_factory=lambda: secrets.token_hex(8))
    attempts: int = 0
    staged_as: str | None = None
    is_active: bool = True
    """Whether ACTIVATE_VERSION has been sent for this version."""

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self | None:
        if (saved := state_entry.read_changes(state, _KIND, _Saved)) is None:
            return None
        with state_entry.reading("changes"):
            seen = unpack_seen(saved.seen)
        return cls(
            saved.version,
            Form(saved.made_for, saved.rows_of, saved.columns),
            seen,
            saved.journal,
            saved.attempts,
            saved.staged_as,
            saved.is_active,
        )

    def to_state(self) -> dict[str, Any]:
        saved = _Saved(
            kind=_KIND,
            made_for=self.form.made_for,
            version=self.version,
            journal=self.journal,
            attempts=self.attempts,
            seen=pack_seen(self.seen),
            staged_as=self.staged_as,
            is_active=self.is_active,
            rows_of=self.form.rows_of,
            columns=self.form.columns,
        )
        return {"changes": msgspec.to_builtins(saved)}

    def attempt_id(self, later_by: int) -> str:
        return f"tap_bigquery_attempt_{state_entry.fingerprint(self.journal, size=12)}_{self.attempts + later_by}"

    def lost_attempts(self, find: Callable[[str], Attempt | None]) -> tuple[Attempt, ...]:
        """Those made from this state or from one that followed it, up to one more than can be mended."""
        lost: list[Attempt] = []
        while len(lost) <= MOST_LOST_ATTEMPTS and (attempt := find(self.attempt_id(len(lost) + 1))):
            lost.append(attempt)
        return tuple(lost)


def disowned(state: Mapping[str, Any]) -> dict[str, Any] | None:
    """For a run that sends rows by another method: the state, changed to force a fresh copy. None if it has no copy."""
    entry = state.get("changes")
    if isinstance(entry, dict) and entry.get("kind") == _KIND:
        return {**state, "changes": entry | {"made_for": ""}}
    return None


@dataclass(frozen=True)
class Update:
    """One LOG_BASED run that goes on from a saved copy.

    A target can hold rows whose STATE was never saved. Each of its rows is then as in one of several
    snapshots, so the present is compared with all of them at once.
    """

    saved: Copy
    lost: tuple[Attempt, ...]
    tables: Mapping[int, Description]
    reshaped: frozenset[int] = frozenset()
    """The tables that now have other columns or maps."""

    @functools.cached_property
    def resent(self) -> frozenset[int]:
        """The tables of which the destination may have any row in another form than today's."""
        return self.reshaped.union(*(attempt.seen or () for attempt in self.lost if attempt.reshapes))

    def why_afresh(self, *, fits: bool) -> str | None:
        if not fits:
            return "its source, method, columns, key, filter or maps have changed"
        if len(self.lost) > MOST_LOST_ATTEMPTS:
            return f"the state of more than {MOST_LOST_ATTEMPTS} runs in a row was not saved"
        if any(attempt.seen is None for attempt in self.lost):
            return "an earlier run sent rows that this state does not know of"
        return None

    @property
    def due(self) -> list[int]:
        seen = self.saved.seen
        current = {n for n, table in self.tables.items() if n in seen and seen[n].is_current(table)}
        return [number for number in self.tables if number in self.resent or number not in current]

    def difference(self, number: int) -> Difference | None:
        """None if the table has been sent, but there is no history of how it was then."""
        snapshots_sent = [self.saved.seen, *(attempt.seen or {} for attempt in self.lost)]
        earlier = [tables[number] for tables in snapshots_sent if number in tables]
        if any(seen.at is None for seen in earlier):
            return None
        snapshots = {seen.at: Snapshot(seen.at, seen.rows) for seen in earlier if seen.at}
        return Difference(
            tuple(snapshots.values()), every_row=number not in self.saved.seen or number in self.resent
        )

    def after(self, compared: SeenTables, *, has_sent: bool) -> Copy:
        # Unchanged shards move to one instant, which keeps STATE short.
        earliest = min((table.at for table in self.tables.values() if table.at), default=None)
        tables = {number: replace(table, at=earliest) for number, table in self.tables.items()}
        # A shard that has gone keeps its rows in the destination, and no history if it comes back.
        seen = {
            number: seen.still(tables[number]) if number in tables else Seen(mark=None)
            for number, seen in self.saved.seen.items()
        }
        attempts = self.saved.attempts + len(self.lost) + has_sent
        return replace(self.saved, seen={**seen, **compared}, attempts=attempts)
