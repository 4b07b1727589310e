"""A forward search for the terms that the mean lacks.

Such a term makes the residuals large where its regressors are, just as a random slope does. Each
step adds the candidate c of largest (c'We)² / c'Wc, for residuals e and c net of the terms so far,
if its score test passes at a Bonferroni level. `studies.ablation` varies the constants.

The candidates are every square and, for the selected slopes, powers up to the eighth, products with
the other terms, and a shifted logarithm if the regressor is skewed to the right. With few columns,
all get that treatment. A term must also pass a robust Wald test.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc

from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.penalized.forward import ForwardSelection
from oblong.slopes.candidates import Term, candidate_terms
from oblong.slopes.sample import Regression, Sums, Tiles, WeightedColumns, WeightedRows
from oblong.slopes.terms import AddedTerms, Column
from oblong.slopes.units import with_terms

_LEVEL = 0.001  # Over all candidates together. A term that can pass for a slope is far beyond it.
_ROBUST_LEVEL = 0.05  # The same for the robust test, which only guards against wrong weights.
_MAX_STEPS = 16  # A cap on the cost of one search.
_ROWS_PER_COLUMN = 20  # With fewer, added columns would take over 5% of the degrees of freedom.
# A term must explain this share of the residual variance, or a huge table would take them all.
_LEAST_SHARE = 2e-4
MAX_INFLATION = 1e7  # More would cost the Gram matrix of the means too many digits.
_LEAST_PIVOT = 1 / MAX_INFLATION


@dataclass(frozen=True)
class Needed:
    """A term that passed, its Bonferroni-adjusted p-value, and the variance that it explains."""

    term: Term
    p_value: float
    explained: float


@dataclass
class CurvatureSearch:
    """What one fit has searched so far. With ``adds``, any find calls for a refit."""

    adds: bool
    is_due: bool = True
    watched: set[int] = field(default_factory=set)
    needed: list[Needed] = field(default_factory=list)

    @property
    def wants_refit(self) -> bool:
        return self.adds and bool(self.needed)

    def gram(self, sample: WeightedRows, regression: Regression, varying: Array) -> Array:
        """A regression's Gram matrix. The pass also searches, if due or if new slopes vary."""
        terms, size = [], sample.regressors.size
        if self.is_due or not self.watched.issuperset(varying.tolist()):
            self.is_due, self.watched = False, self.watched | set(varying.tolist())
            terms = candidate_terms(sample, self.watched)
        columns = list(dict.fromkeys(column for term in terms for column in term.columns))
        gram = sample.gram(_widened(sample, regression, columns), "Fitting the means")
        if terms:
            self.needed = _needed_terms(sample, regression, terms, columns, gram)
        own = [*range(size), -1]
        return gram[np.ix_(own, own)]


def _as_terms(sample: WeightedRows, columns: list[Column]) -> AddedTerms:
    return AddedTerms((), np.array(columns, dtype=np.int64).reshape(-1, 2, 2), sample.ranges)


def _widened(sample: WeightedRows, regression: Regression, columns: list[Column]) -> Regression:
    return partial(_tiles_with_terms, regression, _as_terms(sample, columns))


def _tiles_with_terms(regression: Regression, terms: AddedTerms, block: Block) -> Tiles:
    return ((with_terms(Z, terms), weights) for Z, weights in regression(block))


