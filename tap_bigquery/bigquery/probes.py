"""Queries that read only key columns, to decide what to read and how."""

import datetime as dt
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tap_bigquery.bigquery import sql
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.bigquery.sql import Expression, Statement
from tap_bigquery.replication.keys import FURTHEST_AHEAD, FURTHEST_BEHIND, Key, KeyType
from tap_bigquery.replication.rules import Answer, Question, Window

_HOUR = dt.timedelta(hours=1)
_AHEAD = f"TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL {FURTHEST_AHEAD // _HOUR} HOUR)"
# `KeyType.ceiling` and `KeyType.is_future`, on BigQuery's clock. A project may default to another zone.
_CEILING = {
    KeyType.TIMESTAMP: "CURRENT_TIMESTAMP()",
    KeyType.DATETIME: f"DATETIME({_AHEAD}, 'UTC')",
    KeyType.DATE: f"DATE(TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL {FURTHEST_BEHIND // _HOUR + 24} HOUR), 'UTC')",
}
_LATEST = _CEILING | {KeyType.DATE: f"DATE({_AHEAD}, 'UTC')"}
_QUANTILES = 1000


def probe(relation: Relation, key: KeyColumn, question: Question) -> Statement:
    keys = sql.select_from(relation, sql.column(key.name).label("_tap_key"))
    if question.floor is not None:
        above = sql.column(key.name) > sql.parameter("floor", key.type, question.floor)
        keys = keys.where(sa.or_(above, sql.column(key.name).is_(None)))
    source = keys.cte("_tap_keys")
    value: Expression = sa.literal_column("_tap_key")
    anchor: Expression = sa.literal_column("_tap_watermark")
    bookmark = (
        sa.null() if question.bookmark is None else sql.parameter("bookmark", key.type, question.bookmark)
    )
    is_new = value.is_not(None) if question.bookmark is None else value > bookmark
    allowed = (
        sa.and_(is_new, value <= sa.literal_column(_CEILING[key.type])) if key.type.is_temporal else is_new
    )
    mark = sa.select(sa.func.max(sa.func.IF(allowed, value, bookmark)).label("_tap_watermark")).select_from(
        source
    )
    is_future = value > sa.literal_column(_LATEST[key.type]) if key.type.is_temporal else sa.false()
    is_old = sa.false() if question.bookmark is None else value < bookmark
    columns = [
        sa.literal_column("CURRENT_TIMESTAMP()"),
        sa.func.max(value),
        sa.func.max(anchor),
        sa.func.max(sa.func.IF(is_old, value, sa.null())),
        *map(sa.func.COUNTIF, (value.is_(None), is_new, is_future)),
        *_running_counts(key.type, value, anchor, question.reaches),
    ]
    if saved := question.saved:
        columns += _running_counts(
            key.type, value, sql.parameter("anchor", key.type, saved.anchor), saved.reaches
        )
    labelled = (column.label(f"c{index}") for index, column in enumerate(columns))
    return Statement.of(sa.select(*labelled).select_from(source, mark.cte("_tap_mark")))


def read_answer(row: Sequence[Any], question: Question) -> Answer:
    now, greatest, watermark, below_bookmark, *numbers = row
    null_rows, new_rows, future_rows, *running = (number or 0 for number in numbers)
    bands = len(question.reaches)
    counts, saved_counts = (
        tuple(high - low for low, high in itertools.pairwise([0, *part]))
        for part in (running[:bands], running[bands:])
    )
    return Answer(
        now, greatest, watermark, below_bookmark, null_rows, new_rows, future_rows, saved_counts, counts
    )


def _running_counts(
    key_type: KeyType, value: Expression, anchor: Expression, reaches: Sequence[int | None]
) -> list[Expression]:
    """The rows within each reach. Distances are used because a band's edge could overflow the type."""
    distance: Expression
    if key_type.is_temporal:
        unit: Expression = sa.literal_column("DAY" if key_type is KeyType.DATE else "MICROSECOND")
        distance = getattr(sa.func, f"{key_type}_DIFF")(anchor, value, unit)
    else:
        distance = sa.cast(anchor, sa.Numeric) - sa.cast(value, sa.Numeric)

    def within(reach: int | None) -> Expression:
        if reach is None:
            return value <= anchor
        return (
            sa.and_(value <= anchor, distance <= sa.literal_column(f"{reach:d}"))
            if reach
            else value == anchor
        )

    return [sa.func.COUNTIF(within(reach)) for reach in reaches]


@dataclass(frozen=True, slots=True)
class Survey:
    """How a window's keys are spread."""

    quantiles: list[Key]
    needs_order: bool
    """Whether a primary key may have versions with different keys, of which the newest must come last."""


def survey(relation: Relation, key: KeyColumn, window: Window, primary_keys: Sequence[str] = ()) -> Statement:
    value = sql.column(key.name)
    repeats: Expression = sa.false()
    if primary_keys:
        members = ", ".join(f"{sql.qualified(name)} AS k{index}" for index, name in enumerate(primary_keys))
        identity: Expression = sa.literal_column(f"TO_JSON_STRING(STRUCT({members}))")
        several_keys = sa.or_(sa.func.min(value) < sa.func.max(value), sa.func.count(value) < sa.func.count())
        repeats = sa.and_(sa.func.count() > sa.func.count(sa.distinct(identity)), several_keys)
    quantiles = sa.func.APPROX_QUANTILES(value, sa.literal_column(str(_QUANTILES)))
    select = sql.select_from(relation, quantiles.label("quantiles"), repeats.label("repeats"))
    return Statement.of(sql.within(select, key, window))


def read_survey(row: Sequence[Any]) -> Survey:
    return Survey(list(row[0] or []), bool(row[1]))
