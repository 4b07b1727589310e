"""The order in time of a column of periods."""

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.keys import Keys
from oblong.core.rows.labels import Labels, WholeNumbers

# Labels spell dates and times one way, and these are its forms.
_DATE_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%:z")
_PART_OF_YEAR = r"^(\d{4})[-/ ]?[A-Za-z]?(\d{1,3})$"  # 2020-03, 2020Q1, 2020m3 and 2020-W09.
_WEEK = r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$"  # How pandas writes a weekly period.


def period_ids(periods: Keys) -> Array:
    """An int64 for each row that rises with its period, and means the same in every block."""
    [labels] = periods.parts
    if isinstance(labels, WholeNumbers):
        return _in_order(labels.values)
    return _of_names(labels)[labels.codes]


def _in_order(numbers: Array) -> Array:
    """The bits of each double, with the negative ones turned to rise too."""
    bits = (numbers + 0.0).view(np.int64)
    return np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits)


def _of_names(labels: Labels) -> Array:
    names = labels.names.str.replace(_WEEK, "$1")
    numbers = names.cast(pl.Float64, strict=False)
    year, part = (names.str.extract(_PART_OF_YEAR, k).cast(pl.Float64) for k in (1, 2))
    numbers = numbers.fill_null(year * 1000 + part)
    for form in _DATE_FORMATS:
        if numbers.has_nulls():
            moments = names.str.to_datetime(form, time_unit="us", strict=False)
            numbers = numbers.fill_null(moments.dt.epoch("us").cast(pl.Float64))
    unread = numbers.is_null().to_numpy()[labels.codes]
    if unread.any():
        raise InputError(
            f"The period {labels.names[int(labels.codes[unread.argmax()])]!r} has no clear place "
            "in time. Give numbers, dates such as 2020-03-31, or labels such as 2020-03 or 2020Q1."
        )
    return _in_order(numbers.fill_null(0.0).to_numpy())
