"""A shape's rows, serialised once for each API. A table of any size goes round and round them."""

import functools
import io

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from google.cloud.bigquery_storage_v1.types import ReadRowsResponse

from benchmarks.replay import rest_format
from benchmarks.shapes import KEY, SHAPES, columns
from tap_bigquery import arrays
from tap_bigquery.bigquery.request import IS_INSERT
from tap_bigquery.events import DELETED_AT

_PAGE_BYTES = 10 << 20
_EXPORT_FILE_ROWS = 250_000


def _sizes(total, most):
    return [min(most, total - start) for start in range(0, total, most)]


class Pool:
    def __init__(self, batch, message_rows):
        self.batch, self._message_rows = batch, message_rows
        self.schema = rest_format.schema(self.batch.schema)
        self.row_bytes = self.batch.nbytes // len(self.batch)
        self._message = functools.cache(self._message)
        self._parquet_file = functools.cache(self._parquet_file)

    def messages(self, rows, names, codec, *, is_sorted=False):
        """Serialised `ReadRowsResponse`s."""
        messages = []
        for number, size in enumerate(_sizes(rows, self._message_rows)):
            lap, start = divmod(number * self._message_rows, len(self.batch))
            messages.append(self._message(lap if is_sorted else 0, start, size, tuple(names), codec))
        return messages

    def page(self, start, most_rows):
        """The number of rows, and their JSON without the brackets."""
        lines = self.rest_rows
        fitting = max(1, _PAGE_BYTES * len(lines) // self._rest_bytes)
        count, first = min(most_rows, fitting), start % len(lines)
        laps = -(-(first + count) // len(lines))
        return count, b",".join((lines * laps)[first : first + count])

    def parquet_files(self, rows):
        return [self._parquet_file(size) for size in _sizes(rows, _EXPORT_FILE_ROWS)]

    def greatest_key(self, rows):
        """Of a sorted result."""
        lap, position = divmod(rows - 1, len(self.batch))
        return self._keys(lap, position, 1)[0]

    @functools.cached_property
    def rest_rows(self):
        return [msgspec.json.encode(row) for row in rest_format.rows(self.batch)]

    @functools.cached_property
    def _rest_bytes(self):
        return sum(map(len, self.rest_rows))

    def _keys(self, lap, start, size):
        """The pool's keys ascend, and each lap begins where the one before ended."""
        keys = self.batch.column(KEY)
        span = keys[-1].value - columns.FIRST_MICROSECOND
        return pc.add(keys.slice(start, size), pa.scalar(lap * span, pa.duration("us")))

    def _message(self, lap, start, size, names, codec):
        batch = self.batch.slice(start, size)
        if lap:
            batch = batch.set_column(batch.schema.get_field_index(KEY), KEY, self._keys(lap, start, size))
        batch = batch.select(names)
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(
            stream, batch.schema, options=pa.ipc.IpcWriteOptions(compression=codec)
        ) as out:
            out.write(batch)
        _schema, message = pa.ipc.MessageReader.open_stream(stream.getvalue())
        content = {"serialized_record_batch": message.serialize().to_pybytes()}
        return ReadRowsResponse.serialize(ReadRowsResponse(row_count=size, arrow_record_batch=content))

    def _parquet_file(self, rows):
        # An export does not mark a TIMESTAMP as UTC.
        unzoned = pa.schema(
            field.with_type(columns.DATETIME) if field.type == columns.TIMESTAMP else field
            for field in self.batch.schema
        )
        batch, file = self.batch.cast(unzoned), io.BytesIO()
        with pq.ParquetWriter(file, unzoned, compression="snappy", store_schema=False) as writer:
            for size in _sizes(rows, len(batch)):
                writer.write(batch[:size])
        return file.getvalue()


def pool_of(dataset, *, is_difference=False):
    return _difference(dataset) if is_difference else _table(dataset)


@functools.cache
def _table(dataset):
    return Pool(SHAPES[dataset].generate(), SHAPES[dataset].message_rows)


@functools.cache
def _difference(dataset):
    """Every row is an update, which is the most to send."""
    added = {DELETED_AT: pa.scalar(None, columns.TIMESTAMP), IS_INSERT: False}
    return Pool(arrays.with_columns(_table(dataset).batch, added), SHAPES[dataset].message_rows)
