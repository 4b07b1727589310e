"""The normal equations of the effects, solved from sums by level without the rows.

The largest category is eliminated exactly. The others are left with its Schur complement, which
conjugate gradients apply through the cross-table, for all columns at once.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.vectors import WIDTH
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.linear.absorb import solver_kernels
from oblong.linear.absorb.cross_table import CrossTable

# A column's error, as a share of what the effects leave of it; but no less than rounding allows,
# as a share of the whole column.
TOLERANCE, _ATTAINABLE = 1e-10, 1e-13
MAX_STEPS = 2000
# Factors cost some ten steps to build, and then need about thirty.
_STEPS_WORTH_FACTORS = 45
_NESTED = 1e-12  # The share of a level's weight that rounding leaves when none should be left.
_MIN_TASK_PAIRS, _MAX_TASKS = 2**17, 16
_NONE = np.empty((0, 0))


class LevelEquations:
    """D'WD, from each level's weight and the cross-table. ``is_thin`` skips the plain steps."""

    def __init__(
        self, weights: Array, table: CrossTable, spans: Sequence[slice], is_thin: bool = False
    ) -> None:
        self.weights, self.table, self.spans, self.is_thin = weights, table, spans, is_thin
        self.low, self.n_steps, self.tolerance = spans[0].stop, 0, TOLERANCE
        self.inverses = _inverse(weights[: self.low], 0.0)

    def solve(
        self, sums: Array, shift: Array, squares: Array, sizes: Array, start: Array | None
    ) -> tuple[Array, Array]:
        """The effects of columns with these ``sums`` by level, and the products they explain.

        The products, and the columns' ``squares``, are about ``shift``. ``sizes`` are the sums of
        squares that set their rounding. The products err by the square of the effects' error.
        """
        shifted = np.multiply.outer(self.weights, -shift)
        shifted += sums
        effects, explained = self._solve(shifted, squares, sizes, start)
        effects[: self.low] += shift
        return effects, explained

    def _solve(
        self, sums: Array, squares: Array, sizes: Array, start: Array | None
    ) -> tuple[Array, Array]:
        low, width = self.low, sums.shape[1]
        effects = np.empty_like(sums)
        explained = sums[:low].T @ np.multiply(
            sums[:low], self.inverses[:, None], out=effects[:low]
        )
        if len(self.spans) == 1:
            return effects, explained
        later = np.zeros((len(sums) - low, -(-width // WIDTH) * WIDTH))
        target = self._residuals(later, sums)
        residuals = target.copy()
        if start is not None:
            later[:, :width] = start[low:]
            residuals = self._residuals(later, sums)
        left = squares - explained.diagonal() - _dots(later, target + residuals)[:width]
        padding = (0, later.shape[1] - width)
        self._iterate(later, residuals, np.pad(left, padding), np.pad(sizes, padding))
        residuals = self._residuals(later, sums, effects)
        effects[low:] = later[:, :width]
        gained = (target.T @ later + later.T @ residuals)[:width, :width]
        return effects, explained + (gained + gained.T) / 2

    def complement_times(self, later: Array) -> Array:
        """The Schur complement times vectors that are padded to whole registers."""
        return -self._residuals(later)

    def _residuals(self, later: Array, sums: Array = _NONE, effects: Array = _NONE) -> Array:
        """The later levels' sums, less their effects and the first category's best ones."""

        def task(it: CrossTable) -> Array:
            out, arrays = np.zeros_like(later), (it.rows, it.starts, it.columns, it.values)
            if it.rows[0] >= self.low:
                solver_kernels.add_symmetric_product(*arrays, later, self.low, out)
            else:
                scratch = np.zeros(later.shape[1])
                solver_kernels.sweep(
                    *arrays, self.inverses, sums, later, self.low, effects, out, scratch
                )
            return out

        residuals = later * -self.weights[self.low :, None]
        is_large = len(self.table.values) > _MIN_TASK_PAIRS
        for part in map_threads(task, self._tasks) if is_large else map(task, self._tasks):
            residuals -= part
        if len(sums):
            residuals[:, : sums.shape[1]] += sums[self.low :]
        return residuals

    @cached_property
    def _tasks(self) -> list[CrossTable]:
        """Even shares of the pairs, each much larger than the vectors that it must fill."""
        starts, low, tasks = self.table.starts, self.low, []
        least = max(_MIN_TASK_PAIRS, 32 * (len(self.weights) - low))
        for begin, end in ((0, low), (low, self.spans[-1].start)):
            n_tasks = min(_MAX_TASKS, 1 << int((starts[end] - starts[begin]) // least).bit_length())
            cuts = starts.searchsorted(np.linspace(starts[begin], starts[end], n_tasks + 1)[1:-1])
            edges = [begin, *cuts.clip(begin, end).tolist(), end]
            tasks += [self.table.part(slice(a, b)) for a, b in pairwise(edges) if b > a]
        return tasks

    @cached_property
    def _inverse_diagonal(self) -> Array:
        table, diagonal = self.table, np.zeros(len(self.weights) - self.low)
        solver_kernels.add_diagonal(
            table.starts, table.columns, table.values, self.inverses, self.low, diagonal
        )
        return _inverse(diagonal, _NESTED * self.weights[self.low :])[:, None]

    @cached_property
    def _factors(self) -> list:
        from oblong.linear.absorb.laplacian import factor_pairs

        return factor_pairs(self.table, self.spans)

    def _preconditioned(self, residuals: Array) -> Array:
        if not self.is_thin:
            return residuals * self._inverse_diagonal
        out = np.zeros_like(residuals)
        for factor in self._factors:
            factor.add_solution(residuals, out)
        return out

    def _iterate(self, later: Array, residuals: Array, left: Array, sizes: Array) -> None:
        """Conjugate gradients, in place. ``left`` follows each column's sum of squares down."""
        direction, before = np.zeros_like(later), np.zeros(len(left))
        gaps: list[float] = []
        for _ in range(MAX_STEPS):
            steepest = self._preconditioned(residuals)
            error = _dots(residuals, steepest)
            allowed = np.maximum(self.tolerance**2 * left, _ATTAINABLE**2 * sizes)
            is_open = ~(error <= allowed)
            if not is_open.any():
                return
            gaps.append(float(np.log(error[is_open] / allowed[is_open]).max()))
            if not self.is_thin and _is_slow(gaps):
                self.is_thin, before = True, np.zeros(len(left))
                continue
            direction *= error * _inverse(before, 0.0)
            direction += steepest
            change = self._residuals(direction)
            lengths = is_open * error * _inverse(-_dots(direction, change), 0.0)
            later += lengths * direction
            residuals += lengths * change
            left -= lengths * error
            before, self.n_steps = is_open * error, self.n_steps + 1
        raise InputError(
            f"The absorbed effects did not converge in {MAX_STEPS:,} steps, so there is no result. "
            "Weights of very different sizes, or categories that almost repeat each other, can "
            "cause this."
        )


def _is_slow(gaps: list[float]) -> bool:
    """Whether, at the pace of the last three steps, too many are still to come."""
    if len(gaps) <= 4:
        return False
    pace = (gaps[-4] - gaps[-1]) / 3
    return gaps[-1] > pace * _STEPS_WORTH_FACTORS or len(gaps) > 2 * _STEPS_WORTH_FACTORS


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


def _inverse(values: Array, floor: Array | float) -> Array:
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > floor)
