"""Which of the paths under `file_path` are data, and what their folders say about their rows."""

import datetime as dt
import functools
import logging
import re
import urllib.parse
from collections.abc import Collection
from typing import NamedTuple

from tap_bigquery import export_names

logger = logging.getLogger(__name__)

# As in Spark, a folder named `_key=value` is not hidden.
_HIDDEN = re.compile(r"/(\.|_(?![^/]*=[^/]*/)|~\$|Thumbs\.db$|desktop\.ini$)")
_TEMPORARY = (".tmp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_", "_$folder$", "~")


class ListedFile(NamedTuple):
    """One version of one file. They sort oldest first."""

    modified: dt.datetime
    path: str
    size: int
    tag: str
    """A bucket's own mark of the content. S3 tells the time only to the second."""
    version: str
    """A digest of the fields above."""
    is_transcoded: bool = False
    """Cloud Storage unpacks it on the way, so `size` is not its length and ranges do not work."""


def is_hidden(path: str) -> bool:
    """`path` starts at the slash after `file_path`, or at a zip archive's root."""
    return path.endswith(_TEMPORARY) or bool(_HIDDEN.search(path))


def data_paths(root: str, paths: Collection[str]) -> list[str]:
    if hidden := {path for path in paths if is_hidden(path[len(root) :])}:
        logger.info("Skipping %d hidden or temporary names, such as %s.", len(hidden), min(hidden))
    if any("/_delta_log/" in path for path in hidden):
        logger.warning("%s holds a Delta table, whose files include deleted and replaced rows.", root)
    visible = [path for path in paths if path not in hidden and not path.endswith("/")]
    if visible == [root] or not (exports := export_names.current_exports(visible)):
        return visible
    for export in exports:
        if not export.is_whole:
            logger.warning("Skipping the export in %s, which is unfinished or has lost files.", export.folder)
    whole = {path for export in exports if export.is_whole for path in export.paths}
    return [path for path in visible if path in whole or not export_names.is_exported(path)]


@functools.cache
def folder_columns(folders: str) -> dict[str, str | None]:
    """The `key=value` folders of a relative path, in Hive's spelling."""
    pairs = (map(urllib.parse.unquote, pair) for pair in re.findall(r"(?:^|/)([^/=]+)=([^/]*)", folders))
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
