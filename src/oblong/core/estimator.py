"""The base classes that add scikit-learn's protocol, and arrays and frames, to a method."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from oblong.core.errors import InputError, warn_all
from oblong.core.linalg.products import linear_predictor
from oblong.core.method import Method
from oblong.core.records import Array
from oblong.core.rows.arguments import (
    as_block,
    as_classes,
    check_aligned,
    key_cautions,
    name_of,
    name_roles,
)
from oblong.core.rows.classes import in_model_order
from oblong.core.rows.inputs import as_matrix, as_vector
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows
from oblong.core.rows.survival import as_survival
from oblong.core.rows.variables import ARGUMENTS, Variables
from oblong.core.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


class Estimator(BaseEstimator, Method):
    """Checks and labels inputs. A fitted estimator keeps its solver's record in ``result_``."""

    def summary(self) -> Summary:
        """The fit as text, as HTML in a notebook, or as Markdown or LaTeX on request."""
        check_is_fitted(self)
        return self.describe()

    def tidy(self) -> "pd.DataFrame":
        """The estimates as a pandas frame, one row per term."""
        import pandas as pd

        return pd.DataFrame(self.summary().estimates)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.accepts.missing_x
        tags.input_tags.sparse = True
        tags.target_tags.required = self.accepts.response is not None
        tags.target_tags.positive_only = self.accepts.response == "survival"
        return tags

    def _fit(self, X: Any, y: Any = None, **roles: Any) -> Self:
        """What each ``fit`` does. The keywords are roles, such as ``weights`` and ``clusters``."""
        self.forget()
        self.fit_rows(self._rows(X, y, roles))
        warn_all(getattr(self.result_, "cautions", ()), stacklevel=4)
        return self

    def _rows(self, X: Any, y: Any, roles: dict[str, Any]) -> Rows:
        """Rows to fit. Those for a fitted model, which is to be updated, follow its columns."""
        check_aligned(X, y=y, **{ARGUMENTS.get(role, role): given for role, given in roles.items()})
        if self.accepts.streams and hasattr(X, "__dask_graph__"):
            from oblong.core.rows.collections import CollectionRows

            return CollectionRows(X, y, roles)
        matrix = self._new_matrix(X) if self.__sklearn_is_fitted__() else self._held(as_matrix(X))
        classes, response = self._response(y, matrix.n_rows)
        block = as_block(matrix, response, roles)
        if block.weights is not None and not block.weights.any():
            raise InputError("Every sample_weight is zero, so no row is left to fit.")
        variables = Variables(
            matrix.labels,
            matrix.names is not None,
            response=(name_of(y, "") or None) if len(response) else None,
            classes=classes,
            roles=name_roles(roles),
        )
        warn_all(key_cautions(block, variables.roles), stacklevel=5)
        return MemoryRows(block, variables)

    def _response(self, y: Any, n_rows: int) -> tuple[Array | None, Array]:
        kind, allow_nan = self.accepts.response, self.accepts.missing_y
        if kind is None:
            return None, np.empty(0)
        if kind == "survival":
            return None, as_survival(y, n_rows)
        if kind == "classes" or (kind == "numbers or classes" and self._has_classes(y)):
            found = as_classes(y, n_rows, allow_nan=allow_nan)
            return in_model_order(y, *found, self.options().get("event"))
        return None, as_vector(y, "y", n_rows, allow_nan=allow_nan)

    def _has_classes(self, y: Any) -> bool:
        return _holds_text(y)

    def _new_matrix(self, X: Any) -> Matrix:
        """Rows for a fitted model. A frame's columns are matched by name."""
        check_is_fitted(self)
        matrix = as_matrix(X, self.labels if self.variables_.named else None, by_number=True)
        if matrix.n_columns != self.n_features_in_:
            raise InputError(
                f"X has {matrix.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return self._held(matrix)

    def _held(self, matrix: Matrix) -> Matrix:
        return matrix if self.accepts.sparse else matrix.dense()

    def _new_array(self, X: Any) -> Array:
        """X as checked float64. It may be the caller's own array: never write to it."""
        return self._new_matrix(X).checked(allow_nan=self.accepts.missing_x)


def _holds_text(y: Any) -> bool:
    values = np.asarray(y)
    if values.dtype != object:
        return values.dtype.kind in "SUT"
    return any(isinstance(value, str) for value in values.flat)


class LinearRegressor(RegressorMixin, Estimator):
    """A regressor whose prediction is ``intercept_ + X @ coef_``."""

    @property
    def coef_(self) -> Array:
        """The slopes, of shape (n_features,)."""
        return self.result_.slopes

    @property
    def intercept_(self) -> float:
        """The intercept."""
        return self.result_.intercept

    def predict(self, X: Any) -> Array:
        """Predict the response, one value per row of X."""
        return linear_predictor(self._new_matrix(X), self.coef_, self.intercept_)
