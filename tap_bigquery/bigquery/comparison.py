"""Has BigQuery find what changed between snapshots of a table, with no write permission.

One statement cannot read a table at two instants. So a script puts the digests of each earlier snapshot in a
temporary table, and its last statement joins the present to them.
"""

# ruff: noqa: S608  # names are quoted, and values are parameters or typed literals

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from tap_bigquery import arrays
from tap_bigquery.bigquery import leaves, shard_tables, sql, types
from tap_bigquery.bigquery.relation import KeyColumn
from tap_bigquery.bigquery.request import IS_INSERT, Instant, Request
from tap_bigquery.bigquery.sql import ROW, Selector, qualified
from tap_bigquery.bigquery.statement import Statement, quote
from tap_bigquery.events import DELETED_AT, ROW_ID
from tap_bigquery.replication.picks import Difference, NewOrChanged, Snapshot
from tap_bigquery.replication.window import EVERY_ROW, Window, lowest

# JSON's null prints like SQL's, and GEOGRAPHY's text is rounded.
_EXACT = {
    "JSON": "STRUCT({0} IS NULL AS absent, {0} AS value)",
    "GEOGRAPHY": "ST_ASBINARY({0})",
    sql.BY_POSITION: "",
}
_EARLIER, _GROWN = "_tap_earlier", "_tap_grown"


def statement(request: Request, select: Selector) -> Statement:
    if request.pick is None:
        return select(request)
    if isinstance(request.pick, Difference):
        return sql.select_over(_difference(request, request.pick, select), request.result_fields, request)
    keyed = request.with_key()
    return sql.select_over(_new_or_changed(keyed, request.pick, select), keyed.fields, request)


def identity(fields: Iterable[pa.Field], row: str = ROW) -> str:
    """Equal exactly if the values are, whatever their types and collations."""
    return sql.as_text(fields, _EXACT, row)


def digest(fields: Iterable[pa.Field]) -> str:
    return f"MD5({identity(fields)})"


def rows_in(request: Request, window: Window, select: Selector) -> Statement:
    """A FROM item, whose parameters leave the usual names to the statement around it."""
    inner = replace(
        request,
        window=window,
        ordered=False,
        pick=None,
        limit=None,
        rewrites={},
        bound_names=("floor", "ceiling"),
    )
    rows = select(inner)
    return replace(rows, last=f"(\n{rows.last}\n) AS {ROW}")


def _kept(name: str, query: Statement, snapshot: Snapshot, count: str) -> Statement:
    """The start of a script: `query` as a temporary table, checked against the count that STATE has."""
    script = query.prefixed(f"CREATE TEMP TABLE {name} AS")
    if snapshot.rows is not None:
        check = f"(SELECT {count} FROM {name}) = {snapshot.rows:d}"
        script = script.followed_by(
            f"ASSERT {check} AS 'The earlier snapshot no longer has the rows that it had'"
        )
    return script.followed_by("")


