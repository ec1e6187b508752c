"""Turns the rows of many files into batches of the stream's shape.

Arrow costs as much for five rows as for a thousand, so files that are alike share each call to it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tap_bigquery import arrays
from tap_bigquery.files import types
from tap_bigquery.files.columns import INFO, Wanted
from tap_bigquery.files.listing import ListedFile
from tap_bigquery.files.reader import FormatReader, Rows

_GROUP_BYTES, _BYTES_PER_PIECE = 256 << 10, 256


class FileRows(NamedTuple):
    rows: Rows
    line_numbers: Any
    name: str
    file: ListedFile
    folders: dict[str, str | None]


def batches(
    pieces: Iterable[FileRows], reader: FormatReader, wanted: Wanted, *, adds_info: bool
) -> Iterator[pa.RecordBatch]:
    for group in _groups(pieces):
        batch = _batch(group, reader, wanted)
        if adds_info:
            info = [
                _for_each_row(group, [piece.name for piece in group], INFO.types[0]),
                pa.array(np.concatenate([piece.line_numbers for piece in group])),
                _for_each_row(group, [piece.file.modified for piece in group], INFO.types[2]),
            ]
            batch = arrays.with_columns(batch, dict(zip(INFO.names, info, strict=True)))
        yield batch


def _groups(pieces: Iterable[FileRows]) -> Iterator[list[FileRows]]:
    group: list[FileRows] = []
    size, kind = 0, None
    for piece in pieces:
        rows, previous = piece.rows, kind
        kind = rows.names, getattr(rows.values, "schema", None), list(piece.folders)
        if group and kind != previous:
            yield group
            group, size = [], 0
        group.append(piece)
        if (size := size + rows.size + _BYTES_PER_PIECE) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _batch(group: list[FileRows], reader: FormatReader, wanted: Wanted) -> pa.RecordBatch:
    first, count = group[0], sum(piece.rows.length for piece in group)
    own = reader.columns([piece.rows for piece in group])
    found = {field.name: own[name] for name, field in wanted.match_file(first.name, first.rows.names).items()}
    for key, field in wanted.match(first.folders).items():
        if field.name in found:
            types.warn_once(f"its own {key} is sent, not that of its folder.", first.name)
        else:
            found[field.name] = _for_each_row(group, [piece.folders[key] for piece in group], pa.string())
    columns = {
        name: types.widened(found.get(name), field.type, count) for name, field in wanted.fields.items()
    }
    # The nameless column keeps the row count when none is selected.
    return pa.record_batch(columns or {"": pa.nulls(count)})


def _for_each_row(group: list[FileRows], values: Sequence[Any], data_type: pa.DataType) -> pa.Array:
    if len(group) == 1:
        return pa.repeat(pa.scalar(values[0], data_type), group[0].rows.length)
    owners = np.repeat(np.arange(len(group)), [piece.rows.length for piece in group])
    return arrays.take(pa.array(values, data_type), owners)
