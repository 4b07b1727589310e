"""What every estimator on a ``LinearFit`` offers after the fit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from oblong.core.errors import InputError
from oblong.core.estimator import Estimator, LinearRegressor
from oblong.core.inference import Contrast, HypothesisTest
from oblong.core.records import Array
from oblong.core.rows.arguments import as_block, as_keys, check_aligned, key_columns
from oblong.core.rows.block import Block
from oblong.core.rows.inputs import as_vector
from oblong.core.rows.keys import Keys
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.variables import TermSpan
from oblong.linear import estimates, hypotheses
from oblong.linear.frames import first_stage_frame
from oblong.linear.marginal import column_effects
from oblong.linear.method import LinearMethod
from oblong.linear.prediction import blank_inestimable
from oblong.linear.restrictions import NotLinearError

if TYPE_CHECKING:
    import pandas as pd


class CoefficientModel(Estimator, LinearMethod[Any]):
    """Errors, tests and contrasts of the coefficients."""

    @property
    def _terms(self) -> tuple[TermSpan, ...]:
        return self.variables_.terms

    @property
    def std_errors_(self) -> Array:
        """Standard errors in the order of ``tidy()``; NaN where the data support none."""
        fit = self.linear_fit
        return estimates.standard_errors(fit)[estimates.shown_terms(fit)[1]]

    @property
    def degrees_of_freedom_(self) -> Array:
        """Those of each term's t distribution, in the same order."""
        fit = self.linear_fit
        return estimates.degrees_of_freedom(fit)[estimates.shown_terms(fit)[1]]

    @property
    def covariance_(self) -> Array:
        """The covariance matrix, in that order. It is 0 if dropped, and NaN if without an error."""
        fit = self.linear_fit
        root = fit.uncertainty.coefficient_root
        root[fit.kept & np.isnan(estimates.degrees_of_freedom(fit))] = np.nan
        root = root[estimates.shown_terms(fit)[1]]
        return root @ root.T

    @property
    def cov_type_(self) -> str:
        """The kind of standard errors that the fit has, which is never "auto"."""
        return self.linear_fit.uncertainty.cov_type

    @property
    def dropped_(self) -> list[str]:
        """The constant or collinear columns that were left out. Their ``coef_`` is 0."""
        fit = self.linear_fit
        return [fit.labels[j] for j in np.flatnonzero(~fit.kept[1:])]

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
        return hypotheses.wald_test(self.linear_fit, self._terms, hypothesis, value)

    def contrast(self, combination: Any, level: float = 0.95) -> Contrast:
        """Estimate one function of the coefficients, with its error and interval.

        Where coefficients are logs of ratios, a linear combination also gives its ``ratio``.

        Parameters
        ----------
        combination : str, or array of shape (n_terms,)
            Such as ``"a + 2 * b"``, or a multiplier for each row of ``tidy()``. Text may also use
            ``*``, ``/``, ``^``, ``exp``, ``log``, ``sqrt``, ``abs`` and ``expit`` on coefficients,
            and then gets its error by the delta method.
        level : float, default=0.95
        """
        check_is_fitted(self)
        fit = self.linear_fit
        try:
            found = hypotheses.contrast(fit, self._terms, combination, level)
        except NotLinearError:
            return hypotheses.smooth_contrast(fit, self._terms, combination, level)
        names = () if fit is self.result_ else self.describe().estimates
        ratio = next((name for name in names if name.endswith("_ratio")), None)
        return found if ratio is None else found.with_ratio(ratio)


class LinearModel(LinearRegressor, CoefficientModel):
    """One with a single predictor, which gives the means of new rows under any link."""

    def predict(self, X: Any, *, offset: Any = None, absorb: Any = None) -> Array:
        """The mean of the response; NaN, with a warning, where the fit does not determine it.

        New rows need an ``offset`` and their levels in ``absorb`` if the fit had them.
        """
        block, model = self._new_block(X, absorb, offset=offset), self.mean_model
        return self._estimable(block, model.means(model.predictor(block)))

    def residuals(self, X: Any, y: Any, *, offset: Any = None, absorb: Any = None) -> Array:
        """y less its predicted mean, one value per row of X."""
        check_aligned(X, y=y)
        fitted = self.predict(X, offset=offset, absorb=absorb)
        return self.response_values(y, len(fitted)) - fitted

    def response_values(self, y: Any, n_rows: int, *, allow_nan: bool = False) -> Array:
        """A response on the scale of the predictions."""
        return as_vector(y, "y", n_rows, allow_nan=allow_nan)

    def _limits(self, X: Any, level: float, kind: str, **roles: Any) -> Array:
        block = self._new_block(X, **roles)
        return self._estimable(block, self.mean_model.limits(block, level, kind))

    def _estimable(self, block: Block, values: Array) -> Array:
        return blank_inestimable(self.linear_fit, self.variables_.terms, block.X, values)

    def first_stage(self, instrumented: str | None = None) -> "pd.DataFrame":
        """The regression of each instrumented column on the others and the instruments.

        The frame has the columns of ``tidy()``, and ``instrumented``. Its errors are of the fit's
        own kind, and it can be a column of `oblong.compare`.

        Parameters
        ----------
        instrumented : str, optional
            Give this column's first stage alone.
        """
        check_is_fitted(self)
        return first_stage_frame(self, instrumented)

    def effects(self) -> "pd.DataFrame":
        """The absorbed effects, with a row for each level of each category.

        The column ``normalisation`` says how each category is fixed: the one with most levels
        includes the constant, and the others average zero over the rows. Two levels can be compared
        only within a ``group``. ``n_rows`` is 0 for a level whose rows were all dropped.
        """
        from oblong.linear.absorb.lookup import effects_frame

        check_is_fitted(self)
        return effects_frame(self.linear_fit.absorbed)

    def _absorbed_keys(self, X: Any, absorb: Any, n_rows: int) -> tuple[Keys, ...]:
        """Named columns are matched by name."""
        if (absorbed := self.linear_fit.absorbed) is None:
            if absorb is not None:
                raise InputError("This fit absorbed no category, so it takes no absorb=.")
            return ()
        check_aligned(X, absorb=absorb)
        columns = key_columns(absorb, "absorb")
        if set(absorbed.names) <= set(columns):
            columns = {name: columns[name] for name in absorbed.names}
        return as_keys(columns, "absorb", n_rows)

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
        return pd.DataFrame(column_effects(self.average_effects, rows, level, discrete))

    def _new_block(self, X: Any, absorb: Any = None, **roles: Any) -> Block:
        matrix, offset = self._new_matrix(X), roles.get("offset")
        self.check_roles([role for role in roles.keys() - {"weights"} if roles[role] is not None])
        if offset is None and self.variables_.roles.offset and matrix.n_rows:
            raise InputError(
                "The model was fitted with an offset, so new rows need one too. Pass offset=0 for "
                "the mean at one unit of exposure."
            )
        if np.isscalar(offset):
            roles["offset"] = np.full(matrix.n_rows, offset)
        check_aligned(X, **roles)
        keys = self._absorbed_keys(X, absorb, matrix.n_rows)
        return replace(as_block(matrix, np.empty(0), roles), absorb=keys)
