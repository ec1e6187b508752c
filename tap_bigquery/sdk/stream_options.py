"""Which entries of `stream_options` apply to a stream."""

from collections.abc import Mapping
from typing import Any

from tap_bigquery.output.names import matches


def primary_keys(config: Mapping[str, Any], stream: str) -> list[str] | None:
    given = [
        keys for options in _entries(config, stream) if (keys := options.get("primary_keys")) is not None
    ]
    return given[-1] if given else None


def where_clauses(config: Mapping[str, Any], stream: str) -> list[str]:
    return [
        each for options in _entries(config, stream) for each in options.get("custom_where_clauses") or []
    ]


def _entries(config: Mapping[str, Any], stream: str) -> list[dict[str, Any]]:
    """The globs in order, and then the stream's own."""
    given = sorted(config.get("stream_options", {}).items(), key=lambda item: item[0] == stream)
    return [options for pattern, options in given if matches(pattern, stream)]
