"""How far apart periods lie. One step is the longest on whose multiples all of them fall."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.records import Array, Record
from oblong.core.rows.keys import Keys
from oblong.core.rows.labels import Labels
from oblong.core.rows.periods import are_years, period_numbers

# Months held as single-precision years, such as 1949.0834, miss by a seventh of this share.
_OFF_STEP = 0.01
_MONTHS_IN = {"half-year": 6, "quarter": 3, "month": 1}
_LETTERS = {"h": "half-year", "q": "quarter", "m": "month", "w": "week"}
# Whole numbers that spell a year and a part of it: what the year is multiplied by, and the parts.
_PACKED = {"quarter": (10, 4), "month": (100, 12), "date": (10_000, 1231)}


@dataclass(frozen=True)
class Calendar(Record):
    """Periods are counted in a ``unit``, and a lag goes back ``step`` of those.

    ``part`` is what follows the year in a period such as 2020Q1 or 202003.
    """

    unit: str = "number"
    step: float = 1.0
    part: str = ""

    @classmethod
    def of(cls, periods: Keys, name: str) -> "Calendar":
        """From all the distinct periods."""
        part = _find_part(periods)
        moments = _moments(periods, part, name)
        calendar = cls("number" if moments is None else _find_unit(moments), part=part)
        return replace(calendar, step=_find_step(calendar.times(periods, name), name))

    def times(self, periods: Keys, name: str) -> Array:
        moments = _moments(periods, self.part, name)
        if (moments is None) != (self.unit == "number"):
            kind = "numbers" if self.unit == "number" else "dates"
            raise InputError(f"The periods in {name} were {kind} in the fit, and must be here too.")
        if moments is None:
            return period_numbers(periods.parts[0]).astype(np.float64)
        if self.unit == "weekday":
            days = moments.astype("M8[D]")
            return np.where(np.is_busday(days), np.busday_count("1970-01-01", days), np.nan)
        code = {"month": "M", "day": "D", "second": "us"}[self.unit]
        return moments.astype(f"M8[{code}]").astype(np.int64).astype(np.float64)

    def earlier(self, times: Array, steps: int) -> Array:
        """For each period, the position of the one so many steps before; their count if absent."""
        order = np.argsort(times)
        wanted, slack = times - steps * self.step, _OFF_STEP * self.step
        nearest = order[times[order].searchsorted(wanted - slack).clip(max=len(times) - 1)]
        return np.where(np.abs(times[nearest] - wanted) <= slack, nearest, len(times))

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.step:g}"
        count = self.step / 1e6 if self.unit == "second" else self.step
        return f"{count:g} {self.unit}{'s' * (count != 1)}"


def _texts(labels: Labels) -> list[str]:
    return labels.names_at(slice(None)).to_list()


def _is_date(labels: Labels) -> bool:
    return bool(re.match(r"\d{4}-\d\d-\d\d", labels.names_at(slice(1))[0]))


def _years_and_parts(periods: Keys, part: str, name: str) -> tuple[Array, Array] | None:
    """None unless each period is a year and a count within it."""
    first = periods.parts[0]
    if len(periods.parts) > 1:
        columns = sorted(map(period_numbers, periods.parts), key=lambda year: not are_years(year))
        if len(columns) > 2 or not are_years(columns[0]):
            raise InputError(f"Periods in several columns, as in {name}, are a year and its part.")
        return columns[0].astype(np.int64), columns[1].astype(np.int64)
    if _is_date(first):
        return None
    numbers = period_numbers(first)
    as_written = first.names_at(slice(None)).cast(pl.Float64, strict=False).to_numpy()
    if not np.array_equal(numbers, as_written):
        return np.divmod(numbers.astype(np.int64), 1000)
    return np.divmod(numbers.astype(np.int64), _PACKED[part][0]) if part in _PACKED else None


def _find_part(periods: Keys) -> str:
    if (found := _years_and_parts(periods, "", "the panel")) is None:
        return "" if _is_date(periods.parts[0]) else _packed_part(period_numbers(periods.parts[0]))
    texts = [text for labels in periods.parts for text in _texts(labels)]
    spelt = " ".join(texts).lower()
    if letter := re.search(r"(?<![a-z])([hqmw])\d", spelt):
        return _LETTERS[letter[1]]
    most = found[1].max()
    if most > 12:
        return "week" if most <= 53 else "day"
    is_months = most > 4 or re.search(r"[a-z]{3}|(?<!\d)0\d(?!\d)", spelt)
    return "month" if is_months else "quarter" if most > 2 else "half-year"


def _packed_part(numbers: Array) -> str:
    """Within one year, it makes no difference whether 202003 is a month or a number."""
    for part, (factor, most) in _PACKED.items():
        years, parts = np.divmod(numbers, factor)
        is_part = (parts % 1 == 0) & (parts >= 1) & (parts <= most)
        if part == "date":
            is_part &= (parts > 100) & (parts % 100 >= 1) & (parts % 100 <= 31)
        if are_years(years) and is_part.all() and (np.ptp(years) or part == "date"):
            return part
    return ""


def _moments(periods: Keys, part: str, name: str) -> Array | None:
    """When each period starts; None for plain numbers."""
    if (found := _years_and_parts(periods, part, name)) is None:
        if not _is_date(labels := periods.parts[0]):
            return None
        moments = period_numbers(labels).astype(np.int64).astype("M8[us]")
        # Local dates, if those tell the periods apart, so that summer time moves nothing.
        days = np.array([text[:10] for text in _texts(labels)], dtype="M8[D]")
        return days if len(np.unique(days)) == len(days) else moments
    years, parts = (found[0] - 1970).astype("M8[Y]"), found[1] - 1
    part = part or _find_part(periods)
    if part in _MONTHS_IN:
        return years.astype("M8[M]") + parts * _MONTHS_IN[part]
    if part == "date":
        months, days = np.divmod(found[1], 100)
        return (years.astype("M8[M]") + (months - 1)).astype("M8[D]") + (days - 1)
    days = years.astype("M8[D]")
    if part == "week":  # By ISO 8601, the first is the one that holds 4 January.
        return np.busday_offset(days + 3, 0, "backward", weekmask="Mon") + 7 * parts
    return days + parts


def _find_unit(moments: Array) -> str:
    days = moments.astype("M8[D]")
    if len(np.unique(moments.astype("M8[M]"))) == len(moments):
        return "month"
    if len(np.unique(days)) < len(moments):
        return "second"
    is_daily = (np.diff(np.sort(days)).astype(np.int64) == 1).any()
    spans_weekend = np.ptp(days).astype(np.int64) > np.busday_count(days.min(), days.max())
    return "weekday" if is_daily and spans_weekend and np.is_busday(days).all() else "day"


def _find_step(times: Array, name: str) -> float:
    if len(times := np.unique(times)) < 2:
        return 1.0
    gaps = np.diff(times)
    if (gaps % 1 == 0).all():
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    counts = np.rint(gaps / gaps.min())
    step = float(gaps.sum() / counts.sum())
    if np.abs(gaps - counts * step).max() > _OFF_STEP * step:
        raise InputError(
            f"The periods in {name} do not fall on even steps, so a lag has no clear length. "
            "Number them in a column of their own."
        )
    return step
