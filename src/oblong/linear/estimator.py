"""What every estimator on a ``LinearFit`` offers after the fit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from oblong.core.errors import InputError
from oblong.core.estimator import LinearRegressor
from oblong.core.inference import Contrast, HypothesisTest
from oblong.core.records import Array
from oblong.core.rows.arguments import as_block, as_keys, check_aligned, key_columns
from oblong.core.rows.block import Block
from oblong.core.rows.keys import Keys
from oblong.core.rows.memory import MemoryRows
from oblong.linear import estimates, hypotheses
from oblong.linear.marginal import MeanModel, column_effects
from oblong.linear.records import LinearFit

if TYPE_CHECKING:
    import pandas as pd


class CoefficientInference(LinearRegressor):
    """Errors, tests and contrasts of the coefficients, whatever the link."""

    @property
    def _linear_fit(self) -> LinearFit:
        return self.result_

    @property
    def std_errors_(self) -> Array:
        """Standard errors in the order of ``tidy()``; NaN where the data support none."""
        fit = self._linear_fit
        return estimates.standard_errors(fit)[estimates.shown_terms(fit)[1]]

    @property
    def degrees_of_freedom_(self) -> Array:
        """Those of each term's t distribution, in the same order."""
        fit = self._linear_fit
        return estimates.degrees_of_freedom(fit)[estimates.shown_terms(fit)[1]]

    @property
    def covariance_(self) -> Array:
        """The covariance matrix, in that order. It is 0 if dropped, and NaN if without an error."""
        fit = self._linear_fit
        root = fit.uncertainty.coefficient_root
        root[fit.kept & np.isnan(estimates.degrees_of_freedom(fit))] = np.nan
        root = root[estimates.shown_terms(fit)[1]]
        return root @ root.T

    @property
    def cov_type_(self) -> str:
        """The kind of standard errors that the fit has, which is never "auto"."""
        return self._linear_fit.uncertainty.cov_type

    @property
    def dropped_(self) -> list[str]:
        """The constant or collinear columns that were left out. Their ``coef_`` is 0."""
        fit = self._linear_fit
        return [fit.labels[j] for j in np.flatnonzero(~fit.kept[1:])]

    def effects(self) -> "pd.DataFrame":
        """The absorbed effects, with a row for each level of each category.

        The column ``normalisation`` says how each category is fixed: the one with most levels
        includes the constant, and the others average zero over the rows. Two levels can be compared
        only within a ``group``. ``n_rows`` is 0 for a level whose rows were all dropped.
        """
        from oblong.linear.absorb.lookup import effects_frame

        check_is_fitted(self)
        return effects_frame(self._linear_fit.absorbed)

    def _effects_at(self, X: Any, absorb: Any, n_rows: int) -> Array | float:
        """What the absorbed effects add to each row."""
        keys = self._absorbed_keys(X, absorb, n_rows)
        if (absorbed := self._linear_fit.absorbed) is None:
            return 0.0
        from oblong.linear.absorb.lookup import effects_at

        return effects_at(absorbed, keys)

    def _absorbed_keys(self, X: Any, absorb: Any, n_rows: int) -> tuple[Keys, ...]:
        """Named columns are matched by name."""
        if (absorbed := self._linear_fit.absorbed) is None:
            if absorb is not None:
                raise InputError("This fit absorbed no category, so it takes no absorb=.")
            return ()
        check_aligned(X, absorb=absorb)
        columns = key_columns(absorb, "absorb")
        if set(absorbed.names) <= set(columns):
            columns = {name: columns[name] for name in absorbed.names}
        return as_keys(columns, "absorb", n_rows)

    def wald_test(self, hypothesis: Any, value: Any = 0.0) -> HypothesisTest:
        """Test linear restrictions together, by an F test with the fit's own covariance.

        Parameters
        ----------
        hypothesis : str, list of str, or array of shape (n_restrictions, n_terms)
            Names to test against ``value``, equations such as ``"a = b = 0, 2 * c = 1e-3"``, or a
            matrix with one column per row of ``tidy()``. Write names as the summary prints them.
            A formula's term, such as ``"C(region)"``, stands for all of its columns.
        value : float or array of shape (n_restrictions,), default=0
            The right-hand side.
        """
        check_is_fitted(self)
        return hypotheses.wald_test(self._linear_fit, self.variables_.terms, hypothesis, value)

    def contrast(self, combination: Any, level: float = 0.95) -> Contrast:
        """Estimate one linear combination of the coefficients, with its error and interval.

        Parameters
        ----------
        combination : str, or array of shape (n_terms,)
            Such as ``"a + 2 * b"``, or a multiplier for each row of ``tidy()``.
        level : float, default=0.95
        """
        check_is_fitted(self)
        return hypotheses.contrast(self._linear_fit, self.variables_.terms, combination, level)

    def marginal_effects(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        level: float = 0.95,
        discrete: bool = True,
        **roles: Any,
    ) -> "pd.DataFrame":
        """Each column's effect on the mean, averaged over the rows of X, with delta-method errors.

        The frame has the columns of ``tidy()``, and ``contrast``. For effects through interactions
        and transforms, fit with a formula.

        Parameters
        ----------
        X : array or frame of shape (n_samples, n_features)
        sample_weight : array of shape (n_samples,), optional
            Each row's weight in the average.
        level : float, default=0.95
        discrete : bool, default=True
            For a column of 0 and 1, give the change from 0 to 1 and not the slope.
        **roles
            The rows' ``offset`` and ``absorb``, if the fit had them, and any ``frequencies``.
        """
        import pandas as pd

        rows = MemoryRows(self._new_block(X, weights=sample_weight, **roles))
        return pd.DataFrame(column_effects(self._mean_model, rows, level, discrete))

    @property
    def _mean_model(self) -> MeanModel:
        return MeanModel(self._linear_fit)

    def _new_block(self, X: Any, absorb: Any = None, **roles: Any) -> Block:
        matrix = self._new_matrix(X)
        self.check_roles(
            [it for it, given in roles.items() if it != "weights" and given is not None]
        )
        check_aligned(X, **roles)
        keys = self._absorbed_keys(X, absorb, matrix.n_rows)
        return replace(as_block(matrix, np.empty(0), roles), absorb=keys)
