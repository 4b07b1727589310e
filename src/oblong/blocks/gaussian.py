"""Filling by regularised Gaussian EM: each gap is a ridge regression on the cells that a row has.

Absent columns u get mᵤ + Sᵤₒ(Sₒₒ + λI)⁻¹(zₒ - mₒ), as in Schneider (2001).

Rows are extended by a constant 1, so that one matrix of second moments holds the means too. A
pattern with many rows is solved on its observed columns. Scattered gaps are solved on the few
columns that each row lacks, through the inverse of the whole matrix. The answers are the same.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import iadd, methodcaller

import numpy as np

from oblong.blocks.kernels import LANES, add_block, invert_packed, multiply_packed, take_block
from oblong.blocks.packed import diagonal_positions
from oblong.blocks.patterns import Layout, spans
from oblong.blocks.records import GaussianMoments
from oblong.core.progress import progress
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.threads import map_threads
from oblong.penalized.ridge import Spectrum

MOST_COLUMNS = 10_000  # Each matrix of moments then takes 800 MB.

_ROUNDS = 10  # Fixed, as a round costs a pass. EM need not have converged.
# Work is counted in the arithmetic operations that a matrix product does in the same time.
_CALL_WORK, _SPECTRUM_WORK = 6e6, 10
_TASK_CELLS = 2**21  # 16 MB for each thread.
_SOLVE_STEP = 64  # The side of a block. It affects only speed.

# Adds to a matrix H for which H + H' is the sum of the expected (z, 1)(z, 1)' over some rows.
_Addition = Callable[[Array], None]


def _extended(Z: Array) -> Array:
    return np.column_stack([Z, np.ones(len(Z))])


class _Model:
    """The moments, and what the tasks of one round share."""

    def __init__(self, fitted: GaussianMoments) -> None:
        self.fitted, self.moments, self.mean = fitted, fitted.moments, fitted.moments[-1, :-1]

    def penalty(self, n_observed: int) -> float:
        return self.fitted.penalty or n_observed / self.fitted.n_rows

    def precision(self, n_observed: int) -> Array:
        """The inverse of the penalised covariance."""
        if self.fitted.penalty:
            return self._only_precision
        root = self._spectrum.vectors / np.sqrt(self._spectrum.values + self.penalty(n_observed))
        return root @ root.T

    @property
    def _covariance(self) -> Array:
        return self.moments[:-1, :-1] - np.outer(self.mean, self.mean)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum.of(self._covariance)

    @cached_property
    def _only_precision(self) -> Array:
        return np.linalg.inv(self._covariance + self.penalty(0) * np.eye(len(self.mean)))


def _solve(system: Array, targets: Array) -> Array:
    """A Cholesky solve, by products of blocks: SciPy's triangular solve would hold the GIL."""
    if len(system) <= 2 * _SOLVE_STEP:
        return np.linalg.solve(system, targets)
    root, solution = np.linalg.cholesky(system.T), np.empty_like(targets)
    blocks = ranges_of(_SOLVE_STEP, len(root))
    inverses = [np.linalg.inv(root[block, block]) for block in blocks]
    for block, inverse in zip(blocks, inverses, strict=True):
        done = slice(block.start)
        solution[block] = inverse @ (targets[block] - root[block, done] @ solution[done])
    for block, inverse in zip(blocks[::-1], inverses[::-1], strict=True):
        done = slice(block.stop, None)
        solution[block] = inverse.T @ (solution[block] - root[done, block].T @ solution[done])
    return solution


