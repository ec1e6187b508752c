"""Realistic traffic on a table, for the model tests."""

import collections
import datetime as dt
from decimal import Decimal
from typing import Any, NamedTuple

from tap_bigquery.replication.keys import KeyType

# How long after its key a row commits, in seconds. Below zero the key is in the future.
_LAGS = [0, 0, 0, 0, 1e-6, 1, 30, 3_000, 90_000, 500_000, 604_800, 900_000, 9_000_000, -3_600, -(10**9)]
KINDS = ("upserts", "versions", "keyless")


class Row(NamedTuple):
    id: int
    key: Any
    value: int
    extra: int | None = None
    """A column that is added on the way."""


class Table:
    """With `upserts` an id has one row, with `versions` one for each key, and with `keyless` any number."""

    def __init__(self, rng, kind, key_type, now):
        self.rng, self.kind, self.key_type, self.now = rng, kind, key_type, now
        self.rows, self.has_extra = [], False
        self._earlier, self._ids = [[]], 0

    @property
    def contents(self):
        return collections.Counter(self.rows)

    def change(self, times=None):
        moves = [self._insert] * 6 + [self._update] * 4 + [self._edit, self._delete, self._rekey, self._rare]
        for _ in range(self.rng.choice([0, 1, 3, 10]) if times is None else times):
            (self.rng.choice(moves) if self.rows else self._insert)()
        self._earlier.append(list(self.rows))

    def _insert(self):
        if self.kind == "keyless" and self.rows and self.rng.random() < 0.3:
            self.rows.append(self.rng.choice(self.rows))
        else:
            self._ids += 1
            self.rows.append(Row(self._ids, self._key(), 0))

    def _update(self):
        """The key moves too, as `updated_at` does."""
        old = self.rng.choice(self.rows)
        new = old._replace(key=self._key(), value=self.rng.randrange(10**6))
        if self.kind != "versions":
            self.rows.remove(old)
        if self.kind != "versions" or all(row[:2] != new[:2] for row in self.rows):
            self.rows.append(new)

    def _edit(self):
        place = self.rng.randrange(len(self.rows))
        self.rows[place] = self.rows[place]._replace(value=self.rng.randrange(10**6))

    def _delete(self):
        self.rows.remove(self.rng.choice(self.rows))

    def _rekey(self):
        place, self._ids = self.rng.randrange(len(self.rows)), self._ids + 1
        self.rows[place] = self.rows[place]._replace(id=self._ids)

    def _rare(self):
        match self.rng.choice(["undo", "undo", "rebuild", "column"]):
            case "undo":
                self.rows = list(self.rng.choice(self._earlier[-3:]))
            case "rebuild":
                self.rows = [row._replace(value=row.value + 1) for row in self.rows]
            case "column":
                self.has_extra = True
                self.rows = [row._replace(extra=self.rng.choice([None, 1])) for row in self.rows]

    def _key(self):
        choice = self.rng.random()
        if choice < 0.05:
            return None
        if choice < 0.2 and (known := [row.key for row in self.rows if row.key is not None]):
            return self.rng.choice([self.rng.choice(known), max(known)])
        moment = self.now - dt.timedelta(seconds=self.rng.choice(_LAGS))
        number = int(moment.timestamp())
        return {
            KeyType.TIMESTAMP: moment,
            KeyType.DATETIME: moment.replace(tzinfo=None),
            KeyType.DATE: moment.date(),
            KeyType.INT64: number,
            KeyType.STRING: f"k{number}",
        }.get(self.key_type, Decimal(number) / 4)


def newest(rows):
    """Of each id. A NULL key is the oldest."""
    return {row.id: row for row in sorted(rows, key=by_key)}


def by_key(row):
    return (row.key is not None, row.key)
