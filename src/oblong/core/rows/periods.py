"""The order in time of periods, which may be spelt in one column or in several."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.keys import Keys
from oblong.core.rows.labels import Labels, WholeNumbers

# Labels spell dates and times one way, and these are its forms.
_DATE_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%:z")
_PART_OF_YEAR = r"^(\d{4})[-/:_ ]?[A-Za-z]?(\d{1,3})$"  # 2020-03, 2020Q1, 2020m3 and 2020-W09.
_WEEK = r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$"  # How pandas writes a weekly period.
_LETTERED = r"^[QqMmWwHh](\d{1,2})$"  # Q1, in a column beside the year's.
_PART_FIRST = r"^([QqHh]\d)[-/:_ ]?(\d{4})$"  # Q1 2020.
_DOTTED = r"^(\d{2,4})\.([1-9]\d?)$"
# Codes often start like the years of other centuries, so those need a month, quarter or week.
_DATED = re.compile(r"(19|20)\d\d($|[-/QqMm])|(1[5-8]|21)\d\d[-/QqMm]W?\d\d?($|\D)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEARS = (1500, 2200)
_NAME_OF_TIME = re.compile(
    r"(^|[^a-z])(t|yr|qtr|(year|quarter|month|week|day|hour|date|time|period|wave|season)s?)"
    r"($|[^a-z])"
)


def period_ranks(periods: Keys) -> Array:
    """Each row's place among the distinct periods, from 0. Give it all the periods at once.

    Several columns sort as year and month do: by the first, unless another holds years.
    """
    columns = [period_numbers(labels) for labels in periods.parts]
    columns.sort(key=lambda numbers: not are_years(numbers))
    columns += [found for found in map(_nanoseconds, periods.parts) if found.any()]
    if len(columns) == 1:
        return np.unique(columns[0], return_inverse=True)[1]
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _nanoseconds(labels: Labels) -> Array:
    """What a moment has beyond the microseconds that ``period_numbers`` counts."""
    if isinstance(labels, WholeNumbers):
        return np.zeros(0)
    digits = labels.names.str.extract(r":\d\d\.\d{6}(\d{3})").cast(pl.Int64)
    return digits.fill_null(0).to_numpy()[labels.codes]


def ranks_if_ordered(parts: Sequence[Labels]) -> Array | None:
    """The same, or None for labels with no order in time."""
    try:
        return period_ranks(Keys.of(parts))
    except InputError:
        return None


@lru_cache(maxsize=4096)
def is_name_of_time(name: str) -> bool:
    return bool(_NAME_OF_TIME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def looks_like_periods(name: str, labels: Labels) -> bool:
    """Whether a column that was not named as the time has the name or the labels of one."""
    if is_name_of_time(name):
        return True
    if isinstance(labels, WholeNumbers):
        return are_years(labels.values)
    return are_dated(labels.names_at(slice(3)))


def are_dated(labels: Iterable[str]) -> bool:
    return all(map(_DATED.match, labels))


def are_years(numbers: Array) -> bool:
    return bool(_YEARS[0] <= numbers.min() and numbers.max() <= _YEARS[1])


def period_numbers(labels: Labels) -> Array:
    """A number for each row that rises with its period."""
    if isinstance(labels, WholeNumbers):
        return labels.values
    for first in labels.names_at(slice(1)):  # Plain words are spared the slow parsers below.
        if not re.search(r"\d", first) and not first.lower().startswith(_MONTHS):
            raise _no_place(first)
    used, codes = np.unique(labels.codes, return_inverse=True)
    given = labels.names.gather(used)
    if (counted := _counted_within_years(given)) is not None:
        return counted[codes]
    names = given.str.replace(_WEEK, "$1").str.replace(_LETTERED, "$1")
    names = names.str.replace(_PART_FIRST, "${2}${1}")
    numbers = names.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        year, part = (names.str.extract(_PART_OF_YEAR, k).cast(pl.Float64) for k in (1, 2))
        numbers = numbers.fill_null(year * 1000 + part)
    for form in _DATE_FORMATS:
        if numbers.has_nulls():
            moments = names.str.to_datetime(form, time_unit="us", strict=False)
            numbers = numbers.fill_null(moments.dt.epoch("us").cast(pl.Float64))
    if numbers.has_nulls():
        numbers = numbers.fill_null(_named_months(names))
    if numbers.has_nulls():
        raise _no_place(given.filter(numbers.is_null())[0])
    return numbers.to_numpy()[codes]


def _no_place(label: str) -> InputError:
    return InputError(
        f"The period {label!r} has no clear place in time. Give numbers, dates such as "
        "2020-03-31, or labels such as 2020-03 or 2020Q1."
    )


def _named_months(names: pl.Series) -> pl.Series:
    """Of labels such as "March", "Mar 2020" and "2020-Mar"; null for any other."""
    rest = names.str.replace(r"[-/ ]?\d{4}[-/ ]?", "").str.to_lowercase()
    month = rest.str.extract(r"^([a-z]{3})[a-z]*\.?$").replace_strict(
        _MONTHS, range(1, 13), default=None, return_dtype=pl.Float64
    )
    return names.str.extract(r"(\d{4})").cast(pl.Float64).fill_null(0.0) * 1000 + month


def _counted_within_years(names: pl.Series) -> Array | None:
    """Read 2010.1 to 2010.12 as months, or to 2010.52 as weeks. None for decimals, like 2010.25."""
    year, part = (names.str.extract(_DOTTED, k).cast(pl.Int64) for k in (1, 2))
    if part.has_nulls():
        return None
    parts = set(part.unique())
    if max(parts) > max(len(_MONTHS), 2 * len(parts)):
        return None
    if {1, 11} <= parts and 10 not in parts:
        raise InputError(
            "These periods count within the year, as 2010.1 to 2010.12 do, but were held as "
            "numbers, so 2010.10 has become 2010.1. Give them as text, or in two columns."
        )
    return (year * 1000 + part).to_numpy()
