"""Sketches that mix rows: means of random groups, and the randomised Hadamard transform.

The second keeps random rows of HD[X, y], for a Walsh-Hadamard matrix H and random signs D (Ailon
and Chazelle, 2009).
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from oblong.core.linalg.buckets import bucket_sums
from oblong.core.linalg.r_factor import RFactor, triangulate
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.covariance.sandwich import classical
from oblong.linear.records import Uncertainty
from oblong.linear.solution import Solution
from oblong.tall import kernels
from oblong.tall.averaging import r_factor_of_means
from oblong.tall.rank import solve_sketch
from oblong.tall.sampling import block_keys, draw_seed, random_share

Mixed = tuple[Solution, Uncertainty]

_SHIFT_ROWS = 64  # The shift only has to lie among the data, to save digits.
_MIN_WINDOW_ROWS = 1024


def _typical_row(rows: Rows, n_rows: int, rng: np.random.Generator) -> Array:
    return random_share(rows, _SHIFT_ROWS / n_rows, draw_seed(rng)).typical_row()


def mix_by_groups(rows: Rows, n_rows: int, size: int, rng: np.random.Generator) -> Mixed:
    shift = _typical_row(rows, n_rows, rng)
    sums = rows.reduce(partial(_random_group_sums, size, draw_seed(rng), shift), add, "Averaging")
    sums = sums[sums[:, 0] > 0]
    solution = solve_sketch(rows, r_factor_of_means(sums, shift))
    return solution, classical(solution, len(sums))


def _random_group_sums(size: int, seed: int, shift: Array, block: Block) -> Array:
    groups = (block_keys(block, seed) * size).astype(np.intp)
    return bucket_sums(block, groups, np.ones(len(groups)), shift, size)


def mix_by_hadamard(rows: Rows, n_rows: int, size: int, rng: np.random.Generator) -> Mixed:
    shift, padded = _typical_row(rows, n_rows, rng), _power_of_two(n_rows)
    # High bits matter only where a source leaves gaps between its row numbers.
    outputs = rng.choice(padded, size, replace=False) + padded * rng.integers(
        2**62 // padded, size=size
    )
    mixed = rows.reduce(partial(hadamard_rows, outputs, draw_seed(rng), shift), add, "Mixing")
    solution = solve_sketch(rows, RFactor(triangulate(mixed / n_rows**0.5), shift, size))
    uncertainty = classical(solution, size)
    # Zero padding leaves the mixed rows slightly correlated, by this factor on average.
    inflation = 1 + size / n_rows - size / padded
    return solution, replace(uncertainty, root=uncertainty.root * inflation**0.5)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def hadamard_rows(outputs: Array, seed: int, shift: Array, block: Block) -> Array:
    """This block's share of the chosen rows of the transform of all the randomly signed rows.

    The transform is a Kronecker product: a short one within each aligned window of rows, times a
    sign that depends on the window. So no block needs any other.
    """
    window = _power_of_two(min(max(len(outputs), _MIN_WINDOW_ROWS), block.X.n_rows))
    mixed = np.zeros((len(outputs), len(shift) + 1))
    for first in range(-(block.start % window), block.X.n_rows, window):
        part = block.select(slice(max(first, 0), first + window))
        signs = np.where(block_keys(part, seed) < 0.5, -1.0, 1.0)
        places = np.arange(len(signs)) + part.start % window
        transformed = bucket_sums(part, places, signs, shift, window)
        kernels.hadamard(transformed.reshape(-1), transformed.shape[1])
        flips = np.bitwise_count(outputs & (block.start + first)) & 1
        kernels.add_signed_rows(transformed, outputs % window, 1.0 - 2.0 * flips, mixed)
    return mixed
