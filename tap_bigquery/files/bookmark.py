"""Which files are new. A time alone cannot tell, because files share times and clocks differ."""

import datetime as dt
from collections.abc import Mapping
from typing import Any

from tap_bigquery.config.settings import parse_start_date
from tap_bigquery.errors import TapError
from tap_bigquery.files.store import File

REPLICATION_KEY = "_sdc_last_modified"


class Bookmark:
    """Every file from before `time` has been read, and of the others those in `read`."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        try:
            self.time = parse_start_date(state.get("replication_key_value"))
            self.read: dict[str, str] = dict(state.get("files_read") or {})
        except (TapError, AttributeError, TypeError, ValueError):
            raise TapError(
                "The state is damaged: replication_key_value must be a time such as 2024-01-31T12:00:00Z, "
                "and files_read an object. Mend it, or remove the bookmark to read every file again."
            ) from None

    def is_new(self, file: File) -> bool:
        return (self.time is None or file.modified >= self.time) and self.read.get(file.path) != file.version

    def advance(self, file: File, listed_at: dt.datetime, listed: Mapping[str, File]) -> None:
        """Files come oldest first. One dated after `listed_at` must not hide those that arrive before then."""
        if file.modified <= listed_at and (self.time is None or file.modified > self.time):
            self.time = file.modified
            self.read = {
                path: version
                for path, version in self.read.items()
                if path in listed and listed[path].modified >= self.time
            }
        self.read[file.path] = file.version

    @property
    def state(self) -> dict[str, Any]:
        time = {"replication_key_value": self.time.isoformat(timespec="microseconds")} if self.time else {}
        return {"replication_key": REPLICATION_KEY, **time, "files_read": dict(self.read)}
