"""Scores and partial leverages from padded tiles, in one read of the rows.

``matrix`` takes a tile's row to the roots of its partial leverages. Empty weights are ones.
"""

from oblong.core.jit import lean_kernel, subroutine
from oblong.core.linalg.padded_kernels import BYTES, Source, address, dots, fill, times
from oblong.core.linalg.vectors import load, splat, store
from oblong.core.records import Array


@subroutine
def _add(target: int, vector: object) -> None:
    store(target, load(target) + vector)


@lean_kernel
def add_moments(
    source: Source,
    weights: Array,
    counts: Array,
    to_residual: Array,
    matrix: Array,
    roots: Array,
    moments: Array,
    leverages: Array,
) -> None:
    """Sum the shares, those times w e², and the squares of both. Fill any ``leverages``."""
    _, _, _, y, _, tile, _, factors = source
    stride = tile.strides[0]
    for first in range(0, len(y), len(tile) - 1):
        n_rows, own, repeats = fill(source, first), weights[first:], counts[first:]
        times(tile, n_rows, matrix, roots)
        dots(tile, n_rows, address(to_residual), 0, factors)
        for i in range(n_rows):
            factors[i] *= factors[i] * (own[i] if len(own) else 1.0)
        for k in range(0, stride, BYTES):
            shares = squares = scored = scored_squares = splat(0.0)
            for i in range(n_rows):
                root = load(address(roots) + i * stride + k)
                share = root * root * splat(own[i] if len(own) else 1.0)
                score, count = share * splat(factors[i]), splat(repeats[i] if len(repeats) else 1.0)
                shares, squares = shares + share * count, squares + share * count * share
                scored = scored + score * count
                scored_squares = scored_squares + score * count * score
            _add(address(moments) + k, shares)
            _add(address(moments) + stride + k, scored)
            _add(address(moments) + 2 * stride + k, squares)
            _add(address(moments) + 3 * stride + k, scored_squares)
        if len(leverages):
            for i in range(n_rows):
                tile[i, len(matrix)] = 0.0  # In y's place, the roots have the intercept's.
            dots(tile, n_rows, address(roots), stride, factors)
            for i in range(n_rows):
                leverages[first + i] = factors[i]


@lean_kernel
def add_group_sums(
    source: Source,
    weights: Array,
    groups: Array,
    vectors: Array,
    matrix: Array,
    work: Array,
    scores: Array,
    shares: Array,
) -> None:
    """Add w (a'v) a to each row's ``scores``, with w itself in y's place, and any ``shares``.

    v is the only one of ``vectors``, or else the group's own.
    """
    layout, _, _, y, _, tile, _, factors = source
    stride = tile.strides[0]
    for first in range(0, len(y), len(tile) - 1):
        n_rows, own, codes = fill(source, first), weights[first:], groups[first:]
        for k in range(0, stride if len(vectors) > 1 else 0, BYTES):
            for i in range(n_rows):
                vector = load(address(vectors) + codes[i] * stride + k)
                store(address(work) + i * stride + k, vector)
        is_own = len(vectors) > 1
        dots(tile, n_rows, address(work) if is_own else address(vectors), is_own * stride, factors)
        if len(shares):
            times(tile, n_rows, matrix, work)
        for k in range(0, stride, BYTES):
            for i in range(n_rows):
                at = address(tile) + i * stride + k
                store(at, load(at) * splat(factors[i]))
        for i in range(n_rows):
            tile[i, len(layout) + 1] = 1.0
        for i in range(n_rows):
            weight, row, place = splat(own[i] if len(own) else 1.0), i * stride, codes[i] * stride
            for k in range(0, stride, BYTES):
                _add(address(scores) + place + k, load(address(tile) + row + k) * weight)
                if len(shares):
                    root = load(address(work) + row + k)
                    _add(address(shares) + place + k, root * root * weight)
