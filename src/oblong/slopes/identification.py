"""Which entries of the covariance the design can identify, and bounds for the others.

A matrix N with x'Nx = 0 on every row can be added to the covariance without changing any fitted
variance. Entry (k,l) is bounded over all semidefinite matrices that differ from the estimate by
such an N, and in which only the selected coefficients, k and l vary. If that pins it down, the
unselected slopes that could change it unseen may vary too.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array, Record
from oblong.core.threads import one_blas_thread
from oblong.slopes.barrier import Slice
from oblong.slopes.entries import entries_of
from oblong.slopes.moments import GramFit, NormalEquations
from oblong.slopes.units import StandardUnits

_NEGLIGIBLE = 1e-6  # In standard units, a smaller part in a relation is rounding error.

Pair = tuple[int, int]


@dataclass(frozen=True)
class Relations(Record):
    """The linear dependencies of v(x): its ``aliased`` columns are its ``kept`` @ ``weights``."""

    kept: Array
    aliased: Array
    weights: Array

    @classmethod
    def of(cls, equations: NormalEquations, fit: GramFit) -> "Relations":
        weights = _cleaned(fit.solve(equations.gram[np.ix_(fit.kept, fit.aliased)]))
        involved = weights.any(axis=1)
        return cls(fit.kept[involved], fit.aliased, weights[involved])

    def directions(self, size: int, terms: Array) -> Array:
        """A basis of the matrices N that are zero outside a block of terms, cut to that block."""
        block, entries = entries_of(size).within(terms), entries_of(len(terms))
        position = np.full(size * (size + 1) // 2, -1)
        position[block] = np.arange(len(block))
        usable, inside = position[self.aliased] >= 0, position[self.kept] >= 0
        weights = self.weights[:, usable]
        vectors = np.zeros((weights.shape[1], len(block)))
        vectors[np.arange(len(vectors)), position[self.aliased[usable]]] = -1.0
        vectors[:, position[self.kept[inside]]] = weights[inside].T
        if weights[~inside].any():
            _, sizes, mixes = np.linalg.svd(weights[~inside])
            vectors = _cleaned(mixes[np.count_nonzero(sizes > _NEGLIGIBLE) :] @ vectors)
        return entries.matrix(vectors)

    def unidentified(self, origin: Array, terms: Array) -> Array:
        """Mark the entries, at the user's origin, that can change when only ``terms`` vary."""
        directions, moved = self.directions(len(origin), terms), origin[:, terms]
        changes = np.abs(moved @ directions @ moved.T)
        sizes = np.abs(moved) @ np.abs(directions) @ np.abs(moved).T
        return (changes > _NEGLIGIBLE * sizes).any(axis=0)


def _cleaned(values: Array) -> Array:
    return np.where(np.abs(values) > _NEGLIGIBLE / 100, values, 0.0)


