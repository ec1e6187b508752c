"""The file tap's settings, declared once. A test holds docs/files.md to them."""

import dataclasses
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tap_bigquery.config.settings import OUTPUT_SETTINGS, SOURCE_SETTINGS, parse_start_date
from tap_bigquery.errors import TapError

GOOGLE_SETTINGS = (
    "billing_project",
    "auth_type",
    "google_application_credentials",
    "client_id",
    "client_secret",
    "refresh_token",
    "impersonate_service_account",
    "request_timeout_seconds",
    "gcs_endpoint",
    "token_endpoint",
    "iam_endpoint",
)


def _setting(kind: str, description: str, *, default: Any = None, **keywords: Any) -> Any:
    schema = {"type": [kind, "null"], "description": description, **keywords}
    if default is not None:
        schema["default"] = default
    return dataclasses.field(default=default, metadata=schema, repr="secret" not in keywords)


def _choice(description: str, default: str, *others: str) -> Any:
    return _setting("string", description, default=default, enum=[default, *others])


@dataclass(frozen=True, kw_only=True)
class FileSettings:
    stream_name: str = _setting("string", "The name of the stream.", default="file")
    protocol: str = _setting("string", "Where the files are.", enum=["file", "s3", "gcs"])
    file_path: str = _setting("string", "A folder, `bucket/folder` or one file. Subfolders are read too.")
    file_regex: str | None = _setting("string", "Read only the files whose full path matches from its start.")
    file_type: str = _choice("How every file is read.", "delimited", "jsonl", "avro", "parquet")
    fail_when_no_files_found: bool = _setting("boolean", "Fail if no file matches.", default=True)
    compression: str = _choice(
        "How files are unpacked; `detect` goes by extension.",
        *("detect", "none", "zip", "bz2", "gzip", "lzma", "xz"),
    )
    encoding: str = _setting("string", "The encoding of delimited and JSON Lines files.", default="utf-8")
    additional_info: bool = _setting(
        "boolean", "Add the `_sdc_` columns, which incremental replication needs.", default=True
    )
    start_date: str | None = _setting("string", "Skip files modified before this time.")

    delimited_error_handling: str = _choice("What a bad row does.", "fail", "ignore")
    delimited_delimiter: str = _setting("string", "One character, or `detect`.", default="detect")
    delimited_quote_character: str = _setting("string", "One character, or `none`.", default='"')
    delimited_escape_character: str | None = _setting(
        "string", "One character that makes the next plain text."
    )
    delimited_header_skip: int = _setting("integer", "Lines to skip above the header.", default=0, minimum=0)
    delimited_footer_skip: int = _setting("integer", "Lines to skip at the end.", default=0, minimum=0)
    delimited_override_headers: Sequence[str] | None = _setting(
        "array", "Column names, for files without a header.", items={"type": "string", "minLength": 1}
    )

    jsonl_error_handling: str = _choice("What a bad line does.", "fail", "ignore")
    jsonl_sampling_strategy: str = _choice("Which rows of each file give the keys.", "all", "first")
    jsonl_type_coercion_strategy: str = _choice("How JSON values are typed.", "any", "string", "envelope")
    avro_type_coercion_strategy: str = _choice("How Avro values are typed.", "convert", "envelope")
    parquet_type_coercion_strategy: str = _choice("How Parquet values are typed.", "convert", "envelope")

    s3_anonymous_connection: bool = _setting("boolean", "Reach S3 without credentials.", default=False)
    AWS_ACCESS_KEY_ID: str | None = _setting("string", "The S3 access key.", secret=True, writeOnly=True)
    AWS_SECRET_ACCESS_KEY: str | None = _setting("string", "Its secret.", secret=True, writeOnly=True)
    caching_strategy: str = _choice("How long a remote file is kept on disk.", "once", "none", "persistent")

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """`config` must have passed `CONFIG_SCHEMA`."""
        return cls(
            **{field.name: config[field.name] for field in dataclasses.fields(cls) if field.name in config}
        )

    def __post_init__(self) -> None:
        parse_start_date(self.start_date)
        try:
            re.compile(self.file_regex or "")
        except re.error as error:
            raise TapError(
                rf"file_regex is not a regular expression: {error}. An example: .*\.csv$"
            ) from None
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise TapError(
                f"encoding is '{self.encoding}', but takes a name such as utf-8, utf-16 or cp1252."
            ) from None
        for name, word in (("delimited_delimiter", "detect"), ("delimited_quote_character", "none")):
            value = getattr(self, name)
            if value != word and (len(value) != 1 or value in "\r\n"):
                raise TapError(f"{name} is {value!r}, but takes '{word}' or one character, not a line break.")
        escape = self.delimited_escape_character
        if escape is not None and (len(escape) != 1 or escape in "\r\n"):
            raise TapError(f"delimited_escape_character is {escape!r}, but takes one character, such as \\.")
        if len({self.delimited_delimiter, self.delimited_quote_character, escape}) < 3:
            raise TapError(
                "delimited_delimiter, delimited_quote_character and delimited_escape_character must differ."
            )
        headers = self.delimited_override_headers or ()
        if len(set(headers)) < len(headers):
            raise TapError("delimited_override_headers names a column twice. Give each its own name.")


def with_other_spellings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Existing configs have 1 for true, false for 0, and a tab that YAML's single quotes left escaped."""
    result = dict(config)
    for name, schema in FILE_SETTINGS.items():
        value = config.get(name)
        if "boolean" in schema["type"] and value in (0, 1):
            result[name] = bool(value)
        elif "integer" in schema["type"] and value is False:
            result[name] = 0
    if config.get("delimited_delimiter") == r"\t":
        result["delimited_delimiter"] = "\t"
    return result


FILE_SETTINGS: dict[str, Any] = {
    field.name: dict(field.metadata) for field in dataclasses.fields(FileSettings)
}
CONFIG_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": FILE_SETTINGS | {name: SOURCE_SETTINGS[name] for name in GOOGLE_SETTINGS} | OUTPUT_SETTINGS,
    "required": ["protocol", "file_path"],
}
