"""The `stream_maps` setting: which of its entries apply to which stream, and under what name.

The SDK lets the last matching entry replace the others, and passes over a mistyped name. Here every
matching entry applies, and a near miss is an error, because either would send what was meant to be hidden.
"""

import functools
import hashlib
import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import simpleeval  # type: ignore[import-untyped]
from singer_sdk.exceptions import ConfigValidationError
from singer_sdk.mapper import PluginMapper

from tap_bigquery.errors import TapError
from tap_bigquery.output import expressions, names

REMOVED = (None, "__NULL__")
OPTIONS = ALIAS, ELSE, FILTER, KEYS, SOURCE = (
    *("__alias__", "__else__", "__filter__"),
    *("__key_properties__", "__source__"),
)


def refuse_near_miss(setting: str, name: str, selected: Collection[str], catalog: Collection[str]) -> None:
    if name not in catalog and not set(name) & set("*?[") and (meant := names.nearly_stream(name, selected)):
        raise TapError(f"{setting} has '{name}', which is no stream's name. Did you mean '{meant}'?")


@dataclass(frozen=True)
class MapEntry:
    """One member of `stream_maps`."""

    key: str
    rules: dict[str, Any] | None
    """None removes the stream."""

    @property
    def is_copy(self) -> bool:
        return SOURCE in (self.rules or {})

    @property
    def pattern(self) -> str:
        return (self.rules or {}).get(SOURCE, self.key)

    def where(self, rule: str) -> str:
        return f"'{rule}' under '{self.key}' in stream_maps"

    def alias(self, stream: str) -> str | None:
        if (text := (self.rules or {}).get(ALIAS)) is None:
            return (stream if self.key == self.pattern else self.key) if self.is_copy else None
        try:
            alias = simpleeval.EvalWithCompoundTypes(names={"__stream_name__": stream}).eval(text)
        except Exception:  # noqa: BLE001
            alias = None
        if isinstance(alias, str) and alias:
            return alias
        if "__stream_name__" in text or not text:
            raise TapError(f"{self.where(ALIAS)} gives no name for the stream {stream}.")
        return text  # a plain name


@dataclass(frozen=True)
class Output:
    """A stream as the target sees it, and the entries that shape it."""

    alias: str
    entries: list[MapEntry]
    is_copy: bool = False


class MapSettings:
    """The settings for maps and flattening, checked against the names in the catalog.

    `selected` has the catalog's columns for each stream of the run; `catalog` names the unselected too.
    """

    def __init__(
        self, config: Mapping[str, Any], selected: Mapping[str, Collection[str]], catalog: Collection[str]
    ) -> None:
        given = dict(config.get("stream_maps") or {})
        self.constants, self.faker = config.get("stream_map_config") or {}, config.get("faker_config") or {}
        self._selected, self._drops_rest = selected, ELSE in given
        self._columns: dict[str, set[str]] = {}
        if given.pop(ELSE, None) not in REMOVED:
            raise TapError(f"'{ELSE}' in stream_maps can only be null.")
        for key, rules in given.items():
            for name in rules if isinstance(rules, dict) and key not in catalog else ():
                # Meltano makes `crm.users` into `users` inside `crm`.
                if isinstance(rules[name], dict) or any(s.startswith(f"{key}-") for s in selected):
                    refuse_near_miss("stream_maps", f"{key}.{name}", selected, catalog)
        self._entries = [_checked_entry(key, rules) for key, rules in given.items()]
        try:
            self.flattening = PluginMapper(
                {**config, "stream_maps": {}}, logging.getLogger()
            ).flattening_options
        except ConfigValidationError as error:
            raise TapError(f"Invalid settings: {'; '.join(error.errors)}.") from error
        aliases = {output.alias: stream for stream in selected for output in self.outputs(stream)}
        for entry in self._entries:
            if entry.pattern in aliases and entry.pattern not in catalog:
                raise TapError(
                    f"stream_maps has '{entry.pattern}', which is a name that a map gives. "
                    f"Maps take the stream's own name, '{aliases[entry.pattern]}'."
                )
            refuse_near_miss("stream_maps", entry.pattern, selected, catalog)

    def outputs(self, stream: str) -> list[Output]:
        """The stream itself, unless it is removed, and then its copies."""
        matching = [entry for entry in self._entries if names.matches(entry.pattern, stream)]
        own = [entry for entry in matching if not entry.is_copy]
        copies = [Output(e.alias(stream) or e.key, [e], is_copy=True) for e in matching if e.is_copy]
        if removal := next((entry for entry in own if entry.rules is None), None):
            if stream in self._selected and own[-1].key == stream and own[-1].rules is not None:
                raise TapError(
                    f"In stream_maps, '{removal.key}' removes the stream that '{stream}' maps. "
                    f'To send only the streams that have a map, use "{ELSE}": null.'
                )
            return copies
        if self._drops_rest and not own:
            return copies
        alias = next(filter(None, (entry.alias(stream) for entry in reversed(own))), stream)
        if stream in self._selected and any(copy.alias == alias for copy in copies):
            raise TapError(
                f"stream_maps sends {stream} as '{alias}' twice, as itself and as a copy. Remove its {SOURCE}."
            )
        return [Output(alias, own), *copies]

    def catalog_columns(self, pattern: str) -> set[str]:
        """The columns, selected or not and in lower case, of the run's streams that match."""
        if pattern not in self._columns:
            matching = (columns for name, columns in self._selected.items() if names.matches(pattern, name))
            self._columns[pattern] = {column.casefold() for columns in matching for column in columns}
        return self._columns[pattern]

    @functools.cached_property
    def constants_digest(self) -> str:
        """Slow to compute, so that a salt cannot be guessed from a state file."""
        text = json.dumps([self.constants, self.faker], sort_keys=True, default=str)
        return hashlib.pbkdf2_hmac("sha256", text.encode(), b"stream_map_config", 100_000).hex()


def _checked_entry(key: str, rules: Any) -> MapEntry:
    if key.startswith("__") or not (rules in REMOVED or isinstance(rules, dict)):
        raise TapError(f"'{key}' in stream_maps must be a stream's name, with an object of rules or null.")
    entry = MapEntry(key, None if rules in REMOVED else rules)
    for name, rule in (entry.rules or {}).items():
        where = entry.where(name)
        if name in (ALIAS, SOURCE):
            if not isinstance(rule, str) and (name, rule) != (ALIAS, None):
                raise TapError(f"{where} must be a stream's name.")
        elif name == KEYS:
            if not (isinstance(rule or [], list) and all(isinstance(column, str) for column in rule or [])):
                raise TapError(f"{where} must be a list of columns.")
        elif isinstance(rule, dict):
            raise TapError(f"{where} must be an expression or null. To hide a nested field, deselect it.")
        elif name == ELSE and rule not in REMOVED:
            raise TapError(f"{where} can only be null.")
        elif name not in OPTIONS and "__" in (name[:2], name[-2:]) and (meant := names.nearly(name, OPTIONS)):
            raise TapError(f"{where} is not an option. Did you mean '{meant}'?")
        elif rule is not None and (name == FILTER or rule not in REMOVED):
            expressions.parse(rule, where)
    return entry
