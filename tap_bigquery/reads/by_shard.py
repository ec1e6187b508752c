"""INCREMENTAL over daily shards: new days whole, and what changed in recent ones, oldest first."""

import datetime as dt
import functools
import logging
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from typing_extensions import override

from tap_bigquery.bigquery import failures, leaves, shard_tables
from tap_bigquery.bigquery.request import Instant, Request
from tap_bigquery.events import Checkpoint, Events, Ready
from tap_bigquery.reads import key_log
from tap_bigquery.reads.plan import Cause, Fallback, Plan, Step
from tap_bigquery.reads.runner import NoHistoryError
from tap_bigquery.reads.strategy import Part, Situation, Strategy, census_step, clock_for
from tap_bigquery.replication import sent_columns
from tap_bigquery.replication.history import SETTLING, Description, Seen
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.picks import NewOrChanged, Snapshot
from tap_bigquery.replication.shard_bookmark import ShardBookmark, days_before, spell_day


def usable_bookmark(state: Mapping[str, Any], source: str, logger: logging.Logger) -> ShardBookmark:
    saved = ShardBookmark.from_state(state)
    if saved.made_for not in (None, source):
        logger.info("The state was made for other shards or another filter, so the stream starts afresh.")
        return ShardBookmark()
    if saved.day and _is_future(saved.day):
        logger.warning(
            "The bookmark %s is in the future, so shards were being skipped. Starting afresh.", saved.day
        )
        return ShardBookmark()
    return saved


