"""The normal equations of the effects, solved from sums by level without the rows.

The largest category is eliminated exactly. The others are left with its Schur complement, which
conjugate gradients apply through the cross-table, for all columns at once:

    (D₂'WD₂ - C'(D₁'WD₁)⁻C) e₂ = D₂'Wa - C'(D₁'WD₁)⁻D₁'Wa,    C = D₁'WD₂.

The iteration is Saad's algorithm 9.1 (Iterative Methods for Sparse Linear Systems).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.gram import gram_products
from oblong.core.linalg.vectors import padded_zeros
from oblong.core.records import Array
from oblong.core.rows.matrix import Matrix
from oblong.core.threads import map_threads
from oblong.linear.absorb import kernels, solver_kernels
from oblong.linear.absorb.cross_table import CrossTable
from oblong.linear.absorb.laplacian import LaplacianFactor, factor_pairs

# A column's error, as a share of what the effects leave of it; but no less than rounding allows,
# as a share of the whole column.
TOLERANCE, _ATTAINABLE = 1e-9, 1e-13
# Rounding makes singular equations slightly inconsistent, and past that point further steps do
# harm. So a column also stops once its error has been this small a share, and has grown this much.
_NEAR_ROUNDING, _GROWTH = 1e-10, 30
MAX_STEPS = 2000  # Some ten times what plain steps and then factors take together (see below).
# Factors cost up to a hundred steps to build, and then need some thirty dearer ones.
_STEPS_WORTH_FACTORS = 90
_RATE_STEPS = 8  # Conjugate gradients gather pace, so they are judged only after twice as many.
_NESTED = 1e-12  # The share of a level's weight that rounding leaves when none should be left.
# With a unit diagonal, rounding leaves eigenvalues of about 1e-13 where they should be zero. One
# row that links two groups of a hundred million gives 1e-8.
ZERO_EIGENVALUE = 1e-10
# A task has at least 1 MB of pairs. Each fills a vector of its own, so their number is capped.
_MIN_TASK_PAIRS, _MAX_TASKS = 2**17, 16
_NONE = np.empty((0, 0))


class LevelEquations:
    """D'WD, from the levels' weights and each category's tables. ``is_thin`` skips plain steps."""

    def __init__(
        self,
        weights: Array,
        tables: Sequence[Sequence[CrossTable]],
        spans: Sequence[slice],
        is_thin: bool = False,
    ) -> None:
        self.weights, self.tables, self.spans, self.is_thin = weights, tables, spans, is_thin
        self.low, self.tolerance = spans[0].stop, TOLERANCE
        self.inverses = inverse_of(weights[: self.low], 0.0)
        self.n_pairs = sum(table.n_pairs for table in chain(*tables))

    def solve(
        self, totals: Array, shift: Array, squares: Array, sizes: Array, start: Array | None
    ) -> tuple[Array, Array]:
        """The effects of some columns, and the products that they explain.

        ``totals`` has each level's weight and sums, and is overwritten. The products, and the
        columns' ``squares``, are about ``shift``. ``sizes`` are the sums of squares that set their
        rounding. The products err by the square of the effects' error.
        """
        low, width = self.low, len(shift)
        kernels.centre_sums(cells := totals.reshape(-1), shift, self.weights)
        sums = effects = cells[: len(totals) * width].reshape(-1, width)
        first = Matrix(sums[:low], low)
        products = gram_products(first, np.zeros(width + 1), None, self.inverses, compiled=True)
        explained = products[1:-1, 1:-1]
        if self.tables:
            target, later = self._residuals(_NONE, sums), padded_zeros(len(sums) - low, width)
            residuals = target.copy()
            if start is not None:
                later[:, :width] = start[low:]
                residuals = self._residuals(later, sums)
            left = squares - explained.diagonal() - _dots(later, target + residuals)[:width]
            padding = (0, later.shape[1] - width)
            self._iterate(later, residuals, np.pad(left, padding), np.pad(sizes, padding))
            gained = (target.T @ later + later.T @ residuals)[:width, :width]
            explained += (gained + gained.T) / 2
            list(self._each(partial(self._sweep, later, sums, effects, _NONE), self._tasks[0]))
            effects[low:] = later[:, :width]
        else:
            effects *= self.inverses[:, None]
        effects[:low] += shift
        return effects, explained

    def effect_squares(self, effects: Array) -> Array:
        """For each column, the squares of what cancels when its effects are subtracted."""
        return self.weights[self.low :] @ np.square(effects[self.low :])

    def forget_tables(self) -> None:
        """Free most of the memory, once nothing more is to be solved."""
        self.tables = ()
        for name in ("_tasks", "_factors"):
            vars(self).pop(name, None)

    def complement_times(self, later: Array) -> Array:
        """The Schur complement times vectors that are padded to whole registers."""
        return -self._residuals(later)

    def _residuals(self, later: Array, sums: Array = _NONE) -> Array:
        """The later levels' sums, less their effects and the first category's best ones.

        Either may be empty, for zeros.
        """
        shape = len(self.weights) - self.low, max(later.shape[1], sums.shape[1])

        def task(tables: Sequence[CrossTable]) -> Array:
            out = padded_zeros(*shape)
            if tables[0].rows[0] < self.low:
                self._sweep(later, sums, _NONE, out, tables)
            elif len(later):
                for table in tables:
                    solver_kernels.add_symmetric_product(table.arrays, later, self.low, out)
            return out

        residuals = later * -self.weights[self.low :, None] if len(later) else padded_zeros(*shape)
        for part in self._each(task, list(chain(*self._tasks))):
            residuals -= part
        if len(sums):
            residuals[:, : sums.shape[1]] += sums[self.low :]
        return residuals

    def _sweep(
        self, later: Array, sums: Array, means: Array, out: Array, tables: Sequence[CrossTable]
    ) -> None:
        [scratch] = padded_zeros(1, max(later.shape[1], sums.shape[1]))
        for table in tables:
            solver_kernels.sweep(
                table.arrays, self.inverses, sums, later, self.low, means, out, scratch
            )

    def _each(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[Any]:
        return (map_threads if self.n_pairs > _MIN_TASK_PAIRS else map)(function, tasks)

    @cached_property
    def _tasks(self) -> list[list[Sequence[CrossTable]]]:
        """Even shares of each category's tables, much larger than the vectors that each fills."""
        least, tasks = max(_MIN_TASK_PAIRS, 16 * (len(self.weights) - self.low)), []
        for tables in self.tables:
            n_pairs = sum(table.n_pairs for table in tables)
            count = min(_MAX_TASKS, len(tables), 1 << (n_pairs * 3 // least // 4).bit_length())
            tasks.append([tables[k::count] for k in range(count)])
        return tasks

    @cached_property
    def _inverse_diagonal(self) -> Array:
        def task(tables: Sequence[CrossTable]) -> Array:
            diagonal = np.zeros(len(self.weights) - self.low)
            for table in tables:
                solver_kernels.add_diagonal(table.arrays, self.inverses, self.low, diagonal)
            return diagonal

        diagonal = np.sum(list(self._each(task, self._tasks[0])), axis=0)
        return inverse_of(diagonal, _NESTED * self.weights[self.low :])[:, None]

    @cached_property
    def _factors(self) -> list[LaplacianFactor]:
        return factor_pairs(self.tables, self.spans)

    def _preconditioned(self, residuals: Array) -> Array:
        if not self.is_thin:
            return residuals * self._inverse_diagonal
        out = np.zeros_like(residuals)
        for factor in self._factors:
            factor.add_solution(residuals, out)
        return out

    def _iterate(self, later: Array, residuals: Array, left: Array, sizes: Array) -> None:
        """Conjugate gradients, in place. ``left`` follows each column's sum of squares down."""
        direction, before = padded_zeros(*later.shape), np.zeros(len(left))
        gaps: list[float] = []
        least = np.full(len(left), np.inf)
        for _ in range(MAX_STEPS):
            steepest = self._preconditioned(residuals)
            error = _dots(residuals, steepest)
            allowed = np.maximum(self.tolerance**2 * left, _ATTAINABLE**2 * sizes)
            least = np.minimum(least, error)
            is_stalled = (least <= _NEAR_ROUNDING**2 * sizes) & (error > _GROWTH**2 * least)
            is_open = ~((error <= allowed) | is_stalled)
            if not is_open.any():
                return
            gaps.append(float(np.log(error[is_open] / allowed[is_open]).max()))
            if not self.is_thin and _is_slow(gaps):
                self.is_thin, before[:], least[:] = True, 0.0, np.inf
                continue
            direction *= error * inverse_of(before, 0.0)
            direction += steepest
            change = self._residuals(direction)
            lengths = is_open * error * inverse_of(-_dots(direction, change), 0.0)
            later += lengths * direction
            residuals += lengths * change
            left -= lengths * error
            before = np.where(is_open, error, 0.0)
        raise InputError(
            f"The absorbed effects did not converge in {MAX_STEPS:,} steps, so there is no result. "
            "Weights of very different sizes, or categories that almost repeat each other, can "
            "cause this."
        )


def _is_slow(gaps: list[float]) -> bool:
    """Whether, at the pace of the last steps, too many are still to come."""
    if len(gaps) <= min(2 * _RATE_STEPS, _STEPS_WORTH_FACTORS):
        return False
    convergence_rate = (gaps[-_RATE_STEPS - 1 :][0] - gaps[-1]) / _RATE_STEPS
    return (
        gaps[-1] > convergence_rate * _STEPS_WORTH_FACTORS or len(gaps) > 2 * _STEPS_WORTH_FACTORS
    )


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


def inverse_of(values: Array, floor: Array | float) -> Array:
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > floor)
