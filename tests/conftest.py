import contextlib
import os
import uuid
from dataclasses import dataclass

# Google's libraries read these on import.
os.environ |= {"NO_GCE_CHECK": "true", "GCSFS_NO_TELEMETRY": "1"}

import pytest
from gcsfs.core import GCSFileSystem

from tap_bigquery.commands import emulators as launcher
from tests.support.command import Command
from tests.support.http_server import ScriptedHttp
from tests.support.time_travel import History, SnapshotRead, StrictApi


@pytest.fixture(scope="session")
def emulators():
    with launcher.running() as running:
        yield running


@dataclass
class Dataset:
    name: str
    emulators: launcher.Emulators

    def execute(self, sql):
        """`$` followed by a dot stands for this dataset."""
        self.emulators.execute(sql.replace("$.", f"{self.name}."))

    def stream(self, table):
        return f"{self.name}-{table}"


@pytest.fixture
def dataset(emulators):
    """An empty dataset of the test's own."""
    made = Dataset(f"d{uuid.uuid4().hex[:10]}", emulators)
    emulators.execute(f"CREATE SCHEMA {made.name}")
    yield made
    # Each statement takes the emulator longer for every table that it holds.
    emulators.execute(f"DROP SCHEMA IF EXISTS {made.name} CASCADE")


class Scripted:
    """Servers in front of the emulators. They keep BigQuery's rules, and otherwise do as a test scripts them."""

    def __init__(self, emulators):
        self.history = History(emulators)
        self.api = StrictApi(self.history)
        self.gcs = ScriptedHttp(emulators.gcs)
        self.read = SnapshotRead(self.history)

    @property
    def jobs(self):
        """The configuration of each job that was sent, apart from dry runs."""
        sent = [request.json["configuration"] for request in self.api.seen(r"POST .*/jobs$")]
        return [configuration for configuration in sent if not configuration.get("dryRun")]

    @property
    def queries(self):
        return [job["query"]["query"] for job in self.jobs if "query" in job]

    def close(self):
        for server in (self.api, self.gcs, self.read):
            server.close()


@pytest.fixture
def servers(emulators):
    with contextlib.closing(Scripted(emulators)) as scripted:
        yield scripted


@pytest.fixture
def tap(servers, dataset, tmp_path):
    """`tap-bigquery`, aimed at the test's dataset through `servers`."""
    endpoints = launcher.Emulators(servers.api.url, servers.read.url, servers.gcs.url)
    return Command(tmp_path, endpoints.config | {"filter_schemas": [dataset.name], "retry_seconds": 20})


@pytest.fixture(scope="session")
def gcs(emulators):
    """The Cloud Storage emulator as a file system."""
    return GCSFileSystem(
        project=launcher.PROJECT, token="anon", endpoint_url=emulators.gcs, use_listings_cache=False
    )


@pytest.fixture
def bucket():
    """`bucket/prefix`, of the test's own."""
    return f"{launcher.BUCKET}/{uuid.uuid4().hex[:10]}"
