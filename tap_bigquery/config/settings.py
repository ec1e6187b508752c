"""Every setting, declared once. `--about` serves this schema, and a test holds the docs to it."""

import dataclasses
import datetime as dt
import json
import os
import re
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tap_bigquery.errors import TapError

_NAMES = {"items": {"type": "string"}}
_QUERY = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 1},
        "sql": {"type": "string"},
        "replication_key": {"type": ["string", "null"]},
        "primary_keys": {"type": ["array", "null"], **_NAMES},
    },
    "required": ["name", "sql"],
    "additionalProperties": False,
}
_STREAM_OPTIONS = {
    "type": "object",
    "properties": {
        "custom_where_clauses": {"type": ["array", "null"], **_NAMES},
        "primary_keys": {"type": ["array", "null"], **_NAMES},
    },
    "additionalProperties": False,
}
_PROJECT = r"([A-Za-z0-9.-]+:)?[A-Za-z0-9_-]+"
_DATASET = r"[A-Za-z0-9_]+"
_BUCKET = r"(gs://)?[a-z0-9][a-z0-9._-]*(/[^*?\[\]#\x00-\x1f]*)?"
_LABEL = r"[^\WA-Z]|-"

# The settings that shape any tap's output. The SDK adds the rest of those for maps and flattening.
OUTPUT_SETTINGS: dict[str, Any] = {
    "batch_config": {
        "type": ["object", "null"],
        "description": "Write BATCH files in place of RECORD messages.",
        "additionalProperties": False,
        "properties": {
            "encoding": {
                "type": ["object", "null"],
                "description": "How batch files are encoded.",
                "properties": {
                    "format": {
                        "type": ["string", "null"],
                        "enum": ["jsonl", "parquet", "arrow", None],
                        "description": "`jsonl` (the default), `parquet` or `arrow`.",
                    },
                    "compression": {
                        "type": ["string", "null"],
                        "enum": ["gzip", "none", None],
                        "description": "`gzip` (the default for `jsonl`) or `none`.",
                    },
                },
            },
            "storage": {
                "type": ["object", "null"],
                "description": "Where batch files go.",
                "properties": {
                    "root": {
                        "type": ["string", "null"],
                        "description": "A local folder, or a `file://`, `gs://` or `s3://` URL.",
                    },
                    "prefix": {"type": ["string", "null"], "description": "The start of each file's name."},
                },
            },
            "batch_size": {
                "type": ["integer", "null"],
                "minimum": 1,
                "description": "The most rows in one file; 100,000 if unset.",
            },
        },
    },
    # The SDK's own schema for this is not valid JSON Schema. output/map_settings.py checks the rules.
    "stream_maps": {
        "type": ["object", "null"],
        "description": "Rename, drop, filter or compute streams and fields, in the Singer SDK's syntax.",
    },
    "max_record_count": {
        "type": ["integer", "null"],
        "minimum": 1,
        "description": "Send at most this many rows a stream, and leave state and versions alone.",
    },
    "report_path": {
        "type": ["string", "null"],
        "description": "Write a JSON report of the run to this file.",
    },
    "use_singer_decimal": {
        "type": ["boolean", "null"],
        "description": "Send decimals as strings of format `x-singer.decimal`.",
    },
    "emit_activate_version_messages": {
        "type": ["boolean", "null"],
        "description": "Send ACTIVATE_VERSION after a whole copy, so that it replaces the old one.",
    },
}


def _setting(kind: str, description: str, default: Any = None, **keywords: Any) -> Any:
    schema = {"type": [kind, "null"], "description": description, **keywords}
    if default:
        schema["default"] = list(default) if isinstance(default, tuple) else default
    return dataclasses.field(default=default, metadata=schema, repr="secret" not in keywords)


def _secret(description: str) -> Any:
    return _setting("string", description, secret=True, writeOnly=True)


