"""Tries a plan's steps for free, by dry runs and unread sessions, to see which route each would take."""

import re
from dataclasses import dataclass, field, replace

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.request import Request
from tap_bigquery.bigquery.storage_read import UnavailableError, scanned_bytes
from tap_bigquery.errors import RunError, TapError
from tap_bigquery.reads.extractor import Extractor
from tap_bigquery.reads.plan import Route, Scan, Step
from tap_bigquery.reads.planner import LEAST_BILLED_BYTES
from tap_bigquery.reads.runner import causes

_EXPORTS = (Route.EXPORT, Route.DIRECT_EXPORT)


@dataclass(frozen=True, slots=True)
class Bill:
    queried: int = 0
    read: int = 0
    """By Storage Read."""
    largest: int = 0
    """Of one job or session, which is what `maximum_bytes_billed` limits."""
    is_known: bool = True

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            self.queried + other.queried,
            self.read + other.read,
            max(self.largest, other.largest),
            self.is_known and other.is_known,
        )


@dataclass
class Checker:
    extractor: Extractor
    missing_permissions: dict[str, str] = field(default_factory=dict)
    """Each with the role that grants it."""
    _has_asked_storage: bool = False

    def resolve(self, step: Step) -> list[Step]:
        """The step itself, or the fallback that the sync would take. Raises what the sync would."""
        try:
            self._try(step)
        except (UnavailableError, TapError) as error:
            self._note(error)
            fallback = next(filter(None, map(step.fallback, causes(error))), None)
            if fallback is None:
                raise
            return [taken for other in fallback for taken in self.resolve(other)]
        return [step]

    def bill(self, step: Step) -> Bill:
        bill = Bill(step.temporary_bytes)
        for scan in step.scans:
            bill += self._bill(scan)
        if step.route in (Route.SLICES, Route.WINDOWS, Route.STAGED):
            return bill
        largest = self._bill(Scan(step.usual)).queried if step.usual else bill.queried
        return replace(bill, largest=max(largest, bill.read))

    def bill_if_known(self, step: Step) -> Bill:
        """For a fallback, which may need a role that the planned route does not."""
        try:
            return self.bill(step)
        except RunError:
            raise
        except (UnavailableError, TapError):
            return Bill(is_known=False)

    def _bill(self, scan: Scan) -> Bill:
        if scan.is_direct and not scan.request.relation.why_not_direct:
            try:
                read = self._open(scan.request)
            except (UnavailableError, failures.DeniedError, failures.RefusedError):
                return Bill()  # then nothing is read that way
            return Bill(0, read * scan.times, read)
        if (scanned := self.extractor.scanned_bytes(scan.request)) is None:
            return Bill(is_known=False)
        if scan.is_direct:  # of a copy that is yet to be made
            return Bill(0, scanned * scan.times)
        billed = scanned and max(scanned, LEAST_BILLED_BYTES)
        return Bill(billed * scan.times, 0, billed)

    def _try(self, step: Step) -> None:
        request = step.request
        is_planned_table = request.relation.is_copy
        if step.route in (Route.STORAGE_READ, Route.SLICES) and not is_planned_table:
            self._open(request)
        for scan in step.scans:
            if not scan.is_direct:
                self.extractor.scanned_bytes(scan.request)
        if step.route is Route.REFRESH:
            self.extractor.reader.dry_run(self.extractor.refresh_statement(step), request.relation.location)
        elif step.route in _EXPORTS and not (request.pick or is_planned_table):
            self.extractor.reader.dry_run(self.extractor.statements(step)[0], request.relation.location)
        elif (
            step.route in (Route.QUERY, Route.WINDOWS) and request.relation.is_stored and not is_planned_table
        ):
            self._ask_storage(request)

    def _open(self, request: Request) -> int:
        session = self.extractor.reader.open_table(
            request.relation, request.fields, request.key, request.window
        )
        return request.relation.size if (scanned := scanned_bytes(session)) is None else scanned

    def _ask_storage(self, request: Request) -> None:
        """A result is read faster with the same permission that a table needs."""
        if not self._has_asked_storage:
            self._has_asked_storage = True
            try:
                self._open(replace(request, key=None))
            except UnavailableError as error:
                self._note(error)
            except (failures.DeniedError, failures.RefusedError):
                pass  # that is about the table, and the result is another

    def _note(self, error: Exception) -> None:
        if isinstance(error, UnavailableError):
            if "readSessionUser" in (self.extractor.reader.storage.why_unavailable or ""):
                self.missing_permissions["bigquery.readsessions.create"] = "roles/bigquery.readSessionUser"
        elif "bigquery.jobs.create" in str(error):  # a fallback may get round any other
            self.missing_permissions |= missing_permission(error)


def missing_permission(error: Exception) -> dict[str, str]:
    if not (isinstance(error, failures.DeniedError) and error.role):
        return {}
    named = re.search(r"\b(bigquery|storage)\.[a-z]+\.[a-zA-Z]+", str(error))
    return {named[0] if named else "access to the data": error.role}
