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
from oblong.core.rows.periods import looks_like_periods, period_ranks
from oblong.core.rows.shelf import Shelf
from oblong.core.rows.variables import Key, Roles, Variables
from oblong.tables.blocks import TREATMENT_WORDS, Recipe
from oblong.tables.dataset import Dataset
from oblong.tables.formula.design import Term, is_whole_column
from oblong.tables.formula.records import Design
from oblong.tall.method import ExactMethod

if TYPE_CHECKING:
    from oblong.linear.absorb.levels import LevelCodes, Levels

_GLANCE = 64  # Rows that spare nearly every table without a 0/1 column a pass.
# Without absorbed effects, dummies are taken for a panel's only if some category has this many.
_FEWEST_UNITS = 10


def staggered_finding(method: Method, dataset: Dataset) -> str:
    """Empty, unless a 0/1 column switches on at different dates and stays on."""
    if not isinstance(method, ExactMethod) or dataset.variables.instruments:
        return ""
    if len(keys := _effects(dataset)) < 2:
        return ""
    fit = method.result_
    if not (terms := _binary_terms(dataset, set(compress(fit.labels, fit.kept[1:])))):
        return ""
    variables = Variables(list(terms), roles=Roles(absorb=keys))
    rows = Dataset(Recipe(Design(tuple(terms.values())), variables), dataset.scan, ())
    for name, unit, period in _staggered(rows, dataset.variables.roles.panel):
        names = ":".join(unit), ":".join(period)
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


def _orders(
    keys: Sequence[Key], panel: Sequence[Key], levels: "Levels"
) -> Iterator[tuple[bool, int, Key, Array]]:
    """Each part of a category that may be the period: if it looks unlike one, and levels' ranks."""
    for f, (key, labels) in enumerate(zip(keys, levels.labels, strict=True)):
        parts = dict(zip(key, labels.parts, strict=True))
        for period in panel[-1:] or [(name,) for name in key]:
            if set(period) <= set(key):
                try:
                    ranks = period_ranks(Keys.of([parts[name] for name in period]))
                except InputError:  # Labels with no order in time.
                    continue
                yield not looks_like_periods(period[0], parts[period[0]]), f, period, ranks


def _staggered(rows: Dataset, panel: Sequence[Key]) -> Iterator[tuple[str, Key, Key]]:
    from oblong.linear.absorb.levels import find_levels  # These load Numba.
    from oblong.staggered.timing import Timing

    levels = find_levels(rows, drop_singletons=False)
    keys = [rows.variables.roles.absorb[f] for f in levels.codes.order]
    shelf = Shelf.of(rows, partial(_switches, levels.codes), "Looking for a treatment")
    is_binary = np.all([checked for _, _, checked in shelf], axis=0)
    for _, f, period, ranks in sorted(_orders(keys, panel, levels), key=lambda order: order[0]):
        for unit in (g for g, key in enumerate(keys) if not set(period) & set(key)):
            for j in np.flatnonzero(is_binary):
                parts = ((codes[unit], codes[f], is_on[j]) for codes, is_on, _ in shelf)
                timing = Timing.of(parts, len(levels.labels[unit].ids), ranks)
                if timing.is_staggered and not len(timing.switched_off):
                    yield rows.labels[j], keys[unit], period


def _switches(level_codes: "LevelCodes", block: Block) -> tuple[Array, Array, Array]:
    """The rows' levels, where each column is 1, and whether it is 0 everywhere else."""
    codes = (level_codes.of(block) - level_codes.edges[:-1, None]).astype(np.int32)
    is_on = np.ascontiguousarray((values := block.X.to_numpy().T) == 1)
    return codes, is_on, (is_on | (values == 0)).all(axis=1)
