"""Stream maps and flattening on Arrow batches.

The SDK names flattened columns and evaluates expressions. Dropping, renaming and flattening stay
columnar, and an expression sees only the columns that it names.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from singer_sdk.mapper import CustomStreamMap, SameRecordTransform

from tap_bigquery import arrays
from tap_bigquery.errors import TapError
from tap_bigquery.events import DELETED_AT, ROW_ID
from tap_bigquery.output import map_types, spelling
from tap_bigquery.output.encoding import encoder
from tap_bigquery.output.expressions import Expression
from tap_bigquery.output.map_rules import RuleReader, Rules
from tap_bigquery.output.map_settings import FILTER, KEYS, MapSettings
from tap_bigquery.output.schema import JsonSchema, types_of

Row = dict[str, Any]


def projections(
    settings: MapSettings, stream: str, schema: JsonSchema, keys: list[str], *, has_deletes: bool
) -> list["Projection"]:
    """One for each output stream that `stream` feeds."""
    outputs = settings.outputs(stream)
    all_rules = RuleReader(settings, schema["properties"], keys).read(outputs)
    return [
        Projection(settings, (stream, output.alias), rules, schema, keys, has_deletes=has_deletes)
        for output, rules in zip(outputs, all_rules, strict=True)
    ]


class Projection:
    """Makes one output stream's rows of a stream's rows. `stream_map` has its name, schema and key.

    With `has_deletes`, a row that has `_sdc_deleted_at` comes out with that, its key, and nothing else.
    """

    def __init__(  # noqa: PLR0913
        self,
        settings: MapSettings,
        stream_and_alias: tuple[str, str],
        rules: Rules,
        schema: JsonSchema,
        keys: list[str],
        *,
        has_deletes: bool,
    ) -> None:
        self._settings, self._rules, self._has_deletes = settings, rules, has_deletes
        self._stream, self.alias = stream_and_alias
        self._keys = keys if rules.keys is None else rules.keys
        columns: dict[str, JsonSchema] = schema["properties"]
        self._columns = list(columns)
        kept = [*self._keys, *[DELETED_AT] * has_deletes] if rules.drops_rest else columns
        self._copied = {name: name for name in columns if name in kept and name not in rules.columns}
        self._copied |= {name: rule.copy_of for name, rule in rules.columns.items() if rule and rule.copy_of}
        self._computed = {name: rule for name, rule in rules.columns.items() if rule and not rule.copy_of}
        self._properties = {
            name: columns[self._copied[name]]
            if name in self._copied
            else map_types.schema_of(self._computed[name], name, columns)
            for name in ([*rules.columns, *kept] if rules.drops_rest else [*columns, *rules.columns])
            if name in self._copied or name in self._computed
        }
        self.stream_map = self._announcement(schema)
        sources = set().union(*(self._sources(key, columns) for key in self._keys))
        self.key_sources = [name for name in columns if name in sources]
        """The columns behind the announced key, which a map may rename or compute."""
        if has_deletes:
            self._check_deletes_can_follow(keys)
        self.has_expressions = bool(self._computed or rules.filters)
        self.keeps_rows_whole = self._copied == {name: name for name in columns} and not (
            self.has_expressions or has_deletes or self.stream_map.flattening_enabled
        )
        self._evaluator = self._new_evaluator(self._computed)
        self._key_evaluator = self._new_evaluator(
            {name: rule for name, rule in self._computed.items() if has_deletes and name in self._keys}
        )

    @property
    def inputs(self) -> set[str]:
        """The columns without which it cannot make a row."""
        if any(rule.reads_record for rule in self._expressions):
            return set(self._columns)
        return set(self._copied.values()).union(*(rule.reads for rule in self._expressions))

    @property
    def description(self) -> list[Any]:
        """All that decides what it makes of a row."""
        rules, uses = self._rules, {name for rule in self._expressions for name in rule.uses}
        return [
            *(self.alias, self._keys, rules.drops_rest, [rule.text for rule in rules.filters]),
            {name: rules.text(name) for name in rules.columns},
            self._settings.constants_digest if uses & {"config", "fake"} else None,
            vars(self._settings.flattening) if self.stream_map.flattening_enabled else None,
        ]

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.keeps_rows_whole:
            return batch
        has_deletes = self._has_deletes and batch.column(DELETED_AT).null_count < batch.num_rows
        deleted = arrays.nulls_of(batch.column(DELETED_AT)) if has_deletes else None
        is_delete = np.full(batch.num_rows, has_deletes) if deleted is None else ~np.asarray(deleted)
        rows: list[Row] = []
        if self.has_expressions:
            results = self._evaluate(batch, is_delete.tolist())
            rows = [result for result in results if result is not None]
            if len(rows) < len(results):
                batch = batch.filter(pa.array([result is not None for result in results]))
        erase = pa.array(np.arange(batch.num_rows), mask=is_delete) if has_deletes else None
        columns: list[pa.Array] = []
        for name, schema in self._properties.items():
            if name in self._computed:
                columns += self._flatten_values(self._fitted(name, rows), schema, 0)
            else:
                column = batch.column(self._copied[name])
                survives = erase is None or name in (*self._keys, DELETED_AT)
                columns += self._flatten(column if survives else column.take(erase), 0)
        return pa.record_batch(columns, self._flat_names)

    def _announcement(self, schema: JsonSchema) -> SameRecordTransform:
        schema = schema | {"properties": self._properties}
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if self._copied.get(name) == name]
        if not self._properties:
            raise TapError(
                f"stream_maps leaves '{self.alias}' no column. To send nothing, map the stream to null."
            )
        try:
            stream_map = SameRecordTransform(self.alias, schema, self._keys, self._settings.flattening)
        except ValueError as error:
            raise TapError(f"Flattening cannot be applied: {error}. Rename one with a stream map.") from error
        self._flat_names = list(stream_map.transformed_schema["properties"])
        if absent := [key for key in self._keys if key not in self._flat_names]:
            raise TapError(
                f"The key of '{self.alias}' has '{absent[0]}', which its stream map or flattening does not send. "
                f"Keep that column, or give another key with {KEYS}."
            )
        return stream_map

    def _sources(self, name: str, columns: dict[str, JsonSchema]) -> set[str]:
        if rule := self._computed.get(name):
            return set(columns) if rule.reads_record else rule.reads
        return {self._copied[name]} if name in self._copied else set()

    def _check_deletes_can_follow(self, identity: list[str]) -> None:
        """A delete holds only the row's identity, and must find the row in the destination by that."""
        if self._rules.filters:
            raise TapError(
                f"LOG_BASED cannot apply the {FILTER} of '{self.alias}': a row that stopped passing it would stay "
                "in the destination. Filter with stream_options.custom_where_clauses."
            )
        if changed := [name for name in (DELETED_AT, ROW_ID) if self._rules.changes(name)]:
            raise TapError(f"LOG_BASED needs '{changed[0]}' as it is. Remove the stream map's rule for it.")
        uses = {name for key in self._keys if key in self._computed for name in self._computed[key].uses}
        if set(self.key_sources) != set(identity) or uses & {"fake", "rand", "randint"}:
            raise TapError(
                f"Under LOG_BASED the key of '{self.alias}' must be made of {', '.join(identity)} and nothing else, "
                "or a delete would miss its row. Set the stream's key with stream_options.primary_keys."
            )

    @property
    def _expressions(self) -> list[Expression]:
        return [*self._computed.values(), *self._rules.filters]

    def _new_evaluator(self, computed: dict[str, Expression]) -> CustomStreamMap | None:
        rules = {name: rule.text for name, rule in computed.items()}
        if self._rules.filters:
            rules[FILTER] = " and ".join(f"({rule.text})" for rule in self._rules.filters)
        if not rules:
            return None
        constants, faker = self._settings.constants, self._settings.faker
        return CustomStreamMap(
            self.alias, constants, faker, {"properties": {}}, [], rules, None, stream_name=self._stream
        )

    def _evaluate(self, batch: pa.RecordBatch, is_delete: list[bool]) -> list[Row | None]:
        whole_record = any(rule.reads_record for rule in self._expressions)
        read = {name for rule in self._expressions for name in rule.reads}
        inputs = {
            name: _python_values(batch.column(name))
            for name in batch.schema.names
            if whole_record or name in read
        }
        if not whole_record:
            inputs[""] = [None] * batch.num_rows  # the SDK takes an empty row for a filtered one
        rows = (dict(zip(inputs, values, strict=True)) for values in zip(*inputs.values(), strict=True))
        transform = self._evaluator.transform  # type: ignore[union-attr]
        try:
            return [
                self._key_of(row) if gone else transform(row)
                for row, gone in zip(rows, is_delete, strict=True)
            ]
        except Exception as error:  # noqa: BLE001
            # The error's own text can quote the very value that the map is there to mask.
            cause = type(error.__cause__ or error).__name__
            raise TapError(
                f"The stream map for '{self.alias}' failed on a row: it raised {cause}. "
                "Check that it allows for NULL, as in `md5(email) if email else None`."
            ) from None

    def _key_of(self, row: Row) -> Row:
        computed = (self._key_evaluator.transform(row) or {}) if self._key_evaluator else {}
        return {key: computed.get(key) for key in self._keys}

    def _fitted(self, name: str, rows: list[Row]) -> list[Any]:
        schema = self._properties[name]
        try:
            return [map_types.fitted(row.get(name), schema) for row in rows]
        except map_types.MisfitError as error:
            raise TapError(
                f"The stream map for '{self.alias}' gave '{name}' a value that is not the {error} that is announced. "
                "Wrap its expression in str(), int(), float() or bool()."
            ) from None

    def _opens(self, depth: int) -> bool:
        return self.stream_map.flattening_enabled and depth < self._settings.flattening.max_level

    def _flatten(self, column: pa.Array, depth: int) -> Iterator[pa.Array]:
        """In the order of the flattened schema."""
        if pa.types.is_struct(column.type) and self._opens(depth):
            for child in column.flatten():
                yield from self._flatten(child, depth + 1)
        elif not self.stream_map.flattening_enabled:
            yield column
        elif isinstance(column.type, pa.JsonType):
            yield spelling.json_as_text(column)
        else:
            yield encoder.encode_values(column) if pa.types.is_nested(column.type) else column

    def _flatten_values(self, values: list[Any], schema: JsonSchema, depth: int) -> Iterator[pa.Array]:
        if "object" in types_of(schema) and "properties" in schema and self._opens(depth):
            for name, child in schema["properties"].items():
                yield from self._flatten_values(
                    [(value or {}).get(name) for value in values], child, depth + 1
                )
            return
        texts = pa.array(
            [None if value is None else map_types.to_json(value) for value in values], pa.string()
        )
        column = pa.ExtensionArray.from_storage(pa.json_(), texts)
        becomes_text = self.stream_map.flattening_enabled and {"object", "array"} & set(types_of(schema))
        yield spelling.json_as_text(column) if becomes_text else column


def _python_values(column: pa.Array) -> list[Any]:
    if isinstance(column.type, pa.JsonType):
        return [text and msgspec.json.decode(text) for text in column.storage.to_pylist()]
    return arrays.map_leaves(column, spelling.temporal_as_text).to_pylist()
