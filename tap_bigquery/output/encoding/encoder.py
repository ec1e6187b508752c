"""Arrow to JSON, a column at a time. Expects values that have been through the `Speller`."""

import collections
import functools
import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tap_bigquery import arrays
from tap_bigquery.output.encoding import scalars, text
from tap_bigquery.output.encoding.escaping import escape
from tap_bigquery.output.encoding.text import Choice, Piece, Values, fixed

_QUOTE, _NULL = fixed('"'), fixed("null")
_NUMBERS = {
    pa.from_numpy_dtype(name).id: name
    for name in ("float64", *(f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)))
}
_COMMON_TYPES = {data_type.id for data_type in (pa.string(), pa.int64(), pa.float64(), pa.bool_())}
_SHORT_ROWS = 4000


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
        texts = escape(arrays.without_nulls(array))
        own = np.arange(len(array), dtype=np.int32) if texts.pick is None else texts.pick
        pick = (own + 1) * present - 1
        return [Choice(["null", '"'], present), Values(texts.array, pick), Choice(["", '"'], present)]
    if dtype := _NUMBERS.get(data_type.id):
        values = arrays.numbers(array, dtype)
        pieces: list[Piece] = [scalars.number(values if present is None else values[present])]
    else:
        dense = array if present is None else _only(array, present)
        pieces = _non_null_value(dense)
        if present is not None and pa.types.is_struct(data_type):
            pieces = [Values(text.join(pieces, len(dense)))]
    return pieces if present is None else text.spread(pieces, present, "null")


def _only(array: pa.Array, kept: arrays.Mask) -> pa.Array:
    """Arrow's filter copies the items of every list, though the lists in a null struct have none to drop."""
    data_type = array.type
    if pa.types.is_struct(data_type) and any(field.type.num_fields for field in data_type):
        children = [_only(array.field(index), kept) for index in range(data_type.num_fields)]
        nulls = ~arrays.bits(array, 0)[kept] if array.null_count else None
        return pa.StructArray.from_arrays(
            children, data_type.names, mask=None if nulls is None else pa.array(nulls)
        )
    if pa.types.is_list(data_type) and not array.null_count:
        edges = arrays.offsets(array)
        if not np.diff(edges)[~kept].any():
            return pa.ListArray.from_arrays(np.append(edges[:-1][kept], edges[-1]), array.values)
    return array.filter(kept)


def _non_null_value(array: pa.Array) -> list[Piece]:
    data_type = array.type
    if pa.types.is_string(data_type):
        return [_QUOTE, escape(array), _QUOTE]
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
    if (dtype := _NUMBERS.get(items.type.id)) and not items.null_count:
        filled = edges[1:] > edges[:-1]
        runs = scalars.number_runs(arrays.numbers(items, dtype), edges[1:][filled])
        return [fixed("["), *text.spread([runs], filled), fixed("]")]
    follows_another = np.ones(len(items) + 1, np.bool_)
    follows_another[edges] = False
    joined = text.join([Choice(["", ","], follows_another[:-1]), *_value(items)], len(items))
    # A row's items lie side by side already, so only the offsets change.
    return [
        fixed("["),
        Values(arrays.strings(arrays.offsets(joined)[edges], arrays.contents(joined))),
        fixed("]"),
    ]
