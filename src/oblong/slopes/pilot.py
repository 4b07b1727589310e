"""The first pass: ordinary least squares, and the checks that need nothing more."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.linalg.r_factor import RFactor, factorise
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.linear.solution import Solution, column_norms, solve

_ROUNDING = 1e-13  # About 500 units in the last place.


class NoVariationError(InputError):
    """The table can say nothing of how the coefficients vary."""


@dataclass(frozen=True)
class Pilot:
    r_factor: RFactor
    solution: Solution

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are no larger than the rounding of the terms that cancelled."""
        sizes = column_norms(self.r_factor.shifted_to(np.zeros_like(self.r_factor.shift)))[1:]
        multiples = np.append(np.abs(self.solution.slopes), 1.0)
        return self.solution.residual_norm <= _ROUNDING * sizes @ multiples

    @property
    def inflation(self) -> Array:
        """Each slope's variance inflation factor."""
        spreads = column_norms(self.r_factor.factor[1:, 1:-1])
        return np.square(self.solution.root[1:] * spreads[:, None]).sum(axis=1)

    def check(self, labels: Sequence[str]) -> None:
        """Require independent columns, and a residual degree of freedom."""
        r_factor = self.r_factor
        if r_factor.n_rows <= len(labels) + 1:
            raise NoVariationError(
                f"There are too few rows: {r_factor.n_rows:,} sample(s) cannot fit "
                f"{len(labels):,} regressor(s) and an intercept and leave a residual. Add rows or "
                "drop regressors."
            )
        redundant = ~self.solution.kept[1:]
        is_constant = r_factor.scales[:-1] <= _ROUNDING * np.abs(r_factor.means[:-1])
        if (redundant & is_constant).any():
            raise InputError(
                f"Constant column(s): {names_of(labels, redundant & is_constant)}. Drop them; the "
                "model has its own intercept."
            )
        if redundant.any():
            raise InputError(
                f"Column(s) collinear with earlier ones: {names_of(labels, redundant)}. Drop them; "
                "a category needs one dummy fewer than it has levels."
            )


def fit_pilot(rows: Rows) -> Pilot:
    """Least squares with an intercept."""
    if not rows.labels:
        raise InputError("The model has no regressor besides the intercept. Add at least one.")
    r_factor = factorise(rows)
    return Pilot(r_factor, solve(r_factor))


def names_of(labels: Sequence[str], marks: Array) -> str:
    return quote_names(list(compress(labels, marks)))
