"""Runs the real commands as subprocesses, and reads what they wrote."""

import copy
import decimal
import gzip
import json
import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import preloaded

# Another environment can be tested against the emulators of this one.
SCRIPTS = Path(os.environ.get("TAP_SCRIPTS_UNDER_TEST") or sysconfig.get_path("scripts"))
_AMBIENT = (
    "TAP_",
    "GOOGLE_",
    "GCE_",
    "BIGQUERY_",
    "STORAGE_",
    "AWS_",
    "CLOUDSDK_",
    "LOGLEVEL",
    "PYTHONDONTWRITEBYTECODE",
)


def offline_environment(folder, **extra):
    """No ambient identity, and nothing that would make Google's libraries look for one."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_AMBIENT)}
    return inherited | {
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "NO_GCE_CHECK": "true",
        "GCSFS_NO_TELEMETRY": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        **extra,
    }


def parse(line):
    """Keeps every digit of a number."""
    return json.loads(line, parse_float=decimal.Decimal)


def read_batch_file(path, encoding):
    if encoding["format"] == "parquet":
        return pq.read_table(path).to_pylist()
    if encoding["format"] == "arrow":
        return pa.ipc.open_file(Path(path).read_bytes()).read_all().to_pylist()
    content = Path(path).read_bytes()
    return [
        parse(line)
        for line in (gzip.decompress(content) if encoding["compression"] == "gzip" else content).splitlines()
    ]


@dataclass
class Output:
    status: int
    stdout: bytes
    log: str

    @cached_property
    def messages(self):
        return [parse(line) for line in self.stdout.splitlines()]

    def of_type(self, kind, stream=None):
        return [m for m in self.messages if m["type"] == kind and stream in (None, m.get("stream"))]

    def records(self, stream=None):
        return [message["record"] for message in self.of_type("RECORD", stream)]

    def files(self, stream=None):
        return [url for message in self.of_type("BATCH", stream) for url in message["manifest"]]

    def rows(self, stream=None):
        """The records, or the rows of the local batch files."""
        batched = [
            row
            for message in self.of_type("BATCH", stream)
            for url in message["manifest"]
            for row in read_batch_file(url.removeprefix("file://"), message["encoding"])
        ]
        return self.records(stream) + batched

    def column(self, name="id", stream=None):
        return [row[name] for row in self.rows(stream)]

    def schema(self, stream=None):
        (message,) = self.of_type("SCHEMA", stream)
        return message["schema"]["properties"]

    @property
    def state(self):
        states = self.of_type("STATE")
        return states[-1]["value"] if states else {}

    @property
    def bookmark(self):
        """Of the only stream."""
        saved = list(self.state.get("bookmarks", {}).values())
        assert len(saved) <= 1
        return saved[0].get("replication_key_value") if saved else None

    def lines(self, level):
        return [line for line in self.log.splitlines() if f"| {level}" in line]

    def failure(self, stream):
        (line,) = (line for line in self.lines("ERROR") if f"Stream '{stream}' failed" in line)
        return line

    @property
    def warnings(self):
        return "\n".join(self.lines("WARNING"))

    @property
    def errors(self):
        return "\n".join(self.lines("ERROR"))


class Command:
    """Keyword arguments of its methods are settings, laid over `config`. None removes one."""

    def __init__(self, folder, config, program="tap-bigquery"):
        self.folder, self.config, self.program = folder, config, program

    def start(
        self, *arguments, catalog=None, state=None, env=None, stderr=subprocess.PIPE, launcher=(), **settings
    ):
        inputs = {"config": self.config | settings, "catalog": catalog, "state": state}
        for name, content in inputs.items():
            if content:
                (self.folder / f"{name}.json").write_text(json.dumps(content))
                arguments = (f"--{name}={name}.json", *arguments)
        return subprocess.Popen(
            [*launcher, SCRIPTS / self.program, *arguments],
            cwd=self.folder,
            env=offline_environment(self.folder, **(env or {})),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
        )

    def run(self, *arguments, status=0, **options):
        """Checks the exit status, unless that is None."""
        # Libraries read some of the environment as they load.
        if os.environ.get("TESTS_PRELOAD") and not options.get("env"):
            options.setdefault("launcher", preloaded.launcher(offline_environment))
        output = finish(self.start(*arguments, **options))
        assert status in (None, output.status), output.log
        return output

    def fail(self, *arguments, **options):
        """Returns the error lines."""
        return self.run(*arguments, status=1, **options).errors

    def discover(self, **options):
        """The catalog, with every stream selected."""
        catalog = json.loads(self.run("--discover", **options).stdout)
        for entry in catalog["streams"]:
            metadata(entry)["selected"] = True
        return catalog


def finish(process, already_read=b""):
    with process:
        try:
            stdout, log = process.communicate(timeout=180)
        finally:
            process.kill()
    log = (log or b"").decode()
    print(log, file=sys.stderr)  # pytest shows it if the test fails
    assert "Traceback" not in log or "DEBUG" in log
    return Output(process.returncode, already_read + (stdout or b""), log)


def entry(catalog, table):
    (found,) = (each for each in catalog["streams"] if table in (each.get("table_name"), each["stream"]))
    return found


def cloned(catalog, streams):
    """The catalog's only table under each of several names, so that one run serves many cases."""
    (only,) = catalog["streams"]
    return {"streams": [copy.deepcopy(only) | {"tap_stream_id": name, "stream": name} for name in streams]}


def metadata(catalog_entry, *path):
    """Of the stream, or of the field at `path`."""
    breadcrumb = [crumb for name in path for crumb in ("properties", name)]
    (found,) = (item["metadata"] for item in catalog_entry["metadata"] if item["breadcrumb"] == breadcrumb)
    return found


def with_key(catalog, key):
    """Replicate the only stream by `key`, as Meltano's metadata rules would set it."""
    (only,) = catalog["streams"]
    metadata(only).update({"replication-method": "INCREMENTAL", "replication-key": key})
    return catalog
