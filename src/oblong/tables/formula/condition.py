"""``where=``: a condition on rows, interpreted as a saved formula's terms are, so it runs no code.

Logic has three values, as in R and SQL. A comparison with a missing value is unknown, and a row is
picked only if the whole condition is true.
"""

import ast
import re
import tokenize
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.tables.formula.aliases import Aliases
from oblong.tables.formula.design import columns_read
from oblong.tables.formula.draft import Request
from oblong.tables.formula.expressions import (
    FUNCTIONS,
    MAX_LENGTH,
    STEPS,
    UserCode,
    evaluate,
    is_listed,
)
from oblong.tables.formula.factors import FactorReader
from oblong.tables.formula.logic import with_r_precedence
from oblong.tables.formula.records import Factor
from oblong.tables.lags.names import column_kinds
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Selection
from oblong.tables.read.source import Source

_LOGIC = (np.logical_and, np.logical_or, np.logical_not)
_COMPARISONS = set(STEPS) - {*FUNCTIONS.values(), np.floor_divide, *_LOGIC}
_R_WORDS = {"%in%": " in ", "%%": "%", "is.na": "isnan", "TRUE": "True", "FALSE": "False"}


class _Pairwise(ast.NodeTransformer):
    """``a < b < c`` and ``a in (b, c)`` as comparisons of two things, joined by & and |."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        return _joined(ast.BitAnd(), [_compared(*pair) for pair in pairs])


def _compared(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    match operator, right:
        case ast.In() | ast.NotIn(), (
            ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items)
        ) if items:
            found = _joined(ast.BitOr(), [ast.Compare(left, [ast.Eq()], [item]) for item in items])
            return found if isinstance(operator, ast.In) else ast.UnaryOp(ast.Invert(), found)
    return ast.Compare(left, [operator], [right])


def _joined(operator: ast.operator, parts: list[Any]) -> ast.expr:
    """A balanced tree, so that a long list does not nest deeply."""
    if (half := len(parts) // 2) == 0:
        return parts[0]
    return ast.BinOp(_joined(operator, parts[:half]), operator, _joined(operator, parts[half:]))


def _pairwise(code: str) -> str:
    return ast.unparse(_Pairwise().visit(ast.parse(code, mode="eval")))


def read_condition(source: Source, request: Request) -> Factor | None:
    """The request's condition, with its columns found and any constants written in."""
    if isinstance(text := request.where, Factor | None):
        return text
    named = option("where").removesuffix("=")
    advice = "Write it like: year >= 1990 & region == 'west'"
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_LENGTH:
        raise InputError(f"{named} must be a condition in text. {advice}")
    aliases = Aliases(source)
    reader = FactorReader(aliases, request)
    try:
        hidden = re.sub(
            r""""[^"]*"|'[^']*'|%in%|%%|\b(TRUE|FALSE|is\.na)\b""",
            lambda word: _R_WORDS.get(word[0], word[0]),
            aliases.hide(text),
        )
        factor = reader.bind(f"I({_pairwise(with_r_precedence(hidden)[0])})", text)
        assert isinstance(factor.expression, UserCode)
        code = _pairwise(factor.expression.text)  # A list may have come from a variable.
        is_safe = is_listed(code)
    except InputError as error:
        raise InputError(f"In {named}: {error}") from None
    except (SyntaxError, TypeError, ValueError, RecursionError, tokenize.TokenError) as error:
        raise InputError(f"Cannot read {named} {text[:80]!r}. {advice}") from error
    if not is_safe:
        raise InputError(
            f"{named} runs no code, so {text[:80]!r} may use only columns, constants, arithmetic, "
            f"comparisons, in, &, |, ! and {quote_names(list(FUNCTIONS), 5)} functions."
        )
    factor = replace(factor, label=" ".join(text.split()), expression=code)
    own = source.headers[0].positions(filter(source.has, factor.columns))
    dates = dict.fromkeys(source.tables[0].other_types(own), False)
    return reader.with_kinds(factor, column_kinds(source, factor.columns) | dates)


def at_level(where: Factor | None, levels: dict[str, str]) -> Factor:
    """A condition narrowed to the rows with these labels in some columns."""
    columns, texts = ((), ()) if where is None else (where.columns, where.texts)
    codes, words = ([], []) if where is None else ([str(where.expression)], [f"({where.label})"])
    for name, level in levels.items():
        if name not in columns:
            columns, texts = (*columns, name), (*texts, name)
        value = repr(level) if name in texts else repr(float(level))
        codes.append(f"(_{columns.index(name)} == {value})")
        words.append(f"{name} == {level}")
    return Factor(" & ".join(words), " & ".join(codes), columns, texts)


def picking(selection: Selection, where: Factor | None) -> Selection:
    """The same columns and the condition's, of the rows that meet it."""
    if where is None:
        return selection
    numbers = [name for name in where.columns if name not in where.texts]
    return replace(
        selection,
        numbers=list(dict.fromkeys([*selection.numbers, *numbers])),
        labels=list(dict.fromkeys([*selection.labels, *where.texts])),
        optional=selection.optional | ({*where.columns} - {*selection.numbers, *selection.labels}),
        where=partial(meets, where),
    )


def meets(where: Factor, cells: Cells) -> Array:
    """Marks the rows of which the condition is true."""
    try:
        return _truth(evaluate(where.expression, columns_read(where, cells), _apply)) == 1
    except (TypeError, ValueError) as error:
        hint = f" Note that {quote_names(where.texts)} holds text." if where.texts else ""
        raise InputError(f"Cannot pick the rows where {where.label}: {error}.{hint}") from error


def _is_text(values: Any) -> bool:
    return np.asarray(values).dtype.kind in "OU"


def _is_gap(values: Any) -> Array:
    return values == "" if _is_text(values) else np.isnan(values)


def _truth(values: Any) -> Array:
    """1, 0, or NaN if unknown."""
    if _is_text(values):
        true, false = values == "True", values == "False"
        if not np.all(true | false | (values == "")):
            raise ValueError("it takes text for a number")
        return np.where(true | false, true, np.nan)
    if not np.all((values == 0) | (values == 1) | np.isnan(values)):
        raise ValueError("it is a number, and not true or false")
    return values


def _apply(function: Callable[..., Any], values: list[Any]) -> Any:
    if function in _LOGIC:
        first, *others = map(_truth, values)
        if function is np.logical_not:
            return 1 - first
        decisive = float(function is np.logical_or)
        is_decided = (first == decisive) | (others[0] == decisive)
        return np.where(is_decided, decisive, first * others[0])
    if function is np.isnan:
        return _is_gap(values[0]) * 1.0
    if function is FUNCTIONS["where"] and not any(map(_is_text, values[1:])):
        test = _truth(values[0]) if _is_text(values[0]) else values[0]
        return np.where(np.isnan(test), np.nan, function(test, *values[1:]))
    if function not in _COMPARISONS:
        return function(*values)
    if not all(map(_is_text, values)):
        values = [_truth(value) if _is_text(value) else value for value in values]
    return np.where(reduce(np.logical_or, map(_is_gap, values)), np.nan, function(*values))
