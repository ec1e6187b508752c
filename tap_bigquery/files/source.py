"""The files of one run: what is there, what columns they have, and their rows."""

import base64
import collections
import contextlib
import functools
import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tap_bigquery import signals
from tap_bigquery.config.settings import parse_start_date
from tap_bigquery.errors import trying_to
from tap_bigquery.files import listing, types, unpack
from tap_bigquery.files.columns import Wanted, respelled
from tap_bigquery.files.gather import FileRows
from tap_bigquery.files.listing import ListedFile
from tap_bigquery.files.reader import FormatReader
from tap_bigquery.files.settings import FileSettings
from tap_bigquery.files.store import Store
from tap_bigquery.output.schema import types_of

_DAMAGE_REMEDY = (
    "Check that the file is whole, check file_type and compression, or leave it out with file_regex."
)


class Source:
    """Joins a store to a format's reader. Discovery and the sync share one, so neither repeats the other."""

    def __init__(self, settings: FileSettings, store: Store, *, flattening_depth: int | None) -> None:
        self.settings, self.store = settings, store
        self.reader = _reader(settings, flattening_depth)
        self.list_files = functools.cache(store.list_files)
        self._fields: list[pa.Field] = []
        self._scanned: set[str] = set()
        self._settings_digest = hashlib.sha256(f"{settings} {flattening_depth}".encode()).hexdigest()[:12]

    def files_since_start(self) -> list[ListedFile]:
        start = parse_start_date(self.settings.start_date)
        return [file for file in self.list_files() if start is None or file.modified >= start]

    def fields(self, files: Iterable[ListedFile], declared: Mapping[str, Any]) -> list[pa.Field]:
        """The columns of `files` and of those asked about before, named as a catalog `declared` them."""
        if (known := self.reader.fields_without_reading(list(declared))) is not None:
            keys = {key for file in self.list_files() for key in self._folders(file)}
            texts = [
                pa.field(name, pa.string())
                for name in respelled(sorted(keys), declared)
                if {"string", "null"}.issuperset(types_of(declared.get(name, {})))
            ]
            return list({field.name: field for field in [*known, *texts]}.values())
        last, last_folders, peek = None, None, not self.reader.scans_rows
        unscanned = collections.deque(file for file in files if file.version not in self._scanned)
        while unscanned:
            self.store.fetch_ahead(unscanned, peek=peek)
            with self._contents(file := unscanned.popleft(), peek=peek) as contents:
                for own in map(self.reader.fields, contents):
                    folders = list(self._folders(file))
                    if own is not last or folders != last_folders:
                        self._merge(own, folders, declared)
                    last, last_folders = own, folders
            self._scanned.add(file.version)
        return self._fields

    def _merge(self, own: list[pa.Field], keys: list[str], declared: Iterable[str]) -> None:
        fields = {field.name: field for field in own}
        for key in respelled(keys, fields):
            fields.setdefault(key, pa.field(key, pa.string()))
        names = respelled(fields, [*declared, *(field.name for field in self._fields)])
        self._fields = types.merge_fields(self._fields, map(pa.Field.with_name, fields.values(), names))

    def packed_fields(self) -> str:
        """For the state, so that a run without a catalog need not open the old files again."""
        packed = base64.b64encode(zlib.compress(pa.schema(self._fields).serialize()))
        return f"{self._settings_digest} {packed.decode()}"

    def recall_fields(self, packed: str | None) -> bool:
        """False unless they were found with the same settings."""
        with trying_to("read the columns in the state", "Set files_sent.columns to null."):
            digest, _, text = (packed or "").partition(" ")
            if digest == self._settings_digest:
                self._fields = list(pa.ipc.read_schema(pa.py_buffer(zlib.decompress(base64.b64decode(text)))))
        return digest == self._settings_digest

    def pieces(self, file: ListedFile, wanted: Wanted) -> Iterator[FileRows]:
        with self._contents(file) as contents:
            for content in contents:
                done = 0
                for rows in self.reader.rows(content, wanted):
                    wanted.match_file(content.name, rows.names)
                    self.store.check_unchanged(file)
                    numbers = rows.line_numbers
                    if numbers is None:
                        numbers = np.arange(done + 1, (done := done + rows.length) + 1)
                    if rows.length:
                        yield FileRows(rows, numbers, content.name, file, self._folders(file))
        self.store.finish(file)

    def _folders(self, file: ListedFile) -> dict[str, str | None]:
        return listing.folder_columns(_as_text(file.path[len(self.store.root) : file.path.rfind("/")]))

    @contextlib.contextmanager
    def _contents(self, file: ListedFile, *, peek: bool = False) -> Iterator[Iterator[unpack.Content]]:
        signals.check()
        if not file.size:
            yield iter(())
            return
        with (
            self.store.open(file, peek=peek) as stream,
            contextlib.closing(unpack.contents(_as_text(file.path), stream, self.settings)) as contents,
            trying_to(f"read {file.path} as {self.settings.file_type}", _DAMAGE_REMEDY),
        ):
            yield contents


def _as_text(path: str) -> str:
    """A local name need not be UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _reader(settings: FileSettings, flattening_depth: int | None) -> FormatReader:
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
