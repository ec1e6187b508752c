"""BATCH output: rows go to files, and a file is announced once it is complete."""

import contextlib
import functools
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from isal import igzip
from typing_extensions import override

from tap_bigquery import arrays, signals
from tap_bigquery.errors import TapError, trying_to
from tap_bigquery.output import spelling
from tap_bigquery.output.encoding import encoder
from tap_bigquery.output.schema import JsonSchema, kind_of
from tap_bigquery.output.sinks import Sink

# Several targets load a whole file into memory.
DEFAULT_FILE_ROWS = 100_000
MOST_FILE_BYTES = 64 << 20

# A BATCH message's version does not reach the rows, so ACTIVATE_VERSION would remove them.
_VERSION = "_sdc_table_version"
VERSION_PROPERTY = {_VERSION: {"type": ["integer", "null"], "minimum": 0, "maximum": 2**63 - 1}}

_ROOTS = "It takes a local path, a file:// or gs:// URL or, with tap-bigquery[s3] installed, an s3:// URL."


@dataclass(frozen=True)
class BatchOptions:
    format: str
    compression: str
    root: str | None
    prefix: str
    rows_per_file: int | None
    open_gcs: Callable[[], fsspec.AbstractFileSystem]
    storage_params: dict[str, Any] = field(repr=False)

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], open_gcs: Callable[[], fsspec.AbstractFileSystem]
    ) -> Self:
        encoding, storage = config.get("encoding") or {}, config.get("storage") or {}
        if not re.fullmatch(r"((file|local|gcs|gs|s3a?)://)?((?!://|::).)*", storage.get("root") or ""):
            raise TapError(f"batch_config.storage.root is not a place that a target can read. {_ROOTS}")
        file_format = encoding.get("format") or "jsonl"
        return cls(
            format=file_format,
            compression=encoding.get("compression") or ("gzip" if file_format == "jsonl" else "none"),
            root=storage.get("root"),
            prefix=storage.get("prefix") or "",
            rows_per_file=config.get("batch_size"),
            open_gcs=open_gcs,
            storage_params=storage.get("params") or {},
        )

    @property
    def encoding(self) -> dict[str, str]:
        # An Arrow IPC file cannot be gzipped and still be one.
        return {"format": self.format, "compression": "none" if self.format == "arrow" else self.compression}

    @property
    def in_gcs(self) -> bool:
        return (self.root or "").startswith(("gs://", "gcs://"))

    @functools.cached_property
    def folder(self) -> tuple[fsspec.AbstractFileSystem, str]:
        """A local one is made with its first file."""
        root = self.root or f"{tempfile.gettempdir()}/tap-bigquery-{uuid.uuid4().hex[:16]}"
        if self.in_gcs:
            return self.open_gcs(), root.partition("://")[2].rstrip("/")
        try:
            return fsspec.url_to_fs(root, **self.storage_params)
        except (ImportError, ValueError) as error:
            raise TapError(f"batch_config.storage.root cannot be used: {error}. {_ROOTS}") from error

    def file_stem(self, stream: str) -> str:
        """Unique to one call. Only plain characters of the stream's name go into a path."""
        return f"{self.prefix}{re.sub(r'[^A-Za-z0-9_-]', '_', stream)[:100]}-{uuid.uuid4().hex[:16]}"


