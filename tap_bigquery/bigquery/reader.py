"""The ways to get rows out of BigQuery, apart from an export."""

import contextlib
import datetime as dt
import functools
import logging
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from google.cloud import bigquery

from tap_bigquery.bigquery import failures, rest, types
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.completeness import Batches, counted, require
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.bigquery.storage_read import (
    PARALLEL_STREAMS,
    StorageRead,
    UnavailableError,
    scanned_bytes,
    session_schema,
)
from tap_bigquery.errors import TapError
from tap_bigquery.replication.window import EVERY_ROW, Window
from tap_bigquery.units import spell_bytes

if TYPE_CHECKING:
    from google.cloud.bigquery_storage_v1.types import ReadSession

    from tap_bigquery.bigquery.statement import Statement

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Result:
    """A finished job's rows, not yet fetched."""

    rows: int | None
    batches: Iterable[Any]


class Reader:
    """Runs one stream's jobs and reads, and keeps its bill. Each read gives all its rows, or fails."""

    def __init__(self, google: Google, jobs: JobRunner, storage: StorageRead, stream: str) -> None:
        self.google, self.storage, self.stream = google, storage, stream
        self._jobs = jobs
        self.query_bytes = 0
        self.read_bytes = 0
        """Storage Read reports only an estimate."""
        self.knows_bill = True
        """False once BigQuery has withheld a count, so that the two above are too low."""

    @property
    def billed_bytes(self) -> int | None:
        return self.query_bytes + self.read_bytes if self.knows_bill else None

    def spell_bill(self) -> str:
        if not self.knows_bill:
            return "bytes billed unknown, since BigQuery withholds them"
        read = f", about {spell_bytes(self.read_bytes)} read directly" if self.read_bytes else ""
        return f"{spell_bytes(self.query_bytes)} billed for queries{read}"

    def run(
        self, statement: "Statement | Callable[[str], Statement]", relation: Relation
    ) -> bigquery.QueryJob:
        """`statement` may be a function of the job's id, which differs for each try."""

        def start(job_id: str, **options: Any) -> bigquery.QueryJob:
            made = statement(job_id) if callable(statement) else statement
            config = self._config(made, maximum_bytes_billed=self.google.settings.maximum_bytes_billed)
            return self.google.client.query(made.text, config, job_id=job_id, job_retry=None, **options)

        return self._jobs.run(start, relation.location, self._add_to_bill)

    def _add_to_bill(self, job: bigquery.QueryJob) -> None:
        """A script that fails is billed for the statements before."""
        self.query_bytes += job.total_bytes_billed or 0
        if job.total_bytes_billed is None and not job.error_result:
            self.knows_bill = False

    def child_jobs(self, job: bigquery.QueryJob) -> list[bigquery.QueryJob]:
        """The jobs of a script's statements, oldest first."""
        if not job.num_child_jobs:
            return []
        with failures.explained():
            children = list(self.google.client.list_jobs(job.project, job, retry=self.google.retry))
        return sorted(children, key=lambda child: (child.created, len(child.job_id), child.job_id))

    def dry_run(self, statement: "Statement", location: str | None) -> bigquery.QueryJob:
        return self.google.dry_run(statement.text, self._config(statement), location)

    def _config(self, statement: "Statement", **options: Any) -> bigquery.QueryJobConfig:
        logger.debug("%s: %s %s", self.stream, statement.text, statement.parameters)
        return bigquery.QueryJobConfig(
            query_parameters=list(statement.parameters),
            labels=self._jobs.labels(self.stream),
            **{name: value for name, value in options.items() if value is not None},
        )

    def rows_of(self, job: bigquery.QueryJob) -> list[tuple[Any, ...]]:
        """A small result, as Python values. A script's is that of its last statement."""
        pages = list(rest.pages(self.google, *_result_of(job)))
        rows = [row for page in pages for row in rest.python_rows(page)]
        require(pages[0].total_rows, len(rows))
        return rows

    def one_row(self, job: bigquery.QueryJob) -> tuple[Any, ...]:
        return self.rows_of(job)[0]

    def query(
        self, statement: "Statement", relation: Relation, fields: pa.Schema, *, ordered: bool
    ) -> Result:
        """Run a SELECT that has `fields`, or a script that ends in one. Reading its result table is free."""
        job = self.run(statement, relation)
        path, where = _result_of(job)
        total = rest.fetch_page(self.google, path, {**where, "maxResults": 0}).total_rows

        def by_storage() -> Batches:
            if not (table := job.destination or self._last_destination(job)):
                raise UnavailableError
            session = self.storage.open(table, streams=1 if ordered else PARALLEL_STREAMS)
            return self.storage.read(session, fields)

        def by_rest() -> Batches:
            return rest.read_pages(rest.pages(self.google, path, where), rest.result_schema, fields)

        def batches() -> Batches:
            try:
                yield from counted(_first_that_works([by_storage, by_rest]), total)
            except failures.MissingError as error:
                raise failures.ExpiredError("The query's result expired before it was read.") from error

        return Result(total, () if total == 0 else batches())

    def _last_destination(self, script: bigquery.QueryJob) -> bigquery.TableReference | None:
        """A script has no result table. Its last statement has, unless the listing does not show that yet."""
        children = self.child_jobs(script)
        is_whole = children and len(children) == script.num_child_jobs
        return children[-1].destination if is_whole and children[-1].statement_type == "SELECT" else None

    def open_table(
        self,
        relation: Relation,
        fields: pa.Schema,
        key: KeyColumn | None = None,
        window: Window = EVERY_ROW,
        snapshot: dt.datetime | None = None,
    ) -> "ReadSession":
        """A Storage Read session on the table itself."""
        restriction = ""
        if key or relation.conditions or relation.requires_partition_filter:
            from tap_bigquery.bigquery import sql

            restriction = sql.row_restriction(relation, key, window)
        open_session = functools.partial(
            self.storage.open, relation.reference, restriction=restriction, snapshot=snapshot
        )
        session = open_session(types.field_paths(fields, relation.fields))
        if session.streams and not set(fields.names) <= set(session_schema(session).names):
            # Some servers ignore a dotted path. Whole columns work everywhere, and are pruned here.
            session = open_session(fields.names)
        # From here on, its count is the least that it should deliver, where anything is known of that.
        is_filtered = relation.conditions or (key is not None and window != EVERY_ROW)
        is_whole = not (is_filtered or relation.partitions_expire or _was_written_after(relation, snapshot))
        counts = filter(None, (session.estimated_row_count, relation.rows))
        session.estimated_row_count = min(counts, default=0) if is_whole else 0
        return session

    def read_table(self, session: "ReadSession", fields: pa.Schema, table_bytes: int = 0) -> Batches:
        """`table_bytes` is held against the cap where the session withholds its estimate."""
        estimate, cap = scanned_bytes(session), self.google.settings.maximum_bytes_billed
        if cap and (most := table_bytes if estimate is None else estimate) > cap:
            about, otherwise = ("up to", "") if estimate is None else ("about", ", or select fewer columns")
            raise TapError(
                f"Reading it would bill {about} {most} bytes, over the cap of {cap}. "
                f"Raise maximum_bytes_billed{otherwise}."
            )
        self.read_bytes += estimate or 0
        self.knows_bill &= estimate is not None
        return counted(self.storage.read(session, fields), functools.partial(self._rows_owed, session))

    def _rows_owed(self, session: "ReadSession", arrived: int) -> int | None:
        """A session's count can be stale, so a read is short only if the table's count of now says so too."""
        if arrived >= session.estimated_row_count:
            return None
        try:
            now = rest.fetch_page(self.google, f"/{session.table}/data", {"maxResults": 0}).total_rows
        except (failures.DeniedError, failures.RefusedError):
            return None  # under a row access policy, whose hidden rows the counts include
        return now if now is not None and arrived < now else None

    def list_rows(self, relation: Relation, fields: pa.Schema, limit: int | None = None) -> Batches:
        """The table over REST, which is free but slow.

        Its pages carry no schema and share no snapshot, so each is used only if the table is still as described.
        """
        # Cells come in the table's order, whatever order was asked for.
        sent = pa.schema([field for field in relation.fields if field.name in set(fields.names)])
        # The names go into the URL, so leave them out when there is no need.
        selected = {"selectedFields": ",".join(sent.names)} if len(sent) < len(relation.fields) else {}
        totals: set[int] = set()

        def schema_of(page: rest.Page) -> pa.Schema:
            totals.update([] if page.total_rows is None else [page.total_rows])
            now = self.google.describe(relation.reference)
            was_written = now.modified != relation.modified or now.is_streaming or len(totals) > 1
            if now.fields != relation.fields or (was_written and limit is None):
                raise failures.RefusedError(
                    "The table changed while it was read over REST, which has no snapshot. Run again, or grant "
                    "roles/bigquery.readSessionUser so that Storage Read can be used."
                )
            return sent

        def reported(arrived: int) -> int | None:
            if limit is None:
                return min(totals, default=relation.rows or None)
            return None if arrived >= limit or relation.is_streaming else min(totals, default=None)

        pages = rest.pages(self.google, f"{relation.reference.path}/data", selected, limit)
        return counted(rest.read_pages(pages, schema_of, fields), reported)


