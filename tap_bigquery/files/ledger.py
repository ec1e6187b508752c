"""Which files are new. A time cannot tell, because files keep their dates when they are moved or unpacked."""

import datetime as dt
import hashlib
import re
from collections.abc import Mapping
from typing import Any

from tap_bigquery.config.settings import parse_start_date
from tap_bigquery.errors import TapError
from tap_bigquery.files.listing import ListedFile

REPLICATION_KEY = "_sdc_last_modified"
VERSION_LENGTH = 12
_BEGINNING = dt.datetime.min.replace(tzinfo=dt.UTC)


class Ledger:
    """The versions that were sent, of the files that are still there.

    Meltano merges a new state into the old one, which brings removed keys back. So the keys are fixed, and
    the versions are one string.
    """

    def __init__(self, state: Mapping[str, Any], files: list[ListedFile], start_date: str | None) -> None:
        self._now, start = dt.datetime.now(dt.UTC), parse_start_date(start_date)
        try:
            self._newest = parse_start_date(state.get("replication_key_value"))
            saved = state.get("files_sent")
            # A bookmark that was set by hand, or by a release that kept no ledger, overrules it.
            if saved and parse_start_date(saved["bookmark"]) == self._newest:
                since = parse_start_date(saved["since"]) or _BEGINNING
                self._since = min(since, start or since)
                self.columns: str | None = saved["columns"]
                versions = set(re.findall("." * VERSION_LENGTH, saved["versions"]))
                self._sent = [file.version for file in files if file.version in versions]
            else:
                self._since = min(start, self._newest or start) if start else _BEGINNING
                self.columns = None
                read = {} if saved else dict(state.get("files_read") or {})
                self._sent = [file.version for file in files if self._is_behind_bookmark(file, read)]
        except (TapError, AttributeError, KeyError, TypeError, ValueError):
            raise TapError(
                "The state is damaged: replication_key_value must be a time such as 2024-01-31T12:00:00Z, "
                "and files_sent as the tap wrote it. Mend it, or remove the bookmark to read every file again."
            ) from None
        sent = set(self._sent)
        self.new_files = [file for file in files if file.version not in sent and file.modified >= self._since]

    def _is_behind_bookmark(self, file: ListedFile, read: dict[str, str]) -> bool:
        if self._newest and file.modified < self._newest:
            return True
        version = f"{file.modified} {file.size} {file.tag}".encode()
        return read.get(file.path) == hashlib.sha256(version).hexdigest()[:12]

    def __len__(self) -> int:
        return len(self._sent)

    def add(self, file: ListedFile) -> None:
        self._sent.append(file.version)
        if (self._newest or _BEGINNING) < file.modified <= self._now:
            self._newest = file.modified

    def state(self, columns: str | None) -> dict[str, Any]:
        bookmark = self._newest.isoformat(timespec="microseconds") if self._newest else None
        return {
            "replication_key": REPLICATION_KEY,
            "replication_key_value": bookmark,
            "files_sent": {
                "bookmark": bookmark,
                "since": None if self._since == _BEGINNING else self._since.isoformat(),
                "columns": columns,
                "versions": "".join(self._sent),
            },
        }
