"""LOG_BASED: inserts, updates and deletes, found by comparing snapshots."""

import datetime as dt
import functools
import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import override

from tap_bigquery.bigquery.journal import Journal
from tap_bigquery.bigquery.request import IS_INSERT, Instant, Request
from tap_bigquery.concurrency import thread_pool
from tap_bigquery.errors import TapError
from tap_bigquery.events import DELETED_AT, Activate, Checkpoint, Events, Flush, Ready, Versioned
from tap_bigquery.reads import reshaping
from tap_bigquery.reads.plan import Cause, Fallback, Plan, Step
from tap_bigquery.reads.runner import NoHistoryError
from tap_bigquery.reads.staged_view import StagedView
from tap_bigquery.reads.strategy import Part, Situation, Strategy, census_step, clock_for
from tap_bigquery.replication.copies import MOST_LOST_ATTEMPTS, Attempt, Copy, Form, Update
from tap_bigquery.replication.history import ALWAYS_CHANGED, Description, Seen
from tap_bigquery.replication.picks import Difference

_GUARANTEE = "every insert, update and delete"
_PROBES_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class Target:
    """What LOG_BASED needs to know of where its rows go."""

    form: Form
    has_row_id: bool
    new_version: int
    why_not_activated: str | None = None
    versions_of_mates: Callable[[], list[int]] = list
    """Streams that may share a table keep to one version, and it is activated only once all have it."""
    masks_keys: bool = False


