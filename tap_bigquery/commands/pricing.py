"""`tap-bigquery --plan`: prices each stream's plan. Dry runs and unread sessions are free."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tap_bigquery.bigquery import failures
from tap_bigquery.concurrency import thread_pool
from tap_bigquery.errors import RunError, TapError
from tap_bigquery.output import stdout
from tap_bigquery.reads.checks import Bill, Checker, missing_permission
from tap_bigquery.reads.plan import Route, Step
from tap_bigquery.streams.base import BigQueryStream
from tap_bigquery.units import spell_bytes

# On-demand prices in the US multi-region, before the monthly free allowances.
_QUERY_DOLLARS_PER_BYTE, _READ_DOLLARS_PER_BYTE = 6.25 / 2**40, 1.10 / 2**40
_BUCKET_PERMISSIONS = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")]


@dataclass
class PricedPlan:
    stream: str
    method: str
    key: str | None
    bookmark: Any = None
    route: str = "none"
    why: str = "it cannot be described"
    estimated_bytes: int | None = 0
    """None where BigQuery does not tell."""
    estimated_dollars: float | None = 0.0
    upper_bound: str | None = None
    """Why the real figure may be lower."""
    guarantee: str | None = None
    primary_keys: list[str] = field(default_factory=list)
    source_rows: int | None = None
    fallbacks: list[dict[str, Any]] = field(default_factory=list)
    """Each with what it would bill besides."""
    risks: list[str] = field(default_factory=list)
    missing_permissions: dict[str, str] = field(default_factory=dict)
    """Each with the role that grants it."""
    error: str | None = None
    statements: list[dict[str, Any]] = field(default_factory=list)


def print_plan(streams: Sequence[BigQueryStream], *, as_json: bool, with_sql: bool) -> None:
    with thread_pool(8) as pool:
        plans = list(pool.map(lambda stream: _Pricer(stream).priced(), streams))
    total = PricedPlan("total", "", "", "", "", "", guarantee="")
    total.estimated_bytes = sum(plan.estimated_bytes or 0 for plan in plans)
    total.estimated_dollars = sum(plan.estimated_dollars or 0 for plan in plans)
    total.upper_bound = next((plan.upper_bound for plan in plans if plan.upper_bound), None)
    if unknown := [plan.stream for plan in plans if plan.estimated_bytes is None]:
        total.why = f"without {', '.join(unknown)}"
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


class _Pricer:
    def __init__(self, stream: BigQueryStream) -> None:
        self._stream = stream
        self._plan = PricedPlan(stream.name, stream.replication_method, stream.replication_key)

    def priced(self) -> PricedPlan:
        try:
            if not self._stream.shape.projections:
                self._plan.why = "no column is selected, or it is mapped to null"
            else:
                self._fill(Checker(self._stream.runner.extractor, self._plan.missing_permissions))
        except RunError:
            raise
        except TapError as error:
            self._plan.error = str(error)
            self._plan.missing_permissions |= missing_permission(error)
        return self._plan

    def _fill(self, checker: Checker) -> None:
        stream, priced = self._stream, self._plan
        if stream.runner.planner.exports:
            self._check_bucket(stream.runner.extractor.export_prefix.partition("/")[0])
        plan = stream.plan()
        priced.bookmark, priced.why, priced.guarantee = plan.bookmark, plan.why_idle, plan.guarantee
        priced.primary_keys, priced.source_rows = stream.shape.key_properties, stream.facts()["source_rows"]
        bill = Bill()
        for step in (taken for planned in plan.steps for taken in checker.resolve(planned)):
            bill += (own := checker.bill(step))
            if step.usual and own.queried > (stream.settings.maximum_bytes_billed or own.queried):
                priced.risks.append("late rows could take it over maximum_bytes_billed")
            self._describe(step, checker)
        priced.estimated_bytes, priced.estimated_dollars = _figures(bill)
        if priced.route == Route.QUERY and (why := stream.reader.storage.why_unavailable):
            priced.why += f"; the result comes over REST: {why}"
        elif priced.route == Route.REST:
            priced.why = stream.reader.storage.why_unavailable or priced.why
        if (cap := stream.settings.maximum_bytes_billed) and bill.largest > cap:
            priced.error = (
                f"It would bill about {bill.largest} bytes, over the maximum_bytes_billed of {cap}."
            )

    def _describe(self, step: Step, checker: Checker) -> None:
        priced = self._plan
        if step.route not in (Route.PROBE, Route.REFRESH):
            priced.route, priced.why = step.route.value, step.reason
        if step.route in (Route.SLICES, Route.WINDOWS) or step.request.pick:
            priced.upper_bound = priced.upper_bound or "this is the worst case"
        if step.request.relation.clustering and step.scans:
            priced.upper_bound = priced.upper_bound or "a dry run does not count what clustering saves"
        priced.upper_bound = step.condition or priced.upper_bound
        if step.risk and step.risk not in priced.risks:
            priced.risks.append(step.risk)
        for statement in self._stream.runner.extractor.statements(step):
            parameters = {parameter.name: parameter.value for parameter in statement.parameters}
            priced.statements.append({"sql": statement.text, "parameters": parameters})
        for cause, fallback in _fallbacks(step):
            self._add_fallback(cause, fallback, checker.bill_if_known(fallback))

    def _add_fallback(self, cause: str, step: Step, bill: Bill) -> None:
        """Shards share theirs."""
        named = {"route": step.route.value, "when": cause}
        entry = next((each for each in self._plan.fallbacks if each.items() >= named.items()), None)
        if entry is None:
            self._plan.fallbacks.append(entry := named | {"estimated_bytes": 0})
        count = _figures(bill)[0]
        entry["estimated_bytes"] = (
            None if None in (count, entry["estimated_bytes"]) else entry["estimated_bytes"] + count
        )

    def _check_bucket(self, bucket: str) -> None:
        google = self._stream.reader.google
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


def _fallbacks(step: Step) -> Iterator[tuple[str, Step]]:
    for fallback in step.fallbacks:
        for other in fallback.steps:
            yield f"{step.route}: {fallback.cause}", other
            yield from _fallbacks(other)


def _figures(bill: Bill) -> tuple[int | None, float | None]:
    dollars = bill.queried * _QUERY_DOLLARS_PER_BYTE + bill.read * _READ_DOLLARS_PER_BYTE
    return (bill.queried + bill.read, dollars) if bill.is_known else (None, None)


def _table(plans: list[PricedPlan]) -> list[str]:
    rows = [["STREAM", "METHOD", "KEY", "BOOKMARK", "ROUTE", "BYTES", "COST", "WHY"]]
    for plan in plans:
        bound, figures = "<= " if plan.upper_bound else "", ["unknown", "unknown"]
        if plan.estimated_bytes is not None:
            figures = [
                f"{bound}{spell_bytes(plan.estimated_bytes)}",
                f"{bound}${plan.estimated_dollars:,.2f}",
            ]
        cells = [plan.stream, plan.method, plan.key, plan.bookmark, plan.route, *figures, plan.why]
        rows.append(["-" if cell is None else str(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    ] + [""]


def _notes(plan: PricedPlan, *, with_sql: bool) -> list[str]:
    notes = []
    if plan.guarantee:
        rows = "" if plan.source_rows is None else f"; {plan.source_rows:,} rows"
        notes.append(
            f"guarantee: {plan.guarantee}; primary key: {', '.join(plan.primary_keys) or 'none'}{rows}"
        )
    notes += [f"upper bound: {plan.upper_bound}"] if plan.upper_bound else []
    if plan.fallbacks:
        routes = (
            f"{each['route']} ({'unknown' if (count := each['estimated_bytes']) is None else spell_bytes(count)})"
            for each in plan.fallbacks
        )
        notes.append(f"may fall back to: {', '.join(dict.fromkeys(routes))}")
    notes += [f"risk: {risk}" for risk in plan.risks]
    notes += [f"missing {permission}: grant {role}" for permission, role in plan.missing_permissions.items()]
    notes += [f"would fail: {plan.error}"] if plan.error else []
    if with_sql:
        notes += [
            f"runs, with parameters {each['parameters']}:\n{each['sql']};\n" for each in plan.statements
        ]
    return [f"{plan.stream}: {note}" for note in notes]
