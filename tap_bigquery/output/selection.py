"""Matches a catalog entry against the columns that exist now.

The result says both what to read and what SCHEMA to announce, so the two cannot disagree.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from tap_bigquery import arrays
from tap_bigquery.errors import TapError
from tap_bigquery.output import names
from tap_bigquery.output.schema import JsonSchema, field_schema, innermost, types_of

Path = tuple[str, ...]


@dataclass
class Selection:
    """Picks a stream's fields, and notes where the catalog and the source have drifted apart."""

    is_selected: Callable[[Path], bool]
    decimals_as_text: bool
    keep_missing: bool = False
    """Send a field that the source lacks as null, in place of dropping it."""
    missing: list[str] = field(default_factory=list)
    retyped: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    _always: set[Path] = field(default_factory=set)

    def of(
        self, live: pa.Schema, declared: JsonSchema, *, always: list[str]
    ) -> tuple[list[pa.Field], dict[str, JsonSchema]]:
        """The selected fields, and their JSON Schemas by name. Those of `always` that exist are among them."""
        properties = dict(declared.get("properties") or {name: {} for name in live.names})
        for key in always:
            if name := names.find(key, properties) or names.find(key, live.names):
                properties.setdefault(name, {})
                self._always.add((name,))
        return self._narrow(live, {"properties": properties}, ())

    def warnings(self, *, of_new_columns: bool) -> list[str]:
        found = {
            "In the catalog but no longer there, so left out: {}.": self.missing,
            "Sent with their real types, not the catalog's: {}.": self.retyped,
            "Not in the catalog, so left out: {}. To add them, run `meltano run --refresh-catalog ...`, "
            "or make a new catalog with `--discover`.": self.new if of_new_columns else [],
        }
        return [text.format(", ".join(paths)) for text, paths in found.items() if paths]

    def _narrow(
        self, live: Iterable[pa.Field], declared: JsonSchema, path: Path
    ) -> tuple[list[pa.Field], dict[str, JsonSchema]]:
        """An object with no properties means all."""
        unclaimed = {column.name: column for column in live}
        wanted = declared.get("properties") or {name: {} for name in unclaimed}
        claimed = {name: unclaimed.pop(name) for name in wanted if name in unclaimed}
        fields, properties = [], {}
        for name, schema in wanted.items():
            here = (*path, name)
            if name not in claimed and (other_case := names.find(name, unclaimed)):
                claimed[name] = unclaimed.pop(other_case)
            if not (here in self._always or self.is_selected(here)):
                continue
            if name in claimed:
                narrowed = self._narrow_field(claimed[name], schema, here)
            elif self.keep_missing:
                narrowed = self._absent_field(name, schema, here)
            else:
                self.missing.append(".".join(here))
                continue
            if narrowed:
                fields.append(narrowed[0])
                properties[name] = narrowed[1]
        self.new += [".".join((*path, name)) for name in unclaimed]
        return fields, properties

    def _narrow_field(
        self, live: pa.Field, declared: JsonSchema, path: Path
    ) -> tuple[pa.Field, JsonSchema] | None:
        actual = field_schema(live, decimals_as_text=self.decimals_as_text)
        if not _allows(declared, actual):
            self.retyped.append(".".join(path))
            schema = actual
        elif "type" in declared:
            # The catalog's own schema stands, so that overrides reach the target.
            schema = _nullable(declared)
        else:
            schema = actual
        if not arrays.subfields(live):
            if not pa.types.is_null(live.type) and self._hides_part_of(declared, path):
                raise TapError(
                    f"Part of '{'.'.join(path)}' is deselected, but it is now one value that can only be sent whole. "
                    "Deselect all of it, or run discovery again with the same settings."
                )
            return live, schema
        children, properties = self._narrow(arrays.subfields(live), innermost(declared), path)
        return _object_field(live, actual, children, properties)

    def _hides_part_of(self, declared: JsonSchema, path: Path) -> bool:
        return any(
            not self.is_selected((*path, name)) or self._hides_part_of(schema, (*path, name))
            for name, schema in innermost(declared).get("properties", {}).items()
        )

    def _absent_field(
        self, name: str, declared: JsonSchema, path: Path
    ) -> tuple[pa.Field, JsonSchema] | None:
        absent = pa.field(name, pa.list_(pa.null()) if "items" in declared else pa.null())
        if not innermost(declared).get("properties"):
            return absent, _nullable({"type": "string"} | declared)
        children, properties = self._narrow([], innermost(declared), path)
        return _object_field(absent, declared, children, properties)


def _object_field(
    whole: pa.Field, schema: JsonSchema, children: list[pa.Field], properties: dict[str, JsonSchema]
) -> tuple[pa.Field, JsonSchema] | None:
    """An object with none of its fields selected is left out."""
    return (
        (arrays.with_subfields(whole, children), _with_properties(schema, properties)) if children else None
    )


def _allows(declared: JsonSchema, actual: JsonSchema) -> bool:
    """Whether every value of `actual` fits `declared`. An object's fields are compared one by one later."""
    if "type" not in declared:
        return True
    allowed = {*types_of(declared), "null"}
    if "number" in allowed:
        allowed.add("integer")
    if "items" in actual:
        return "array" in allowed and _allows(declared.get("items", {}), actual["items"])
    # Only its user knows what a string holds, so the format that the catalog gives it stands.
    is_free_text = actual["type"] == ["string", "null"] and not actual.keys() & {"format", "contentEncoding"}
    return (
        allowed.issuperset(types_of(actual))
        and (is_free_text or declared.get("format") in (None, actual.get("format")))
        and declared.get("contentEncoding") in (None, actual.get("contentEncoding"))
        and declared.get("maxLength", float("inf")) >= actual.get("maxLength", float("inf"))
    )


def _nullable(schema: JsonSchema) -> JsonSchema:
    if "items" in schema:
        schema = schema | {"items": _nullable(schema["items"])}
    if "type" in schema and "null" not in types_of(schema):
        schema = schema | {"type": [*types_of(schema), "null"]}
    return schema


def _with_properties(schema: JsonSchema, properties: dict[str, JsonSchema]) -> JsonSchema:
    if "items" in schema:
        return schema | {"items": _with_properties(schema["items"], properties)}
    return schema | {"properties": properties}


def with_announced_names(fields: list[pa.Field], properties: dict[str, JsonSchema]) -> list[pa.Field]:
    """For what `Selection.of` gave. The catalog may spell a name in another case than the source."""
    announced = []
    for live, (name, schema) in zip(fields, properties.items(), strict=True):
        children = arrays.subfields(live)
        inner = children and with_announced_names(children, innermost(schema)["properties"])
        announced.append((arrays.with_subfields(live, inner) if inner else live).with_name(name))
    return announced


def renamed(array: pa.Array, like: pa.DataType) -> pa.Array:
    """`array` with the names that its fields have in `like`."""
    if array.type == like:
        return array
    if pa.types.is_list(like):
        return arrays.list_like(array, renamed(arrays.items(array), like.value_type))
    children = [renamed(child, field.type) for child, field in zip(array.flatten(), like, strict=True)]
    return arrays.struct_like(array, children, like.names)
