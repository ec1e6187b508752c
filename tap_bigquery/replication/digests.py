"""Counts and hashes of the rows just below the bookmark, to notice changes where there is no history."""

import base64
import functools
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tap_bigquery.replication.keys import Key, KeyType

CELLS = 256
HASH_BITS = 24
_INTEGER_REACH = 1_000_000


def furthest_reach(key_type: KeyType, days: int) -> int:
    if key_type.is_temporal:
        return key_type.steps_in(days * 86_400)
    return _INTEGER_REACH if key_type.has_steps else 0


@functools.cache
def reaches_to(key_type: KeyType, furthest: int) -> tuple[int, ...]:
    """Cells widen geometrically, so that a re-read is small where changes are likeliest."""
    first = key_type.steps_in(1) if key_type.is_temporal else 1
    reaches = [0]
    while reaches[-1] < furthest:
        reach = max(first, reaches[-1] + 1)
        if left := CELLS - len(reaches):
            reach = max(reach, round(reaches[-1] * (furthest / max(reaches[-1], 1)) ** (1 / left)))
        reaches.append(furthest if left <= 1 else min(reach, furthest))
    return tuple(reaches)


@dataclass(frozen=True, slots=True)
class Digests:
    """Cell `i` ends where cell `i - 1` begins, and reaches `reaches[i]` steps below the anchor.

    The first holds the anchor's own rows. Sums are used because XOR would cancel twin rows.
    """

    anchor: Key
    reaches: tuple[int, ...]
    counts: tuple[int, ...]
    sums: tuple[int, ...] | None = None
    """None in format 1, which only counted."""
    basis: str = ""
    """A fingerprint of the columns that were hashed."""

    def to_text(self) -> str:
        """Byte by byte across the cells, which puts the zeros together for the compressor."""
        cells = struct.pack(f"<{2 * len(self.counts)}Q", *self.counts, *(self.sums or ()))
        packed = zlib.compress(b"".join(cells[place::8] for place in range(8)), 9)
        return f"{self.basis}:{self.reaches[-1]}:{base64.b64encode(packed).decode()}"

    @classmethod
    def from_text(cls, text: str, anchor: Key, key_type: KeyType) -> Self:
        basis, furthest, packed = text.split(":")
        reaches = reaches_to(key_type, int(furthest))
        size = len(reaches)
        try:
            planes = zlib.decompressobj().decompress(base64.b64decode(packed), 16 * size + 1)
            numbers = struct.unpack(
                f"<{2 * size}Q", b"".join(planes[cell :: 2 * size] for cell in range(2 * size))
            )
        except (zlib.error, struct.error) as error:
            raise ValueError(text) from error
        return cls(anchor, reaches, numbers[:size], numbers[size:], basis)


def add_up(
    size: int, parts: Iterable[tuple[int | None, int, int]]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each cell's count and sum, from (cell, rows, sum of hashes). Parts outside the cells are left out."""
    counts, sums = [0] * size, [0] * size
    for cell, rows, hashes in parts:
        if cell is not None and 0 <= cell < size:
            counts[cell] += rows
            sums[cell] = (sums[cell] + hashes) % (1 << HASH_BITS)
    return tuple(counts), tuple(sums)
