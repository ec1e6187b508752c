"""Turns times without an offset into instants, for `datetime_zone`."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from tap_bigquery import arrays

_EPOCH, _TICK = dt.datetime(1970, 1, 1), dt.timedelta(microseconds=1)  # noqa: DTZ001
_FIRST, _LAST = ((end - _EPOCH) // _TICK for end in (dt.datetime.min, dt.datetime.max))  # noqa: DTZ901
_DAY = 86_400 * 10**6


def lacks_zone(data_type: pa.DataType) -> bool:
    return pa.types.is_timestamp(data_type) and data_type.tz is None


def as_instants(array: pa.Array, zone: ZoneInfo) -> pa.Array:
    """A time that a clock change skips or repeats takes the offset from before the change.

    Arrow's own function would move every skipped time onto the change, and knows no summer time after 2037.
    """
    if not lacks_zone(array.type):
        return array

    def offsets(times: list[int]) -> list[int]:
        return [(zone.utcoffset(_EPOCH + time * _TICK) or dt.timedelta()) // _TICK for time in times]

    local = array.cast(pa.int64()).fill_null(0).to_numpy()
    days, day_of = np.unique(local // _DAY * _DAY, return_inverse=True)
    morning, night = (np.array(offsets((days + time).tolist()), np.int64) for time in (0, _DAY - 1))
    offset, on_change = morning[day_of], (morning != night)[day_of]
    offset[on_change] = offsets(local[on_change].tolist())
    # 0001-01-01 and 9999-12-31 often stand for "always", and must stay within a TIMESTAMP's range.
    instants = np.clip(local - offset, _FIRST, _LAST)
    mask = ~arrays.bits(array, 0) if array.null_count else None
    return pa.array(instants, pa.timestamp("us", "UTC"), mask=mask)
