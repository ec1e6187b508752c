"""The Singer command around columnar streams: input, the order of work, failures and exit status."""

import abc
import contextlib
import functools
import gc
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import IO, TYPE_CHECKING, Any

import click
from singer_sdk.exceptions import ConfigValidationError, StreamMapConfigError
from singer_sdk.mapper import PluginMapper
from typing_extensions import override

from tap_bigquery import errors, signals
from tap_bigquery.concurrency import thread_pool
from tap_bigquery.config import inputs
from tap_bigquery.errors import RunError, TapError
from tap_bigquery.output import stdout
from tap_bigquery.sdk import catalog as catalogs
from tap_bigquery.sdk.private import ConfigInput, TapHooks

if TYPE_CHECKING:
    import fsspec

    from tap_bigquery.output.batch_files import BatchOptions
    from tap_bigquery.sdk.columnar_stream import ColumnarStream

_STREAMS_AHEAD = 12


class ColumnarTap(TapHooks):
    message_writer_class = stdout.MessageWriter

    def __init__(
        self,
        *,
        config: Mapping[str, Any] | None = None,
        catalog: dict[str, Any] | None = None,
        state: dict[str, Any] | None = None,
        parse_env_config: bool = False,
        **_sdk_options: Any,
    ) -> None:
        self.append_builtin_config(self.config_jsonschema)
        given = dict(config or {})
        if parse_env_config:
            given |= inputs.read_environment(
                self.config_jsonschema, f"{self.name.upper().replace('-', '_')}_"
            )
        given = inputs.validated(self.normalize_config(given), self.config_jsonschema)
        self.failures: dict[str, str] = {}
        self._given_entries = None if catalog is None else catalogs.selected_entries(catalog)
        self._pool: Executor | None = None
        # The SDK would say that it skips the environment, which has been read above.
        self.logger.addFilter(_is_not_about_the_environment)
        super().__init__(config=given, state=_checked_state(state or {}), setup_mapper=False)

    def normalize_config(self, config: dict[str, Any]) -> dict[str, Any]:
        return config

    @abc.abstractmethod
    def discover_entries(self) -> list[dict[str, Any]]: ...

    @abc.abstractmethod
    def make_stream(self, entry: catalogs.Entry) -> "ColumnarStream": ...

    @abc.abstractmethod
    def open_gcs(self) -> "fsspec.AbstractFileSystem": ...

    def stop_work(self) -> None:
        """Cancel whatever still runs elsewhere on the tap's behalf."""

    @functools.cached_property
    def batch_options(self) -> "BatchOptions | None":
        from tap_bigquery.output.batch_files import BatchOptions

        return (
            BatchOptions.from_config(self.config.get("batch_config") or {}, self.open_gcs)
            if self.sends_batches
            else None
        )

    @property
    def sends_batches(self) -> bool:
        return bool(self.config.get("batch_config"))

    @functools.cached_property
    @override
    def catalog_dict(self) -> dict[str, Any]:
        if self._given_entries is None:
            return {"streams": self.discover_entries()}
        return {"streams": [entry.raw for entry in self._given_entries]}

    @override
    def discover_streams(self) -> Sequence["ColumnarStream"]:
        from tap_bigquery.output.maps import map_config

        try:
            self.mapper = PluginMapper(map_config(self.config), self.logger)
        except (ConfigValidationError, StreamMapConfigError) as error:
            raise TapError(
                f"Invalid settings: {'; '.join(getattr(error, 'errors', [str(error)]))}."
            ) from error
        if self._given_entries == []:
            self.logger.warning(
                'The catalog selects no stream. Set "selected": true in a stream\'s metadata.'
            )
        return [self.make_stream(catalogs.Entry(raw)) for raw in self.catalog_dict["streams"]]

    @functools.cached_property
    def columnar_streams(self) -> list["ColumnarStream"]:
        return list(self.streams.values())  # type: ignore[arg-type]

    @property
    def is_syncing(self) -> bool:
        return self._pool is not None

    def start_streams_after(self, stream: "ColumnarStream") -> None:
        position = self.columnar_streams.index(stream) + 1
        for following in self.columnar_streams[position : position + _STREAMS_AHEAD]:
            if self._pool is not None:
                following.run_ahead(self._pool)

    @contextlib.contextmanager
    def failure_noted(self, stream: "ColumnarStream") -> Iterator[None]:
        """Under `run`, let the other streams go on. A caller of the SDK's own methods gets the exception."""
        try:
            yield
        except Exception as error:
            if not self.is_syncing:
                raise
            self.failures[stream.name] = errors.describe(error)
            self.logger.error("Stream '%s' failed: %s", stream.name, self.failures[stream.name])  # noqa: TRY400
            if isinstance(error, RunError):
                raise SystemExit(1) from error

    def run(self, *, test: bool = False) -> None:
        """Sync every selected stream that can be, then fail if any could not."""
        streams = self.columnar_streams
        self.batch_options  # noqa: B018  # once, before threads race for it
        gc.freeze()  # what exists by now lives to the end
        gc.enable()
        with thread_pool(_STREAMS_AHEAD) as pool:
            self._pool = pool
            try:
                self.run_connection_test() if test else self.sync_all()
            finally:
                with signals.deferred():
                    pool.shutdown(wait=False, cancel_futures=True)
                    self._pool = None
                    self.stop_work()
                    for stream in streams:
                        stream.abandon()
        lines = [f"\n  {s.name}: {'FAILED after ' * (s.name in self.failures)}{s.summary()}" for s in streams]
        self.logger.info("Summary:%s", "".join(lines) or " no streams.")
        if self.failures:
            raise TapError(
                f"{len(self.failures)} of {len(streams)} streams failed: {', '.join(self.failures)}."
            )

    @classmethod
    @override
    def invoke(
        cls,
        *,
        about: bool = False,
        about_format: str | None = None,
        config: ConfigInput | None = None,
        state: IO[str] | None = None,
        catalog: IO[str] | None = None,
        discover: bool = False,
        test: str | None = None,
        **options: Any,
    ) -> None:
        with errors.exit_on_failure():
            if about:
                cls.print_about(about_format)
                return
            cls.print_version(print_fn=cls.logger.info)
            config = config or ConfigInput()
            inputs = (
                {} if discover else {"catalog": _read(catalog, "catalog"), "state": _read(state, "state")}
            )
            tap = cls(config=config.config, parse_env_config=config.parse_env, **inputs)
            if discover:
                stdout.write_lines(f"{tap.catalog_json_text}\n".encode())
            elif test == "schema":
                tap.write_schemas()
            else:
                tap.run(test=bool(test), **options)

    @classmethod
    @override
    def cb_config(cls, ctx: click.Context, param: click.Option, value: tuple[str, ...]) -> ConfigInput:
        with errors.exit_on_failure():
            return ConfigInput(
                inputs.read_config_files(path for path in value if path != "ENV"), "ENV" in value
            )

    @classmethod
    @override
    def get_singer_command(cls) -> click.Command:
        command = super().get_singer_command()
        # The SDK runs these two while it parses, before it has seen --catalog.
        command.params = [option for option in command.params if option.name not in ("discover", "test")] + [
            click.Option(["--discover"], is_flag=True, help="Print the catalog."),
            click.Option(
                ["--test"],
                is_flag=False,
                flag_value="all",
                type=click.Choice(["all", "schema"]),
                help="Check access to each stream and send at most one record. --test=schema sends only SCHEMA.",
            ),
        ]
        return command


def _is_not_about_the_environment(record: logging.LogRecord) -> bool:
    return "env var settings" not in str(record.msg)


def _read(file: IO[str] | None, what: str) -> dict[str, Any] | None:
    if file is None:
        return None
    content = file.buffer.read()  # type: ignore[attr-defined]
    if what == "state" and not content.strip():
        # A pipeline leaves this when its target wrote no state.
        logging.getLogger(__name__).warning(
            "The state file %s is empty, so every stream starts afresh.", file.name
        )
        return None
    if what == "catalog":
        content = catalogs.without_unselected(content)
    return inputs.parse_json_object(content, f"The {what} file {file.name}")


def _checked_state(state: dict[str, Any]) -> dict[str, Any]:
    """People also save the whole STATE message, or what `meltano state get` prints."""
    value = state.get("value") if state.get("type") == "STATE" else state.get("singer_state", state)
    bookmarks = (value.get("bookmarks") or {}) if isinstance(value, dict) else None
    if not isinstance(bookmarks, dict) or not all(isinstance(saved, dict) for saved in bookmarks.values()):
        raise TapError('The state must look like {"bookmarks": {"<stream>": {...}}}.')
    return {"bookmarks": bookmarks}
