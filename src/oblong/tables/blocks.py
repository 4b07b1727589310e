"""Making a block from cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.keys import Keys
from oblong.core.rows.labels import WholeNumbers, encode_labels
from oblong.core.rows.passes import Part
from oblong.core.rows.response_range import ResponseRange
from oblong.core.rows.variables import KEY_ROLES, NUMBER_ROLES, Key, Roles, Variables
from oblong.tables.formula.coded import design_matrix
from oblong.tables.formula.design import Term, inputs_of, numbers_of, response_of
from oblong.tables.formula.records import Design
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Selection

TREATMENT_WORDS = {"0": 0.0, "false": 0.0, "no": 0.0, "1": 1.0, "true": 1.0, "yes": 1.0}
_NEVER_NEGATIVE = {"weights": "weight", "frequencies": "frequency"}


@dataclass(frozen=True)
class Recipe:
    """Makes a block from cells. It travels to Dask's workers."""

    design: Design
    variables: Variables
    instruments: Sequence[Term] = ()
    response_range: ResponseRange | None = None
    sparse: bool = False  # Whether the method takes a sparse X.

    def block(self, cells: Cells, start: int = 0) -> Block:
        design, variables = self.design, self.variables
        roles = _role_values(variables.roles, cells)
        if design.slopes:
            pairs = zip(variables.roles.absorb, roles["absorb"], strict=True)
            roles["absorb"] = tuple(_with_slopes(*pair, design, cells) for pair in pairs)
        if self.instruments:
            roles["instruments"] = design_matrix(
                self.instruments, cells, list(variables.instruments)
            ).dense()
        y = np.empty(0) if design.response is None else response_of(design.response, cells)
        if self.response_range is not None and variables.classes is None:
            self.response_range.check(y, variables.response, cells.where)
        X = design_matrix(design.terms, cells, variables.labels)
        return Block(X if self.sparse else X.dense(), y, start=start, **roles)

    def summarise(self, summarise: Callable[[Block], Part], cells: Cells, start: int) -> Part:
        return summarise(self.block(cells, start))


def _role_values(roles: Roles, cells: Cells) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for role in NUMBER_ROLES:
        if name := getattr(roles, role):
            is_treatment = role == "treatment"
            values[role] = (
                _treated(name, cells) if is_treatment else _role_numbers(role, name, cells)
            )
    for role in KEY_ROLES:
        values[role] = tuple(key_of(cells, key) for key in getattr(roles, role))
    return values


def key_of(cells: Cells, key: Key) -> Keys:
    """A period that was found among the terms may have been read only as a number."""
    return Keys.of([cells.labels.get(name) or encode_labels(cells.numbers[name]) for name in key])


def _with_slopes(key: Key, keys: Keys, design: Design, cells: Cells) -> Keys:
    slopes = {
        name: np.ascontiguousarray(column)
        for factor in (slope.factor for slope in design.slopes if slope.key == key)
        for name, column in zip(factor.names, numbers_of(factor, cells), strict=True)
    }
    return replace(keys, slopes=slopes)


def _treated(name: str, cells: Cells) -> Array:
    """It is read as labels, since it may be numbers or words."""
    if isinstance(labels := cells.labels[name], WholeNumbers):
        values = labels.values.astype(np.float64)
    else:
        values = np.array([TREATMENT_WORDS.get(word.casefold(), -1.0) for word in labels.names])
        values = values.take(labels.codes)
    if values.min() < 0 or values.max() > 1:
        row = int(((values < 0) | (values > 1)).argmax())
        place = cells.where(row, name)
        raise InputError(
            f"{place}: the treatment {name!r} is {labels.names_at(np.array([row]))[0]}. "
            "It must be 0 or no before a unit's treatment starts, and 1 or yes from then on."
        )
    return values


def _role_numbers(role: str, name: str, cells: Cells) -> Array:
    values = np.ascontiguousarray(cells.numbers[name])
    if role in _NEVER_NEGATIVE and values.min() < 0:
        raise InputError(
            f"{cells.where(int(values.argmin()), name)}: the {_NEVER_NEGATIVE[role]} {name!r} is "
            f"{values.min():g}. {role.capitalize()} cannot be negative."
        )
    return values


def select_columns(
    terms: Sequence[Term], response: Sequence[Term], roles: Roles, missing_x: bool, missing_y: bool
) -> Selection:
    """The columns that a block is made from, and which of them a row may lack."""
    numbers, labels = inputs_of(terms)
    y_numbers, y_labels = inputs_of(response)
    optional = {*numbers, *labels} if missing_x else set()
    optional = (
        optional | {*y_numbers, *y_labels} if missing_y else optional - {*y_numbers, *y_labels}
    )
    optional -= {*roles.number_columns, *roles.key_columns}
    if roles.propensity:  # Only the rows that have a response need one.
        optional.add(roles.propensity)
    treatment = [roles.treatment] if roles.treatment else []
    return Selection(
        list(dict.fromkeys([*numbers, *y_numbers, *replace(roles, treatment=None).number_columns])),
        list(dict.fromkeys([*labels, *y_labels, *roles.key_columns, *treatment])),
        frozenset(optional),
        keys=tuple(name for name in dict.fromkeys(roles.key_columns) if name not in labels),
    )