def _forward(
    sample: WeightedRows, terms: list[list[int]], gram: Array
) -> list[tuple[int, list[int]]]:
    """The terms that pass as if the weights were right, each with its independent columns."""
    size, norms = sample.regressors.size, np.sqrt(np.maximum(gram.diagonal(), gram[0, 0]))
    gram = gram / np.outer(norms, norms)
    on_mean = np.linalg.solve(gram[:size, :size], gram[:size, size:])
    start = gram[size:, size:] - gram[size:, :size] @ on_mean
    search = ForwardSelection.of_gram(start)

    def inflation(places: list[int]) -> float:
        """The most that these columns would add to any variance inflation factor."""
        mixes = np.vstack([np.eye(len(places)), on_mean[:, places]])
        return (mixes @ np.linalg.inv(start[np.ix_(places, places)]) * mixes).sum(axis=1).max()

    thresholds = chdtri(np.arange(1, max(map(len, terms)) + 1), _LEVEL / len(terms))
    room = sample.n_rows // _ROWS_PER_COLUMN - sample.regressors.added.size
    room = min(room, (sample.n_rows - size) // 2)
    steps: list[tuple[int, list[int]]] = []
    taken = search.chosen
    while len(steps) < _MAX_STEPS and (residual := search.residual_squares) > _LEAST_PIVOT**2:
        best, strongest, products = None, 1.0, start - search.factor.T @ search.factor
        for number, places in enumerate(terms):
            trial = ForwardSelection.of_gram(products[[*places, -1]][:, [*places, -1]])
            trial.enter_independent(range(len(places)), _LEAST_PIVOT)
            share, used = 1 - trial.residual_squares / residual, [places[k] for k in trial.chosen]
            if not 0 < len(used) <= room - len(taken) or share < _LEAST_SHARE:
                continue
            strength = sample.size * share / thresholds[len(used) - 1]
            # Powers of a three-valued regressor tie with its square: keep the earlier, simpler one.
            if strength > strongest * (1 + 1e-6) and inflation(taken + used) < MAX_INFLATION:
                best, strongest = (number, used), strength
        if best is None:
            break
        steps.append(best)
        search.enter_independent(best[1], 0.0)
    return steps


def _needed_terms(
    sample: WeightedRows,
    regression: Regression,
    terms: list[Term],
    columns: list[Column],
    gram: Array,
) -> list[Needed]:
    """Select forwards, and keep the steps that also pass a robust Wald test."""
    place, size = {column: k for k, column in enumerate(columns)}, sample.regressors.size
    steps = _forward(sample, [[place[column] for column in term.columns] for term in terms], gram)
    if not steps:
        return []
    used = [k for _, places in steps for k in places]
    order = [*range(size), *(size + k for k in used)]
    basis = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(order, order)]))
    effects = basis @ gram[order, -1]
    widened = _widened(sample, regression, [columns[k] for k in used])
    counts = [len(places) for _, places in steps]
    scores = partial(_scores, widened, basis, effects, np.repeat(np.cumsum(counts) - 1, counts))
    covariance, df = sample.covariance_of_sums(scores, len(used))

    needed, stop, effects = [], 0, effects[size:]
    for number, places in steps:
        own, count = slice(stop, stop := stop + len(places)), len(places)
        wald = effects[own] @ np.linalg.lstsq(covariance[own, own], effects[own])[0]
        if np.isinf(df):
            p_value = len(terms) * chdtrc(count, wald)
        else:  # Hotelling's F, which is NaN when there are too few clusters.
            denominator_df = df + 1 - count
            p_value = len(terms) * fdtrc(
                count, denominator_df, wald * denominator_df / (df * count)
            )
        if p_value < _ROBUST_LEVEL:
            explained = float(effects[own] @ effects[own] / gram[0, 0])
            # A power whose square failed still needs that square, but no column that was skipped.
            term = terms[number]
            independent = tuple(column for column in term.columns if place[column] in used)
            needed.append(Needed(replace(term, columns=independent), float(p_value), explained))
    return needed


def _scores(
    regression: Regression, basis: Array, effects: Array, ends: Array, block: Block
) -> Tiles:
    """Each step's orthonormal columns times its HC3 residuals, so that no lone row carries a term.

    ``ends`` gives, for each new column, the last one of its step.
    """
    size = len(effects) - len(ends)
    start = effects[:size] @ basis[:size]
    for Z, weights in regression(block):
        columns = basis[size:] @ Z[:-1]
        residuals = Z[-1] - start @ Z[:-1] - np.cumsum(effects[size:, None] * columns, axis=0)
        residuals /= np.maximum(1 - weights * np.cumsum(columns**2, axis=0), 1e-6)
        yield columns * residuals[ends], weights


def with_added(sample: WeightedRows, needed: list[Needed]) -> WeightedRows:
    """The sample with more terms in its mean, each less its average and its average slopes."""
    old = sample.regressors.added
    columns = dict.fromkeys([*old.columns, *(c for found in needed for c in found.term.columns)])
    names = {*old.names, *(name for found in needed for name in found.term.names)}
    terms = _as_terms(sample, list(columns))
    plain = sample.with_columns(added=AddedTerms()).columns
    [sums] = sample.sum(partial(_block_linear_parts, plain, terms), "Averaging the slopes")
    added = replace(
        terms,
        names=tuple(sorted(names, key=lambda name: (":" in name, name))),
        linear_parts=sums / sample.size,
    )
    return sample.with_columns(added=added)


def _block_linear_parts(columns: WeightedColumns, terms: AddedTerms, block: Block) -> Sums:
    sums = np.zeros((terms.size, len(terms.ranges)))
    for Z, weights in columns.tiles(block, np.zeros(len(terms.ranges))):
        for number, position, values in terms.derivatives(Z):
            sums[number, position] += weights @ values
    return (sums,)
