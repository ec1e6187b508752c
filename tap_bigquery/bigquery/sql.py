"""The plain SELECT of a request, in the pieces that a stream's `build_query` puts together."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
import sqlalchemy_bigquery

from tap_bigquery import arrays
from tap_bigquery.bigquery.relation import PARTITION_TIME, KeyColumn, Relation
from tap_bigquery.bigquery.request import Clock, Instant, Request
from tap_bigquery.bigquery.statement import Statement, literal, parameter, quote, table_path
from tap_bigquery.bigquery.types import bigquery_type
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.window import Window

Selector = Callable[[Request], Statement]
"""Writes the SELECT of a request that has no pick. A stream's goes through its `build_query`."""

# A bare column named like its table would mean the whole row, so every column is qualified by this.
ROW = "_tap_row"
BY_POSITION = "BY_POSITION"
"""Among rewrites: rebuild every struct, under fixed names."""


def plain(request: Request) -> Statement:
    return Statement.of(filtered(select_fields(table_of(request), request), request))


def every_column(request: Request) -> Statement:
    return Statement.of(sa.select(sa.literal_column("*")).select_from(table_of(request)))


def select_over(rows: Statement, fields: pa.Schema, request: Request) -> Statement:
    """The request's fields, window, order and rewrites, on top of a query that gives `fields`."""
    return plain(request.over(Relation(fields=fields, query=rows)))


def table_of(request: Request) -> sa.Table:
    relation = request.relation
    source = relation.query or Statement(table_path(relation.reference))
    text = f"(\n{source.last}\n) AS {ROW}" if relation.query else f"{source.last} AS {ROW}"
    if request.as_of:
        moment = instant(request.as_of)
        source = Statement.combining(f"{text} FOR SYSTEM_TIME AS OF {moment.last}", source, moment)
    else:
        source = Statement.combining(text, source)
    return sa.Table(ROW, sa.MetaData(), *_columns(relation.fields), info={"source": source})


def named_table(relation: Relation, fields: Iterable[pa.Field]) -> sa.Table:
    """Under its own name, for a subclass to select from or join."""
    table = relation.reference
    source = Statement(f"{table_path(table)} AS {quote(table.table_id)}")
    return sa.Table(
        table.table_id, sa.MetaData(), *_columns(fields), schema=table.dataset_id, info={"source": source}
    )


def _columns(fields: Iterable[pa.Field]) -> list[sa.Column[Any]]:
    return [sa.Column(field.name, _column_type(field), quote=True) for field in fields]


def _column_type(field: pa.Field) -> Any:
    if (name := bigquery_type(field)) == "STRUCT":
        made = sqlalchemy_bigquery.STRUCT(
            *((each.name, _column_type(each)) for each in arrays.subfields(field))
        )
    elif name in ("GEOGRAPHY", "INTERVAL", "JSON", "RANGE"):
        made = sa.String()  # as the tap sends them
    else:
        made = getattr(sqlalchemy_bigquery, name, sa.String)()
    return sa.ARRAY(made) if pa.types.is_list(field.type) else made


def instant(as_of: Instant | Clock) -> Statement:
    if isinstance(as_of, Instant):
        return Statement.of(parameter(as_of.name, KeyType.TIMESTAMP, as_of.at))
    now = "CURRENT_TIMESTAMP()"
    if as_of.seconds_behind:
        now = f"TIMESTAMP_SUB({now}, INTERVAL {as_of.seconds_behind:d} SECOND)"
        if as_of.not_before:
            now = f"GREATEST({now}, {literal(KeyType.TIMESTAMP, as_of.not_before)})"
    return Statement(now)


def select_fields(table: sa.Table, request: Request) -> sa.Select[Any]:
    """The request's fields and nothing else, at any depth."""
    columns: list[sa.Label[Any]] = []
    for field in request.fields:
        if request.key and request.key.name != request.key.field.name == field.name:
            expression = qualified(request.key.name)
        else:
            whole = request.relation.fields.field(field.name)
            expression = _project(qualified(field.name), field, whole, request.rewrites, depth=0)
        columns.append(sa.literal_column(expression).label(field.name))
    return sa.select(*columns).select_from(table)


