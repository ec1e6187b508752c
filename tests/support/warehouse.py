"""What the probe's and the comparisons' SQL means, on lists of rows. The model tests stand it in for BigQuery."""

import bisect
import collections
import zlib

from tap_bigquery.replication.question import ABOVE_THE_CELLS, Answer, Group
from tap_bigquery.replication.window import highest, is_below
from tests.support.histories import by_key


def holds(window, row):
    return window.nulls if row.key is None else window.holds(row.key)


def part(row, names):
    return tuple(getattr(row, name) for name in names)


def cell_of(key_type, anchor, reaches, key):
    if key is None or anchor is None or key > anchor:
        return None if key is None else ABOVE_THE_CELLS
    if not (key_type.has_steps and reaches):
        return 0 if key == anchor else len(reaches)
    return bisect.bisect_left(reaches, key_type.distance(key, anchor))


def answer(rows, question, key_type, now):
    rows, ceiling, saved = (
        [row for row in rows if holds(question.window, row)],
        key_type.ceiling(now),
        question.saved,
    )
    allowed = [row.key for row in rows if ceiling is None or not is_below(ceiling, row.key)]
    watermark = highest([*allowed, question.bookmark])
    groups = collections.defaultdict(list)
    for row in rows:
        alike = (
            cell_of(key_type, saved.anchor, saved.reaches, row.key) if saved else None,
            cell_of(key_type, watermark, question.reaches, row.key),
            is_below(question.bookmark, row.key),
            is_below(question.plain_start, row.key),
            row.key is not None and key_type.is_future(row.key, now),
        )
        groups[alike].append(row)

    def hashes(members, names):
        return sum(zlib.crc32(repr(part(row, names)).encode()) % 2**24 for row in members) if names else 0

    return Answer(
        now,
        watermark,
        tuple(
            Group(
                *alike,
                len(members),
                hashes(members, question.saved_hashed),
                hashes(members, question.hashed),
                highest([row.key for row in members]),
            )
            for alike, members in groups.items()
        ),
    )


def new_or_changed(rows, earlier, pick, columns, has_primary_key):
    rows = [row for row in rows if holds(pick.within, row)]
    names = (
        [name for name in columns.signatures if name not in pick.new_columns]
        if pick.whole_rows
        else columns.keys
    )
    before = collections.Counter(part(row, names) for row in earlier if holds(pick.within, row))
    present, numbered = collections.Counter(part(row, names) for row in rows), collections.Counter()
    picked = []
    for row in rows:
        numbered[digest := part(row, names)] += 1
        picked.append(
            bool(pick.since and (numbered if pick.whole_rows else present)[digest] > before[digest])
            or any(holds(window, row) for window in pick.resent)
            or any(getattr(row, name) is not None for name in pick.new_columns)
        )
    leaders = [row for row, is_picked in zip(rows, picked, strict=True) if is_picked and has_primary_key]
    return sorted(
        (
            row
            for row, is_picked in zip(rows, picked, strict=True)
            if is_picked or any(leader.id == row.id and is_below(leader.key, row.key) for leader in leaders)
        ),
        key=by_key,
    )


def identified(rows, has_row_id):
    numbered = collections.Counter()
    by_identity = {}
    for row in rows:
        numbered[row] += 1
        by_identity[(row, numbered[row]) if has_row_id else row.id] = row
    return by_identity


def difference(present, earlier, every_row):
    """(identity, row), with None for a delete."""
    return [
        (identity, present.get(identity))
        for identity in dict.fromkeys([*present, *(identity for rows in earlier for identity in rows)])
        if every_row or any(rows.get(identity) != present.get(identity) for rows in earlier)
    ]
