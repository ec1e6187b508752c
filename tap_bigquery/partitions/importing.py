"""Replaces a partition with the files of its folder, in one load job."""

import datetime as dt
import functools
import logging
import threading
from collections.abc import Sequence

import pyarrow.parquet as pq
from google.cloud import bigquery

from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.errors import RunError, TapError
from tap_bigquery.partitions import layout, periods, tables
from tap_bigquery.partitions.archive import Archive
from tap_bigquery.partitions.formats import AVRO, PARQUET, Format, format_of
from tap_bigquery.partitions.layout import File

logger = logging.getLogger(__name__)

_MOST_URIS = 10_000


class Importer:
    def __init__(
        self,
        google: Google,
        jobs: JobRunner,
        archive: Archive,
        reference: bigquery.TableReference,
        *,
        dry_run: bool,
    ) -> None:
        """Refuses what no partition could get past."""
        self._google, self._jobs, self._archive, self._reference = google, jobs, archive, reference
        self._dry_run = dry_run
        self._name = tables.short_name(reference)
        self._table, self._exported = tables.find(google, reference), archive.read_definition() or {}
        self._creation_lock = threading.Lock()
        exported_unit = self._exported.get("timePartitioning", {}).get("type")
        if self._table is None and not self._exported:
            raise TapError(
                f"There is no table {reference}, and no {archive.uri(layout.TABLE_FILE)} to create it from. "
                "Check --table and --gcs-prefix, or create the partitioned table first."
            )
        self.unit: str = tables.partition_unit(self._table) if self._table else exported_unit
        if exported_unit not in (None, self.unit):
            raise TapError(
                f"{self._name} is partitioned by {self.unit.lower()}, but the export by {exported_unit.lower()}. "
                "Import into a new table."
            )
        if self._table and Relation.from_table(self._table).is_streaming:
            logger.warning("The table has a streaming buffer, whose rows this import does not replace.")

    def title(self, partition: str) -> str:
        return f"importing {self._archive.uri(partition)}/* to {self._name}${partition}"

    def run(self, partition: str) -> str:
        found = self._archive.files(partition)
        files = layout.current_files(found)
        if len(files) < len(found):
            logger.warning(
                "%s/: ignoring the files that an unfinished export left.", self._archive.uri(partition)
            )
        if not self._archive.has_rows(files):
            return "skipped: only empty files" if files else "skipped: no files"
        files = [file for file in files if file.size]
        file_format, uris = _common_format(files), self._uris(files)
        table = self._destination()
        _require_unexpired(table, partition)
        if file_format is PARQUET:
            self._require_columns(table, files[0])
        if self._dry_run:
            return f"would replace the partition with {len(files)} {file_format.name} file{'s' * (len(files) > 1)}"
        start = functools.partial(
            self._google.client.load_table_from_uri,
            uris,
            tables.partition_of(self._reference, partition),
            job_config=self._load_config(table, file_format),
        )
        self._jobs.run(start, table.location)
        return "succeeded"

    def _uris(self, files: Sequence[File]) -> list[str]:
        """By name, while one job can take them: were one to vanish now, a wildcard would load the rest and succeed."""
        if starred := [file.name for file in files if "*" in file.name]:
            raise TapError(f"BigQuery would take the name {starred[0]} for a wildcard. Rename the file.")
        if len(files) > _MOST_URIS and files[0].is_own:
            return [self._archive.uri(layout.export_wildcard(files[0]))]
        return [self._archive.uri(file.path) for file in files]

    def _destination(self) -> bigquery.Table:
        """A missing table is made only once there are rows for it."""
        with self._creation_lock:
            if self._table is None:
                self._table = (
                    bigquery.Table.from_api_repr(self._exported) if self._dry_run else self._create()
                )
                logger.info("%s %s.", "Would create" if self._dry_run else "Created", self._name)
            return self._table

    def _create(self) -> bigquery.Table:
        try:
            return tables.create(self._google, self._reference, self._exported)
        except TapError as error:
            raise RunError(f"Cannot create {self._name}: {error}") from error

    def _require_columns(self, table: bigquery.Table, file: File) -> None:
        """A Parquet load that is given a schema could leave out other columns without a word."""
        with self._archive.opened(file) as content:
            in_file = pq.read_schema(content)
        known = {path.casefold() for path, _ in tables.columns(Relation.from_table(table).fields)}
        if unknown := [path for path, _ in tables.columns(in_file) if path.casefold() not in known]:
            raise TapError(
                f"The files have a column {unknown[0]}, which {self._name} lacks. Add it to the table."
            )

    def _load_config(self, table: bigquery.Table, file_format: Format) -> bigquery.LoadJobConfig:
        config = bigquery.LoadJobConfig(
            source_format=file_format.api_name,
            # With a decorator, this replaces the partition alone and leaves the schema as it is.
            write_disposition=bigquery.WriteDisposition.WRITE_TRUNCATE,
            create_disposition=bigquery.CreateDisposition.CREATE_NEVER,
            labels=self._jobs.labels(f"{self._reference.dataset_id}-{self._reference.table_id}"),
        )
        # A decorator alone can be taken to ask for daily, unclustered partitions, which the table then refuses.
        config.time_partitioning = bigquery.TimePartitioning.from_api_repr(
            tables.definition(table)["timePartitioning"]
        )
        if table.clustering_fields:
            config.clustering_fields = table.clustering_fields
        if file_format is AVRO:
            config.use_avro_logical_types = True
        else:
            config.schema = table.schema  # Parquet alone does not tell DATETIME from TIMESTAMP
        if file_format is PARQUET:
            config.parquet_options = bigquery.ParquetOptions.from_api_repr({"enableListInference": True})
        return config


def _common_format(files: Sequence[File]) -> Format:
    first, *others = {format_of(file.path) for file in files}
    if others:
        names = " and ".join(sorted(each.name for each in (first, *others)))
        raise TapError(
            f"The folder mixes {names} files, and one job loads one format. Remove all but one kind."
        )
    return first


def _require_unexpired(table: bigquery.Table, partition: str) -> None:
    lifetime_ms = table.time_partitioning and table.time_partitioning.expiration_ms
    age = dt.datetime.now(dt.UTC) - periods.last_hour(partition) - dt.timedelta(hours=1)
    if lifetime_ms and age.total_seconds() * 1000 >= lifetime_ms:
        raise TapError(
            "The partition is past the table's partition expiration, so BigQuery would drop its rows at once. "
            "Raise or remove partition_expiration_days on the table."
        )
