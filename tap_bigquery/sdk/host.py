"""The half of a tap that its streams see."""

import abc
import functools
from typing import TYPE_CHECKING

from tap_bigquery.sdk.catalog import Catalog
from tap_bigquery.sdk.private import TapHooks
from tap_bigquery.sdk.state import StateOutput
from tap_bigquery.sdk.versions import Versions

if TYPE_CHECKING:
    import fsspec

    from tap_bigquery.output.batch_files import BatchOptions
    from tap_bigquery.output.map_settings import MapSettings


class Host(TapHooks):
    """What the streams of one run share: batch files, maps, table versions and STATE."""

    replaces_by_default = True
    """Whether FULL_TABLE records end in ACTIVATE_VERSION when the setting is unset."""
    run_version: int

    @property
    @abc.abstractmethod
    def entries(self) -> Catalog: ...

    @abc.abstractmethod
    def open_gcs(self) -> "fsspec.AbstractFileSystem": ...

    def stop_work(self) -> None:
        """Cancel whatever still runs elsewhere on the tap's behalf."""

    @property
    def sends_batches(self) -> bool:
        return bool(self.config.get("batch_config"))

    @functools.cached_property
    def batch_options(self) -> "BatchOptions | None":
        from tap_bigquery.output.batch_files import BatchOptions

        if not self.sends_batches:
            return None
        return BatchOptions.from_config(self.config.get("batch_config") or {}, self.open_gcs)

    @functools.cached_property
    def maps(self) -> "MapSettings":
        from tap_bigquery.output.map_settings import MapSettings, refuse_near_miss

        selected = {entry.name: entry.schema.get("properties", {}) for entry in self.entries.selected}
        for name in self.config.get("stream_options", {}):
            refuse_near_miss("stream_options", name, selected, self.entries.names)
        return MapSettings(self.config, selected, self.entries.names)

    @functools.cached_property
    def versions(self) -> Versions:
        maps = self.maps
        sent = {name: [output.alias for output in maps.outputs(name)] for name in self.entries.names}
        methods = {
            entry.name: entry.replication_method for entry in self.entries.selected if sent[entry.name]
        }
        # Another pipeline may send what this one maps to null.
        return Versions(
            {name: aliases or [name] for name, aliases in sent.items()}, methods, self.write_message
        )

    @functools.cached_property
    def state_output(self) -> StateOutput:
        return StateOutput(self)
