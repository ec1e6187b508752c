"""What a stream reads and what it becomes, from its catalog entry, its live columns and the stream maps."""

import logging
from dataclasses import dataclass

import pyarrow as pa
from singer_sdk.mapper import PluginMapper

from tap_bigquery.output import maps
from tap_bigquery.output.selection import Selection
from tap_bigquery.sdk.catalog import Entry


@dataclass(frozen=True)
class Shape:
    fields: pa.Schema
    projections: list[maps.Projection]
    """Empty if nothing is to be sent."""
    key_properties: list[str]
    """The columns by which a target merges rows."""


def shape_of(
    entry: Entry, live: pa.Schema, selection: Selection, mapper: PluginMapper, logger: logging.Logger
) -> Shape:
    fields, properties = selection.narrow(live, entry.schema)
    if selection.missing:
        logger.warning("In the catalog but no longer there, so left out: %s.", ", ".join(selection.missing))
    if selection.retyped:
        logger.warning("Sent with their real types, not the catalog's: %s.", ", ".join(selection.retyped))
    if not fields:
        logger.warning("No column is selected, so nothing is read.")
        return Shape(pa.schema([]), [], [])
    keys = entry.key_properties
    if absent := [key for key in keys if key not in properties]:
        logger.warning("Announcing no key properties, because %s is not sent.", ", ".join(absent))
        keys = []
    schema = entry.schema | {"type": "object", "properties": properties}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name in properties]
    projections = maps.projections(mapper, entry.name, schema, keys)
    return Shape(pa.schema(fields), projections, projections[0].key_sources if projections else [])
