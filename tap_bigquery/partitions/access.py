"""A table's access controls. Files carry none of them, and a load that truncates can remove some."""

from typing import Any

from google.cloud import bigquery

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.request import Request
from tap_bigquery.errors import TapError
from tap_bigquery.partitions import tables

RESTRICTED = "exportedUnderPolicies"
"""The key of `_table.json` that marks files which may hold only what one identity could see."""

_COLUMN_CONTROLS = ("policyTags", "dataPolicies", "dataPolicyList", "dataGovernanceTagsInfo")
_UNANSWERED = (failures.DeniedError, failures.MissingError, failures.RefusedError)


def has_row_policies(google: Google, table: bigquery.Table) -> bool:
    """Only an owner may list them. Anyone who may read the table can tell from a dry run, which is free."""
    try:
        path = f"{table.path}/rowAccessPolicies"
        return bool(google.get(path, {}, lambda reply: reply.json().get("rowAccessPolicies")))
    except _UNANSWERED:
        pass
    try:
        return dry_run_shows_policies(google, table)
    except _UNANSWERED as error:
        raise TapError(
            f"Cannot tell whether {tables.short_name(table.reference)} has row access policies: {error} "
            "The permission bigquery.rowAccessPolicies.list would also do."
        ) from error


def was_restricted(job: bigquery.ExtractJob) -> bool:
    """Whether a policy may have left rows out of the job's files, or masked their values."""
    return _was_applied(job, "rowLevelSecurity") or _was_applied(job, "dataMasking")


def protected_columns(definition: dict[str, Any]) -> list[str]:
    return [path for path, field in tables.schema_fields(definition) if _is_protected(field)]


def _is_protected(field: dict[str, Any]) -> bool:
    """A column whose tag was removed keeps `{"names": []}`."""
    controls = (field.get(name) for name in _COLUMN_CONTROLS)
    return any(any(each.values()) if isinstance(each, dict) else each for each in controls)


def dry_run_shows_policies(google: Google, table: bigquery.Table) -> bool:

    from tap_bigquery.bigquery import sql

    relation = Relation.from_table(table)
    statement = sql.plain(Request(relation, relation.fields).narrowed())
    config = bigquery.QueryJobConfig(dry_run=True, use_query_cache=False)
    with failures.explained():
        job = google.client.query(
            statement.text, config, location=table.location, retry=google.retry, job_retry=None
        )
    # Under a policy, BigQuery hides the bytes.
    return _was_applied(job, "rowLevelSecurity") or job.total_bytes_processed is None


def _was_applied(job: bigquery.ExtractJob | bigquery.QueryJob, control: str) -> bool:
    statistics = job._properties.get("statistics", {})  # noqa: SLF001  # the client has no accessor
    return bool(statistics.get(f"{control}Statistics", {}).get(f"{control}Applied"))
