"""The one stream: every new file in the order of its time, with the ledger behind it."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
from typing_extensions import override

from tap_bigquery import arrays
from tap_bigquery.errors import TapError
from tap_bigquery.events import Checkpoint, Events, Ready
from tap_bigquery.files import gather
from tap_bigquery.files.columns import INFO, Wanted, refuse_own_info
from tap_bigquery.files.ledger import REPLICATION_KEY, VERSION_LENGTH, Ledger
from tap_bigquery.files.listing import ListedFile
from tap_bigquery.files.source import Source
from tap_bigquery.output.schema import object_schema
from tap_bigquery.sdk.catalog import INCREMENTAL, Entry, new_entry
from tap_bigquery.sdk.columnar_stream import ColumnarStream
from tap_bigquery.sdk.columnar_tap import ColumnarTap

# A STATE names every file, so it waits until many times its own size has been read. Opening a file counts too.
_LEAST_ROUND_BYTES, _ROUND_TO_STATE, _BYTES_PER_FILE = 8 << 20, 100, 4096


def discover(source: Source, state: Mapping[str, Any], *, decimals_as_text: bool) -> dict[str, Any]:
    files = source.files_since_start()
    keys = [REPLICATION_KEY] if source.settings.additional_info else []
    if keys and state:
        ledger = Ledger(state, source.list_files(), source.settings.start_date)
        files = (
            ledger.new_files if source.recall_fields(ledger.columns) else sorted({*files, *ledger.new_files})
        )
    return new_entry(
        source.settings.stream_name,
        object_schema(_with_info(source, source.fields(files, {})), decimals_as_text=decimals_as_text),
        replication_key=keys[0] if keys else None,
        stream_metadata={"selected-by-default": True, "valid-replication-keys": keys},
        automatic=keys,
    )


def _with_info(source: Source, fields: list[pa.Field]) -> list[pa.Field]:
    if not source.settings.additional_info:
        return fields
    refuse_own_info([field.name for field in fields])
    return [*fields, *INFO]


class FileStream(ColumnarStream):
    """Reads the new files in rounds, and sends a STATE after each round."""

    # A run opens only its new files, which need not have every column of the catalog.
    keeps_missing_fields = True
    warns_of_new_columns = False

    def __init__(self, tap: ColumnarTap, entry: Entry, source: Source, *, is_discovered: bool) -> None:
        self._source, self._is_discovered = source, is_discovered
        self._adds_info = source.settings.additional_info
        self._ledger: Ledger | None = None
        self._unread: collections.deque[ListedFile] = collections.deque()
        self._known: list[str] = []
        self._failure: TapError | None = None
        super().__init__(
            tap, entry, name=entry.name, schema={"type": "object", "properties": {}} | entry.schema
        )

    def _choose_files(self) -> list[ListedFile]:
        if self.replication_method != INCREMENTAL:
            if not self._adds_info and self.saved_state.get("replication_key_value"):
                self.logger.warning("Ignoring the bookmark: incremental replication needs additional_info.")
            return self._source.files_since_start()
        if self.replication_key != REPLICATION_KEY or not self._adds_info:
            raise TapError(
                f"Files replicate incrementally only by {REPLICATION_KEY}, with additional_info true. "
                "Change the catalog or the setting."
            )
        self._ledger = Ledger(self.saved_state, self._source.list_files(), self._source.settings.start_date)
        return self._ledger.new_files

    @override
    def live_fields(self) -> pa.Schema:
        self._unread = collections.deque(self._choose_files())
        properties = self.entry.schema.get("properties", {})
        declared = {
            name: properties[name] for name in properties if not (self._adds_info and name in INFO.names)
        }
        fields = self._source.fields(self._unread, declared)
        self._known = list(properties) or [field.name for field in fields]
        # A column that holds only nulls says nothing against the catalog's type.
        fields = [field for field in fields if not (pa.types.is_null(field.type) and field.name in declared)]
        return pa.schema(_with_info(self._source, fields))

    @override
    def read(self, fields: pa.Schema) -> Events:
        yield Ready()
        source, wanted = self._source, Wanted(fields, self._known, adds_info=self._adds_info)
        columns = source.packed_fields() if self._is_discovered else None
        self.logger.info("Reading %d of %d files.", len(self._unread), len(source.list_files()))
        try:
            # An empty listing may be a folder that is not mounted, so it leaves the state alone.
            while source.list_files():
                batches = gather.batches(
                    self._round(wanted), source.reader, wanted, adds_info=self._adds_info
                )
                yield from arrays.rebatch(batch.select(fields.names) for batch in batches)
                if self._ledger is not None:
                    yield Checkpoint(self._ledger.state(columns))
                if self._failure:
                    raise self._failure
                if not self._unread:
                    break
        finally:
            self._report(list(wanted.unknown))

    def _round(self, wanted: Wanted) -> Iterator[gather.FileRows]:
        """Ends early at a failure, so that the files before it are delivered and saved."""
        budget = max(_LEAST_ROUND_BYTES, _ROUND_TO_STATE * VERSION_LENGTH * len(self._ledger or ()))
        try:
            while self._unread and budget > 0:
                self._source.store.fetch_ahead(self._unread)
                yield from self._source.pieces(file := self._unread.popleft(), wanted)
                budget -= file.size + _BYTES_PER_FILE
                if self._ledger is not None:
                    self._ledger.add(file)
        except TapError as error:
            self._failure = error

    def _report(self, unknown: list[str]) -> None:
        if (faults := self._source.reader.faults).first:
            self.logger.warning(
                "Ignored bad rows: %d padded or trimmed, %d skipped. The first: %s",
                *(faults.ragged, faults.skipped, faults.first),
            )
        if unknown:
            self.logger.warning(
                "Not in the schema, so left out: %s. Run discovery again%s.",
                ", ".join(unknown[:20]) + ", ..." * (len(unknown) > 20),
                " with jsonl_sampling_strategy all"
                * (self._source.settings.jsonl_sampling_strategy == "first"),
            )
