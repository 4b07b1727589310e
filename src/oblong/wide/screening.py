"""Ranking columns by their covariance with a response that is imputed where it is missing.

For column k, a missing yᵢ becomes the mean of the observed yⱼ under the weights K((zᵢₖ - zⱼₖ) / h)
(Xie, Yan and Tang, 2021). K is Epanechnikov's kernel and h = 2.34 m^(-1/3) for m responses: the
constant is Silverman's rule for that kernel, and the rate meets the paper's condition √n h² → 0.
"""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np

from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.wide.columns import column_chunks
from oblong.wide.kernels import impute_draws, impute_means

_CHUNK_CELLS = 2**17  # With its sorted copy, a chunk takes 2 MB of cache.


def imputed_covariances(
    Z: Array,
    y: Array,
    n_imputations: int | None,
    rng: np.random.Generator,
    held_out: Sequence[Array] = (),
) -> Array:
    """Each standardised column's covariance with y, completed from that column alone.

    ``held_out`` are folds: positions that divide up the observed rows. The result has a row for
    the sample without each of them, then a last row for the whole sample. One sort serves all.
    """
    missing = np.isnan(y)
    with_y, without_y = np.flatnonzero(~missing), np.flatnonzero(missing)
    responses = y[with_y] - y[with_y].mean()
    bandwidth = 2.34 * len(with_y) ** (-1 / 3)
    # Without folds, all rows form one, and the empty sample that leaves it out is thrown away.
    n_sets = max(len(held_out), 1) + 1
    folds = np.zeros(len(with_y), dtype=np.int64)
    for k, positions in enumerate(held_out):
        folds[positions] = k
    kept = (folds[:, None] != np.arange(n_sets)).astype(np.float64)
    kept_y = kept * responses[:, None]
    counts = kept.sum(axis=0)
    fallbacks = kept_y.sum(axis=0) / np.maximum(counts, 1)
    n_rows = counts + len(without_y)

    def covariances(chunk: slice, rng: np.random.Generator) -> Array:
        columns = Z.T[chunk]
        targets = columns.take(without_y, axis=1)
        donors = columns.take(with_y, axis=1) if len(without_y) else columns
        products = donors @ kept_y
        totals = np.tile(kept_y.sum(axis=0), (len(columns), 1))
        sums = donors @ kept + targets.sum(axis=1, keepdims=True)
        if len(without_y):
            order = donors.argsort(axis=1, kind="stable" if n_imputations else None)
            donors.sort(axis=1)
            targets.sort(axis=1)
            arguments = (donors, order, targets, responses, folds, fallbacks, bandwidth)
            if n_imputations is None:
                impute_means(*arguments, products, totals, *np.split(np.empty((9, n_sets)), [6]))
            else:
                impute_draws(*arguments, products, totals, int(n_imputations), rng)
        return (products - sums * totals / np.maximum(n_rows, 1)) / np.maximum(n_rows, 1)

    return map_columns(covariances, Z.shape, n_imputations, rng).T[-len(held_out) - 1 :]


def map_columns(
    score: Callable[[slice, np.random.Generator], Array],
    shape: tuple[int, ...],
    n_imputations: int | None,
    rng: np.random.Generator,
) -> Array:
    """Score ranges of columns on the thread pool, each with random numbers of its own."""
    chunks = column_chunks(shape[0], shape[1], _CHUNK_CELLS // ceil((n_imputations or 1) / 10))
    jobs, parts = zip(chunks, rng.spawn(len(chunks)), strict=True), []
    with progress("Screening columns", len(chunks)) as advance:
        for part in map_threads(lambda job: score(*job), jobs):
            parts.append(part)
            advance(1)
    return np.concatenate(parts)


def largest_in_size(values: Array) -> Array:
    """For each column, its entry of largest size, if it has one for each class."""
    values = np.atleast_2d(values)
    return np.take_along_axis(values, np.abs(values).argmax(axis=0)[None], axis=0)[0]


def leading_columns(covariances: Array, count: int) -> Array:
    """The ``count`` columns of largest |covariance|, best first and the lower index on a tie."""
    scores = np.abs(covariances)
    if not (count := min(count, len(scores))):
        return np.arange(0)
    contenders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]]
