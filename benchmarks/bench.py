"""Starts the replay server, and runs each contender on a case."""

import contextlib
import functools
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import requests

from benchmarks import measure
from benchmarks.figures import Figure
from benchmarks.inputs import Inputs
from tests.support.command import SCRIPTS, offline_environment

ROOT = Path(__file__).parent.parent
_BASELINES = {
    "serial": ["serial_tap"],
    "sdk": ["sdk_tap", "tuned"],
    "sdk-default": ["sdk_tap", "default"],
    "polars": ["polars_script"],
    "dlt": ["dlt_pipeline"],
}
CONTENDERS = {"tap": [SCRIPTS / "tap-bigquery"]} | {
    name: [sys.executable, "-m", f"benchmarks.baselines.{module}", *arguments]
    for name, (module, *arguments) in _BASELINES.items()
}


@contextlib.contextmanager
def running_bench(turns):
    with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
        authority = Path(folder, "authority.pem")
        with subprocess.Popen(
            [sys.executable, "-m", "benchmarks.replay", authority],
            cwd=ROOT,
            env=offline_environment(folder),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # it ends with its stdin, so Ctrl-C need not reach it
        ) as server:
            yield Bench(Path(folder), server.stdout.readline().strip(), str(authority), turns)


@dataclass(frozen=True)
class Turns:
    """One contender's runs on one case. `turns["cpu"]` is that attribute of each run's `Usage`."""

    usages: list

    def __getitem__(self, name):
        return Figure([getattr(usage, name) for usage in self.usages])


class Bench:
    """Runs entries, each a contender's name and a case, against the replay server."""

    def __init__(self, folder, url, authority, turns):
        self._folder, self._url, self._authority, self.turns = folder, url, authority, turns
        trust = ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"]
        self.environment = dict.fromkeys(trust, authority) | {
            "no_proxy": "127.0.0.1",
            "PYTHONPATH": str(ROOT),
        }
        self._inputs = Inputs(folder, lambda ms: self._ask("endpoints", round_trip_ms=ms), self.environment)

    def net(self, *entries, turns=None):
        """What the rows cost: each run less start-up, which is the quicker of two runs on one row a table."""
        start_ups = self.whole(*((contender, case.sized(rows=1)) for contender, case in entries), turns=2)
        quickest = [min(runs.usages, key=lambda usage: usage.cpu) for runs in start_ups]
        return [
            Turns([usage.without(start_up) for usage in runs.usages])
            for runs, start_up in zip(self.whole(*entries, turns=turns), quickest, strict=True)
        ]

    def whole(self, *entries, turns=None):
        """The entries take turns, so that a slow spell of the machine falls on all of them."""
        commands = [self.command(*entry) for entry in entries]
        rounds = [
            [self._run(command, *entry) for command, entry in zip(commands, entries, strict=True)]
            for _ in range(turns or self.turns)
        ]
        return [Turns(list(usages)) for usages in zip(*rounds, strict=True)]

    def command(self, contender, case):
        """Has the server prepare the case, and writes the files that the command names."""
        self._ask("prepare", dataset=case.dataset, rows=case.project.rows, route=case.route)
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        config = self._inputs.config(case) | case.settings
        if batches := config.get("batch_config"):
            config["batch_config"] = batches | {"storage": {"root": f"file://{folder}"}}
        (folder / "config.json").write_text(json.dumps(config))
        command = [*CONTENDERS[contender], "--config", folder / "config.json"]
        if case.route == "discovery":
            return [*command, "--discover"]
        (folder / "catalog.json").write_text(json.dumps(self._inputs.catalog(case), indent=2))
        command += ["--catalog", folder / "catalog.json"]
        if case.route in ("difference", "unchanged"):
            self._ask("begin", is_timed=False)
            save_state = functools.partial(measure.save_last_state, path=folder / "state.json")
            measure.measure(command, self._folder, save_state, self.environment)
            command += ["--state", folder / "state.json"]
        self._ask("begin", is_timed=True)
        return command

    def _run(self, command, contender, case):
        expected, count = case.project.rows * case.project.tables, measure.count_records
        if case.route == "discovery":
            expected, count = case.project.tables, measure.count_streams
        elif case.route == "unchanged":
            expected = 0
        elif contender == "polars":
            count = measure.count_lines
        elif case.route == "export" or "batch_config" in case.settings:
            count = measure.count_batched_rows
        elif case.has_slow_target:
            count = measure.count_records_slowly
        self._ask("begin", is_timed=True)
        usage = measure.measure(command, self._folder, count, self.environment)
        if usage.rows != expected:
            raise RuntimeError(f"{case.title}: {contender} delivered {usage.rows} rows, not {expected}.")
        return replace(usage, **self._ask("usage"))

    def _ask(self, action, **body):
        with requests.Session() as session:
            session.trust_env = False
            return session.post(f"{self._url}/replay/{action}", json=body, verify=self._authority).json()