def filtered(select: sa.Select[Any], request: Request) -> sa.Select[Any]:
    """The stream's own conditions, the window with its strict `>`, and the order."""
    select = select.where(*map(sa.literal_column, _conditions(request.relation, f"{ROW}.")))
    if key := request.key:
        column: sa.ColumnElement[Any] = sa.literal_column(qualified(key.name))
        window, (lower_name, upper_name) = request.window, request.bound_names
        bounds = []
        if window.lower is not None:
            bounds.append(column > parameter(lower_name, key.type, window.lower))
        if window.upper is not None:
            bounds.append(column <= parameter(upper_name, key.type, window.upper))
        if bounds:
            select = select.where(
                sa.or_(sa.and_(*bounds), column.is_(None)) if window.nulls else sa.and_(*bounds)
            )
        elif not window.nulls:
            select = select.where(column.is_not(None))
        if request.ordered:
            select = select.order_by(column.asc().nulls_first())
    return select if request.limit is None else select.limit(request.limit)


def qualified(name: str) -> str:
    return f"{ROW}.{_column_name(name)}"


def within(column: str, key_type: KeyType, window: Window) -> str:
    """The window's filter with literals, which are made from typed values."""
    bounds = " AND ".join(
        f"{column} {operator} {literal(key_type, bound)}"
        for operator, bound in ((">", window.lower), ("<=", window.upper))
        if bound is not None
    )
    if not bounds:
        return "TRUE" if window.nulls else f"{column} IS NOT NULL"
    return f"(({bounds}) OR {column} IS NULL)" if window.nulls else bounds


def row_restriction(relation: Relation, key: KeyColumn | None, window: Window) -> str:
    """The same filter for Storage Read, which takes no parameters."""
    conditions = [
        *_conditions(relation, ""),
        *([within(_column_name(key.name), key.type, window)] if key else []),
    ]
    return " AND ".join(condition for condition in conditions if condition != "TRUE")


def as_text(fields: Iterable[pa.Field], rewrites: Mapping[str, str], row: str = ROW) -> str:
    """One JSON text for these columns, whatever they are called."""
    values = (_project(f"{row}.{quote(field.name)}", field, field, rewrites, depth=0) for field in fields)
    return (
        f"TO_JSON_STRING(STRUCT({', '.join(f'{value} AS c{place}' for place, value in enumerate(values))}))"
    )


def _project(source: str, wanted: pa.Field, whole: pa.Field, rewrites: Mapping[str, str], depth: int) -> str:
    repeated = pa.types.is_list(wanted.type)
    item, position = (f"_tap_item{depth}", f"_tap_position{depth}") if repeated else (source, "")
    value = rewrites.get(bigquery_type(wanted), "{0}").format(item)
    if bigquery_type(wanted) == "STRUCT":
        available = {field.name: field for field in arrays.subfields(whole)}
        members = {
            field.name: _project(
                f"{item}.{quote(field.name)}", field, available[field.name], rewrites, depth + 1
            )
            for field in arrays.subfields(wanted)
        }
        if BY_POSITION in rewrites:
            members = {f"f{place}": member for place, member in enumerate(members.values())}
        if members != {name: f"{item}.{quote(name)}" for name in available} or BY_POSITION in rewrites:
            rebuilt = ", ".join(f"{member} AS {quote(name)}" for name, member in members.items())
            # An array holds no NULL, but a rebuilt NULL struct would be a struct of NULLs.
            value = f"STRUCT({rebuilt})" if repeated else f"IF({item} IS NULL, NULL, STRUCT({rebuilt}))"
    if repeated and value == item:
        return rewrites.get("ARRAY", "{0}").format(source)
    if repeated:
        items = f"UNNEST({source}) AS {item} WITH OFFSET AS {position}"
        return f"ARRAY(SELECT {value} FROM {items} ORDER BY {position})"  # noqa: S608  # names are quoted
    return value


def _conditions(relation: Relation, qualifier: str) -> list[str]:
    conditions = [f"(\n{condition}\n)" for condition in relation.conditions]
    if relation.requires_partition_filter and relation.partitioning:
        # It keeps every row, yet satisfies `require_partition_filter`.
        key = relation.key(relation.partitioning.column)
        name = f"{qualifier}{_column_name(key.name)}"
        conditions.append(f"({name} <= {literal(key.type, key.type.greatest)} OR {name} IS NULL)")
    return conditions


def _column_name(name: str) -> str:
    return name if name == PARTITION_TIME else quote(name)
