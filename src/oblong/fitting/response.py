"""Choosing a method by what the response holds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oblong.core.errors import Caution
from oblong.core.method import Accepts, Method
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.variables import Roles
from oblong.fitting.route import TableFit
from oblong.tables.dataset import Dataset, open_dataset
from oblong.tables.formula.design import is_survival
from oblong.tables.formula.draft import Draft
from oblong.tables.read.source import Source

_FEW = 10  # As many values as one digit can code.


class _AnyResponse(Method):
    @property
    def accepts(self) -> Accepts:
        return Accepts(response="numbers or classes", missing_y=True, streams=True)


def by_response(
    regressor: Method, classifier: Method, survival: Method | None = None
) -> Callable[[Source, Draft], Method]:
    """The classifier for text, a category or two values, and the regressor for other numbers.

    ``Surv()`` gets the ``survival`` method. Without one, the regressor refuses it.
    """
    regressor.check_options()

    def choose(source: Source, draft: Draft) -> Method:
        if draft.response is None:
            return regressor
        if classifier.options().get("event") is not None:
            return classifier
        if is_survival(draft.response):
            return survival or regressor
        alone = replace(draft, terms=(), roles=Roles(), n_instrumented=0, instruments=())
        rows = open_dataset(source, alone, _AnyResponse())
        is_coded = rows.variables.classes is not None or draft.response.label in draft.codings
        return classifier if is_coded or len(_few_values(rows)) == 2 else regressor

    return choose


def advise_on_whole_numbers(fitted: TableFit) -> None:
    """If a few whole numbers were fitted as a quantity, note how to fit them as classes."""
    model = fitted.model
    if model.method.accepts.response in ("classes", "survival") or model.design_.response is None:
        return
    values, response = _few_values(fitted.dataset), model.design_.response
    if 2 < len(values) <= _FEW and (values == np.rint(values)).all():
        is_column = response.columns == (response.label,)
        how = f"{option('categories')} {response.label}" if is_column else "it inside C()"
        message = (
            f"The response holds only {len(values)} whole numbers, from {values[0]:g} to "
            f"{values[-1]:g}, and was fitted as a quantity. To treat it as classes, give {how}."
        )
        model.cautions_ = (*model.cautions_, Caution("note", message))


def _few_values(rows: Dataset) -> Array:
    """The response's distinct values, but no more than show that they are not few."""

    def of_block(block: Block) -> Array:
        return np.unique(block.y[~np.isnan(block.y)])[: _FEW + 1]

    return rows.reduce(of_block, lambda *both: np.union1d(*both)[: _FEW + 1], "Reading")
