"""Queries that give one row about a relation's keys, to decide what to read and how."""

# ruff: noqa: S608  # names are quoted, and values are parameters or typed literals

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tap_bigquery.bigquery import comparison, sql
from tap_bigquery.bigquery.relation import KeyColumn
from tap_bigquery.bigquery.request import Clock, Request
from tap_bigquery.bigquery.sql import Selector, qualified
from tap_bigquery.bigquery.statement import Statement, parameter
from tap_bigquery.replication.digests import HASH_BITS
from tap_bigquery.replication.keys import FURTHEST_AHEAD, FURTHEST_BEHIND, Key, KeyType
from tap_bigquery.replication.question import ABOVE_THE_CELLS, Answer, Group, Question
from tap_bigquery.replication.window import Window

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
_GROUPED_BY = ("saved_cell", "cell", "is_new", "is_plain", "is_future")


def scanned_by_probe(request: Request, question: Question) -> Request:
    names = (*request.key_names[:1], *question.hashed, *(question.saved_hashed or ()))
    names += request.primary_keys if question.asks_repeats else ()
    return replace(request.narrowed(*names), window=question.window)


def probe(request: Request, key: KeyColumn, question: Question, select: Selector) -> Statement:
    scanned = scanned_by_probe(request, question)
    rows = comparison.rows_in(scanned, question.window, select)
    parts = [rows]

    def value(name: str, given: Key) -> str:
        parts.append(Statement.of(parameter(name, key.type, given)))
        return parts[-1].last

    def hashed(names: Sequence[str] | None) -> str:
        digest = comparison.digest(scanned.fields.field(name) for name in names or ())
        return f"CAST(CONCAT('0x', SUBSTR(TO_HEX({digest}), 1, {HASH_BITS // 4})) AS INT64)" if names else "0"

    def above(name: str, bound: Key | None) -> str:
        return "_tap_key IS NOT NULL" if bound is None else f"IFNULL(_tap_key > {value(name, bound)}, FALSE)"

    is_new = above("bookmark", question.bookmark)
    allowed = f"{is_new} AND _tap_key <= {_CEILING[key.type]}" if key.type.is_temporal else is_new
    watermark = f"MAX(IF({allowed}, _tap_key, NULL))"
    if question.bookmark is not None:
        watermark = f"IFNULL({watermark}, @bookmark)"
    saved = question.saved
    grouped_by = (
        _cell(key.type, value("anchor", saved.anchor), saved.reaches) if saved else "CAST(NULL AS INT64)",
        _cell(key.type, "_tap_watermark", question.reaches),
        is_new,
        above("plain_start", question.plain_start),
        f"IFNULL(_tap_key > {_LATEST[key.type]}, FALSE)" if key.type.is_temporal else "FALSE",
    )
    columns = [
        f"{qualified(key.field.name)} AS _tap_key",
        f"{hashed(question.saved_hashed)} AS _tap_saved_hash",
        f"{hashed(question.hashed)} AS _tap_hash",
    ]
    repeats = "TRUE"
    if question.asks_repeats:
        columns.append(f"{_identity(scanned)} AS _tap_identity")
        repeats = "(SELECT COUNT(*) > COUNT(DISTINCT _tap_identity) FROM _tap_keys)"
    ctes = (
        f"_tap_keys AS (SELECT {', '.join(columns)} FROM {rows.last})",
        f"_tap_mark AS (SELECT {watermark} AS _tap_watermark FROM _tap_keys)",
        (
            f"_tap_groups AS (SELECT {', '.join(map('{} AS {}'.format, grouped_by, _GROUPED_BY))},\n"
            "  COUNT(*) AS row_count, SUM(_tap_saved_hash) AS saved_hashes, SUM(_tap_hash) AS hashes,"
            " MAX(_tap_key) AS greatest_key\n  FROM _tap_keys CROSS JOIN _tap_mark GROUP BY 1, 2, 3, 4, 5)"
        ),
    )
    members = (*_GROUPED_BY, "row_count", "saved_hashes", "hashes", "greatest_key")
    groups = f"ARRAY(SELECT AS STRUCT {', '.join(members)} FROM _tap_groups)"
    text = (
        f"SELECT {_now(request)} AS probed_at, _tap_watermark, {groups} AS key_groups, {repeats} AS keys_repeat"
        " FROM _tap_mark"
    )
    return Statement.combining(text, *parts, Statement("", ctes=ctes))


