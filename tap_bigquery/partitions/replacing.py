"""Clears a partition's folder of what it held before an export. Only what the new files make needless is deleted."""

import logging
import threading
from collections.abc import Sequence
from typing import Any

from tap_bigquery.errors import TapError
from tap_bigquery.partitions import layout, tables
from tap_bigquery.partitions.archive import Archive
from tap_bigquery.partitions.formats import PARQUET, format_of
from tap_bigquery.partitions.layout import File

logger = logging.getLogger(__name__)

# JSON and Avro must be downloaded to be counted, and a download from Cloud Storage can be billed.
_MOST_COUNTED_BYTES = 64 << 20
# Updates, and the order of compressed rows, move the size of the same rows a little.
_LEAST_SHARE_OF_BYTES = 0.9


class Replacer:
    """Keeps what a run displaces in `_replaced/<export>/`, which is itself a prefix that can be imported."""

    def __init__(
        self, archive: Archive, export_id: str, saved: dict[str, Any] | None, definition: dict[str, Any]
    ) -> None:
        """`saved` is the definition of the earlier exports, and `definition` that of the new one."""
        self._archive, self._folder = archive, f"{layout.REPLACED}/{export_id}"
        self._unkept_definition, self._lock = saved, threading.Lock()
        before, now = (
            {path.casefold(): path for path, _ in tables.schema_fields(each)}
            for each in (saved or definition, definition)
        )
        self.dropped_columns = [path for key, path in before.items() if key not in now]
        self._has_new_columns = bool(now.keys() - before.keys())

    def keep_definition(self) -> None:
        with self._lock:
            if self._unkept_definition:
                self._archive.write_definition(self._unkept_definition, f"{self._folder}/")
                self._unkept_definition = None

    def retire(self, earlier: Sequence[File], new: Sequence[File]) -> None:
        kept = [(files, why) for files in layout.exports_in(earlier) if (why := self._loss(files, new))]
        if foreign := [file for file in earlier if not file.is_own]:
            kept.append((foreign, "this command deletes only its own files"))
        for files, why in kept:
            self.keep_definition()
            for file in files:
                self._archive.copy(file.path, f"{self._folder}/{file.path}")
            more = f" and {len(files) - 1} more" * (len(files) > 1)
            logger.warning(
                "Moved %s%s to %s/, because %s.", files[0].path, more, self._archive.uri(self._folder), why
            )
        for file in earlier:
            self._archive.delete(file.path)

    def _loss(self, old: Sequence[File], new: Sequence[File]) -> str | None:
        """Why `old` may hold something that `new` does not."""
        if not new:
            return "the partition is now empty"
        if _checksums(old) == _checksums(new) and all(file.checksum for file in old):
            return None
        if self.dropped_columns:
            return f"the table no longer has the column {self.dropped_columns[0]}"
        old_bytes, new_bytes = (sum(file.size for file in files) for files in (old, new))
        is_alike = _extension(old[0]) == _extension(new[0])
        shrinkage = f"the export fell from {old_bytes:,} bytes to {new_bytes:,}"
        try:
            old_rows = self._rows(old)
            new_rows = None if old_rows is None else self._rows(new)
        except TapError as error:
            return f"the two exports cannot be compared: {str(error).rstrip('.')}"
        if old_rows is not None and new_rows is not None:
            if new_rows < old_rows:
                return f"the partition fell from {old_rows:,} rows to {new_rows:,}"
            return shrinkage if is_alike and new_bytes < old_bytes * _LEAST_SHARE_OF_BYTES else None
        if not is_alike or self._has_new_columns:
            return "the two exports differ in format or columns, and are too large to count their rows"
        return shrinkage if new_bytes < old_bytes else None

    def _rows(self, files: Sequence[File]) -> int | None:
        to_read = sum(file.size for file in files if format_of(file.path) is not PARQUET)
        return sum(map(self._archive.count_rows, files)) if to_read <= _MOST_COUNTED_BYTES else None


def _checksums(files: Sequence[File]) -> list[tuple[int, str]]:
    return sorted((file.size, file.checksum or "") for file in files)


def _extension(file: File) -> str:
    return file.name.partition(".")[2]
