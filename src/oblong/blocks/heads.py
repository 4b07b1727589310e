"""The regressions of the response on the filled columns.

Each head fits some directions freely: the intercept, the unpenalised columns and, for all but
``"ridge"``, the factors. It then gives the columns penalised slopes on what those leave.
"""

from dataclasses import dataclass

import numpy as np

from oblong.blocks.patterns import spans
from oblong.blocks.records import FactorHead
from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.penalized.ridge import Ridge

HEADS = ("ridge", "factor", "sparse", "ols")

_LARGEST_RIDGE = 15_000
# Multiples of the largest eigenvalue: from next to no slope, to next to least squares.
_RIDGE_GRID = np.logspace(3, -11, 43)
_RELATIVE_VARIANCES = np.logspace(-3, 2, 26)
_RANK_TOLERANCE = 1e-10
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


def free_directions(kind: str, filled: Array, y: Array, score_weights: Array, kept: Array) -> Array:
    """The slopes on the columns that give a head's free directions. ``kept`` are unpenalised.

    Under the penalised heads, the weaker factors are free only if they help left-out rows. Least
    squares on twenty factors of sixty rows would fit noise before any penalty had a say.
    """
    own = np.zeros((filled.shape[1], len(kept)))
    own[kept, np.arange(len(kept))] = 1.0
    weights = np.hstack([own, score_weights[:, : 0 if kind == "ridge" else None]])
    if kind in ("ridge", "ols"):
        return weights
    answered = ~np.isnan(y)
    scores = np.column_stack([np.ones(len(y)), filled @ weights])[answered]
    basis, r_factor = np.linalg.qr(scores)
    basis *= np.abs(r_factor.diagonal()) > _RANK_TOLERANCE * len(y)
    residuals = y[answered, None] - (basis * (y[answered] @ basis)).cumsum(axis=1)
    one_minus_leverage = np.maximum(1 - np.square(basis).cumsum(axis=1), _RANK_TOLERANCE)
    errors = np.square(residuals / one_minus_leverage).sum(axis=0)[len(kept) :]
    # Leave-one-out alone takes a long run of useless factors in about one table of five.
    errors *= 1 + 2 * np.arange(len(errors)) / len(basis)
    return weights[:, : len(kept) + errors.argmin()]


@dataclass(frozen=True)
class Remainder:
    """What the intercept and the free directions leave, in the rows that have a response.

    ``y`` is in multiples of ``unit``. ``basis`` spans the directions, and is ``to_slopes`` applied
    to the centred columns.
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

    @classmethod
    def of(cls, filled: Array, y: Array, directions: Array) -> "Remainder":
        answered = ~np.isnan(y)
        columns, y = filled[answered], y[answered]
        column_means, y_mean = columns.mean(axis=0), y.mean()
        columns -= column_means
        unit = np.abs(y - y_mean).max() or 1.0
        y = (y - y_mean) / unit
        basis, lengths, turn = np.linalg.svd(columns @ directions, full_matrices=False)
        real = lengths > _RANK_TOLERANCE * max(lengths.max(initial=0.0), 1.0)
        basis, to_slopes = basis[:, real], directions @ turn[real].T / lengths[real]
        y_on_basis, on_basis = basis.T @ y, basis.T @ columns
        for span in spans(*columns.shape) if basis.size else ():
            columns[span] -= basis[span] @ on_basis
        y -= basis @ y_on_basis
        return cls(columns, y, basis, to_slopes, on_basis, y_on_basis, column_means, y_mean, unit)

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


def ridge_head(left: Remainder) -> tuple[FactorHead, Array]:
    """The ridge fit, and each row's leave-one-out residual at each penalty, the largest first."""
    ridge = Ridge.of(left.columns, left.y)
    penalties = _RIDGE_GRID * max(ridge.spectrum.values[-1], 1.0)
    leverages = 1 / len(left.y) + np.vecdot(left.basis, left.basis)
    residuals = ridge.left_out_residuals(penalties, leverages)
    errors = np.einsum("ij,ij->j", residuals, residuals)
    best = simplest_near_best(errors)
    residuals *= left.unit
    return left.head(
        "ridge", ridge.slopes(penalties[best]), penalties[best], errors[best]
    ), residuals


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
