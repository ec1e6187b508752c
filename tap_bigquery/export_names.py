"""How partition exports name their files. A folder cannot change atomically, so names tell whole exports from parts."""

import collections
import datetime as dt
import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass

_PATH = re.compile(
    r"(?P<folder>(?s:.*)/)?(?P<id>\d{8}T\d{6}Z-[0-9a-f]{8})-\d{6,}-of-(?P<count>\d{6,})\.[a-z.]+", re.ASCII
)


@dataclass(frozen=True, slots=True, order=True)
class ExportedFiles:
    """What one run left in one partition's folder."""

    id: str
    folder: str
    file_count: int
    paths: tuple[str, ...]

    @property
    def is_whole(self) -> bool:
        return len(self.paths) == self.file_count


def new_id() -> str:
    """Later ones sort last."""
    return f"{dt.datetime.now(dt.UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}"


def file_names(export_id: str, count: int, extension: str) -> list[str]:
    return [f"{export_id}-{number:06}-of-{count:06}{extension}" for number in range(1, count + 1)]


def is_exported(path: str) -> bool:
    return bool(_PATH.fullmatch(path))


def wildcard(path: str) -> str:
    """Matches the files of the export that `path` belongs to."""
    return re.sub(r"\d+(?=-of-[^/]*$)", "*", path)


def exports(paths: Iterable[str]) -> list[ExportedFiles]:
    """Whole or not. Other files are left out."""
    groups = collections.defaultdict(list)
    for path in paths:
        if "-of-" in path and (match := _PATH.fullmatch(path)):
            groups[match["id"], match["folder"] or "", int(match["count"])].append(path)
    return [ExportedFiles(*key, tuple(found)) for key, found in groups.items()]


def current_exports(paths: Iterable[str]) -> list[ExportedFiles]:
    """For each folder that has any, its newest whole export, or else its newest."""
    ranked = sorted(exports(paths), key=lambda export: (export.is_whole, export))
    return list({export.folder: export for export in ranked}.values())