def read_answer(row: Sequence[Any]) -> Answer:
    now, watermark, groups, keys_repeat = row
    return Answer(now, watermark, tuple(Group(*group.values()) for group in groups), keys_repeat)


def _cell(key_type: KeyType, anchor: str, reaches: Sequence[int]) -> str:
    """Distances are used because a cell's edge could overflow the type."""
    if not (key_type.has_steps and reaches):
        inside = f"IF(_tap_key = {anchor}, 0, {len(reaches)})"
    elif key_type.is_temporal:
        distance = (
            f"{key_type}_DIFF({anchor}, _tap_key, {'DAY' if key_type is KeyType.DATE else 'MICROSECOND'})"
        )
        inside = f"RANGE_BUCKET({distance} - 1, {list(reaches)})"
    else:
        distance = f"CAST({anchor} AS NUMERIC) - CAST(_tap_key AS NUMERIC)"
        capped = f"LEAST(GREATEST({distance}, 0) - 1, {reaches[-1]:d})"
        inside = f"RANGE_BUCKET(CAST({capped} AS INT64), {list(reaches)})"
    return (
        f"CASE WHEN _tap_key <= {anchor} THEN {inside} WHEN _tap_key IS NOT NULL THEN {ABOVE_THE_CELLS} END"
    )


def census(request: Request, select: Selector) -> Statement:
    """The instant, the rows, and as JSON a primary key that is NULL or repeats. Without keys it is free."""
    scanned = request.narrowed(*request.primary_keys)
    rows = comparison.rows_in(scanned, request.window, select)
    counted, source = "COUNT(*) AS row_count, CAST(NULL AS STRING)", rows.last
    if request.primary_keys:
        has_null = " OR ".join(f"{qualified(name)} IS NULL" for name in request.primary_keys)
        counted = "IFNULL(SUM(copies), 0) AS row_count, MIN(IF(copies > 1 OR has_null, identity, NULL))"
        source = (
            f"(SELECT {_identity(scanned)} AS identity, COUNT(*) AS copies, LOGICAL_OR({has_null}) AS has_null"
            f" FROM {source} GROUP BY 1)"
        )
    return replace(rows, last=f"SELECT {_now(request)} AS counted_at, {counted} AS bad_key FROM {source}")


@dataclass(frozen=True, slots=True)
class Survey:
    """How a window's keys are spread."""

    quantiles: list[Key]
    needs_order: bool
    """Whether a primary key may have versions with different keys, of which the newest must come last."""
    now: dt.datetime
    rows: int


def survey(request: Request, select: Selector) -> Statement:
    scanned = request.narrowed(*request.key_names)
    rows = comparison.rows_in(scanned, request.window, select)
    column, repeats = qualified(request.key_names[0]), "FALSE"
    if request.primary_keys:
        several_keys = f"MIN({column}) < MAX({column}) OR COUNT({column}) < COUNT(*)"
        repeats = f"COUNT(*) > COUNT(DISTINCT {_identity(scanned)}) AND ({several_keys})"
    quantiles = f"APPROX_QUANTILES({column}, {_QUANTILES})"
    facts = f"{_now(request)} AS surveyed_at, COUNT(*) AS row_count"
    return replace(
        rows, last=f"SELECT {quantiles} AS quantiles, {repeats} AS repeats, {facts} FROM {rows.last}"
    )


def counts(request: Request, key: KeyColumn, windows: Sequence[Window], select: Selector) -> Statement:
    rows = comparison.rows_in(request.narrowed(key.field.name), request.window, select)
    each = (f"COUNTIF({sql.within(qualified(key.field.name), key.type, window)})" for window in windows)
    return replace(rows, last=f"SELECT {', '.join(map('IFNULL({}, 0)'.format, each))} FROM {rows.last}")


def read_survey(row: Sequence[Any]) -> Survey:
    return Survey(list(row[0] or []), bool(row[1]), row[2], row[3])


def _identity(request: Request) -> str:
    return comparison.identity(request.fields.field(name) for name in request.primary_keys)


def _now(request: Request) -> str:
    return sql.instant(request.as_of or Clock()).last
