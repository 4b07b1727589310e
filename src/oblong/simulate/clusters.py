"""Groups of rows around equally distant centres, with many kinds of noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oblong.core.errors import InputError
from oblong.core.options import check_choice, check_count, check_fraction
from oblong.core.ranges import ranges_within
from oblong.core.records import Array

Shape = tuple[int, int]


def _unequal_columns(rng: np.random.Generator, shape: Shape) -> Array:
    spreads = np.geomspace(0.5, 2, shape[1])
    return rng.standard_normal(shape) * spreads / np.sqrt(np.mean(spreads**2))


def _correlated(rng: np.random.Generator, shape: Shape) -> Array:
    noise = rng.standard_normal(shape)
    for column in range(1, shape[1]):
        noise[:, column] = 0.5 * noise[:, column - 1] + np.sqrt(0.75) * noise[:, column]
    return noise


def _outliers(rng: np.random.Generator, shape: Shape) -> Array:
    noise = rng.standard_normal(shape)
    noise[rng.choice(len(noise), round(0.01 * len(noise)), replace=False)] *= 5
    return noise


_NOISES: dict[str, Callable[[np.random.Generator, Shape], Array]] = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "t5": lambda rng, shape: rng.standard_t(5, shape) * np.sqrt(0.6),
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
    "uniform": lambda rng, shape: rng.uniform(-np.sqrt(3), np.sqrt(3), shape),
    "unequal-columns": _unequal_columns,
    "unequal-groups": lambda rng, shape: rng.standard_normal(shape),
    "correlated": _correlated,
    "outliers": _outliers,
}


@dataclass(frozen=True)
class ClusterData:
    """A sample and the truth behind it.

    Attributes
    ----------
    X : (n_samples, n_features)
    labels : (n_samples,)
    """

    X: Array
    labels: Array


def clustered_rows(
    n_samples: int = 600,
    n_features: int = 30,
    *,
    n_clusters: int = 3,
    distance: float = 6.0,
    noise: str = "normal",
    balanced: bool = True,
    random_state: int | None = 0,
) -> ClusterData:
    """Draw shuffled rows from groups whose centres are ``distance`` apart.

    Parameters
    ----------
    n_samples, n_features, n_clusters
        The numbers of rows, columns and groups.
    distance
        The distance between centres, in standard deviations of the noise. With more columns than
        groups, all pairs are this far apart and each centre sums to zero. Otherwise neighbours
        are: on a regular polygon in the first two columns, or on a line if there is one column.
    noise
        ``"normal"``, ``"t5"``, ``"exponential"`` or ``"uniform"``, each of variance 1; or normal
        with ``"unequal-columns"`` (spreads in a ratio of up to 4), ``"unequal-groups"`` (spreads
        from 0.7 to 1.3), ``"correlated"`` columns (AR(1) with coefficient 0.5) or ``"outliers"``
        (1% of rows with five times the noise).
    balanced
        Whether groups are of equal size, or in the proportions 1 : 2 : ... : ``n_clusters``.
    random_state
        The seed.
    """
    check_count("n_features", n_features)
    check_count("n_clusters", n_clusters)
    check_count("n_samples", n_samples, n_clusters)
    check_choice("noise", noise, _NOISES)
    if not 0 <= distance < np.inf:
        raise InputError(f"distance must be zero or a positive number, not {distance!r}.")
    rng = np.random.default_rng(random_state)
    shares = np.cumsum(np.ones(n_clusters) if balanced else np.arange(1, n_clusters + 1))
    ranks = (rng.permutation(n_samples) + 0.5) / n_samples
    labels = np.searchsorted(shares / shares[-1], ranks)
    X = _NOISES[noise](rng, (n_samples, n_features))
    if noise == "unequal-groups":
        X *= np.linspace(0.7, 1.3, n_clusters)[labels, None]
    if n_clusters > 1:
        X += distance * _unit_centres(n_clusters, n_features, rng)[labels]
    return ClusterData(X, labels)


def _unit_centres(n_clusters: int, n_features: int, rng: np.random.Generator) -> Array:
    if n_features > n_clusters:
        directions = rng.standard_normal((n_features, n_clusters))
        return np.linalg.qr(directions - directions.mean(axis=0))[0].T / np.sqrt(2)
    if n_features == 1:
        return np.arange(n_clusters, dtype=np.float64)[:, None]
    angles = 2 * np.pi * np.arange(n_clusters) / n_clusters
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) / (2 * np.sin(np.pi / n_clusters))
    return np.pad(corners, [(0, 0), (0, n_features - 2)])


def sparse_cells(
    n_cells: int = 2000,
    n_genes: int = 2000,
    *,
    n_types: int = 4,
    density: float = 0.05,
    random_state: int | None = 0,
) -> ClusterData:
    """Draw single-cell counts as log(1 + counts per 10,000), in a ``scipy.sparse.csr_array``.

    Parameters
    ----------
    n_cells, n_genes, n_types
        The numbers of rows, columns and groups. Each type raises 5% of the genes fourfold.
    density
        About this share of the cells of the matrix is not zero. Sequencing depth varies by row.
    random_state
        The seed.
    """
    from scipy import sparse

    check_count("n_types", n_types)
    check_count("n_cells", n_cells, n_types)
    check_count("n_genes", n_genes)
    check_fraction("density", density)
    rng = np.random.default_rng(random_state)
    shares = rng.lognormal(0, 1, n_genes) * np.where(rng.random((n_types, n_genes)) < 0.05, 4, 1)
    shares /= shares.sum(axis=1, keepdims=True)
    reads = np.geomspace(1, 100 * n_genes, 400)
    filled = [-np.expm1(-count * shares[0]).mean() for count in reads]
    depths = np.interp(density, filled, reads) * rng.lognormal(-0.045, 0.3, n_cells)
    labels, blocks = rng.permutation(n_cells) % n_types, []
    for rows in ranges_within(2**22, n_cells, n_genes, 1):
        block = sparse.csr_array(rng.poisson(depths[rows, None] * shares[labels[rows]]))
        totals = np.repeat(block.sum(axis=1), np.diff(block.indptr))
        block.data = np.log1p(1e4 * block.data / totals).astype(np.float32)
        blocks.append(block)
    return ClusterData(sparse.vstack(blocks, format="csr"), labels)