class Changes(Strategy):
    """Either goes on from the saved copy, or makes a fresh one under a new version."""

    def __init__(self, situation: Situation, parts: list[Part], target: Target, journal: Journal) -> None:
        super().__init__(situation)
        self._parts, self._target, self._journal = parts, target, journal
        self._saved = Copy.from_state(situation.state)
        self._staged = self._staged_view()
        self._least_version = max(target.versions_of_mates(), default=0)
        self.changes = {"inserts": 0, "updates": 0, "deletes": 0}

    @override
    def plan(self) -> Plan:
        parts = self._parts
        if self._staged:
            parts = [replace(parts[0], request=parts[0].request.over(self._staged.planned))]
        steps = []
        for part in self._due(parts):
            request = replace(part.request, as_of=clock_for(part.relation, None))
            afresh = self._copy_step(request, part)
            step = afresh if self._why_afresh else self._update_step(request, part) or afresh
            if step is not afresh:
                step = replace(step, fallbacks=(*step.fallbacks, Fallback(Cause.NO_HISTORY, (afresh,))))
            steps += [census_step(request), step]
        planned = self._staged.steps(tuple(steps)) if self._staged else tuple(steps)
        since = (
            max((seen.at for seen in self._saved.seen.values() if seen.at), default=None)
            if self._saved
            else None
        )
        return Plan(_GUARANTEE, planned, since and since.isoformat(), "the table has not changed")

    @override
    def run(self, plan: Plan) -> Events:
        parts = self._parts
        if self._staged:
            parts = [replace(parts[0], request=parts[0].request.over(self._staged.refresh(plan.steps[0])))]
        seen = self._census(self._due(parts))
        why, has_noted = self._why_afresh, False
        if why is None and self._update:
            why, has_noted = yield from self._go_on(self._update, parts, seen)
            if why is None:
                return
            yield Flush()
            seen |= self._census([part for part in parts if part.number not in seen])
        yield from self._afresh(why, parts, seen, has_noted=has_noted)

    @override
    def sample_parts(self) -> list[Part]:
        return [replace(part, request=self._for_a_copy(part.request, part)) for part in self._parts]

    def _go_on(
        self, update: Update, parts: list[Part], seen: dict[int, Seen]
    ) -> Generator[Any, None, tuple[str | None, bool]]:
        """Returns why it cannot, if so, and whether it has noted an attempt."""
        has_noted = False
        if update.reshaped:
            self._logger.info(
                "Sending again %d shards whose columns or maps have changed.", len(update.reshaped)
            )
        for part in (part for part in parts if part.number in seen):
            request = _at(part, seen[part.number])
            try:
                if not request.as_of or (step := self._update_step(request, part, is_running=True)) is None:
                    raise NoHistoryError("There is no snapshot to compare.")  # noqa: TRY301
                has_noted = yield from self._send(update, part, step, seen, has_noted=has_noted)
            except NoHistoryError as error:
                if len(parts) == 1 or not self._target.why_not_activated:
                    return f"{Cause.NO_HISTORY}: {error}".rstrip("."), has_noted
                self._logger.warning(
                    "Sending %s whole, so its deletes are missed, because %s: %s",
                    *(part.relation.reference.table_id, Cause.NO_HISTORY, error),
                )
                step = self._copy_step(request, part)
                has_noted = yield from self._send(update, part, step, seen, has_noted=has_noted)
        if not seen:
            self._logger.info("The table has not changed.")
        yield from self._finish(replace(update.after(seen, has_sent=has_noted), form=self._target.form))
        return None, has_noted

    def _send(
        self, update: Update, part: Part, step: Step, seen: dict[int, Seen], *, has_noted: bool
    ) -> Generator[Any, None, bool]:
        """No row goes before the journal knows of this attempt. One that fails or finds nothing leaves no note."""
        is_versioned = False
        for event in self._counted(part, step):
            has_rows = not isinstance(event, Ready) or bool(event.expected_rows)
            if has_rows and not has_noted:
                attempt = Attempt(seen, reshapes=bool(update.reshaped))
                has_noted = self._journal.note(update.saved.attempt_id(len(update.lost) + 1), attempt)
                if not has_noted:
                    raise TapError("Another run has started from the same state. Run one at a time.")
            if not (is_versioned or isinstance(event, Ready)):
                is_versioned = True
                yield Versioned(update.saved.version)
            yield event
        return has_noted

    def _afresh(
        self, why: str | None, parts: list[Part], seen: dict[int, Seen], *, has_noted: bool
    ) -> Events:
        target, saved = self._target, self._saved
        version = max(target.new_version, self._least_version, saved.version + 1 if saved else 0)
        if saved and self._update:
            self._logger.warning("Making a fresh copy, because %s.", why)
            lost = len(self._update.lost) + has_noted
            if saved.version < self._least_version and not lost:
                version = self._least_version
            # Whoever starts from the old state again must know that its version is no longer whole.
            if lost <= MOST_LOST_ATTEMPTS:
                self._journal.note(saved.attempt_id(lost + 1), Attempt())
        yield Ready(sum(each.rows or 0 for each in seen.values()))
        yield Versioned(version)
        for part in parts:
            yield from self._counted(part, self._copy_step(_at(part, seen[part.number]), part))
        yield from self._finish(Copy(version, target.form, seen, is_active=False))

    def _finish(self, copy: Copy) -> Events:
        if not copy.is_active:
            why = self._target.why_not_activated
            if not why and set(self._target.versions_of_mates()) - {copy.version}:
                why = "a stream that may share its table has yet to make its own copy"
            if not why:
                yield Versioned(copy.version)
                yield Activate()
                copy = replace(copy, is_active=True)
            elif not self._saved or self._saved.version != copy.version:
                level = logging.WARNING if self._saved else logging.INFO
                self._logger.log(level, "No ACTIVATE_VERSION, so rows of an older copy stay: %s.", why)
        yield Checkpoint(replace(copy, staged_as=self._staged.name if self._staged else None).to_state())

    def _counted(self, part: Part, step: Step) -> Events:
        for event in part.events(self._runner.run([step])):
            if isinstance(event, pa.RecordBatch):
                inserts, deletes = event.num_rows, 0
                if IS_INSERT in event.schema.names:
                    inserts = pc.sum(event.column(IS_INSERT)).as_py() or 0
                    deletes = event.num_rows - event.column(DELETED_AT).null_count
                self.changes["inserts"] += inserts
                self.changes["updates"] += event.num_rows - inserts - deletes
                self.changes["deletes"] += deletes
            yield event

    def _census(self, parts: list[Part]) -> dict[int, Seen]:
        """Every part is checked before any row goes. Shards share one instant, which keeps STATE short."""
        first = next((part for part in parts if not part.relation.is_streaming), None)
        seen = {first.number: self._count(first, None)} if first else {}
        shared = seen[first.number].at if first else None
        others = [part for part in parts if part is not first]
        with thread_pool(_PROBES_AT_ONCE) as pool:
            counted = pool.map(lambda part: self._count(part, shared), others)
            return seen | dict(zip((part.number for part in others), counted, strict=True))

    def _count(self, part: Part, instant: dt.datetime | None) -> Seen:
        earlier = self._saved.seen.get(part.number, Seen()).at if self._saved else None
        clock = clock_for(part.relation, earlier)
        request = replace(
            part.request, as_of=Instant(instant) if instant and not clock.seconds_behind else clock
        )
        (now, rows, bad_key), has_history = self._situation.probe(census_step(request))
        if bad_key is not None:
            where = f" in {part.relation.reference.table_id}" * (len(self._parts) > 1)
            example = "" if self._target.masks_keys else f", such as {_spelled(bad_key, request)}"
            raise TapError(
                f"LOG_BASED needs a primary key that is unique and never NULL, and some{where} are not{example}. "
                "Mend the rows, or set stream_options.primary_keys to other columns, or to [] for no key."
            )
        # A table that has lost its history to a row policy can show other rows without changing.
        is_watched = not self._staged and (has_history or part.relation.kind == "SNAPSHOT")
        return Seen(
            now if has_history else None, rows, self._described(part).mark if is_watched else ALWAYS_CHANGED
        )

    def _update_step(self, request: Request, part: Part, *, is_running: bool = False) -> Step | None:
        if not (difference := self._update and self._update.difference(part.number)):
            return None
        if not difference.earlier:
            return self._copy_step(request, part)
        pick = replace(difference, has_row_id=self._target.has_row_id, salt=part.number)
        if self._update and (fields := (self._as_sent or {}).get(part.number)):
            pick = reshaping.compared_as_sent(pick, fields, has_lost_attempts=bool(self._update.lost))
        if is_running and self._saved and (columns := self._saved.form.columns):
            fields_at = functools.cache(functools.partial(self._runner.extractor.fields_at, part.relation))
            earlier = (reshaping.as_it_was(each, part, columns, fields_at(each.at)) for each in pick.earlier)
            pick = replace(pick, earlier=tuple(earlier))
        return self._planner.comparison(replace(request, pick=pick), "compared with the last run's snapshot")

    def _copy_step(self, request: Request, part: Part) -> Step:
        return self._planner.whole(self._for_a_copy(request, part))

    def _for_a_copy(self, request: Request, part: Part) -> Request:
        has_row_id = self._target.has_row_id
        return replace(request, pick=Difference(has_row_id=True, salt=part.number) if has_row_id else None)

    def _due(self, parts: list[Part]) -> list[Part]:
        if self._why_afresh or not self._update:
            return parts
        due = set(self._update.due)
        return [part for part in parts if part.number in due]

    @functools.cached_property
    def _update(self) -> Update | None:
        if self._saved is None:
            return None
        tables = {part.number: self._described(part) for part in self._parts}
        lost = self._saved.lost_attempts(self._journal.find)
        return Update(self._saved, lost, tables, frozenset(self._as_sent or ()))

    @functools.cached_property
    def _as_sent(self) -> dict[int, pa.Schema] | None:
        """The fields that each reshaped part had. None if the saved copy is of no more use."""
        if self._saved is None or self._saved.form == self._target.form:
            return {}
        if self._target.why_not_activated:
            return reshaping.fields_as_sent(self._parts, self._saved.form, self._target.form)
        return None

    @functools.cached_property
    def _why_afresh(self) -> str | None:
        if self._update is None:
            return "there is none yet"
        if self._update.saved.version < self._least_version:
            return "a stream that may share its table has made one"
        if self._update.saved.staged_as != (self._staged.name if self._staged else None):
            return "it has changed between a table and a view"
        return self._update.why_afresh(fits=self._as_sent is not None)

    def _described(self, part: Part) -> Description:
        return self._situation.described(part.relation)

    def _staged_view(self) -> StagedView | None:
        why = next(
            (part.relation.why_not_direct for part in self._parts if not part.relation.is_stored), None
        )
        if why is None:
            return None
        if len(self._parts) > 1 or self._parts[0].number:
            raise TapError(
                f"LOG_BASED compares a table's snapshots, and a shard has none to compare: {why}. Use INCREMENTAL."
            )
        if not self._planner.can_stage:
            raise TapError(
                f"LOG_BASED compares a table's snapshots, and this stream has none: {why}. "
                "Set staging_dataset, or choose another replication method."
            )
        return StagedView.of(
            self._situation, self._parts[0].request, self._saved.staged_as if self._saved else None
        )


def _at(part: Part, seen: Seen) -> Request:
    return replace(part.request, as_of=Instant(seen.at), rows=seen.rows) if seen.at else part.request


def _spelled(identity: str, request: Request) -> str:
    """The census names a key's columns by position."""
    for place, name in enumerate(request.primary_keys):
        identity = identity.replace(f'"c{place}":', f'"{name}":', 1)
    return identity[:200]
