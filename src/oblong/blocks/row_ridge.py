"""Filling a table wider than long: each row is a ridge regression on the other rows.

The columns that a row has are the observations, so no matrix is larger than rows × rows. It equals
the ridge regression of the absent columns on the present ones. A common pattern is solved
directly, and scattered gaps by conjugate gradients, all rows at once.
"""

import numpy as np

from oblong.blocks.patterns import Layout, spans
from oblong.blocks.records import RowRidge
from oblong.core.records import Array
from oblong.core.threads import map_threads

_COMMON_ROWS = 4  # A pattern with so many rows gets a direct solve. This affects only speed.
_MOST_STEPS = 60  # A cap on the cost of conjugate gradients.
# For the rows of the table itself, which are only one round of a fit, and for all others.
_ROUGH, _FINE = 1e-2, 1e-5


def fill_from_rows(
    ridge: RowRidge, Z: Array, layout: Layout, own_rows: Array | None = None
) -> None:
    """Fill the gaps of zero-filled Z, in place.

    ``own_rows`` says where the rows of Z are in the ridge's table, so that their old fills are not
    taken for evidence.
    """
    table = ridge.table
    inner = table @ table.T
    inner.ravel()[:: len(table) + 1] += ridge.penalty * table.shape[1]
    is_partial = (layout.pattern_columns > 0) & (layout.pattern_columns < table.shape[1])
    is_common = layout.pattern_rows >= _COMMON_ROWS

    def solve(pattern: int) -> None:
        rows = np.flatnonzero(layout.pattern == pattern)
        absent = np.flatnonzero(layout.missing[rows[0]])
        lacking = table.take(absent, axis=1)
        system, targets = inner - lacking @ lacking.T, table @ Z[rows].T
        if own_rows is not None:
            own = own_rows[rows]
            system[own] = system[:, own] = targets[own] = 0.0
            system[own, own] = 1.0
        Z[rows[:, None], absent] = np.linalg.solve(system, targets).T @ lacking

    def iterate(span: slice) -> None:
        rows = scattered[span]
        own = None if own_rows is None else own_rows[rows]
        Z[rows] += _by_gradients(table, inverse, Z[rows], layout.missing[rows], own)

    list(map_threads(solve, np.flatnonzero(is_partial & is_common).tolist()))
    if len(scattered := np.flatnonzero((is_partial & ~is_common)[layout.pattern])):
        inverse = np.linalg.inv(inner)
        list(map_threads(iterate, spans(len(scattered), table.shape[1])))


def _by_gradients(
    table: Array, inverse: Array, Z: Array, missing: Array, own: Array | None
) -> Array:
    """The values in the gaps that the regression of the whole filled row gives back."""

    def regress(rows: Array) -> Array:
        weights = rows @ table.T @ inverse
        if own is not None:
            weights -= (
                inverse[own] * (weights[np.arange(len(own)), own] / inverse[own, own])[:, None]
            )
        fitted = weights @ table
        fitted *= missing
        return fitted

    values, residual = np.zeros_like(Z), regress(Z)
    direction, size = residual.copy(), np.vecdot(residual, residual)
    enough = size * (_FINE if own is None else _ROUGH) ** 2
    for _ in range(_MOST_STEPS):
        if not (is_open := size > enough).any():
            break
        image = direction - regress(direction)
        curvature = np.vecdot(direction, image)
        step = np.divide(size, curvature, np.zeros(len(Z)), where=is_open)[:, None]
        values += step * direction
        residual -= step * image
        size, before = np.vecdot(residual, residual), size
        direction *= np.divide(size, before, np.zeros(len(Z)), where=is_open)[:, None]
        direction += residual
    return values
