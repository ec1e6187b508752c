"""Checks and types the SQL of the `queries` setting before any of it runs."""

import re

from tap_bigquery.bigquery import types
from tap_bigquery.bigquery.reader import Reader
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.sql import Statement
from tap_bigquery.errors import TapError

_COMMENT = r"--[^\n]*|\#[^\n]*|/\*.*?\*/"
_QUOTED = r"""(?P<quote>'''|\"\"\"|['"`])(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote)"""
_TOKEN = re.compile(rf"(?P<comment>{_COMMENT})|{_QUOTED}|\w+|\S", re.DOTALL)
_LONGEST_QUERY = 1_024_000  # BigQuery's own limit


def describe_query(reader: Reader, text: str) -> Relation:
    select = _single_select(text.removeprefix("\ufeff"))
    job = reader.dry_run(Statement(select), location=None)
    if job.statement_type != "SELECT":
        raise TapError(f"A custom query must be a single SELECT, and this is {job.statement_type}.")
    fields = types.arrow_schema(field.to_api_repr() for field in job.schema or [])
    if len({name.casefold() for name in fields.names}) < len(fields):
        raise TapError("A custom query's columns need distinct names. Add AS to those that repeat.")
    if any(re.fullmatch(r"f\d+_", name) for name in fields.names):
        # BigQuery makes these names up for the result only, so an outer query cannot select them.
        raise TapError("Every column of a custom query needs a name. Add AS to each expression.")
    return Relation(fields=fields, sql=select, location=job.location)


def _single_select(text: str) -> str:
    """Without its closing semicolon, so that it can stand inside another query."""
    if len(text) > _LONGEST_QUERY:
        raise TapError(f"A custom query may have at most {_LONGEST_QUERY:,} characters.")
    tokens = [token for token in _TOKEN.finditer(text) if not token["comment"]]
    while tokens and tokens[-1][0] == ";":
        tokens.pop()
    words = [token[0].upper() for token in tokens]
    if ";" in words or words[:1] not in (["SELECT"], ["WITH"], ["FROM"], ["("]):
        raise TapError("A custom query must be a single SELECT.")
    return text[: tokens[-1].end()]
