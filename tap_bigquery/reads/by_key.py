"""INCREMENTAL: probe the key, read what is new or changed, and commit what is safe."""

import contextlib
import datetime as dt
import functools
import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
from typing_extensions import override

from tap_bigquery.bigquery import leaves, probes
from tap_bigquery.bigquery.relation import KeyColumn
from tap_bigquery.bigquery.request import Instant, Request
from tap_bigquery.events import Checkpoint, Events, FinishedFiles, Ready
from tap_bigquery.reads import key_log
from tap_bigquery.reads.key_steps import KeySteps
from tap_bigquery.reads.plan import Cause, Plan, Step
from tap_bigquery.reads.runner import NoHistoryError
from tap_bigquery.reads.sessions import Answered, Completed
from tap_bigquery.reads.staged_view import StagedView
from tap_bigquery.reads.strategy import Part, Situation, Strategy
from tap_bigquery.replication import sent_columns
from tap_bigquery.replication.bookmark import Bookmark
from tap_bigquery.replication.history import ALWAYS_CHANGED, SETTLING, Description, Seen
from tap_bigquery.replication.picks import NewOrChanged
from tap_bigquery.replication.policy import ALWAYS_AFFORDABLE_BYTES, Policy, Scope
from tap_bigquery.replication.question import Columns
from tap_bigquery.replication.run import Arrivals, Run
from tap_bigquery.replication.window import Window, highest

# With the batch that crosses it, under 50,000. Each STATE may make a target flush.
_ROWS_BETWEEN_CHECKPOINTS = 25_000


class _RebuiltError(Exception):
    pass


