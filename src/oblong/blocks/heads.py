"""The regressions of the response on the filled columns.

Each head fits some directions freely: the intercept, the unpenalised columns and, for all but
``"ridge"``, the factors. It then gives the columns penalised slopes on what those leave:

    minimise Σ wᵢ (yᵢ - fᵢ'a - zᵢ'b)² + λ |b|²

A row's left-out residual is its residual over one minus its leverage (Allen, 1974).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oblong.blocks.patterns import spans
from oblong.blocks.records import FactorHead
from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.penalized.ridge import Ridge
from oblong.penalized.ridge_path import ridge_slopes

HEADS = ("ridge", "factor", "sparse", "ols")

_LARGEST_RIDGE = 15_000  # Its Gram matrix then takes 1.8 GB.
# Multiples of the largest eigenvalue: from next to no slope, to next to least squares.
_RIDGE_GRID = np.logspace(3, -11, 43)
# The columns' part of the variance over the noise's, five to a decade.
_RELATIVE_VARIANCES = np.logspace(-3, 2, 26)
_RANK_TOLERANCE = 1e-10  # A smaller share is rounding error.
# The simpler fit is preferred while its left-out error is within this factor of the least.
_NEAR_BEST = 1.002


def check_head_size(kind: str, n_rows: int, n_columns: int) -> None:
    if kind in ("ridge", "factor") and min(n_rows, n_columns) > _LARGEST_RIDGE:
        raise InputError(
            f"The {kind!r} head takes at most {_LARGEST_RIDGE:,} rows or as many columns, and the "
            f"table is {n_rows:,} × {n_columns:,}. Screen the columns, or use "
            f"{option('head', 'ols')}."
        )


def simplest_near_best(errors: Array) -> int:
    return int(np.argmax(errors <= _NEAR_BEST * errors.min()))


def indicators(y: Array, n_classes: int) -> Array:
    """y as one row, or one row of zeros and ones for each of more than two classes."""
    if n_classes <= 2:
        return y[None]
    return np.where(np.isnan(y), np.nan, y == np.arange(n_classes)[:, None])


def free_directions(
    kind: str, filled: Array, targets: Array, score_weights: Array, kept: Array
) -> Array:
    """The slopes on the columns that give a head's free directions. ``kept`` are unpenalised.

    Under the penalised heads, the weaker factors are free only if they help left-out rows. Least
    squares on twenty factors of sixty rows would fit noise before any penalty had a say.
    """
    own = np.zeros((filled.shape[1], len(kept)))
    own[kept, np.arange(len(kept))] = 1.0
    weights = np.hstack([own, score_weights[:, : 0 if kind == "ridge" else None]])
    if kind in ("ridge", "ols"):
        return weights
    answered = ~np.isnan(targets[0])
    scores = np.column_stack([np.ones(len(filled)), filled @ weights])[answered]
    basis, r_factor = np.linalg.qr(scores)
    basis *= np.abs(r_factor.diagonal()) > _RANK_TOLERANCE * len(filled)
    residuals = (y[:, None] - (basis * (y @ basis)).cumsum(axis=1) for y in targets[:, answered])
    one_minus_leverage = np.maximum(1 - np.square(basis).cumsum(axis=1), _RANK_TOLERANCE)
    errors = np.sum([np.square(each / one_minus_leverage).sum(axis=0) for each in residuals], 0)
    errors = errors[len(kept) :]
    # Leave-one-out alone takes a long run of useless factors in about one table of five.
    errors *= 1 + 2 * np.arange(len(errors)) / len(basis)
    return weights[:, : len(kept) + errors.argmin()]


@dataclass(frozen=True)
class Remainder:
    """What the intercept and the free directions leave, in the rows that have a response.

    ``y`` is in multiples of ``unit``. ``basis`` spans the directions, and is ``to_slopes`` applied
    to the centred columns. Each row is multiplied by its entry in ``roots``, that of its weight.
    """

    columns: Array
    y: Array
    basis: Array
    to_slopes: Array
    columns_on_basis: Array
    y_on_basis: Array
    column_means: Array
    y_mean: float
    unit: float
    roots: Array

    @classmethod
    def of(cls, filled: Array, y: Array, directions: Array, weights: Array) -> "Remainder":
        """``weights`` are those of the rows with a response."""
        answered = ~np.isnan(y)
        columns, y = filled[answered], y[answered]
        column_means, y_mean = weights @ columns / weights.sum(), weights @ y / weights.sum()
        columns -= column_means
        columns *= (roots := np.sqrt(weights))[:, None]
        unit = np.abs(y - y_mean).max() or 1.0
        y = roots * (y - y_mean) / unit
        basis, lengths, turn = np.linalg.svd(columns @ directions, full_matrices=False)
        real = lengths > _RANK_TOLERANCE * max(lengths.max(initial=0.0), 1.0)
        basis, to_slopes = basis[:, real], directions @ turn[real].T / lengths[real]
        y_on_basis, on_basis = basis.T @ y, basis.T @ columns
        for span in spans(*columns.shape) if basis.size else ():
            columns[span] -= basis[span] @ on_basis
        y -= basis @ y_on_basis
        return cls(
            columns, y, basis, to_slopes, on_basis, y_on_basis, column_means, y_mean, unit, roots
        )

    @property
    def is_anything_left(self) -> bool:
        """Whether more than rounding error remains of the columns and of the response."""
        sizes = np.linalg.norm(self.columns), np.linalg.norm(self.y)
        return bool(min(sizes) > _RANK_TOLERANCE * len(self.y))

    @property
    def total(self) -> float:
        return float(self.y @ self.y + self.y_on_basis @ self.y_on_basis) or 1.0

    def head(
        self,
        kind: str,
        slopes: Array | None = None,
        penalty: float | None = None,
        left_out: float | None = None,
    ) -> FactorHead:
        """The whole fit, from the penalised slopes and any sum of squared left-out residuals."""
        slopes = np.zeros(self.columns.shape[1]) if slopes is None else slopes
        residual = self.y - self.columns @ slopes
        free = self.to_slopes @ (self.y_on_basis - self.columns_on_basis @ slopes)
        slopes = self.unit * (slopes + free)
        return FactorHead(
            kind,
            slopes,
            float(self.y_mean - self.column_means @ slopes),
            float(penalty) if penalty else None,
            float(1 - residual @ residual / self.total),
            None if left_out is None else float(1 - left_out / self.total),
        )


def ridge_head(left: Remainder, folds: Sequence[Array] = ()) -> tuple[FactorHead, Array]:
    """The ridge fit, and each row's weighted left-out residual at each penalty, the largest first.

    Rows are left out singly, or by ``folds`` where a row's cluster would give its response away.
    """
    ridge = Ridge.of(left.columns, left.y)
    penalties = _RIDGE_GRID * max(ridge.spectrum.values[-1], 1.0)
    if folds:
        residuals = np.concatenate([_fold_residuals(left, rows, penalties) for rows in folds])
    else:
        leverages = left.roots**2 / (left.roots @ left.roots) + np.vecdot(left.basis, left.basis)
        residuals = ridge.left_out_residuals(penalties, leverages)
    errors = np.einsum("ij,ij->j", residuals, residuals) * len(left.y) / len(residuals)
    best = simplest_near_best(errors)
    head = left.head("ridge", ridge.slopes(penalties[best]), penalties[best], errors[best])
    residuals *= left.unit
    return head, residuals


def _fold_residuals(left: Remainder, rows: Array, penalties: Array) -> Array:
    """The free directions are fitted afresh too, or the other rows' sums would reveal these."""
    free = np.column_stack([left.roots, left.basis])
    table = np.column_stack([left.columns, left.y])
    table -= free @ np.linalg.lstsq(np.delete(free, rows, 0), np.delete(table, rows, 0))[0]
    training = np.delete(table, rows, axis=0)
    slopes = ridge_slopes(training[:, :-1], training[:, -1], penalties)
    return table[rows, -1:] - table[rows, :-1] @ slopes


def factor_head(left: Remainder) -> FactorHead:
    """Ridge slopes at the penalty of highest restricted likelihood, which may be infinite."""
    if not left.is_anything_left:
        return left.head("factor")
    ridge, df = Ridge.of(left.columns, left.y), len(left.y) - 1 - left.basis.shape[1]
    values = ridge.spectrum.values
    variances = np.append(0.0, _RELATIVE_VARIANCES * df / values.sum())
    growth = variances[:, None] * values
    explained = (variances[:, None] / (1 + growth)) @ ridge.alignments**2
    remaining = np.maximum(left.y @ left.y - explained, np.finfo(float).tiny)
    deviances = df * np.log(remaining) + np.log1p(growth).sum(axis=1)
    deviances[0] -= 2  # Akaike's price of the variance: noise alone often favours a large one.
    if best := variances[deviances.argmin()]:
        return left.head("factor", ridge.slopes(1 / best), 1 / best)
    return left.head("factor")
