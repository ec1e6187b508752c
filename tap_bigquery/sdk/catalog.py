"""Catalog entries: writing them, and reading what a user or Meltano made of them."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from tap_bigquery.errors import TapError
from tap_bigquery.output import names
from tap_bigquery.sdk.entry_form import check_form

FULL_TABLE, INCREMENTAL, LOG_BASED = "FULL_TABLE", "INCREMENTAL", "LOG_BASED"
Path = tuple[str, ...]


def new_entry(  # noqa: PLR0913
    name: str,
    schema: dict[str, Any],
    *,
    key_properties: Sequence[str] = (),
    replication_key: str | None = None,
    method: str | None = None,
    stream_metadata: dict[str, Any] | None = None,
    automatic: Sequence[str] = (),
) -> dict[str, Any]:
    """The key properties and the `automatic` columns cannot be deselected."""
    always = [["properties", column] for column in (*key_properties, *automatic)]
    method = method or (INCREMENTAL if replication_key else FULL_TABLE)
    root = {
        "inclusion": "available",
        "table-key-properties": list(key_properties),
        "forced-replication-method": method,
        **(stream_metadata or {}),
    }
    fields = [
        {
            "breadcrumb": breadcrumb,
            "metadata": {"inclusion": "automatic" if breadcrumb in always else "available"},
        }
        for breadcrumb in _breadcrumbs(schema, [])
    ]
    return {
        "tap_stream_id": name,
        "stream": name,
        "key_properties": list(key_properties),
        "replication_method": method,
        **({"replication_key": replication_key} if replication_key and method == INCREMENTAL else {}),
        "schema": schema,
        "metadata": [*fields, {"breadcrumb": [], "metadata": root}],
    }


def _breadcrumbs(schema: dict[str, Any], parent: list[str]) -> Iterator[list[str]]:
    while "items" in schema:
        schema = schema["items"]
    for name, child in schema.get("properties", {}).items():
        yield (breadcrumb := [*parent, "properties", name])
        yield from _breadcrumbs(child, breadcrumb)


class _Item(msgspec.Struct, gc=False):
    breadcrumb: list[msgspec.Raw]
    metadata: msgspec.Raw


class _Outline(msgspec.Struct, gc=False):
    tap_stream_id: str
    metadata: list[_Item] = []


class _Catalog(msgspec.Struct):
    streams: list[msgspec.Raw]


def with_unselected_outlined(content: bytes) -> bytes:
    """Meltano passes every table's entry, and parsing thousands in full would take longer than a small sync."""

    def shortened(stream: msgspec.Raw) -> Any:
        outline = msgspec.json.decode(stream, type=_Outline)
        roots = [item for item in outline.metadata if not item.breadcrumb]
        if not roots or _resolve(msgspec.json.decode(roots[0].metadata, type=dict), inherited=False):
            return stream
        return _Outline(outline.tap_stream_id, roots)

    try:
        streams = msgspec.json.decode(content, type=_Catalog).streams
        return msgspec.json.encode(_Catalog(list(map(shortened, streams))))
    except (msgspec.DecodeError, TypeError, RecursionError):
        return content  # the full parse copes with it, or names the fault


@dataclass(frozen=True)
class Catalog:
    selected: list["Entry"]
    names: Collection[str]
    """Of every stream, selected or not."""

    @classmethod
    def read(cls, catalog: dict[str, Any]) -> Self:
        if not isinstance(catalog.get("streams"), list):
            raise TapError('The catalog has no "streams" list. Make one with --discover.')
        selected = []
        every: dict[str, None] = {}
        for raw in catalog["streams"]:
            try:
                check_form(raw)
                entry = Entry(raw)
                every[entry.name] = None
                if not raw.get("metadata") or _resolve(entry.root, inherited=False):
                    entry.check_metadata()
                    selected.append(entry)
            except (msgspec.ValidationError, TypeError) as error:
                name = raw.get("tap_stream_id", "a stream") if isinstance(raw, dict) else "a stream"
                raise TapError(
                    f"The catalog's entry for {name} is malformed: {error}. Make a new catalog with --discover."
                ) from error
        return cls(selected, every)