class FileSink(Sink):
    """Writes one output stream's rows to numbered files, and calls `announce` as each is closed."""

    def __init__(
        self, options: BatchOptions, stream: str, schema: JsonSchema, announce: Callable[[list[str]], None]
    ) -> None:
        self._options, self._properties, self._announce = options, schema["properties"], announce
        self._filesystem, folder = options.folder
        self._is_local = isinstance(self._filesystem, LocalFileSystem)
        self._stem = f"{folder}/{options.file_stem(stream)}"
        self._files_made = self._bytes_in_file = 0
        self._file: IO[bytes] | None = None
        self._writer: Any = None

    @override
    def encode(self, batch: pa.RecordBatch, version: int | None) -> Iterable[pa.StringArray | pa.RecordBatch]:
        if version is not None:
            others = [name for name in batch.schema.names if name != _VERSION]
            batch = arrays.with_columns(batch.select(others), {_VERSION: version})
        if self._options.format == "jsonl":
            return encoder.encode_lines(batch).parts()
        names = batch.schema.names
        return [pa.record_batch([self._typed(name, batch.column(name)) for name in names], names)]

    @override
    def write(self, encoded: pa.StringArray | pa.RecordBatch) -> None:
        most_rows = self._options.rows_per_file or DEFAULT_FILE_ROWS
        while len(encoded):
            room = most_rows - (self.accepted - self.delivered)
            part, encoded = encoded[:room], encoded[room:]
            with self._explained():
                if self._file is None:
                    self._open(part)
                self._writer.write(arrays.contents(part) if self._options.format == "jsonl" else part)
            self.accepted += len(part)
            self._bytes_in_file += part.nbytes
            if len(part) == room or self._bytes_in_file >= MOST_FILE_BYTES:
                self.flush()

    @override
    def flush(self) -> None:
        if self._file is None:
            return
        with self._explained():
            self._writer.close()
            self._file.close()
        signals.check()
        self._file, self._bytes_in_file = None, 0
        self._announce([self._url()])
        self.delivered = self.accepted

    @override
    def discard(self) -> None:
        if self._file is None:
            return
        # The disk or the bucket may be the very thing that failed.
        for opened in (self._writer, self._file):
            with contextlib.suppress(Exception):
                opened.close()
        with contextlib.suppress(Exception):
            self._filesystem.rm_file(self._path)
        self._file = None

    @property
    def _path(self) -> str:
        options = self._options
        extension = (
            options.format
            if options.format != "jsonl"
            else {"gzip": "json.gz"}.get(options.compression, "json")
        )
        return f"{self._stem}-{self._files_made:06}.{extension}"

    def _url(self) -> str:
        if self._is_local:
            # Targets strip the scheme and do not percent-decode.
            return f"file://{self._path}"
        return f"gs://{self._path}" if self._options.in_gcs else self._filesystem.unstrip_protocol(self._path)

    def _open(self, first: pa.StringArray | pa.RecordBatch) -> None:
        self._files_made += 1
        if not self._options.root:
            Path(self._options.folder[1]).mkdir(
                mode=0o700, exist_ok=True
            )  # others share the temporary folder
        if self._is_local:
            Path(self._path).parent.mkdir(parents=True, exist_ok=True)
        self._file = file = self._filesystem.open(self._path, "wb")
        gzipped = self._options.compression == "gzip"
        if self._options.format == "jsonl":
            self._writer = igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file) if gzipped else file
        elif self._options.format == "arrow":
            self._writer = pa.ipc.new_file(file, first.schema)
        else:
            import pyarrow.parquet as pq

            codec = {"compression": "gzip", "compression_level": 1} if gzipped else {"compression": "snappy"}
            self._writer = pq.ParquetWriter(
                file, first.schema, use_dictionary=False, write_statistics=False, **codec
            )

    def _typed(self, name: str, column: pa.Array) -> pa.Array:
        """A column of free-form JSON takes the type that SCHEMA declares, so every file has one schema."""
        if pa.types.is_nested(column.type):
            # Targets store these as JSON, and fail on a date inside.
            return arrays.map_leaves(column, spelling.temporal_as_text)
        if not isinstance(column.type, pa.JsonType):
            return column
        try:
            return spelling.json_as_declared(column, self._properties[name])
        except (pa.ArrowException, OverflowError):
            raise TapError(
                f"A value of '{name}' is not the {kind_of(self._properties[name])} that its schema declares, so it "
                f"does not fit a {self._options.format} file. Wrap its stream map expression in str(), int() or "
                "float()."
            ) from None

    def _explained(self) -> contextlib.AbstractContextManager[None]:
        remedy = "Check the write permission there, or change batch_config.storage.root."
        return trying_to(f"write the batch file {self._stem}-*", remedy)
