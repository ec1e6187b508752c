"""Measures a whole process whose output goes down a pipe, and counts the rows that it delivered."""

import collections
import contextlib
import fcntl
import io
import json
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip

from tests.support.command import offline_environment

_LAUNCHER = Path(__file__).with_name("launcher.py")
_CHUNK_BYTES = 1 << 20
_STATE = b'{"type":"STATE"'
_RECORD_START = b'\n{"type":"R'


@dataclass(frozen=True)
class Usage:
    rows: int
    written: int
    """The bytes of the output, or of the batch files."""
    wall: float
    cpu: float
    peak_bytes: int
    jobs: int = 0
    peak_request_rate: int = 0

    def without(self, start_up):
        totals = ("rows", "written", "wall", "cpu")
        return replace(self, **{name: getattr(self, name) - getattr(start_up, name) for name in totals})

    @property
    def rows_per_cpu_second(self):
        return self.rows / self.cpu

    @property
    def bytes_per_cpu_second(self):
        return self.written / self.cpu

    @property
    def rows_per_second(self):
        return self.rows / self.wall


def measure(command, folder, count, environment=None):
    """`count` drains the command's output, and says how many rows and bytes were in it."""
    result, log = folder / "usage.json", folder / "stderr.log"
    with (
        log.open("wb") as stderr,
        subprocess.Popen(
            [sys.executable, "-I", "-S", _LAUNCHER, result, *command],
            cwd=folder,
            env=offline_environment(folder, **(environment or {})),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
        ) as process,
    ):
        with contextlib.suppress(AttributeError, OSError):  # only Linux can resize a pipe
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        rows, written = count(process.stdout)
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{log.read_text()[-3000:]}")
    return Usage(rows, written, **json.loads(result.read_text()))


def count_lines(output):
    return _count(output, 0, lambda _chunk, line_ends: len(line_ends))


def count_records(output):
    """One letter tells the types of message apart, and a search for more would take a core from the command."""
    reach, letter = len(_RECORD_START) - 1, _RECORD_START[-1]
    return _count(
        output, reach, lambda chunk, line_ends: np.count_nonzero(chunk[line_ends + reach] == letter)
    )


def count_records_slowly(output):
    """A target that takes next to nothing for a few seconds, in which every buffer before it fills."""
    return count_records(_Slow(output, seconds=4))


def count_streams(output):
    catalog = output.read()
    return len(json.loads(catalog or "{}").get("streams", [])), len(catalog)


def count_batched_rows(output):
    """Opens the files only once the command has ended, so as to take no processor from it. Deletes them."""
    rows = size = 0
    for message in map(json.loads, output.read().splitlines()):
        for url in message.get("manifest", ()):
            path = Path(url.removeprefix("file://"))
            rows += _rows_in(path, message["encoding"]["format"])
            size += path.stat().st_size
            path.unlink()
    return rows, size


def save_last_state(output, path):
    """For a run that only prepares another. It counts nothing."""
    (last,) = collections.deque((line for line in io.BufferedReader(output) if line.startswith(_STATE)), 1)
    path.write_text(json.dumps(json.loads(last)["value"]))
    return 0, 0


def _rows_in(path, file_format):
    if file_format == "parquet":
        return pq.read_metadata(path).num_rows
    if file_format == "arrow":
        with pa.memory_map(str(path)) as file:
            return pa.ipc.open_file(file).read_all().num_rows
    with igzip.open(path) as file:
        return count_lines(file)[0]


def _count(file, reach, count_in):
    """`count_in` gets each chunk and its line ends, and may look `reach` bytes past them."""
    buffer = np.zeros(_CHUNK_BYTES + reach, np.uint8)
    found = total = 0
    while size := file.readinto(buffer[reach:]):
        found += int(count_in(buffer, (buffer[:size] == ord("\n")).nonzero()[0]))
        total += size
        buffer[:reach] = buffer[size : size + reach]
    return found, total


class _Slow:
    def __init__(self, file, seconds):
        self._file, self._until = file, time.monotonic() + seconds

    def readinto(self, buffer):
        if time.monotonic() < self._until:
            time.sleep(0.2)
        return self._file.readinto(buffer)
