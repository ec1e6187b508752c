"""Storage Read into polars' `write_ndjson`, bare: no Singer envelope, no state, and polars' own spellings."""

import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pyarrow as pa
from google.cloud.bigquery_storage_v1 import types

from benchmarks.baselines import clients

MESSAGES_PER_FRAME = 16  # the quickest of the values tried


def main():
    config, table = clients.config_and_table()
    streams = config.get("streams", os.cpu_count())
    client = clients.read_client(config)
    wanted = types.ReadSession(
        table=table.to_bqstorage(),
        data_format="ARROW",
        read_options={"arrow_serialization_options": {"buffer_compression": "LZ4_FRAME"}},
    )
    session = client.create_read_session(
        parent=f"projects/{table.project}", read_session=wanted, max_stream_count=streams
    )
    schema = pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
    # polars does not know Google's extension types.
    schema = pa.schema(field.remove_metadata() for field in schema)
    stdout_lock = threading.Lock()

    def copy(stream):
        batches = (
            pa.ipc.read_record_batch(message.arrow_record_batch.serialized_record_batch, schema)
            for message in client.read_rows(stream.name)
        )
        while several := list(itertools.islice(batches, MESSAGES_PER_FRAME)):
            frame = pl.from_arrow(pa.Table.from_batches(several), rechunk=False)
            with stdout_lock:
                frame.write_ndjson(sys.stdout.buffer)

    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(copy, session.streams))


if __name__ == "__main__":
    main()
