"""An estimator fitted to a table, with the recipe to apply it to other tables."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from oblong.core.errors import Caution, InputError, warn_all
from oblong.core.method import Method
from oblong.core.records import Array
from oblong.core.rows.block import Block, stack_blocks
from oblong.core.rows.classes import naming_event
from oblong.core.rows.keys import Keys
from oblong.core.rows.labels import WholeNumbers
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.variables import ARGUMENTS, Roles
from oblong.core.summary import Summary
from oblong.fitting.new_rows import NewRows
from oblong.fitting.short_list import without_absent_terms
from oblong.tables.blocks import Recipe, select_columns
from oblong.tables.formula.condition import picking
from oblong.tables.formula.design import COLUMN, slope_terms
from oblong.tables.formula.records import Design, Factor
from oblong.tables.lags.source import with_lags
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.scan import Scan
from oblong.tables.read.source import Source, open_source

if TYPE_CHECKING:
    import pandas as pd

    from oblong.blocks.multiple.records import Pooling

_READING = [field.name for field in fields(ReadOptions)]
# New rows must have these roles' columns if the fit did. The others are used where present.
_NEEDED_ROLES = ("offset", "absorb")
# These would change the estimator behind the design's back.
_NOT_PASSED_ON = ("fit", "fit_rows", "fit_predict", "fit_transform", "partial_fit", "merge")


def split_keywords(
    keywords: Mapping[str, Any], function: Callable[..., Any]
) -> tuple[ReadOptions, dict[str, Any]]:
    """The reading options, and a function's own keywords. Any other is a mistake."""
    own = {name: value for name, value in keywords.items() if name not in _READING}
    parameters = inspect.signature(function).parameters if own else ()
    known = [name for name in parameters if name != "reading"]
    for name in own.keys() - known:
        close = difflib.get_close_matches(name, known + _READING, n=1)
        hint = (
            f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known + _READING)}."
        )
        raise UnknownKeywordError(f"{function.__name__}() has no keyword {name!r}. {hint}")
    return ReadOptions.of(**{name: keywords[name] for name in keywords.keys() - own.keys()}), own


def read_options(keywords: Mapping[str, Any], function: Callable[..., Any]) -> ReadOptions:
    """For the further keywords of a function that has already taken its own."""
    return split_keywords(keywords, function)[0]


class UnknownKeywordError(InputError, TypeError):
    pass


