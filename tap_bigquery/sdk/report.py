"""The JSON report that `report_path` asks for."""

import contextlib
import datetime as dt
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tap_bigquery import errors, signals

if TYPE_CHECKING:
    from tap_bigquery.sdk.columnar_stream import ColumnarStream

_encode = msgspec.json.Encoder(decimal_format="number").encode


def of_stream(stream: "ColumnarStream", status: str, error: str | None) -> dict[str, Any]:
    return {
        "status": status,
        "method": stream.replication_method,
        "guarantee": None,
        **vars(stream.tally),
        "seconds": round(stream.tally.seconds, 3),
        "source_rows": None,
        "bytes_billed": None,
        "bookmark": stream.saved_state.get("replication_key_value"),
        **stream.facts(),
        "error": error,
    }


@contextlib.contextmanager
def written(path: object, streams: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Also written at the start, so that a bad path costs no run, and a killed run leaves no older report."""
    if not (isinstance(path, str) and path):
        yield
        return
    file, started = Path(path), dt.datetime.now(dt.UTC)

    def write(status: str, error: str | None = None) -> None:
        seconds = round((dt.datetime.now(dt.UTC) - started).total_seconds(), 3)
        report = {"status": status, "error": error, "started_at": started, "seconds": seconds}
        content = msgspec.json.format(_encode(report | {"streams": streams()}), indent=2)
        with signals.deferred(), errors.trying_to(f"write the report {path}", "Change report_path."):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content + b"\n")

    write("running")
    try:
        yield
    except BaseException as error:
        write("interrupted" if isinstance(error, signals.Interrupted) else "failed", errors.describe(error))
        raise
    write("succeeded")
