"""The Cloud Storage prefix that holds one table's partitions."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

from tap_bigquery.bigquery.clients import Google
from tap_bigquery.config.inputs import parse_json_object
from tap_bigquery.errors import TapError, trying_to
from tap_bigquery.partitions import periods
from tap_bigquery.partitions.formats import format_of
from tap_bigquery.partitions.layout import TABLE_FILE, File

_READ_BYTES = 256 << 10
_ACCESS_REMEDY = "Check the network, and that this identity has roles/storage.objectUser on the bucket."


class Archive:
    """Paths are below the prefix. No call here expands wildcards, so every name stays text."""

    def __init__(self, google: Google, root: str) -> None:
        self._filesystem, self._root = google.filesystem, root

    def uri(self, path: str = "") -> str:
        return f"gs://{self._root}/{path}"

    def files(self, folder: str) -> list[File]:
        """Without those that are marked as not being data."""
        entries = {
            path: entry
            for path, entry in self._entries(f"{folder}/").items()
            if not path.rpartition("/")[2].startswith(("_", "."))
        }
        if subfolders := [path for path, entry in entries.items() if entry["type"] != "file"]:
            raise TapError(
                f"{self.uri(subfolders[0])}/ is a folder, where only a partition's files belong. "
                "Move it, or check --gcs-prefix."
            )
        return [File(path, entry["size"], entry.get("crc32c")) for path, entry in entries.items()]

    def partitions(self) -> list[str]:
        """The folders that are named like one, in order."""
        folders = (path for path, entry in self._entries("").items() if entry["type"] != "file")
        return sorted(filter(periods.is_partition, folders))

    def has_rows(self, files: Iterable[File]) -> bool:
        """Only a plain JSON file is zero bytes long when it is empty."""
        for file in sorted(files, key=lambda file: file.size, reverse=True):
            if file.size:
                with self.opened(file) as content:
                    if any(format_of(file.path).row_counts(content)):
                        return True
        return False

    def count_rows(self, file: File) -> int:
        with self.opened(file) as content:
            return sum(format_of(file.path).row_counts(content))

    @contextlib.contextmanager
    def opened(self, file: File) -> Iterator[IO[bytes]]:
        remedy = (
            f"Check that it is a whole {format_of(file.path).name} file, and that this identity may read it."
        )
        with (
            self._explained("read", file.path, remedy),
            self._filesystem.open(
                self.uri(file.path), "rb", block_size=_READ_BYTES, cache_type="readahead"
            ) as content,
        ):
            yield content

    def copy(self, source: str, target: str) -> None:
        with self._explained("write", target):
            self._filesystem.cp_file(self.uri(source), self.uri(target))

    def delete(self, path: str) -> None:
        with self._explained("delete", path), contextlib.suppress(FileNotFoundError):
            self._filesystem.rm_file(self.uri(path))

    def read_definition(self) -> dict[str, Any] | None:
        if TABLE_FILE not in self._entries(TABLE_FILE):
            return None
        with self._explained("read", TABLE_FILE):
            content = self._filesystem.cat_file(self.uri(TABLE_FILE))
        definition = parse_json_object(content, self.uri(TABLE_FILE))
        match definition:
            case {
                "tableReference": {"projectId": str(), "datasetId": str(), "tableId": str()},
                "schema": {"fields": list(fields)},
                "timePartitioning": {"type": "HOUR" | "DAY" | "MONTH" | "YEAR"},
            } if _are_fields(fields):
                return definition
        raise TapError(f"{self.uri(TABLE_FILE)} does not describe an exported table. Restore or delete it.")

    def write_definition(self, definition: dict[str, Any], folder: str = "") -> None:
        path = folder + TABLE_FILE
        with self._explained("write", path):
            self._filesystem.pipe_file(self.uri(path), json.dumps(definition, indent=2).encode())

    def _entries(self, start: str) -> dict[str, dict[str, Any]]:
        # Listed from the bucket, so that a missing bucket is not taken for an empty folder.
        bucket, _, prefix = f"{self._root}/{start}".partition("/")
        with self._explained("list", start):
            try:
                entries = self._filesystem.ls(bucket, prefix=prefix, detail=True)
            except FileNotFoundError:
                raise TapError(f"There is no bucket {bucket}. Check --gcs-prefix.") from None
        return {
            entry["name"].removeprefix(f"{self._root}/"): entry
            for entry in entries
            if entry["name"].startswith(f"{bucket}/{prefix}") and not entry["name"].endswith("/")
        }

    def _explained(
        self, action: str, path: str, remedy: str = _ACCESS_REMEDY
    ) -> contextlib.AbstractContextManager[None]:
        return trying_to(f"{action} {self.uri(path)}", remedy)


def _are_fields(fields: Any) -> bool:
    return isinstance(fields, list) and all(
        isinstance(field, dict)
        and all(isinstance(field.get(key), str) for key in ("name", "type"))
        and _are_fields(field.get("fields", []))
        for field in fields
    )
