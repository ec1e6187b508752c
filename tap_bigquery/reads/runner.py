"""Carries out the steps of a plan, and takes a step's fallback when BigQuery gives cause."""

import contextlib
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.request import Request
from tap_bigquery.bigquery.storage_read import UnavailableError
from tap_bigquery.errors import TapError
from tap_bigquery.events import Ready
from tap_bigquery.reads.extractor import Extractor
from tap_bigquery.reads.plan import Cause, Route, Step
from tap_bigquery.reads.planner import Planner
from tap_bigquery.reads.sessions import Answered, RowEvents, job_rows, renewing, table_rows
from tap_bigquery.replication.picks import Difference


class NoHistoryError(Exception):
    """A snapshot cannot be read as it was. No row of the step has been yielded."""


@dataclass
class Runner:
    extractor: Extractor
    planner: Planner
    logger: logging.Logger
    routes_taken: list[Route] = field(default_factory=list)

    def run(self, steps: Iterable[Step]) -> RowEvents:
        for step in steps:
            yield from self._or_fallback(step)

    def _or_fallback(self, step: Step) -> RowEvents:
        """After the first row there is no going back."""
        has_sent = False
        try:
            with contextlib.closing(self._rows(step)) as events:
                for event in events:
                    if not has_sent and (has_sent := not isinstance(event, Ready)):
                        self._note(step.route)
                    yield event
        except (UnavailableError, TapError) as error:
            if has_sent:
                raise
            fallback = next(filter(None, map(step.fallback, causes(error))), None)
            if fallback is None:
                if _reads_history(step.request) and means_no_history(error):
                    raise NoHistoryError(str(error)) from error
                raise
            if not isinstance(error, UnavailableError):  # which has had its one warning
                self.logger.warning(
                    "Reading by %s, because %s failed: %s", fallback[-1].route, step.route, error
                )
        else:
            self._note(step.route)
            return
        yield from self.run(fallback)

    def _note(self, route: Route) -> None:
        if route not in self.routes_taken:
            self.routes_taken.append(route)

    def _rows(self, step: Step) -> RowEvents:
        request, extractor = step.request, self.extractor
        if step.route in (Route.STORAGE_READ, Route.SLICES, Route.REST):
            yield Ready(
                request.relation.rows
            )  # a session's six hours must not start before the stream's turn
        match step.route:
            case Route.STORAGE_READ:
                yield from renewing(lambda rest: table_rows(extractor, rest), request, self.logger)
            case Route.SLICES if request.key:
                from tap_bigquery.reads.slices import read_in_slices

                yield from read_in_slices(extractor, request, request.key, self.logger)
            case Route.REST:
                yield from extractor.reader.list_rows(request.relation, request.fields, request.limit)
            case Route.WINDOWS if request.key:
                from tap_bigquery.reads.windowed_read import WindowedRead

                yield from WindowedRead(self.extractor, self.planner, self.run, self.logger, step).events()
            case Route.STAGED:
                yield from self._staged(request)
            case route:
                yield from renewing(lambda rest: job_rows(extractor, rest, route), request, self.logger)

    def _staged(self, request: Request) -> RowEvents:
        with self.extractor.staged(request) as copy:
            rows = copy.relation.rows
            yield Answered(rows, request.window)
            whole = replace(copy, key=None)
            yield from self.run(
                [self.planner.by_key(copy, rows) if copy.ordered else self.planner.whole(whole)]
            )


def causes(error: Exception) -> list[Cause]:
    if isinstance(error, failures.TooLargeError):
        return [Cause.TOO_LARGE]
    # Its words for wildcard tables and INFORMATION_SCHEMA, which only a query can read.
    if isinstance(error, failures.RefusedError) and re.search(r"meta tables|RECURSIVE", str(error)):
        return [Cause.NOT_EXPORTABLE, Cause.REFUSED]
    if isinstance(error, (UnavailableError, failures.DeniedError)):
        return [Cause.DENIED, Cause.REFUSED]
    return [Cause.REFUSED] * isinstance(error, failures.RefusedError)


def means_no_history(error: Exception) -> bool:
    """Wording changes, so any invalid read counts. Caps, quotas, denied roles and passing faults do not."""
    is_our_fault = re.search(r"(with and without|Conflicting) 'FOR SYSTEM_TIME", str(error))
    return isinstance(error, (failures.RefusedError, failures.MissingError)) and not is_our_fault


def _reads_history(request: Request) -> bool:
    pick = request.pick
    return bool(pick and (pick.earlier if isinstance(pick, Difference) else pick.since))
