"""The cells of a table for a paper. A plain string is a user's text, and is always escaped."""

import math
from dataclasses import dataclass
from typing import Any, Self

from oblong.core.options import check_optional_count
from oblong.core.summary import format_value, latex_text

_RATIO_DECIMALS, _MOST_RATIO_DECIMALS = 2, 10
_SMALLEST_P_VALUE = 0.001  # Medical journals print anything below it as "<0.001".


class Latex(str):
    r"""A label that is written to LaTeX as it is, such as ``Latex(r"$\beta_1$", "beta 1")``.

    Parameters
    ----------
    source : str
        The LaTeX.
    text : str, optional
        What every other format shows. The default is the source.
    """

    source: str

    def __new__(cls, source: str, text: str | None = None) -> Self:
        label = super().__new__(cls, source if text is None else text)
        label.source = source
        return label


class Number(str):
    """Figures that oblong wrote, with any stars at the end."""

    @property
    def parts(self) -> tuple[str, str]:
        figures = self.rstrip("*")
        return figures, self[len(figures) :]


def as_cell(value: Any) -> str:
    """One line of text, which keeps its kind."""
    if isinstance(value, Latex):
        return Latex(value.source, format_value(str(value)))
    if isinstance(value, Number):
        return value
    return format_value(value).encode(errors="replace").decode().replace("\uffff", "?")


def joined(*parts: str, between: str = "") -> str:
    """Labels in a row. Only those that are marked stay LaTeX."""
    if not any(isinstance(part, Latex) for part in parts):
        return between.join(parts)
    return Latex(latex_of(between).join(map(latex_of, parts)), between.join(parts))


def latex_of(cell: str) -> str:
    if isinstance(cell, Latex):
        return cell.source
    if not isinstance(cell, Number):
        return latex_text(cell)
    figures, stars = cell.parts  # Raised stars take no room, so the digits stay centred.
    for mark, source in (("-", "$-$"), ("<", "$<$"), (">", "$>$"), ("∞", r"$\infty$")):
        figures = figures.replace(mark, source)
    return figures + (rf"\rlap{{$^{{{stars}}}$}}" if stars else "")


@dataclass(frozen=True)
class NumberFormat:
    """``decimals`` if they are given, or else ``digits`` significant ones. Never an exponent."""

    digits: int
    decimals: int | None = None

    def __post_init__(self) -> None:
        check_optional_count("digits", self.digits, 1)
        check_optional_count("decimals", self.decimals, 0)

    def __call__(self, value: float | None, decimals: int | None = None) -> Number:
        if value is None or math.isnan(value):
            return Number()
        if math.isinf(value):
            return Number("∞" if value > 0 else "-∞")
        if (decimals := self.decimals if decimals is None else decimals) is None:
            exponent = int(f"{value:.{self.digits - 1}e}".partition("e")[2])
            decimals = max(self.digits - 1 - exponent, 0)  # Padding zeros would pass for digits.
        return Number(f"{round(float(value), decimals) + 0.0:.{decimals}f}")

    def interval(self, point: float, low: float, high: float, is_ratio: bool) -> Number:
        """A ratio has two decimals, or more where those would mislead."""
        decimals = self.decimals
        if decimals is None and is_ratio:
            decimals = _RATIO_DECIMALS
            while decimals < _MOST_RATIO_DECIMALS and _misleads(point, low, high, decimals):
                decimals += 1
        estimate, *limits = (self(value, decimals) for value in (point, low, high))
        return Number(f"{estimate} ({limits[0]}, {limits[1]})" if all(limits) else estimate)


def _misleads(point: float, low: float, high: float, decimals: int) -> bool:
    """Whether a ratio would seem to be zero or exact, or to reach 1 when it does not."""
    limits = round(low, decimals), round(high, decimals)
    seems_to_reach = 1 in limits and (low > 1 or high < 1)
    return seems_to_reach or limits[0] == limits[1] or round(point, decimals) == 0 < point


def p_value_cell(value: float) -> Number:
    if math.isnan(value):
        return Number()
    return Number(f"<{_SMALLEST_P_VALUE}" if value < _SMALLEST_P_VALUE else f"{value:.3f}")
