"""Reading linear restrictions, such as ``a = b = 0, 2 * x:z = 1e-3``, on terms of any name."""

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.core.summary import format_value

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def read_restrictions(
    texts: Sequence[str], names: Mapping[str, Sequence[int]], width: int
) -> Array:
    """One row for each restriction: ``width`` multipliers, then a constant. Each sums to zero.

    ``names`` gives the positions that a name stands for. With several, it gives a row for each.
    """
    known = {format_value(name).strip(): at for name, at in names.items()} | dict(names)
    rows = []
    for text in texts:
        if text in known:
            rows.append(_unit_rows(known[text], width))
            continue
        try:
            rows.extend(_Reader(known, width).read(text))
        except (SyntaxError, ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else "it is not a well-formed equation"
            raise InputError(
                f"Cannot read {text!r} as linear restrictions: {cause}. Write them like 'a = b' or "
                f"'2 * a + b = 1', with the names {quote_names(list(names))}."
            ) from error
    return np.vstack(rows)


def _unit_rows(positions: Sequence[int], width: int) -> Array:
    rows = np.zeros((len(positions), width + 1))
    rows[np.arange(len(positions)), positions] = 1.0
    return rows


class _Reader:
    """Swaps names and numbers for placeholders, and leaves precedence to Python's parser."""

    def __init__(self, names: Mapping[str, Sequence[int]], width: int) -> None:
        self.names, self.width = names, width
        self.values: dict[str, Array] = {}

    def read(self, text: str) -> list[Array]:
        # A column named like a number must be quoted, or "x = 0" could not be written.
        bare = [
            name for name in self.names if name and name in text and not re.fullmatch(_NUMBER, name)
        ]
        longest_first = "|".join(map(re.escape, sorted(bare, key=len, reverse=True))) or "(?!)"
        token = (
            rf"(?P<name>{longest_first})(?![\w.:\[])|`(?P<quoted>[^`]*)`|(?P<number>{_NUMBER})"
            r"|(?P<equals>==?)|(?P<sign>[-+*/(),])|\s+|(?P<unknown>[^\s=,+*/-]+)"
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
        if kind in (None, "sign", "equals"):
            return "==" if kind == "equals" else token["sign"] or " "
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
                first, second = self._value(left), self._value(right)
                if first[:, :-1].any():
                    first, second = second, first
                return second * _as_number(first)
            case ast.BinOp(left, ast.Div(), right):
                if not (divisor := _as_number(self._value(right))):
                    raise ValueError("it divides by zero")
                return self._value(left) / divisor
        raise ValueError("it is not a sum of multiples of terms")


def _sum(left: Array, right: Array) -> Array:
    if len(left) != len(right) and 1 not in (len(left), len(right)):
        raise ValueError("its terms have different numbers of columns")
    return left + right


def _as_number(value: Array) -> float:
    if value[:, :-1].any():
        raise ValueError("it is not linear in the coefficients")
    return float(value[0, -1])
