"""The table that an import writes to: whether it may, how a missing one is made, and how it is loaded."""

import contextlib
import datetime as dt
import logging
import threading
from collections.abc import Iterator
from typing import Any

from google.cloud import bigquery

from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.errors import RunError, TapError
from tap_bigquery.partitions import access, layout, periods, tables
from tap_bigquery.partitions.archive import Archive
from tap_bigquery.partitions.formats import AVRO, JSON, PARQUET, Format

logger = logging.getLogger(__name__)


class Destination:
    """A table that exists, or one made from `_table.json`, or one that BigQuery makes from the files' own schemas.

    A missing table is made only once there are rows for it. Safe to share between threads.
    """

    def __init__(
        self,
        google: Google,
        archive: Archive,
        reference: bigquery.TableReference,
        *,
        dry_run: bool,
        unprotected: bool,
    ) -> None:
        """Refuses what no partition could get past."""
        self.reference, self.name = reference, tables.short_name(reference)
        self._google, self._archive, self._dry_run = google, archive, dry_run
        self._table, self._exported = tables.find(google, reference), archive.read_definition()
        self._takes_files_schema = not (self._table or self._exported)
        self._was_loaded = False
        self._lock = threading.Lock()
        self.unit = self._unit()
        if self._table:
            self._check_existing(self._table)
        if self._exported and self._exported.get(access.RESTRICTED) and not unprotected:
            raise TapError(
                f"{archive.uri()} was exported under row access policies or masking. It may lack data, and every "
                f"reader of {self.name} would see all of it. Give --unprotected to import it all the same."
            )

    @contextlib.contextmanager
    def prepared(self, file_format: Format) -> Iterator[bigquery.Table | None]:
        """For the time of one load. None if that load is to create the table; the others wait for it."""
        with self._lock:
            if self._table is None and self._exported:
                self._table = self._create(self._exported)
            if self._table is None and self._was_loaded and not self._dry_run:
                self._table = tables.find(self._google, self.reference)
            if self._table is None:
                if file_format is JSON:
                    raise RunError(self._cannot_create("JSON files do not state their columns' types"))
                yield None
                self._announce_inferred()
                return
        yield self._table

    def dictates_schema(self, table: bigquery.Table, file_format: Format) -> bool:
        """Whether loads are given the table's schema, in place of taking the files' own."""
        if file_format is JSON:
            return True
        # A load that truncates keeps policy tags only if it is given them.
        # And Parquet alone does not tell DATETIME from TIMESTAMP.
        is_needed = file_format is PARQUET or bool(access.protected_columns(table.to_api_repr()))
        return is_needed and not self._takes_files_schema

    def load_config(self, table: bigquery.Table | None, file_format: Format) -> bigquery.LoadJobConfig:
        config = bigquery.LoadJobConfig(
            source_format=file_format.api_name,
            # With a decorator, this replaces the partition alone and leaves the schema as it is.
            write_disposition=bigquery.WriteDisposition.WRITE_TRUNCATE,
            create_disposition="CREATE_NEVER" if table else "CREATE_IF_NEEDED",
        )
        # A decorator alone can be taken to ask for daily, unclustered partitions, which the table then refuses.
        definition = tables.definition(table) if table else {"timePartitioning": {"type": self.unit}}
        config.time_partitioning = bigquery.TimePartitioning.from_api_repr(definition["timePartitioning"])
        if table and table.clustering_fields:
            config.clustering_fields = table.clustering_fields
        if key := definition.get("encryptionConfiguration"):
            config.destination_encryption_configuration = bigquery.EncryptionConfiguration.from_api_repr(key)
        if table and self.dictates_schema(table, file_format):
            config.schema = table.schema
        elif file_format is not JSON:
            config.decimal_target_types = ["NUMERIC", "BIGNUMERIC"]
            if table and self._takes_files_schema:
                config.schema_update_options = ["ALLOW_FIELD_ADDITION", "ALLOW_FIELD_RELAXATION"]
        if file_format is AVRO:
            config.use_avro_logical_types = True
        if file_format is PARQUET:
            config.parquet_options = bigquery.ParquetOptions.from_api_repr({"enableListInference": True})
        return config

    def _unit(self) -> str:
        if self._table:
            return tables.partition_unit(self._table)
        if self._exported:
            return self._exported["timePartitioning"]["type"]
        units = {periods.unit_of(folder) for folder in self._archive.partitions()}
        if len(units) != 1:
            state = "mixes partitions of several lengths" if units else "has no partition's folder"
            raise TapError(self._cannot_create(f"the prefix {state}"))
        return units.pop()

    def _cannot_create(self, why: str) -> str:
        return (
            f"There is no table {self.reference}, and no {self._archive.uri(layout.TABLE_FILE)} to create it "
            f"from, and {why}. Check --table and --gcs-prefix, or create the partitioned table first."
        )

    def _check_existing(self, table: bigquery.Table) -> None:
        if self._exported and (unit := self._exported["timePartitioning"]["type"]) != self.unit:
            raise TapError(
                f"{self.name} is partitioned by {self.unit.lower()}, but the export by {unit.lower()}. "
                "Import into a new table."
            )
        if access.has_row_policies(self._google, table):
            raise TapError(
                f"{self.name} has row access policies, which a load that replaces rows may remove. Import into a "
                "new table in a dataset that few can read, and copy the rows from there with DELETE and INSERT."
            )
        if Relation.from_table(table).is_streaming:
            logger.warning("The table has a streaming buffer, whose rows this import does not replace.")
        if self._exported:
            self._warn_of_differences(table, self._exported)

    def _warn_of_differences(self, table: bigquery.Table, exported: dict[str, Any]) -> None:
        if (origin := tables.origin(exported)) != table.reference:
            logger.warning(
                "%s holds an export of %s, whose rows replace those of %s.",
                self._archive.uri(),
                origin,
                table.reference,
            )
        protected = {path.casefold() for path in access.protected_columns(table.to_api_repr())}
        if exposed := [
            path for path in access.protected_columns(exported) if path.casefold() not in protected
        ]:
            logger.warning(
                "These columns were protected in the exported table, but are not in %s: %s.",
                self.name,
                ", ".join(exposed),
            )

    def _create(self, exported: dict[str, Any]) -> bigquery.Table:
        table = tables.like(exported, self.reference)
        if not self._dry_run:
            try:
                table = tables.create(self._google, table)
            except TapError as error:
                raise RunError(f"Cannot create {self.name}: {error}") from error
        logger.info("%s %s.", "Would create" if self._dry_run else "Created", self.name)
        return table

    def _announce_inferred(self) -> None:
        if not self._was_loaded:
            logger.warning(
                "%s %s from the files' own schema, partitioned by ingestion %s. Files name no partitioning "
                "column, clustering or access controls: to have those, create the table first.",
                "Would create" if self._dry_run else "Created",
                self.name,
                self.unit.lower(),
            )
        self._was_loaded = True


def require_unexpired(table: bigquery.Table, partition: str) -> None:
    lifetime_ms = table.time_partitioning and table.time_partitioning.expiration_ms
    age = dt.datetime.now(dt.UTC) - periods.last_hour(partition) - dt.timedelta(hours=1)
    if lifetime_ms and age.total_seconds() * 1000 >= lifetime_ms:
        raise TapError(
            "The partition is past the table's partition expiration, so BigQuery would drop its rows at once. "
            "Raise or remove partition_expiration_days on the table."
        )
