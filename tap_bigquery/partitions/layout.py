"""What a prefix holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from tap_bigquery import export_names
from tap_bigquery.errors import TapError

TABLE_FILE = "_table.json"
STAGING = "_staging"
REPLACED = "_replaced"


@dataclass(frozen=True, slots=True)
class File:
    path: str
    """Below the prefix."""
    size: int
    checksum: str | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_own(self) -> bool:
        return export_names.is_exported(self.path)


def exports_in(files: Sequence[File]) -> list[list[File]]:
    """The files of each export, whole or not."""
    by_path = {file.path: file for file in files}
    return [[by_path[path] for path in export.paths] for export in export_names.exports(by_path)]


def current_files(files: Sequence[File]) -> list[File]:
    """Of one partition's folder: the newest whole export, or else the files that another tool wrote."""
    by_path = {file.path: file for file in files}
    if not (exports := export_names.current_exports(by_path)):
        return list(files)
    if others := [file.name for file in files if not file.is_own]:
        raise TapError(
            f"The folder mixes an export with other files, such as {others[0]}, so rows could be loaded twice. "
            "Remove one kind, or export the partition again."
        )
    (export,) = exports
    if not export.is_whole:
        raise TapError(
            f"The folder has {len(export.paths)} of its export's {export.file_count} files. "
            "Export the partition again."
        )
    return [by_path[path] for path in export.paths]
