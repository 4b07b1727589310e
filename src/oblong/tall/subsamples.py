"""Sketches that choose rows: uniformly, by leverage, or by their extreme values (IBOSS).

Leverage sampling draws a row with chance hᵢ / p and weights it by the inverse (Ma, Mahoney and Yu,
2015). IBOSS takes each column's n / 2p lowest and highest rows (Wang, Yang and Stufken, 2019).
"""

from functools import partial

import numpy as np
from scipy import special

from oblong.core.linalg.products import linear_predictor
from oblong.core.linalg.r_factor import factorise
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.solution import Solution, solve
from oblong.tall import kernels
from oblong.tall.partition import (
    independent_partition,
    lies_outside,
    sequential_partition,
)
from oblong.tall.sampling import (
    CopiedRows,
    block_keys,
    collect,
    draw_seed,
    keys_below,
    random_share,
    route,
)

Chosen = tuple[CopiedRows, Array | None]  # The rows, and their weights in the fit.

_EXTRA_DEPTH = 6  # Pilot rows beyond each loose cut, over those that the true cut should leave.


def _ample(size: int) -> float:
    """A mean count of random draws that is all but sure to give ``size`` of them."""
    return size + 8 * size**0.5 + 40


def choose_uniform(rows: Rows, n_rows: int, size: int, rng: np.random.Generator) -> Chosen:
    sample = collect(rows, partial(_checked_keys_below, _ample(size) / n_rows, draw_seed(rng)))
    return sample.take(np.sort(np.argsort(sample.marks)[:size])), None


def _checked_keys_below(share: float, seed: int, block: Block) -> tuple[Array, Array]:
    _check_block(block)
    return keys_below(share, seed, block)


def _check_block(block: Block) -> None:
    """Look at every cell, so that bad input is an error whether or not its row is drawn."""
    linear_predictor(block.X, np.ones(block.X.n_columns), 0.0, block.start)


def choose_by_leverage(rows: Rows, n_rows: int, size: int, rng: np.random.Generator) -> Chosen:
    """Draws with replacement: a Poisson count for each row, then ``size`` of those at random."""
    full = solve(factorise(rows))
    rate = _ample(size) / full.rank
    sample = collect(rows, partial(_poisson_draws, full, rate, draw_seed(rng)))
    leverage, counts = sample.marks
    counts = rng.multivariate_hypergeometric(counts.astype(np.int64), size)
    drawn = np.flatnonzero(counts)
    return sample.take(drawn), counts[drawn] / leverage[drawn]


def _poisson_draws(full: Solution, rate: float, seed: int, block: Block) -> tuple[Array, Array]:
    leverage = np.empty(block.X.n_rows)
    for rows, tile in design_tiles(block.X, full.shift):
        whitened = tile[:, :-1] @ full.root
        leverage[rows] = np.einsum("ij,ij->i", whitened, whitened)
    keys = block_keys(block, seed)
    positions = np.flatnonzero(keys > np.exp(-rate * leverage))
    counts = np.ceil(special.pdtrik(keys[positions], rate * leverage[positions]))
    return positions, np.array([leverage[positions], np.maximum(counts, 1)])


def choose_extremes(
    rows: Rows, n_rows: int, size: int, rng: np.random.Generator, *, independent: bool
) -> Chosen:
    """IBOSS, exactly, in one pass.

    Only rows beyond loose cuts from a pilot sample are copied. If the true cuts then prove to lie
    within the loose ones, some extreme row may have been missed, and looser cuts are tried.
    """
    n_columns = len(rows.labels)
    per_side, tie_seed = size // (2 * n_columns), draw_seed(rng)
    # A larger pilot gives tighter cuts. This share copies the fewest rows in all.
    pilot_share = min((2 * n_columns * _EXTRA_DEPTH / n_rows) ** 0.5, 0.05)
    pilot = random_share(rows, pilot_share, draw_seed(rng))
    pilot_keys = kernels.keys_of(pilot.numbers, tie_seed)
    depth = int(2.5 * per_side * pilot_share) + _EXTRA_DEPTH
    while True:
        loose = None
        if 4 * depth < len(pilot_keys):
            loose, _ = independent_partition(pilot.columns, pilot_keys, depth)
        sample = collect(rows, partial(_beyond, loose.routing(tie_seed) if loose else None))
        keys = kernels.keys_of(sample.numbers, tie_seed)
        if len(sample.y) >= size:
            if independent:
                cuts, counts = independent_partition(sample.columns, keys, per_side)
            else:
                cuts, left = sequential_partition(sample.columns, keys, group_size=per_side)
                counts = np.ones(len(sample.y))
                counts[left] = 0
            if loose is None or lies_outside(loose, cuts):
                chosen = np.flatnonzero(counts)
                return sample.take(chosen), counts[chosen] if independent else None
        depth *= 4


def _beyond(routing: kernels.Routing | None, block: Block) -> tuple[Array, Array]:
    if routing is None:
        _check_block(block)
    groups = np.zeros(block.X.n_rows) if routing is None else route(routing, block)
    positions = np.flatnonzero(groups < 2 * block.X.n_columns)
    return positions, groups[positions]