def _first_that_works(routes: list[Callable[[], Generator[Any]]]) -> Generator[Any]:
    """Try each route in turn until one gives rows. After the first row there is no going back."""
    for route in routes:
        try:
            items = route()
            first = next(items, None)
        except (UnavailableError, failures.DeniedError, failures.RefusedError) as error:
            if route is routes[-1]:
                raise
            logger.debug("Trying another route after: %s", error)
            continue
        with contextlib.closing(items):
            if first is not None:
                yield first
            yield from items
        return


def estimated_bytes(dry_run: bigquery.QueryJob) -> int | None:
    """None where BigQuery cannot say, as of an external table, or will not, as under a row access policy."""
    is_guess = statistics(dry_run).get("totalBytesProcessedAccuracy") in ("UNKNOWN", "LOWER_BOUND")
    return (dry_run.total_bytes_processed or None) if is_guess else dry_run.total_bytes_processed


def result_fields(dry_run: bigquery.QueryJob) -> pa.Schema:
    return types.arrow_schema(field.to_api_repr() for field in dry_run.schema or [])


def statistics(job: bigquery.QueryJob) -> dict[str, Any]:
    """For those to which the client has no accessor."""
    return job._properties.get("statistics", {}).get("query", {})  # noqa: SLF001


def _result_of(job: bigquery.QueryJob) -> tuple[str, dict[str, Any]]:
    return f"/projects/{job.project}/queries/{job.job_id}", {"location": job.location}


def _was_written_after(relation: Relation, snapshot: dt.datetime | None) -> bool:
    return snapshot is not None and int(relation.modified or 0) > snapshot.timestamp() * 1000
