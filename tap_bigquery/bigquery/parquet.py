"""Reads an exported Parquet file in batches whose decoded size is bounded.

A file's own sizes count a repeated value once, however many rows it fills, so they can be thousands of times too low.
"""

import functools
from collections.abc import Generator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tap_bigquery import arrays

# For a batch that is at its densest in every column. Usual batches are far smaller.
_WORST_BATCH_BYTES = 16 << 20
_SHORT_TEXT_BYTES = 256
_WINDOW_ROWS = 1024
_open = functools.partial(
    pq.ParquetFile,
    buffer_size=1 << 20,
    pre_buffer=False,
    coerce_int96_timestamp_unit="us",
    arrow_extensions_enabled=False,
)


def batches(path: Path) -> Generator[pa.RecordBatch]:
    with _open(path) as file:
        leaves = map(file.schema.column, range(len(file.schema)))
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        with _open(path, metadata=file.metadata, read_dictionary=texts) as encoded:
            for index in range(file.num_row_groups):
                if file.metadata.row_group(index).num_rows:
                    yield from file.iter_batches(_rows_per_batch(encoded, index), [index], use_threads=False)


def _rows_per_batch(encoded: pq.ParquetFile, index: int) -> int:
    group = encoded.metadata.row_group(index)
    chunks = [group.column(leaf) for leaf in range(group.num_columns)]
    row_bytes = sum(chunk.total_uncompressed_size + 8 * chunk.num_values for chunk in chunks) / group.num_rows
    window = _fitting(row_bytes, _WINDOW_ROWS)
    for leaf, chunk in enumerate(chunks):
        if chunk.physical_type == "BYTE_ARRAY" and any("DICTIONARY" in name for name in chunk.encodings):
            windows = encoded.reader.iter_batches(window, [index], [leaf], use_threads=False)
            row_bytes += _densest(windows, chunk.num_values / group.num_rows)
    return _fitting(row_bytes, arrays.BATCH_ROWS)


def _fitting(row_bytes: float, most: int) -> int:
    return max(1, min(int(_WORST_BATCH_BYTES / max(row_bytes, 1)), most))


def _densest(windows: Generator[pa.RecordBatch], values_per_row: float) -> float:
    """A column's decoded bytes a row, where they are most. Its first value brings its whole dictionary."""
    densest = 0.0
    for window in windows:
        if not pa.types.is_dictionary((array := _only_leaf(window.column(0))).type):
            break  # a decimal
        lengths = pc.binary_length(array.dictionary)
        if len(lengths) and not densest and (longest := pc.max(lengths).as_py()) <= _SHORT_TEXT_BYTES:
            return longest * values_per_row
        densest = max(densest, (pc.sum(lengths.take(array.indices)).as_py() or 0) / window.num_rows)
    return densest


def _only_leaf(array: pa.Array) -> pa.Array:
    while array.type.num_fields:
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
    return array
