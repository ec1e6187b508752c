"""The real Meltano, in a copy of this repository's project."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.command import offline_environment, parse

ROOT = Path(__file__).parents[2]
_MELTANO = ROOT / ".tools/meltano/bin/meltano"
_NO_CALLS_HOME = {
    "MELTANO_SEND_ANONYMOUS_USAGE_STATS": "false",
    "MELTANO_CLI_DISABLE_VERSION_CHECK": "true",
    "MELTANO_SNOWPLOW_COLLECTOR_ENDPOINTS": "[]",
    "MELTANO_HUB_URL": "http://127.0.0.1:9",
}


class Meltano:
    def __init__(self, folder):
        self._folder = folder
        self._output = folder / "output"

    @classmethod
    def install(cls, folder):
        for name in ("meltano.yml", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, folder)
        shutil.copytree(ROOT / "tap_bigquery", folder / "tap_bigquery")
        project = cls(folder)
        # The installer's settings and cache are in the real home. Compiling now speeds every later run.
        project.run("install", HOME=str(Path.home()), UV_COMPILE_BYTECODE="1")
        return project

    def reset(self, settings, output):
        shutil.copy(ROOT / "meltano.yml", self._folder)
        self._output = output
        variables = {f"TAP_BIGQUERY_{name.upper()}": value for name, value in settings.items()}
        variables["TARGET_JSONL_DESTINATION_PATH"] = str(output)
        lines = (
            f"{name}='{value if isinstance(value, str) else json.dumps(value)}'\n"
            for name, value in variables.items()
        )
        (self._folder / ".env").write_text("".join(lines))

    def add_to_extractor(self, **keys):
        path = self._folder / "meltano.yml"
        project = yaml.safe_load(path.read_text())
        project["plugins"]["extractors"][0].update(keys)
        path.write_text(yaml.safe_dump(project, sort_keys=False))

    def merge(self, fragment):
        """Lay part of a meltano.yml over the project's. Plugins are matched by name."""
        path = self._folder / "meltano.yml"
        path.write_text(yaml.safe_dump(_merged(yaml.safe_load(path.read_text()), fragment), sort_keys=False))

    def report(self, path):
        return json.loads((self._folder / path).read_text())

    def run(self, *arguments, status=0, **variables):
        return self._execute([_MELTANO, *arguments], status, variables)

    def shell(self, script, status=0):
        return self._execute(
            ["sh", "-ec", script], status, {"PATH": f"{_MELTANO.parent}:{os.environ['PATH']}"}
        )

    def _execute(self, command, status, variables):
        environment = offline_environment(self._folder)
        for name in os.environ:
            if name.startswith(("MELTANO_", "TARGET_")):
                del environment[name]
        finished = subprocess.run(
            command,
            cwd=self._folder,
            env=environment | _NO_CALLS_HOME | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        print(finished.stderr, file=sys.stderr)  # pytest shows it if the test fails
        assert finished.returncode == status, finished.stdout
        return finished

    def elt(self, state_id):
        """The rows that this run loaded, by stream."""
        shutil.rmtree(self._output, ignore_errors=True)
        self.run("elt", "tap-bigquery", "target-jsonl", "--state-id", state_id)
        return {
            file.stem: [parse(line) for line in file.read_bytes().splitlines()]
            for file in self._output.glob("*.jsonl")
        }


def _merged(base, over):
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    if isinstance(base, list) and all(isinstance(item, dict) for item in base):
        return list(_merged(*({item["name"]: item for item in items} for items in (base, over))).values())
    return over
