"""Replaces a partition with the files of its folder, in one load job."""

import contextlib
import logging
import time
from collections.abc import Sequence
from typing import Any

from google.cloud import bigquery

from tap_bigquery import export_names, signals
from tap_bigquery.bigquery import failures, retries
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.errors import TapError
from tap_bigquery.partitions import layout, tables
from tap_bigquery.partitions.archive import Archive
from tap_bigquery.partitions.destination import Destination, require_unexpired
from tap_bigquery.partitions.formats import Format, format_of
from tap_bigquery.partitions.layout import File

logger = logging.getLogger(__name__)

_MOST_URIS = 10_000
# How long a load that was asked to cancel is watched, to learn whether it did.
_SETTLING_SECONDS = 10


class Importer:
    """The import operation: picks each folder's files, checks them against the table, and loads them."""

    def __init__(
        self, google: Google, jobs: JobRunner, archive: Archive, destination: Destination, *, dry_run: bool
    ) -> None:
        self._google, self._jobs, self._archive, self._destination = google, jobs, archive, destination
        self._dry_run = dry_run
        self._found_files = self._found_rows = False
        self.unit = destination.unit

    def title(self, partition: str) -> str:
        return f"importing {self._archive.uri(partition)}/* to {self._destination.name}${partition}"

    def run(self, partition: str) -> str:
        found = self._archive.files(partition)
        files = layout.current_files(found)
        if len(files) < len(found):
            logger.warning(
                "%s/: ignoring the files that an unfinished export left.", self._archive.uri(partition)
            )
        if not files:
            return "skipped: no files"
        self._found_files = True
        if not self._archive.has_rows(files):
            return "skipped: only empty files"
        self._found_rows = True
        files = [file for file in files if file.size]
        file_format, uris = _common_format(files), self._uris(files)
        with self._destination.prepared(file_format) as table:
            if table:
                require_unexpired(table, partition)
            if table and self._destination.dictates_schema(table, file_format):
                self._require_columns(table, files[0])
            if self._dry_run:
                return f"would replace the partition with {len(files)} {file_format.name} file{'s' * (len(files) > 1)}"
            self._load(uris, partition, table, file_format)
        return "succeeded"

    def conclude(self) -> None:
        if self._found_rows:
            return
        if self._found_files:
            raise TapError(f"Nothing to import: in {self._archive.uri()}, these dates have only empty files.")
        held = self._archive.partitions()
        raise TapError(
            f"Nothing to import: {self._archive.uri()} has no files for these dates. "
            + (
                f"Its folders run from {held[0]} to {held[-1]}. Check --start and --end."
                if held
                else "It has no partition's folder at all. Check --gcs-prefix."
            )
        )

    def _uris(self, files: Sequence[File]) -> list[str]:
        """By name, while one job can take them: were one to vanish now, a wildcard would load the rest and succeed."""
        if starred := [file.name for file in files if "*" in file.name]:
            raise TapError(f"BigQuery would take the name {starred[0]} for a wildcard. Rename the file.")
        if len(files) > _MOST_URIS and files[0].is_own:
            return [self._archive.uri(export_names.wildcard(files[0].path))]
        return [self._archive.uri(file.path) for file in files]

    def _require_columns(self, table: bigquery.Table, file: File) -> None:
        """A load that is given a schema could leave out a Parquet or Avro file's other columns without a word."""
        if not (columns := format_of(file.path).columns):
            return
        with self._archive.opened(file) as content:
            in_file = columns(content)
        known = {path.casefold(): field for path, field in tables.schema_fields(table.to_api_repr())}
        for path in in_file:
            # A RANGE has members in a file, but none in the table's schema.
            parent = known.get(path.rpartition(".")[0].casefold(), {})
            if path.casefold() not in known and parent.get("type") != "RANGE":
                raise TapError(
                    f"The files have a column {path}, which {self._destination.name} lacks. Add it to the table."
                )

    def _load(
        self, uris: list[str], partition: str, table: bigquery.Table | None, file_format: Format
    ) -> None:
        reference, config = self._destination.reference, self._destination.load_config(table, file_format)
        config.labels = self._jobs.labels(f"{reference.dataset_id}-{reference.table_id}")
        started: list[bigquery.LoadJob] = []

        def start(**options: Any) -> bigquery.LoadJob:
            target = tables.partition_of(reference, partition)
            started.append(
                self._google.client.load_table_from_uri(uris, target, job_config=config, **options)
            )
            return started[-1]

        try:
            self._jobs.run(start, table.location if table else None)
        except (TapError, signals.Interrupted):
            if not (started and _succeeded_anyway(started[-1], partition)):
                raise


def _succeeded_anyway(job: bigquery.LoadJob, partition: str) -> bool:
    """Cancelling is only a request. A load that outran it has replaced its partition."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    with contextlib.suppress(TapError), failures.explained():
        while job.state != "DONE" and time.monotonic() < deadline:
            time.sleep(0.25)
            job.reload(retry=retries.Retry(1), timeout=_SETTLING_SECONDS / 2)
    if job.state != "DONE":
        logger.warning(
            "The job %s has not ended, and may yet replace the partition %s.", job.job_id, partition
        )
    return job.state == "DONE" and not job.error_result


def _common_format(files: Sequence[File]) -> Format:
    first, *others = {format_of(file.path) for file in files}
    if others:
        names = " and ".join(sorted(each.name for each in (first, *others)))
        raise TapError(
            f"The folder mixes {names} files, and one job loads one format. Remove all but one kind."
        )
    return first
