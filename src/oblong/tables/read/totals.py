"""Finding a row of totals by its values, whatever it is called.

Such a row is the table's first, or one of its last few. A look at the rows near that end rules out
nearly every table, and only the others pay for a pass that adds up their columns.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.records import Array
from oblong.tables.read.layout import Fields, quote_row
from oblong.tables.read.spelling import rough_number

# Totals may stand among this many last rows, beside a mean or a count.
N_LAST = 3
_FEWEST_ROWS = 3
_MOST_COLUMNS = 32
# A row is taken for totals if an observation would match the sums so well less often than this.
_CHANCE = 1e-4
_UNITS = 10.0 ** -np.arange(10)


@dataclass(frozen=True)
class Totals:
    """How many of the first and of the last rows to skip, counting only those with a number."""

    n_first: int = 0
    n_last: int = 0

    def trim(self, body: range, numbered: Sequence[int]) -> tuple[range, list[int]]:
        """What is left of some rows, and the totals. ``numbered`` are those with a number."""
        first, last = numbered[: self.n_first], numbered[len(numbered) - self.n_last :]
        start, stop = first[-1] + 1 if first else body.start, last[0] if last else body.stop
        return range(start, stop), [*first, *last]


def columns_to_add(numeric: Sequence[int]) -> Sequence[int]:
    half = _MOST_COLUMNS // 2
    return numeric if len(numeric) <= _MOST_COLUMNS else [*numeric[:half], *numeric[-half:]]


def may_have_totals(
    rows: Sequence[Fields], columns: Sequence[int], decimal: str | None, n_outer: int, is_all: bool
) -> bool:
    """Whether one of the first ``n_outer`` rows could be the sum of a table that starts so."""
    rows = [fields for fields in rows if columns and len(fields) > columns[-1]]
    n_like = 0
    for k in columns:
        if is_all:
            values = _numbers([fields[k] for fields in rows], decimal)
            is_long = len(values) > _FEWEST_ROWS
            likeness = max(_likeness(values, j) for j in range(n_outer)) if is_long else 0
        else:
            numbers = (rough_number(fields[k], decimal) for fields in rows if fields[k])
            likeness = _prominence((abs(x) for x in numbers if x is not None), n_outer)
        n_like += likeness
        if likeness > 1:
            return True
    return n_like > 0 and 3 * n_like >= len(columns) + is_all


def _numbers(cells: Sequence[str], decimal: str | None) -> list[float]:
    try:
        return list(map(float, cells if decimal != "," else "-"))
    except ValueError:
        return [number for cell in cells if (number := rough_number(cell, decimal)) is not None]


def _prominence(sizes: Iterator[float], n_outer: int) -> int:
    """1 if one of the first sizes stands above all the others, and 2 if it reaches their sum."""
    outer, inner = max(islice(sizes, n_outer), default=0), []
    for size in sizes:
        # Numbers of both signs sum to less, but many of them still sum to more than any one.
        if outer <= 1.25 * size:
            return 0
        inner.append(size)
    if n_outer + len(inner) <= _FEWEST_ROWS or (len(inner) <= 200 and outer <= 3 * max(inner)):
        return 0
    return 1 + (outer >= 0.98 * sum(inner) and len(inner) - inner.count(0) > 7)


def _likeness(values: Sequence[float], j: int) -> int:
    """1 if a value is near the sum of some later ones, and 2 if it also exceeds each of them."""
    for start in range(j + 1, min(N_LAST + 1, len(values) - 1)):
        total, largest = sum(values[start:]), max(map(abs, values[start:]))
        if any(
            abs(values[j] - expected) <= 0.02 * max(abs(expected), largest)
            for expected in (total, total / 2)
        ):
            return 1 + (abs(values[j]) > largest)
    return 0


def find_totals(blocks: Iterable[Array], name: str) -> Totals:
    """Look for totals in the numbers of a table, given as consecutive blocks of rows."""
    n_edge, edges, middle = N_LAST + 2, np.empty((0, 0)), _Sums()
    for block in blocks:
        block = np.where(np.isfinite(block), block, np.nan)
        block = block[~np.isnan(block).all(axis=1)]
        edges = np.vstack([edges, block]) if len(edges) else block
        if len(edges) > 2 * n_edge:
            middle = middle.plus(edges[n_edge:-n_edge])
            edges = np.vstack([edges[:n_edge], edges[-n_edge:]])
    if len(edges) <= _FEWEST_ROWS:
        return Totals()
    for n_last in range(1, min(N_LAST, len(edges) - _FEWEST_ROWS) + 1):
        body, last = edges[:-n_last], edges[-n_last:]
        sums = middle.plus(body)
        if any(sums.are_in(row, body[::-1]) for row in last):
            if all(sums.are_in(row, body[::-1]) or sums.have_mean(row) for row in last):
                return Totals(n_last=n_last)
            raise InputError(
                f"{name} has a row of totals among its last {n_last} rows, and other numbers "
                "beside it. Delete the rows that are not observations."
            )
        if any(sums.are_in(row, body[::-1], times=2) for row in last):
            raise InputError(
                f"{name} ends with a row that is half the sum of the others, as a grand total "
                "under subtotals is. Delete the totals and subtotals."
            )
    return Totals(n_first=int(middle.plus(edges[1:]).are_in(edges[0], edges[1:])))


def without_totals(
    values: Array, body: range, name: str, fields_at: Callable[[int], Fields]
) -> tuple[range, list[Caution]]:
    """Trim a table in memory. ``values`` holds the numbers of the ``body``'s rows."""
    numbered = (body.start + np.flatnonzero(~np.isnan(values).all(axis=1))).tolist()
    body, skipped = find_totals([values], name).trim(body, numbered)
    rows = list(map(fields_at, skipped))
    return body, [totals_skipped(f"{name}, row {skipped[0] + 1:,}", rows)] if skipped else []


