"""The `tap-bigquery` command. Google's libraries load on first use, so that `--about` is quick."""

import functools
from typing import TYPE_CHECKING, Any

import click
from singer_sdk.sql import SQLTap
from typing_extensions import override

from tap_bigquery.config.settings import CONFIG_SCHEMA, with_credentials_as_text
from tap_bigquery.errors import TapError
from tap_bigquery.sdk.catalog import Entry
from tap_bigquery.sdk.columnar_tap import ColumnarTap

if TYPE_CHECKING:
    import fsspec

    from tap_bigquery.connector import BigQueryConnector
    from tap_bigquery.streams.base import BigQueryStream


class TapBigQuery(ColumnarTap, SQLTap):
    """A Singer tap for Google BigQuery."""

    # To extend it, set `default_stream_class` to a subclass of TableStream, or override `make_stream`.

    name = "tap-bigquery"
    config_jsonschema = CONFIG_SCHEMA

    @override
    def normalize_config(self, config: dict[str, Any]) -> dict[str, Any]:
        return with_credentials_as_text(config)

    @functools.cached_property
    @override
    def tap_connector(self) -> "BigQueryConnector":
        from tap_bigquery.connector import BigQueryConnector

        return BigQueryConnector(
            self.config, writes_to_gcs=bool(self.batch_options and self.batch_options.in_gcs)
        )

    @property
    @override
    def sends_batches(self) -> bool:
        return super().sends_batches or "google_storage_bucket" in self.config

    @override
    def open_gcs(self) -> "fsspec.AbstractFileSystem":
        return self.tap_connector.google.filesystem

    @override
    def discover_entries(self) -> list[dict[str, Any]]:
        return self.tap_connector.discover_catalog_entries(
            exclude_schemas=self.exclude_schemas, bookmarks=self.state.get("bookmarks", {})
        )

    @override
    def make_stream(self, entry: Entry) -> "BigQueryStream":
        from tap_bigquery.discovery import KIND, QUERY, SHARDS
        from tap_bigquery.streams.shards import ShardStream
        from tap_bigquery.streams.table import QueryStream, TableStream

        kinds = {QUERY: QueryStream, SHARDS: ShardStream}
        tables = getattr(self, "default_stream_class", TableStream)
        return kinds.get(str(entry.root.get(KIND)), tables)(self, entry, self.tap_connector)

    @override
    def stop_work(self) -> None:
        self.tap_connector.jobs.close()

    @override
    def run(self, *, test: bool = False, plan: str | None = None, sql: bool = False) -> None:
        self.tap_connector  # noqa: B018  # a faulty identity fails first, whatever is selected
        if self._given_entries is not None:
            from tap_bigquery.discovery import warn_of_overridden_patterns

            warn_of_overridden_patterns(self.tap_connector.settings, self.entries.selected)
        if plan:
            from tap_bigquery.commands.pricing import print_plan

            print_plan(self.columnar_streams, as_json=plan == "json", with_sql=sql)  # type: ignore[arg-type]
        elif sql:
            raise TapError("--sql goes with --plan.")
        else:
            super().run(test=test)

    @classmethod
    @override
    def get_singer_command(cls) -> click.Command:
        command = super().get_singer_command()
        command.params += [
            click.Option(
                ["--plan"],
                is_flag=False,
                flag_value="table",
                type=click.Choice(["table", "json"]),
                help="Print what a sync would read and cost, without reading a row.",
            ),
            click.Option(["--sql"], is_flag=True, help="With --plan, print each statement too."),
        ]
        return command
