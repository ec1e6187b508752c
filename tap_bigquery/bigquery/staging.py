"""Tables that the tap writes: a copy of a result that is too large, and a view's rows to compare."""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from dataclasses import replace

from google.cloud import bigquery

from tap_bigquery import signals
from tap_bigquery.bigquery import failures, retries
from tap_bigquery.bigquery.reader import Reader, statistics
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.bigquery.statement import Statement, quote, table_path
from tap_bigquery.config.settings import Settings

logger = logging.getLogger(__name__)

# No history is longer, so an older table would be of no use.
_EXPIRY = "OPTIONS (expiration_timestamp = TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 7 DAY))"


def staging_table(settings: Settings, name: str) -> bigquery.TableReference:
    project, _, dataset = (settings.staging_dataset or "").rpartition(".")
    return bigquery.DatasetReference(project or settings.job_project, dataset).table(f"tap_bigquery_{name}")


def write_statement(select: Statement, table: bigquery.TableReference, key: KeyColumn | None) -> Statement:
    return select.prefixed(f"CREATE OR REPLACE TABLE {table_path(table)}{_clustering(key)} {_EXPIRY} AS")


def described(reader: Reader, table: bigquery.TableReference) -> Relation:
    return replace(reader.google.describe(table), is_copy=True)


@contextlib.contextmanager
def copied(
    reader: Reader, select: Statement, relation: Relation, key: KeyColumn | None
) -> Iterator[Relation]:
    """The SELECT's rows as a table, which has no limit on size."""
    if not reader.google.settings.staging_dataset:
        yield _temporary(reader, select, relation, key)
        return
    table = staging_table(reader.google.settings, uuid.uuid4().hex)
    try:
        reader.run(write_statement(select, table, key), relation)
        yield described(reader, table)
    finally:
        with signals.deferred(), retries.briefly():
            try:
                reader.google.client.delete_table(table, retry=reader.google.retry, not_found_ok=True)
            except Exception as error:  # noqa: BLE001
                logger.warning(
                    "Could not delete %s, which expires in 7 days: %s", table, failures.summary(error)
                )


def _temporary(reader: Reader, select: Statement, relation: Relation, key: KeyColumn | None) -> Relation:
    """A script's temporary table needs no write permission, and its maker can read it for a day."""
    script = select.prefixed(f"CREATE TEMP TABLE _tap_result{_clustering(key)} AS").followed_by("SELECT 1")
    for child in reader.child_jobs(reader.run(script, relation)):
        made = statistics(child).get("ddlTargetTable", {})
        if made.get("datasetId") and made["tableId"].endswith("_tap_result"):
            with contextlib.suppress(failures.MissingError, failures.DeniedError):
                return described(reader, bigquery.TableReference.from_api_repr(made))
    raise failures.RefusedError(
        "The rows are too many for one query. Set google_storage_bucket or staging_dataset."
    )


def _clustering(key: KeyColumn | None) -> str:
    return f" CLUSTER BY {quote(key.field.name)}" if key else ""