def _new_or_changed(request: Request, pick: NewOrChanged, select: Selector) -> Statement:
    key, now = request.key, rows_in(request, pick.within, select)
    column = qualified(key.field.name) if key else ""
    reasons = [sql.within(column, key.type, window) for window in pick.resent if key]
    reasons += [
        _has_value(qualified(field.name), field, request.fields.field(field.name))
        for field in leaves.only(request.fields, pick.new_columns)
    ]
    parts, source = [now], now.last
    if pick.since:
        compared = request.narrowed(*request.key_names)
        if pick.whole_rows:
            old = leaves.only(request.fields, leaves.outside(request.fields, pick.new_columns))
            compared = replace(compared, fields=old or compared.fields)
        parts.append(_earlier_copies(compared, pick.since, pick.within, select))
        digested = f"SELECT *, {digest(compared.fields)} AS _tap_digest FROM {source}"
        if key and not pick.whole_rows:
            parts[-1], where = _from_lowest_change(
                parts[-1], rows_in(compared, pick.within, select), compared, key, pick
            )
            # A window over each digest would put a whole day of a DATE key on one worker.
            source = (
                f"({digested}{where}) AS {ROW}\nLEFT JOIN {_GROWN} ON {_GROWN}.digest = {ROW}._tap_digest"
            )
            reasons.append(f"{_GROWN}.digest IS NOT NULL")
        else:
            source = f"({digested}) AS {ROW}\nLEFT JOIN {_EARLIER} ON {_EARLIER}.digest = {ROW}._tap_digest"
            reasons.append(
                f"ROW_NUMBER() OVER (PARTITION BY {ROW}._tap_digest) > IFNULL({_EARLIER}.copies, 0)"
            )
    picked = " OR ".join(f"({reason})" for reason in reasons)
    if not (key and request.primary_keys):
        if not pick.since:
            return Statement.combining(f"SELECT * FROM {source}\nWHERE {picked}", *parts)
        kept = "WHERE _tap_picked"
    else:
        same_row = (
            f"OVER (PARTITION BY {identity(request.fields.field(name) for name in request.primary_keys)})"
        )
        kept = (
            f"WHERE TRUE QUALIFY _tap_picked OR {column} > MIN(IF(_tap_picked, {column}, NULL)) {same_row}\n"
            f"  OR ({column} IS NOT NULL AND LOGICAL_OR(_tap_picked AND {column} IS NULL) {same_row})"
        )
    marked = f"SELECT {ROW}.*, {picked} AS _tap_picked\nFROM {source}"
    return Statement.combining(f"SELECT * FROM ({marked}) AS {ROW}\n{kept}", *parts)


def _has_value(source: str, new: pa.Field, whole: pa.Field, depth: int = 0) -> str:
    """In the `new` part of a field."""
    is_array = pa.types.is_list(new.type)
    if new.type == whole.type or types.bigquery_type(new) != "STRUCT":
        return f"ARRAY_LENGTH({source}) > 0" if is_array else f"{source} IS NOT NULL"
    item, members = f"_tap_new{depth}" if is_array else source, arrays.item_type(whole)
    inside = " OR ".join(
        _has_value(f"{item}.{quote(child.name)}", child, members.field(child.name), depth + 1)
        for child in arrays.subfields(new)
    )
    return f"EXISTS(SELECT 1 FROM UNNEST({source}) AS {item} WHERE {inside})" if is_array else inside


def _earlier_copies(compared: Request, since: Snapshot, window: Window, select: Selector) -> Statement:
    then = rows_in(replace(compared, as_of=Instant(since.at, "earlier")), window, select)
    key, columns, count = compared.key, "COUNT(*) AS copies", "copies"
    if key and since.rows is not None and since.counted != window:
        columns += f", COUNTIF({sql.within(qualified(key.field.name), key.type, since.counted)}) AS counted"
        count = "counted"
    query = f"SELECT {digest(compared.fields)} AS digest, {columns} FROM {then.last} GROUP BY 1"
    return _kept(_EARLIER, replace(then, last=query), since, f"IFNULL(SUM({count}), 0)")


def _from_lowest_change(
    script: Statement, keys: Statement, compared: Request, key: KeyColumn, pick: NewOrChanged
) -> tuple[Statement, str]:
    """Whole rows are scanned only from the lowest key that changed. A variable prunes, where a subquery would not."""
    column = qualified(key.field.name)
    columns = f"{digest(compared.fields)} AS digest, MIN({column}) AS least_key, COUNT(*) AS copies"
    grown = (
        f"CREATE TEMP TABLE {_GROWN} AS SELECT present.digest, present.least_key\n"
        f"FROM (SELECT {columns} FROM {keys.last} GROUP BY 1) AS present\n"
        f"LEFT JOIN {_EARLIER} ON {_EARLIER}.digest = present.digest\n"
        f"WHERE present.copies > IFNULL({_EARLIER}.copies, 0)"
    )
    found = f"SET _tap_lowest = (SELECT MIN(least_key) FROM {_GROWN})"
    script = replace(script, earlier=(f"DECLARE _tap_lowest {key.type}", *script.earlier, grown, found))
    wanted = [f"{column} >= _tap_lowest", f"{column} IS NULL"]
    if pick.resent:
        wanted.append(
            sql.within(column, key.type, Window(lowest([each.lower for each in pick.resent]), nulls=False))
        )
    return script, f" WHERE {' OR '.join(wanted)}"


