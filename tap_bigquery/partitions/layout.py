"""How exported files are named. A folder cannot change atomically, so the names tell whole exports from parts."""

import collections
import datetime as dt
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from tap_bigquery.errors import TapError

TABLE_FILE = "_table.json"
STAGING = "_staging"
REPLACED = "_replaced"
_OWN_NAME = re.compile(r"(?P<export>\d{8}T\d{6}Z-[0-9a-f]{8})-\d{6,}-of-(?P<count>\d{6,})\.[a-z.]+")


@dataclass(frozen=True, slots=True)
class File:
    path: str
    """Below the prefix."""
    size: int

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_own(self) -> bool:
        return bool(_OWN_NAME.fullmatch(self.name))


def new_export_id() -> str:
    """Later ones sort last."""
    return f"{dt.datetime.now(dt.UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}"


def file_names(export_id: str, count: int, extension: str) -> list[str]:
    return [f"{export_id}-{number:06}-of-{count:06}{extension}" for number in range(1, count + 1)]


def export_wildcard(file: File) -> str:
    """Matches the files of the export that `file` belongs to."""
    return re.sub(r"\d+(?=-of-[^/]*$)", "*", file.path)


def current_files(files: Sequence[File]) -> list[File]:
    """Of one partition's folder: the newest whole export, or else the files that another tool wrote."""
    exports = collections.defaultdict(list)
    for file in files:
        if match := _OWN_NAME.fullmatch(file.name):
            exports[match["export"], int(match["count"])].append(file)
    if not exports:
        return list(files)
    if others := [file.name for file in files if not file.is_own]:
        raise TapError(
            f"The folder mixes an export with other files, such as {others[0]}, so rows could be loaded twice. "
            "Remove one kind, or export the partition again."
        )
    for (_, count), found in sorted(exports.items(), reverse=True):
        if len(found) == count:
            return found
    (_, count), found = max(exports.items())
    raise TapError(f"The folder has {len(found)} of its export's {count} files. Export the partition again.")
