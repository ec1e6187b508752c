"""Splits JSON objects into columns of their members' text, so that no number is ever parsed."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery import arrays
from tap_bigquery.files import types
from tap_bigquery.files.reader import MOST_CELLS

MOST_KEYS = 10_000

_as_dict = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode_lines = msgspec.json.Encoder().encode_lines
_NUMBER = pa.decimal256(types.MOST_DIGITS, 38)
_PATTERNS = {
    pa.bool_(): "^(true|false)$",
    pa.int64(): r"^-?\d{1,19}$",
    _NUMBER: r"^-?\d{1,38}(\.\d{1,38})?$|^-?\d(\.\d{1,18})?[eE][-+]?[01]?\d$",
}


class KeysError(Exception):
    """The objects cannot be columns."""


class Members:
    """Remembers the keys met so far. Objects with no other key take a faster decoder, made for those."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.keys = dict.fromkeys(keys)

    def rows_at_once(self) -> int:
        return max(1, MOST_CELLS // max(20, len(self.keys)))

    def learn(self, objects: Sequence[bytes]) -> None:
        try:
            collections.deque(map(_decoder(tuple(self.keys)), objects), maxlen=0)
        except msgspec.ValidationError:
            self._add_keys(map(_as_dict, objects))

    def cells(self, objects: Sequence[bytes]) -> Iterator[tuple[int, list[Any]]]:
        """In parts: a count of rows, and their values for all the `keys`, which the call adds to."""
        try:
            rows = map(msgspec.structs.astuple, map(_decoder(tuple(self.keys)), objects))
            return iter([(len(objects), list(itertools.chain.from_iterable(rows)))])
        except msgspec.ValidationError:
            decoded = list(map(_as_dict, objects))
        self._add_keys(decoded)
        parts = _in_parts(self, decoded)
        return ((len(part), [cell for row in part for cell in map(row.get, self.keys)]) for part in parts)

    def _add_keys(self, objects: Iterable[dict[str, Any]]) -> None:
        self.keys |= dict.fromkeys(itertools.chain.from_iterable(objects))
        if len(self.keys) > MOST_KEYS:
            raise KeysError(f"there are over {MOST_KEYS:,} different keys")


def as_columns(keys: Sequence[str], cells: list[Any]) -> dict[str, pa.Array]:
    data = np.frombuffer(_encode_lines(cells), np.uint8)
    # The values and the line breaks between them, taken in turn.
    edges = np.zeros(2 * len(cells) + 1, np.int32)
    edges[1::2] = np.flatnonzero(data == ord("\n"))
    edges[2::2] = edges[1::2] + 1
    pieces, is_null = arrays.strings(edges, data), data[edges[:-1:2]] == ord("n")
    picks = np.arange(0, 2 * len(cells), 2, dtype=np.int32)
    return {
        key: pieces.take(pa.array(picks[at :: len(keys)], mask=is_null[at :: len(keys)]))
        for at, key in enumerate(keys)
    }


@functools.lru_cache(maxsize=128)
def _decoder(keys: tuple[str, ...]) -> Callable[[bytes], Any]:
    if any(re.search(r'["\\\x00-\x1f]', key) for key in keys):
        return _refuse  # msgspec cannot name a field so
    fields = [(f"f{at}", msgspec.Raw, msgspec.field(default=None, name=key)) for at, key in enumerate(keys)]
    return msgspec.json.Decoder(msgspec.defstruct("Row", fields, forbid_unknown_fields=True, gc=False)).decode


def _refuse(_: bytes) -> Any:
    raise msgspec.ValidationError


def observed_fields(members: Members, objects: Sequence[bytes], depth: int) -> list[pa.Field]:
    """The narrowest types that hold the values exactly, with objects as structs for `depth` more levels."""
    members.learn(objects)
    fields: list[pa.Field] = []
    for columns in _columns(members, objects):
        observed = [pa.field(key, _observed_type(texts.drop_null(), depth)) for key, texts in columns.items()]
        fields = types.merge_fields(fields, observed)
    return fields


def _observed_type(texts: pa.Array, depth: int) -> pa.DataType:
    if not len(texts):
        return pa.null()
    if depth and _all_match(texts, r"^\{"):
        return pa.struct(observed_fields(Members(), _as_bytes(texts), depth - 1))
    return next((kind for kind in _PATTERNS if _cast(texts, kind) is not None), types.ANY)


def typed(texts: pa.Array, field: pa.Field) -> pa.Array:
    """JSON text as the type that `observed_fields` gave it."""
    if field.type in (types.ANY, pa.string()):  # text is a folder's column
        return types.from_json_text(texts)
    if texts.null_count == len(texts) or pa.types.is_null(field.type):
        return pa.nulls(len(texts), field.type)
    if pa.types.is_struct(field.type) and _all_match(texts, r"^\{"):
        parts = list(_columns(Members(field.type.names), _as_bytes(texts.fill_null("{}"))))
        children = [
            typed(pa.concat_arrays(part[child.name] for part in parts), child) for child in field.type
        ]
        return arrays.struct_like(texts, children, field.type.names)
    if (values := _cast(texts, field.type)) is None:
        raise KeysError(f"a value of {field.name!r} is not of the type that the sampled rows have")
    return values


def _cast(texts: pa.Array, data_type: pa.DataType) -> pa.Array | None:
    # Arrow alone would take 1 for true, and a decimal of too many digits for another number.
    if data_type not in _PATTERNS or not _all_match(texts, _PATTERNS[data_type]):
        return None
    try:
        return texts.cast(data_type)
    except pa.ArrowInvalid:
        return None


def _in_parts(members: Members, rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
    step = members.rows_at_once()
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _columns(members: Members, objects: Sequence[bytes]) -> Iterator[dict[str, pa.Array]]:
    for part in _in_parts(members, objects):
        for _, cells in members.cells(part):
            yield as_columns(list(members.keys), cells)


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return not any(pc.match_substring_regex(part, pattern).false_count for part in (texts[:1], texts))


def _as_bytes(texts: pa.Array) -> list[bytes]:
    return texts.cast(pa.binary()).to_pylist()
