"""BigQuery's types as Arrow types. Every route delivers exactly these."""

import functools
import json
from collections.abc import Iterable
from typing import Any

import msgspec
import pyarrow as pa

from tap_bigquery import arrays

_STANDARD_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
_SCALARS = {
    "INT64": pa.int64(),
    "FLOAT64": pa.float64(),
    "NUMERIC": pa.decimal128(38, 9),
    "BIGNUMERIC": pa.decimal256(76, 38),
    "BOOL": pa.bool_(),
    "BYTES": pa.binary(),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
    "DATETIME": pa.timestamp("us"),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
}


def arrow_schema(resources: Iterable[dict[str, Any]]) -> pa.Schema:
    """From the `fields` of a table's or a query's schema, as the REST API gives them."""
    return _shared_schema(msgspec.json.encode(list(resources)))


@functools.lru_cache(maxsize=32)
def _shared_schema(resources: bytes) -> pa.Schema:
    """Years of daily shards have a handful of schemas between them, each of some 200 KB."""
    return pa.schema(map(_arrow_field, msgspec.json.decode(resources)))


def annotated_like(resources: list[dict[str, Any]], others: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """`resources`, with the descriptions that their namesakes among `others` have, at any depth."""
    namesakes = {other["name"].casefold(): other for other in others}
    annotated = []
    for resource in resources:
        other = namesakes.get(resource["name"].casefold(), {})
        inner = annotated_like(resource.get("fields", []), other.get("fields", []))
        annotated.append(resource | {"description": other.get("description"), "fields": inner})
    return annotated


def bigquery_type(field: pa.Field) -> str:
    """The standard name of the field's type, or of its items' if it is repeated."""
    return field.metadata[b"bigquery_type"].decode()


def has_collation(field: pa.Field) -> bool:
    return b"collation" in field.metadata


def field_paths(wanted: Iterable[pa.Field], available: Iterable[pa.Field]) -> list[str]:
    """The shortest list of dotted paths that selects `wanted`."""
    whole = {field.name: field for field in available}
    paths = []
    for field in wanted:
        if field.type == whole[field.name].type or bigquery_type(field) != "STRUCT":
            paths.append(field.name)
        else:
            inner = field_paths(arrays.subfields(field), arrays.subfields(whole[field.name]))
            paths += [f"{field.name}.{path}" for path in inner]
    return paths


def _arrow_field(resource: dict[str, Any]) -> pa.Field:
    name = resource["type"].upper()
    name = _STANDARD_NAMES.get(name, name)
    keywords: dict[str, Any] = {}
    if name == "STRUCT":
        data_type = pa.struct(map(_arrow_field, resource.get("fields", [])))
    elif name == "RANGE":
        element = resource["rangeElementType"]["type"]
        data_type = pa.struct([_arrow_field({"name": end, "type": element}) for end in ("start", "end")])
    else:
        # STRING, JSON, GEOGRAPHY and INTERVAL are text, as is the REST form of any type yet to come.
        data_type = _SCALARS.get(name, pa.string())
    if name == "INTERVAL":
        keywords["format"] = "duration"
    if name == "STRING" and resource.get("maxLength"):
        keywords["maxLength"] = int(resource["maxLength"])
    if resource.get("description"):
        keywords["description"] = resource["description"]
    metadata = {"bigquery_type": name}
    if keywords:
        metadata["json_schema"] = json.dumps(keywords)
    if resource.get("collation"):
        metadata["collation"] = resource["collation"]
    repeated = resource.get("mode") == "REPEATED"
    return pa.field(resource["name"], pa.list_(data_type) if repeated else data_type, metadata=metadata)
