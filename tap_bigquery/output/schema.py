"""JSON Schema for Arrow fields.

A source adds keywords that the Arrow type cannot tell, such as a description, as JSON in the field's
metadata under `json_schema`.
"""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

JsonSchema = dict[str, Any]

_VALUE_KEYWORDS = ("format", "maxLength")
_ANY_TYPE = ["string", "number", "boolean", "object", "array"]


def object_schema(fields: Iterable[pa.Field], *, decimals_as_text: bool) -> JsonSchema:
    properties = {field.name: field_schema(field, decimals_as_text=decimals_as_text) for field in fields}
    return {"type": "object", "properties": properties}


def field_schema(field: pa.Field, *, decimals_as_text: bool) -> JsonSchema:
    """Every field is nullable, even a REQUIRED one: a column's mode can be relaxed at any time."""
    keywords = json.loads((field.metadata or {}).get(b"json_schema", b"{}"))
    if pa.types.is_list(field.type):
        items = field_schema(field.type.value_field, decimals_as_text=decimals_as_text)
        items |= {name: keywords.pop(name) for name in _VALUE_KEYWORDS if name in keywords}
        schema = {"type": "array", "items": items}
    elif pa.types.is_struct(field.type):
        schema = object_schema(field.type, decimals_as_text=decimals_as_text)
    elif pa.types.is_decimal(field.type) and decimals_as_text:
        schema = {"type": "string", "format": "x-singer.decimal"}
    else:
        schema = _scalar_schema(field.type)
    return {**schema, "type": [*types_of(schema), "null"], **keywords}


def types_of(schema: JsonSchema) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def kind_of(schema: JsonSchema | None) -> str | None:
    """The one type besides null, if there is just one."""
    kinds = [kind for kind in types_of(schema or {}) if kind != "null"]
    return kinds[0] if len(kinds) == 1 else None


def innermost(schema: JsonSchema) -> JsonSchema:
    """Looking through arrays."""
    return innermost(schema["items"]) if "items" in schema else schema


def _scalar_schema(data_type: pa.DataType) -> JsonSchema:
    schemas: list[tuple[Any, JsonSchema]] = [
        (pa.types.is_string, {"type": "string"}),
        (pa.types.is_int64, {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}),
        (pa.types.is_integer, {"type": "integer"}),
        (pa.types.is_floating, {"type": "number"}),
        (pa.types.is_decimal, {"type": "number"}),
        (pa.types.is_boolean, {"type": "boolean"}),
        (pa.types.is_timestamp, {"type": "string", "format": "date-time"}),
        (pa.types.is_date, {"type": "string", "format": "date"}),
        (pa.types.is_time, {"type": "string", "format": "time"}),
        (pa.types.is_binary, {"type": "string", "contentEncoding": "base16"}),
        (pa.types.is_null, {"type": "string"}),
    ]
    if isinstance(data_type, pa.JsonType):
        return {"type": _ANY_TYPE}
    return next(schema for matches, schema in schemas if matches(data_type))
