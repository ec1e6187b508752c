"""Avro container files. fastavro decodes the rows, and the file's schema says how they become columns."""

import datetime as dt
import decimal
import itertools
import math
import re
import struct
from collections.abc import Iterator
from typing import Any

import fastavro
import msgspec
import pyarrow as pa
from typing_extensions import override

from tap_bigquery.errors import TapError
from tap_bigquery.files import arrow_types, types
from tap_bigquery.files.columns import Wanted
from tap_bigquery.files.reader import (
    MOST_CELLS,
    MOST_DEPTH,
    MOST_ROW_BYTES,
    FormatReader,
    Rows,
    too_deep,
    too_large,
)
from tap_bigquery.files.unpack import Content

_BATCH_BYTES = 1 << 20
_PLAIN = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    **dict.fromkeys(("int", "long"), pa.int64()),
    **dict.fromkeys(("float", "double"), pa.float64()),
    **dict.fromkeys(("bytes", "fixed"), pa.binary()),
    **dict.fromkeys(("string", "enum"), pa.string()),
}
_LOGICAL = {
    "int date": pa.date32(),
    **dict.fromkeys(("int time-millis", "long time-micros"), pa.time64("us")),
    **dict.fromkeys(("long timestamp-millis", "long timestamp-micros"), pa.timestamp("us", "UTC")),
    **dict.fromkeys(("long local-timestamp-millis", "long local-timestamp-micros"), pa.timestamp("us")),
    "long timestamp-nanos": pa.timestamp("ns", "UTC"),
    "long local-timestamp-nanos": pa.timestamp("ns"),
    **dict.fromkeys(("string uuid", "fixed uuid"), pa.uuid()),
    "fixed duration": types.ANY,
}
_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_to_json = msgspec.json.Encoder().encode


def _duration_text(data: bytes, *_schemas: Any) -> str:
    months, days, milliseconds = struct.unpack("<III", data)
    date = f"{months}M" * bool(months) + f"{days}D" * bool(days)
    return f"P{date}" + f"T{decimal.Decimal(milliseconds) / 1000:f}S" * bool(milliseconds or not date)


# fastavro's own takes a month for thirty days.
fastavro.read.LOGICAL_READERS["fixed-duration"] = _duration_text


