"""Arithmetic on columns. Listed functions are interpreted, so a saved formula never runs as code.

An expression is Python text in which ``_0``, ``_1``... stand for columns.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.label_text import spell_values

MAX_LENGTH = 200_000  # Room for a spline with 5,000 knots, the most columns, at 25 characters each.


class NotListedError(ValueError):
    """An expression uses something that only Python itself could evaluate."""


def orthogonal_polynomials(x: Array, centres: Sequence[float], norms: Sequence[float]) -> Array:
    """Degrees 1 and up, from the three-term recurrence whose degree 0 is ``1 / norms[0]``."""
    basis = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for centre, norm, next_norm in zip(centres, norms[:-1], norms[1:], strict=True):
        basis.append(((x - centre) * basis[-1] - norm * basis[-2]) / next_norm)
    return np.array(basis[2:])


def _powers(x: Array, exponents: Sequence[float]) -> Array:
    return np.array([x**exponent for exponent in exponents])


def _b_splines(
    x: Array, knots: Sequence[float], degree: float, skip: float, *, order: int = 0
) -> Array:
    from scipy.interpolate import BSpline

    picks = np.eye(len(knots) - int(degree) - 1)[:, int(skip) :]
    return BSpline(knots, picks, int(degree), extrapolate=False)(x, order).T


def _natural_splines(x: Array, knots: Sequence[float], *, order: int = 0) -> Array:
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = np.clip(x, knots[0], knots[-1])
    if order:
        return spline(inside, 1).T
    return (spline(inside) + (x - inside)[:, None] * spline(inside, 1)).T


_UNARY = (
    "abs sqrt cbrt square exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan "
    "sinh cosh tanh arcsinh floor ceil sign isnan"
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in [*_UNARY.split(), "minimum", "maximum", "power"]},
    "clip": lambda x, low, high: np.clip(x, low, high),
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "where": lambda test, yes, no: np.where(test, yes, no),
    "I": lambda x: x,
}
# What the transforms that learn from the data are rewritten to. Saved models hold these names.
_SETTLED: dict[str, Callable[..., Any]] = {
    "_poly": orthogonal_polynomials,
    "_powers": _powers,
    "_bs": _b_splines,
    "_cr": _natural_splines,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Eq: lambda a, b: a == b,
    ast.NotEq: lambda a, b: a != b,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
# For derivatives: these give their first for order=1, and those are flat between their jumps.
SPLINES = (_b_splines, _natural_splines)
STEPS = (
    *(FUNCTIONS[name] for name in ("floor", "ceil", "sign", "round", "isnan")),
    *(_OPERATORS[node] for node in (ast.FloorDiv, ast.BitAnd, ast.BitOr, ast.Invert)),
    *(function for node, function in _OPERATORS.items() if issubclass(node, ast.cmpop)),
)
Apply = Callable[[Callable[..., Any], list[Any]], Any]


def _call(function: Callable[..., Any], values: list[Any]) -> Any:
    return function(*values)


@dataclass(frozen=True)
class UserCode:
    """An expression that calls the user's own functions. It is not data, so no file can hold it."""

    text: str
    namespace: Mapping[str, Any]


@lru_cache(maxsize=1024)
def _tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise NotListedError("the expression is too long")
    return ast.parse(text, mode="eval").body


def function_name(node: ast.AST) -> str | None:
    """The name that a call uses, without any ``np.`` before it."""
    match node:
        case ast.Call(func=ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name)):
            return name
    return None


def _walk(node: ast.expr, columns: Sequence[Array] | None, apply: Apply = _call) -> Any:
    """Evaluate a tree or, given no columns, only check that everything in it is listed."""
    function: Callable[..., Any] | None = None
    match node:
        case ast.Constant(str() as value):  # Spelled as the labels that it is compared with.
            return value if columns is None else spell_values([value])[0]
        case ast.Constant(int() | float() as value):
            return np.float64(value)
        case ast.Name(name) if name[0] == "_" and name[1:].isdecimal():
            return None if columns is None else columns[int(name[1:])]
        case ast.Attribute(ast.Name("np" | "numpy"), "pi" | "e" as name):
            return getattr(np, name)
        case ast.List(items):
            return [_walk(item, columns) for item in items]
        case ast.UnaryOp(operator, operand):
            function, operands = _OPERATORS.get(type(operator)), [operand]
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            function, operands = _OPERATORS.get(type(operator)), [left, right]
        case ast.Compare(left, operators, others):
            pairs = zip([left, *others], operators, others, strict=False)
            operands = [ast.Compare(a, [operator], [b]) for a, operator, b in pairs]
            function = lambda *tests: reduce(np.logical_and, tests)  # noqa: E731
        case ast.Call(args=operands, keywords=[]):
            function = (FUNCTIONS | _SETTLED).get(function_name(node) or "")
    if function is None:
        raise NotListedError(f"{ast.unparse(node)[:60]} is not a listed function or operator")
    # A further argument to a NumPy function would be an array for it to overwrite.
    if getattr(function, "nin", len(operands)) != len(operands):
        raise TypeError(f"{function_name(node)} takes {function.nin} argument(s)")  # type: ignore[attr-defined]
    values = [_walk(operand, columns, apply) for operand in operands]
    if columns is None:
        return None
    result = np.asarray(apply(function, values))
    return result.astype(np.float64) if result.dtype == bool else result


def is_listed(text: str) -> bool:
    try:
        _walk(_tree(text), None)
    except NotListedError:
        return False
    return True


def evaluate(expression: str | UserCode, columns: Sequence[Array], apply: Apply = _call) -> Array:
    """``apply`` makes each call in a listed expression."""
    with np.errstate(all="ignore"):
        if isinstance(expression, str):
            return np.asarray(_walk(_tree(expression), columns, apply))
        names = {f"_{k}": column.copy() for k, column in enumerate(columns)}
        scope = FUNCTIONS | _SETTLED | {"np": np, "numpy": np, **expression.namespace} | names
        return np.asarray(eval(expression.text, scope))


def polynomial_degree(node: ast.expr) -> float:
    """In the columns, of sums, products and divisions by a constant. Anything else is infinite."""
    match node:
        case ast.Constant(int() | float()):
            return 0
        case ast.Name(name) if name[1:].isdecimal():
            return 1
        case ast.UnaryOp(ast.USub() | ast.UAdd(), inner) | ast.Call(ast.Name("I"), [inner]):
            return polynomial_degree(inner)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return max(polynomial_degree(left), polynomial_degree(right))
        case ast.BinOp(left, ast.Mult(), right):
            return polynomial_degree(left) + polynomial_degree(right)
        case ast.BinOp(left, ast.Div(), right) if not polynomial_degree(right):
            return polynomial_degree(left)
    return np.inf
