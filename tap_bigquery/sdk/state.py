"""The state: understanding the one that a run is given, and writing it as the run goes."""

import time
from typing import Any

from singer_sdk import Tap

from tap_bigquery.errors import TapError

LAST_VERSION = "table_version"
_BESIDE_BOOKMARKS = {"bookmarks", "currently_syncing", LAST_VERSION}
_STATES_PER_RUN, _LONGEST_HELD_SECONDS = 16, 60


def understood(given: dict[str, Any]) -> dict[str, Any]:
    """People also save the whole STATE message, or what Meltano prints or stores."""
    state: Any = given
    if isinstance(given.get("completed"), dict) and given.keys() <= {"completed", "partial"}:
        if given.get("partial"):
            raise TapError(
                "The state is Meltano's own file, with a 'partial' run in it. "
                "Pass what `meltano state get` prints, which merges the two."
            )
        state = given["completed"]
    for wrapper in ("singer_state", "value"):
        if isinstance(state, dict) and wrapper in state and "bookmarks" not in state:
            state = state[wrapper]
    form = 'The state must look like {"bookmarks": {"<stream>": {...}}}'
    if not isinstance(state, dict):
        raise TapError(f"{form}.")
    bookmarks = {} if state.get("bookmarks") is None else state["bookmarks"]
    if not bookmarks and (strange := sorted(state.keys() - _BESIDE_BOOKMARKS)):
        raise TapError(f"{form}, but has '{strange[0]:.80}' in place of bookmarks.")
    if not isinstance(bookmarks, dict) or not all(isinstance(saved, dict) for saved in bookmarks.values()):
        raise TapError(f"{form}.")
    version = state.get(LAST_VERSION)
    if version is not None and not (type(version) is int and 0 <= version < 2**62):
        raise TapError(f"The state's {LAST_VERSION} must be a whole number of milliseconds. Remove it.")
    finished = {
        name: {key: value for key, value in saved.items() if key != "progress_markers"}
        for name, saved in bookmarks.items()
    }
    return {"bookmarks": finished} | ({LAST_VERSION: version} if version else {})


def refuse_foreign(saved: dict[str, Any]) -> None:
    """Of one stream's state: another tap's bookmark must not be taken for none."""
    if saved.get("replication_key_value") is not None or "changes" in saved:
        return
    if saved.get("partitions") or (saved and not any("replication_" in key for key in saved)):
        found = "partitions" if saved.get("partitions") else "', '".join(saved)
        raise TapError(
            f"Its state has only '{found:.80}', which this tap cannot resume from. Give it a replication_key and a "
            "replication_key_value, or remove its entry to read everything again."
        )


def holds_bookmark(saved: dict[str, Any]) -> bool:
    return saved.get("replication_key_value") is not None or bool(
        saved.get("changes") or saved.get("partitions")
    )


class StateOutput:
    """Each STATE holds every stream, so a run of many streams writes one for several of them at a time."""

    def __init__(self, tap: Tap) -> None:
        self._tap = tap
        self._streams_per_state = 1
        self._unwritten: set[str] = set()
        self._written_at = time.monotonic()

    def expect(self, streams: int) -> None:
        """Whoever calls this must `flush` at the end."""
        self._streams_per_state = streams // _STATES_PER_RUN

    def save(self, stream: str, state: dict[str, Any]) -> None:
        self._tap.state.setdefault("bookmarks", {})[stream] = state
        self._unwritten.add(stream)
        waited = time.monotonic() - self._written_at
        if len(self._unwritten) >= self._streams_per_state or waited >= _LONGEST_HELD_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._tap.state:
            self._tap.state_writer.write_state(self._tap.state)
        self._unwritten.clear()
        self._written_at = time.monotonic()