@dataclass(frozen=True)
class IdentifiedSet(Record):
    """One covariance that fits, in standard units, and the relations that leave room for others.

    The diagonal matrix of ``margins`` is meant to exceed the covariance's error in any direction.
    Without it, bounds take the covariance as exact.
    """

    covariance: Array
    relations: Relations
    margins: Array | None = None

    @property
    def terms(self) -> Array:
        return np.flatnonzero(self.covariance.any(axis=0))

    def _loose_slopes(self, origin: Array) -> dict[int, Array]:
        """The unselected slopes that could vary unseen, each with the entries it would change."""
        if not len(self.relations.aliased):
            return {}
        marks = {
            int(term): self.relations.unidentified(origin, np.union1d(self.terms, [term]))
            for term in np.flatnonzero(~self.covariance.any(axis=0))
        }
        return {term: changed for term, changed in marks.items() if changed[term, term]}

    def unidentified(self, origin: Array, in_full_model: Array) -> Array:
        """Mark the entries that have bounds instead of an estimate."""
        loose = self._loose_slopes(origin)
        can_vary = np.isin(np.arange(len(origin)), [*self.terms, *loose])
        marks = in_full_model & np.outer(can_vary, can_vary)
        in_blocks = np.any(
            [self.relations.unidentified(origin, self.terms), *loose.values()], axis=0
        )
        block = np.ix_(self.terms, self.terms)
        marks[block] = in_blocks[block]
        return marks

    def _pairs_by_block(self, origin: Array, wanted: Array) -> dict[tuple[int, ...], list[Pair]]:
        """Group entries by the coefficients that are let vary in order to bound them."""
        selected, loose = set(self.terms.tolist()), self._loose_slopes(origin)
        among_selected = self.relations.unidentified(origin, self.terms)
        groups: dict[tuple[int, ...], list[Pair]] = {}
        for k, m in np.argwhere(np.tril(wanted)).tolist():
            terms = selected | {k, m}
            if terms == selected and not among_selected[k, m]:
                terms |= {term for term, changed in loose.items() if changed[k, m]}
            groups.setdefault(tuple(sorted(terms)), []).append((k, m))
        return groups

    def variance_functionals(
        self, origin: Array, wanted: Array
    ) -> Iterator[tuple[Array, dict[Pair, Array]]]:
        """Blocks of terms, each with a matrix C for (k, 0) and (k, 1), if k's variance is bounded.

        <C, Σ> is identified, and lies below (0) or above (1) that variance whatever Σ is. Being
        linear, it has a standard error. Each C is the best for the covariance with its margins
        added, which keeps it from resting on directions that the rows barely measure.

        A slope's lower bound holds at their means the regressors that no relation involves. Their
        covariances with it would raise the bound, but any uneven noise creates those.
        """
        for block, pairs in self._pairs_by_block(origin, np.diag(wanted)).items():
            terms = np.array(block)
            related = self.relations.directions(len(origin), terms).any(axis=(0, 1)) | (terms == 0)
            whole, functionals = self._slice(terms), {}
            narrow = whole if related.all() else self._slice(terms[related])
            for k, _ in pairs:
                cost = np.outer(origin[k, terms], origin[k, terms])
                if (high := whole.dual_bound(-cost)) is not None:
                    functionals[k, 1] = -high
                used = related if k else np.ones_like(related)
                cells, feasible = np.ix_(used, used), narrow if k else whole
                if self.covariance[k, k] and (low := feasible.dual_bound(cost[cells])) is not None:
                    functionals[k, 0] = np.zeros_like(cost)
                    functionals[k, 0][cells] = low
            yield terms, functionals

    def limits(self, units: StandardUnits, estimate: Array, wanted: Array) -> Array:
        """Bounds in the user's units. An entry that is not ``wanted`` has its estimate twice."""
        origin = units.to_origin
        changes = np.zeros((*origin.shape, 2))
        with one_blas_thread():
            for terms, pairs in self._pairs_by_block(origin, wanted).items():
                feasible, moved = self._slice(np.array(terms)), origin[:, terms]
                margins = moved @ self._margin_matrix(np.array(terms)) @ moved.T
                for k, m in pairs:
                    cost = (np.outer(moved[k], moved[m]) + np.outer(moved[m], moved[k])) / 2
                    reach = np.sqrt(margins[k, k] * margins[m, m])
                    low, high = feasible.least_change(cost), -feasible.least_change(-cost)
                    changes[k, m] = changes[m, k] = low - reach, high + reach
        anchor = np.where(wanted, units.original_covariance(self.covariance), estimate)
        return anchor[..., None] + units.covariance_scales[..., None] * changes

    def _margin_matrix(self, terms: Array) -> Array:
        return np.diag(np.zeros(len(terms)) if self.margins is None else self.margins[terms])

    def _slice(self, terms: Array) -> Slice:
        directions = self.relations.directions(len(self.covariance), terms)
        return Slice(self.covariance[np.ix_(terms, terms)] + self._margin_matrix(terms), directions)
