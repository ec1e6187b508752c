"""What a stream is going to ask of BigQuery. The sync runs it, `--plan` prices it and `--test` checks it."""

import enum
from dataclasses import dataclass
from typing import Any

from tap_bigquery.bigquery.request import Request
from tap_bigquery.replication.question import Question


class Route(enum.StrEnum):
    """A way to carry out a step."""

    PROBE = "probe"
    """A query that gives one row about the keys."""
    REFRESH = "refresh"
    """Writes a view's rows over the stream's table in `staging_dataset`."""
    STORAGE_READ = "storage read"
    SLICES = "storage read in slices"
    REST = "rest"
    QUERY = "query"
    EXPORT = "export"
    DIRECT_EXPORT = "direct export"
    """BigQuery writes the batch files itself."""
    WINDOWS = "windows"
    STAGED = "staged copy"


class Cause(enum.StrEnum):
    """Why a step gives way to another."""

    DENIED = "this identity or network cannot use it"
    REFUSED = "BigQuery refuses it"
    TOO_LARGE = "it is too large"
    NOT_EXPORTABLE = "BigQuery cannot export it"
    NO_HISTORY = "the table's history is missing"
    REBUILT = "most old rows differ"


@dataclass(frozen=True, slots=True)
class Scan:
    """A part of a bill: at most `times` the bytes of a plain request."""

    request: Request
    times: int = 1
    is_direct: bool = False
    """Whether it has Storage Read's price."""


@dataclass(frozen=True, slots=True)
class Fallback:
    cause: Cause
    steps: tuple["Step", ...]


@dataclass(frozen=True, slots=True)
class Step:
    route: Route
    reason: str
    request: Request
    scans: tuple[Scan, ...] = ()
    """With `temporary_bytes`, a bound on what the step bills."""
    temporary_bytes: int = 0
    fallbacks: tuple[Fallback, ...] = ()
    condition: str | None = None
    """Set if the step depends on an earlier answer. It is then the worst case."""
    usual: Request | None = None
    """What it scans if no row is late."""
    risk: str | None = None
    """How it may fail, where nothing tells beforehand."""
    question: Question | None = None
    """Of a probe by key."""
    source: Request | None = None
    """What a refresh reads."""
    parts: int = 1
    """The windows to begin with."""
    was_refused: bool = False
    """Whether windows follow a query that was too large."""

    def fallback(self, cause: Cause) -> tuple["Step", ...] | None:
        return next((fallback.steps for fallback in self.fallbacks if fallback.cause is cause), None)


@dataclass(frozen=True, slots=True)
class Plan:
    guarantee: str
    """Which changes of the source reach the destination."""
    steps: tuple[Step, ...] = ()
    bookmark: Any = None
    why_idle: str = "nothing is due"
