"""Types the SQL of the `queries` setting before any of it runs."""

import re

from tap_bigquery.bigquery import user_sql
from tap_bigquery.bigquery.reader import Reader, result_fields
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.statement import Statement
from tap_bigquery.errors import TapError


def describe_query(reader: Reader, text: str) -> Relation:
    recursive, select = user_sql.single_select(text.removeprefix("\ufeff"))
    query = Statement(select, ctes=(recursive,) if recursive else ())
    job = reader.dry_run(query, location=None)
    if job.statement_type != "SELECT":
        raise TapError(f"A custom query must be a single SELECT, and this is {job.statement_type}.")
    fields = result_fields(job)
    if len({name.casefold() for name in fields.names}) < len(fields):
        raise TapError("A custom query's columns need distinct names. Add AS to those that repeat.")
    if any(re.fullmatch(r"f\d+_", name) for name in fields.names):
        # BigQuery makes these names up for the result only, so an outer query cannot select them.
        raise TapError("Every column of a custom query needs a name. Add AS to each expression.")
    return Relation(fields=fields, query=query, location=job.location)
