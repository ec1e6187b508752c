"""Tables named `<base>_YYYYMMDD`: finding them, and one schema for all of them."""

import datetime as dt
import hashlib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from tap_bigquery import arrays
from tap_bigquery.bigquery import types
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.replication.shard_bookmark import SHARD_DATE, parse_day

DATE_FIELD = types.arrow_schema(
    [{"name": SHARD_DATE, "type": "DATE", "description": "The date in the shard's name."}]
)[0]
INTRADAY = "_intraday"
# Google Analytics replaces these with the day's final table.
_PROVISIONAL = (INTRADAY, "_fresh")


def dated(tables: Iterable[str]) -> dict[str, dict[dt.date, str]]:
    """Every table whose name ends in a date, by base name and day."""
    groups: dict[str, dict[dt.date, str]] = {}
    for table in sorted(tables):
        base, _, suffix = table.rpartition("_")
        if base and (day := parse_day(suffix)):
            groups.setdefault(base, {})[day] = table
    return groups


def group(tables: Iterable[str], patterns: Sequence[str]) -> dict[str, dict[dt.date, str]]:
    """The shards of each base name that matches a pattern. `<base>_intraday` matches only by its exact name."""
    return {
        base: days
        for base, days in dated(tables).items()
        if (base.endswith(INTRADAY) and base in patterns)
        or (not base.endswith(_PROVISIONAL) and any(fnmatchcase(base, pattern) for pattern in patterns))
    }


def version(shard: Relation) -> str:
    """Changes whenever the shard's rows may have. Streamed rows show in no metadata, so they always count."""
    streamed = dt.datetime.now(dt.UTC) if shard.is_streaming else ""
    return hashlib.blake2s(
        f"{shard.modified} {shard.rows} {shard.size} {streamed}".encode(), digest_size=5
    ).hexdigest()


def union(schemas: Iterable[Iterable[pa.Field]]) -> list[pa.Field]:
    """Every field of any schema, at any depth. Where types or the case of names differ, the first stands."""
    merged: dict[str, pa.Field] = {}
    for schema in schemas:
        for field in schema:
            known = merged.setdefault(field.name.casefold(), field)
            if known.type != field.type and _kind(known) == _kind(field) and arrays.subfields(known):
                merged[field.name.casefold()] = arrays.with_subfields(
                    known, union(map(arrays.subfields, (known, field)))
                )
    return list(merged.values())


def to_read(wanted: Iterable[pa.Field], shard: pa.Schema) -> pa.Schema:
    """Even a shard with none of the fields has rows to count."""
    return pa.schema(shared(wanted, shard) or list(shard)[:1])


def shared(wanted: Iterable[pa.Field], shard: Iterable[pa.Field]) -> list[pa.Field]:
    """The part of `wanted` that the shard has, under the shard's own names."""
    present = {field.name.casefold(): field for field in shard}
    fields = []
    for field in wanted:
        if (own := present.get(field.name.casefold())) is None:
            continue
        if not arrays.subfields(field):
            fields.append(field.with_name(own.name))
        else:
            # One field is read even if none is wanted, to tell a NULL struct from a struct of NULLs.
            children = shared(arrays.subfields(field), arrays.subfields(own)) or arrays.subfields(own)[:1]
            fields.append(arrays.with_subfields(field, children).with_name(own.name))
    return fields


def conflict(wanted: Iterable[pa.Field], shard: Iterable[pa.Field]) -> tuple[str, str, str] | None:
    """The first field whose type differs: its path, the shard's type and the wanted one."""
    present = {field.name.casefold(): field for field in shard}
    for field in wanted:
        if (own := present.get(field.name.casefold())) is None:
            continue
        if _kind(own) != _kind(field):
            return field.name, _kind(own), _kind(field)
        if inner := conflict(arrays.subfields(field), arrays.subfields(own)):
            return f"{field.name}.{inner[0]}", inner[1], inner[2]
    return None


def _kind(field: pa.Field) -> str:
    name = types.bigquery_type(field)
    return f"ARRAY<{name}>" if pa.types.is_list(field.type) else name
