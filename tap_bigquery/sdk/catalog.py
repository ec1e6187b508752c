"""Catalog entries: writing them, and reading what a user or Meltano made of them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tap_bigquery.errors import TapError

FULL_TABLE, INCREMENTAL = "FULL_TABLE", "INCREMENTAL"
Path = tuple[str, ...]


def new_entry(  # noqa: PLR0913
    name: str,
    schema: dict[str, Any],
    *,
    key_properties: Sequence[str] = (),
    replication_key: str | None = None,
    stream_metadata: dict[str, Any] | None = None,
    automatic: Sequence[str] = (),
) -> dict[str, Any]:
    """The key properties and the `automatic` columns cannot be deselected."""
    always = [["properties", column] for column in (*key_properties, *automatic)]
    method = INCREMENTAL if replication_key else FULL_TABLE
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
        **({"replication_key": replication_key} if replication_key else {}),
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
    metadata: list[_Item] = []


class _Catalog(msgspec.Struct):
    streams: list[msgspec.Raw]


def without_unselected(content: bytes) -> bytes:
    """Meltano passes every table's entry, and parsing thousands in full would take longer than a small sync."""

    def is_wanted(stream: msgspec.Raw) -> bool:
        roots = [
            item.metadata
            for item in msgspec.json.decode(stream, type=_Outline).metadata
            if not item.breadcrumb
        ]
        return not roots or _resolve(msgspec.json.decode(roots[0], type=dict), inherited=False)

    try:
        streams = msgspec.json.decode(content, type=_Catalog).streams
        return msgspec.json.encode(_Catalog(list(filter(is_wanted, streams))))
    except (msgspec.DecodeError, TypeError, RecursionError):
        return content  # the full parse copes with it, or names the fault


def selected_entries(catalog: dict[str, Any]) -> list["Entry"]:
    if not isinstance(catalog.get("streams"), list):
        raise TapError('The catalog has no "streams" list. Make one with --discover.')
    entries = []
    for raw in catalog["streams"]:
        try:
            entry = Entry(raw)
            if entry.name and (not raw.get("metadata") or _resolve(entry.root, inherited=False)):
                entry.check_metadata()
                entries.append(entry)
        except (KeyError, TypeError, AttributeError) as error:
            name = raw.get("tap_stream_id", "a stream") if isinstance(raw, dict) else "a stream"
            raise TapError(
                f"The catalog's entry for {name} is malformed ({type(error).__name__}: {error}). "
                "Make a new catalog with --discover."
            ) from error
    return entries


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
        top, root = self.raw.get("key_properties"), self.root
        return list(top or root.get("table-key-properties") or root.get("view-key-properties") or [])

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
        # Meltano adds breadcrumbs of its own with "items" in them. The shorter, discovered ones win.
        for item in sorted(self.raw.get("metadata") or [], key=lambda item: -len(item["breadcrumb"])):
            crumbs = iter(item["breadcrumb"])
            path = tuple(next(crumbs, "") for crumb in crumbs if crumb == "properties")
            fields[path] = fields.get(path, {}) | item["metadata"]
        return fields


def _resolve(metadata: dict[str, Any], *, inherited: bool) -> bool:
    if metadata.get("inclusion") in ("automatic", "unsupported"):
        return metadata["inclusion"] == "automatic"
    choices = (metadata.get("selected"), metadata.get("selected-by-default"), inherited)
    choice = next(choice for choice in choices if choice is not None)
    if not isinstance(choice, bool):
        raise TypeError(f'"selected" must be true or false, without quotes, not {choice!r}')
    return choice