def _with_fields(request: Request, snapshot: Snapshot) -> Request:
    """They may include some that the table has since lost."""
    if snapshot.fields is None:
        return request
    known = pa.schema(shard_tables.union([snapshot.fields, request.relation.fields]))
    return replace(request, relation=replace(request.relation, fields=known), fields=snapshot.fields)


def _difference(request: Request, pick: Difference, select: Selector) -> Statement:
    keys = [
        request.result_fields.field(name) for name in ([ROW_ID] if pick.has_row_id else request.primary_keys)
    ]
    key_list = ", ".join(quote(key.name) for key in keys)

    def identified(snapshot: Request) -> Statement:
        rows = rows_in(snapshot, EVERY_ROW, select)
        text = f"SELECT *, {digest(snapshot.fields)} AS _tap_digest FROM {rows.last}"
        if pick.has_row_id:
            number = "CAST(ROW_NUMBER() OVER (PARTITION BY _tap_digest) AS STRING)"
            row_id = f"CONCAT('{f'{pick.salt:d}-' if pick.salt else ''}', TO_HEX(_tap_digest), '-', {number})"
            text = f"SELECT *, {row_id} AS {ROW_ID} FROM ({text})"
        return replace(rows, last=text)

    now = identified(request)
    if not pick.earlier:
        added = f"CAST(NULL AS TIMESTAMP) AS {DELETED_AT}, TRUE AS {IS_INSERT}"
        return replace(now, last=f"SELECT *, {added} FROM ({now.last})")
    # A row's id holds its digest already.
    stored = key_list if pick.has_row_id else f"{key_list}, _tap_digest"
    scripts = []
    for number, snapshot in enumerate(pick.earlier):
        then = identified(
            replace(_with_fields(request, snapshot), as_of=Instant(snapshot.at, f"earlier{number}"))
        )
        query = replace(then, last=f"SELECT {stored} FROM ({then.last})")
        scripts.append(_kept(f"{_EARLIER}{number}", query, snapshot, "COUNT(*)"))
    each = " UNION ALL ".join(f"SELECT * FROM {_EARLIER}{number}" for number in range(len(scripts)))
    same = "TRUE" if pick.has_row_id else "MIN(_tap_digest) = MAX(_tap_digest)"
    earlier = (
        f"SELECT {identity(keys)} AS _tap_identity, COUNT(*) = {len(scripts)} AND {same} AS _tap_is_known, "
        + ("" if pick.has_row_id else "MIN(_tap_digest) AS _tap_digest, ")
        + ", ".join(f"ANY_VALUE({qualified(key.name)}) AS {quote(key.name)}" for key in keys)
        + f" FROM ({each}) AS {ROW} GROUP BY 1"
    )
    is_gone = f"{ROW}._tap_digest IS NULL"
    columns = [
        f"IF({is_gone}, {_EARLIER}.{quote(name)}, {qualified(name)}) AS {quote(name)}"
        if name in {key.name for key in keys}
        else qualified(name)
        for name in request.result_fields.names
        if name not in (DELETED_AT, IS_INSERT)
    ]
    differs = [is_gone, f"{_EARLIER}._tap_is_known IS NOT TRUE"]
    if not pick.has_row_id:
        differs.append(f"{ROW}._tap_digest != {_EARLIER}._tap_digest")
    moment = sql.instant(request.as_of).last  # type: ignore[arg-type]
    text = (
        f"SELECT {', '.join(columns)},\n"
        f"  IF({is_gone}, {moment}, NULL) AS {DELETED_AT}, {_EARLIER}._tap_identity IS NULL AS {IS_INSERT}\n"
        f"FROM (SELECT *, {identity(keys)} AS _tap_identity FROM ({now.last}) AS {ROW}) AS {ROW}\n"
        f"FULL JOIN ({earlier}) AS {_EARLIER} ON {_EARLIER}._tap_identity = {ROW}._tap_identity"
    )
    return Statement.combining(
        text if pick.every_row else f"{text}\nWHERE {' OR '.join(differs)}", *scripts, now
    )