@dataclass
class _Pattern:
    """Rows that lack the same columns."""

    Z: Array
    rows: Array
    observed: Array
    absent: Array

    def __post_init__(self) -> None:
        self._known = np.append(self.observed, self.Z.shape[1])
        self._gram: Array | None = None

    def _cells(self, span: slice = slice(None)) -> Array:
        cells = take_block(self.Z, self.rows[span], np.append(self.observed, 0))
        cells[:, -1] = 1.0
        return cells

    def _regress(self, model: _Model) -> tuple[Array, Array]:
        """The slopes of the absent columns on the known ones, and the moments between the two."""
        system = take_block(model.moments, self._known, self._known)
        # The penalty spares the constant, which comes last.
        system.ravel()[: -1 : len(system) + 1] += model.penalty(len(self.observed))
        between = take_block(model.moments, self._known, self.absent)
        return _solve(system, between), between

    def fixed_moments(self) -> _Addition:
        parts = (self._cells(span) for span in spans(len(self.rows), len(self.observed)))
        gram = reduce(iadd, (cells.T @ cells for cells in parts))
        if self.absent.size and 2 * len(self.rows) >= len(self.observed):
            self._gram = gram  # With fewer rows, it is quicker to multiply by the rows themselves.
        return partial(_add_blocks, [(self._known, self._known, gram, 0.5)])

    def changing_moments(self, model: _Model) -> _Addition:
        slopes, between = self._regress(model)
        if self._gram is None:
            cells = self._cells()
            cross = cells.T @ (cells @ slopes)
        else:
            cross = self._gram @ slopes
        # The filled cells' own products, plus their covariance given the known cells.
        between *= -len(self.rows)
        between += cross
        own = take_block(model.moments, self.absent, self.absent)
        own *= len(self.rows)
        own += slopes.T @ between
        blocks = [(self._known, self.absent, cross, 1.0), (self.absent, self.absent, own, 0.5)]
        return partial(_add_blocks, blocks)

    def fill(self, model: _Model) -> None:
        slopes, _ = self._regress(model)
        for span in spans(len(self.rows), len(self.observed)):
            add_block(self.Z, self.rows[span], self.absent, self._cells(span) @ slopes, 1.0)


@dataclass(frozen=True)
class _Scatter:
    """Rows that lack the same number of columns. ``absent`` lists those of each row."""

    Z: Array
    rows: Array
    absent: Array

    def _condition(self, model: _Model) -> tuple[Array, Array, Array]:
        """The filled rows, their gaps' packed covariances, and those entries' flat positions."""
        n_rows, n_absent = self.absent.shape
        n_observed = self.Z.shape[1] - n_absent
        penalty, precision = model.penalty(n_observed), model.precision(n_observed)
        first, second = (self.absent.take(side, axis=1) for side in np.tril_indices(n_absent))
        positions = first * len(precision) + second
        covariance = precision.take(positions)
        invert_packed(covariance, n_absent)
        filled = self.Z[self.rows]
        pull = np.take_along_axis((model.mean - filled) @ precision, self.absent, axis=1)
        values = multiply_packed(covariance, np.arange(n_rows), pull)
        np.put_along_axis(filled, self.absent, values, axis=1)
        covariance[:, diagonal_positions(n_absent)] -= penalty
        return filled, covariance, positions

    def changing_moments(self, model: _Model) -> _Addition:
        filled, covariance, positions = self._condition(model)
        covariance[:, diagonal_positions(self.absent.shape[1])] /= 2
        size, extended = filled.shape[1], _extended(filled)
        lower = np.bincount(positions.ravel(), covariance.ravel(), size**2).reshape(size, size)
        known, columns = np.arange(size + 1), np.arange(size)
        blocks = [(known, known, extended.T @ extended, 0.5), (columns, columns, lower, 1.0)]
        return partial(_add_blocks, blocks)

    def fill(self, model: _Model) -> None:
        self.Z[self.rows] = self._condition(model)[0]


def _add_blocks(blocks: list[tuple[Array, Array, Array, float]], total: Array) -> None:
    for block in blocks:
        add_block(total, *block)


def _rows_per_task(n_columns: int, n_absent: Array) -> Array:
    return _TASK_CELLS // np.maximum(n_columns, n_absent * (n_absent + 1) // 2)


