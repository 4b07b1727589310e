"""Choosing between a regressor and a classifier by what the response holds."""

from dataclasses import replace

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.method import Accepts, Method
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.variables import Roles
from oblong.fitting.route import Choice
from oblong.tables.dataset import open_dataset
from oblong.tables.formula.draft import Draft
from oblong.tables.read.source import Source


class _AnyResponse(Method):
    @property
    def accepts(self) -> Accepts:
        return Accepts(response="numbers or classes", missing_y=True, streams=True)


def by_response(regressor: Method, classifier: Method) -> Choice:
    """The classifier for a response with two values, and the regressor for other numbers."""
    regressor.check_options()

    def choose(source: Source, draft: Draft) -> Method:
        if draft.response is None:
            return regressor
        alone = replace(draft, terms=(), roles=Roles(), n_instrumented=0, instruments=())
        rows = open_dataset(source, alone, _AnyResponse())
        classes, name = rows.variables.classes, draft.response.label
        if classes is not None and len(classes) > 2:
            example = f"I(`{name}` == {classes[0]!r}) ~ ."
            raise InputError(
                f"The response {name!r} holds {len(classes):,} different texts "
                f"({quote_names(classes.tolist(), 4)}), but it must hold numbers or two classes. "
                f"To set one class against the rest, give {option('formula')} as: {example}"
            )
        is_coded = classes is not None or name in draft.codings
        if is_coded or len(rows.reduce(_few_values, _few_of_both, "Reading")) == 2:
            return classifier
        return regressor

    return choose


def _few_values(block: Block) -> Array:
    return np.unique(block.y[~np.isnan(block.y)])[:3]


def _few_of_both(first: Array, second: Array) -> Array:
    return np.union1d(first, second)[:3]
