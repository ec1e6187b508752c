"""Compiles SQLAlchemy's statements for the BigQuery client. Names are quoted and values are parameters."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

import sqlalchemy as sa
from google.cloud import bigquery
from sqlalchemy_bigquery.base import BigQueryCompiler, BigQueryDialect, BigQueryIdentifierPreparer

from tap_bigquery.replication.keys import Key, KeyType


@dataclass(frozen=True, slots=True)
class Statement:
    """One query, or a script that ends with it."""

    last: str
    parameters: tuple[bigquery.ScalarQueryParameter, ...] = ()
    ctes: tuple[str, ...] = ()
    """Kept apart because BigQuery allows WITH RECURSIVE only at the top."""
    earlier: tuple[str, ...] = ()
    """The statements before the last."""

    @classmethod
    def of(cls, element: sa.ClauseElement) -> Self:
        compiled = element.compile(dialect=DIALECT)
        parts = [*compiled.sources, *(cls("", (bind.value,)) for bind in compiled.typed_binds)]  # type: ignore[attr-defined]
        return cls.combining(str(compiled), *parts)

    @classmethod
    def combining(cls, last: str, *parts: "Statement") -> Self:
        """`last` has the text of the `parts` in it."""
        parameters = {each.name: each for part in parts for each in part.parameters}
        ctes = dict.fromkeys(cte for part in parts for cte in part.ctes)
        earlier = dict.fromkeys(text for part in parts for text in part.earlier)
        return cls(last, tuple(parameters.values()), tuple(ctes), tuple(earlier))

    @property
    def text(self) -> str:
        return ";\n".join([*self.earlier, self._with_ctes])

    def prefixed(self, head: str) -> Self:
        return replace(self, last=f"{head}\n{self._with_ctes}", ctes=())

    def followed_by(self, last: str) -> Self:
        return replace(self, last=last, ctes=(), earlier=(*self.earlier, self._with_ctes))

    @property
    def _with_ctes(self) -> str:
        return f"WITH {', '.join(self.ctes)}\n{self.last}" if self.ctes else self.last


class _Compiler(BigQueryCompiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.sources: list[Statement] = []
        self.typed_binds: list[sa.BindParameter[Any]] = []
        super().__init__(*arguments, **options)

    def visit_table(self, table: sa.Table, **options: Any) -> str:
        """A table of ours carries its whole FROM item, which may be a query or name an instant."""
        if not (source := getattr(table, "info", {}).get("source")) or not options.get("asfrom"):
            return super().visit_table(table, **options)
        self.sources.append(source)
        return source.last

    def visit_bindparam(self, bindparam: sa.BindParameter[Any], **options: Any) -> str:
        """The dialect writes placeholders for its DB-API, which guesses types from Python values."""
        if not isinstance(bindparam.value, bigquery.ScalarQueryParameter):
            return super().visit_bindparam(bindparam, **options | {"literal_binds": True})
        self.typed_binds.append(bindparam)
        return f"@{bindparam.key}"

    def render_literal_value(self, value: Any, type_: Any) -> str:
        """The dialect doubles each percent sign, for its DB-API again."""
        return string_literal(value) if isinstance(value, str) else super().render_literal_value(value, type_)


class _Preparer(BigQueryIdentifierPreparer):  # type: ignore[misc]
    """The dialect would rewrite the characters that only older column names lack."""

    def format_label(self, label: Any, name: str | None = None) -> str:
        return self.quote_identifier(name or label.name)


class _Dialect(BigQueryDialect):  # type: ignore[misc]
    statement_compiler = _Compiler
    preparer = _Preparer


DIALECT = _Dialect(paramstyle="named")


def quote(name: str) -> str:
    return DIALECT.identifier_preparer.quote_identifier(name)


def table_path(table: bigquery.TableReference) -> str:
    return ".".join(map(quote, (table.project, table.dataset_id, table.table_id)))


def string_literal(text: str) -> str:
    """JSON's escapes are all valid in GoogleSQL."""
    return json.dumps(text, ensure_ascii=False)


def parameter(name: str, key_type: KeyType, value: Key) -> sa.ColumnElement[Any]:
    typed = bigquery.ScalarQueryParameter(name, key_type.value, _text(key_type, value))
    return sa.bindparam(name, typed, sa.types.NULLTYPE)


def literal(key_type: KeyType, value: Key) -> str:
    if key_type is KeyType.INT64:
        return f"{value:d}"
    text = string_literal(_text(key_type, value))
    return text if key_type is KeyType.STRING else f"{key_type} {text}"


def _text(key_type: KeyType, value: Key) -> str:
    text = str(key_type.to_json(value))
    return text.replace("T", " ") if key_type.is_temporal else text
