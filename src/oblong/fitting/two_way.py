"""Noticing a staggered treatment in a two-way fit, whose slope then need not be its effect.

That slope weighs some effects negatively (de Chaisemartin and D'Haultfœuille, 2020).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.errors import InputError
from oblong.core.method import Method
from oblong.core.option_names import on_command_line
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.keys import Keys
from oblong.core.rows.labels import Labels
from oblong.core.rows.periods import looks_like_periods, period_ranks
from oblong.core.rows.shelf import Shelf
from oblong.core.rows.variables import Key, Roles, Variables
from oblong.tables.blocks import TREATMENT_WORDS, Recipe
from oblong.tables.dataset import Dataset
from oblong.tables.formula.design import Term, is_whole_column
from oblong.tables.formula.records import Design

if TYPE_CHECKING:
    from oblong.linear.absorb.levels import LevelCodes

_GLANCE = 64  # Rows that spare nearly every table without a 0/1 column a pass.
# Without absorbed effects, dummies are taken for a panel's only if some category has this many.
_FEWEST_UNITS = 10
# So many times √n random rows hold 32 T pairs from one unit, if each unit has T rows.
_SAMPLE_FACTOR = 8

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
    variables = Variables(list(terms), roles=Roles(absorb=keys))
    rows = Dataset(Recipe(Design(tuple(terms.values())), variables), dataset.scan, ())
    layouts = _possible_layouts(rows, dataset.variables.roles.panel)
    for j, unit, period in _staggered(rows, layouts) if layouts else ():
        name, names = rows.labels[j], (":".join(unit), ":".join(period))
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


def _possible_layouts(rows: Dataset, panel: Sequence[Key]) -> list[Layout]:
    """Those in which a sample shows no unit switching off. The likeliest periods come first."""
    cells = next(rows.scan.complete_cells(""))
    if (size := int(_SAMPLE_FACTOR * cells.n_rows**0.5)) < cells.n_rows:
        cells = cells.select(np.random.default_rng(0).integers(cells.n_rows, size=size))
    block, keys = rows.recipe.block(cells), rows.variables.roles.absorb
    columns, found = block.X.to_numpy().T == 1, []
    periods = dict.fromkeys(panel[-1:] or [(name,) for key in keys for name in key])
    for period in sorted(
        (period for period in periods if any(set(period) <= set(key) for key in keys)),
        key=lambda period: not looks_like_periods(period[0], cells.labels[period[0]]),
    ):
        if (ranks := _ranks([cells.labels[name] for name in period])) is None:
            continue
        for unit, groups in zip(keys, block.absorb, strict=True):
            if not set(period) & set(unit):
                units = np.unique(groups.ids, return_inverse=True)[1]
                staying = (j for j, is_on in enumerate(columns) if _stays_on(units, ranks, is_on))
                found += [(j, unit, period) for j in staying]
    return found


def _ranks(parts: Sequence[Labels]) -> Array | None:
    """None for labels with no order in time."""
    try:
        return period_ranks(Keys.of(parts))
    except InputError:
        return None


def _stays_on(units: Array, ranks: Array, is_on: Array) -> bool:
    first_on = np.full(len(units), len(ranks))
    np.minimum.at(first_on, units[is_on], ranks[is_on])
    return bool((is_on | (ranks < first_on[units])).all())


def _staggered(rows: Dataset, layouts: Sequence[Layout]) -> Iterator[Layout]:
    """Those that all the rows bear out."""
    from oblong.linear.absorb.levels import find_levels  # These load Numba.
    from oblong.staggered.timing import Timing

    levels = find_levels(rows, drop_singletons=False)
    keys = [rows.variables.roles.absorb[f] for f in levels.codes.order]
    shelf = Shelf.of(rows, partial(_switches, levels.codes), "Looking for a treatment")
    is_binary = np.all([checked for _, _, checked in shelf], axis=0)
    for j, unit, period in layouts:
        g, f = keys.index(unit), next(f for f, key in enumerate(keys) if set(period) <= set(key))
        ranks = _ranks([levels.labels[f].parts[keys[f].index(name)] for name in period])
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
