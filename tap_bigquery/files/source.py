"""The files of one run: what is there, what columns they have, and their rows."""

import contextlib
import datetime as dt
import functools
from collections.abc import Iterable, Iterator

import pyarrow as pa

from tap_bigquery import signals
from tap_bigquery.config.settings import parse_start_date
from tap_bigquery.errors import trying_to
from tap_bigquery.files import types, unpack
from tap_bigquery.files.reader import Reader
from tap_bigquery.files.settings import FileSettings
from tap_bigquery.files.store import File, Store

_DAMAGE_REMEDY = (
    "Check that the file is whole, check file_type and compression, or leave it out with file_regex."
)


class Source:
    def __init__(self, settings: FileSettings, store: Store, *, flattening_depth: int | None) -> None:
        self.settings, self.store = settings, store
        self.reader = _reader(settings, flattening_depth)
        self.listed_at = dt.datetime.now(dt.UTC)
        self._fields: list[pa.Field] = []
        self._scanned: set[File] = set()

    @functools.cached_property
    def files(self) -> list[File]:
        return self.store.list_files()

    @property
    def files_since_start(self) -> list[File]:
        start = parse_start_date(self.settings.start_date)
        return [file for file in self.files if start is None or file.modified >= start]

    def fields(self, files: Iterable[File], declared: list[str]) -> list[pa.Field]:
        """The columns of `files`, and of those that were asked about before."""
        if (known := self.reader.fields_without_reading(declared)) is not None:
            return known
        for file in files:
            if file not in self._scanned:
                with self.contents(file, peek=not self.reader.scans_rows) as contents:
                    self._fields = types.merge_fields(self._fields, *map(self.reader.fields, contents))
                self._scanned.add(file)
        return self._fields

    @contextlib.contextmanager
    def contents(self, file: File, *, peek: bool = False) -> Iterator[Iterator[unpack.Content]]:
        signals.check()
        if not file.size:
            yield iter(())
            return
        with (
            self.store.open(file, peek=peek) as stream,
            contextlib.closing(unpack.contents(file.path, stream, self.settings.compression)) as contents,
            trying_to(f"read {file.path} as {self.settings.file_type}", _DAMAGE_REMEDY),
        ):
            yield contents


def _reader(settings: FileSettings, flattening_depth: int | None) -> Reader:
    match settings.file_type:
        case "jsonl":
            from tap_bigquery.files.jsonl import JsonLinesReader

            return JsonLinesReader(settings, flattening_depth=flattening_depth)
        case "avro":
            from tap_bigquery.files.avro import AvroReader

            return AvroReader(settings)
        case "parquet":
            from tap_bigquery.files.parquet import ParquetReader

            return ParquetReader(settings)
    from tap_bigquery.files.delimited import DelimitedReader

    return DelimitedReader(settings)
