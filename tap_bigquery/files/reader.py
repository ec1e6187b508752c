"""What the readers of the four file types have in common."""

import abc
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy.typing as npt
import pyarrow as pa

from tap_bigquery.errors import TapError
from tap_bigquery.files.columns import Wanted
from tap_bigquery.files.settings import FileSettings
from tap_bigquery.files.types import ENVELOPE, enveloped
from tap_bigquery.files.unpack import Content
from tap_bigquery.units import spell_bytes

MOST_ROW_BYTES = 32 << 20
MOST_DEPTH = 64
MOST_CELLS = 200_000
"""How many values a reader holds as Python objects at once."""


def too_large(where: str, remedy: str = "Split or remove the row") -> TapError:
    return TapError(f"{where}: a row is over the limit of {spell_bytes(MOST_ROW_BYTES)}. {remedy}.")


def too_deep(where: str) -> TapError:
    return TapError(
        f"{where}: nesting is over the limit of {MOST_DEPTH} levels. Store deeper values as text."
    )


def bad_value(content: Content, column: str, error: Exception) -> TapError:
    return TapError(f"{content.name}, {column}: {error}. Mend the value, or deselect the column.")


class Rows(NamedTuple):
    names: tuple[str, ...]
    """All of the file's columns."""
    length: int
    size: int
    """Roughly, in bytes."""
    values: pa.RecordBatch | list[Any]
    """At least the wanted columns, or else every cell, row after row."""
    line_numbers: npt.NDArray[Any] | None = None
    """None counts on from the rows before."""


@dataclass
class Faults:
    """The bad rows of a run."""

    settings: FileSettings
    ragged: int = 0
    skipped: int = 0
    first: str = ""

    def add(self, problem: str, *, is_ragged: bool = False) -> None:
        """Count a bad row, or raise unless bad rows are to be ignored."""
        setting = f"{self.settings.file_type}_error_handling"
        if getattr(self.settings, setting) == "fail":
            action = "pad or trim" if is_ragged else "skip"
            raise TapError(f"{problem} To {action} such rows, set {setting} to ignore.")
        self.ragged += is_ragged
        self.skipped += not is_ragged
        self.first = self.first or problem


class FormatReader(abc.ABC):
    """Reads one `file_type`. To add a type, subclass this and name it in `source._reader`."""

    scans_rows = False
    """Whether `fields` reads the whole file."""

    def __init__(self, settings: FileSettings) -> None:
        self.settings, self.faults = settings, Faults(settings)
        self.strategy = getattr(settings, f"{settings.file_type}_type_coercion_strategy", None)
        self.uses_envelope = self.strategy == "envelope"

    def fields_without_reading(self, names: list[str]) -> list[pa.Field] | None:  # noqa: ARG002
        """The columns, if the settings and a catalog's `names` tell them."""
        return [ENVELOPE] if self.uses_envelope else None

    @abc.abstractmethod
    def fields(self, content: Content) -> list[pa.Field]:
        """The file's columns, in types that the output takes. The same list again saves merging it."""

    @abc.abstractmethod
    def rows(self, content: Content, wanted: Wanted) -> Iterator[Rows]:
        """Typed as this file's `fields`."""

    def columns(self, alike: list[Rows]) -> dict[str, pa.Array]:
        """Rows of several files, end to end. It must not fail, since no one file could be named."""
        names, values = alike[0].names, [rows.values for rows in alike]
        if isinstance(values[0], list):
            return self.columns_of_cells(names, functools.reduce(list.__iadd__, values))
        batch = pa.concat_batches(values) if values[1:] else values[0]
        return dict(zip(batch.schema.names, batch.columns, strict=True))

    def columns_of_cells(self, names: tuple[str, ...], cells: list[Any]) -> dict[str, pa.Array]:
        return {name: pa.array(cells[at :: len(names)], pa.string()) for at, name in enumerate(names)}

    def selected(self, content: Content, names: tuple[str, ...], wanted: Wanted) -> list[str]:
        return list(names if self.uses_envelope else wanted.match_file(content.name, names))

    def as_rows(self, names: tuple[str, ...], batch: pa.RecordBatch) -> Rows:
        if self.uses_envelope:
            names, batch = (ENVELOPE.name,), enveloped(batch)
        return Rows(names, batch.num_rows, batch.get_total_buffer_size() + 8 * batch.num_rows, batch)
