"""Finding each category's levels in all the rows, and coding them as columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from oblong.core.errors import Caution, InputError
from oblong.core.linalg.r_factor import MAX_COLUMNS
from oblong.core.option_names import option
from oblong.core.rows.label_text import in_utc, lookalikes
from oblong.core.rows.labels import too_many_levels
from oblong.tables.formula.design import labels_of
from oblong.tables.formula.draft import Coding
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan
from oblong.tables.read.spelling import looks_numeric, stray_text


@dataclass(frozen=True)
class _Found:
    """The rows at each level, and the order of levels that the source declares, if it has one."""

    counts: Counter[str]
    order: list[str] | None


def _count(factors: Sequence[Factor], cells: Cells, start: int) -> list[_Found]:
    found = []
    for factor in factors:
        labels = labels_of(factor, cells)
        tallies, counts = labels.tallies[labels.tallies > 0], Counter[str]()
        for name, tally in zip(labels.used_names().to_list(), tallies.tolist(), strict=True):
            counts[name] += tally
        found.append(_Found(counts, labels.names.to_list() if labels.declared else None))
    return _limited(factors, found)


def _merge(factors: Sequence[Factor], left: list[_Found], right: list[_Found]) -> list[_Found]:
    pairs = zip(left, right, strict=True)
    merged = [
        _Found(a.counts + b.counts, a.order if a.order == b.order else None) for a, b in pairs
    ]
    return _limited(factors, merged)


def _limited(factors: Sequence[Factor], found: list[_Found]) -> list[_Found]:
    for factor, each in zip(factors, found, strict=True):
        if len(each.counts) > MAX_COLUMNS:
            raise _identifier(factor, each.counts, f"more than {MAX_COLUMNS:,} different values")
    return found


def _identifier(factor: Factor, counts: Counter[str], how_many: str) -> InputError:
    return InputError(
        f"Column {factor.label!r} has {how_many}, such as {min(counts)[:40]!r}, too many "
        f"for a category. If it is an identifier, leave it out with {option('drop')}; if it is a "
        "quantity, write it as plain numbers."
    )


def _find_value(factor: Factor, value: str, cells: Cells, start: int) -> list[tuple[Cells, int]]:
    rows = np.flatnonzero(labels_of(factor, cells).text() == value)
    return [(cells.select(rows[:1]), 0)] if len(rows) else []


def _first(
    left: list[tuple[Cells, int]], right: list[tuple[Cells, int]]
) -> list[tuple[Cells, int]]:
    return left or right


def _check_implied(factor: Factor, counts: Counter[str], scan: Scan) -> None:
    """Refuse text that was not meant as a category: numbers gone wrong, or identifiers."""
    if re.search(r"\d", "".join(counts)):
        _refuse_stray_text(factor, counts, scan)
    if too_many_levels(len(counts), n_rows := counts.total()):
        raise _identifier(factor, counts, f"{len(counts):,} different values in {n_rows:,} rows")


def _refuse_stray_text(factor: Factor, counts: Counter[str], scan: Scan) -> None:
    names, n_rows = pl.Series(list(counts), dtype=pl.String), counts.total()
    numeric = looks_numeric(names)
    if max(numeric.mean(), np.dot(numeric, list(counts.values())) / n_rows) <= 0.5:
        return
    if len(stray := names.filter(names.cast(pl.Float64, strict=False).is_null()).sort()):
        [(cells, row)] = scan.reduce(partial(_find_value, factor, stray[0]), _first, "Searching")
        raise stray_text(cells.where(row, *factor.texts), factor.label, stray[0])


def _refuse_two_zones(factor: Factor, levels: Sequence[str]) -> None:
    firsts: dict[str, str] = {}
    for level in levels:
        if (first := firsts.setdefault(in_utc(level), level)) != level:
            raise InputError(
                f"The levels {first!r} and {level!r} of {factor.label} are one moment in two "
                "time zones. Convert the column to one zone, or absorb it."
            )


def _ordered(found: _Found) -> list[str]:
    if found.order is not None:
        return [name for name in dict.fromkeys(found.order) if name in found.counts]
    try:
        return sorted(sorted(found.counts), key=float)
    except ValueError:
        return sorted(found.counts)


def find_levels(
    factors: Sequence[Factor], codings: Mapping[str, Coding], scan: Scan
) -> tuple[list[Factor], list[Caution]]:
    """The same factors with their levels, from one pass."""
    found = scan.reduce(partial(_count, factors), partial(_merge, factors), "Finding levels")
    settled, cautions = [], []
    for factor, each in zip(factors, found, strict=True):
        coding = codings.get(factor.label)
        if coding is None and each.order is None and each.counts:
            _check_implied(factor, each.counts, scan)
        levels = _ordered(each) if coding is None or coding.levels is None else coding.levels
        _refuse_two_zones(factor, levels)
        cautions += lookalikes(factor.label, levels)
        settled.append(replace(factor, levels=tuple(levels)))
    return settled, cautions


def code_levels(factor: Factor, coding: Coding | None, *, reduced: bool) -> Factor:
    """Name a category's columns. A ``reduced`` one has a column fewer than it has levels."""
    levels = factor.levels or ()
    if coding is None or coding.contrasts is None or not levels:
        names = tuple(f"{factor.label}[T.{level}]" for level in levels[1:])
        coded = replace(factor, names=names, reference=0 if levels else None)
    else:
        from oblong.tables.formula.contrasts import apply_contrasts

        coded = apply_contrasts(factor, coding.contrasts)
    if reduced:
        return coded
    names = tuple(f"{factor.label}[{level}]" for level in levels)
    return replace(factor, names=names, base=coded.reference)