@dataclass(eq=False, repr=False)
class TableModel:
    """An estimator fitted to a table. `oblong.fit` returns one.

    It has its estimator's attributes and methods, such as ``coef_`` and ``wald_test``. Where the
    estimator takes ``X``, the model takes whatever `oblong.fit` does, with the same reading
    options, and finds the response and weights there too. A row that lacks a value that the
    estimator needs gets NaN.

    Attributes
    ----------
    design_ : Design
        The terms, with the levels and transforms that were learnt from the table.
    n_dropped_ : int
        Rows left out of the fit for missing values.
    cautions_ : tuple of Caution
        Warnings and notes about the table, which the summary repeats.
    imputer_ : block imputer or None
        What fills the gaps in the design's columns, for model averaging.
    pooling_ : Pooling or None
        If gaps were imputed: how often, in which columns, and the information that they cost.
    where_ : Factor or None
        The condition that picked the rows. Its ``label`` is the text.
    finding_ : str
        What the layout of the table adds to the summary's finding.
    """

    method: Method
    design_: Design
    n_dropped_: int = 0
    cautions_: tuple[Caution, ...] = ()
    inputs_: tuple[Path, ...] = ()
    pooling_: "Pooling | None" = None
    imputer_: Method | None = None
    where_: Factor | None = None
    finding_: str = ""

    @cached_property
    def estimator_(self) -> Any:
        """The fitted estimator. Its columns are the design's, such as ``region[T.west]``."""
        return self.method.as_estimator()

    @property
    def dummies_(self) -> dict[str, frozenset[str]]:
        """The terms that are whole categories, or products of those, each with its columns."""
        return {
            ":".join(factor.label for factor in term): frozenset(f.columns[0] for f in term)
            for term in self.design_.terms
            if not isinstance(term, str)
            and all(factor.levels and factor.expression == COLUMN for factor in term)
        }

    def __repr__(self) -> str:
        return f"TableModel({self.estimator_!r}, {len(self.design_.terms):,} terms)"

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "set_")) or name in (*_NOT_PASSED_ON, "method", "estimator_"):
            raise AttributeError(f"A model from oblong.fit has no {name}.")
        found = getattr(self.estimator_, name)
        return partial(self._for_each_row, name) if name in self.method.row_methods else found

    def __dir__(self) -> list[str]:
        own = (name for name in dir(self.estimator_) if not name.startswith(("_", "set_")))
        return sorted({*super().__dir__(), *own} - {*_NOT_PASSED_ON})

    def summary(self) -> Summary:
        """The estimator's summary, with what happened to the table before the fit."""
        summary = naming_event(
            self.method.describe(), getattr(self.method.result_, "classes", None)
        )
        if self.pooling_ is not None:
            from oblong.blocks.multiple.summary import with_pooling

            summary = with_pooling(summary, self.pooling_)
        if self.where_ is not None:
            facts, text = summary.facts, self.where_.label
            extras = {**summary.extras, "where": text}
            summary = replace(summary, facts={"Only the rows where": text, **facts}, extras=extras)
        notes = [caution.message for caution in self.cautions_ if caution.kind == "note"]
        return replace(
            summary,
            finding=f"{summary.finding} {self.finding_}".strip(),
            n_dropped=summary.n_dropped + self.n_dropped_,
            cautions=[
                *(caution for caution in self.cautions_ if caution.kind != "note"),
                *summary.cautions,
            ],
            notes=[*notes, *summary.notes],
            extras={**summary.extras, "reading": notes} if notes else summary.extras,
        )

    def tidy(self) -> "pd.DataFrame":
        """The estimates as a pandas frame, one row per term."""
        import pandas as pd

        return pd.DataFrame(self.summary().estimates)

    def predict(self, data: Any, **options: Any) -> Array:
        """Predictions of shape (n_rows,), on the scale of the formula's left side."""
        return self._for_each_row("predict", data, **options)

    def predict_interval(self, data: Any, level: float = 0.95, **options: Any) -> Array:
        """Lower and upper limits, of shape (n_rows, 2). ``kind`` goes to the estimator."""
        return self._for_each_row("predict_interval", data, level, **options)

    def predict_proba(self, data: Any, **reading: Any) -> Array:
        """A classifier's probabilities, of shape (n_rows, n_classes)."""
        return self._for_each_row("predict_proba", data, **reading)

    def transform(self, data: Any, **reading: Any) -> Array:
        """A transformer's output, of shape (n_rows, n_outputs)."""
        return self._for_each_row("transform", data, **reading)

    def response(self, data: Any, **reading: Any) -> Array:
        """The formula's left side on some rows, of shape (n_rows,), to set beside predictions."""
        if self.design_.response is None:
            raise InputError("This model has no response.")
        source = self.open(data, read_options(reading, self.response))
        rows = self.new_rows(source, ["y"], predictors=False)
        return rows.collect(self._response_of, lambda: np.empty(0))

    def score(self, data: Any, **reading: Any) -> float:
        """The estimator's score on the usable rows of a table, which are held in memory."""
        source = self.open(data, read_options(reading, self.score))
        rows = self.new_rows(source, self.inputs_of("score"))
        blocks = [block for chunk in rows.apply(lambda block: block) for block in chunk.results]
        if not blocks:
            raise InputError(f"{source.name} has no usable row.")
        return float(self.on_blocks("score")(stack_blocks(blocks)))

    def marginal_effects(
        self,
        data: Any,
        *,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] = (),
        level: float = 0.95,
        discrete: bool = True,
        **reading: Any,
    ) -> "pd.DataFrame":
        """Each variable's effect on the mean, averaged over some rows, with delta-method errors.

        A number gets its slope, through every term that uses it, and each level of a category its
        difference from the reference level. The frame has the columns of ``tidy()``, ``contrast``,
        and those named in ``at`` and ``by``. It can be a column of `oblong.compare`.

        Parameters
        ----------
        data : what `oblong.fit` takes
            Its rows are weighted as in the fit. If it has the response, rows that lack one are
            left out, as are those outside the fit's ``where`` or subsample. After
            ``gaps="impute"``, its gaps are drawn as in the fit.
        at : dict, optional
            For some columns, a value or a list of them. Every row is set to each combination.
        by : str or list of str, optional
            Average apart over the rows at each level of these columns.
        level : float, default=0.95
        discrete : bool, default=True
            For a column of 0 and 1, give the change from 0 to 1 and not the slope.
        """
        from oblong.fitting.marginal import Margins, average_effects_of, table_effects

        model, response = average_effects_of(self.method), self.design_.response
        source = self.open(data, read_options(reading, self.marginal_effects))
        margins = Margins.of(source, at, by)
        has_response = response is not None and all(map(source.has, response.columns))
        rows = self.new_rows(source, [*ARGUMENTS, *["y"] * has_response])
        is_picked = has_response and self.where_ and all(map(source.has, self.where_.columns))
        where, recipe = self.where_ if is_picked else None, rows.recipe
        scan = Scan(rows.source, picking(margins.reading(rows.selection), where))
        if self.pooling_ is not None:
            from oblong.fitting.imputations import with_gaps_drawn

            recipe, scan = with_gaps_drawn(
                self.method, self.design_, self.pooling_, where, recipe, scan, margins.reading
            )
        columns, cautions = table_effects(model, recipe, scan, level, discrete, margins)
        warn_all(cautions)
        return self.effects_frame(columns, [*margins.by, *margins.at])

    def effects_frame(
        self, columns: Mapping[str, Any], settings: Sequence[str] = ()
    ) -> "pd.DataFrame":
        import pandas as pd

        from oblong.linear.frames import facts_for_tables
        from oblong.linear.method import LinearMethod

        about = {"title": "Average marginal effects", "settings": list(settings)}
        assert isinstance(self.method, LinearMethod)
        frame = pd.DataFrame(columns)
        frame.attrs = about | facts_for_tables(self.method)
        return self._described(frame)

    def first_stage(self, instrumented: str | None = None) -> "pd.DataFrame":
        """The coefficients of each instrumented column's first stage, or of the one named."""
        from oblong.linear.frames import first_stage_frame
        from oblong.linear.method import LinearMethod

        if not isinstance(self.method, LinearMethod):
            raise InputError(f"{self.method.title} takes no instruments.")
        return self._described(first_stage_frame(self.method, instrumented))

    def _described(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """Its ``attrs`` are what a table says of it at the foot."""
        frame.attrs |= {
            "where": self.where_ and self.where_.label,
            "n_imputations": self.pooling_ and self.pooling_.n_imputations,
            "dummies": {name: sorted(columns) for name, columns in self.dummies_.items()},
        }
        return frame

    def imputations(self, data: Any, **reading: Any) -> list[Any]:
        """The completed tables of a fit with ``gaps="impute"``, to pool other models over.

        Given the fit's own table, these are its very draws. Each has the rows that the fit used and
        all the columns, with those of the formula filled. A Polars frame gives Polars frames, and
        anything else pandas ones.
        """
        from oblong.fitting.imputations import draw_again

        source = self.open(data, read_options(reading, self.imputations))
        return draw_again(self.method, self.design_, self.pooling_, self.where_, source, data)

    def open(self, data: Any, options: ReadOptions) -> Source:
        """Open a table, with the codes for missing values that the model remembers."""
        missing = options.missing + self.design_.missing
        not_missing = options.not_missing + self.design_.not_missing
        return open_source(data, replace(options, missing=missing, not_missing=not_missing))

    def new_rows(
        self, source: Source, inputs: Collection[str], *, predictors: bool = True
    ) -> NewRows:
        """The rows of a table, with the response and the roles that ``inputs`` name."""
        variables, accepts = self.method.variables_, self.method.accepts
        roles = {}
        for role in variables.roles.given:
            is_present = all(map(source.has, variables.roles.columns_of(role)))
            if role in inputs and (is_present or role in _NEEDED_ROLES):
                roles[role] = getattr(variables.roles, role)
        response = self.design_.response if "y" in inputs else None
        terms, labels = (self.design_.terms, variables.labels) if predictors else ((), [])
        slopes = self.design_.slopes if "absorb" in roles else ()
        recipe = Recipe(
            replace(self.design_, terms=terms, response=response, slopes=slopes),
            replace(variables, labels=labels, roles=Roles(**roles)),
            sparse=accepts.sparse,
        )
        shortlist = getattr(self.method.result_, "shortlist", None)
        if predictors and shortlist is not None and self.imputer_ is not None:
            recipe = without_absent_terms(recipe, source, shortlist)
            terms = recipe.design.terms
        left = [(response,)] if response else []
        missing_x = accepts.missing_x or self.imputer_ is not None
        selection = select_columns(
            [*terms, *slope_terms(slopes)], left, Roles(**roles), missing_x, False
        )
        if not (selection.numbers or selection.labels) and accepts.response == "survival":
            anything = source.columns_except([])[:1]  # Its curve is the same for every row.
            selection = replace(selection, labels=anything, optional=frozenset(anything))
        if not (selection.numbers or selection.labels):
            raise InputError("The model has only an intercept, which is its one prediction.")
        source, _ = with_lags(source, variables.roles.panel, selection, self.design_.calendar)
        return NewRows(source, recipe, selection)

    def inputs_of(self, name: str) -> tuple[str, ...]:
        """What a table supplies to one of the estimator's methods, besides X."""
        if not hasattr(self.estimator_, name):
            raise InputError(f"{type(self.estimator_).__name__} has no {name}.")
        return self.method.row_methods[name]

    def on_blocks(self, name: str, *args: Any, **kwargs: Any) -> Callable[[Block], Array]:
        """One of the estimator's methods, given the parts of a block that it takes."""
        inputs, estimator = self.inputs_of(name), self.estimator_

        def call(block: Block) -> Array:
            given = {}
            for role in inputs:
                values = self._response_of(block) if role == "y" else getattr(block, role)
                if values is not None and len(values):
                    given[ARGUMENTS.get(role, role)] = values
            X = self._filled(block.X) if isinstance(estimator, Method) else block.X.to_numpy()
            return np.asarray(getattr(estimator, name)(X, *args, **given, **kwargs))

        return call

    def sample_block(self) -> Block:
        """A row of zeros, to learn the type and width of a method's results."""
        labels = self.method.labels
        y = np.zeros(0 if self.design_.response is None else 1)
        offset = np.zeros(1) if self.method.variables_.roles.offset else None
        block = Block(Matrix(np.zeros((1, len(labels))), 1, labels), y, offset=offset)
        if not (absorbed := self.method.variables_.roles.absorb):
            return block
        level, slopes = Keys.of([WholeNumbers(zero := np.zeros(1))]), self.design_.slopes
        names = ([n for s in slopes if s.key == key for n in s.factor.names] for key in absorbed)
        keys = tuple(replace(level, slopes=dict.fromkeys(own, zero)) for own in names)
        return replace(block, absorb=keys).select(slice(0, 0))  # No level is sure to be known.

    def _filled(self, X: Matrix) -> Matrix:
        if self.imputer_ is None:
            return X
        from oblong.fitting.filled import filled

        return filled(self.imputer_, X)

    def _response_of(self, block: Block) -> Array:
        classes = self.method.variables_.classes
        return block.y if classes is None else classes[block.y.astype(np.intp)]

    def _for_each_row(self, name: str, data: Any, *args: Any, **keywords: Any) -> Array:
        inputs = self.inputs_of(name)
        for keyword in keywords.keys() & {ARGUMENTS.get(role, role) for role in inputs}:
            raise InputError(f"{name} finds {keyword} in the table, under the fit's column name.")
        reading, own = split_keywords(keywords, getattr(self.estimator_, name))
        function = self.on_blocks(name, *args, **own)
        rows = self.new_rows(self.open(data, reading), inputs)
        return rows.collect(function, lambda: function(self.sample_block()))