def totals_skipped(place: str, rows: Sequence[Fields]) -> Caution:
    others = f", with the {len(rows) - 1} below it" if len(rows) > 1 else ""
    return Caution(
        "data",
        f"{place} holds the totals of the other rows ({quote_row(rows[0])}) "
        f"and was skipped{others}.",
    )


@dataclass(frozen=True)
class _Sums:
    """For each column: its number of values, their sum, and the largest size among them."""

    count: Array | int = 0
    total: Array | float = 0.0
    largest: Array | float = 0.0

    def plus(self, rows: Array) -> "_Sums":
        filled = np.nan_to_num(rows)
        with np.errstate(over="ignore", invalid="ignore"):
            total = self.total + filled.sum(axis=0)
        largest = np.maximum(self.largest, np.abs(filled).max(axis=0))
        return _Sums(self.count + (~np.isnan(rows)).sum(axis=0), total, largest)

    def have_mean(self, row: Array) -> bool:
        with np.errstate(all="ignore"):
            is_near = np.abs(row - self.total / self.count) <= _unit(row[None]) + 1e-6 * np.abs(row)
        return bool(2 * is_near.sum() > (~np.isnan(row)).sum())

    def are_in(self, row: Array, near: Array, times: int = 1) -> bool:
        """Whether ``times`` a row matches the sums too well for chance. ``near`` lead up to it."""
        size, unit = np.abs(row), _unit(np.vstack([row, near]))
        with np.errstate(all="ignore"):
            scale, miss = np.maximum(size, self.largest), np.abs(row - self.total / times)
            rounding = _unit(row[None]) / 2 + unit * np.sqrt(self.count) + 1e-6 * scale
            stands_out = size > self.largest
            # Each term of a geometric series is about a fixed share of the sum of those before it.
            is_series = np.isclose(row / near[0], near[0] / near[1], rtol=0.05) & (
                row * near[1] > 0
            )
            matches = (miss <= np.minimum(rounding, 0.02 * scale)) & (size > 0) & ~is_series
            matches &= (self.count >= _FEWEST_ROWS) & (stands_out | (times == 1))
            # An observation seldom exceeds all the others, and even more seldom by far.
            rarity = np.where(stands_out, (self.largest / size) ** 2 / (self.count + 1), 1)
            # Repeating one dominant value is no coincidence, so only the rest of the sum counts.
            reach = np.minimum(size, np.abs(size - self.largest))
            chances = np.sort((np.maximum(unit, 2 * miss) / reach * rarity)[matches])
        if len(chances) < 2 and not (matches & stands_out).any():
            return False
        n_filled = int((~np.isnan(row)).sum())  # More columns give more chances of a match.
        return math.prod(min(1, p * n_filled / k) for k, p in enumerate(chances, 1)) < _CHANCE


def _unit(rows: Array) -> Array:
    """The place of the last decimal that each column shows."""
    with np.errstate(all="ignore"):
        scaled = np.nan_to_num(rows)[None] / _UNITS[:, None, None]
        is_multiple = (np.abs(scaled - np.rint(scaled)) < 1e-4).all(axis=1)
    is_multiple[-1] = True
    return _UNITS[is_multiple.argmax(axis=0)]
