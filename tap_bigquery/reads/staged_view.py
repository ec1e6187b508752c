"""A view has no history. Its rows are written over a table of the stream's own, which has."""

import secrets
from dataclasses import dataclass, replace
from typing import Self

from tap_bigquery.bigquery import staging
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.request import Request
from tap_bigquery.reads.plan import Route, Scan, Step
from tap_bigquery.reads.strategy import Situation


@dataclass(frozen=True, slots=True)
class StagedView:
    situation: Situation
    source: Request
    name: str
    """Random, and kept in STATE, so that two pipelines never share a table."""

    @classmethod
    def of(cls, situation: Situation, source: Request, saved_name: str | None) -> Self:
        is_ours = saved_name is not None and saved_name.isascii() and saved_name.isalnum()
        return cls(
            situation, source.with_key(), saved_name if saved_name and is_ours else secrets.token_hex(12)
        )

    @property
    def planned(self) -> Relation:
        """The table as it will be, as far as that is known."""
        table = staging.staging_table(self.situation.settings, self.name)
        location = self.source.relation.location
        return Relation(fields=self.source.fields, table=table, kind="TABLE", location=location, is_copy=True)

    def steps(self, on_the_table: tuple[Step, ...]) -> tuple[Step, ...]:
        risk = "a result that is larger than what the view scans costs more than this"
        reason = "only a table has a history"
        refresh = Step(
            Route.REFRESH,
            reason,
            self.source.over(self.planned),
            (Scan(self.source),),
            source=self.source,
            risk=risk,
        )
        return (refresh, *map(self._priced_on_the_view, on_the_table))

    def refresh(self, step: Step) -> Relation:
        extractor = self.situation.runner.extractor
        extractor.reader.run(extractor.refresh_statement(step), self.source.relation)
        return staging.described(extractor.reader, self.planned.reference)

    def _priced_on_the_view(self, step: Step) -> Step:
        """The table may not exist yet."""
        scans = (
            Scan(replace(scan.request, relation=self.source.relation, key=self.source.key), scan.times)
            for scan in step.scans
        )
        fallbacks = (
            replace(each, steps=tuple(map(self._priced_on_the_view, each.steps))) for each in step.fallbacks
        )
        return replace(step, scans=tuple(scans), fallbacks=tuple(fallbacks))
