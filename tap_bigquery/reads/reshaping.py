"""LOG_BASED shards are not activated, so a fresh copy would leave the rows that were sent under other ids.

When only their columns or maps change, each shard that this touches is compared as it was sent instead.
"""

from dataclasses import replace

import pyarrow as pa

from tap_bigquery.bigquery import leaves, shard_tables
from tap_bigquery.reads.strategy import Part
from tap_bigquery.replication import sent_columns
from tap_bigquery.replication.copies import Form
from tap_bigquery.replication.picks import Difference, Snapshot


def fields_as_sent(parts: list[Part], saved: Form, form: Form) -> dict[int, pa.Schema] | None:
    """For each shard whose rows now come out otherwise. None if only a fresh copy will do."""
    if saved.columns is None or form.columns is None or saved.rows_of != form.rows_of:
        return None
    schemas = {id(part.relation.fields): part.relation.fields for part in parts}
    live = shard_tables.union(schemas.values())
    selected = leaves.only(live, sent_columns.among(leaves.paths(live), saved.columns))
    sent = {key: shard_tables.to_read(selected, schema) for key, schema in schemas.items()}
    return {
        part.number: fields
        for part in parts
        if (fields := sent[id(part.relation.fields)]) != part.request.fields
        or saved.made_for != form.made_for
    }


def as_it_was(snapshot: Snapshot, shard: Part, columns: str, then: pa.Schema) -> Snapshot:
    """A shard may have been rewritten with other fields. It had those of `then`, and `columns` were selected."""
    sent, selected = snapshot.fields or shard.request.fields, sent_columns.among(leaves.paths(then), columns)
    if leaves.outside(had := leaves.only(then, selected), leaves.paths(shard.relation.fields)):
        return replace(snapshot, fields=had)
    if leaves.outside(sent, leaves.paths(then)):
        return replace(snapshot, fields=shard_tables.to_read(sent, then))
    return snapshot


def compared_as_sent(pick: Difference, fields: pa.Schema, *, has_lost_attempts: bool) -> Difference:
    """An attempt whose state was lost may have had either set of fields."""
    earlier = [replace(snapshot, fields=fields) for snapshot in pick.earlier]
    return replace(pick, earlier=(*earlier, *(pick.earlier if has_lost_attempts else ())))
