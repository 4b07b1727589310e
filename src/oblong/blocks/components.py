"""Principal components, and the criteria that choose how many to keep.

Bai and Ng's (2002) minimise log V(k) + k P, for the mean squared residual V at rank k and a penalty
P. Ahn and Horenstein's (2013) takes the largest ratio of successive eigenvalues. Large tables use
the randomised range finder of Halko, Martinsson and Tropp (2011), whose advice sets its constants.

For n rows, q columns, g = (n + q) / nq and c = min(n, q), P is g log(1 / g) for "ic1", g log c for
"ic2", and log(c) / c for "ic3".
"""

import numpy as np
from scipy import linalg

from oblong.core.records import Array

CRITERIA = ("ic1", "ic2", "ic3", "ratio")
MOST_CANDIDATES = 15  # A cap on the cost: cross-validation refits for each count.

_EXACT_SIDE = 128  # Up to here an exact decomposition is cheap.
_EXTRA_DIRECTIONS = 4
_POWER_STEPS = 2
# Eigenvalues of a Gram matrix below this share of the largest are rounding error.
RANK_TOLERANCE = 1e-12


def principal_loadings(Z: Array, count: int) -> Array:
    """V D / √n from the SVD of Z, for its leading components. Those past its rank are zero."""
    n_rows, n_columns = Z.shape
    side = min(Z.shape)
    loadings = np.zeros((n_columns, count))
    if found := min(count, side):
        gram = Z.T @ Z if n_columns <= n_rows else Z @ Z.T
        values, vectors = linalg.eigh(gram, subset_by_index=(side - found, side - 1))
        values, vectors = values[::-1], vectors[:, ::-1]
        real = values > RANK_TOLERANCE * values[0]
        scaled = vectors * np.sqrt(np.abs(values)) if n_columns <= n_rows else Z.T @ vectors
        loadings[:, :found] = scaled * real / np.sqrt(n_rows)
    return loadings * leading_signs(loadings)


def rough_loadings(Z: Array, count: int, rng: np.random.Generator) -> Array:
    """Nearly ``principal_loadings``, in a few passes over Z, to start an iteration from."""
    width = count + _EXTRA_DIRECTIONS
    if min(Z.shape) <= max(_EXACT_SIDE, width):
        return principal_loadings(Z, count)
    # The random directions weigh rows, so the order and signs of the columns do not matter.
    basis = rng.standard_normal((len(Z), width))
    for _ in range(_POWER_STEPS):
        basis = linalg.qr((basis.T @ Z @ Z.T).T, mode="economic", check_finite=False)[0]
    return principal_loadings(basis.T @ Z, count) * np.sqrt(width / len(Z))


def leading_signs(loadings: Array) -> Array:
    """The signs that make each factor's largest loading positive."""
    largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])]
    return np.where(largest < 0, -1.0, 1.0)


def most_candidates(n_rows: int, n_columns: int) -> int:
    return max(1, min(MOST_CANDIDATES, min(n_rows, n_columns) // 2))


def count_factors(Z: Array, loadings: Array, criterion: str) -> int:
    """Choose among all but the last of Z's leading components, by Bai and Ng or by the ratio."""
    n_rows, n_columns = Z.shape
    total = np.vdot(Z, Z) / n_rows
    floor = RANK_TOLERANCE * total + np.finfo(float).tiny
    eigenvalues = (loadings**2).sum(axis=0)
    if criterion == "ratio":
        return int(np.argmax(eigenvalues[:-1] / np.maximum(eigenvalues[1:], floor))) + 1
    side, rate = min(Z.shape), (n_rows + n_columns) / (n_rows * n_columns)
    penalty = {
        "ic1": -rate * np.log(rate),
        "ic2": rate * np.log(side),
        "ic3": np.log(side) / side,
    }[criterion]
    residual = np.maximum(total - np.cumsum(eigenvalues[:-1]), floor)
    return int(np.argmin(np.log(residual) + penalty * np.arange(len(residual)))) + 1
