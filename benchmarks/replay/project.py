"""A replayed project. Its id describes it, so one catalog serves every size and the server needs no set-up."""

import dataclasses
import datetime as dt
import re
from dataclasses import dataclass

from benchmarks.shapes import SHAPES

_FIRST_SHARD = dt.date(2024, 1, 1)


@dataclass(frozen=True)
class Project:
    """It has a dataset for each shape."""

    rows: int
    """In each table."""
    tables: int = 1
    request_ms: int = 0
    job_ms: int = 0
    stream_cap: int = 0
    """Megabytes a second on each read stream, or 0 for no cap."""

    @property
    def id(self):
        return "rows{}-tables{}-request{}-job{}-cap{}".format(*dataclasses.astuple(self))

    @classmethod
    def from_id(cls, project_id):
        return cls(*map(int, re.findall(r"\d+", project_id)))

    def table_names(self, dataset):
        if base := SHAPES[dataset].shard_base:
            return [f"{base}_{_FIRST_SHARD + dt.timedelta(day):%Y%m%d}" for day in range(self.tables)]
        return [f"table_{number:04}" for number in range(self.tables)]
