"""The steps of an incremental run: the worst case for the plan, and the same steps once the probe has answered."""

import functools
from dataclasses import dataclass, replace

from tap_bigquery.bigquery import probes
from tap_bigquery.bigquery.request import Request
from tap_bigquery.reads.plan import Cause, Fallback, Route, Scan, Step
from tap_bigquery.reads.planner import Planner
from tap_bigquery.reads.strategy import clock_for
from tap_bigquery.replication.bookmark import Bookmark
from tap_bigquery.replication.keys import Key
from tap_bigquery.replication.picks import NewOrChanged
from tap_bigquery.replication.policy import ALWAYS_AFFORDABLE_BYTES, Policy, Scope
from tap_bigquery.replication.question import Columns, Question
from tap_bigquery.replication.run import Run
from tap_bigquery.replication.window import Window, lowest

# A sorted result has one read stream. From here on that costs more time than a restart would.
_LEAST_UNSORTED_ROWS = 200_000
# Three scans and the temporary table stay within what a run may always cost.
_MOST_TINY_BYTES = ALWAYS_AFFORDABLE_BYTES // 4


@dataclass(frozen=True)
class KeySteps:
    """Pure, like the planner."""

    planner: Planner
    policy: Policy
    saved: Bookmark
    scope: Scope
    columns: Columns
    request: Request
    has_history: bool
    into_files: bool

    @functools.cached_property
    def question(self) -> Question:
        is_tiny = 0 < self.request.relation.size <= _MOST_TINY_BYTES
        question = Question.of(
            self.policy, self.saved, self.scope, self.columns, has_history=self.has_history, is_tiny=is_tiny
        )
        is_first_load = self.into_files and self.saved.value is None and self.has_history
        return replace(question, asks_repeats=is_first_load and bool(self.request.primary_keys))

    @property
    def comparison(self) -> NewOrChanged | None:
        return self.policy.comparison(self.saved, self.scope, self.columns.new) if self.has_history else None

    def probe(self) -> Step:
        clock = clock_for(self.request.relation, self.saved.seen.at) if self.has_history else None
        request = replace(self.request, as_of=clock)
        scan = Scan(probes.scanned_by_probe(request, self.question))
        step = Step(Route.PROBE, "to see what is new", request, (scan,), question=self.question)
        if not self.has_history:
            return step
        return replace(
            step, fallbacks=(Fallback(Cause.NO_HISTORY, (replace(self, has_history=False).probe(),)),)
        )

    def worst_case(self) -> tuple[Step, ...]:
        probe = self.probe()
        planned = replace(self, request=probe.request)
        plain = replace(self.request, window=self.policy.plain(self.saved))
        without_history = replace(planned._worst_by_digests(), usual=plain)  # noqa: SLF001
        if (comparison := self.comparison) is None:
            return (probe, replace(without_history, condition="if nothing is new, only the probe runs"))
        (step,) = planned.compared(comparison, None)
        fallbacks = [*step.fallbacks, Fallback(Cause.NO_HISTORY, (without_history,))]
        if not comparison.whole_rows:
            step = replace(
                step, condition="rows are scanned only from the lowest key that changed", usual=plain
            )
        elif not self.request.primary_keys:
            fallbacks.append(
                Fallback(Cause.REBUILT, planned.compared(replace(comparison, whole_rows=False), None))
            )
        return (probe, replace(step, fallbacks=tuple(fallbacks)))

    def compared(self, comparison: NewOrChanged, run: Run | None) -> tuple[Step, ...]:
        pick = run.narrowed(comparison) if run else comparison
        return self._picked(pick, run, "compared with the last run's snapshot") if pick else ()

    def by_digests(self, run: Run) -> tuple[Step, ...]:
        if pick := run.by_digests():
            return self._picked(pick, run, "incremental, with the ranges whose digests differ")
        return (self._plain(self.policy.plain(self.saved), run),) if run.plain_rows else ()

    def gap_alone(self) -> tuple[Step, ...]:
        """Newer versions up to the bookmark follow their rows, even from past `end_date`."""
        return tuple(
            self.planner.comparison(
                self._with(Window(), NewOrChanged(replace(gap, upper=self.saved.value), resent=(gap,))),
                "a backfill",
            )
            if self.request.primary_keys
            else self.planner.by_key(self._with(gap), None)
            for gap in self.policy.gap(self.saved)
        )

    def _worst_by_digests(self) -> Step:
        lowers = [self.policy.plain(self.saved).lower, *(gap.lower for gap in self.policy.gap(self.saved))]
        if self.question.saved:
            lowers.append(self.question.window.lower)
        if self.columns.new:
            lowers.append(self.policy.compared(self.saved, self.scope).lower)
        return self._plain(Window(lowest(lowers), self.policy.last_key), None)

    def _picked(self, pick: NewOrChanged, run: Run | None, reason: str) -> tuple[Step, ...]:
        """One sorted read. Too many new rows for that go apart, by the plain query."""
        together = self.planner.comparison(self._with(Window(None, self._greatest(run)), pick), reason)
        if (bookmark := self.saved.value) is None:
            return (together,)
        apart = (
            self.planner.comparison(self._with(Window(None, bookmark), pick), reason),
            self._plain(Window(bookmark, self.policy.last_key, nulls=False), run),
        )
        if run and self.planner.parts(self.request, run.plain_rows) > 1:
            return apart
        fallbacks = (each for each in together.fallbacks if each.cause is not Cause.TOO_LARGE)
        return (replace(together, fallbacks=(*fallbacks, Fallback(Cause.TOO_LARGE, apart))),)

    def _plain(self, window: Window, run: Run | None) -> Step:
        upper = self._greatest(run)
        request = self._with(window if upper is None else replace(window, upper=upper))
        if run is None:
            return self.planner.by_key(request, request.relation.rows if window.lower is None else None)
        needs_order = bool(request.primary_keys) and run.answer.keys_repeat
        if self.into_files and run.plain_rows >= _LEAST_UNSORTED_ROWS and not needs_order:
            request = replace(request, ordered=False)
        return self.planner.by_key(request, run.plain_rows)

    def _greatest(self, run: Run | None) -> Key | None:
        """An export stops at the probe's MAX(key). A view gets no bound, since it may compute its key when read."""
        if not (self.planner.exports and self.request.relation.is_stored):
            return None
        return run.greatest if run else (self.policy.last_key or self.policy.key_type.greatest)

    def _with(self, window: Window, pick: NewOrChanged | None = None) -> Request:
        # An export is sorted only where a primary key's newest version must come last.
        ordered = bool(self.request.primary_keys) or not self.planner.exports
        return replace(self.request, window=window, pick=pick, ordered=ordered)
