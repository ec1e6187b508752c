"""Arrow to JSON, a column at a time. Expects values that have been through the `Speller`."""

import collections
import functools
import json
from collections.abc import Iterable, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tap_bigquery import arrays
from tap_bigquery.output.encoding import scalars, text
from tap_bigquery.output.encoding.text import Choice, Piece, Values, fixed

_QUOTE, _NULL = fixed('"'), fixed("null")
_NUMBERS = {
    pa.from_numpy_dtype(name).id: name
    for name in ("float64", *(f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)))
}
_COMMON_TYPES = {data_type.id for data_type in (pa.string(), pa.int64(), pa.float64(), pa.bool_())}
_SHORT_ROWS = 4000
_SCAN_BYTES = 128 << 10  # with its masks, within the CPU's cache
_ESCAPES = pa.array([json.dumps(chr(code))[1:-1] for code in range(ord("\\") + 1)])


def encode_lines(batch: pa.RecordBatch, prefix: str = "", suffix: str = "\n") -> text.Layout:
    """Each row as a JSON object between `prefix` and `suffix`."""
    members = _object(batch.schema.names, batch.columns)
    return text.lay_out([fixed(prefix), *members, fixed(suffix)], batch.num_rows)


def encode_values(array: pa.Array) -> pa.StringArray:
    """Each value as JSON text. A null stays a null."""
    return arrays.with_nulls_of(array, text.join(_value(array), len(array)))


def _value(array: pa.Array) -> list[Piece]:
    data_type, nulls = array.type, array.null_count
    if nulls == len(array):
        return [_NULL]
    present = arrays.bits(array, 0) if nulls else None
    if present is not None and pa.types.is_string(data_type):
        # Cheaper than filtering, since a null's text is empty or simply never picked.
        texts = _escape(arrays.without_nulls(array))
        pick = np.arange(1, len(array) + 1, dtype=np.int32) * present - 1
        return [Choice(["null", '"'], present), Values(texts, pick), Choice(["", '"'], present)]
    if dtype := _NUMBERS.get(data_type.id):
        values = arrays.numbers(array, dtype)
        pieces: list[Piece] = [scalars.number(values if present is None else values[present])]
    else:
        dense = array if present is None else array.drop_null()
        pieces = _non_null_value(dense)
        if present is not None and pa.types.is_struct(data_type):
            pieces = [Values(text.join(pieces, len(dense)))]
    return pieces if present is None else text.spread(pieces, present, "null")


def _non_null_value(array: pa.Array) -> list[Piece]:
    data_type = array.type
    if pa.types.is_string(data_type):
        return [_QUOTE, Values(_escape(array)), _QUOTE]
    if pa.types.is_boolean(data_type):
        return [Choice(["false", "true"], arrays.bits(array, 1))]
    if pa.types.is_temporal(data_type):
        return [_QUOTE, *scalars.temporal(array), _QUOTE]
    if pa.types.is_decimal(data_type):
        return scalars.decimal(array)
    if pa.types.is_struct(data_type):
        return _object(data_type.names, array.flatten())
    if pa.types.is_list(data_type):
        return _list(array)
    if isinstance(data_type, pa.JsonType):
        return [Values(array.storage)]
    raise TypeError(f"No JSON spelling for {data_type}")


def _object(names: Iterable[str], columns: Sequence[pa.Array]) -> list[Piece]:
    pieces: list[Piece] = [fixed("{")]
    values = _values(columns)
    for index, name in enumerate(names):
        pieces += [_member_name(name, first=not index), *values[index]]
    return [*pieces, fixed("}")]


def _values(columns: Sequence[pa.Array]) -> dict[int, list[Piece]]:
    """By position. Python's cost is per array, so short columns that are alike are encoded as one."""
    groups = collections.defaultdict(list)
    for index, column in enumerate(columns):
        kind, nulls = column.type.id, column.null_count
        can_share = kind in _COMMON_TYPES and nulls < len(column) <= _SHORT_ROWS
        groups[(kind, bool(nulls)) if can_share else index].append(index)
    values = {}
    for indices in groups.values():
        if len(indices) == 1:
            values[indices[0]] = _value(columns[indices[0]])
        else:
            pieces = _value(pa.concat_arrays([columns[index] for index in indices]))
            values.update(zip(indices, text.split(pieces, len(indices)), strict=True))
    return values


@functools.cache
def _member_name(name: str, *, first: bool) -> Choice:
    return fixed(f"{'' if first else ','}{json.dumps(name)}:")


def _list(array: pa.ListArray) -> list[Piece]:
    items = arrays.items(array)
    if not len(items):
        return [fixed("[]")]
    edges = arrays.offsets(array) - arrays.offsets(array)[0]
    follows_another = np.ones(len(items) + 1, np.bool_)
    follows_another[edges] = False
    joined = text.join([Choice(["", ","], follows_another[:-1]), *_value(items)], len(items))
    # A row's items lie side by side already, so only the offsets change.
    return [
        fixed("["),
        Values(arrays.strings(arrays.offsets(joined)[edges], arrays.contents(joined))),
        fixed("]"),
    ]


def _escape(array: pa.StringArray) -> pa.StringArray:
    """Cut the text at each character that JSON forbids, and splice its escape in."""
    data = np.frombuffer(arrays.contents(array), np.uint8)
    at = _forbidden_positions(data)
    if not len(at):
        return array
    cuts = np.zeros(2 * len(at) + 2, np.int32)
    cuts[1:-1:2], cuts[2:-1:2], cuts[-1] = at, at + 1, len(data)
    picks = np.arange(len(_ESCAPES), len(_ESCAPES) + len(cuts) - 1, dtype=np.int32)
    picks[1::2] = data.take(at)
    pool = pa.concat_arrays([_ESCAPES, arrays.strings(cuts, data)])
    spliced = arrays.take(pool, picks)
    edges = arrays.offsets(array) - arrays.offsets(array)[0]
    segment = 2 * np.searchsorted(at, edges)
    return arrays.strings(arrays.offsets(spliced)[segment] + edges - cuts[segment], arrays.contents(spliced))


def _forbidden_positions(data: npt.NDArray[np.uint8]) -> npt.NDArray[np.intp]:
    found = [np.empty(0, np.intp)]
    for start in range(0, len(data), _SCAN_BYTES):
        block = data[start : start + _SCAN_BYTES]
        # Flipping one bit moves the quote next to the control characters, which saves a pass.
        forbidden = (block ^ 2) <= 0x20
        forbidden |= block == ord("\\")
        if forbidden.any():
            found.append(_true_positions(forbidden) + start)
    return np.concatenate(found)


def _true_positions(mask: arrays.Mask) -> npt.NDArray[np.intp]:
    """`nonzero` is slow on a thin mask, so it gets only the groups of eight that hold something."""
    groups = np.packbits(mask)
    kept = (groups != 0).nonzero()[0]
    bits = np.unpackbits(groups.take(kept)).view(np.bool_).nonzero()[0]
    return kept.take(bits >> 3) << 3 | bits & 7
