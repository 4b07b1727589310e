"""A Bayesian factor model of all observed cells, fitted by variational EM.

    z = m + L w + e,   w ~ N(0, I),   eⱼ ~ N(0, ψⱼ),   lⱼ ~ N(0, diag v)

This is the model of Ilin and Raiko (2010), with a noise variance for each column. A factor fades as
its v does. `studies.ablation` varies the constants.

Rows and columns meet only through second moments. A row's scores w are extended to (w, 1) and a
column's loadings l to (l, mean), so one packed matrix per column group carries everything that a
round needs, and nothing of size r × r is ever kept for every row.

With Cⱼ the posterior covariance of lⱼ, a row that has the columns o gets the scores

    (I + Σₒ (lⱼlⱼ' + Cⱼ) / ψⱼ)⁻¹ Σₒ lⱼ (zⱼ - mⱼ) / ψⱼ

A fitted model keeps the diagonal of each Cⱼ.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oblong.blocks.components import leading_signs, rough_loadings
from oblong.blocks.kernels import (
    add_outer_products,
    add_rows,
    congruence_map,
    invert_packed,
    multiply_packed,
)
from oblong.blocks.packed import diagonal_positions, outer_sums, packed_length, unpack
from oblong.blocks.patterns import Layout, Part
from oblong.blocks.records import VariationalFactors
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads, one_blas_thread

_MOST_FACTORS = 20
_MIN_NOISE = 0.005  # As in R's factanal.
_MIN_STRENGTH = 0.01  # A factor with a smaller Σ l² / ψ is dropped.
_MIN_PRIOR = 1e-12  # So that a faded factor's prior precision stays finite.


@dataclass(frozen=True)
class _Columns:
    """The state of the columns between rounds.

    ``moments`` holds, for each group, the sum of E[(l, mean)(l, mean)'] / noise over its columns.
    ``prior`` is the variance of the loadings on each factor.
    """

    mean: Array
    loadings: Array
    noise: Array
    moments: Array
    prior: Array


@one_blas_thread()
def fit_variational(
    Z: Array,
    layout: Layout,
    n_factors: int | None,
    *,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    start: VariationalFactors | None = None,
) -> tuple[VariationalFactors, int, bool]:
    """The model, the rounds taken and whether it settled, for standardised, zero-filled Z.

    Without ``n_factors``, it starts with many factors and drops those that fade.
    """
    n_rows, n_columns = Z.shape
    most = max(1, min(_MOST_FACTORS, n_rows // 3, n_columns // 2))
    if start is None:
        loadings = rough_loadings(Z, most if n_factors is None else n_factors, rng)
        mean, noise = np.zeros(n_columns), np.full(n_columns, 0.5)
    else:
        mean, loadings, noise = start.mean, start.loadings, start.noise
    moments = _group_moments(layout, mean, loadings, noise)
    columns = _Columns(mean, loadings, noise, moments, (loadings**2).mean(axis=0))
    del moments
    previous = None
    with progress("Fitting factors") as advance:
        for n_iter in range(1, max_iter + 1):
            scores, by_group, overall = _update_rows(Z, layout, columns)
            columns, uncertainty, spread = _update_columns(Z, layout, columns, scores, by_group)
            del by_group
            fit = (scores, np.column_stack([columns.loadings, columns.mean]))
            rotated = _rotate(columns, overall / n_rows, spread, prune=n_factors is None)
            settled = (
                previous is not None
                and len(rotated.prior) == len(columns.prior)
                and _rms_change(previous, fit) < tol
            )
            if settled or n_iter == max_iter:
                break
            columns, previous = rotated, fit
            advance(1)
    signed = columns.loadings * leading_signs(columns.loadings)
    return VariationalFactors(columns.mean, signed, columns.noise, uncertainty), n_iter, settled


def is_at_cap(factors: VariationalFactors, n_rows: int) -> bool:
    """Whether all the factors allowed were kept, and each is stronger than noise could make it.

    The threshold is Marchenko and Pastur's upper edge for the eigenvalues of pure noise.
    """
    strengths = (1 / factors.noise) @ factors.loadings**2
    is_clear = strengths > (1 + np.sqrt(len(factors.noise) / n_rows)) ** 2
    return bool(is_clear.sum() == _MOST_FACTORS)


def posterior_scores(factors: VariationalFactors, Z: Array, layout: Layout) -> Array:
    """The expected factors of each row, given the cells that it has."""
    infer = _fitted_inference(factors, Z, layout)
    return np.concatenate([scores for scores, _ in map_threads(infer, layout.row_parts)])


def score_posteriors(factors: VariationalFactors, Z: Array, layout: Layout) -> tuple[Array, Array]:
    """Each row's expected factors, and their packed covariance."""
    parts = layout.row_parts
    scores, by_pattern = zip(
        *map_threads(_fitted_inference(factors, Z, layout), parts), strict=True
    )
    covariances = [own[part.which] for own, part in zip(by_pattern, parts, strict=True)]
    return np.concatenate(scores), np.concatenate(covariances)


def _fitted_inference(
    factors: VariationalFactors, Z: Array, layout: Layout
) -> Callable[[Part], tuple[Array, Array]]:
    n_factors = factors.loadings.shape[1]
    moments = _group_moments(layout, factors.mean, factors.loadings, factors.noise)
    loading_variances = np.zeros((len(moments), n_factors))
    add_rows(loading_variances, layout.group, factors.uncertainty, 1 / factors.noise)
    moments[:, diagonal_positions(n_factors)] += loading_variances
    return _row_inference(Z, layout, factors.loadings / factors.noise[:, None], moments)


def score_weights(factors: VariationalFactors) -> Array:
    """The matrix that takes a complete row, less the model's mean, to its expected factors."""
    weighted = factors.loadings / factors.noise[:, None]
    loading_variances = (1 / factors.noise) @ factors.uncertainty
    return np.linalg.solve(
        weighted.T @ factors.loadings + np.diag(1 + loading_variances), weighted.T
    ).T


def _group_moments(layout: Layout, mean: Array, loadings: Array, noise: Array) -> Array:
    extended = np.column_stack([loadings, mean])
    return outer_sums(extended, layout.group, layout.seen.shape[1], 1 / noise)


def _row_inference(
    Z: Array, layout: Layout, weighted_loadings: Array, moments: Array
) -> Callable[[Part], tuple[Array, Array]]:
    """A function from some rows to their scores, and the scores' packed covariance by pattern."""
    n_factors = weighted_loadings.shape[1]
    length = packed_length(n_factors)

    def infer(part: Part) -> tuple[Array, Array]:
        sums = layout.pattern_sums(part, moments)
        evidence = -sums[part.which, length:-1]
        evidence += (weighted_loadings.T @ Z[part.span].T).T
        sums[:, length:] = 0.0
        sums[:, diagonal_positions(n_factors)] += 1.0
        invert_packed(sums, n_factors)
        return multiply_packed(sums, part.which, evidence), sums

    return infer


def _update_rows(Z: Array, layout: Layout, columns: _Columns) -> tuple[Array, Array, Array]:
    """Each row's (w, 1), and the sums of E[(w, 1)(w, 1)'] over each group's rows and over all."""
    infer = _row_inference(Z, layout, columns.loadings / columns.noise[:, None], columns.moments)
    scores = np.ones((len(Z), len(columns.prior) + 1))

    def summarise(part: Part) -> tuple[Array, Array]:
        own = scores[part.span]
        own[:, :-1], moments = infer(part)
        moments *= np.bincount(part.which)[:, None]
        add_outer_products(moments, part.which, own, np.ones(len(own)))
        return layout.group_sums(part, moments), moments.sum(axis=0)

    summaries = map_threads(summarise, layout.row_parts)
    by_group, overall = next(summaries)
    for part_by_group, part_overall in summaries:
        by_group += part_by_group
        overall += part_overall
    return scores, by_group, overall


def _update_columns(
    Z: Array, layout: Layout, old: _Columns, scores: Array, by_group: Array
) -> tuple[_Columns, Array, Array]:
    """The new columns, the variance of each loading, and the mean of E[l l'] over columns."""
    n_columns, n_factors = old.loadings.shape
    length, diagonal = packed_length(n_factors), diagonal_positions(n_factors)
    prior_precision = 1 / np.maximum(old.prior, _MIN_PRIOR)
    mean, noise = np.empty(n_columns), np.empty(n_columns)
    loadings, uncertainty = np.empty_like(old.loadings), np.empty_like(old.loadings)

    def update(part: Part) -> tuple[Array, Array]:
        span, group = part.span, layout.group[part.span]
        old_mean, old_noise = old.mean[span], old.noise[span]
        score_sums, count = by_group[group, length:-1], by_group[group, -1]
        cross = -old_mean[:, None] * score_sums
        cross += (scores[:, :-1].T @ Z[:, span]).T
        # A + noise / prior, whose inverse is the covariance of the loadings in units of the noise.
        inverse = by_group[group, :length]
        inverse[:, diagonal] += old_noise[:, None] * prior_precision
        invert_packed(inverse, n_factors)
        own = loadings[span] = multiply_packed(inverse, np.arange(len(cross)), cross)
        uncertainty[span] = old_noise[:, None] * inverse[:, diagonal]
        shrinkage = n_factors - (own**2 + uncertainty[span]) @ prior_precision
        # Standardised cells sum to zero, and their squares to their count.
        squares = count * (1 + old_mean**2) - np.vecdot(own, cross) + old_noise * shrinkage
        noise[span] = np.maximum((squares + 1) / (count + 2), _MIN_NOISE)
        mean[span] = -np.vecdot(own, score_sums) / count
        extended = np.column_stack([own, mean[span]])
        moments = outer_sums(extended, part.which, len(part.classes), 1 / noise[span])
        add_rows(moments, part.which, inverse, old_noise / noise[span])
        return moments, unpack(old_noise @ inverse, n_factors) + own.T @ own

    moments, spread = np.zeros_like(by_group), np.zeros((n_factors, n_factors))
    for part, (part_moments, part_spread) in zip(
        layout.column_parts, map_threads(update, layout.column_parts), strict=True
    ):
        moments[part.classes] += part_moments
        spread += part_spread
    return _Columns(mean, loadings, noise, moments, old.prior), uncertainty, spread / n_columns


def _rotate(columns: _Columns, score_moments: Array, spread: Array, *, prune: bool) -> _Columns:
    """Move to the basis where scores are standard and loadings uncorrelated, strongest first."""
    n_factors = len(spread)
    second = unpack(score_moments, n_factors + 1)
    centre = second[-1, :-1]
    root = np.linalg.cholesky(second[:-1, :-1] - np.outer(centre, centre))
    prior, rotation = np.linalg.eigh(root.T @ spread @ root)
    prior, basis = prior[::-1], root @ rotation[:, ::-1]
    loadings = columns.loadings @ basis
    if prune:
        kept = (1 / columns.noise) @ loadings**2 > _MIN_STRENGTH
        prior, basis, loadings = prior[kept], basis[:, kept], loadings[:, kept]
    extended = np.zeros((n_factors + 1, len(prior) + 1))
    extended[:-1, :-1], extended[:-1, -1], extended[-1, -1] = basis, centre, 1.0
    return _Columns(
        columns.mean + columns.loadings @ centre,
        np.ascontiguousarray(loadings),
        columns.noise,
        columns.moments @ congruence_map(extended),
        prior,
    )


def _rms_change(before: tuple[Array, Array], after: tuple[Array, Array]) -> float:
    """The root mean square difference of two fits W L', without forming either."""

    def inner(first: tuple[Array, Array], second: tuple[Array, Array]) -> float:
        return float(np.vdot(first[0].T @ second[0], first[1].T @ second[1]))

    squares = inner(before, before) - 2 * inner(before, after) + inner(after, after)
    return float(np.sqrt(max(squares, 0.0) / (len(after[0]) * len(after[1]))))
