"""The one stream: every new file in the order of its time, with a bookmark behind it."""

import functools
import time
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from typing_extensions import override

from tap_bigquery import arrays
from tap_bigquery.errors import TapError
from tap_bigquery.events import Checkpoint, Ready
from tap_bigquery.files import types
from tap_bigquery.files.bookmark import REPLICATION_KEY, Bookmark
from tap_bigquery.files.reader import Findings
from tap_bigquery.files.source import Source
from tap_bigquery.files.store import File
from tap_bigquery.output.schema import object_schema
from tap_bigquery.sdk.catalog import INCREMENTAL, Entry, new_entry
from tap_bigquery.sdk.columnar_stream import ColumnarStream, Events
from tap_bigquery.sdk.columnar_tap import ColumnarTap

_INFO = pa.schema(
    {
        "_sdc_file_name": pa.string(),
        "_sdc_line_number": pa.int64(),
        REPLICATION_KEY: pa.timestamp("us", "UTC"),
    }
)
_SECONDS_PER_NAME_IN_STATE = 0.001


def discover(source: Source, *, decimals_as_text: bool) -> dict[str, Any]:
    fields = _with_info(source, source.fields(source.files_since_start, []))
    keys = [REPLICATION_KEY] if source.settings.additional_info else []
    return new_entry(
        source.settings.stream_name,
        object_schema(fields, decimals_as_text=decimals_as_text),
        replication_key=keys[0] if keys else None,
        stream_metadata={"selected-by-default": True, "valid-replication-keys": keys},
        automatic=keys,
    )


def _with_info(source: Source, fields: list[pa.Field]) -> list[pa.Field]:
    if not source.settings.additional_info:
        return fields
    _refuse_own_info([field.name for field in fields])
    return [*fields, *_INFO]


def _refuse_own_info(names: Container[str]) -> None:
    if taken := [name for name in _INFO.names if name in names]:
        raise TapError(f"The files have a column {taken[0]} of their own. Set additional_info to false.")


class FileStream(ColumnarStream):
    # A run opens only its new files, which need not have every column of the catalog.
    keeps_missing_fields = True

    def __init__(self, tap: ColumnarTap, entry: Entry, source: Source) -> None:
        self._source = source
        self._added = _INFO.names if source.settings.additional_info else []
        super().__init__(
            tap, entry, name=entry.name, schema={"type": "object", "properties": {}} | entry.schema
        )

    @functools.cached_property
    def _bookmark(self) -> Bookmark | None:
        if self.replication_method != INCREMENTAL:
            if not self._added and self.saved_state.get("replication_key_value"):
                self.logger.warning("Ignoring the bookmark: incremental replication needs additional_info.")
            return None
        if self.replication_key != REPLICATION_KEY or not self._added:
            raise TapError(
                f"Files replicate incrementally only by {REPLICATION_KEY}, with additional_info true. "
                "Change the catalog or the setting."
            )
        return Bookmark(self.saved_state)

    @functools.cached_property
    def _new_files(self) -> list[File]:
        bookmark = self._bookmark
        files = self._source.files if bookmark and bookmark.time else self._source.files_since_start
        return [file for file in files if bookmark is None or bookmark.is_new(file)]

    @override
    def live_fields(self) -> pa.Schema:
        declared = [name for name in self.entry.schema.get("properties", {}) if name not in self._added]
        fields = self._source.fields(self._new_files, declared)
        # A column that holds only nulls says nothing against the catalog's type.
        fields = [field for field in fields if not (pa.types.is_null(field.type) and field.name in declared)]
        return pa.schema(_with_info(self._source, fields))

    @override
    def read(self, fields: pa.Schema) -> Events:
        yield Ready()
        bookmark, findings = self._bookmark, Findings()
        listed = {file.path: file for file in self._source.files}
        self.logger.info("Reading %d of %d files.", len(self._new_files), len(listed))
        saved_at = 0.0
        try:
            for file in self._new_files:
                yield from arrays.rebatch(self._batches(file, fields, findings))
                self._source.store.release(file)
                if self._added:
                    _refuse_own_info(findings.columns)
                if bookmark:
                    bookmark.advance(file, self._source.listed_at, listed)
                    # Thousands of files can share a time, and STATE would name them all after each.
                    pause = (len(bookmark.read) - 100) * _SECONDS_PER_NAME_IN_STATE
                    if time.monotonic() >= saved_at + pause or file is self._new_files[-1]:
                        yield Checkpoint(bookmark.state)
                        saved_at = time.monotonic()
        finally:
            self._report(findings)

    def _batches(self, file: File, fields: pa.Schema, findings: Findings) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema([field for field in fields if field.name not in self._added])
        with self._source.contents(file) as contents:
            for content in contents:
                done = 0
                for rows in self._source.reader.rows(content, wanted, findings):
                    count = rows.batch.num_rows
                    numbers = (
                        np.arange(done + 1, done + 1 + count)
                        if rows.line_numbers is None
                        else rows.line_numbers
                    )
                    done += count
                    columns = dict(zip(rows.batch.schema.names, rows.batch.columns, strict=True))
                    info = [
                        pa.repeat(content.name, count),
                        pa.array(numbers),
                        pa.repeat(file.modified, count),
                    ]
                    columns |= dict(zip(self._added, info, strict=False))
                    yield pa.record_batch(
                        [types.conform(columns.get(field.name), field.type, count) for field in fields],
                        fields.names,
                    )

    def _report(self, findings: Findings) -> None:
        if findings.first_fault:
            self.logger.warning(
                "Ignored bad rows: %d padded or trimmed, %d skipped. The first: %s",
                *(findings.ragged, findings.skipped, findings.first_fault),
            )
        declared = self.entry.schema.get("properties")
        if declared and (unknown := [name for name in findings.columns if name not in declared]):
            self.logger.warning(
                "Not in the schema, so left out: %s. Run discovery again%s.",
                ", ".join(unknown[:20]) + ", ..." * (len(unknown) > 20),
                " with jsonl_sampling_strategy all"
                * (self._source.settings.jsonl_sampling_strategy == "first"),
            )
