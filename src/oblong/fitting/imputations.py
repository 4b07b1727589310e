"""A pooled fit's completed tables, for averages over rows and the models of other libraries.

A model keeps none of its rows, so the draws are made again from their seed. Every value drawn is
one that its column holds in another row, and is copied from there, so no column changes its type.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from oblong.blocks.multiple.method import MultipleMethod
from oblong.blocks.multiple.records import Pooling
from oblong.core.errors import Caution, InputError, warn_all
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.fitting.auxiliary import read_auxiliary
from oblong.fitting.completed import Completed, CompletedScan, complete
from oblong.fitting.incomplete import gather_cells
from oblong.tables.blocks import Recipe, select_columns
from oblong.tables.dataset import Dataset
from oblong.tables.formula.condition import picking
from oblong.tables.formula.design import slope_terms
from oblong.tables.formula.draft import Request
from oblong.tables.formula.records import Design, Factor
from oblong.tables.read.scan import Scan, Selection
from oblong.tables.read.source import Source


def draw_again(
    method: Method,
    design: Design,
    pooling: Pooling | None,
    where: Factor | None,
    source: Source,
    data: Any,
) -> list[Any]:
    """``source`` is the opened ``data``."""
    if pooling is None or pooling.seed is None or design.response is None:
        raise InputError(
            f"This model has no draws to repeat. Fit a table that has gaps, with "
            f"{option('gaps', 'impute')}."
        )
    tables = _redrawn(method, design, pooling, where, source, _fit_columns(method, design))
    frame = _scanned_rows(data, tables.dataset.scan, where)
    frame = _taken(frame, tables.rows)
    used = slice(None) if tables.estimable is None else tables.estimable.rows
    filled = (_filled(frame, dict(_donors(tables, k))) for k in range(pooling.n_imputations))
    return [_taken(each, np.arange(len(tables.rows))[used]) for each in filled]


def with_gaps_drawn(
    method: Method,
    design: Design,
    pooling: Pooling,
    where: Factor | None,
    recipe: Recipe,
    scan: Scan,
    groups: Callable[[Selection], Selection],
) -> tuple[Recipe, Scan]:
    """The rows to average a pooled fit over, since the complete ones are a biased sample.

    ``groups`` adds to a selection the columns that the average is split by.
    """
    for _ in scan.complete_cells("Reading"):
        pass
    if not scan.tally.n_dropped:
        return recipe, scan
    source, selection = scan.source, _fit_columns(method, design)
    needed = [*selection.numbers, *selection.labels, *pooling.auxiliary]
    if pooling.seed is None or not all(map(source.has, needed)):
        message = (
            f"The average leaves out {scan.tally.n_dropped:,} row(s) with gaps. To impute them, "
            "give a table with the response and every other column that the fit used."
        )
        warn_all([Caution("data", message)])
        return recipe, scan
    tables = _redrawn(method, design, pooling, where, source, groups(selection))
    recipe = replace(recipe, design=replace(recipe.design, response=None))  # It keeps its gaps.
    return recipe, CompletedScan(tables.dataset.scan, tables)


def _fit_columns(method: Method, design: Design) -> Selection:
    assert design.response is not None
    terms = [*design.terms, *slope_terms(design.slopes)]
    return select_columns(terms, [(design.response,)], method.variables_.roles, True, True)


def _redrawn(
    method: Method,
    design: Design,
    pooling: Pooling,
    where: Factor | None,
    source: Source,
    selection: Selection,
) -> Completed:
    scan = Scan(source, picking(selection, where))
    dataset = Dataset(Recipe(design, method.variables_), scan, ())
    request = Request(auxiliary=pooling.auxiliary, categories=pooling.categories)
    return complete(
        method,
        dataset,
        MultipleMethod(n_imputations=pooling.n_imputations, n_rounds=pooling.n_rounds),
        read_auxiliary(dataset, request, where),
        seed=pooling.seed,
    )


def _scanned_rows(data: Any, scan: Scan, where: Factor | None) -> Any:
    """With all their columns: in the user's own pandas or Polars frame, or else in a pandas one."""
    import pandas as pd

    if isinstance(data, pd.DataFrame | pl.DataFrame):
        [cells] = scan.complete_cells("Reading")
        return data if cells.rows is None else _taken(data, np.asarray(cells.rows))
    kinds = scan.source.kinds(scan.source.columns_except([]))
    numbers = [name for name, is_number in kinds.items() if is_number]
    selection = Selection(numbers, [name for name in kinds if not kinds[name]], frozenset(kinds))
    cells = gather_cells(Scan(scan.source, picking(selection, where)))
    return pd.DataFrame(
        {
            name: cells.numbers[name]
            if is_number
            else np.where(cells.is_missing(name), None, cells.labels[name].text())  # type: ignore[call-overload]
            for name, is_number in kinds.items()
        }
    )


def _donors(tables: Completed, k: int) -> Iterator[tuple[str, Array]]:
    """For each incomplete column, a row that holds each row's value in table k."""
    (drawn, y), raw, response = tables.columns(k), tables.raw, tables.dataset.design.response
    assert response is not None
    columns = {name: (raw.values(name), values) for name, values in drawn.items()}
    if y.ndim == 1 and len(response.columns) == 1:
        given, own = (
            values[~np.isnan(tables.y)] for values in (tables.y, raw.values(response.columns[0]))
        )
        if len(np.unique(given)) == len(np.unique(own)):  # A draw of I(y > 0) is none of y.
            columns[response.columns[0]] = tables.y, y
    for name, (given, values) in columns.items():
        if len(gaps := np.flatnonzero(np.isnan(given))):
            order, donors = np.argsort(given), np.arange(len(given))
            donors[gaps] = order[given[order].searchsorted(values[gaps])]
            yield name, donors


def _taken(frame: Any, rows: Array) -> Any:
    return frame[rows] if isinstance(frame, pl.DataFrame) else frame.iloc[rows]


def _filled(frame: Any, donors: dict[str, Array]) -> Any:
    names = {str(label).strip(): label for label in frame.columns}
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(frame[names[name]].gather(rows) for name, rows in donors.items())
    frame = frame.copy()
    for name, rows in donors.items():
        frame[names[name]] = frame[names[name]].iloc[rows].set_axis(frame.index)
    return frame
