"""The form of a catalog entry, as far as the tap or the SDK reads it."""

import decimal
from typing import Annotated, Any

import msgspec

_Names = list[str] | None


class _Schema(msgspec.Struct, rename="camel", gc=False):
    type: str | list[str] = []
    format: str = ""
    content_encoding: str = ""
    max_length: int = 0
    minimum: Any = 0
    maximum: Any = 0
    required: list[str] = []
    properties: dict[str, "_Schema"] = {}
    pattern_properties: dict[str, "_Schema"] = {}
    items: "_Schema" = None  # type: ignore[assignment]
    any_of: list["_Schema"] = []
    one_of: list["_Schema"] = []
    all_of: list["_Schema"] = []

    def __post_init__(self) -> None:
        if not all(
            isinstance(bound, int | float | decimal.Decimal) for bound in (self.minimum, self.maximum)
        ):
            raise TypeError("minimum and maximum must be numbers")


class _Metadata(msgspec.Struct, rename="kebab", gc=False):
    inclusion: str | None = None
    schema_name: str | None = None
    replication_method: str | None = None
    forced_replication_method: str | None = None
    replication_key: str | None = None
    valid_replication_keys: _Names = None
    key_properties: _Names = None
    table_key_properties: _Names = None
    view_key_properties: _Names = None


class _Item(msgspec.Struct, gc=False):
    breadcrumb: list[str]
    metadata: _Metadata


class _Entry(msgspec.Struct, gc=False):
    tap_stream_id: Annotated[str, msgspec.Meta(min_length=1)]
    table_name: str | None = None
    replication_method: str | None = None
    replication_key: str | None = None
    key_properties: _Names = None
    table_key_properties: _Names = None
    schema: _Schema = None  # type: ignore[assignment]
    metadata: list[_Item] = []


def check_form(entry: Any) -> None:
    """Raises `msgspec.ValidationError`, which says where the fault is."""
    msgspec.convert(entry, _Entry)
