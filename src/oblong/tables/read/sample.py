"""What the cells of a table's first rows, one after another, show of its spelling and kinds.

A call to Polars costs as much as a loop over thousands of cells, so most of this is plain Python.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.tables.read.spelling import (
    DRESSED_NUMBER,
    MISSING_NUMBERS,
    UNIT,
    UNIT_MARKS,
    Spelling,
    could_be_thousands,
    is_gap,
)

_DECIMAL_SAMPLE = 20_000
# Text that no spelling makes a number of.
_WORD = re.compile(r"(?i)(?![-−+]?(true|false|inf|infinity|nan)$).*([a-df-z:/]|\d-)")


def tell_spelling(
    cells: pl.Series, width: int, given: Spelling, name: str, doubts_points: bool = False
) -> Spelling:
    """The units and the decimal mark."""
    units: dict[int, str] = {}
    words = cells.to_list()
    text = "\n".join(words)
    if any(mark[0] in text and mark in text for mark in UNIT_MARKS):
        dressed = cells.str.contains(UNIT).arg_true()
        if len(dressed := dressed.filter(cells.gather(dressed).str.contains(DRESSED_NUMBER))):
            units = _units(cells, dressed, width, given)
            words = cells.str.replace_all(f"{UNIT}|[()]", "").str.strip_chars().to_list()
    decimal = given.decimal or _decimal_mark(words[:_DECIMAL_SAMPLE], name, doubts_points)
    if decimal is None and any(unit.startswith(("${", "£{", "¥{")) for unit in units.values()):
        decimal = "."  # Where these signs come first, a comma marks thousands.
    return replace(given, decimal=decimal, is_text=True, units=units)


def _units(cells: pl.Series, dressed: pl.Series, width: int, given: Spelling) -> dict[int, str]:
    """The form, such as "${}", of each column in which most cells are ``dressed`` alike."""
    forms = cells.gather(dressed).str.replace_all(r"[-−+()]", "")
    forms = forms.str.replace(r"[.,]?\d(?:[\d\s.,'’]*\d)?", "{}")  # noqa: RUF001
    found = defaultdict[int, Counter[str]](Counter)
    for place, form in zip(dressed, forms, strict=True):
        found[place % width][form] += 1
    is_filled = ~cells.str.to_lowercase().is_in([*MISSING_NUMBERS, *given.missing]).to_numpy()
    n_filled = is_filled.reshape(-1, width).sum(axis=0)
    commonest = {k: counts.most_common(1)[0] for k, counts in found.items()}
    return {k: form for k, (form, count) in commonest.items() if 2 * count > n_filled[k]}


def _decimals(cells: Sequence[str], mark: str) -> Iterator[str]:
    """The cells that make sense only if ``mark`` is the decimal mark."""
    if mark not in "".join(cells):
        return iter(())
    fraction = re.compile(rf"[-+]?(\d*|\d{{1,3}}([^\d{mark}]\d{{3}})+)[{mark}]\d+([eE].+)?")
    marked = filter(fraction.fullmatch, (cell for cell in cells if mark in cell))
    return (cell for cell in marked if not could_be_thousands(cell, mark))


def _decimal_mark(cells: Sequence[str], name: str, doubts_points: bool) -> str | None:
    commas = len(list(_decimals(cells, ",")))
    points = len(list(islice(_decimals(cells, "."), commas + 1)))
    if commas or points:
        return "," if commas > points else "."
    for cell in cells if doubts_points else ():
        if "." in cell and could_be_thousands(cell, "."):
            raise InputError(
                f"{name}: the point in {cell!r} could mark decimals or thousands. "
                f"Give the decimal mark with {option('decimal')}."
            )
    return None


def clear_kinds(
    cells: pl.Series, width: int, columns: Mapping[str, int], spelling: Spelling
) -> dict[str, bool]:
    """What ``Spelling.tell_kinds`` says of columns that are mostly plain numbers or plain words."""
    if spelling.missing or spelling.units or spelling.decimal == ",":
        return {}
    is_number = ~np.isnan(cells.cast(pl.Float64, strict=False).to_numpy()).reshape(-1, width)
    counts, kinds = is_number.sum(axis=0).tolist(), {}
    for name, k in columns.items():
        if 2 * (n_numbers := counts[k]) > len(is_number):
            kinds[name] = True
            continue
        others = Counter(cells[np.flatnonzero(~is_number[:, k]) * width + k].to_list())
        filled = {cell: count for cell, count in others.items() if not is_gap(cell)}
        n_filled = sum(filled.values())
        n_words = sum(count for cell, count in filled.items() if _WORD.match(cell))
        if n_numbers > n_filled or 2 * n_words > n_numbers + n_filled:
            kinds[name] = n_numbers > n_filled
    return kinds
