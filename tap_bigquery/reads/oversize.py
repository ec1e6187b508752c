"""Gets a key window through BigQuery's limits on sorting and result size, for at most twice one query's cost.

In order of preference: smaller sorted windows where they prune; unsorted reads where order does not
matter; a staged copy, if the user allows one.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

from tap_bigquery.bigquery import failures, probes
from tap_bigquery.bigquery.reader import first_that_works
from tap_bigquery.bigquery.relation import KeyColumn
from tap_bigquery.errors import TapError
from tap_bigquery.events import Ready
from tap_bigquery.reads.extractor import Extractor, Request
from tap_bigquery.reads.sorted_read import Completed, WindowEvents, read_window
from tap_bigquery.replication.keys import Key
from tap_bigquery.replication.rules import Window

logger = logging.getLogger(__name__)

# One worker does a query's final sort, and it fails at a few gigabytes.
WINDOW_BYTES = 2 << 30
_PARTS_AFTER_REFUSAL = 4
# Storage Read costs $1.10 a TiB and a query $6.25, so five whole scans cost less than one query.
_MOST_DIRECT_WINDOWS = 5
LEAST_BILLED_BYTES = 10 << 20


class WindowedRead:
    def __init__(
        self,
        extractor: Extractor,
        request: Request,
        key: KeyColumn,
        primary_keys: Sequence[str],
        *,
        is_copy: bool = False,
    ) -> None:
        self._extractor, self._reader = extractor, extractor.reader
        self._request, self._relation = request, request.relation
        self._key, self._primary_keys, self._is_copy = key, primary_keys, is_copy
        self._clustering_prunes = self._relation.is_clustered_by(key)
        self._spare_bytes: int | None = None
        """What may still be billed beyond one plain query."""

    def events(self, expected_rows: int) -> WindowEvents:
        window = self._request.window
        share = min(expected_rows / max(self._relation.rows, 1), 1)
        parts = math.ceil(self._relation.size * share / WINDOW_BYTES)
        if parts > 1 and self._request.ordered:
            return self._divide(window, parts, None, was_refused=False)
        return self._attempt(window, None)

    def _attempt(self, window: Window, survey: probes.Survey | None) -> WindowEvents:
        try:
            yield from read_window(self._extractor, replace(self._request, window=window))
        except failures.TooLargeError:
            logger.info("%s: too large for one query, so dividing it.", self._reader.stream)
            yield from self._divide(window, _PARTS_AFTER_REFUSAL, survey, was_refused=True)

    def _divide(
        self, window: Window, parts: int, survey: probes.Survey | None, *, was_refused: bool
    ) -> WindowEvents:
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

    def _in_turn(self, whole: Window, windows: list[Window], survey: probes.Survey) -> WindowEvents:
        """A dry run cannot tell how well clustering prunes, so that is watched on the bill."""
        watched = self._clustering_prunes and not self._relation.is_partitioned_by(self._key)
        fair_share = self._cost(whole) / len(windows) * 1.5 + LEAST_BILLED_BYTES if watched else math.inf
        billed_before = self._reader.query_bytes
        for done, window in enumerate(windows, start=1):
            yield from self._attempt(window, survey)
            if done == len(windows) or window.upper is None:
                return
            yield Completed(window.upper, ends_window=True)
            if (billed := self._reader.query_bytes - billed_before) > fair_share * done:
                self._clustering_prunes = False
                self._spare_bytes = (self._spare_bytes or 0) - billed
                yield from self._divide(
                    whole.after(window.upper), len(windows) - done, survey, was_refused=False
                )
                return

    def _unsorted(self, window: Window, parts: int, survey: probes.Survey) -> WindowEvents:
        def by_job() -> WindowEvents:
            try:
                yield from read_window(self._extractor, replace(self._request, window=window, ordered=False))
            except failures.TooLargeError:
                yield from self._staged(window, f"It cannot be read directly ({self._why_not_direct()})")

        if self._extractor.exports or self._relation.why_not_direct:
            yield from by_job()
            return
        yield Ready()  # a session's six hours must not start before the stream's turn
        affordable = _MOST_DIRECT_WINDOWS if (self._spare_bytes or 0) >= 0 else 1
        yield from first_that_works([lambda: self._directly(window, min(parts, affordable), survey), by_job])

    def _directly(self, whole: Window, parts: int, survey: probes.Survey) -> WindowEvents:
        fields = self._request.fields
        for window in _split_evenly(whole, parts, survey):
            try:
                yield from self._reader.read_table(
                    self._reader.open_table(self._relation, fields, self._key, window), fields
                )
            except failures.ExpiredError as error:
                if len(_split_evenly(window, _PARTS_AFTER_REFUSAL, survey)) == 1:
                    raise TapError(
                        f"One key's rows outlasted a read session ({error}) Set google_storage_bucket."
                    ) from error
                logger.warning(
                    "%s: the read session expired, so reading that window in parts.", self._reader.stream
                )
                yield from self._directly(window, _PARTS_AFTER_REFUSAL, survey)
            if window.upper is not None and window.upper != whole.upper:
                yield Completed(window.upper, ends_window=True)

    def _staged(self, window: Window, why: str) -> WindowEvents:
        if self._is_copy or not self._reader.google.settings.staging_dataset:
            remedy = (
                "Set google_storage_bucket"
                if self._is_copy
                else "Set staging_dataset to allow a temporary copy"
            )
            raise TapError(
                f"The rows to read are too many for one query, and smaller queries would multiply the bill. {why}. "
                f"{remedy}, or partition or cluster the table by the replication key."
            )
        fields, key_field = self._request.fields, self._key.field
        with_key = fields if key_field.name in fields.names else fields.append(key_field)
        copy = replace(self._request, fields=with_key, window=window, ordered=False)
        key = KeyColumn(key_field.name, self._key.type)
        with self._extractor.staged(copy, key) as staged:
            request = replace(self._request, relation=staged, key=key, window=window)
            read = WindowedRead(self._extractor, request, key, self._primary_keys, is_copy=True)
            yield from read.events(staged.rows)

    def _why_not_direct(self) -> str:
        return (
            self._relation.why_not_direct or self._reader.storage.why_unavailable or "Storage Read refused it"
        )

    def _survey(self, window: Window) -> probes.Survey:
        if self._spare_bytes is None:
            self._spare_bytes = self._cost(window)
        job = self._reader.run(
            probes.survey(self._relation, self._key, window, self._primary_keys), self._relation
        )
        self._spare_bytes -= job.total_bytes_billed or 0
        return probes.read_survey(self._reader.one_row(job))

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
        return self._extractor.scanned_bytes(replace(self._request, window=window))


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
