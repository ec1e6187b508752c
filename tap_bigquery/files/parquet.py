"""Parquet, a slice of a row group at a time and only the selected columns."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq
from typing_extensions import override

from tap_bigquery import arrays
from tap_bigquery.errors import TapError
from tap_bigquery.files import arrow_types
from tap_bigquery.files.columns import Wanted
from tap_bigquery.files.reader import (
    MOST_DEPTH,
    MOST_ROW_BYTES,
    FormatReader,
    Rows,
    bad_value,
    too_deep,
    too_large,
)
from tap_bigquery.files.unpack import Content

_BUFFER_BYTES = 64 << 10


class ParquetReader(FormatReader):
    _last: tuple[pa.Schema | None, list[pa.Field]] = None, []

    @override
    def fields(self, content: Content) -> list[pa.Field]:
        with _opened(content) as file:
            return self._fields(content, file.schema_arrow)

    def _fields(self, content: Content, schema: pa.Schema) -> list[pa.Field]:
        if schema != self._last[0]:
            _check_fields(content.name, list(schema), depth=1)
            self._last = schema, list(map(arrow_types.output_field, schema))
        return self._last[1]

    @override
    def rows(self, content: Content, wanted: Wanted) -> Iterator[Rows]:
        with _opened(content) as file:
            own = tuple(field.name for field in self._fields(content, file.schema_arrow))
            names, number = self.selected(content, own, wanted), 1
            for group in range(file.num_row_groups):
                rows = _rows_per_batch(file.metadata.row_group(group))
                for read in file.iter_batches(rows, [group], names, use_threads=False):
                    batch = read.select(names)  # Arrow takes a name with a dot for a path too
                    for position, column in enumerate(batch.columns):
                        if (plain := _to_output(content, names[position], column)) is not column:
                            batch = batch.set_column(position, names[position], plain)
                    _check_row_sizes(content.name, number, batch)
                    number += batch.num_rows
                    yield self.as_rows(own, batch)


def _to_output(content: Content, name: str, column: pa.Array) -> pa.Array:
    try:
        return arrow_types.to_output(column)
    except ValueError as error:
        raise bad_value(content, f"column {name}", error) from None


@contextlib.contextmanager
def _opened(content: Content) -> Iterator[pq.ParquetFile]:
    with contextlib.ExitStack() as stack:
        stream = content.stream
        if content.is_packed:  # Parquet is read out of order, which a decompressor cannot do
            stream = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(content.stream, stream)
        # INT96 timestamps overflow nanoseconds outside the years 1677 to 2262.
        yield pq.ParquetFile(
            stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )


def _check_fields(name: str, fields: list[pa.Field], depth: int) -> None:
    if fields and depth > MOST_DEPTH:
        raise too_deep(name)
    if len({field.name for field in fields}) < len(fields):
        raise TapError(f"{name} has duplicate column names. Write it again with a name for each.")
    for field in fields:
        _check_fields(name, [field.type.field(index) for index in range(field.type.num_fields)], depth + 1)


def _rows_per_batch(group: pq.RowGroupMetaData) -> int:
    """A dictionary hides the size of repeated values, so the extremes of each column count too."""
    if group.num_rows * group.total_byte_size < arrays.BATCH_BYTES:
        return max(1, group.num_rows)
    row_bytes = group.total_byte_size / max(1, group.num_rows) + 8 * group.num_columns
    for column in map(group.column, range(group.num_columns)):
        if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
            statistics = column.statistics
            if statistics is not None and statistics.has_min_max:
                row_bytes += max(len(statistics.min_raw), len(statistics.max_raw))
            else:  # writers leave out the extremes when they are long
                row_bytes += min(column.total_uncompressed_size, 16 << 10)
    return max(1, min(arrays.BATCH_ROWS, int(arrays.BATCH_BYTES / max(1, row_bytes))))


def _check_row_sizes(name: str, first: int, batch: pa.RecordBatch) -> None:
    if batch.get_total_buffer_size() <= MOST_ROW_BYTES or batch.nbytes <= MOST_ROW_BYTES:
        return
    if batch.num_rows == 1:
        raise too_large(f"{name}, row {first}")
    half = batch.num_rows // 2
    _check_row_sizes(name, first, batch[:half])
    _check_row_sizes(name, first + half, batch[half:])
