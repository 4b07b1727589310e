"""Reading linear restrictions, such as ``a = b = 0, 2 * x:z = 1e-3``, on terms of any name.

Given the estimates, a smooth function such as ``a / b`` is read as its tangent there, which is all
that the delta method needs.
"""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
from scipy import special

from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.core.summary import format_value

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

# Each function, and its derivative.
_SMOOTH: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, lambda x: x / np.abs(x)),
    "expit": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
}


class NotLinearError(InputError):
    pass


def read_restrictions(
    texts: Sequence[str], names: Mapping[str, Sequence[int]], width: int, at: Array | None = None
) -> Array:
    """One row for each restriction: ``width`` multipliers, then a constant. Each sums to zero.

    ``names`` gives the positions that a name stands for. With several, it gives a row for each.
    Only ``at`` some coefficients may the texts be other than linear.
    """
    known = {format_value(name).strip(): own for name, own in names.items()} | dict(names)
    # A formula's I(x^2) is printed as I(x ** 2).
    known = {
        n.replace(" ** ", mark): own for n, own in known.items() for mark in ("^", "**")
    } | known
    rows = []
    for text in texts:
        if text in known:
            rows.append(_unit_rows(known[text], width))
            continue
        try:
            with np.errstate(all="ignore"):
                rows.extend(_Reader(known, width, at).read(text))
        except (SyntaxError, ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else "it is not a well-formed equation"
            kind = NotLinearError if isinstance(error, NotLinearError) else InputError
            what = f"as linear restrictions: {cause}. Write them like 'a = b' or '2 * a + b = 1'"
            if at is not None:
                what = f"as a function: {cause}. Write it like 'a / b' or 'exp(a) - 1'"
            message = f"Cannot read {text!r} {what}, with the names {quote_names(list(names))}."
            raise kind(message) from error
    return np.vstack(rows)


def _unit_rows(positions: Sequence[int], width: int) -> Array:
    rows = np.zeros((len(positions), width + 1))
    rows[np.arange(len(positions)), positions] = 1.0
    return rows


class _Reader:
    """Swaps names and numbers for placeholders, and leaves precedence to Python's parser."""

    def __init__(self, names: Mapping[str, Sequence[int]], width: int, at: Array | None) -> None:
        self.names, self.width, self.at = names, width, at
        self.values: dict[str, Array] = {}

    def read(self, text: str) -> list[Array]:
        # A column named like a number must be quoted, or "x = 0" could not be written.
        bare = [
            name for name in self.names if name and name in text and not re.fullmatch(_NUMBER, name)
        ]
        longest_first = "|".join(map(re.escape, sorted(bare, key=len, reverse=True))) or "(?!)"
        token = (
            rf"(?P<name>{longest_first})(?![\w.:\[(])|(?P<call>{'|'.join(_SMOOTH)})(?=\()"
            rf"|`(?P<quoted>[^`]*)`|(?P<number>{_NUMBER})"
            r"|(?P<equals>==?)|(?P<sign>[-+*/^(),])|\s+|(?P<unknown>[^\s=,+*/^-]+)"
        )
        tree = ast.parse(re.sub(token, self._swap, text).strip(), mode="eval").body
        rows = []
        for part in tree.elts if isinstance(tree, ast.Tuple) and tree.elts else [tree]:
            if isinstance(part, ast.Compare):
                sides = [self._value(side) for side in (part.left, *part.comparators)]
                rows += [_sum(left, -right) for left, right in pairwise(sides)]
            else:
                rows.append(self._value(part))
        if not all(row[:, :-1].any(axis=1).all() for row in rows):
            raise ValueError("one of them involves no coefficient")
        return rows

    def _swap(self, token: re.Match[str]) -> str:
        kind = token.lastgroup
        if kind in (None, "sign", "equals", "call"):
            return {"=": "==", "^": "**"}.get(token[0], token[0].strip() or " ")
        if kind == "number":
            value = _unit_rows([self.width], self.width) * float(token[0])
        elif (name := token[kind or 0]) in self.names:
            value = _unit_rows(self.names[name], self.width)
        else:
            raise ValueError(f"the fit has no term {name!r}")
        self.values[placeholder := f"v{len(self.values)}"] = value
        return f" {placeholder} "

    def _value(self, node: ast.expr) -> Array:
        match node:
            case ast.Name(name):
                return self.values[name]
            case ast.UnaryOp(sign, operand):
                return self._value(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                factor = -1 if isinstance(sign, ast.Sub) else 1
                return _sum(self._value(left), factor * self._value(right))
            case ast.BinOp(left, ast.Mult(), right):
                first, second = sorted(map(self._value, (left, right)), key=_varies)
                if _varies(first):
                    a, b = self._estimates(first, second)
                    return self._tangent(a * b, (b, first), (a, second))
                return second * first[0, -1]
            case ast.BinOp(left, ast.Div(), right):
                first, second = self._value(left), self._value(right)
                if _varies(second):
                    a, b = self._estimates(first, second)
                    return self._tangent(a / b, (1 / b, first), (-a / b**2, second))
                if not second[0, -1]:
                    raise ValueError("it divides by zero")
                return first / second[0, -1]
            case ast.BinOp(left, ast.Pow(), right):
                a, b = self._estimates(first := self._value(left), second := self._value(right))
                in_exponent = a**b * np.log(a) if _varies(second) else 0 * a
                return self._tangent(a**b, (b * a ** (b - 1), first), (in_exponent, second))
            case ast.Call(ast.Name(name), [argument]) if name in _SMOOTH:
                [a] = self._estimates(inner := self._value(argument))
                function, derivative = _SMOOTH[name]
                return self._tangent(function(a), (derivative(a), inner))
        raise ValueError("it is not a sum of multiples of terms")

    def _estimates(self, *values: Array) -> list[Array]:
        if self.at is None:
            raise NotLinearError("it is not linear in the coefficients")
        return [value @ np.append(self.at, 1.0) for value in values]

    def _tangent(self, estimates: Array, *chained: tuple[Array, Array]) -> Array:
        """By the chain rule, from each argument with the function's derivative in it."""
        rows = reduce(_sum, (slopes[:, None] * argument for slopes, argument in chained))
        rows[:, -1] = estimates - rows[:, :-1] @ self.at
        if not np.isfinite(rows).all():
            raise ValueError("it has no finite value or slope at the estimates")
        return rows


def _sum(left: Array, right: Array) -> Array:
    if len(left) != len(right) and 1 not in (len(left), len(right)):
        raise ValueError("its terms have different numbers of columns")
    return left + right


def _varies(value: Array) -> bool:
    return bool(value[:, :-1].any())
