"""Every use of the SDK's private names. tests/test_sdk.py fails when the SDK moves one."""

import abc
import functools
from collections.abc import Generator
from types import FrameType
from typing import Any

from singer_sdk import Stream, Tap
from singer_sdk.helpers._batch import BaseBatchFileEncoding, SDKBatchMessage
from singer_sdk.plugin_base import _ConfigInput as ConfigInput
from singer_sdk.singerlib import CatalogEntry, Message
from typing_extensions import override

from tap_bigquery import signals

__all__ = ["ConfigInput", "StreamHooks", "TapHooks", "batch_message"]


def batch_message(stream: str, encoding: dict[str, str], manifest: list[str], version: int | None) -> Message:
    return SDKBatchMessage(stream, BaseBatchFileEncoding(**encoding), manifest, version)


class TapHooks(Tap):
    @override
    def _handle_termination(self, signum: int, frame: FrameType | None) -> None:
        # The SDK's own handler can write STATE into the middle of a line, and exits 0.
        signals.handle(signum, frame)


class StreamHooks(Stream):
    catalog_entry: dict[str, Any]

    @abc.abstractmethod
    def send_rows(self) -> None:
        """Takes the place of the SDK's record loop. SCHEMA has been written."""

    @override
    def _sync_records(self, context: Any = None, *, write_messages: bool = True) -> Generator[Any]:
        self.send_rows()
        yield from ()

    @functools.cached_property
    def _singer_catalog_entry(self) -> CatalogEntry:
        # The SDK's SQL stream rebuilds this on every access, which is slow and defeats its setters.
        return CatalogEntry.from_dict(self.catalog_entry)