class AvroReader(FormatReader):
    _last: "_Schema | None" = None

    @override
    def fields(self, content: Content) -> list[pa.Field]:
        return self._open(content)[0].output_fields

    def _open(self, content: Content) -> tuple["_Schema", Any]:
        blocks = fastavro.block_reader(content.stream)
        if self._last is None or self._last.written != blocks.writer_schema:
            self._last = _Schema(content.name, blocks.writer_schema)
        return self._last, blocks

    @override
    def rows(self, content: Content, wanted: Wanted) -> Iterator[Rows]:
        schema, blocks = self._open(content)
        own = tuple(schema.types)
        names = self.selected(content, own, wanted)
        try:
            for records in _groups(content.name, blocks, max(1, MOST_CELLS // len(own))):
                if not schema.is_record:
                    records[:] = [{"value": value} for value in records]
                columns = {
                    n: _column(content.name, [row[n] for row in records], schema.types[n]) for n in names
                }
                # The nameless column keeps the row count when none is selected.
                yield self.as_rows(own, pa.record_batch(columns or {"": pa.nulls(len(records))}))
        except (OverflowError, ValueError) as error:
            # fastavro does not say which field it was decoding.
            dated = [name for name, kind in schema.types.items() if re.search(r"date32|timestamp", str(kind))]
            if dated and re.search(r"out of range|must be|too large", str(error)):
                raise TapError(
                    f"{content.name}, column {' or '.join(dated)}: a date is outside the years 1 to 9999. Mend it."
                ) from None
            raise


def _groups(name: str, blocks: Any, most_rows: int) -> Iterator[list[Any]]:
    records: list[Any] = []
    number = size = 0
    for block in blocks:
        start = 0
        for record in block:
            number, end = number + 1, block.bytes_.tell()
            if end - start > MOST_ROW_BYTES:
                raise too_large(f"{name}, row {number}")
            records.append(record)
            size, start = size + end - start, end
            if size >= _BATCH_BYTES or len(records) >= most_rows:
                yield records
                records, size = [], 0
    if records:
        yield records


class _Schema:
    """A file's schema as Arrow fields. What has no single Arrow type is JSON."""

    def __init__(self, file_name: str, written: Any) -> None:
        self._file_name, self.written = file_name, written
        self._named: dict[str, pa.Field] = {}
        root = self._field("value", written, depth=0)
        self.is_record = pa.types.is_struct(root.type) and isinstance(written, dict)
        fields = list(root.type) if self.is_record else [root]
        self.types = {field.name: field.type for field in fields}
        self.output_fields = list(map(_output_field, fields))

    def _field(self, name: str, schema: Any, depth: int) -> pa.Field:
        if depth > MOST_DEPTH:
            raise too_deep(self._file_name)
        if isinstance(schema, list):
            branches = [
                self._field(name, branch, depth)
                for branch in schema
                if branch not in ("null", {"type": "null"})
            ]
            return branches[0] if len(branches) == 1 else pa.field(name, types.ANY)
        if isinstance(schema, str):
            if schema in _PLAIN:
                return pa.field(name, _PLAIN[schema])
            # A name that is not defined yet is a record that holds itself.
            return self._named.get(schema, types.object_field(name)).with_name(name)
        field = self._complex_field(name, schema, depth)
        if schema["type"] in ("record", "error", "enum", "fixed"):
            self._named[schema["name"]] = field
        return field

    def _complex_field(self, name: str, schema: dict[str, Any], depth: int) -> pa.Field:
        kind = schema["type"]
        logical = f"{kind} {schema.get('logicalType')}"
        if kind in ("record", "error"):
            children = [self._field(child["name"], child["type"], depth + 1) for child in schema["fields"]]
            return pa.field(name, pa.struct(children)) if children else types.object_field(name)
        if kind == "array":
            return pa.field(name, pa.list_(self._field("item", schema["items"], depth + 1)))
        if kind == "map":
            self._field(name, schema["values"], depth + 1)  # it may define a name
            return types.object_field(name)
        if logical in ("bytes decimal", "fixed decimal"):
            precision, scale = schema["precision"], schema.get("scale", 0)
            # BigQuery's BIGNUMERIC declares one digit more than Arrow does, for the same 256 bits.
            fits = precision <= types.MOST_DIGITS or (precision, scale) == (77, 38)
            return pa.field(
                name, types.decimal_type(min(precision, types.MOST_DIGITS), scale) if fits else types.ANY
            )
        return pa.field(name, _LOGICAL[logical]) if logical in _LOGICAL else self._field(name, kind, depth)


def _output_field(field: pa.Field) -> pa.Field:
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_output_field, field.type)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_output_field(field.type.value_field)))
    return field if field.type == types.ANY else arrow_types.output_field(field)


def _column(name: str, values: list[Any], data_type: pa.DataType) -> pa.Array:
    if data_type == types.ANY:
        texts = [None if value is None else _to_json(_spelled(name, value, depth=1)) for value in values]
        return types.from_json_text(pa.array(texts, pa.string()))
    if isinstance(data_type, pa.UuidType):
        return pa.array([value and str(value) for value in values], pa.string())
    if pa.types.is_decimal256(data_type):
        unscaled = [None if value is None else int(value.scaleb(data_type.scale, _EXACT)) for value in values]
        words = [None if value is None else value.to_bytes(32, "little", signed=True) for value in unscaled]
        return pa.array(words, pa.binary(32)).view(data_type)
    if not pa.types.is_nested(data_type):
        return arrow_types.to_output(pa.array(values, data_type))
    nulls = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_struct(data_type):
        children = [_column(name, [row and row[f.name] for row in values], f.type) for f in data_type]
        return pa.StructArray.from_arrays(children, data_type.names, mask=nulls)
    edges = pa.array(itertools.accumulate((len(value or ()) for value in values), initial=0), pa.int32())
    items = _column(name, [item for value in values for item in value or ()], data_type.value_type)
    return pa.ListArray.from_arrays(edges, items, mask=nulls)


def _spelled(name: str, value: Any, depth: int) -> Any:
    """The value in the output's spellings, where msgspec's own differ."""
    if isinstance(value, dict | list) and depth >= MOST_DEPTH:
        raise too_deep(name)
    match value:
        case dict():
            return {key: _spelled(name, item, depth + 1) for key, item in value.items()}
        case list():
            return [_spelled(name, item, depth + 1) for item in value]
        case bytes():
            return value.hex()
        case dt.datetime():
            return value.isoformat(timespec="microseconds")
        case decimal.Decimal():
            return msgspec.Raw(f"{value:f}")
        case float() if not math.isfinite(value):
            types.warn_once(types.NON_FINITE)
    return value
