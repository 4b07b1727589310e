"""The derivative of a factor in one of its columns.

Listed expressions are differentiated by a complex step, which is exact to rounding: the column
gets a tiny imaginary part, and the result's imaginary part is that times the derivative:
f'(x) = Im f(x + ih) / h + O(h²) (Squire and Trapp, 1998).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from oblong.core.records import Array
from oblong.tables.formula.design import columns_read, values_of
from oblong.tables.formula.expressions import FUNCTIONS, SPLINES, STEPS, evaluate
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells

_STEP = 1e-100  # Its square is far below rounding, and does not underflow.
_UNBOUNDED = 1e40  # Such as the square root's at zero, which comes out as the step to the -1/2.
_RELATIVE_STEP = 6e-6  # The cube root of rounding, which is best for a central difference.

# The derivatives, in the first argument, of functions that are not analytic in complex numbers.
_RULES: dict[Callable[..., Any], Callable[..., Any]] = {
    FUNCTIONS["abs"]: np.sign,
    FUNCTIONS["cbrt"]: lambda x: 1 / (3 * np.cbrt(x) ** 2),
    **{spline: lambda *given, f=spline: f(*given, order=1) for spline in SPLINES},
}


def derivative_of(factor: Factor, cells: Cells, name: str) -> Array | None:
    """One row for each column that the factor gives; None if it only jumps as ``name`` changes."""
    if isinstance(factor.expression, str):
        columns = columns_read(factor, cells)
        columns[factor.columns.index(name)] = cells.numbers[name] + _STEP * 1j
        values = evaluate(factor.expression, columns, _apply)
        if values.dtype.kind != "c":
            return None
        slopes = values.imag / _STEP
        slopes[np.abs(slopes) > _UNBOUNDED] = np.inf
    else:
        slopes = _central_difference(factor, cells, name)
    slopes = np.atleast_2d(slopes)
    return slopes if factor.reference is None else np.delete(slopes, factor.reference, axis=0)


def _apply(function: Callable[..., Any], values: list[Any]) -> Any:
    if not any(map(np.iscomplexobj, values)):
        return function(*values)
    first, real = (
        values[0],
        [value if isinstance(value, str | list) else np.real(value) for value in values],
    )
    if function in STEPS:
        return function(*real)
    if function is np.mod:
        return first - values[1] * np.floor_divide(np.real(first), np.real(values[1]))
    if function in _RULES:
        return function(*real) + 1j * first.imag * _RULES[function](*real)
    return function(*values)


def _central_difference(factor: Factor, cells: Cells, name: str) -> Array:
    """For the user's own functions, which need not take complex numbers."""
    x = cells.numbers[name]
    step = _RELATIVE_STEP * np.where(x == 0, 1.0, np.abs(x))
    above, below = (
        values_of(factor, replace(cells, numbers={**cells.numbers, name: moved}))
        for moved in (x + step, x - step)
    )
    return (above - below) / (2 * step)
