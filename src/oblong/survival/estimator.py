"""The estimator for times to an event."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.risk_sets import sorted_risk_sets
from oblong.core.rows.arguments import check_aligned, key_columns
from oblong.core.rows.block import Block
from oblong.core.rows.survival import as_survival
from oblong.linear.estimator import LinearModel
from oblong.survival import curves
from oblong.survival.method import CoxMethod
from oblong.survival.records import CoxFit
from oblong.survival.summary import proportionality_columns

if TYPE_CHECKING:
    import pandas as pd


class CoxRegressor(LinearModel, CoxMethod):
    """Cox's proportional hazards model, with Efron's method for ties. It holds the rows in memory.

    A row's hazard is its stratum's baseline times ``exp(X @ coef_ + offset)``. ``predict`` gives
    that exponent less its value at the columns' means, so a higher one means an earlier event.

    Parameters
    ----------
    cov_type : {"auto", "classical", "hc0", "hc1", "hc3", "cluster", "jackknife"}
        The default, "auto", is "classical" unless rows have weights ("hc0") or clusters. Without
        clusters it is "hc3" if that shows some term's error to be over 1.25 times as large.
    bias_reduction : {"auto", True, False}, default="auto"
        Whether to use Firth's penalised likelihood. "auto" does so only if a coefficient would
        otherwise be infinite, as that of an arm with no events is. With False, that one is NaN.
    """

    result_: CoxFit

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        frequencies: Any = None,
        offset: Any = None,
        strata: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Fit to all rows.

        Parameters
        ----------
        X : array or frame of shape (n_samples, n_features)
        y : structured array of shape (n_samples,), or array or frame of 2 or 3 columns
            The fields (event, time), as in scikit-survival, or the columns (time, event) or (start,
            stop, event). Events are booleans, 0 and 1, or 1 and 2. A plain vector holds times of
            which none is censored.
        sample_weight : array of shape (n_samples,), optional
            Sampling or propensity weights.
        frequencies : array of shape (n_samples,), optional
            How many rows each one stands for.
        offset : array of shape (n_samples,), optional
            Added to the log hazard.
        strata : array or frame with n_samples rows, optional
            Each combination of these labels has a baseline hazard of its own.
        clusters : array or frame with n_samples rows, optional
            As in ``LeastSquares``.
        """
        roles = {"offset": offset, "strata": strata, "clusters": clusters}
        return self._fit(X, y, weights=sample_weight, frequencies=frequencies, **roles)

    def survival(self, X: Any, times: Any, *, offset: Any = None, strata: Any = None) -> Array:
        """Each row's chance of having no event by each time, of shape (n_samples, n_times).

        It is NaN after the last time at which the row's stratum had anyone at risk.
        """
        _, predictor, codes = self._placed(X, offset, strata)
        times = curves.as_times(times)[None]
        return np.exp(-curves.cumulative_hazards(self.result_, predictor, codes, times))

    def survival_interval(
        self, X: Any, times: Any, level: float = 0.95, *, offset: Any = None, strata: Any = None
    ) -> Array:
        """Lower and upper limits of ``survival`` at each time, of shape (n_samples, n_times, 2)."""
        block, predictor, codes = self._placed(X, offset, strata)
        times, values = curves.as_times(times), block.X.to_numpy()
        return curves.survival_limits(self.result_, values, predictor, codes, times, level)

    def residuals(  # type: ignore[override]
        self, X: Any, y: Any, *, offset: Any = None, strata: Any = None
    ) -> Array:
        """Martingale residuals: each row's event less its cumulative hazard while at risk."""
        check_aligned(X, y=y)
        _, predictor, codes = self._placed(X, offset, strata)
        y = as_survival(y, len(codes))
        hazards = curves.cumulative_hazards(self.result_, predictor, codes, y[:, :-1])
        return y[:, -1] - hazards[:, -1] + hazards[:, :-1].sum(axis=1)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        frequencies: Any = None,
        offset: Any = None,
        strata: Any = None,
    ) -> float:
        """Harrell's concordance, over the pairs of rows within any ``strata``."""
        check_aligned(X, y=y)
        roles = {"weights": sample_weight, "frequencies": frequencies, "strata": strata}
        block = self._new_block(X, offset=offset, **roles)
        codes = curves.name_strata(block.strata, block.X.n_rows)[1]
        order, sets = sorted_risk_sets(as_survival(y, len(codes)), codes, block.total_weights)
        return sets.concordance(self.mean_model.predictor(block)[order])

    def _placed(self, X: Any, offset: Any, strata: Any) -> tuple[Block, Array, Array]:
        """New rows, their predictors, and the positions of their strata."""
        self._new_matrix(X)
        names, columns = self.variables_.roles.key_names("strata"), key_columns(strata, "strata")
        if names and not columns:
            raise InputError(f"Each row's curve depends on its stratum: give {', '.join(names)}.")
        if set(names) <= set(columns):
            columns = {name: columns[name] for name in names} or columns
        block = self._new_block(X, offset=offset, strata=columns or None)
        predictor = self._estimable(block, self.mean_model.predictor(block))
        codes = curves.find_strata(self.result_.baseline, block.strata, len(predictor))
        return block, predictor, codes

    def proportional_hazards(self) -> "pd.DataFrame":
        """The test that each term's hazard ratio is constant in time, and last that all are."""
        import pandas as pd

        if (tests := self.result_.proportionality) is None:
            raise InputError("This fit has too few times of events, or no finite slope, to test.")
        return pd.DataFrame(proportionality_columns(tests))

    @property
    def coef_(self) -> Array:
        """The log hazard ratios; NaN where there is no finite estimate."""
        fit = self.linear_fit
        return np.where(fit.infinite[1:], np.nan, fit.slopes)

    @property
    def concordance_(self) -> float:
        """Harrell's concordance on the rows of the fit."""
        return self.result_.concordance

    @property
    def log_likelihood_(self) -> float:
        """The partial log-likelihood at the estimate."""
        return self.result_.log_likelihood

    @property
    def aic_(self) -> float:
        """Twice the number of estimated slopes, less twice the partial log-likelihood."""
        return self.result_.aic
