"""Stream maps and flattening on Arrow batches.

The SDK decides names and schemas, and evaluates expressions. Dropping, renaming and flattening stay
columnar, and an expression sees only the columns that it names.
"""

import ast
import copy
import datetime as dt
import fnmatch
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import pyarrow as pa
from singer_sdk.exceptions import MapExpressionError, StreamMapConfigError
from singer_sdk.mapper import PluginMapper, RemoveRecordTransform, StreamMap

from tap_bigquery import arrays
from tap_bigquery.errors import TapError
from tap_bigquery.output import spelling
from tap_bigquery.output.encoding import encoder
from tap_bigquery.output.schema import JsonSchema
from tap_bigquery.sdk.private import flatten_key

_REMOVED = (None, "__NULL__")
_WHOLE_RECORD = {"_", "record"}
_NOT_COLUMNS = {*_WHOLE_RECORD, "config", "fake", "__stream_name__", "__original_stream_name__"}
_to_json = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def map_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config for the SDK's mapper, with each map's removals last.

    The SDK types a renamed column as a string if the old name was removed first.
    """
    maps = copy.deepcopy(config.get("stream_maps") or {})
    for name, rules in maps.items():
        if isinstance(rules, dict):
            maps[name] = dict(sorted(rules.items(), key=lambda rule: rule[1] in _REMOVED))
    return {**config, "stream_maps": maps}


def projections(
    mapper: PluginMapper, stream: str, schema: JsonSchema, key_properties: list[str]
) -> list["Projection"]:
    """One for each output stream that `stream` feeds."""
    try:
        mapper.register_raw_stream_schema(stream, schema, key_properties)
    except (MapExpressionError, StreamMapConfigError, ValueError) as error:
        raise TapError(f"stream_maps or flattening cannot be applied: {error}") from error
    # The SDK's maps do not keep their rules, so pair them up in the order that it made them.
    rules: list[Any] = [{}]
    for pattern, definition in mapper.stream_maps_dict.items():
        copied_from = definition.get("__source__") if isinstance(definition, dict) else None
        if stream == (source := copied_from or pattern) or fnmatch.fnmatch(stream, source):
            rules = [*rules, definition] if copied_from else [definition, *rules[1:]]
    return [
        Projection(stream_map, definition, list(schema["properties"]))
        for stream_map, definition in zip(mapper.stream_maps[stream], rules, strict=True)
        if not isinstance(stream_map, RemoveRecordTransform)
    ]


class Projection:
    def __init__(self, stream_map: StreamMap, rules: dict[str, Any], columns: list[str]) -> None:
        self.stream_map = stream_map
        self._properties: dict[str, JsonSchema] = stream_map.transformed_schema["properties"]
        keys = list(stream_map.transformed_key_properties or [])
        kept = keys if "__else__" in rules else columns
        self._copied = {name: name for name in kept if name not in rules}
        self.has_expressions = "__filter__" in rules
        named = set(keys) | _names_in(rules.get("__filter__", ""))
        for name, expression in rules.items():
            if name in ("__alias__", "__else__", "__filter__", "__key_properties__", "__source__"):
                continue
            if expression in _REMOVED:
                continue
            named |= {name} | _names_in(expression)
            source = name if expression == "self" else expression
            if source.isidentifier() and source in columns and source not in _NOT_COLUMNS:
                self._copied[name] = source
            else:
                self.has_expressions = True
        self._inputs = columns if named & _WHOLE_RECORD else [name for name in columns if name in named]
        # The columns behind the announced keys, which a map may rename or compute.
        behind_keys = set(keys).union(*(_names_in(rules.get(key) or "") for key in keys))
        self.key_sources = [name for name in columns if name in behind_keys]
        self.keeps_rows_whole = not (
            self.has_expressions or stream_map.flattening_enabled or self._copied != {c: c for c in columns}
        )

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.keeps_rows_whole:
            return batch
        computed: list[dict[str, Any]] = []
        if self.has_expressions:
            results = self._evaluate(batch)
            computed = [result for result in results if result is not None]
            if len(computed) < len(results):
                batch = batch.filter(pa.array([result is not None for result in results]))
        columns = {
            flat_name: column
            for name, source in self._copied.items()
            for flat_name, column in self._flatten(name, batch.column(source), [])
        }
        return pa.record_batch(
            {
                name: columns[name] if name in columns else _json_column([row.get(name) for row in computed])
                for name in self._properties
            }
        )

    def _evaluate(self, batch: pa.RecordBatch) -> list[dict[str, Any] | None]:
        inputs = {
            name: arrays.map_leaves(batch.column(name), spelling.temporal_as_text) for name in self._inputs
        }
        whole_record = len(inputs) == batch.num_columns
        if not whole_record:
            # The SDK takes an empty result for a filtered row, and the columns left out would have filled it.
            inputs[""] = pa.nulls(batch.num_rows)
        values = [_python_values(column) for column in inputs.values()]
        transform = self.stream_map.transform
        try:
            return [transform(dict(zip(inputs, row, strict=True))) for row in zip(*values, strict=True)]
        except Exception as error:  # noqa: BLE001
            # The error's own text can quote the very value that the map is there to mask.
            cause = error if isinstance(error, MapExpressionError) else f"it raised {type(error).__name__}."
            raise TapError(
                f"The stream map for '{self.stream_map.stream_alias}' failed on a row: {cause} "
                "Check that its columns are selected and that it allows for NULL, "
                "as in `md5(email) if email else None`."
            ) from None

    def _flatten(self, name: str, column: pa.Array, parents: list[str]) -> Iterator[tuple[str, pa.Array]]:
        options = self.stream_map.flattening_options
        if not (options and self.stream_map.flattening_enabled):
            yield name, column
        elif pa.types.is_struct(column.type) and len(parents) < options.max_level:
            for child_name, child in zip(column.type.names, column.flatten(), strict=True):
                yield from self._flatten(child_name, child, [*parents, name])
        else:
            flat_name = flatten_key(name, parents, options.separator, max_key_length=options.max_key_length)
            if isinstance(column.type, pa.JsonType):
                column = spelling.json_as_text(column)
            yield flat_name, encoder.encode_values(column) if pa.types.is_nested(column.type) else column


def _names_in(expression: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}


def _python_values(column: pa.Array) -> list[Any]:
    if isinstance(column.type, pa.JsonType):
        return [text and msgspec.json.decode(text) for text in column.storage.to_pylist()]
    return column.to_pylist()


def _json_column(values: list[Any]) -> pa.Array:
    """An expression may give any type, and another on the next row."""
    texts = [
        None if value is None else _to_json(value.isoformat() if isinstance(value, dt.datetime) else value)
        for value in values
    ]
    return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))