@dataclass(frozen=True, kw_only=True)
class Settings:
    project_id: str = _setting("string", "The project that owns the datasets.")
    billing_project: str | None = _setting("string", "The project that runs and pays for jobs and reads.")
    location: str | None = _setting("string", "Where jobs run, such as `EU`. Each table's own if unset.")

    auth_type: str = _setting(
        "string", "`service_account` or `oauth`.", "service_account", enum=["service_account", "oauth"]
    )
    google_application_credentials: str | None = _secret(
        "A service-account key or another Google credentials file: its JSON, or its path."
    )
    client_id: str | None = _setting("string", "The OAuth client's id.")
    client_secret: str | None = _secret("The OAuth client's secret.")
    refresh_token: str | None = _secret("The OAuth refresh token.")
    impersonate_service_account: str | None = _setting("string", "The email of a service account to act as.")
    drive_access: bool = _setting("boolean", "Ask for the Drive scope, for tables backed by Sheets.", False)  # noqa: FBT003

    filter_schemas: Sequence[str] = _setting("array", "The datasets to discover; all if empty.", (), **_NAMES)
    dataset_id: str | None = _setting("string", "One dataset to discover, added to `filter_schemas`.")
    filter_tables: Sequence[str] = _setting(
        "array", "The tables to discover, as names or shell patterns; all if empty.", (), **_NAMES
    )
    sharded_tables: Sequence[str] = _setting(
        "array",
        "Patterns of base names whose `_YYYYMMDD` tables form one stream.",
        ("ga_sessions",),
        **_NAMES,
    )
    queries: Sequence[Mapping[str, Any]] = _setting(
        "array",
        "Custom streams: `name`, `sql`, and optionally `replication_key` and `primary_keys`.",
        (),
        items=_QUERY,
    )

    default_replication_method: str | None = _setting(
        "string",
        "`LOG_BASED` or `FULL_TABLE`, in place of the method that discovery would pick.",
        enum=["LOG_BASED", "FULL_TABLE"],
    )
    replication_key_column: str | None = _setting(
        "string", "The TIMESTAMP, DATETIME or DATE column to replicate by, in each table that has it."
    )
    start_date: str | None = _setting(
        "string", "The earliest key to read when there is no bookmark, inclusive. Temporal keys only."
    )
    end_date: str | None = _setting(
        "string", "The key or shard before which reading stops, exclusive. Temporal keys only."
    )
    late_row_days: int = _setting(
        "integer",
        "How far behind the bookmark a large table is checked for changes; 0 turns every check off.",
        7,
        minimum=0,
        maximum=36500,
    )
    lookback_seconds: int = _setting(
        "integer", "A margin behind the bookmark that every run reads again.", 0, minimum=0
    )
    skip_unchanged_tables: bool | None = _setting(
        "boolean",
        "Run no job for a table whose metadata shows no change. On unless `api_endpoint` is `http://`.",
    )
    stream_options: Mapping[str, Mapping[str, Any]] | None = _setting(
        "object",
        "`custom_where_clauses` and `primary_keys`, by a stream's name or a glob.",
        additionalProperties=_STREAM_OPTIONS,
    )
    datetime_zone: str | None = _setting(
        "string", "The time zone of DATETIME columns, which are then sent as TIMESTAMPs are."
    )

    google_storage_bucket: str | None = _setting(
        "string", "Export through this bucket, a name or `gs://bucket/prefix`, and send BATCH files."
    )
    staging_dataset: str | None = _setting(
        "string",
        "A writable dataset, `name` or `project.name`, to compare views in and for very large results.",
    )
    maximum_bytes_billed: int | None = _setting(
        "integer", "Refuse any job or direct read that would bill more bytes.", minimum=1
    )
    job_labels: Mapping[str, str] | None = _setting(
        "object", "Labels to put on every job.", additionalProperties={"type": "string"}, maxProperties=62
    )

    retry_seconds: int = _setting("integer", "How long a failing request is retried.", 600, minimum=0)
    request_timeout_seconds: int = _setting(
        "integer", "How long one request may stay silent.", 300, minimum=1
    )
    api_endpoint: str | None = _setting(
        "string", "The BigQuery API's URL. `BIGQUERY_EMULATOR_HOST` if unset."
    )
    storage_read_endpoint: str | None = _setting("string", "The Storage Read API's URL.")
    gcs_endpoint: str | None = _setting("string", "Cloud Storage's URL. `STORAGE_EMULATOR_HOST` if unset.")
    token_endpoint: str | None = _setting("string", "The URL that exchanges an OAuth refresh token.")
    iam_endpoint: str | None = _setting("string", "The IAM Credentials API's URL, for impersonation.")

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """`config` must have passed `CONFIG_SCHEMA`."""
        given = {field.name: config[field.name] for field in dataclasses.fields(cls) if field.name in config}
        for name, variable in (
            ("api_endpoint", "BIGQUERY_EMULATOR_HOST"),
            ("gcs_endpoint", "STORAGE_EMULATOR_HOST"),
        ):
            if host := os.environ.get(variable):
                given.setdefault(name, host if "://" in host else f"http://{host}")
        return cls(**given)

    def __post_init__(self) -> None:
        # These names go into URLs, where anything else would not stay text.
        _require("project_id", self.project_id, _PROJECT, "a project's id, such as my-project")
        _require("billing_project", self.billing_project, _PROJECT, "a project's id, such as my-project")
        _require("location", self.location, r"[A-Za-z0-9-]+", "a location, such as EU or us-east1")
        _require(
            "impersonate_service_account", self.impersonate_service_account, r"[\w.+-]+@[\w.-]+", "an email"
        )
        _require("google_storage_bucket", self.google_storage_bucket, _BUCKET, "a name or gs://bucket/prefix")
        _require(
            "staging_dataset", self.staging_dataset, rf"({_PROJECT}\.)?{_DATASET}", "name or project.name"
        )
        for dataset in self.datasets:
            _require("filter_schemas", dataset, r"[\w-]+", "a dataset's exact name, without its project")
        for key, value in (self.job_labels or {}).items():
            form = "at most 63 lower-case letters, digits, _ or -, a key starting with a letter"
            _require("job_labels", key, rf"[^\W\d_A-Z]({_LABEL}){{0,62}}", form)
            _require("job_labels", value, rf"({_LABEL}){{0,63}}", form)
        if self.datetime_zone:
            _require_zone(self.datetime_zone)
        start, end = self.start, self.end
        if start and end and end <= start:
            raise TapError("end_date must be later than start_date.")

    @property
    def start(self) -> dt.datetime | None:
        return parse_start_date(self.start_date)

    @property
    def end(self) -> dt.datetime | None:
        return parse_start_date(self.end_date, "end_date")

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys([*self.filter_schemas, *filter(None, [self.dataset_id])]))

    @property
    def job_project(self) -> str:
        return self.billing_project or self.project_id

    @property
    def export_folder(self) -> str | None:
        """`bucket` or `bucket/prefix`. BigQuery refuses doubled slashes."""
        parts = (self.google_storage_bucket or "").removeprefix("gs://").split("/")
        return "/".join(filter(None, parts)) or None


