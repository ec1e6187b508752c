"""Brings Arrow's many types to the few that the output takes, without changing a value."""

import decimal

import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery import arrays
from tap_bigquery.files import types
from tap_bigquery.output import spelling

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # 0001-01-01 and 9999-12-31
_DAY_MICROSECONDS = 86_400_000_000
_USUAL = {kind.id for kind in (pa.string(), pa.int64(), pa.float64(), pa.bool_())}


def output_field(field: pa.Field) -> pa.Field:
    name, data_type = field.name, field.type
    if isinstance(data_type, pa.UuidType):
        return types.described(name, pa.string(), format="uuid")
    if isinstance(data_type, pa.BaseExtensionType):
        return output_field(pa.field(name, data_type.storage_type))
    if pa.types.is_dictionary(data_type):
        return output_field(pa.field(name, data_type.value_type))
    if pa.types.is_map(data_type):
        return types.object_field(name)
    if pa.types.is_struct(data_type):
        return pa.field(name, pa.struct([output_field(child) for child in data_type]))
    if pa.types.is_nested(data_type):
        return pa.field(name, pa.list_(output_field(data_type.value_field.with_name("item"))))
    if pa.types.is_duration(data_type):
        return types.described(name, pa.string(), format="duration")
    if _has_nanoseconds(data_type):
        return types.described(
            name, pa.string(), format="time" if pa.types.is_time(data_type) else "date-time"
        )
    return pa.field(name, _output_scalar(data_type))


def to_output(array: pa.Array) -> pa.Array:
    """`array` in the type of its `output_field`."""
    data_type = array.type
    if data_type.id in _USUAL:
        array.validate(full=True)  # Parquet's reader does not check that text is UTF-8
        return array
    if isinstance(data_type, pa.UuidType):
        return pa.array([value and str(value) for value in array.to_pylist()], pa.string())
    if isinstance(data_type, pa.BaseExtensionType):
        return to_output(array.storage)
    if pa.types.is_dictionary(data_type):
        return to_output(array.dictionary_decode())
    if pa.types.is_map(data_type):
        return _map_as_json(array)
    if pa.types.is_struct(data_type):
        return arrays.struct_like(array, [to_output(child) for child in array.flatten()], data_type.names)
    if pa.types.is_nested(data_type):
        return arrays.list_like(array, to_output(array.flatten()))
    if pa.types.is_duration(data_type):
        return _duration_text(array)
    if _has_nanoseconds(data_type):
        return _nanosecond_text(array)
    plain = array.cast(_output_scalar(data_type))
    if pa.types.is_date(data_type) or pa.types.is_timestamp(data_type):
        _check_years(plain)
    return to_output(plain) if pa.types.is_string(plain.type) else plain


def _has_nanoseconds(data_type: pa.DataType) -> bool:
    """The output's own times stop at microseconds, so these travel as text."""
    return getattr(data_type, "unit", None) == "ns"


def _output_scalar(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(data_type):
        return pa.timestamp("us", "UTC" if data_type.tz else None)
    if pa.types.is_decimal(data_type):
        return types.decimal_type(data_type.precision, data_type.scale)
    if data_type in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.string()
    families = [
        (pa.types.is_uint64, pa.uint64()),
        (pa.types.is_integer, pa.int64()),
        (pa.types.is_floating, pa.float64()),
        (pa.types.is_boolean, pa.bool_()),
        (pa.types.is_date, pa.date32()),
        (pa.types.is_time, pa.time64("us")),
        (pa.types.is_null, pa.null()),
    ]
    return next((output for matches, output in families if matches(data_type)), pa.binary())


def _map_as_json(array: pa.MapArray) -> pa.Array:
    pairs = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    keys, values = (types.to_json(to_output(part)).storage for part in pairs.flatten().flatten())
    members = pc.binary_join_element_wise(types.as_json_strings(keys), values.fill_null("null"), ":")
    joined = pc.binary_join(arrays.list_like(pairs, members), ",")
    return types.from_json_text(pc.binary_join_element_wise("{", joined, "}", ""))


def _duration_text(array: pa.Array) -> pa.Array:
    exponent = {"s": 0, "ms": -3, "us": -6, "ns": -9}[array.type.unit]

    def spell(count: int) -> str:
        return f"{'-' * (count < 0)}PT{decimal.Decimal(abs(count)).scaleb(exponent).normalize():f}S"

    return pa.array(
        [None if n is None else spell(n) for n in array.cast(pa.int64()).to_pylist()], pa.string()
    )


def _nanosecond_text(array: pa.Array) -> pa.Array:
    """Spelled like any other time, with three more digits where they are not zero."""
    if not (array.view(pa.int64()).fill_null(0).to_numpy() % 1000).any():
        return spelling.temporal_as_text(array.cast(_output_scalar(array.type))).cast(pa.string())
    if pa.types.is_time(array.type):
        return pc.replace_substring_regex(array.cast(pa.string()), r"(\.000000)?000$", "")
    text = pc.binary_replace_slice(array.view(pa.timestamp("ns")).cast(pa.string()), 10, 11, "T")
    text = pc.if_else(pc.ends_with(text, "000"), pc.binary_replace_slice(text, 26, 29, ""), text)
    return pc.binary_join_element_wise(text, "+00:00" if array.type.tz else "", "")


def _check_years(array: pa.Array) -> None:
    integers, per_day = (pa.int32(), 1) if pa.types.is_date(array.type) else (pa.int64(), _DAY_MICROSECONDS)
    extremes = pc.min_max(array.view(integers)).as_py().values()
    if not all(_FIRST_DAY <= (value or 0) // per_day <= _LAST_DAY for value in extremes):
        raise ValueError("a date is outside the years 1 to 9999")
