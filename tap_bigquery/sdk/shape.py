"""What a stream reads and what it becomes, from its catalog entry, its live columns and the stream maps."""

import functools
import hashlib
import json
import logging
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import pyarrow as pa

from tap_bigquery import arrays
from tap_bigquery.errors import TapError
from tap_bigquery.events import DELETED_AT, ROW_ID
from tap_bigquery.output import maps, names, zones
from tap_bigquery.output.map_settings import KEYS
from tap_bigquery.output.schema import field_schema
from tap_bigquery.output.selection import Selection, renamed, with_announced_names
from tap_bigquery.sdk import stream_options
from tap_bigquery.sdk.catalog import LOG_BASED, Entry
from tap_bigquery.sdk.host import Host

_CHANGE_FIELDS = {ROW_ID: pa.string(), DELETED_AT: pa.timestamp("us", "UTC")}


@dataclass(frozen=True)
class Shape:
    """The columns to read, under the source's own names, and the output streams to make of them."""

    fields: pa.Schema
    announced: pa.Schema
    """The same under the catalog's names, and then the columns that LOG_BASED adds."""
    projections: list[maps.Projection]
    """Empty if nothing is to be sent."""
    key_properties: list[str]
    """The columns of `fields` by which a target merges rows."""
    selected: pa.Schema
    """`fields`, and the selected columns that are not read because every map removes them."""
    has_row_id: bool = False
    zone: ZoneInfo | None = None
    """Set if some of `fields` need `datetime_zone`."""

    @property
    def aliases(self) -> list[str]:
        return [projection.alias for projection in self.projections]

    @functools.cached_property
    def renames(self) -> list[str]:
        return [
            name
            for live, own in zip(self.fields, self.announced, strict=False)
            for name in _renames(live, own)
        ]

    def as_announced(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = batch.select(self.fields.names).columns
        if self.renames:
            columns = [
                renamed(column, field.type) for column, field in zip(columns, self.announced, strict=False)
            ]
        if self.zone:
            convert = functools.partial(zones.as_instants, zone=self.zone)
            columns = [arrays.map_leaves(column, convert) for column in columns]
        for name in self.announced.names[len(columns) :]:
            no_deletes = name == DELETED_AT and name not in batch.schema.names
            columns.append(
                pa.nulls(batch.num_rows, _CHANGE_FIELDS[name]) if no_deletes else batch.column(name)
            )
        return pa.record_batch(columns, self.announced.names)

    def fingerprint(self, *, decimals_as_text: bool) -> str:
        outputs = [projection.description for projection in self.projections]
        text = json.dumps([outputs, sorted(self.renames), str(self.zone), decimals_as_text], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def _renames(live: pa.Field, announced: pa.Field) -> list[str]:
    children = zip(arrays.subfields(live), arrays.subfields(announced), strict=True)
    return [announced.name] * (live.name != announced.name) + [
        name for pair in children for name in _renames(*pair)
    ]


def shape_of(tap: Host, entry: Entry, live: pa.Schema, selection: Selection, logger: logging.Logger) -> Shape:
    given = stream_options.primary_keys(tap.config, entry.name)
    keys = entry.key_properties if given is None else given
    mapped = (e.rules or {} for output in tap.maps.outputs(entry.name) for e in output.entries)
    fields, properties = selection.of(
        live, entry.schema, always=[*keys, *(k for r in mapped for k in r.get(KEYS) or [])]
    )
    if not fields:
        logger.warning("No column is selected, so nothing is read.")
        return Shape(pa.schema([]), pa.schema([]), [], [], pa.schema([]))
    announced = with_announced_names(fields, properties)
    live_name = {own.name: field.name for own, field in zip(announced, fields, strict=True)}
    keys = list(dict.fromkeys(names.find(key, properties) or key for key in keys))
    if absent := [key for key in keys if key not in properties]:
        if given or not entry.has_declared_key:
            meant = names.nearly(absent[0], properties)
            remedy = (
                f"Did you mean '{meant}'?" if meant else "Change the key in the catalog or in stream_options."
            )
            raise TapError(f"Its primary key has '{absent[0]}', which is not a column. {remedy}")
        logger.warning("Announcing no key properties, because %s is not sent.", ", ".join(absent))
        keys = []
    has_deletes = entry.replication_method == LOG_BASED
    added = [ROW_ID] * (not keys) + [DELETED_AT] if has_deletes else []
    for name in added:
        if taken := names.find(name, properties):
            raise TapError(
                f"LOG_BASED adds the column {name}, but the source has a {taken} too. Deselect it."
            )
        announced.append(pa.field(name, _CHANGE_FIELDS[name]))
        properties[name] = field_schema(announced[-1], decimals_as_text=False)
    schema = entry.schema | {"type": "object", "properties": properties}
    if has_deletes:
        schema.pop("required", None)
    identity = [ROW_ID] if ROW_ID in added else keys
    projections = maps.projections(tap.maps, entry.name, schema, identity, has_deletes=has_deletes)
    sources = projections[0].key_sources if projections else []
    # A removed column would be paid for, would count as a change, and would go into `_sdc_row_id`.
    used = live_name.keys() & set(keys).union(*(projection.inputs for projection in projections)) or live_name
    selected, fields = fields, [field for field, name in zip(fields, live_name, strict=True) if name in used]
    zone = tap.config.get("datetime_zone")
    needs_zone = zone and any(zones.lacks_zone(arrays.item_type(leaf)) for leaf in arrays.leaves(fields))
    return Shape(
        pa.schema(fields),
        pa.schema([field for field in announced if field.name in used or field.name in added]),
        projections,
        [live_name[name] for name in sources if name not in added],
        pa.schema(selected),
        has_row_id=ROW_ID in added,
        zone=ZoneInfo(zone) if zone and needs_zone else None,
    )
