"""SQLAlchemy statements, compiled for the BigQuery client. Names are quoted and values are parameters."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import sqlalchemy as sa
from google.cloud import bigquery
from sqlalchemy_bigquery.base import BigQueryCompiler, BigQueryDialect

from tap_bigquery import arrays
from tap_bigquery.bigquery.relation import PARTITION_TIME, KeyColumn, Relation
from tap_bigquery.bigquery.types import bigquery_type
from tap_bigquery.replication.keys import Key, KeyType
from tap_bigquery.replication.rules import Window

Expression = sa.ColumnElement[Any]

# A bare column named like its table would mean the whole row, so every column is qualified by this.
_ROW = "_tap_row"


class _Compiler(BigQueryCompiler):  # type: ignore[misc]
    def visit_bindparam(self, bindparam: sa.BindParameter[Any], **_options: Any) -> str:
        """The dialect writes placeholders for its DB-API, which guesses types from Python values."""
        self.binds[bindparam.key] = bindparam
        return f"@{bindparam.key}"


class _Dialect(BigQueryDialect):  # type: ignore[misc]
    statement_compiler = _Compiler


_DIALECT = _Dialect(paramstyle="named")


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    parameters: tuple[bigquery.ScalarQueryParameter, ...] = ()

    @classmethod
    def of(cls, select: sa.Select[Any]) -> Self:
        compiled = select.compile(dialect=_DIALECT)
        return cls(str(compiled), tuple(bind.value for bind in compiled.binds.values() if bind.value))

    def prefixed(self, head: str) -> Self:
        return replace(self, text=f"{head}\n{self.text}")


def quote(name: str) -> str:
    return _DIALECT.identifier_preparer.quote_identifier(name)


def table_path(table: bigquery.TableReference) -> str:
    return ".".join(map(quote, (table.project, table.dataset_id, table.table_id)))


def string_literal(text: str) -> str:
    """JSON's escapes are all valid in GoogleSQL."""
    return json.dumps(text, ensure_ascii=False)


def parameter(name: str, key_type: KeyType, value: Key) -> Expression:
    return sa.bindparam(
        name, bigquery.ScalarQueryParameter(name, key_type.value, _text(key_type, value)), sa.types.NULLTYPE
    )


def qualified(name: str) -> str:
    return f"{_ROW}.{_column_name(name)}"


def column(name: str) -> Expression:
    return sa.literal_column(qualified(name))


def select_from(relation: Relation, *columns: Expression) -> sa.Select[Any]:
    source = table_path(relation.table) if relation.table else f"(\n{relation.sql}\n)"
    select = sa.select(*columns).select_from(sa.table(sa.quoted_name(f"{source} AS {_ROW}", quote=False)))
    every_partition = _every_partition(relation, f"{_ROW}.")
    return select.where(sa.literal_column(every_partition)) if every_partition else select


def within(select: sa.Select[Any], key: KeyColumn, window: Window) -> sa.Select[Any]:
    bounds = []
    if window.lower is not None:
        bounds.append(column(key.name) > parameter("bookmark", key.type, window.lower))
    if window.upper is not None:
        bounds.append(column(key.name) <= parameter("watermark", key.type, window.upper))
    if not bounds:
        return select
    return select.where(
        sa.or_(sa.and_(*bounds), column(key.name).is_(None)) if window.nulls else sa.and_(*bounds)
    )


def sorted_by(select: sa.Select[Any], key: KeyColumn) -> sa.Select[Any]:
    return select.order_by(column(key.name).asc().nulls_first())


def row_restriction(relation: Relation, key: KeyColumn | None, window: Window) -> str:
    """The same filter for Storage Read, which takes no parameters: literals are made from typed values."""
    conditions = [_every_partition(relation, "")]
    if key:
        name = _column_name(key.name)
        bounds = " AND ".join(
            f"{name} {operator} {_literal(key.type, bound)}"
            for operator, bound in ((">", window.lower), ("<=", window.upper))
            if bound is not None
        )
        conditions.append(f"(({bounds}) OR {name} IS NULL)" if bounds and window.nulls else bounds)
    return " AND ".join(filter(None, conditions))


def select_fields(
    relation: Relation, fields: Iterable[pa.Field], rewrites: dict[str, str] | None = None
) -> sa.Select[Any]:
    """Select `fields` and nothing else, at any depth.

    `rewrites` maps a BigQuery type to the SQL that replaces each value of it, with `{0}` for the value.
    """
    columns: list[Expression] = []
    for field in fields:
        if (index := relation.fields.get_field_index(field.name)) < 0:
            source = expression = qualified(PARTITION_TIME)
        else:
            source = qualified(field.name)
            expression = _project(source, field, relation.fields.field(index), rewrites or {}, depth=0)
        columns.append(sa.literal_column(f"{expression} AS {quote(field.name)}"))
    return select_from(relation, *columns)


def _project(source: str, wanted: pa.Field, whole: pa.Field, rewrites: dict[str, str], depth: int) -> str:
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
        if members != {name: f"{item}.{quote(name)}" for name in available}:
            rebuilt = ", ".join(f"{member} AS {quote(name)}" for name, member in members.items())
            # An array holds no NULL, but a rebuilt NULL struct would be a struct of NULLs.
            value = f"STRUCT({rebuilt})" if repeated else f"IF({item} IS NULL, NULL, STRUCT({rebuilt}))"
    if repeated and value == item:
        return rewrites.get("ARRAY", "{0}").format(source)
    if repeated:
        items = f"UNNEST({source}) AS {item} WITH OFFSET AS {position}"
        return f"ARRAY(SELECT {value} FROM {items} ORDER BY {position})"  # noqa: S608  # names are quoted
    return value


def _every_partition(relation: Relation, qualifier: str) -> str:
    """A filter that keeps every row, yet satisfies `require_partition_filter`."""
    if not (relation.requires_partition_filter and relation.partitioning):
        return ""
    key = relation.key(relation.partitioning.column)
    name = f"{qualifier}{_column_name(key.name)}"
    return f"({name} <= {_literal(key.type, key.type.greatest)} OR {name} IS NULL)"


def _column_name(name: str) -> str:
    return name if name == PARTITION_TIME else quote(name)


def _literal(key_type: KeyType, value: Key) -> str:
    if key_type is KeyType.INT64:
        return f"{value:d}"
    text = string_literal(_text(key_type, value))
    return text if key_type is KeyType.STRING else f"{key_type} {text}"


def _text(key_type: KeyType, value: Key) -> str:
    text = str(key_type.to_json(value))
    return text.replace("T", " ") if key_type.is_temporal else text
