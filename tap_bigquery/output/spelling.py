"""Values that must change before any output, or a stream map, can have them."""

import threading

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery import arrays
from tap_bigquery.output.encoding import scalars, text
from tap_bigquery.output.encoding.text import Values
from tap_bigquery.output.schema import JsonSchema, kind_of

# A look-up is twice as fast as `hexlify`, and lets other threads run.
_HEX_PAIRS = pa.array(np.frombuffer(bytes(range(256)).hex().encode(), np.uint16))

_JSON_SCALARS = {"integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_(), "string": pa.string()}


class Speller:
    """Rewrites the values that no output can carry as they are. Dates and numbers keep their types."""

    def __init__(self, *, decimals_as_text: bool) -> None:
        self.non_finite_count = 0
        self._decimals_as_text = decimals_as_text
        self._lock = threading.Lock()

    def __call__(self, array: pa.Array) -> pa.Array:
        return arrays.map_leaves(array, self._spell)

    def _spell(self, array: pa.Array) -> pa.Array:
        if not len(array):
            becomes_text = pa.types.is_binary(array.type) or (
                pa.types.is_decimal(array.type) and self._decimals_as_text
            )
            return array.cast(pa.string()) if becomes_text else array
        if pa.types.is_floating(array.type) and not np.isfinite(arrays.numbers(array, np.float64)).all():
            finite = pc.is_finite(array)
            with self._lock:
                self.non_finite_count += finite.false_count
            return pc.if_else(finite, array, None)
        if pa.types.is_binary(array.type):
            edges = arrays.offsets(array)
            pairs = arrays.take(_HEX_PAIRS, np.frombuffer(arrays.contents(array), np.uint8))
            return arrays.with_nulls_of(array, arrays.strings((edges - edges[0]) * 2, pairs.buffers()[1]))
        if pa.types.is_decimal(array.type) and self._decimals_as_text:
            sign, digits, _ = scalars.decimal_digits(array)
            return arrays.with_nulls_of(
                array, text.join([sign, Values(digits.array.fill_null(""))], len(array))
            )
        return array


def temporal_as_text(array: pa.Array) -> pa.Array:
    """What a stream map's expression sees: the same text as the record."""
    if not pa.types.is_temporal(array.type):
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.string())
    pieces = text.spread(scalars.temporal(array.drop_null()), array.is_valid().to_numpy(zero_copy_only=False))
    return arrays.with_nulls_of(array, text.join(pieces, len(array)))


def json_as_text(array: pa.Array) -> pa.StringArray:
    """For a column that must be a string: a JSON string loses its quotes, any other value keeps its JSON."""
    texts = array.storage.to_pylist()
    return pa.array([msgspec.json.decode(t) if t and t[0] == '"' else t for t in texts], pa.string())


def json_as_declared(array: pa.Array, schema: JsonSchema) -> pa.Array:
    """Free-form JSON as the one type that `schema` declares, so that every batch has the same."""
    if kind_of(schema) is None:
        return array.storage
    declared = _arrow_type(schema)
    if declared in (None, pa.string()):
        return json_as_text(array)
    if not pa.types.is_nested(declared):
        return array.storage.cast(declared)
    return pa.array([each and msgspec.json.decode(each) for each in array.storage.to_pylist()], declared)


def _arrow_type(schema: JsonSchema) -> pa.DataType | None:
    """None if any part of it is left open."""
    kind = kind_of(schema)
    if kind == "array":
        item = _arrow_type(schema.get("items", {}))
        return None if item is None else pa.list_(item)
    if kind == "object":
        members = {name: _arrow_type(member) for name, member in schema.get("properties", {}).items()}
        return pa.struct(members) if members and None not in members.values() else None
    return _JSON_SCALARS.get(kind or "")
