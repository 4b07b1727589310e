"""Variables whose own effect the absorbed effects hold, so that a fit shows only part of it.

In ``y ~ x + x:b | firm``, with b fixed within each firm, the slope of ``x:b`` is known but b's
effect is not. The same holds beside dummies, and for a column that is itself absorbed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.hashing import scrambled
from oblong.core.rows.keys import Keys
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.variables import Roles, Variables
from oblong.fitting.held import gathered
from oblong.fitting.variables import Variable, Whole
from oblong.linear.least_squares import find_effects
from oblong.tables.blocks import Recipe
from oblong.tables.formula.derived import PlacedTerm
from oblong.tables.formula.design import COLUMN, labels_of, numbers_of
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan


def absorbed_variables(
    variables: Sequence[Variable], terms: Sequence[PlacedTerm], recipe: Recipe, scan: Scan
) -> tuple[list[Variable], list[Caution]]:
    """One with a term of its own needs no look at the rows: the fit would have dropped that."""
    roles, slopes = recipe.variables.roles, recipe.design.slopes
    held = {name for key in roles.absorb for name in key if len(key) == 1}
    held |= {name for slope in slopes for name in slope.factor.columns}
    used = [{name for factor in factors for name in factor.columns} for factors, _ in terms]
    dummies = [
        factors
        for factors, _ in terms
        if all(factor.levels and factor.expression == COLUMN for factor in factors)
    ]
    found, cells = [], None
    for variable in variables:
        own = set(variable.columns)
        others = [term for term in dummies if own.isdisjoint(factor.columns[0] for factor in term)]
        if own & held:
            found.append(variable)
        elif own not in used and (roles.absorb or others):
            cells = cells or gathered(scan)
            bare = replace(
                recipe, design=replace(recipe.design, terms=(), response=None), instruments=()
            )
            keys = [Keys.of([labels_of(factor, cells) for factor in term]) for term in others]
            absorbed = replace(bare, response_range=None).block(cells).absorb
            is_explained = _is_explained(_values(variable, cells), (*absorbed, *keys))
            if is_explained or (is_explained is None and roles.absorb):
                found.append(variable)
    names = [name for variable in found for name in variable.columns]
    message = (
        f"No marginal effect for {quote_names(names)}: in these rows it does not vary apart from "
        "the effects of other categories, which hold its own."
    )
    return found, [Caution("data", message)] if found else []


def _values(variable: Variable, cells: Cells) -> Array:
    """A category gets an arbitrary number for each level."""
    if isinstance(variable, Whole) and not variable.factor.levels:
        return np.ascontiguousarray(numbers_of(variable.factor, cells)[0])
    if isinstance(variable, Whole):
        return scrambled(labels_of(variable.factor, cells).ids()) / 2.0**63
    if (name := variable.columns[0]) in cells.numbers:
        return np.ascontiguousarray(cells.numbers[name])
    return scrambled(cells.labels[name].ids()) / 2.0**63


def _is_explained(values: Array, keys: tuple[Keys, ...]) -> bool | None:
    """None if these rows cannot tell."""
    if not np.ptp(values):
        return None
    X = Matrix(values[:, None], len(values))
    names = tuple((str(k),) for k in range(len(keys)))
    rows = MemoryRows(
        Block(X, np.zeros(len(values)), absorb=keys), Variables(X.labels, roles=Roles(absorb=names))
    )
    try:
        factor = find_effects(rows, False).factorise(rows)
    except InputError:  # Each row is alone in its level.
        return None
    return not factor.solve().kept[1]
