"""Reads one stream's rows by the cheapest route that works, and keeps its bill."""

import contextlib
import datetime as dt
import functools
import logging
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from google.cloud import bigquery

from tap_bigquery import signals
from tap_bigquery.bigquery import failures, rest, types
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.bigquery.storage_read import PARALLEL_STREAMS, StorageRead, UnavailableError, session_schema
from tap_bigquery.errors import TapError
from tap_bigquery.replication.rules import EVERY_ROW, Window

if TYPE_CHECKING:
    from google.cloud.bigquery_storage_v1.types import ReadSession

    from tap_bigquery.bigquery.sql import Statement

logger = logging.getLogger(__name__)

Batches = Generator[pa.RecordBatch]


@dataclass(frozen=True, slots=True)
class Result:
    """A finished job's rows, not yet fetched."""

    rows: int | None
    batches: Iterable[Any]


class Reader:
    def __init__(self, google: Google, jobs: JobRunner, storage: StorageRead, stream: str) -> None:
        self.google, self.storage, self.stream = google, storage, stream
        self._jobs = jobs
        self.query_bytes = 0
        self.read_bytes = 0
        """Storage Read reports only an estimate."""

    def run(
        self, statement: "Statement | Callable[[str], Statement]", relation: Relation
    ) -> bigquery.QueryJob:
        """`statement` may be a function of the job's id, which differs for each try."""

        def start(job_id: str, **options: Any) -> bigquery.QueryJob:
            made = statement(job_id) if callable(statement) else statement
            config = self._config(made, maximum_bytes_billed=self.google.settings.maximum_bytes_billed)
            return self.google.client.query(made.text, config, job_id=job_id, job_retry=None, **options)

        job = self._jobs.run(start, relation.location)
        self.query_bytes += job.total_bytes_billed or 0
        return job

    def dry_run(self, statement: "Statement", location: str | None) -> bigquery.QueryJob:
        config = self._config(statement, dry_run=True, use_query_cache=False)
        location = self.google.settings.location or location
        with failures.explained():
            return self.google.client.query(
                statement.text, config, location=location, retry=self.google.retry, job_retry=None
            )

    def _config(self, statement: "Statement", **options: Any) -> bigquery.QueryJobConfig:
        logger.debug("%s: %s %s", self.stream, statement.text, statement.parameters)
        return bigquery.QueryJobConfig(
            query_parameters=list(statement.parameters),
            labels=self._jobs.labels(self.stream),
            **{name: value for name, value in options.items() if value is not None},
        )

    def one_row(self, job: bigquery.QueryJob) -> tuple[Any, ...]:
        with failures.explained():
            return next(iter(job.result(page_size=1, retry=self.google.retry, job_retry=None))).values()

    def query(
        self, statement: "Statement", relation: Relation, fields: pa.Schema, *, ordered: bool
    ) -> Result:
        """Run a SELECT of `fields`. Reading its result table is free."""
        job = self.run(statement, relation)
        path, where = f"/projects/{job.project}/queries/{job.job_id}", {"location": job.location}
        total = int(rest.fetch_page(self.google, path, {**where, "maxResults": 0}).total_rows or 0)

        def by_storage() -> Batches:
            session = self.storage.open(job.destination, streams=1 if ordered else PARALLEL_STREAMS)
            return self.storage.read(session, fields)

        def by_rest() -> Batches:
            return rest.read_pages(self.google, path, where, fields, fields)

        def batches() -> Batches:
            try:
                routes = [by_storage, by_rest] if job.destination else [by_rest]
                yield from counted(first_that_works(routes), total)
            except failures.MissingError as error:
                raise failures.ExpiredError("The query's result expired before it was read.") from error

        return Result(total, batches() if total else ())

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
        if key or relation.requires_partition_filter:
            from tap_bigquery.bigquery import sql

            restriction = sql.row_restriction(relation, key, window)
        open_session = functools.partial(
            self.storage.open, relation.reference, restriction=restriction, snapshot=snapshot
        )
        session = open_session(types.field_paths(fields, relation.fields))
        if session.streams and not set(fields.names) <= set(session_schema(session).names):
            # Some servers ignore a dotted path. Whole columns work everywhere, and are pruned here.
            session = open_session(fields.names)
        return session

    def read_table(self, session: "ReadSession", fields: pa.Schema) -> Batches:
        estimate, cap = session.estimated_total_bytes_scanned, self.google.settings.maximum_bytes_billed
        if cap and estimate > cap:
            raise TapError(
                f"Reading it would bill about {estimate} bytes, over the cap of {cap}. "
                "Raise maximum_bytes_billed, or select fewer columns."
            )
        self.read_bytes += estimate
        return self.storage.read(session, fields)

    def list_rows(self, relation: Relation, fields: pa.Schema, limit: int | None = None) -> Batches:
        """The table over REST, which is free but slow."""
        # Cells come in the table's order, whatever order was asked for.
        sent = pa.schema([field for field in relation.fields if field.name in set(fields.names)])
        # The names go into the URL, so leave them out when there is no need.
        selected = {"selectedFields": ",".join(sent.names)} if len(sent) < len(relation.fields) else {}
        path = f"{relation.reference.path}/data"
        if limit is None:
            yield from rest.read_pages(self.google, path, selected, sent, fields)
        elif (page := rest.fetch_page(self.google, path, {**selected, "maxResults": limit})).rows:
            yield rest.to_batch(page, sent, fields)

    @contextlib.contextmanager
    def staged(
        self, select: "Statement", relation: Relation, cluster_by: KeyColumn | None
    ) -> Iterator[Relation]:
        """The SELECT's rows as a table in `staging_dataset`, which has no limit on size."""
        from tap_bigquery.bigquery import sql

        project, _, dataset = (self.google.settings.staging_dataset or "").rpartition(".")
        place = bigquery.DatasetReference(project or self.google.settings.job_project, dataset)
        table = place.table(f"tap_bigquery_{uuid.uuid4().hex}")
        clustering = f" CLUSTER BY {sql.quote(cluster_by.field.name)}" if cluster_by else ""
        expiry = "OPTIONS (expiration_timestamp = TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 7 DAY))"
        head = f"CREATE OR REPLACE TABLE {sql.table_path(table)}{clustering} {expiry} AS"
        try:
            self.run(select.prefixed(head), relation)
            yield self.google.describe(table)
        finally:
            with signals.deferred():
                try:
                    self.google.client.delete_table(table, retry=failures.retry_for(5), not_found_ok=True)
                except Exception as error:  # noqa: BLE001
                    logger.warning(
                        "Could not delete %s, which expires in 7 days: %s", table, failures.summary(error)
                    )


def first_that_works(routes: list[Callable[[], Generator[Any]]]) -> Generator[Any]:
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


def counted(batches: Batches, expected: int | None) -> Batches:
    rows = 0
    with contextlib.closing(batches):
        for batch in batches:
            rows += batch.num_rows
            yield batch
    if expected is not None and rows != expected:
        raise TapError(f"BigQuery reported {expected} rows but delivered {rows}. Run again.")