class ByShard(Strategy):
    def __init__(
        self, situation: Situation, parts: list[Part], saved: ShardBookmark, fields: pa.Schema
    ) -> None:
        super().__init__(situation)
        self._parts, self._saved, self._late_days = parts, saved, situation.settings.late_row_days
        self._columns = leaves.signatures(fields, typed=False)
        self._new_columns = sent_columns.added(self._columns, saved.columns)

    @override
    def plan(self) -> Plan:
        steps = [step for part in self._due for step in self._steps(part)]
        days = self._late_days
        guarantee = f"inserts and updates down to {days} days below the bookmark" if days else "new shards"
        return Plan(guarantee, tuple(steps), self._saved.day and spell_day(self._saved.day))

    @override
    def run(self, plan: Plan) -> Events:
        yield Ready(sum(part.relation.rows for part in self._due if part.number not in self._seen))
        due, start = {part.number for part in self._due}, self._settings.start and self._settings.start.date()
        still = {
            part.number: self._seen[part.number].still(self._described(part))
            for part in self._parts
            if part.number not in due and self._seen[part.number].at
        }
        bookmark = replace(self._saved, seen={**self._seen, **still}, made_for=self._situation.source)
        columns = sent_columns.remember(self._columns, bookmark.columns)
        if bookmark.columns is None:
            bookmark = replace(bookmark, columns=columns, start=start)
        # A field that begins with a recent shard leaves nothing to fill in.
        if self._parts and (new := leaves.only(self._parts[0].request.fields, self._new_columns)):
            key_log.resync(self._logger, ", ".join(leaves.paths(new)), "shards before late_row_days")
        for part in self._due:
            seen = yield from self._read(part)
            bookmark = bookmark.after(_day(part), seen, self._late_days, is_future=_is_future(_day(part)))
            yield Checkpoint(bookmark.to_state())
        if bookmark.start and (start is None or start < bookmark.start):
            bookmark = replace(bookmark, start=start)
        yield Checkpoint(replace(bookmark, columns=columns).to_state())

    @override
    def sample_parts(self) -> list[Part]:
        return self._due or self._parts[-1:]

    def _read(self, part: Part) -> Generator[Any, None, Seen]:
        *probe, step = self._steps(part)
        request, seen = part.request, Seen(mark=shard_tables.version(part.relation))
        row, has_history = None, False
        try:
            row, has_history = self._situation.probe(probe[0]) if probe else (None, False)
        except failures.DeniedError as error:
            self._logger.warning("Without a job, a shard that changes is sent again whole: %s", error)
        if row and has_history:
            request, seen = (
                replace(request, as_of=Instant(row[0]), rows=row[1]),
                Seen(row[0], row[1], self._described(part).mark),
            )
        if has_history and (since := self._seen.get(part.number, Seen()).at) and step.request.pick:
            # Google rewrites a recent day with the fields that it has added since.
            then = self._runner.extractor.fields_at(part.relation, since)
            gained = leaves.outside(request.fields, leaves.paths(then))
            try:
                yield from part.events(self._runner.run([self._compared(part, request, gained)]))
            except NoHistoryError as error:
                self._logger.warning(
                    "Sending the shard of %s again, because %s: %s", _day(part), Cause.NO_HISTORY, error
                )
            else:
                return seen
        elif self._saved.day and _day(part) < self._saved.day:
            self._logger.info("The shard of %s changed or arrived late, so it is read whole.", _day(part))
        yield from part.events(self._runner.run([self._planner.whole(request)]))
        return seen

    def _steps(self, part: Part) -> list[Step]:
        """Only a shard that a later run may look at again needs an instant."""
        whole, seen = self._planner.whole(part.request), self._seen.get(part.number, Seen())
        if not (
            self._late_days and part.relation.is_stored and (seen.at or _day(part) >= self._first_watched)
        ):
            return [whole]
        pinned = replace(part.request, as_of=clock_for(part.relation, seen.at))
        probe = census_step(replace(pinned, primary_keys=()))
        if seen.at is None:
            return [probe, whole]
        step = self._compared(part, pinned)
        return [probe, replace(step, fallbacks=(*step.fallbacks, Fallback(Cause.NO_HISTORY, (whole,))))]

    def _compared(self, part: Part, request: Request, gained: Sequence[str] = ()) -> Step:
        seen = self._seen[part.number]
        since = Snapshot(seen.at, seen.rows) if seen.at else None
        pick = NewOrChanged(since=since, new_columns=(*self._new_columns, *gained))
        return self._planner.comparison(replace(request, pick=pick), "compared with the last run's snapshot")

    @functools.cached_property
    def _first_watched(self) -> dt.date:
        days = [day for day in (self._saved.day, *map(_day, self._parts)) if day and not _is_future(day)]
        return days_before(max(days, default=dt.date.min), self._late_days)

    @functools.cached_property
    def _seen(self) -> dict[int, Seen]:
        """A bare bookmark vouches for the shards before it, but not for its own."""
        saved, seen = self._saved, dict(self._saved.seen or {})
        for part in self._parts:
            version, table = shard_tables.version(part.relation), self._described(part)
            if saved.seen is None and saved.day and _day(part) < saved.day:
                seen[part.number] = Seen(mark=version)
            # One that has stood still for a while was the same a moment ago, so that can be its snapshot.
            is_settled = (
                table.mark and table.at and table.modified and table.modified < table.at - 2 * SETTLING
            )
            if seen.get(part.number) == Seen(mark=version) and is_settled and table.at:
                seen[part.number] = Seen(table.at - SETTLING, part.relation.rows or None, table.mark)
        return seen

    @functools.cached_property
    def _due(self) -> list[Part]:
        def is_current(part: Part) -> bool:
            if (seen := self._seen.get(part.number)) is None:
                return False
            if seen.at is None:
                return seen.mark == shard_tables.version(part.relation)
            return seen.is_current(self._described(part))

        return [part for part in self._parts if not is_current(part)]

    def _described(self, part: Part) -> Description:
        return self._situation.described(part.relation, leaves.signatures(part.request.fields))


def _day(part: Part) -> dt.date:
    return dt.date.fromordinal(part.number)


def _is_future(day: dt.date) -> bool:
    return KeyType.DATE.is_future(day, dt.datetime.now(dt.UTC))
