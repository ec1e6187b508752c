"""`tap-bigquery --plan`: what a sync would read and cost. Dry runs and unread sessions are free."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.export import export_statement
from tap_bigquery.bigquery.sql import Statement
from tap_bigquery.bigquery.storage_read import UnavailableError
from tap_bigquery.concurrency import thread_pool
from tap_bigquery.errors import RunError, TapError
from tap_bigquery.output import stdout
from tap_bigquery.reads.extractor import Request
from tap_bigquery.reads.oversize import LEAST_BILLED_BYTES, WINDOW_BYTES
from tap_bigquery.streams.base import BigQueryStream
from tap_bigquery.units import spell_bytes

# On-demand prices in the US multi-region, before the monthly free allowances.
_QUERY_DOLLARS_PER_BYTE, _READ_DOLLARS_PER_BYTE = 6.25 / 2**40, 1.10 / 2**40
_BUCKET_PERMISSIONS = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")]


@dataclass
class StreamPlan:
    stream: str
    method: str
    key: str | None
    bookmark: Any = None
    route: str = "none"
    why: str = "it cannot be described"
    estimated_bytes: int = 0
    estimated_dollars: float = 0.0
    upper_bound: str | None = None
    """Why the real figure may be lower."""
    missing_permissions: dict[str, str] = field(default_factory=dict)
    """Each with the role that grants it."""
    error: str | None = None
    statements: list[dict[str, Any]] = field(default_factory=list)


def print_plan(streams: Sequence[BigQueryStream], *, as_json: bool, with_sql: bool) -> None:
    with thread_pool(8) as pool:
        plans = list(pool.map(lambda stream: _Planner(stream).plan(), streams))
    total = StreamPlan("total", "", "", "", "", "")
    total.estimated_bytes = sum(plan.estimated_bytes for plan in plans)
    total.estimated_dollars = sum(plan.estimated_dollars for plan in plans)
    total.upper_bound = next((plan.upper_bound for plan in plans if plan.upper_bound), None)
    if as_json:
        summed = {"estimated_bytes": total.estimated_bytes, "estimated_dollars": total.estimated_dollars}
        text = json.dumps(
            {"streams": [dataclasses.asdict(plan) for plan in plans], "total": summed}, indent=2
        )
    else:
        text = "\n".join(
            [*_table([*plans, total]), *(line for plan in plans for line in _notes(plan, with_sql=with_sql))]
        )
    stdout.write_lines(f"{text}\n".encode())
    if failing := [plan.stream for plan in plans if plan.error]:
        raise TapError(f"{len(failing)} of {len(plans)} streams would fail: {', '.join(failing)}.")


class _Planner:
    def __init__(self, stream: BigQueryStream) -> None:
        self._stream, self._reader = stream, stream.reader
        self._plan = StreamPlan(stream.name, stream.replication_method, stream.replication_key)

    def plan(self) -> StreamPlan:
        try:
            self._fill()
        except RunError:
            raise
        except TapError as error:
            self._plan.error = str(error)
            if isinstance(error, failures.DeniedError) and error.role:
                named = re.search(r"\b(bigquery|storage)\.[a-z]+\.[a-zA-Z]+", str(error))
                self._plan.missing_permissions[named[0] if named else "access to the data"] = error.role
        return self._plan

    def _fill(self) -> None:
        plan = self._plan
        if not self._stream.shape.projections:
            plan.why = "no column is selected, or it is mapped to null"
            return
        intent, extractor = self._stream.intent(), self._stream.extractor
        plan.bookmark, plan.why = intent.bookmark, "nothing is due"
        if extractor.exports:
            self._check_bucket(extractor.export_prefix.partition("/")[0])
        for request in intent.requests:
            why = (
                "a bucket is set"
                if extractor.exports
                else "incremental"
                if request.key
                else request.relation.why_not_direct
            )
            if why is None and self._add_direct_read(request):
                continue
            plan.route, plan.why = extractor.route.value, why or "BigQuery refuses a direct read"
            if intent.probe:
                plan.upper_bound = "if nothing is new, only the probe of the key column runs"
                if request.ordered and request.relation.size > WINDOW_BYTES:
                    plan.why += "; a large read goes in windows, for up to twice this"
                self._add_job(intent.probe, request)
            if request.relation.clustering:
                plan.upper_bound = plan.upper_bound or "a dry run does not count what clustering saves"
            select = extractor.select(request)
            pattern = f"{extractor.export_prefix}tap-bigquery-plan/part-*.parquet"
            self._add_job(
                export_statement(select, pattern, extractor.compression) if extractor.exports else select,
                request,
            )
            if not extractor.exports:
                self._check_storage_read(request)

    def _add_job(self, statement: Statement, request: Request) -> None:
        parameters = {parameter.name: parameter.value for parameter in statement.parameters}
        self._plan.statements.append({"sql": statement.text, "parameters": parameters})
        scanned = self._reader.dry_run(statement, request.relation.location).total_bytes_processed or 0
        self._add(scanned and max(scanned, LEAST_BILLED_BYTES), _QUERY_DOLLARS_PER_BYTE)

    def _add_direct_read(self, request: Request) -> bool:
        plan = self._plan
        try:
            session = self._reader.open_table(request.relation, request.fields)
        except UnavailableError:
            plan.route, plan.why = "rest", self._note_unavailable()
        except (failures.DeniedError, failures.RefusedError):
            return False
        else:
            plan.route, plan.why = "storage read", "a plain table needs no job"
            self._add(session.estimated_total_bytes_scanned, _READ_DOLLARS_PER_BYTE)
        return True

    def _check_storage_read(self, request: Request) -> None:
        """A result is read faster with the same permission that a table needs."""
        try:
            if request.relation.is_stored:
                self._reader.open_table(request.relation, request.fields)
        except UnavailableError:
            self._plan.why += f"; the result comes over REST: {self._note_unavailable()}"
        except (failures.DeniedError, failures.RefusedError):
            pass  # that is about the table, and the result is another

    def _note_unavailable(self) -> str:
        why = self._reader.storage.why_unavailable or ""
        if "readSessionUser" in why:
            self._plan.missing_permissions["bigquery.readsessions.create"] = "roles/bigquery.readSessionUser"
        return why

    def _check_bucket(self, bucket: str) -> None:
        google = self._reader.google
        with failures.explained(), google.new_session(google.gcs) as session:
            url = f"{google.gcs.url}/storage/v1/b/{bucket}/iam/testPermissions"
            reply = session.get(url, params={"permissions": _BUCKET_PERMISSIONS})
        if not reply.ok:
            self._stream.logger.warning(
                "Could not check access to gs://%s: HTTP %d.", bucket, reply.status_code
            )
        elif missing := sorted({*_BUCKET_PERMISSIONS} - {*reply.json().get("permissions", [])}):
            self._plan.missing_permissions |= dict.fromkeys(missing, "roles/storage.objectUser")
            self._plan.error = f"Grant roles/storage.objectUser on gs://{bucket}."

    def _add(self, count: int, dollars_per_byte: float) -> None:
        self._plan.estimated_bytes += count
        self._plan.estimated_dollars += count * dollars_per_byte
        if (cap := self._stream.settings.maximum_bytes_billed) and count > cap:
            self._plan.error = f"It would bill about {count} bytes, over the maximum_bytes_billed of {cap}."


def _table(plans: list[StreamPlan]) -> list[str]:
    rows = [["STREAM", "METHOD", "KEY", "BOOKMARK", "ROUTE", "BYTES", "COST", "WHY"]]
    for plan in plans:
        bound = "<= " if plan.upper_bound else ""
        figures = [f"{bound}{spell_bytes(plan.estimated_bytes)}", f"{bound}${plan.estimated_dollars:,.2f}"]
        cells = [plan.stream, plan.method, plan.key, plan.bookmark, plan.route, *figures, plan.why]
        rows.append(["-" if cell is None else str(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    ] + [""]


def _notes(plan: StreamPlan, *, with_sql: bool) -> list[str]:
    notes = [f"upper bound: {plan.upper_bound}"] if plan.upper_bound else []
    notes += [f"missing {permission}: grant {role}" for permission, role in plan.missing_permissions.items()]
    notes += [f"would fail: {plan.error}"] if plan.error else []
    if with_sql:
        notes += [
            f"runs, with parameters {each['parameters']}:\n{each['sql']};\n" for each in plan.statements
        ]
    return [f"{plan.stream}: {note}" for note in notes]
