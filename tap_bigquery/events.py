"""What a stream yields besides Arrow batches."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

# The columns that a LOG_BASED stream's batches have besides the source's.
DELETED_AT, ROW_ID = "_sdc_deleted_at", "_sdc_row_id"


@dataclass(frozen=True, slots=True)
class Ready:
    """The waiting is over and rows come next. Up to its first `Ready`, a stream may run ahead of its turn."""

    expected_rows: int | None = None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The stream's state, to be written once everything yielded before it has been delivered."""

    state: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Flush:
    """Later rows may repeat the keys of earlier ones, so they must not share a batch file with them."""


@dataclass(frozen=True, slots=True)
class Versioned:
    """The table version that the following rows belong to."""

    version: int


@dataclass(frozen=True, slots=True)
class Activate:
    """The version is whole, so the target may drop the rows of older ones."""


@dataclass(frozen=True, slots=True)
class FinishedFiles:
    """Batch files that something else wrote, complete and in the configured format."""

    urls: list[str]
    rows: int


Event: TypeAlias = pa.RecordBatch | Ready | Checkpoint | Flush | Versioned | Activate | FinishedFiles
Events: TypeAlias = Generator[Event]
