"""Builds one line of text per row out of pieces, with no Python work per row.

Every piece is a choice among strings, so a whole batch is one `take` from a pool of all of them.
That is faster than Arrow's element-wise join, and quotes that depend on a null cost nothing extra.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tap_bigquery import arrays

MOST_OPTIONS = 64
_PICKS_PER_PART, _VALUE_BYTES_PER_PART = 120_000, 1 << 20
_ABSENT = {text: pa.array([text]) for text in ("", "null")}


@dataclass(frozen=True, slots=True)
class Choice:
    """One of a few fixed strings for each row."""

    options: Sequence[str]
    pick: arrays.Indices | arrays.Mask | int = 0


@dataclass(frozen=True, slots=True)
class Values:
    """A string of `array` for each row: the row's own, or the one that `pick` names. -1 names `absent`."""

    array: pa.StringArray
    pick: arrays.Indices | None = None
    absent: str = ""


Piece = Choice | Values


def fixed(text: str) -> Choice:
    return Choice([text])


def spans(data: bytes, starts: npt.ArrayLike, ends: npt.NDArray[np.integer]) -> Values:
    """A stretch of `data` for each row, without a copy. The gaps are strings too, but are never picked."""
    edges = np.empty(2 * len(ends), np.int32)
    edges[0::2], edges[1::2] = starts, ends
    return Values(arrays.strings(edges, data), np.arange(0, len(edges), 2, dtype=np.int32))


def only_where(where: arrays.Mask, text: str) -> Choice:
    return Choice(["", text], where) if where.any() else fixed("")


def spread(pieces: Iterable[Piece], present: arrays.Mask, absent: str = "") -> list[Piece]:
    """Stretch pieces made for the `present` rows over all rows. The other rows get `absent`."""
    rows = present.nonzero()[0]
    stretched: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, Choice) and isinstance(piece.pick, int):
            stretched.append(Choice([absent, *piece.options], present))
        else:
            pick = np.full(len(present), -1, np.int32)
            pick[rows] = np.arange(len(rows), dtype=np.int32) if piece.pick is None else piece.pick
            stretched.append(
                Choice([absent, *piece.options], pick + 1)
                if isinstance(piece, Choice)
                else Values(piece.array, pick, absent)
            )
        absent = ""
    return stretched


def split(pieces: Iterable[Piece], count: int) -> Iterator[list[Piece]]:
    """The pieces for each of `count` equal runs of rows."""
    runs: list[Sequence[Piece]] = []
    for piece in pieces:
        if isinstance(piece, Values):
            pick = np.arange(len(piece.array), dtype=np.int32) if piece.pick is None else piece.pick
            runs.append([Values(piece.array, run, piece.absent) for run in pick.reshape(count, -1)])
        elif isinstance(piece.pick, int):
            runs.append([piece] * count)
        else:
            runs.append([Choice(piece.options, run) for run in piece.pick.reshape(count, -1)])
    return map(list, zip(*runs, strict=True))


@dataclass(frozen=True, slots=True)
class Layout:
    """Rows of text that are not yet copied into place. `picks[slot, row]` is an index into `pool`."""

    pool: pa.StringArray
    picks: arrays.Indices

    def parts(self) -> Iterator[pa.StringArray]:
        """The rows, few enough at a time that they are still in the CPU's cache when they are written."""
        slots, rows = self.picks.shape
        count = max(rows * slots / _PICKS_PER_PART, self.pool.nbytes / _VALUE_BYTES_PER_PART, 1)
        step = max(1, math.ceil(rows / count))
        return (self.render(start, start + step) for start in range(0, rows, step))

    def render(self, start: int = 0, stop: int | None = None) -> pa.StringArray:
        taken = arrays.take(self.pool, self.picks[:, start:stop].T.ravel())
        return arrays.strings(arrays.offsets(taken)[:: len(self.picks)], arrays.contents(taken))


def join(pieces: Iterable[Piece], rows: int) -> pa.StringArray:
    return lay_out(pieces, rows).render()


def lay_out(pieces: Iterable[Piece], rows: int) -> Layout:
    slots = _merge_choices(pieces)
    options = [option for slot in slots if isinstance(slot, Choice) for option in slot.options]
    pool = [pa.array(options, pa.string())]
    picks = np.empty((len(slots), rows), np.int32)
    own_row = np.arange(rows, dtype=np.int32)
    next_option, next_value = 0, len(options)
    starts: dict[tuple[int, str], int] = {}  # slots that were split share their array
    for slot, out in zip(slots, picks, strict=True):
        if isinstance(slot, Choice):
            np.add(slot.pick, np.int32(next_option), out=out)
            next_option += len(slot.options)
        else:
            if (key := (id(slot.array), slot.absent)) not in starts:
                starts[key] = next_value + 1
                pool += [_ABSENT[slot.absent], slot.array]
                next_value += 1 + len(slot.array)
            np.add(own_row if slot.pick is None else slot.pick, starts[key], out=out)
    return Layout(pa.concat_arrays(pool), picks)


def _merge_choices(pieces: Iterable[Piece]) -> list[Piece]:
    """Each slot costs time on every row, so neighbouring choices become one."""
    slots: list[Piece] = []
    for piece in pieces:
        last = slots[-1] if slots else None
        if (
            isinstance(piece, Choice)
            and isinstance(last, Choice)
            and len(last.options) * len(piece.options) <= MOST_OPTIONS
        ):
            options = [left + right for left, right in itertools.product(last.options, piece.options)]
            if len(piece.options) == 1:
                pick = last.pick
            elif len(last.options) == 1:
                pick = piece.pick
            else:
                pick = last.pick * np.int32(len(piece.options)) + piece.pick  # type: ignore[assignment]
            slots[-1] = Choice(options, pick)
        else:
            slots.append(piece)
    return slots
