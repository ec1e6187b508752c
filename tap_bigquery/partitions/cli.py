"""The command line. Google's libraries load once the input has been checked."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click
from typing_extensions import override

from tap_bigquery import errors
from tap_bigquery.config import inputs
from tap_bigquery.config.settings import CONFIG_SCHEMA, Settings, with_credentials_as_text
from tap_bigquery.errors import TapError
from tap_bigquery.partitions.formats import COMPRESSIONS, FORMATS
from tap_bigquery.partitions.periods import Period


@dataclass(frozen=True, kw_only=True)
class Options:
    operation: str
    project: str | None
    dataset: str
    table: str
    start: str
    end: str
    gcs_prefix: str
    file_format: str
    compression: str
    parallel: int
    only: str | None
    dry_run: bool
    visible_only: bool
    unprotected: bool
    config: Sequence[str]


class _Command(click.Command):
    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click would take the = of `-p=name` for part of the name."""
        parts = (arg.split("=", 1) if re.match(r"-[a-z]=", arg) else [arg] for arg in args)
        return super().parse_args(ctx, [part for pair in parts for part in pair])


@click.command(cls=_Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-o", "--operation", required=True, type=click.Choice(["export", "import"]))
@click.option("-p", "--project", help="The table's project. The project_id setting if left out.")
@click.option("-d", "--dataset", required=True, help="The table's dataset.")
@click.option("-t", "--table", required=True, help="A table that is partitioned by time.")
@click.option(
    "-s", "--start", required=True, help="The first date: 2024-01-31, 2024-01-31T09, 2024-01 or 2024."
)
@click.option("-e", "--end", required=True, help="The last date, which is included.")
@click.option("-g", "--gcs-prefix", required=True, help="gs://bucket/prefix, above the partitions' folders.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(list(FORMATS)),
    default="json",
    help="Of an export; json if left out.",
)
@click.option(
    "--compression", type=click.Choice(COMPRESSIONS), default="none", help="Of an export; none if left out."
)
@click.option("--parallel", type=click.IntRange(1, 100), default=32, show_default=True, help="Jobs at once.")
@click.option("--only", metavar="IDS", help="Of the range, only these partitions: 20240103,20240107.")
@click.option("--dry-run", is_flag=True, help="List what would be replaced, and change nothing.")
@click.option(
    "--visible-only",
    is_flag=True,
    help="Under row access policies or masking, export what this identity sees.",
)
@click.option("--unprotected", is_flag=True, help="Import such an export, into a table without its policies.")
@click.option("--config", multiple=True, metavar="FILE", help="The tap's config file, or ENV (the default).")
def main(**options: Any) -> None:
    """Export a table's partitions to Cloud Storage, one folder each, or import them from there."""
    with errors.exit_on_failure():
        errors.log_to_stderr()
        _run(Options(**options))


def _run(options: Options) -> None:
    period = Period.parse(options.start, options.end, options.only)
    file_format, compression = FORMATS[options.file_format], options.compression
    if options.operation == "export":
        file_format.require_compression(compression)
    settings = _read_settings(options.config, options.project)
    root = _archive_root(settings, options.gcs_prefix)

    from tap_bigquery.bigquery.clients import Google
    from tap_bigquery.bigquery.jobs import JobRunner
    from tap_bigquery.partitions import running, tables
    from tap_bigquery.partitions.archive import Archive
    from tap_bigquery.partitions.destination import Destination
    from tap_bigquery.partitions.exporting import Exporter
    from tap_bigquery.partitions.importing import Importer

    table = tables.reference(settings.project_id, options.dataset, options.table)
    google = Google(settings, uses_gcs=True)
    jobs, archive = JobRunner(google), Archive(google, root)
    operation: running.Operation
    if options.operation == "export":
        operation = Exporter(
            google,
            jobs,
            archive,
            table,
            file_format=file_format,
            compression=compression,
            dry_run=options.dry_run,
            visible_only=options.visible_only,
        )
    else:
        destination = Destination(
            google, archive, table, dry_run=options.dry_run, unprotected=options.unprotected
        )
        operation = Importer(google, jobs, archive, destination, dry_run=options.dry_run)
    running.run_all(operation, period.partitions(operation.unit), jobs, options.parallel)


def _read_settings(sources: Sequence[str], project: str | None) -> Settings:
    from singer_sdk.helpers.capabilities import FLATTENING_CONFIG, STREAM_MAPS_CONFIG

    def with_project(config: dict[str, Any]) -> dict[str, Any]:
        if project is not None:
            config["project_id"] = project
        if not config.get("project_id"):
            raise TapError("No project is named. Give --project, or set project_id.")
        return with_credentials_as_text(config)

    # The SDK adds these to the tap's schema, so settings that are shared with the tap may have them.
    known = STREAM_MAPS_CONFIG["properties"] | FLATTENING_CONFIG["properties"] | CONFIG_SCHEMA["properties"]
    config = inputs.resolved(
        inputs.read_config_files(sources),
        CONFIG_SCHEMA | {"properties": known},
        env_prefix="TAP_BIGQUERY_" if not sources or "ENV" in sources else None,
        normalize=with_project,
    )
    return Settings.from_config(config)


def _archive_root(settings: Settings, prefix: str) -> str:
    """`bucket/prefix`, by the rules of the tap's own bucket."""
    try:
        return dataclasses.replace(settings, google_storage_bucket=prefix).export_folder or ""
    except TapError:
        raise TapError(
            f"--gcs-prefix has '{prefix[:80]}', but takes gs://bucket/prefix, with none of * ? [ ] # in it."
        ) from None