@dataclass(frozen=True)
class Entry:
    """Editors put a choice at the top level, in the metadata or in both. This reads either."""

    raw: dict[str, Any]

    @property
    def name(self) -> str:
        return self.raw["tap_stream_id"]

    @property
    def schema(self) -> dict[str, Any]:
        return self.raw.get("schema") or {}

    @functools.cached_property
    def root(self) -> dict[str, Any]:
        return next(
            (item["metadata"] for item in self.raw.get("metadata") or [] if not item["breadcrumb"]), {}
        )

    @property
    def key_properties(self) -> list[str]:
        """Discovery writes the declared key in two places, and a user's choice may be in any one of four."""
        root = self.root
        # Only a user writes these. Meltano copies a `table-key-properties` rule to the top level.
        for chosen in (root.get("key-properties"), self.raw.get("table_key_properties")):
            if chosen is not None:
                return list(chosen)
        places = (
            root.get("view-key-properties") or None,
            root.get("table-key-properties"),
            self.raw.get("key_properties"),
        )
        keys = [list(key) for key in places if key is not None]
        return max(keys, key=lambda key: (not self._is_declared(key), len(key)), default=[])

    @property
    def has_declared_key(self) -> bool:
        return self._is_declared(self.key_properties)

    def _is_declared(self, key: list[str]) -> bool:
        """Discovery marks the declared key's columns as automatic, and no others but replication keys."""
        automatic = {
            path[0] for path, said in self._fields.items() if path and said.get("inclusion") == "automatic"
        }
        return set(key) <= automatic <= {*key, *(self.root.get("valid-replication-keys") or [])}

    @property
    def replication_key(self) -> str | None:
        top, chosen = self.raw.get("replication_key"), self.root.get("replication-key")
        # The SDK copies a sole valid key into the metadata, so there it may be nobody's choice.
        if self.root.get("valid-replication-keys") == [chosen]:
            return top or chosen
        return chosen or top or None

    @property
    def replication_method(self) -> str:
        if chosen := self.root.get("replication-method"):
            return chosen.upper()
        top, discovered = self.raw.get("replication_method"), self.root.get("forced-replication-method")
        key = self.root.get("replication-key")
        # Meltano writes a `replication-key` rule to both places and leaves the discovered method alone.
        if key and key == self.raw.get("replication_key") and top == discovered:
            return INCREMENTAL
        return (top or discovered or (INCREMENTAL if self.replication_key else FULL_TABLE)).upper()

    def is_selected(self, path: Path) -> bool:
        """For a field whose parents are selected."""
        return _resolve(self._fields.get(path, {}), inherited=True)

    def check_metadata(self) -> None:
        for path in self._fields:
            self.is_selected(path)

    @functools.cached_property
    def _fields(self) -> dict[Path, dict[str, Any]]:
        fields: dict[Path, dict[str, Any]] = {}
        other_case = []
        # Meltano adds breadcrumbs of its own with "items" in them. The shorter, discovered ones win.
        for item in sorted(self.raw.get("metadata") or [], key=lambda item: -len(item["breadcrumb"])):
            crumbs = iter(item["breadcrumb"])
            written = tuple(next(crumbs, "") for crumb in crumbs if crumb == "properties")
            if (path := _as_in_schema(written, self.schema)) != written:
                other_case.append((path, item["metadata"]))
            else:
                fields[path] = fields.get(path, {}) | item["metadata"]
        for path, metadata in other_case:
            fields[path] = fields.get(path, {}) | metadata
        return fields


def _as_in_schema(path: Path, schema: dict[str, Any]) -> Path:
    while "items" in schema:
        schema = schema["items"]
    properties = schema.get("properties", {})
    name = names.find(path[0], properties) if path else None
    return (name, *_as_in_schema(path[1:], properties[name])) if name else path


def _resolve(metadata: dict[str, Any], *, inherited: bool) -> bool:
    if metadata.get("inclusion") in ("automatic", "unsupported"):
        return metadata["inclusion"] == "automatic"
    choices = (metadata.get("selected"), metadata.get("selected-by-default"), inherited)
    choice = next(choice for choice in choices if choice is not None)
    if not isinstance(choice, bool):
        raise TypeError(f'"selected" must be true or false, without quotes, not {choice!r}')
    return choice
