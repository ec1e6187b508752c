"""Tells the LOG_BASED strategy what it must know of a stream's output."""

import contextlib

from tap_bigquery.bigquery import leaves
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.journal import Journal
from tap_bigquery.errors import TapError
from tap_bigquery.reads.changes import Changes, Target
from tap_bigquery.reads.strategy import Part, Situation
from tap_bigquery.replication import sent_columns
from tap_bigquery.replication.copies import Copy, Form
from tap_bigquery.replication.state_entry import fingerprint
from tap_bigquery.sdk.catalog import LOG_BASED
from tap_bigquery.sdk.columnar_stream import ColumnarStream


def log_based(
    stream: ColumnarStream, jobs: JobRunner, situation: Situation, parts: list[Part], *, is_cut: bool
) -> Changes:
    shape = stream.shape
    rows_of, is_sharded = fingerprint(situation.source, shape.key_properties), stream.keeps_missing_fields
    columns = [] if is_sharded else [*leaves.signatures(shape.fields).values()]
    made_for = fingerprint(rows_of, columns, stream.maps_fingerprint)
    methods = {entry.name: entry.replication_method for entry in stream.tap.entries.selected}
    mates = [mate for mate in stream.table_mates if methods.get(mate) == LOG_BASED]

    def version_of(mate: str) -> int:
        with contextlib.suppress(TapError):  # that stream reports it
            copy = Copy.from_state(stream.tap_state.get("bookmarks", {}).get(mate, {}))
            return copy.version if copy else 0
        return 0

    others = (f"{mate} may share its table" for mate in stream.table_mates if mate not in mates)
    why_not_activated = stream.why_not_activated() or next(others, None)
    target = Target(
        Form(made_for, rows_of, sent_columns.listed(leaves.paths(shape.fields)) if is_sharded else None),
        shape.has_row_id,
        stream.new_version(),
        None if stream.config.get("emit_activate_version_messages") and not is_cut else why_not_activated,
        lambda: [version_of(mate) for mate in mates],
        masks_keys=any(projection.has_expressions for projection in shape.projections),
    )
    location = next((part.relation.location for part in parts), None)
    return Changes(situation, parts, target, Journal(jobs, stream.name, location))