def parse_start_date(text: str | None, setting: str = "start_date") -> dt.datetime | None:
    """Without a zone it is UTC."""
    if text is None:
        return None
    try:
        start = dt.datetime.fromisoformat(text.strip().replace(" UTC", "Z"))
    except ValueError:
        raise TapError(f"{setting} is '{text}'. Write it as 2024-01-31 or 2024-01-31T12:00:00Z.") from None
    return start if start.tzinfo else start.replace(tzinfo=dt.UTC)


def with_credentials_as_text(config: Mapping[str, Any]) -> dict[str, Any]:
    """The key may be given as an object, but the SDK and Meltano cannot type a setting as either."""
    key = config.get("google_application_credentials")
    as_text = (
        {"google_application_credentials": json.dumps(key, default=str)} if isinstance(key, dict) else {}
    )
    return {**config, **as_text}


def _require_zone(name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise TapError(
            f"datetime_zone has '{name[:80]}', but takes a zone such as UTC or Europe/Oslo."
        ) from None


def _require(name: str, value: str | None, pattern: str, form: str) -> None:
    if value is not None and not re.fullmatch(pattern, value):
        raise TapError(f"{name} has '{value[:80]}', but takes {form}.")


SOURCE_SETTINGS: dict[str, Any] = {field.name: dict(field.metadata) for field in dataclasses.fields(Settings)}
CONFIG_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": SOURCE_SETTINGS | OUTPUT_SETTINGS,
    "required": ["project_id"],
}
