"""A method: an estimator's options, defaults and rules, without scikit-learn.

Importing scikit-learn takes longer than most fits. So all that a fit needs lives here, where
commands can use it, and each public estimator is a method with scikit-learn's protocol added.
"""

from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.core.rows.response_range import ResponseRange
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary

Result = TypeVar("Result")


@dataclass(frozen=True)
class Accepts:
    """What a method can be given. One that ``streams`` only passes over blocks of rows.

    One that ``imputes`` takes each category as one column of codes, and needs no response. With
    ``pooling``, its fits to several imputed tables can be pooled by Rubin's rules.
    """

    response: Literal["numbers", "classes", "numbers or classes", "survival"] | None = "numbers"
    missing_x: bool = False
    filled_x: bool = False  # Gaps in a table's X are filled before the method sees it.
    sparse: bool = False  # X may be a SparseMatrix. Other methods get a dense copy, if it fits.
    missing_y: bool = False
    streams: bool = False
    roles: tuple[str, ...] = ()
    instruments: bool = False
    response_range: ResponseRange | None = None
    imputes: bool = False
    pooling: bool = False
    repeats: bool = False  # A row with a frequency gives the same fit as so many copies of it.


@dataclass(kw_only=True, eq=False, repr=False)
class Method(Generic[Result]):
    """Subclasses list their options as fields, and define ``solve`` and ``describe``.

    Once fitted, ``variables_`` names what it was given, and ``result_`` is its solver's record.

    ``row_methods`` lists the estimator's methods that take new rows as X, each with what else a
    table supplies to it: the response "y", and any of the fit's roles.
    """

    public_name: ClassVar[str]
    row_methods: ClassVar[dict[str, tuple[str, ...]]] = {
        "predict": (),
        "predict_proba": (),
        "predict_log_proba": (),
        "predict_interval": (),
        "decision_function": (),
        "transform": (),
        "inverse_transform": (),
        "score_samples": (),
        "score": ("y", "weights"),
    }
    if TYPE_CHECKING:  # Not options, so not fields.
        variables_: Variables = field(init=False)
        result_: Result = field(init=False)

    @property
    def accepts(self) -> Accepts:
        return Accepts()

    def options(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    def set_options(self, **options: Any) -> None:
        if unknown := [option(name) for name in options if name not in self.options()]:
            raise InputError(f"{self.title} takes no {' or '.join(unknown)}.")
        vars(self).update(options)

    def suit_table(self) -> None:
        """Settle any option whose default differs between a table's columns and a bare matrix."""

    def check_options(self) -> None:
        """Refuse options that no data could make right. This runs before any file is read."""

    def check_roles(self, given: list[str], has_instruments: bool = False) -> None:
        taken = (*self.accepts.roles, "panel")  # Any method can be given lags.
        refused = [option(role).removesuffix("=") for role in given if role not in taken]
        if has_instruments and not self.accepts.instruments:
            refused.append("instruments")
        if refused:
            raise InputError(f"{self.title} takes no {' or '.join(refused)}.")

    @property
    def title(self) -> str:
        """What messages call the method, with its present options."""
        return self.public_name

    def solve(self, rows: Rows) -> Result:
        """The solver's record, with any warnings in its ``cautions``."""
        raise NotImplementedError

    def describe(self) -> Summary:
        raise NotImplementedError

    def fit_rows(self, rows: Rows) -> Self:
        """Fit from a source of blocks. Every fit comes through here."""
        # A refit that fails must not leave the old result behind.
        self.forget()
        self.check_options()
        self.check_roles(rows.variables.roles.given, bool(rows.variables.instruments))
        vars(self).update(result_=self.solve(rows), variables_=rows.variables)
        return self

    def forget(self) -> None:
        vars(self).pop("result_", None)
        vars(self).pop("variables_", None)

    @property
    def labels(self) -> list[str]:
        return self.variables_.labels

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        return len(self.labels)

    @property
    def feature_names_in_(self) -> Array:
        """The columns' names, if X had any."""
        if not self.variables_.named:
            raise AttributeError("X had no column names, so there is no feature_names_in_.")
        return np.array(self.labels, dtype=object)

    def as_estimator(self) -> Any:
        """The public estimator with this method's options and fit."""
        kind = getattr(import_module("oblong"), self.public_name)
        if isinstance(self, kind):
            return self
        estimator = kind(**self.options())
        vars(estimator).update(vars(self))
        return estimator
