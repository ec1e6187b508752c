"""What the ways of replicating share: a stream picks one, which plans its reads and then runs that plan."""

import abc
import datetime as dt
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.request import Clock, Request
from tap_bigquery.config.settings import Settings
from tap_bigquery.errors import TapError
from tap_bigquery.events import Events
from tap_bigquery.reads.plan import Cause, Fallback, Plan, Route, Scan, Step
from tap_bigquery.reads.planner import Planner
from tap_bigquery.reads.runner import Runner, means_no_history
from tap_bigquery.reads.sessions import Completed, RowEvents
from tap_bigquery.replication.history import ALWAYS_CHANGED, Description
from tap_bigquery.replication.state_entry import fingerprint

# Whether a snapshot of freshly streamed rows reads the same twice is unconfirmed.
_STREAMING_LAG_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Part:
    """One relation of a stream. Only daily shards have several."""

    request: Request
    """For all of its rows."""
    number: int = 0
    complete: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch
    """Makes the stream's rows of the relation's."""

    @property
    def relation(self) -> Relation:
        return self.request.relation

    def events(self, rows: RowEvents) -> Events:
        try:
            for event in rows:
                if not isinstance(event, Completed):
                    yield self.complete(event) if isinstance(event, pa.RecordBatch) else event
        finally:
            rows.close()


@dataclass(frozen=True, slots=True)
class Situation:
    """What a strategy is given of its stream."""

    runner: Runner
    settings: Settings
    state: Mapping[str, Any]
    source: str
    """A fingerprint of where the rows come from: the table or the query, and its filter."""
    logger: logging.Logger

    @property
    def planner(self) -> Planner:
        return self.runner.planner

    @property
    def trusts_metadata(self) -> bool:
        """An emulator's metadata misses DML."""
        chosen = self.settings.skip_unchanged_tables
        return (
            not (self.settings.api_endpoint or "").lower().startswith("http://") if chosen is None else chosen
        )

    def described(self, relation: Relation, *settings: object) -> Description:
        """`settings` are whatever else would make a run send other rows."""
        mark = ALWAYS_CHANGED
        if self.trusts_metadata and relation.shows_changes and relation.modified:
            mark = fingerprint(relation.created, relation.modified, relation.rows, relation.size, *settings)
        return Description(mark, relation.modified_at, relation.described_at)

    def probe(self, step: Step) -> tuple[tuple[Any, ...], bool]:
        """Its row, and whether the table could be read at an instant."""
        try:
            return self.runner.extractor.probe(step), step.request.as_of is not None
        except TapError as error:
            if not ((fallback := step.fallback(Cause.NO_HISTORY)) and means_no_history(error)):
                raise
            row = self.runner.extractor.probe(fallback[0])  # which fails too if the query was at fault
            self.logger.warning("BigQuery does not serve this table's history: %s", error)
            return row, False


class Strategy(abc.ABC):
    """A way to replicate. To add one, subclass this and return it from the stream's `choose_strategy`."""

    def __init__(self, situation: Situation) -> None:
        self._situation, self._logger = situation, situation.logger
        self._runner, self._planner, self._settings = situation.runner, situation.planner, situation.settings
        self.guarantee: str | None = None
        """Of what has run, which a fallback may have weakened."""
        self.changes: dict[str, int] = {}

    @abc.abstractmethod
    def plan(self) -> Plan:
        """Runs no job and bills nothing."""

    @abc.abstractmethod
    def run(self, plan: Plan) -> Events: ...

    @abc.abstractmethod
    def sample_parts(self) -> list[Part]:
        """What a run that leaves state alone draws its rows from."""

    def events(self) -> Events:
        plan = self.plan()
        self.guarantee = plan.guarantee
        yield from self.run(plan)


def clock_for(relation: Relation, not_before: dt.datetime | None) -> Clock:
    lag, created, now = dt.timedelta(seconds=_STREAMING_LAG_SECONDS), relation.created, relation.described_at
    is_newborn = created and now and now - created < 2 * lag
    return Clock(_STREAMING_LAG_SECONDS if relation.is_streaming and not is_newborn else 0, not_before)


def census_step(request: Request) -> Step:
    """Fixes the instant, counts the rows, and checks the primary key if the request has one."""
    relation = request.relation
    is_filtered = relation.conditions or relation.is_overridden or relation.requires_partition_filter
    scans = (Scan(request.narrowed(*request.primary_keys)),) if request.primary_keys or is_filtered else ()
    blind = Step(Route.PROBE, "to count the rows", replace(request, as_of=None), scans)
    return Step(
        Route.PROBE, "to fix the instant", request, scans, fallbacks=(Fallback(Cause.NO_HISTORY, (blind,)),)
    )
