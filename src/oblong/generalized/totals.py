"""The two passes before a fit: the response's totals, and a pilot of the rows."""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.block import Block, stack_blocks
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows
from oblong.core.rows.response_range import row_number
from oblong.core.rows.variables import Roles
from oblong.generalized.families import Binomial, Family

_SHIFT_ROWS = 15  # The range of so many normal values is over one deviation but once in 100,000.
# A column whose mean is this many times its spread loses six digits in products with itself.
_LARGE_MEAN = 1e3


@dataclass(frozen=True)
class ResponseTotals:
    """Weighted sums over the rows of 1, the response, the offset and the least loss.

    ``n_rows`` and ``n_cells`` count what the blocks hold, and ``count`` the observations.
    ``is_whole`` says that the response holds only whole numbers. ``shift`` is zero but for columns
    with a large mean.
    """

    n_rows: int
    n_cells: int
    count: int
    sums: Array
    constant: float
    is_whole: bool
    shift: Array

    def merge(self, other: "ResponseTotals") -> "ResponseTotals":
        return ResponseTotals(
            self.n_rows + other.n_rows,
            self.n_cells + other.n_cells,
            self.count + other.count,
            self.sums + other.sums,
            self.constant + other.constant,
            self.is_whole and other.is_whole,
            self.shift if len(self.shift) else other.shift,
        )

    @property
    def weight(self) -> float:
        return float(self.sums[0])

    @property
    def mean_weight(self) -> float:
        return self.weight / self.count

    @property
    def mean(self) -> float:
        return float(self.sums[1] / self.sums[0])

    @property
    def mean_offset(self) -> float:
        return float(self.sums[2] / self.sums[0])

    @property
    def least_loss(self) -> float:
        return float(self.sums[3])

    def has_trials(self, family: Family, roles: Roles) -> bool:
        """Whether the frequencies are the trials behind shares."""
        return isinstance(family, Binomial) and bool(roles.frequencies) and not self.is_whole

    def null_loss(self, family: Family) -> float:
        """The loss of one mean for all rows. Every loss is linear in the response."""
        mean, loss = np.array([self.mean]), family.loss
        return self.weight * float(loss.values(mean, loss.link.predictor(mean))[0])


def sum_response(rows: Rows, family: Family) -> ResponseTotals:
    """Check the response and sum it. ``constant`` is the likelihood's, at a known dispersion."""
    summarise = partial(_block_totals, family, rows.variables.response)
    totals = rows.reduce(summarise, ResponseTotals.merge, "Reading the response")
    if not totals.weight:
        raise InputError("Every weight is zero, so no row is left to fit.")
    if not 0 < totals.mean < family.range.high:
        classes = rows.variables.classes
        value = f"{totals.mean:g}" if classes is None else repr(classes[int(totals.mean)])
        raise InputError(f"The response is {value} in every row, so it has only one class.")
    return totals


def _block_totals(family: Family, name: str | None, block: Block) -> ResponseTotals:
    y, weights = block.y, block.total_weights
    family.range.check(y, name, partial(row_number, start=block.start))
    ones = np.ones(1)
    offset = 0.0 if block.offset is None else _total(block.offset, weights)
    is_whole = bool((np.rint(y) == y).all())
    if is_whole and _is_countable(y):
        y, weights = _counted(y, weights)
        constant = family.constants(y, weights, ones, 1.0).sum()
    else:
        constant = likelihood_constant(family, 1.0, block) if family.dispersion else 0.0
    total = len(y) if weights is None else weights.sum()
    sums = np.array([total, _total(y, weights), offset, _total(family.least_losses(y), weights)])
    # One block's typical values serve for all, and it costs a small table little to find them.
    shift = _large_means(block) if block.start == 0 else np.empty(0)
    n_rows = block.X.n_rows
    return ResponseTotals(
        n_rows, n_rows * (block.X.n_held + 1), block.count(), sums, float(constant), is_whole, shift
    )


def _is_countable(y: Array) -> bool:
    """Whether a tally of every whole number up to the largest is no longer than the rows."""
    return bool(y.max() < len(y))


def _counted(y: Array, weights: Array | None) -> tuple[Array, Array]:
    counts = np.bincount(y.astype(np.intp), weights).astype(np.float64)
    return np.flatnonzero(counts).astype(np.float64), counts[counts > 0]


def tallied(y: Array, weights: Array | None) -> tuple[Array, Array]:
    """Values and their weights. Small counts come once each, which spares special functions."""
    if _is_countable(y) and (np.rint(y) == y).all():
        return _counted(y, weights)
    return y, np.ones(len(y)) if weights is None else weights


def _total(values: Array, weights: Array | None) -> float:
    return float(values.sum() if weights is None else weights @ values)


def likelihood_constant(family: Family, dispersion: float, block: Block) -> float:
    weights, frequencies = (
        np.ones(1) if given is None else given for given in (block.weights, block.frequencies)
    )
    return float(family.constants(block.y, weights, frequencies, dispersion).sum())


def _large_means(block: Block) -> Array:
    sample = block.X.select(np.arange(_SHIFT_ROWS) * block.X.n_rows // _SHIFT_ROWS).to_numpy()
    if not np.isfinite(sample).all():
        block.X.check_finite(block.start)
    typical = sample[0]
    is_large = np.abs(typical) > _LARGE_MEAN * np.ptp(sample, axis=0)
    return np.where(is_large & (typical != 1), typical, 0.0)  # 1 is a dummy that is mostly set.


def draw_pilot(rows: Rows, family: Family, totals: ResponseTotals, size: int) -> MemoryRows:
    """About ``size`` rows, weighted to stand for all, with every event if those are rare."""
    stride = 2 * totals.weight / size
    blocks = rows.reduce(partial(_draw, family, totals.mean, stride), operator.add, "Sampling")
    return MemoryRows(stack_blocks(blocks))


def _draw(family: Family, mean: float, stride: float, block: Block) -> list[Block]:
    """One row from each stretch of the cumulated sizes, so that order in the rows does no harm."""
    sizes, weights = family.sampling_sizes(block.y, mean), block.total_weights
    edges = np.cumsum(sizes if weights is None else sizes * weights)
    n_points = int(edges[-1] / stride) + 1
    points = (np.arange(n_points) + np.random.default_rng(block.start).random(n_points)) * stride
    picks, counts = np.unique(edges.searchsorted(points[points < edges[-1]]), return_counts=True)
    if not len(picks):
        return []
    drawn = Block(block.X, block.y, offset=block.offset).select(picks)
    return [replace(drawn, weights=counts * stride / sizes[picks])]