def _scattered_patterns(layout: Layout) -> Array:
    """Which patterns are quicker solved as scattered gaps."""
    n_columns = len(layout.group)
    lacks = np.arange(n_columns + 1.0)
    has, rows_per_task = n_columns - lacks, _rows_per_task(n_columns, lacks)
    per_pattern = _CALL_WORK + has**2 * (has / 2 + 4 * lacks) + 2 * has * lacks**2
    per_task = _CALL_WORK + n_columns**3 + 400 * n_columns**2 + 4 * LANES * lacks**3
    per_row = 3 * n_columns**2 + 8 * lacks**3 + 300 * lacks**2 + per_task / (rows_per_task + 1)
    per_row[(has == 0) | (lacks == 0) | (rows_per_task < LANES)] = np.inf
    size = n_columns - layout.pattern_columns
    saving = np.maximum(per_pattern[size] - layout.pattern_rows * per_row[size], 0)
    net_saving = np.maximum(np.bincount(size, saving, len(lacks)) - per_task, 0)
    pays = net_saving.sum() > _SPECTRUM_WORK * n_columns**3
    return (saving > 0) & (net_saving[size] > 0) & pays


def _tasks(Z: Array, layout: Layout) -> list[_Pattern | _Scatter]:
    n_columns = Z.shape[1]
    scattered = _scattered_patterns(layout)[layout.pattern]
    # Scattered rows are keyed by how many columns they lack, as a negative number.
    keys = np.where(scattered, layout.pattern_columns[layout.pattern] - n_columns, layout.pattern)
    order = np.argsort(keys, kind="stable")
    tasks: list[_Pattern | _Scatter] = []
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        lacks = layout.missing[rows[0]]
        if scattered[rows[0]]:
            step = _rows_per_task(n_columns, lacks.sum())
            for some in np.split(rows, range(step, len(rows), step)):
                absent = np.flatnonzero(layout.missing[some]) % n_columns
                tasks.append(_Scatter(Z, some, absent.reshape(len(some), -1)))
        else:
            tasks.append(_Pattern(Z, rows, np.flatnonzero(~lacks), np.flatnonzero(lacks)))
    return tasks


class GaussianRounds:
    """EM on zero-filled Z, a round at a time."""

    def __init__(self, Z: Array, layout: Layout) -> None:
        tasks, self.n_rows = _tasks(Z, layout), len(Z)
        self.incomplete = [task for task in tasks if task.absent.size]
        self.fixed = np.zeros((Z.shape[1] + 1, Z.shape[1] + 1))
        patterns = [task for task in tasks if isinstance(task, _Pattern)]
        for add in map_threads(_Pattern.fixed_moments, patterns):
            add(self.fixed)

    def advance(self, fitted: GaussianMoments) -> GaussianMoments:
        half = self.fixed.copy()
        for add in map_threads(methodcaller("changing_moments", _Model(fitted)), self.incomplete):
            add(half)
        half /= self.n_rows
        return GaussianMoments(half + half.T, self.n_rows, fitted.penalty)


def first_moments(layout: Layout, filled: Callable[[slice], Array]) -> GaussianMoments:
    """Those of a first filling, which is given for a range of rows."""

    def gram(span: slice) -> Array:
        rows = _extended(filled(span))
        return rows.T @ rows

    total = reduce(iadd, map_threads(gram, [part.span for part in layout.row_parts]))
    return GaussianMoments(total / len(layout.pattern), len(layout.pattern))


def fit_gaussian(Z: Array, layout: Layout, start: Callable[[slice], Array]) -> GaussianMoments:
    """Estimate the moments of zero-filled Z. ``start`` gives a first filling of a range of rows."""
    fitted = first_moments(layout, start)
    if layout.seen.all():
        return fitted
    rounds = GaussianRounds(Z, layout)
    with progress("Refining", _ROUNDS - 1) as advance:
        for _ in range(_ROUNDS - 1):  # The last round is the filling itself.
            fitted = rounds.advance(fitted)
            advance(1)
    return fitted


def fill_gaussian(model: GaussianMoments, Z: Array, layout: Layout) -> None:
    """Fill the gaps of zero-filled Z, in place."""
    incomplete = [task for task in _tasks(Z, layout) if task.absent.size]
    with progress("Filling", len(incomplete)) as advance:
        for _ in map_threads(methodcaller("fill", _Model(model)), incomplete):
            advance(1)
