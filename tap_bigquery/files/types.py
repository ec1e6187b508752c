"""One schema for files whose columns differ, and each file's batches brought to it."""

import json
import logging
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery import arrays
from tap_bigquery.output import spelling
from tap_bigquery.output.encoding import encoder
from tap_bigquery.output.schema import field_schema

logger = logging.getLogger(__name__)

ANY = pa.json_()
MOST_DIGITS = 76
NON_FINITE = "NaN and infinite values are sent as null."
_warned: set[str] = set()


def described(name: str, data_type: pa.DataType, **keywords: Any) -> pa.Field:
    """A field whose JSON Schema says more than its Arrow type can."""
    return pa.field(name, data_type, metadata={"json_schema": json.dumps(keywords)})


def object_field(name: str) -> pa.Field:
    return described(name, ANY, type=["object", "null"])


ENVELOPE = object_field("record")


def decimal_type(precision: int, scale: int) -> pa.DataType:
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def merge_fields(*groups: Iterable[pa.Field]) -> list[pa.Field]:
    """Every name once, with a type that holds all of its values."""
    merged: dict[str, pa.Field] = {}
    for group in groups:
        for field in group:
            merged[field.name] = _merge(merged[field.name], field) if field.name in merged else field
    return list(merged.values())


def _merge(one: pa.Field, other: pa.Field) -> pa.Field:
    both = (one.type, other.type)
    if pa.null() in both:
        return other if pa.types.is_null(one.type) else one
    if all(map(pa.types.is_struct, both)):
        return one.with_type(pa.struct(merge_fields(*both)))
    if all(map(pa.types.is_list, both)):
        return one.with_type(pa.list_(_merge(one.type.value_field, other.type.value_field)))
    if one.type == other.type:
        return one if one.metadata == other.metadata else one.remove_metadata()
    if all(pa.types.is_integer(kind) or pa.types.is_decimal(kind) for kind in both):
        whole = max(kind.precision - kind.scale if pa.types.is_decimal(kind) else 20 for kind in both)
        scale = max(getattr(kind, "scale", 0) for kind in both)
        if whole + scale <= MOST_DIGITS:
            return pa.field(one.name, decimal_type(whole + scale, scale))
    if all(pa.types.is_temporal(kind) or pa.types.is_string(kind) for kind in both):
        formats = {field_schema(field, decimals_as_text=False).get("format") for field in (one, other)}
        return described(one.name, pa.string(), **({"format": formats.pop()} if len(formats) == 1 else {}))
    return pa.field(one.name, ANY)


def widened(array: pa.Array | None, target: pa.DataType, rows: int) -> pa.Array:
    """`array` as the type that its own was merged into. None is a column that the file lacks."""
    if array is not None and array.type == target:
        return array
    if array is None or array.null_count == rows or pa.types.is_null(target):
        return pa.nulls(rows, target)
    if target == ANY:
        return to_json(array)
    if array.type == ANY:
        return spelling.json_as_text(array)
    if pa.types.is_struct(target):
        children = dict(zip(array.type.names, array.flatten(), strict=True))
        parts = [widened(children.get(field.name), field.type, rows) for field in target]
        return arrays.struct_like(array, parts, target.names)
    if pa.types.is_list(target):
        items = array.flatten()
        return arrays.list_like(array, widened(items, target.value_type, len(items)))
    return spelling.temporal_as_text(array).cast(target)


def from_json_text(texts: pa.Array) -> pa.Array:
    return pa.ExtensionArray.from_storage(ANY, texts)


def to_json(array: pa.Array) -> pa.Array:
    """Each value as a record would spell it."""
    speller = spelling.Speller(decimals_as_text=False)
    spelled = speller(array)
    if speller.non_finite_count:
        warn_once(NON_FINITE)
    return from_json_text(encoder.encode_values(spelled))


def as_json_strings(texts: pa.Array) -> pa.Array:
    """JSON strings stay as they are, and any other JSON value becomes a string of its text."""
    is_string = pc.starts_with(texts, '"')
    return pc.if_else(is_string, texts, encoder.encode_values(texts)) if is_string.false_count else texts


def enveloped(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([to_json(batch.to_struct_array())], [ENVELOPE.name])


def warn_once(problem: str, where: str = "Inside untyped values") -> None:
    """Names only the first place, since thousands of files may share a problem."""
    if problem not in _warned:
        _warned.add(problem)
        logger.warning("%s: %s", where, problem)
