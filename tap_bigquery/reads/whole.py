"""FULL_TABLE: every row on every run."""

from typing_extensions import override

from tap_bigquery.events import Checkpoint, Events, Ready
from tap_bigquery.reads.plan import Plan
from tap_bigquery.reads.strategy import Part, Situation, Strategy
from tap_bigquery.replication.copies import disowned


class Whole(Strategy):
    def __init__(self, situation: Situation, parts: list[Part]) -> None:
        super().__init__(situation)
        self._parts = parts

    @override
    def plan(self) -> Plan:
        return Plan("every row", tuple(self._planner.whole(part.request) for part in self._parts))

    @override
    def run(self, plan: Plan) -> Events:
        if len(self._parts) != 1:
            yield Ready(sum(part.relation.rows for part in self._parts))
        for part, step in zip(self._parts, plan.steps, strict=True):
            yield from part.events(self._runner.run([step]))
        if state := disowned(self._situation.state):
            yield Checkpoint(state)

    @override
    def sample_parts(self) -> list[Part]:
        return self._parts
