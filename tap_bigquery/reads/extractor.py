"""Writes a request's SQL and runs it as a job."""

import contextlib
import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.reader import Reader, Result, estimated_bytes, result_fields
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.bigquery.request import Instant, Request
from tap_bigquery.reads.plan import Route, Step
from tap_bigquery.replication.window import Window

if TYPE_CHECKING:
    from tap_bigquery.bigquery.probes import Survey
    from tap_bigquery.bigquery.sql import Selector
    from tap_bigquery.bigquery.statement import Statement


@dataclass(frozen=True)
class Extractor:
    """The hands of a plan: everything that turns one of its requests into a statement or a job.

    It chooses nothing. The SQL modules load on first use, since a plain table needs none.
    """

    reader: Reader
    select: "Selector"
    export_prefix: str = ""
    """`bucket/…`, to which each export adds a folder's name."""
    compression: str = "SNAPPY"
    _scanned: dict[tuple[str, ...], int | None] = field(default_factory=dict)

    def statement(self, request: Request, route: Route = Route.QUERY) -> "Statement":
        from tap_bigquery.bigquery import comparison

        if route in (Route.EXPORT, Route.DIRECT_EXPORT):
            from tap_bigquery.bigquery import export

            request = replace(
                request, rewrites=export.REWRITES if route is Route.EXPORT else export.FINAL_REWRITES
            )
        return comparison.statement(request, self.select)

    def statements(self, step: Step) -> list["Statement"]:
        """What the step runs, or begins with."""
        from tap_bigquery.bigquery import export, probes

        match step.route:
            case Route.STORAGE_READ | Route.REST:
                return []
            case Route.PROBE:
                return [self._probe_statement(step)]
            case Route.REFRESH:
                return [self.refresh_statement(step)]
            case Route.SLICES | Route.WINDOWS:
                return [probes.survey(step.request, self.select)]
            case Route.EXPORT | Route.DIRECT_EXPORT:
                pattern = f"{self.export_prefix}tap-bigquery-plan/part-*.parquet"
                return [
                    export.export_statement(
                        self.statement(step.request, step.route), pattern, self.compression
                    )
                ]
        return [self.statement(step.request.with_key())]

    def _probe_statement(self, step: Step) -> "Statement":
        from tap_bigquery.bigquery import probes

        if step.question and step.request.key:
            return probes.probe(step.request, step.request.key, step.question, self.select)
        return probes.census(step.request, self.select)

    def refresh_statement(self, step: Step) -> "Statement":
        from tap_bigquery.bigquery import staging

        source = step.source or step.request
        return staging.write_statement(self.statement(source), step.request.relation.reference, source.key)

    def probe(self, step: Step) -> tuple[Any, ...]:
        return self._ask(self._probe_statement(step), step.request.relation)

    def survey(self, request: Request) -> "Survey":
        from tap_bigquery.bigquery import probes

        return probes.read_survey(self._ask(probes.survey(request, self.select), request.relation))

    def counts(self, request: Request, key: KeyColumn, windows: list[Window]) -> tuple[int, ...]:
        from tap_bigquery.bigquery import probes

        return self._ask(probes.counts(request, key, windows, self.select), request.relation)

    def _ask(self, statement: "Statement", relation: Relation) -> tuple[Any, ...]:
        return self.reader.one_row(self.reader.run(statement, relation))

    def scanned_bytes(self, request: Request) -> int | None:
        """By a dry run, which is free. A row access policy hides the figure, and then the table's size stands in."""
        statement = self.statement(replace(request, as_of=None, ordered=False))
        asked = (statement.text, *(str(parameter.value) for parameter in statement.parameters))
        if asked not in self._scanned:
            self._scanned[asked] = estimated_bytes(self.reader.dry_run(statement, request.relation.location))
        scanned = self._scanned[asked]
        return (request.relation.size or None) if scanned is None else scanned

    def fields_at(self, relation: Relation, instant: dt.datetime) -> pa.Schema:
        """The fields that a table had then, by a dry run. Today's if BigQuery will not say."""
        from tap_bigquery.bigquery import sql

        everything = sql.every_column(Request(relation, relation.fields, as_of=Instant(instant)))
        try:
            return result_fields(self.reader.dry_run(everything, relation.location)) or relation.fields
        except (failures.DeniedError, failures.MissingError, failures.RefusedError):
            return relation.fields

    def fetch(self, request: Request, route: Route) -> contextlib.AbstractContextManager[Result]:
        """The job has run once this is entered. Whatever it left in the bucket is gone on exit."""
        statement, relation = self.statement(request, route), request.relation
        if route is Route.QUERY:
            result = self.reader.query(statement, relation, request.result_fields, ordered=request.ordered)
            return contextlib.nullcontext(result)
        from tap_bigquery.bigquery.export import Export

        export = Export(self.reader, self.export_prefix)
        if route is Route.DIRECT_EXPORT:
            return export.left_in_place(statement, relation, self.compression)
        return export.downloaded(statement, relation, request.result_fields)

    @contextlib.contextmanager
    def staged(self, request: Request) -> Iterator[Request]:
        """The same request of a table that holds its rows, clustered by its key."""
        from tap_bigquery.bigquery import staging

        rows = replace(request.with_key(), ordered=False)
        with staging.copied(self.reader, self.statement(rows), rows.relation, rows.key) as copy:
            yield request.over(copy)
