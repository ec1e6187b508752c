"""The text of numbers, dates and times, for arrays without nulls. docs/types.md has the spellings."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tap_bigquery import arrays
from tap_bigquery.output.encoding import text
from tap_bigquery.output.encoding.text import Piece, Values

Numbers = npt.NDArray[Any]

# Up to this many values, a call into Arrow costs more than it saves.
_FEW = 2000


def _words(texts: Iterable[str], size: int = 8) -> Numbers:
    """Texts as integers, which NumPy looks up and overlays far faster than Arrow formats a time."""
    return np.array([each.encode() for each in texts], f"S{size}").view(f"<u{size}")


# A timestamp is four words: `2024-01-`, `31T23:59`, `:59.1234` and `56`. A zero byte leaves room.
_TIMESTAMP = np.dtype([("month", "<u8"), ("minute", "<u8"), ("second", "<u8"), ("rest", "<u2")])
_MINUTES = _words(f"\0\0T{minute // 60:02}:{minute % 60:02}" for minute in range(24 * 60))
_SECONDS = _words(f":{second:02}." for second in range(60))
_FOUR_DIGITS = _words(f"\0\0\0\0{number:04}" for number in range(10_000))
_TWO_DIGITS = _words((f"{number:02}" for number in range(100)), size=2)


def number(values: Numbers) -> Piece:
    """Integers and finite floats. A float always has a point or an exponent."""
    if values.dtype == np.int64 and len(values) > _FEW and (narrow := _narrow(values)):
        span, pick = narrow
        if len(span) <= text.MOST_OPTIONS // 2:  # so few merge with the names on either side
            return text.Choice(list(map(str, span.tolist())), pick)
        return _formatted(span, pick, pa.int64())
    return _cut_at_commas(_listed(values))


def number_runs(values: Numbers, ends: arrays.Indices) -> Values:
    """For each run of values, those values with commas between. `ends` ascend, up to the number of values."""
    return _cut_at_commas(_listed(values), ends[:-1] - 1)


def _listed(values: Numbers) -> bytes:
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)


def _cut_at_commas(listed: bytes, which: arrays.Indices | slice = slice(None)) -> Values:
    commas = (np.frombuffer(listed, np.uint8) == ord(",")).nonzero()[0][which]
    bounds = np.concatenate([[0], commas, [len(listed) - 1]], dtype=np.int32)
    return text.spans(listed, bounds[:-1] + 1, bounds[1:])


def temporal(array: pa.Array) -> list[Piece]:
    if pa.types.is_date(array.type):
        return [_dates(arrays.numbers(array, np.int32))]
    if pa.types.is_time(array.type):
        return [Values(pc.replace_substring(array.cast(pa.string()), ".000000", ""))]
    return [
        Values(_timestamps(arrays.numbers(array, np.int64))),
        text.fixed("+00:00" if array.type.tz else ""),
    ]


def _narrow(values: Numbers) -> tuple[Numbers, arrays.Indices] | None:
    """Days and counts seldom span as many values as a batch has rows. Then: the span, and each row's place in it."""
    first, last = int(values.min()), int(values.max())
    if last - first >= len(values) // 2:
        return None
    return np.arange(last - first + 1, dtype=values.dtype) + first, (values - first).astype(
        np.int32, copy=False
    )


def _formatted(values: Numbers, pick: arrays.Indices | None, data_type: pa.DataType) -> Values:
    return Values(arrays.from_numbers(values, data_type).cast(pa.string()), pick)


def _dates(days: Numbers) -> Values:
    values, pick = _narrow(days) or (days, None)
    return _formatted(values, pick, pa.date32())


def _timestamps(microseconds: Numbers) -> pa.StringArray:
    minutes, within_minute = _divide(microseconds, 60 * 10**6)
    days, minute = _divide(minutes, 24 * 60)
    second, fraction = _divide(within_minute.astype(np.uint32), 10**6)
    first_four, last_two = _divide(fraction, 100)
    dates = _dates(days.astype(np.int32))
    date_words = np.frombuffer(arrays.contents(dates.array), [("month", "<u8"), ("day", "<u2")])
    month, day = date_words["month"], date_words["day"]
    out = np.empty(len(microseconds), _TIMESTAMP)
    out["month"] = month if dates.pick is None else month.take(dates.pick)
    out["minute"] = (day if dates.pick is None else day.take(dates.pick)) | _MINUTES.take(minute)
    out["second"] = _SECONDS.take(second) | _FOUR_DIGITS.take(first_four)
    out["rest"] = _TWO_DIGITS.take(last_two)
    return arrays.strings(np.arange(0, out.nbytes + 1, out.itemsize, dtype=np.int32), out.view(np.uint8))


def _divide(values: Numbers, divisor: int) -> tuple[Numbers, Numbers]:
    """Several times faster than `np.divmod`."""
    quotient = values // divisor
    remainder = quotient * divisor
    return quotient, np.subtract(values, remainder, out=remainder)


def decimal(array: pa.Array) -> list[Piece]:
    """Exact digits, with a point and no exponent."""
    unscaled, scale = _as_int64(array), array.type.scale
    if unscaled is not None and scale <= 18:
        largest = max(int(unscaled.max()), -int(unscaled.min()))
        while largest >= 10**15 and scale >= 3 and not (parts := _divide(unscaled, 1000))[1].any():
            unscaled, scale, largest = parts[0], scale - 3, largest // 1000
        # Fifteen digits survive the trip through a float, whose shortest text is then those very digits.
        if largest < 10**15:
            listed = _listed(unscaled / 10**scale)
            if b"e" not in listed:
                return [_cut_at_commas(listed)]
    return list(decimal_digits(array))


def decimal_digits(array: pa.Array) -> tuple[Piece, Values, Piece]:
    """The sign, the digits without trailing zeros, and `.0` for whole numbers.

    Arrow's own cast uses exponents, so the point is put into the unscaled integer instead.
    """
    scale = array.type.scale
    if (unscaled := _as_int64(array)) is not None:
        magnitude = pa.array(np.abs(unscaled).view(np.uint64))
    else:
        magnitude = pc.abs(
            array.view(pa.decimal128(38, 0) if array.type.byte_width == 16 else pa.decimal256(76, 0))
        )
    digits = magnitude.cast(pa.string())
    whole = np.ones(len(array), np.bool_)
    if scale:
        digits = pc.binary_replace_slice(pc.ascii_lpad(digits, scale + 1, "0"), -scale, -scale, ".")
        digits = pc.ascii_rtrim(digits, "0")
        lengths = np.diff(arrays.offsets(digits))
        digits = pc.ascii_rtrim(digits, ".")
        whole = np.diff(arrays.offsets(digits)) != lengths
    return text.only_where(_limbs(array)[:, -1] < 0, "-"), Values(digits), text.only_where(whole, ".0")


def _limbs(array: pa.Array) -> Numbers:
    """Each decimal's 64-bit parts, lowest first."""
    return arrays.numbers(array, (np.int64, (array.type.byte_width // 8,)))


def _as_int64(array: pa.Array) -> Numbers | None:
    lowest, *higher = _limbs(array).T
    sign = lowest >> 63
    return lowest.copy() if all((limb == sign).all() for limb in higher) else None
