"""Turns "these fields of this relation" into rows, by a query or through the bucket."""

import contextlib
import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.reader import Reader, Result
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.replication.rules import EVERY_ROW, Window

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tap_bigquery.bigquery.sql import Statement


class Route(enum.Enum):
    QUERY = "query"
    EXPORT = "export"
    FINAL_EXPORT = "direct export"
    """BigQuery writes the batch files itself."""


@dataclass(frozen=True, slots=True)
class Request:
    relation: Relation
    fields: pa.Schema
    key: KeyColumn | None = None
    window: Window = EVERY_ROW
    ordered: bool = False


@dataclass(frozen=True)
class Extractor:
    reader: Reader
    route: Route
    export_prefix: str = ""
    """`bucket/…`, to which each export adds a folder's name."""
    compression: str = "SNAPPY"

    @property
    def exports(self) -> bool:
        return self.route is not Route.QUERY

    def build_query(self, request: Request) -> "sa.Select[Any]":
        from tap_bigquery.bigquery import sql

        rewrites = {}
        if self.exports:
            from tap_bigquery.bigquery import export

            rewrites = export.FINAL_REWRITES if self.route is Route.FINAL_EXPORT else export.REWRITES
        select = sql.select_fields(request.relation, request.fields, rewrites)
        if request.key:
            select = sql.within(select, request.key, request.window)
        return sql.sorted_by(select, request.key) if request.key and request.ordered else select

    def select(self, request: Request) -> "Statement":
        from tap_bigquery.bigquery.sql import Statement

        return Statement.of(self.build_query(request))

    def scanned_bytes(self, request: Request) -> int:
        """By a dry run, which is free."""
        return self.reader.dry_run(self.select(request), request.relation.location).total_bytes_processed or 0

    @contextlib.contextmanager
    def fetch(self, request: Request) -> Iterator[Result]:
        """Runs the job on entry. Whatever it left in the bucket is gone on exit."""
        with contextlib.ExitStack() as stack:
            result = None
            if self.exports:
                try:
                    result = stack.enter_context(self._export(request))
                except failures.RefusedError as error:
                    # Its words for wildcard tables and INFORMATION_SCHEMA, which only a query can read.
                    if "meta tables" not in str(error):
                        raise
            yield result or self.reader.query(
                self._plain.select(request), request.relation, request.fields, ordered=request.ordered
            )

    def _export(self, request: Request) -> contextlib.AbstractContextManager[Result]:
        from tap_bigquery.bigquery.export import Export

        export = Export(self.reader, self.export_prefix)
        if self.route is Route.FINAL_EXPORT:
            return export.left_in_place(self.select(request), request.relation, self.compression)
        return export.downloaded(self.select(request), request.relation, request.fields)

    @property
    def _plain(self) -> "Extractor":
        return Extractor(self.reader, Route.QUERY)

    def staged(
        self, request: Request, cluster_by: KeyColumn | None = None
    ) -> contextlib.AbstractContextManager[Relation]:
        return self.reader.staged(self._plain.select(request), request.relation, cluster_by)
