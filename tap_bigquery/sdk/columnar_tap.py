"""The Singer command around columnar streams: input, the order of work, failures and exit status."""

import abc
import functools
import gc
import logging
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

import click
from typing_extensions import override

from tap_bigquery import errors, signals
from tap_bigquery.concurrency import thread_pool
from tap_bigquery.config import inputs, meltano
from tap_bigquery.errors import RunError, TapError
from tap_bigquery.output import stdout
from tap_bigquery.sdk import catalog as catalogs
from tap_bigquery.sdk import report, stream_log
from tap_bigquery.sdk.host import Host
from tap_bigquery.sdk.private import ConfigInput
from tap_bigquery.sdk.state import LAST_VERSION, understood

if TYPE_CHECKING:
    from tap_bigquery.sdk.columnar_stream import ColumnarStream

_STREAMS_AHEAD = 12
_EXAMPLE = """\b
Example:
  {tap} --config config.json --discover > catalog.json
  # In catalog.json, set "selected": true in the metadata of each stream to send.
  {tap} --config config.json --catalog catalog.json --state state.json \\
    | target-postgres --config target.json > new-state.json
"""


class ColumnarTap(Host):
    """An SDK tap that gives its streams their turns, and lets the others go on when one fails.

    A source gives `discover_entries` and `make_stream`.
    """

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
        stream_log.install()
        self.append_builtin_config(self.config_jsonschema)
        prefix = self._env_prefix() if parse_env_config else None
        given = inputs.resolved(
            config or {}, self.config_jsonschema, env_prefix=prefix, normalize=self.normalize_config
        )
        self._given_entries = None if catalog is None else catalogs.Catalog.read(catalog)
        self._outcomes: dict[str, tuple[str, str | None]] = {}
        state = understood(state or {})
        super().__init__(config=meltano.with_null_rules(given), state=state, setup_mapper=False)
        self.state.update({key: state[key] for key in state.keys() & {LAST_VERSION}})  # type: ignore[typeddict-item]
        # Above the last run's, even if this machine's clock is behind.
        self.run_version = max(self.initialized_at, state.get(LAST_VERSION, 0) + 1)

    @classmethod
    def _env_prefix(cls) -> str:
        return f"{cls.name.upper().replace('-', '_')}_"

    def normalize_config(self, config: dict[str, Any]) -> dict[str, Any]:
        return config

    @abc.abstractmethod
    def discover_entries(self) -> list[dict[str, Any]]: ...

    @abc.abstractmethod
    def make_stream(self, entry: catalogs.Entry) -> "ColumnarStream": ...

    @functools.cached_property
    @override
    def entries(self) -> catalogs.Catalog:
        if self._given_entries is not None:
            return self._given_entries
        discovered = [catalogs.Entry(raw) for raw in self.discover_entries()]
        return catalogs.Catalog(discovered, dict.fromkeys(entry.name for entry in discovered))

    @property
    @override
    def catalog_dict(self) -> dict[str, Any]:
        return {"streams": [entry.raw for entry in self.entries.selected]}

    @override
    def discover_streams(self) -> Sequence["ColumnarStream"]:
        if self._given_entries is not None and not self._given_entries.selected:
            self.logger.warning(
                'The catalog selects no stream. Set "selected": true in a stream\'s metadata.'
            )
        self.versions.warn_of_shared_names()
        return [self.make_stream(entry) for entry in self.entries.selected]

    @functools.cached_property
    def columnar_streams(self) -> list["ColumnarStream"]:
        return list(self.streams.values())  # type: ignore[arg-type]

    def run(self, *, test: bool = False) -> None:
        """Sync every selected stream that can be, then fail if any could not."""
        streams = self.columnar_streams
        self._outcomes = {stream.name: ("skipped", None) for stream in streams}
        self.batch_options  # noqa: B018  # once, before threads race for it
        gc.freeze()  # what exists by now lives to the end
        gc.enable()
        self.state_output.expect(len(streams))
        if test:
            for stream in streams:
                stream.ABORT_AT_RECORD_COUNT = 1
        else:
            self.state_output.flush()
        with thread_pool(_STREAMS_AHEAD) as pool:
            try:
                for position, stream in enumerate(streams, 1):
                    for following in streams[position : position + _STREAMS_AHEAD]:
                        following.run_ahead(pool)
                    self._take_turn(stream)
            finally:
                with signals.deferred():
                    pool.shutdown(wait=False, cancel_futures=True)
                    self.stop_work()
                    for stream in streams:
                        stream.abandon()
        self.state_output.flush()
        self.versions.explain_waiting()
        failed = [name for name, (status, _) in self._outcomes.items() if status == "failed"]
        lines = [f"\n  {s.name}: {'FAILED after ' * (s.name in failed)}{s.summary()}" for s in streams]
        self.logger.info("Summary:%s", "".join(lines) or " no streams.")
        if failed:
            raise TapError(f"{len(failed)} of {len(streams)} streams failed: {', '.join(failed)}.")

    def _take_turn(self, stream: "ColumnarStream") -> None:
        self._outcomes[stream.name] = ("interrupted", None)
        try:
            stream.start()
            stream.sync()
        except Exception as error:
            cause = errors.describe(error)
            self._outcomes[stream.name] = ("failed", cause)
            if isinstance(error, RunError):
                self.state_output.flush()
                raise RunError(f"Stream '{stream.name}' failed: {cause}") from error
            self.logger.error("Stream '%s' failed: %s", stream.name, cause)  # noqa: TRY400
        else:
            self._outcomes[stream.name] = ("succeeded", None)

    def _stream_reports(self) -> dict[str, Any]:
        streams = self.columnar_streams if self._outcomes else []
        return {stream.name: report.of_stream(stream, *self._outcomes[stream.name]) for stream in streams}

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
            config, tap = config or ConfigInput(), None
            variables = (
                inputs.read_environment(cls.config_jsonschema, cls._env_prefix()) if config.parse_env else {}
            )
            is_sync = not (discover or test or any(options.values()))
            report_path = (config.config | variables).get("report_path") if is_sync else None
            with report.written(report_path, lambda: tap._stream_reports() if tap else {}):
                files = (
                    {} if discover else {"catalog": _read(catalog, "catalog"), "state": _read(state, "state")}
                )
                tap = cls(config=config.config, parse_env_config=config.parse_env, **files)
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
            return ConfigInput(inputs.read_config_files(value), "ENV" in value)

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
        command.epilog = _EXAMPLE.format(tap=cls.name)
        return command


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
        content = catalogs.with_unselected_outlined(content)
    return inputs.parse_json_object(content, f"The {what} file {file.name}")
