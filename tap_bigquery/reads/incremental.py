"""One incremental run of a stream: probe the key, read the window, commit what is safe."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tap_bigquery.bigquery import probes
from tap_bigquery.bigquery.relation import KeyColumn, Relation
from tap_bigquery.config.settings import parse_start_date
from tap_bigquery.events import Checkpoint, Ready
from tap_bigquery.reads.extractor import Extractor, Request
from tap_bigquery.reads.oversize import WindowedRead
from tap_bigquery.reads.sorted_read import Completed
from tap_bigquery.replication.bookmark import Bookmark
from tap_bigquery.replication.keys import Key
from tap_bigquery.replication.rules import Policy, Question, Run, Window
from tap_bigquery.sdk.columnar_stream import Events

# With the batch that crosses it, under 50,000. Each STATE may make a target flush.
_ROWS_BETWEEN_CHECKPOINTS = 25_000


@dataclass(frozen=True)
class IncrementalRead:
    extractor: Extractor
    relation: Relation
    fields: pa.Schema
    key: KeyColumn
    primary_keys: Sequence[str]
    state: dict[str, Any]
    logger: logging.Logger

    @property
    def policy(self) -> Policy:
        settings = self.extractor.reader.google.settings
        return Policy(
            self.key.type,
            settings.late_row_days,
            settings.lookback_seconds,
            parse_start_date(settings.start_date),
        )

    @property
    def saved(self) -> Bookmark:
        return Bookmark.from_state(self.state, self.key.name, self.key.type)

    def request(self, lower: Key | None, greatest: Key | None) -> Request:
        # An export is a second snapshot. A view gets no bound, since it may compute its key when read.
        window = Window(lower, greatest if self.extractor.exports and self.relation.is_stored else None)
        # An export is sorted only where a primary key's newest version must come last.
        ordered = bool(self.primary_keys) or not self.extractor.exports
        return Request(self.relation, self.fields, self.key, window, ordered)

    def events(self) -> Events:
        run = self._begin()
        self._report(run)
        if window := run.window:
            yield from self._read(run, self.request(window.lower, run.answer.greatest))
        yield self._checkpoint(run.finished())

    def _read(self, run: Run, request: Request) -> Events:
        unsaved_rows, unsaved = 0, None
        read = WindowedRead(self.extractor, request, self.key, self.primary_keys)
        try:
            with contextlib.closing(read.events(run.expected_rows)) as events:
                for event in events:
                    if isinstance(event, Completed):
                        unsaved = run.checkpoint(event.key)
                        if unsaved and (event.ends_window or unsaved_rows >= _ROWS_BETWEEN_CHECKPOINTS):
                            yield self._checkpoint(unsaved)
                            unsaved_rows, unsaved = 0, None
                        continue
                    unsaved_rows += event.num_rows if isinstance(event, pa.RecordBatch) else 0
                    yield Ready(run.expected_rows) if isinstance(event, Ready) else event
        except Exception:
            if unsaved:
                yield self._checkpoint(unsaved)
            raise

    def _begin(self) -> Run:
        policy, saved = self.policy, self.saved
        if saved.value is None and self.state.get("replication_key_value") is not None:
            self.logger.info(
                "The saved bookmark is not for '%s', so the stream starts afresh.", self.key.name
            )
        run = self._probe(policy.question(saved))
        corrected = policy.corrected(saved, run.answer.now)
        if corrected == saved:
            return run
        if corrected.value is None:
            self.logger.warning(
                "The bookmark %s is in the future, so rows were being skipped. Starting afresh.", saved.value
            )
        else:
            self.logger.info(
                "The bookmarked day %s has not ended everywhere. Going back to %s.",
                saved.value,
                corrected.value,
            )
        return self._probe(policy.question(corrected))

    def _probe(self, question: Question) -> Run:
        reader = self.extractor.reader
        job = reader.run(probes.probe(self.relation, self.key, question), self.relation)
        return Run(self.policy, question, probes.read_answer(reader.one_row(job), question))

    def _report(self, run: Run) -> None:
        answer, name = run.answer, self.key.name
        if answer.null_rows:
            self.logger.warning("%d rows have a NULL %s. They are sent on every run.", answer.null_rows, name)
        if answer.future_rows:
            self.logger.warning(
                "%d rows have a future %s, up to %s. They are sent on every run and not bookmarked.",
                *(answer.future_rows, name, answer.greatest),
            )
        if run.late_rows and run.window:
            start = "the start" if run.window.lower is None else f"{name} > {run.window.lower}"
            self.logger.info(
                "%d late rows landed behind the bookmark. Reading again from %s.", run.late_rows, start
            )
        if not run.window:
            self.logger.info("Nothing new.")

    def _checkpoint(self, bookmark: Bookmark) -> Checkpoint:
        return Checkpoint(bookmark.to_state(self.key.name, self.key.type))
