"""New rows for a model with a short list of columns, whose other columns need not be measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.tables.blocks import Recipe
from oblong.tables.formula.design import inputs_of, width_of
from oblong.tables.read.cells import Cells
from oblong.tables.read.source import Source


@dataclass(frozen=True)
class _PartialRecipe(Recipe):
    """Its design gives the columns at ``positions``, and the model's other columns are gaps."""

    positions: Sequence[int] = ()

    def block(self, cells: Cells, start: int = 0) -> Block:
        labels = self.variables.labels
        present = replace(self.variables, labels=[labels[j] for j in self.positions])
        block = Recipe(self.design, present).block(cells, start)
        values = np.full((cells.n_rows, len(labels)), np.nan)
        values[:, self.positions] = block.X.to_numpy()
        return replace(block, X=Matrix(values, cells.n_rows, labels))


def without_absent_terms(recipe: Recipe, source: Source, shortlist: Array) -> Recipe:
    """Read as gaps any terms that the source lacks and the ``shortlist`` does not use."""
    positions: list[int] = []
    terms, stop, needed = [], 0, set(shortlist.tolist())
    for term in recipe.design.terms:
        own = range(stop, stop := stop + width_of([term]))
        numbers, labels = inputs_of([term])
        if not needed.isdisjoint(own) or all(map(source.has, numbers + labels)):
            terms.append(term)
            positions.extend(own)
    if len(positions) == stop:
        return recipe
    design = replace(recipe.design, terms=tuple(terms))
    return _PartialRecipe(design, recipe.variables, positions=positions)
