"""A dataset and a bucket folder that exist only for one live check."""

import contextlib
import json
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path

from google.cloud import bigquery

from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.reader import Reader
from tap_bigquery.bigquery.storage_read import StorageRead
from tap_bigquery.config.settings import Settings, with_credentials_as_text
from tests.support.command import Command

# A user's other settings would change what the checks see.
_CONNECTION_SETTINGS = re.compile(
    r"billing_project|location|auth_type|google_application_credentials|client_id|client_secret|refresh_token"
    r"|impersonate_service_account|\w+_endpoint"
)
_MOST_BYTES_A_JOB = 1 << 30
_DAY_IN_MS = 86_400_000


class SignedInCommand(Command):
    """Unlike the other tests' commands, it sees the user's own credentials."""

    def start(self, *arguments, **options):
        # Only the debug log tells when one route gives way to another.
        environment = {"NO_GCE_CHECK": "false", **os.environ, "TAP_BIGQUERY_LOGLEVEL": "debug"}
        return super().start(*arguments, env=environment, **options)


@dataclass(frozen=True)
class Scratch:
    config: dict
    google: Google
    dataset: str
    folder: str | None

    @property
    def is_emulated(self):
        return self.google.api.is_plaintext

    def reader(self, **settings):
        """For the statements that the command sends only about a huge table."""
        google = Google(Settings.from_config(self.config | settings)) if settings else self.google
        return Reader(google, JobRunner(google), StorageRead(google), "live-check")


@dataclass(frozen=True)
class Table:
    scratch: Scratch
    name: str

    @property
    def reference(self):
        return self.scratch.google.dataset(self.scratch.dataset).table(self.name)

    def describe(self):
        return self.scratch.google.describe(self.reference)

    def spelled(self, sql):
        """`$.t` stands for this table, and `$.t_more` for another whose name begins with this one's."""
        dataset = f"`{self.reference.project}`.`{self.scratch.dataset}`"
        return re.sub(r"\$\.t(\w*)", lambda match: f"{dataset}.`{self.name}{match[1]}`", sql)

    def execute(self, sql):
        job = self.scratch.google.client.query(
            self.spelled(sql), location=self.scratch.config.get("location")
        )
        return [row.values() for row in job.result()]


@contextlib.contextmanager
def created(project, bucket, config_file):
    given = with_credentials_as_text(json.loads(Path(config_file).read_text())) if config_file else {}
    config = {name: value for name, value in given.items() if value and _CONNECTION_SETTINGS.fullmatch(name)}
    config |= {"project_id": project, "maximum_bytes_billed": _MOST_BYTES_A_JOB, "retry_seconds": 60}
    settings = Settings.from_config(config | {"google_storage_bucket": bucket or None})
    google = Google(settings, uses_gcs=bool(bucket))
    name = f"tap_bigquery_check_{uuid.uuid4().hex[:12]}"
    folder = f"{settings.export_folder}/{name}" if bucket else None

    dataset = bigquery.Dataset(google.dataset(name))
    dataset.location = settings.location
    dataset.default_table_expiration_ms = _DAY_IN_MS  # in case this process is killed
    with contextlib.ExitStack() as cleanup:
        google.client.create_dataset(dataset)
        cleanup.callback(google.client.delete_dataset, dataset, delete_contents=True)
        if folder:
            cleanup.callback(_delete_folder, google.filesystem, folder)
        yield Scratch(config, google, name, folder)


def _delete_folder(filesystem, folder):
    for path in filesystem.find(f"{folder}/"):
        filesystem.rm_file(path)
