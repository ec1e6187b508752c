"""Gets a key window through BigQuery's limits on sorting and result size, for at most twice one query's cost.

In order of preference: smaller sorted windows where they prune; unsorted reads where order does not
matter; a staged copy, if the user allows one.
"""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from tap_bigquery.bigquery import failures, probes
from tap_bigquery.bigquery.storage_read import UnavailableError
from tap_bigquery.errors import TapError
from tap_bigquery.events import Ready
from tap_bigquery.reads.extractor import Extractor
from tap_bigquery.reads.plan import Route, Step
from tap_bigquery.reads.planner import LEAST_BILLED_BYTES, MOST_DIRECT_WINDOWS, PARTS_AFTER_REFUSAL, Planner
from tap_bigquery.reads.sessions import Completed, RowEvents, renewing, table_rows
from tap_bigquery.replication.keys import Key
from tap_bigquery.replication.window import Window


class WindowedRead:
    """The WINDOWS route. Where it cuts depends on a survey of the keys, so the plan gives its worst case."""

    def __init__(
        self,
        extractor: Extractor,
        planner: Planner,
        run: Callable[[Iterable[Step]], RowEvents],
        logger: logging.Logger,
        step: Step,
    ) -> None:
        if step.request.key is None:
            raise TypeError("Windows need a key.")
        self._extractor, self._reader, self._planner, self._run = extractor, extractor.reader, planner, run
        self._step, self._request, self._logger = step, step.request, logger
        self._relation, self._key = step.request.relation, step.request.key
        self._clustering_prunes = self._relation.is_clustered_by(self._key)
        self._spare_bytes: int | None = None
        """What may still be billed beyond one plain query."""

    def events(self) -> RowEvents:
        return self._divide(self._request.window, self._step.parts, None, was_refused=self._step.was_refused)

    def _job(self, window: Window, *, ordered: bool) -> RowEvents:
        return self._run(
            [self._planner.job(replace(self._request, window=window, ordered=ordered), "a window")]
        )

    def _attempt(self, window: Window, survey: probes.Survey) -> RowEvents:
        try:
            yield from self._job(window, ordered=self._request.ordered)
        except failures.TooLargeError:
            self._logger.info("A window is too large for one query, so dividing it.")
            yield from self._divide(window, PARTS_AFTER_REFUSAL, survey, was_refused=True)

    def _divide(
        self, window: Window, parts: int, survey: probes.Survey | None, *, was_refused: bool
    ) -> RowEvents:
        if survey is None or len(self._split(window, parts, survey)) == 1:
            survey = self._survey(window)
        windows = self._split(window, parts, survey)
        if len(windows) > 1 and self._can_afford(window, windows):
            yield from self._in_turn(window, windows, survey)
        elif not survey.needs_order:
            yield from self._unsorted(window, parts, survey)
        elif not was_refused:
            yield from self._attempt(window, survey)
        else:
            yield from self._staged(window, "Its primary keys repeat, so it must be sorted")

    def _in_turn(self, whole: Window, windows: list[Window], survey: probes.Survey) -> RowEvents:
        """A dry run cannot tell how well clustering prunes, so that is watched on the bill."""
        watched = self._clustering_prunes and not self._relation.is_partitioned_by(self._key)
        fair_share = self._cost(whole) / len(windows) * 1.5 + LEAST_BILLED_BYTES if watched else math.inf
        billed_before = self._reader.query_bytes
        for done, window in enumerate(windows, start=1):
            yield from self._attempt(window, survey)
            if done == len(windows) or window.upper is None:
                return
            yield Completed(window.upper, ends_window=True)
            if (billed := self._billed_since(billed_before, whole)) > fair_share * done:
                self._clustering_prunes = False
                self._spare_bytes = (self._spare_bytes or 0) - billed
                yield from self._divide(
                    whole.after(window.upper), len(windows) - done, survey, was_refused=False
                )
                return

    def _unsorted(self, window: Window, parts: int, survey: probes.Survey) -> RowEvents:
        why = "a bucket is set" if self._planner.exports else self._relation.why_not_direct
        if why is None:
            yield Ready()  # a session's six hours must not start before the stream's turn
            try:
                self._reader.open_table(
                    self._relation, self._request.fields, self._key, window, self._request.instant
                )
            except (UnavailableError, failures.DeniedError, failures.RefusedError) as error:
                why = self._reader.storage.why_unavailable or str(error)
                self._logger.info("Reading by one unsorted query, since Storage Read cannot be used: %s", why)
            else:
                affordable = MOST_DIRECT_WINDOWS if (self._spare_bytes or 0) >= 0 else 1
                yield from self._directly(window, min(parts, affordable), survey)
                return
        try:
            yield from self._job(window, ordered=False)
        except failures.TooLargeError:
            yield from self._staged(window, f"It cannot be read directly ({why})")

    def _directly(self, whole: Window, parts: int, survey: probes.Survey) -> RowEvents:
        """A filtered session tells no count, so one more query counts each window, at the instant that is read."""
        request, windows = replace(self._request, window=whole), _split_evenly(whole, parts, survey)
        counts = (
            self._extractor.counts(request, self._key, windows) if request.as_of else [None] * len(windows)
        )
        for window, rows in zip(windows, counts, strict=True):
            yield from renewing(
                lambda rest: table_rows(self._extractor, rest),
                replace(request, window=window, rows=rows),
                self._logger,
                lambda expired: _split_evenly(expired, PARTS_AFTER_REFUSAL, survey),
            )
            if window.upper is not None and window.upper != whole.upper:
                yield Completed(window.upper, ends_window=True)

    def _staged(self, window: Window, why: str) -> RowEvents:
        if self._relation.is_copy or not self._planner.can_stage:
            remedy = (
                "google_storage_bucket"
                if self._relation.is_copy
                else "staging_dataset to allow a temporary copy"
            )
            raise TapError(
                f"The rows to read are too many for one query, and smaller queries would multiply the bill. {why}. "
                f"Set {remedy}, or partition or cluster the table by the replication key."
            )
        return self._run([Step(Route.STAGED, why, replace(self._request, window=window))])

    def _survey(self, window: Window) -> probes.Survey:
        if self._spare_bytes is None:
            self._spare_bytes = self._cost(window)
        billed_before = self._reader.query_bytes
        survey = self._extractor.survey(replace(self._request, window=window))
        self._spare_bytes -= self._reader.query_bytes - billed_before
        return survey

    def _split(self, window: Window, parts: int, survey: probes.Survey) -> list[Window]:
        cuts = _cuts(window, parts, survey)
        # A cut that comes up twice is a huge tie. On its own it needs no sorting.
        ties = {cut for cut in cuts if cuts.count(cut) > 1} if self._key.type.has_steps else set()
        cuts += [below for tie in ties if (below := self._key.type.minus(tie, 1)) is not None]
        return _split_at(
            window, cuts if self._clustering_prunes else self._relation.aligned(self._key, cuts), survey
        )

    def _can_afford(self, whole: Window, windows: list[Window]) -> bool:
        if self._clustering_prunes or self._relation.is_partitioned_by(self._key):
            return True
        spare = (self._spare_bytes or 0) + self._cost(whole)
        for window in windows:
            if (spare := spare - self._cost(window)) < 0:
                return False
        self._spare_bytes = spare
        return True

    def _cost(self, window: Window) -> int:
        """Where nothing tells, every window counts as a whole scan."""
        scanned = self._extractor.scanned_bytes(replace(self._request, window=window))
        return 1 << 40 if scanned is None else scanned

    def _billed_since(self, before: int, whole: Window) -> int:
        """A bill that is hidden counts as a whole scan."""
        return self._reader.query_bytes - before if self._reader.knows_bill else self._cost(whole)


def _cuts(window: Window, parts: int, survey: probes.Survey) -> list[Key]:
    """Keys that divide the window's rows evenly."""
    inside = [key for key in survey.quantiles if window.holds(key)]
    parts = min(parts, len(inside))
    return [inside[len(inside) * part // parts] for part in range(1, parts)]


def _split_evenly(window: Window, parts: int, survey: probes.Survey) -> list[Window]:
    return _split_at(window, _cuts(window, parts, survey), survey)


def _split_at(window: Window, cuts: list[Key], survey: probes.Survey) -> list[Window]:
    """Only at cuts with rows on both sides, or the same rows would be divided for ever."""
    filled = [part for part in window.split(cuts) if any(map(part.holds, survey.quantiles))]
    return window.split(part.upper for part in filled[:-1] if part.upper is not None)