class ByKey(Strategy):
    """`replication/` makes each decision and `KeySteps` turns it into steps. This puts them in order."""

    def __init__(self, situation: Situation, request: Request, key: KeyColumn, *, into_files: bool) -> None:
        super().__init__(situation)
        settings = situation.settings
        self._request, self._key = replace(request, key=key, is_incremental=True), key
        self._into_files = into_files
        self._policy = Policy(
            key.type, settings.late_row_days, settings.lookback_seconds, settings.start, settings.end
        )
        self._saved = self._usable(Bookmark.from_state(situation.state, key.name, key.type))
        self._staged: StagedView | None = None

    @override
    def plan(self) -> Plan:
        saved, policy, relation = self._saved, self._policy, self._request.relation
        bookmark = None if saved.value is None else self._key.type.to_json(saved.value)
        if policy.has_passed_the_end(saved):
            steps = self._steps(Scope.NONE).gap_alone()
            return Plan("nothing past end_date", steps, bookmark, "the bookmark is past end_date")
        if saved.seen.is_current(self._description):
            return Plan(saved.guarantee, (), bookmark, "the table has not changed")
        scope = self._scope
        if not relation.is_stored and self._planner.can_stage and scope is Scope.ALL:
            source = replace(self._request, window=policy.compared(saved, scope))
            self._staged = StagedView.of(self._situation, source, saved.staged_as)
            steps = self._steps(scope, self._request.over(self._staged.planned)).worst_case()
            return Plan(policy.guarantee(scope, has_history=True), self._staged.steps(steps), bookmark)
        planned = self._steps(scope)
        return Plan(policy.guarantee(scope, has_history=planned.has_history), planned.worst_case(), bookmark)

    @override
    def run(self, plan: Plan) -> Events:
        if self._policy.has_passed_the_end(self._saved):
            self._logger.info("The bookmark is past end_date, and stays where it is.")
            yield from Part(self._request).events(self._runner.run(plan.steps))
            return
        if not plan.steps:
            self._logger.info("The table has not changed.")
            yield self._state(replace(self._saved, seen=self._saved.seen.still(self._description)))
            return
        request = self._request
        if self._staged:
            request = request.over(self._staged.refresh(plan.steps[0]))
        steps, run = self._probe(self._steps(self._scope, request))
        self.guarantee = self._policy.guarantee(run.scope, has_history=run.has_history)
        key_log.before_reading(self._logger, run, self._key.name)
        arrivals = Arrivals()
        yield from self._read(steps, run, arrivals)
        # A table that has lost its history to a row policy can show other rows without changing.
        is_watched = run.has_history or run.scope is Scope.NONE or request.relation.kind == "SNAPSHOT"
        if bookmark := run.finished(arrivals, self._description.mark if is_watched else ALWAYS_CHANGED):
            yield self._state(bookmark)
            return
        self._logger.warning("Rows that the probe counted were gone by the read, so the bookmark stays.")
        yield Checkpoint(dict(self._situation.state)) if self._situation.state else self._state(Bookmark())

    @override
    def sample_parts(self) -> list[Part]:
        window = self._policy.plain(self._saved)
        return [Part(replace(self._request, window=window, ordered=window != Window()))]

    def _probe(self, steps: KeySteps) -> tuple[KeySteps, Run]:
        row, has_history = self._situation.probe(steps.probe())
        steps = replace(steps, has_history=has_history)
        answer = probes.read_answer(row)
        if (corrected := self._corrected(self._saved, answer.now)) != self._saved:
            self._saved = corrected
            return self._probe(replace(steps, saved=corrected))
        request = replace(steps.request, as_of=Instant(answer.now) if steps.has_history else None)
        run = Run(
            self._policy,
            steps.saved,
            steps.scope,
            self._columns,
            steps.question,
            answer,
            steps.has_history,
            has_primary_key=bool(request.primary_keys),
        )
        return replace(steps, request=request), run

    def _read(self, steps: KeySteps, run: Run, arrivals: Arrivals) -> Events:
        comparison = steps.comparison
        while comparison:
            try:
                yield from self._deliver(steps.compared(comparison, run), run, arrivals, comparison)
            except _RebuiltError:
                key_log.rebuilt(self._logger)
                comparison = replace(comparison, whole_rows=False)
                self.guarantee = self._policy.guarantee(Scope.RECENT_KEYS, has_history=True)
            except NoHistoryError as error:
                self._logger.warning("Using digests, because %s: %s", Cause.NO_HISTORY, error)
                break
            else:
                return
        self.guarantee = run.guarantee_by_digests
        key_log.before_digests(self._logger, run, self._key.name)
        yield from self._deliver(steps.by_digests(run), run, arrivals)

    def _deliver(
        self, steps: tuple[Step, ...], run: Run, arrivals: Arrivals, comparison: NewOrChanged | None = None
    ) -> Events:
        unsaved_rows, completed, has_sent = 0, None, False
        if not steps:
            self._logger.info("Nothing new.")
        try:
            with contextlib.closing(self._runner.run(steps)) as events:
                for event in events:
                    if isinstance(event, Completed):
                        completed = event.key
                        if event.ends_window or unsaved_rows >= _ROWS_BETWEEN_CHECKPOINTS:
                            yield from self._checkpoint(run.checkpoint(completed, arrivals))
                            unsaved_rows, completed = 0, None
                        continue
                    if isinstance(event, Answered) and comparison and not has_sent:
                        _refuse_a_rebuild(run, comparison, event)
                    if isinstance(event, Ready):
                        yield Ready(
                            max(event.expected_rows or 0, 0 if comparison else run.rows_by_digests) or None
                        )
                        continue
                    has_sent = True
                    unsaved_rows += self._count(event, run, arrivals)
                    yield event
        except Exception:
            if completed is not None:
                yield from self._checkpoint(run.checkpoint(completed, arrivals))
            raise

    def _count(self, event: pa.RecordBatch | FinishedFiles, run: Run, arrivals: Arrivals) -> int:
        rows, name = event.rows if isinstance(event, FinishedFiles) else event.num_rows, self._key.field.name
        arrivals.rows += rows
        self.changes = {"inserts or updates": arrivals.rows}
        if isinstance(event, FinishedFiles) or name not in event.schema.names:
            arrivals.by_cell = None
        elif (
            not run.has_history
            and arrivals.by_cell is not None
            and len(keys := event.column(name).drop_null())
        ):
            ends = pa.array(run.cell_ends[::-1], keys.type).to_numpy(zero_copy_only=False)
            values = keys.to_numpy(zero_copy_only=False)
            cells, counts = np.unique(len(ends) - 1 - np.searchsorted(ends, values), return_counts=True)
            arrivals.by_cell.update(dict(zip(cells.tolist(), counts.tolist(), strict=True)))
            arrivals.greatest = highest([arrivals.greatest, keys[int(values.argmax())].as_py()])
        return rows

    def _checkpoint(self, bookmark: Bookmark | None) -> Events:
        if bookmark:
            yield self._state(bookmark)

    def _state(self, bookmark: Bookmark) -> Checkpoint:
        kept = replace(
            bookmark,
            made_for=self._situation.source,
            guarantee=self.guarantee or "",
            staged_as=self._staged.name if self._staged else None,
        )
        return Checkpoint(kept.to_state(self._key.name, self._key.type))

    def _steps(self, scope: Scope, request: Request | None = None) -> KeySteps:
        request, saved = request or self._request, self._saved
        if saved.staged_as != (self._staged.name if self._staged else None):
            saved = replace(saved, seen=Seen())  # that snapshot is of another table
        has_history = request.relation.is_stored and scope is not Scope.NONE
        return KeySteps(
            self._planner, self._policy, saved, scope, self._columns, request, has_history, self._into_files
        )

    @functools.cached_property
    def _scope(self) -> Scope:
        request, relation = self._request.with_key(), self._request.relation
        cap = self._settings.maximum_bytes_billed
        is_small = relation.is_stored and 0 < 3 * relation.size <= min(
            ALWAYS_AFFORDABLE_BYTES, cap or math.inf
        )
        if is_small or not self._policy.late_row_days:
            return Scope.ALL if self._policy.late_row_days else Scope.NONE

        def price(window: Window, whole_rows: bool) -> float:  # noqa: FBT001
            scan = request if whole_rows else request.narrowed(*request.key_names)
            scanned = self._runner.extractor.scanned_bytes(replace(scan, window=window))
            return math.inf if scanned is None else scanned

        plain = price(self._policy.plain(self._saved), whole_rows=True)
        # A dry run does not show what clustering saves, and then the plain query may cost next to nothing.
        is_hidden = relation.is_clustered_by(self._key) and self._saved.value is not None
        return self._policy.scope(self._saved, price, cap, 0 if is_hidden or math.isinf(plain) else plain)

    @functools.cached_property
    def _columns(self) -> Columns:
        columns = leaves.signatures(self._request.with_key().fields)
        keys = self._request.key_names
        added = sent_columns.added(columns, self._saved.columns)
        return Columns(columns, keys, tuple(path for path in added if path.partition(".")[0] not in keys))

    @functools.cached_property
    def _description(self) -> Description:
        return self._situation.described(
            self._request.relation, self._columns.signatures, self._columns.keys, self._policy
        )

    def _usable(self, saved: Bookmark) -> Bookmark:
        if saved.made_for not in (None, self._situation.source):
            self._logger.info(
                "The state was made for another table, query or filter, so the stream starts afresh."
            )
            return Bookmark()
        if saved.value is None and self._situation.state.get("replication_key_value") is not None:
            self._logger.info(
                "The saved bookmark is not for the %s '%s', so the stream starts afresh.",
                self._key.type,
                self._key.name,
            )
        # The probe checks again by BigQuery's clock. This one may be a little behind.
        return self._corrected(
            saved, (self._request.relation.described_at or dt.datetime.now(dt.UTC)) + SETTLING
        )

    def _corrected(self, saved: Bookmark, now: dt.datetime) -> Bookmark:
        corrected = saved if saved.columns is not None else self._policy.corrected(saved, now)
        if corrected != saved:
            key_log.corrected(self._logger, saved, corrected)
        return corrected


def _refuse_a_rebuild(run: Run, comparison: NewOrChanged, answered: Answered) -> None:
    has_new_rows = answered.window is None or answered.window.upper != run.saved.value
    old_rows = (answered.expected_rows or 0) - (run.plain_rows if has_new_rows else run.null_rows)
    if run.looks_rebuilt(comparison, old_rows):
        raise _RebuiltError
