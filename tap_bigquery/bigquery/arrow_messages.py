"""Decodes the Arrow messages that Storage Read sends."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass

import pyarrow as pa


def decode(schema: bytes, messages: Iterable[bytes]) -> Generator[pa.RecordBatch]:
    """Feeds them to a stream reader, since `read_record_batch` hands every buffer to a thread pool."""
    feed = _Feed(memoryview(schema))
    reader = pa.ipc.open_stream(feed, options=pa.ipc.IpcReadOptions(use_threads=False))
    for message in messages:
        feed.unread = memoryview(message)
        yield reader.read_next_batch()


@dataclass
class _Feed:
    unread: memoryview
    closed: bool = False

    def read(self, size: int) -> memoryview:
        data, self.unread = self.unread[:size], self.unread[size:]
        return data
