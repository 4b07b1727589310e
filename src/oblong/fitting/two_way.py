"""Noticing a staggered treatment in a two-way fit, whose slope then need not be its effect.

That slope weighs some effects negatively (de Chaisemartin and D'Haultfœuille, 2020).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.method import Method
from oblong.core.option_names import on_command_line
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.periods import looks_like_periods, ranks_if_ordered
from oblong.core.rows.shelf import Shelf
from oblong.core.rows.variables import Key, Roles, Variables
from oblong.staggered.timing import Timing
from oblong.tables.blocks import TREATMENT_WORDS, Recipe, key_of
from oblong.tables.dataset import Dataset
from oblong.tables.formula.design import Term, factor_columns, is_whole_column
from oblong.tables.formula.records import Design
from oblong.tables.read.cells import Cells

if TYPE_CHECKING:
    from oblong.linear.absorb.levels import LevelCodes

_GLANCE = 64  # Rows that spare nearly every table without a 0/1 column a pass.
# Without absorbed effects, dummies are taken for a panel's only if some category has this many.
_FEWEST_UNITS = 10
# So many times √n random rows hold 32 T pairs from one unit, if each unit has T rows.
_SAMPLE_FACTOR = 8
_FEW_ROWS = 8000  # Up to here, sorting all the rows costs less than a sample and two passes.

Layout = tuple[int, Key, Key]  # A column's position, the unit and the period.


def staggered_finding(method: Method, dataset: Dataset) -> str:
    """Empty, unless a 0/1 column switches on at different dates and stays on."""
    if "absorb" not in method.accepts.roles or dataset.variables.instruments:
        return ""
    from oblong.tall.method import ExactMethod

    if not isinstance(method, ExactMethod) or len(keys := _effects(dataset)) < 2:
        return ""
    fit = method.result_
    if not (terms := _binary_terms(dataset, set(compress(fit.labels, fit.kept[1:])))):
        return ""
    for j, unit, period in _find_layouts(dataset, terms, keys):
        name, names = list(terms)[j], (":".join(unit), ":".join(period))
        call = f'treatment="{name}", panel=("{names[0]}", "{names[1]}")'
        call = f"--treatment {name} --panel {','.join(names)}" if on_command_line() else call
        return (
            f"{name!r} switches on at different dates, so its slope also compares later with "
            "earlier adopters. It need not be the average effect, or even have its sign. For that "
            f"effect, leave it out of the terms and give {call}."
        )
    return ""


def _effects(dataset: Dataset) -> tuple[Key, ...]:
    """Those that are absorbed, and those written as categories."""
    whole = (term for term in dataset.design.terms if is_whole_column(term))
    sizes = {
        term[0].columns: len(term[0].levels or ()) for term in whole if not isinstance(term, str)
    }
    absorbed = dataset.variables.roles.absorb
    if not absorbed and max(sizes.values(), default=0) < _FEWEST_UNITS:
        return ()
    return tuple(dict.fromkeys([*absorbed, *(key for key, size in sizes.items() if size > 2)]))


def _binary_terms(dataset: Dataset, kept: set[str]) -> dict[str, Term]:
    """By column, the terms that may be 1 under a treatment and 0 without it."""
    found: dict[str, Term] = {}
    for term in filter(is_whole_column, dataset.design.terms):
        if isinstance(term, str):
            found |= {term: term} if term in kept else {}
            continue
        [factor] = term
        values = [TREATMENT_WORDS.get(level.casefold()) for level in factor.levels or ()]
        if values in ([0, 1], [1, 0]) and len(factor.names) == 1 and factor.names[0] in kept:
            found[factor.columns[0]] = (replace(factor, reference=values.index(0), contrasts=None),)
    found = {name: term for name, term in found.items() if dataset.scan.source.has(name)}
    if plain := [name for name, term in found.items() if isinstance(term, str)]:
        cells = next(dataset.scan.complete_cells(""))
        for name in plain:
            if not np.isin(cells.numbers[name][:: 1 + cells.n_rows // _GLANCE], (0, 1)).all():
                del found[name]
    return found


def _find_layouts(
    dataset: Dataset, terms: dict[str, Term], keys: tuple[Key, ...]
) -> Iterator[Layout]:
    """A short table decides at once. Of a long one, a sample spares most fits the passes."""
    cells, n_rows = next(dataset.scan.complete_cells("")), dataset.scan.tally.n_rows
    is_whole = cells.n_rows == n_rows <= _FEW_ROWS
    if not is_whole and (size := int(_SAMPLE_FACTOR * cells.n_rows**0.5)) < cells.n_rows:
        cells = cells.select(np.random.default_rng(0).integers(cells.n_rows, size=size))
    possible = _possible_layouts(cells, list(terms.values()), keys, dataset.variables.roles.panel)
    if is_whole:
        yield from (layout for layout, is_staggered in possible if is_staggered)
    elif layouts := [layout for layout, _ in possible]:
        variables = Variables(list(terms), roles=Roles(absorb=keys))
        recipe = Recipe(Design(tuple(terms.values())), variables)
        yield from _staggered(Dataset(recipe, dataset.scan, ()), layouts)


def _possible_layouts(
    cells: Cells, terms: Sequence[Term], keys: Sequence[Key], panel: Sequence[Key]
) -> Iterator[tuple[Layout, bool]]:
    """Those in which no unit switches off, and whether these rows show the starts to differ.

    The likeliest periods come first.
    """
    columns = [
        cells.numbers[term] if isinstance(term, str) else factor_columns(term[0], cells)[0]
        for term in terms
    ]
    binary = {j: on for j, x in enumerate(columns) if ((on := x == 1) | (x == 0)).all()}
    periods = dict.fromkeys(panel[-1:] or [(name,) for key in keys for name in key])
    for period in sorted(
        (period for period in periods if any(set(period) <= set(key) for key in keys)),
        key=lambda period: not looks_like_periods(period[0], cells.labels[period[0]]),
    ):
        if (ranks := ranks_if_ordered([cells.labels[name] for name in period])) is None:
            continue
        for unit in (key for key in keys if not set(period) & set(key)):
            units = np.unique(key_of(cells, unit).ids, return_inverse=True)[1]
            for j, is_on in binary.items():
                if not len((timing := Timing.of_rows(units, ranks, is_on)).switched_off):
                    yield (j, unit, period), timing.is_staggered


def _staggered(rows: Dataset, layouts: Sequence[Layout]) -> Iterator[Layout]:
    """Those that all the rows bear out."""
    from oblong.linear.absorb.levels import find_levels  # It loads Numba.

    levels = find_levels(rows, drop_singletons=False)
    keys = [rows.variables.roles.absorb[f] for f in levels.codes.order]
    shelf = Shelf.of(rows, partial(_switches, levels.codes), "Looking for a treatment")
    is_binary = np.all([checked for _, _, checked in shelf], axis=0)
    for j, unit, period in layouts:
        g, f = keys.index(unit), next(f for f, key in enumerate(keys) if set(period) <= set(key))
        ranks = ranks_if_ordered([levels.labels[f].parts[keys[f].index(name)] for name in period])
        if is_binary[j] and ranks is not None:
            parts = ((codes[g], codes[f], is_on[j]) for codes, is_on, _ in shelf)
            timing = Timing.of(parts, len(levels.labels[g].ids), ranks)
            if timing.is_staggered and not len(timing.switched_off):
                yield j, unit, period


def _switches(level_codes: "LevelCodes", block: Block) -> tuple[Array, Array, Array]:
    """The rows' levels, where each column is 1, and whether it is 0 everywhere else."""
    codes = (level_codes.of(block) - level_codes.edges[:-1, None]).astype(np.int32)
    is_on = np.ascontiguousarray((values := block.X.to_numpy().T) == 1)
    return codes, is_on, (is_on | (values == 0)).all(axis=1)
