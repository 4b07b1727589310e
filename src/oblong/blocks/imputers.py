"""The estimators that fill a table: with one best guess, or with several plausible draws."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from oblong.blocks import frames, summary
from oblong.blocks.estimator import FactorEstimator
from oblong.blocks.filling import completed_table
from oblong.blocks.method import ImputerMethod
from oblong.blocks.multiple.method import MultipleMethod
from oblong.blocks.multiple.records import Imputations
from oblong.blocks.records import Imputation
from oblong.core.errors import InputError
from oblong.core.estimator import Estimator
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import TermSpan


class _TableImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Takes frames with categories, and gives those back as frames."""

    def _rows(self, X: Any, y: Any, roles: dict[str, Any]) -> Rows:
        levels = frames.find_levels(X)
        rows = super()._rows(frames.coded(X, levels), y, roles)
        spans = (
            TermSpan(name, j, j + 1, (name,), (name,), levels=levels[name])
            for j, name in enumerate(rows.labels)
            if name in levels
        )
        rows.variables = replace(rows.variables, terms=tuple(spans))
        return rows

    def _new_array(self, X: Any) -> Array:
        check_is_fitted(self)
        return super()._new_array(frames.coded(X, self.variables_.levels))

    def _transformed(self, X: Any, table: Array) -> Any:
        levels = self.variables_.levels
        return frames.like(X, table, self.labels, levels) if levels else table


class BlockImputer(_TableImputer, FactorEstimator, ImputerMethod):
    """Fill each gap with one best guess, whether rows lack whole sources or single cells.

    No row needs to be complete, and new rows may have any pattern. A fill stays in its column's
    observed range, and a frame's columns of text or categories are filled with a level. A column
    that is constant where observed is filled with that value, and one that was never observed with
    zero; both give a warning. For tests or intervals, see `MultipleImputer`.

    Parameters
    ----------
    method : {"auto", "gaussian", "em", "complete-rows"}
        ``"auto"`` hides some cells, and takes the blend of a factor model, a ridge regression, the
        nearest rows and the column means that restores them best. ``"em"`` fills from a factor
        model of all observed cells. ``"gaussian"`` refines that filling by regularised Gaussian EM.
        ``"complete-rows"`` is the procedure of Zhang, Tang and Qu (2020).
    n_factors : int or {"auto", "ic1", "ic2", "ic3", "ratio"}
        The number of factors, or a rule for it. ``"auto"`` starts with up to 20 and drops those
        that fade; under ``"complete-rows"`` it means ``"ic2"``. Bai and Ng's three criteria and the
        eigenvalue ratio are computed on the complete rows.
    possible_values : bool, optional
        True keeps fills within their columns' ranges, and rounds them in columns of whole numbers.
        That is the default in `oblong.fit` and the command. In ``fit`` the default does not round,
        since 0.4 tells a later model more than 0, and leaves ``"complete-rows"`` as published.
    holdout : float, optional
        Measure the filling's error in a second fit, in which this share of the rows is also given
        the gaps of other rows.
    max_iter
        The most rounds of EM for the factors.
    tol
        EM stops when the fitted table moves by less than this, in root mean square of standard
        deviations, or by ten times this in a blend.
    random_state
        Seeds the start of EM and the choice of cells to hide.

    Attributes
    ----------
    result_ : Imputation
        Everything that the fit found.
    """

    result_: Imputation

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how the columns move together.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            With NaN or null in the gaps. A frame may hold categories.
        y
            Ignored.
        """
        return self._fit(X)

    def transform(self, X: Any) -> Any:
        """A filled copy of X, in the training order of columns: a frame if it has categories."""
        table = self._new_array(X)
        return self._transformed(X, completed_table(self.result_, table))

    @property
    def method_(self) -> str:
        """The method used. For ``"auto"``, the filling with the most weight in the blend."""
        return summary.leading_method(self.result_)

    @property
    def holdout_error_(self) -> float | None:
        """The squared error on the hidden cells over that of column means, if any were hidden."""
        holdout = self.result_.holdout
        return None if holdout is None else summary.holdout_ratio(holdout)

    @property
    def _imputation(self) -> Imputation:
        return self.result_


class MultipleImputer(_TableImputer, MultipleMethod):
    """Fill a table's gaps several times, with values that vary as much as they are in doubt.

    Every draw is a value that its column holds elsewhere, so counts stay whole and categories get
    a level. Analyse each table of ``draw()`` and pool by Rubin's rules or, for a regression, let
    ``oblong.fit(..., gaps="impute")`` do both. A fitted imputer holds its training table.

    Parameters
    ----------
    n_imputations
        The number of completed tables.
    method : {"auto", "chained", "factors"}
        ``"chained"`` draws each column in turn, given all the others. ``"factors"`` draws it given
        each row's factors and the response. ``"auto"`` takes the factors for 30 columns or more
        that have under two values for each column, and for more than about 500.
    n_rounds : int, optional
        How often a chain visits each column. By default this is 1 if the gaps are nested, and
        otherwise from 5 to 40, as the share missing grows.
    random_state
        Seeds the draws.

    Attributes
    ----------
    result_ : Imputations
        The table, and the draws for its gaps.
    """

    result_: Imputations

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the gaps of X.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            With NaN or null in the gaps. A frame may hold categories.
        y : array of shape (n_samples,), optional
            The response of the analysis to come, with NaN where it is unknown. Give it here or as
            a column of X: without it, the imputed values are unrelated to the response.
        """
        return self._fit(X, y)

    def draw(self, data: Any = None) -> list[Any]:
        """The ``n_imputations`` completed copies of a table, as arrays or frames like it.

        Parameters
        ----------
        data : array or data frame, optional
            By default the training table, as pandas frames if its columns had names. Any other
            rows are imputed together with those, without a response.
        """
        check_is_fitted(self)
        levels, count = self.variables_.levels, len(self.result_.fills)
        if data is None:
            data = self._training_table()
        tables = self._completed(self._new_array(data), count)
        return [frames.like(data, table, self.labels, levels) for table in tables]

    def transform(self, X: Any) -> Any:
        """The first table of ``draw(X)``: an array, or a frame if it has categories."""
        return self._transformed(X, next(self._completed(self._new_array(X), 1)))

    def _training_table(self) -> Any:
        table, levels = self.result_.table[:, : self.n_features_in_], self.variables_.levels
        if len(long := np.flatnonzero((np.abs(table) > 2**53).any(axis=0))):
            raise InputError(
                f"{self.labels[long[0]]!r} has numbers too long for the imputer's copy of the "
                "table to hold exactly. Give the table itself: draw(data)."
            )
        if not self.variables_.named:
            return table
        import pandas as pd

        frame = pd.DataFrame(table, columns=self.labels)
        for name, own in levels.items():
            frame[name] = pd.Categorical(frames.level_names(frame[name].to_numpy(), own), own)
        return frame

    def _completed(self, X: Array, count: int) -> Iterator[Array]:
        result, width = self.result_, X.shape[1]
        if not np.isnan(X).any():
            return (X.copy() for _ in range(count))
        if not np.array_equal(X, result.table[:, :width], equal_nan=True):
            added = np.full((len(X), result.table.shape[1]), np.nan)
            added[:, :width] = X
            result = self.impute_table(
                np.vstack([result.table, added]),
                self.variables_,
                n_imputations=count,
                method=result.method,
                seed=result.seed,
            )
        return (result.completed(k)[-len(X) :, :width] for k in range(count))

    def _response(self, y: Any, n_rows: int) -> tuple[Array | None, Array]:
        return (None, np.empty(0)) if y is None else super()._response(y, n_rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
