"""What the default errors take from a table's layout: a panel in dummies, and its order in time.

A category is a panel's unit if it and the period index the rows. Among m rows, let U pairs share a
unit and P a period. In a cross-section about U P / (m (m - 1) / 2) pairs share both, and in a panel
none does. "Placebo laws" in docs/studies/fixed-effects.md has the rates that this reaches.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import add

import numpy as np

from oblong.core.method import Method
from oblong.core.records import Array
from oblong.core.rows.keys import Keys, stack_keys
from oblong.core.rows.periods import (
    are_dated,
    is_name_of_time,
    looks_like_periods,
    ranks_if_ordered,
)
from oblong.core.rows.variables import Key
from oblong.tables.blocks import key_of
from oblong.tables.dataset import Dataset
from oblong.tables.formula.design import (
    COLUMN,
    Term,
    factors_of,
    inputs_of,
    is_whole_column,
    slope_terms,
)
from oblong.tables.read.cells import Cells

# As for absorbed effects: under ten levels are more often kinds to compare than a sample of units.
_FEWEST_UNITS, _MANY_UNITS = 3, 10
_STEP_OR_CYCLE = re.compile(r"[<>%]|[=!]=")
_GLANCE = 256  # Rows that spare nearly every cross-section a pass.
# So many times √n rows of a full panel would hold 128 pairs from one cell, if cells were random.
_SAMPLE_FACTOR = 16
# Five pairs are expected and none is seen once in 150 tables. The share allows for stray copies.
_FEWEST_PAIRS, _REPEATED_SHARE = 5, 0.1


def with_layout(method: Method, dataset: Dataset) -> Dataset:
    """The same rows, with any roles that their layout implies when errors are left to choose."""
    roles = dataset.variables.roles
    if roles.clusters or not chooses_clusters(method):
        return dataset
    if not roles.panel and (panel := _panel_in_dummies(dataset)):
        roles = replace(roles, panel=panel)
    elif len(roles.panel) == 2 and not roles.time and _leaves_trends(dataset):
        roles = replace(roles, time=roles.panel[1:])
    else:
        return dataset
    recipe = replace(dataset.recipe, variables=replace(dataset.variables, roles=roles))
    return Dataset(recipe, dataset.scan, dataset.found)


def chooses_clusters(method: Method) -> bool:
    if "absorb" not in method.accepts.roles:
        return False
    options = method.options()
    return str(options.get("cov_type")).lower() == "auto" and options.get("lags") is None


def _dummies(dataset: Dataset) -> dict[str, int]:
    """The levels of each column that is a category with a term of its own."""
    whole = factors_of(list(filter(is_whole_column, dataset.design.terms)))
    return {factor.columns[0]: len(factor.levels) for factor in whole if factor.levels}


def _leaves_trends(dataset: Dataset) -> bool:
    """Whether the panel's periods have an order, and no effects or trend for what units share."""
    roles = dataset.variables.roles
    period = roles.panel[1]
    if any(set(period) <= set(key) for key in (*roles.absorb, *zip(_dummies(dataset)))):
        return False
    terms = [*dataset.design.terms, *slope_terms(dataset.design.slopes)]
    if any(_is_trend(term, period) for term in terms):
        return False
    ranks = ranks_if_ordered(_sample(dataset, [period])[0].parts)
    return ranks is not None and bool(ranks.any())


def _is_trend(term: Term, period: Key) -> bool:
    """Whether it is a line or a curve in the period, for all the rows or for each level."""
    is_smooth = not any(_STEP_OR_CYCLE.search(factor.label) for factor in factors_of([term]))
    return is_smooth and inputs_of([term])[0] == [period[0]]


def _gains_from_clusters(
    terms: Sequence[Term], sizes: dict[str, int], unit: str, period: Key
) -> bool:
    """Whether some term would keep an error, and is worth those of the unit's own dummies.

    A term that is crossed with the unit keeps none, and the periods' dummies are not worth it.
    Beside only a few levels, nor is a trend, or a factor of as many, as in a Latin square.
    """
    columns = [frozenset(chain(*inputs_of([term]))) for term in terms]
    crossed = {own - {unit} for own in columns if unit in own}
    design = sizes.keys() & period
    if sizes[unit] < _MANY_UNITS:
        design = {*period, *(name for name, size in sizes.items() if size == sizes[unit])}
    return any(unit not in own and own not in crossed and not own <= design for own in columns)


def _panel_in_dummies(dataset: Dataset) -> tuple[Key, ...]:
    """The unit and the period, if the units are dummies and some other term needs an error."""
    sizes = _dummies(dataset)
    if max(sizes.values(), default=0) < _FEWEST_UNITS:
        return ()
    for period in _periods(dataset):
        first = _first_cells(dataset)
        for unit in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sizes[unit] < _FEWEST_UNITS or unit in period:
                continue
            n_repeated, keys = _count_pairs(key_of(first, (unit, *period)).ids), ((unit,), period)
            if (
                n_repeated <= _REPEATED_SHARE * _GLANCE
                and _gains_from_clusters(dataset.design.terms, sizes, unit, period)
                and _index_rows(*_sample(dataset, keys))
            ):
                return keys
    return ()


def _first_cells(dataset: Dataset) -> Cells:
    return next(dataset.scan.complete_cells("")).select(slice(0, _GLANCE))


def _periods(dataset: Dataset) -> Iterator[Key]:
    """The one that is named; or else the categories of time, alone and with each such number."""
    roles, terms = dataset.variables.roles, dataset.design.terms
    if roles.time:
        yield from roles.time
        return
    names = [
        factor.columns[0]
        for factor in factors_of(terms)
        if factor.expression == COLUMN and (levels := factor.levels)
        if is_name_of_time(factor.columns[0]) or are_dated([levels[0], levels[-1]])
    ]
    if roles.absorb:
        labels = _first_cells(dataset).labels
        names += [name for name in roles.key_columns if looks_like_periods(name, labels[name])]
    if period := tuple(dict.fromkeys(names)):
        yield period
    for name in filter(is_name_of_time, inputs_of(terms)[0]):
        yield (*period, name)


def _index_rows(units: Keys, periods: Keys) -> bool:
    n_pairs = max(len(units.ids) * (len(units.ids) - 1) // 2, 1)
    expected = _count_pairs(units.ids) * _count_pairs(periods.ids) / n_pairs
    seen = _count_pairs(Keys.of([*units.parts, *periods.parts]).ids)
    return expected >= _FEWEST_PAIRS and seen <= _REPEATED_SHARE * expected


def _count_pairs(ids: Array) -> int:
    """Of rows that have the same id."""
    ids = np.sort(ids)
    return int((np.arange(len(ids)) - ids.searchsorted(ids)).sum())


def _sample(dataset: Dataset, keys: Sequence[Key]) -> list[Keys]:
    """Of a small table, all the rows. A scan that has made no pass has not counted them."""
    scan = dataset.scan
    n_rows = scan.tally.n_rows or scan.reduce(_count_rows, add, "Counting rows")
    summarise = partial(_sampled_keys, keys, min(_SAMPLE_FACTOR / n_rows**0.5, 1.0))
    return [*map(stack_keys, zip(*scan.reduce(summarise, add, "Finding units"), strict=True))]


def _count_rows(cells: Cells, start: int) -> int:
    return cells.n_rows


def _sampled_keys(keys: Sequence[Key], rate: float, cells: Cells, start: int) -> list[list[Keys]]:
    size = int(np.ceil(rate * cells.n_rows))
    cells = cells.select(np.random.default_rng(start).choice(cells.n_rows, size, replace=False))
    return [[key_of(cells, key) for key in keys]]
