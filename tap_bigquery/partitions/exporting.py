"""Extracts a partition to a staging folder, and only then replaces its earlier export."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from google.cloud import bigquery

from tap_bigquery import export_names
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.types import bigquery_type
from tap_bigquery.errors import RunError, TapError, describe
from tap_bigquery.partitions import access, layout, tables
from tap_bigquery.partitions.archive import Archive
from tap_bigquery.partitions.formats import AVRO, Format
from tap_bigquery.partitions.layout import File
from tap_bigquery.partitions.replacing import Replacer

logger = logging.getLogger(__name__)


class Exporter:
    """The export operation. Safe to share between threads, one partition each."""

    def __init__(  # noqa: PLR0913
        self,
        google: Google,
        jobs: JobRunner,
        archive: Archive,
        reference: bigquery.TableReference,
        *,
        file_format: Format,
        compression: str,
        dry_run: bool,
        visible_only: bool,
    ) -> None:
        """Refuses what no partition could get past."""
        table = tables.find(google, reference)
        if table is None:
            raise TapError(f"There is no table {reference}. Check --project, --dataset and --table.")
        self.unit = tables.partition_unit(table)
        self._client, self._jobs, self._archive, self._table = google.client, jobs, archive, table
        self._dry_run, self._visible_only = dry_run, visible_only
        self._id, self._extension = export_names.new_id(), file_format.extension(compression)
        self._config = bigquery.ExtractJobConfig(
            destination_format=file_format.api_name,
            compression=compression.upper(),
            labels=jobs.labels(f"{reference.dataset_id}-{reference.table_id}"),
        )
        if file_format is AVRO:
            self._config.use_avro_logical_types = True  # otherwise dates and times become strings
        self._definition, self._saved_definition = tables.definition(table), archive.read_definition()
        self._definition_lock = threading.Lock()
        self._require_own_prefix()
        self._replacer = Replacer(archive, self._id, self._saved_definition, self._definition)
        if access.has_row_policies(google, table):
            self._accept_restriction()
            logger.warning(
                "The table has row access policies: this export holds only what this identity sees."
            )
        if (self._saved_definition or {}).get(access.RESTRICTED):
            self._definition[access.RESTRICTED] = True  # partitions of that run may remain
        if protected := access.protected_columns(self._definition):
            logger.warning(
                "Whoever can read the bucket will see these protected columns: %s.", ", ".join(protected)
            )
        _warn_of_gaps(Relation.from_table(table), file_format)

    def title(self, partition: str) -> str:
        return f"exporting {tables.short_name(self._table.reference)}${partition}"

    def run(self, partition: str) -> str:
        if self._dry_run:
            action = "replace" if self._archive.files(partition) else "write"
            return f"would {action} {self._archive.uri(partition)}/"
        with self._staging(partition) as staging:
            staged = self._extract(partition, staging)
            has_rows = self._archive.has_rows(staged)
            # Listed before any copy, so that of two overlapping runs only one can remove the other's files.
            earlier = self._archive.files(partition)
            self._save_definition()
            new = [file for file in staged if file.size and has_rows]
            self._publish(partition, new)
            self._replacer.retire(earlier, new)
        return "succeeded" if has_rows else "succeeded: no rows"

    def conclude(self) -> None:
        """An empty range is exported as it is."""

    def _accept_restriction(self) -> None:
        if not self._visible_only:
            raise RunError(
                f"{tables.short_name(self._table.reference)} is under row access policies or masking, so an export "
                "may lack data, and its files would be protected by neither. Give --visible-only to export what "
                "this identity sees."
            )
        with self._definition_lock:
            self._definition = self._definition | {access.RESTRICTED: True}

    def _require_own_prefix(self) -> None:
        if self._saved_definition and (saved := _origin(self._saved_definition)) != _origin(self._definition):
            raise TapError(
                f"{self._archive.uri()} holds an export of {saved}. Choose another --gcs-prefix, or delete "
                f"{layout.TABLE_FILE} there to write over it."
            )

    def _extract(self, partition: str, staging: str) -> list[File]:
        def start(job_id: str, **options: Any) -> bigquery.ExtractJob:
            # Named by job, so that the files of a try that failed half-way are not taken for this one's.
            uri = self._archive.uri(f"{staging}/{job_id}-*{self._extension}")
            source = tables.partition_of(self._table.reference, partition)
            return self._client.extract_table(source, uri, job_id=job_id, job_config=self._config, **options)

        job = self._jobs.run(start, self._table.location)
        if access.was_restricted(job):
            self._accept_restriction()
        staged = [file for file in self._archive.files(staging) if file.name.startswith(f"{job.job_id}-")]
        if (counts := job.destination_uri_file_counts) and sum(counts) != len(staged):
            raise TapError(
                f"BigQuery wrote {sum(counts)} files but the bucket holds {len(staged)}. "
                f"Check that nothing else removes files from {self._archive.uri(layout.STAGING)}/."
            )
        return staged

    def _save_definition(self) -> None:
        """Not before a job has succeeded, since the earlier export needs the earlier definition."""
        with self._definition_lock:
            if self._saved_definition != self._definition:
                try:
                    if self._replacer.dropped_columns:
                        self._replacer.keep_definition()
                    self._archive.write_definition(self._definition)
                except TapError as error:
                    raise RunError(str(error)) from error
                self._saved_definition = self._definition

    def _publish(self, partition: str, staged: Sequence[File]) -> None:
        names = export_names.file_names(self._id, len(staged), self._extension)
        with contextlib.ExitStack() as undo:
            for file, name in zip(staged, names, strict=True):
                undo.callback(self._discard, f"{partition}/{name}")
                self._archive.copy(file.path, f"{partition}/{name}")
            undo.pop_all()

    @contextlib.contextmanager
    def _staging(self, partition: str) -> Iterator[str]:
        folder = f"{layout.STAGING}/{self._id}/{partition}"
        try:
            yield folder
        finally:
            with _only_warning():
                for file in self._archive.files(folder):
                    self._archive.delete(file.path)

    def _discard(self, path: str) -> None:
        with _only_warning():
            self._archive.delete(path)


@contextlib.contextmanager
def _only_warning() -> Iterator[None]:
    """A failure to tidy up must not hide the outcome."""
    try:
        yield
    except TapError as error:
        logger.warning("%s", describe(error))


def _origin(definition: dict[str, Any]) -> str:
    return f"{tables.origin(definition)} by {definition['timePartitioning']['type'].lower()}"


def _warn_of_gaps(relation: Relation, file_format: Format) -> None:
    if relation.is_streaming:
        logger.warning("The table has a streaming buffer, whose rows may be missing from this export.")
    doubtful = [
        f"{path} ({bigquery_type(field)})"
        for path, field in tables.columns(relation.fields)
        if bigquery_type(field) in file_format.doubtful_types
    ]
    if doubtful:
        logger.warning(
            "BigQuery may refuse to write these columns as %s, or to load them back: %s. --format=json is safer.",
            file_format.name,
            ", ".join(doubtful),
        )
