"""The `tap-bigquery-files` command. Arrow and the cloud libraries load on first use."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from tap_bigquery.config.settings import Settings, with_credentials_as_text
from tap_bigquery.files.settings import CONFIG_SCHEMA, GOOGLE_SETTINGS, FileSettings, with_other_spellings
from tap_bigquery.sdk.catalog import Entry
from tap_bigquery.sdk.columnar_tap import ColumnarTap

if TYPE_CHECKING:
    import fsspec

    from tap_bigquery.files.source import Source
    from tap_bigquery.files.stream import FileStream
    from tap_bigquery.output.batch_files import BatchOptions


class TapFiles(ColumnarTap):
    """A Singer tap for delimited, JSON Lines, Avro and Parquet files."""

    name = "tap-bigquery-files"
    package_name = "tap-bigquery"
    config_jsonschema = CONFIG_SCHEMA
    replaces_by_default = False
    _has_discovered = False

    @override
    def normalize_config(self, config: dict[str, Any]) -> dict[str, Any]:
        return with_other_spellings(with_credentials_as_text(config))

    @functools.cached_property
    def source(self) -> "Source":
        from tap_bigquery.files.source import Source
        from tap_bigquery.files.store import Store

        settings = FileSettings.from_config(self.config)
        depth = self.config.get("flattening_max_depth", 0) if self.config.get("flattening_enabled") else None
        return Source(settings, Store(settings, self.open_gcs), flattening_depth=depth)

    @functools.cached_property
    def _gcs(self) -> "fsspec.AbstractFileSystem":
        from tap_bigquery.bigquery.clients import Google

        given = {name: self.config[name] for name in GOOGLE_SETTINGS if name in self.config}
        settings = Settings.from_config({"project_id": None, **given})
        return Google(settings, uses_gcs=True, uses_bigquery=False).filesystem

    @override
    def open_gcs(self) -> "fsspec.AbstractFileSystem":
        return self._gcs

    @functools.cached_property
    @override
    def batch_options(self) -> "BatchOptions | None":
        from tap_bigquery.files.store import s3_keys

        options = super().batch_options
        if options and (options.root or "").startswith("s3://") and not options.storage_params:
            return dataclasses.replace(options, storage_params=s3_keys(self.source.settings))
        return options

    @override
    def discover_entries(self) -> list[dict[str, Any]]:
        from tap_bigquery.files.stream import discover

        state = self.state.get("bookmarks", {}).get(self.source.settings.stream_name, {})
        self._has_discovered = True
        return [discover(self.source, state, decimals_as_text=bool(self.config.get("use_singer_decimal")))]

    @override
    def make_stream(self, entry: Entry) -> "FileStream":
        from tap_bigquery.files.stream import FileStream

        return FileStream(self, entry, self.source, is_discovered=self._has_discovered)

    @override
    def stop_work(self) -> None:
        self.source.store.close()
