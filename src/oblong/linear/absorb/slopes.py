"""The fitted effects as a model keeps them, where levels have slopes of their own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oblong.core.records import Array
from oblong.linear.absorb.levels import LevelCodes, Levels
from oblong.linear.absorb.lookup import pack_labels
from oblong.linear.absorb.records import AbsorbedEffects, CategoryEffects, LevelSlopes
from oblong.linear.absorb.row_equations import RowEquations


def effects_with_slopes(values: Array, levels: Levels, equations: RowEquations) -> AbsorbedEffects:
    """A level whose rows were all dropped has no effect."""
    order, categories = levels.codes.order, []
    for f in np.argsort(order).tolist():
        span = levels.codes.spans[f]
        is_used = equations.weights[span] > 0
        category = CategoryEffects(
            levels.names[f],
            tuple(map(pack_labels, levels.labels[f].parts)),
            np.where(is_used, values[span], np.nan),
            (levels.counts[span] * is_used).astype(np.int64),
            anchor=order[0] if f else None,
            slopes=tuple(_slopes(values, f, equations)),
        )
        categories.append(category)
    return AbsorbedEffects(tuple(categories), equations.rank, len(levels.owners))


def _slopes(values: Array, category: int, equations: RowEquations) -> Iterator[LevelSlopes]:
    terms = [term for term in equations.codes.terms if term.category == category]
    for term in terms[1:]:
        unfixed = np.flatnonzero(equations.weights[term.span] == 0)
        relation = np.zeros((len(values), 1))
        relation[term.span] = 1.0
        equations.as_given(relation)
        relations = np.hstack([relation[other.span][unfixed] for other in terms])
        yield LevelSlopes(term.slope or "", values[term.span], unfixed, relations)


def with_values(record: AbsorbedEffects, codes: LevelCodes, values: Array) -> AbsorbedEffects:
    """The same levels with another vector of effects, in which every entry counts as fixed."""
    categories = []
    for f, category in zip(np.argsort(codes.order), record.categories, strict=True):
        constant, *terms = (term for term in codes.terms if term.category == f)
        slopes = tuple(
            LevelSlopes(slope.name, values[term.span], slope.unfixed[:0], slope.relations[:0])
            for slope, term in zip(category.slopes, terms, strict=True)
        )
        own = (category.name, category.labels, values[constant.span], category.counts)
        categories.append(CategoryEffects(*own, slopes=slopes))
    return replace(record, categories=tuple(categories))
