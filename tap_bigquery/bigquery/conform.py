"""Brings what Storage Read, REST and Parquet exports deliver to the types of `types.py`."""

import decimal
import operator
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery import arrays
from tap_bigquery.bigquery.types import bigquery_type
from tap_bigquery.errors import TapError

_INTERVAL_TEXT = re.compile(r"([+-]?)(\d+)-(\d+) ([+-]?\d+) ([+-]?)(\d+):(\d+):(\d+)(?:\.(\d+))?")
_MONTH_DAY_NANO = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])
_EXACT = decimal.Context(prec=80)


def conform(batch: pa.RecordBatch, fields: pa.Schema, *, pad: bool = False) -> pa.RecordBatch:
    """Keep only `fields`, at every depth, under their names. As in BigQuery, the case of a name is ignored.

    With `pad`, the batch has been through here before, and a field that it lacks is null.
    """
    columns = _children(
        dict(zip(batch.schema.names, batch.columns, strict=True)), fields, batch.num_rows, pad
    )
    return pa.record_batch(columns, fields.names)


def _children(delivered: dict[str, pa.Array], fields: pa.Schema, rows: int, pad: bool) -> list[pa.Array]:  # noqa: FBT001
    by_any_case = {name.casefold(): array for name, array in delivered.items()}
    children = []
    for field in fields:
        array = by_any_case.get(field.name.casefold())
        if array is None:
            if not pad:
                raise _changed(field, "nothing")
            array = _conform(pa.nulls(rows, field.type), field, field.type, pad)
        elif not pad or array.type != field.type:
            array = _conform(array, field, field.type, pad)
        children.append(array)
    return children


def _conform(array: pa.Array, field: pa.Field, wanted: pa.DataType, pad: bool) -> pa.Array:  # noqa: FBT001
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    delivered = array.type
    # Most columns of most batches are right as they are.
    if delivered == wanted and not delivered.num_fields and (pad or bigquery_type(field) != "INTERVAL"):
        return array
    if pa.types.is_list(wanted) and (pa.types.is_list(delivered) or pa.types.is_large_list(delivered)):
        items = _conform(inner := arrays.items(array), field, wanted.value_type, pad)
        is_right = items is inner and not array.null_count and delivered == wanted
        return array if is_right else arrays.list_like(array, items, keep_nulls=False)
    if pa.types.is_struct(wanted) and pa.types.is_struct(delivered):
        names = ("start", "end") if not pad and bigquery_type(field) == "RANGE" else delivered.names
        own = [array.field(index) for index in range(len(names))]
        children = _children(dict(zip(names, own, strict=True)), wanted, len(array), pad)
        is_right = delivered == wanted and all(map(operator.is_, children, own))
        return array if is_right else arrays.struct_like(array, children, wanted.names)
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    return _durations(array, field) if bigquery_type(field) == "INTERVAL" else _cast(array, field, wanted)


def _cast(array: pa.Array, field: pa.Field, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_string(array.type) and pa.types.is_decimal(wanted):
        return decimals_from_text(array, wanted)
    families = (pa.types.is_decimal, pa.types.is_timestamp, pa.types.is_time, pa.types.is_signed_integer)
    widened = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
    if widened.get(array.type) == wanted or any(family(array.type) and family(wanted) for family in families):
        return array.cast(wanted)
    raise _changed(field, array.type)


def decimals_from_text(texts: pa.StringArray, wanted: pa.DataType) -> pa.Array:
    try:
        return texts.cast(wanted)
    except pa.ArrowInvalid:
        # The largest BIGNUMERICs have 77 digits. They fit the 256 bits, but Arrow parses only 76.
        unscaled = (
            int(decimal.Decimal(text or 0).scaleb(wanted.scale, _EXACT)) for text in texts.to_pylist()
        )
        data = b"".join(number.to_bytes(wanted.byte_width, "little", signed=True) for number in unscaled)
        return pc.if_else(
            texts.is_valid(), pa.Array.from_buffers(wanted, len(texts), [None, pa.py_buffer(data)]), None
        )


def _durations(array: pa.Array, field: pa.Field) -> pa.StringArray:
    """From Storage Read's own type, REST's text, or the struct that an export makes."""
    if array.type == pa.month_day_nano_interval():
        parts = arrays.numbers(array, _MONTH_DAY_NANO).tolist()
    elif pa.types.is_string(array.type):
        parts = [_parse_interval(text) for text in array.fill_null("0-0 0 0:0:0").to_pylist()]
    elif pa.types.is_struct(array.type):
        columns = (child.cast(pa.int64()).fill_null(0).to_pylist() for child in array.flatten())
        parts = [
            (months, days, (s * 10**6 + us) * 1000) for months, days, s, us in zip(*columns, strict=True)
        ]
    else:
        raise _changed(field, array.type)
    return pa.array(
        [_iso_duration(*part) for part in parts],
        pa.string(),
        mask=array.is_null().to_numpy(zero_copy_only=False),
    )


def _parse_interval(text: str) -> tuple[int, int, int]:
    """`[sign]Y-M [sign]D [sign]H:M:S[.F]` as months, days and nanoseconds."""
    if not (match := _INTERVAL_TEXT.fullmatch(text)):
        raise TapError(f"BigQuery sent an INTERVAL in an unknown form: {text!r:.80}.")
    date_sign, years, months, days, time_sign, hours, minutes, seconds, fraction = match.groups("")
    nanoseconds = ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 10**9 + int(
        fraction.ljust(9, "0")[:9]
    )
    return int(f"{date_sign}{int(years) * 12 + int(months)}"), int(days), int(f"{time_sign}{nanoseconds}")


def _iso_duration(months: int, days: int, nanoseconds: int) -> str:
    """The three parts have signs of their own, so each number carries one, as in BigQuery's JSON."""
    date_sign, time_sign = "-" * (months < 0), "-" * (nanoseconds < 0)
    years, months = divmod(abs(months), 12)
    minutes, nanoseconds = divmod(abs(nanoseconds), 60 * 10**9)
    hours, minutes = divmod(minutes, 60)
    seconds = f"{nanoseconds // 10**9}.{nanoseconds % 10**9:09}".rstrip("0").rstrip(".") if nanoseconds else 0
    date = "".join(f"{date_sign}{count}{unit}" for count, unit in ((years, "Y"), (months, "M")) if count)
    time = "".join(
        f"{time_sign}{count}{unit}" for count, unit in ((hours, "H"), (minutes, "M"), (seconds, "S")) if count
    )
    date += f"{days}D" if days else ""
    return f"P{date}T{time}" if time else f"P{date or 'T0S'}"


def _changed(field: pa.Field, delivered: object) -> TapError:
    return TapError(
        f"BigQuery sent {delivered} for '{field.name}', a {bigquery_type(field)}. "
        "If the table was altered during the run, run again."
    )
