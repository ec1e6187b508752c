"""Where an output stream's rows go."""

import abc
import datetime as dt
import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from typing_extensions import override

from tap_bigquery import arrays
from tap_bigquery.output import stdout
from tap_bigquery.output.encoding import encoder


class Sink(abc.ABC):
    accepted = 0
    delivered = 0
    """How many of the accepted rows the target has been told of."""

    @abc.abstractmethod
    def encode(self, batch: pa.RecordBatch, version: int | None) -> Iterable[Any]:
        """Do the work that needs no order, and give the parts to write. Runs in several threads at once."""

    @abc.abstractmethod
    def write(self, encoded: Any) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Deliver every accepted row."""

    def discard(self) -> None:  # noqa: B027
        """Remove any trace of the rows that were not delivered."""


class RecordSink(Sink):
    def __init__(self, stream: str) -> None:
        self._prefix = f'{{"type":"RECORD","stream":{json.dumps(stream)},"record":'

    @override
    def encode(self, batch: pa.RecordBatch, version: int | None) -> Iterable[pa.StringArray]:
        versioned = "" if version is None else f',"version":{version}'
        now = dt.datetime.now(dt.UTC).isoformat(timespec="microseconds")
        return encoder.encode_lines(batch, self._prefix, f'{versioned},"time_extracted":"{now}"}}\n').parts()

    @override
    def write(self, encoded: pa.StringArray) -> None:
        stdout.write_lines(arrays.contents(encoded))
        self.accepted = self.delivered = self.accepted + len(encoded)
