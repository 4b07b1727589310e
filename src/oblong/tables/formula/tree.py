"""A formula's parts and terms, from formulaic's parse tree. It loads only if a formula needs it."""

import ast
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, pairwise
from typing import Any

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import ASTNode, Token

from oblong.core.errors import InputError
from oblong.core.linalg.r_factor import MAX_COLUMNS
from oblong.tables.formula.aliases import Aliases
from oblong.tables.formula.logic import with_r_precedence
from oblong.tables.formula.parts import TermTexts, Tree

Node = Any  # A token, or an operator with its operands.

_MAX_PRODUCTS = 10**6  # Two hundred times the most columns, which leaves room for repeats.


def read_tree(text: str, aliases: Aliases, others: Callable[[Tree], Sequence[str]]) -> Tree:
    """``others`` gives the columns that ``.`` stands for, once the other parts are known."""
    tree = Tree()
    tokens = [_canonical(token, aliases, tree) for token in tokenize(text)]
    if text.count("~") > 1 and "|" in text:
        _refuse_three_parts(text, aliases)
    operators = [token for token in tokens if token.kind is Token.Kind.OPERATOR]
    for token in dropwhile(lambda token: token.token != "|", operators):
        token.token = token.token.replace("**", ":")  # fixest writes a combination as a^b.
    right = tokens_to_ast(tokens, DefaultOperatorResolver(DefaultFormulaParser.FeatureFlags.ALL))
    if _symbol(right) == "~":
        *left, right = right.args
        if left and (not isinstance(left[0], Token) or left[0].kind is Token.Kind.VALUE):
            raise InputError("The left of the ~ must be one response. Put arithmetic inside I().")
        tree.response = left[0].token if left else None
    if _symbol(right) == "|":
        right, absorbed = right.args
        if "|" in (_symbol(right), _symbol(absorbed)):
            raise InputError("A formula takes one |. Name clusters apart from the formula.")
        for term in _sum(list(_summands(absorbed)), aliases)[0]:
            _absorb(term, aliases, tree)
    summands = []
    for is_added, node in _summands(right):
        if _symbol(node) == "~" and is_added and len(node.args) == 2:
            tree.instrumented += _sum(list(_summands(node.args[0])), aliases)[0]
            tree.instruments += _sum(list(_summands(node.args[1])), aliases)[0]
        elif is_added and isinstance(node, Token) and node.token.startswith("strata("):
            tree.strata += _strata_columns(node.token, aliases)
        else:
            summands.append((is_added, node))
    tree.terms, tree.intercept = _sum(summands, aliases, lambda: others(tree))
    return tree


def _absorb(term: TermTexts, aliases: Aliases, tree: Tree) -> None:
    """``a:b[x, z]`` gives each combination of a and b a constant, and slopes in x and z."""
    key: list[str] = []
    slopes: list[str] = []
    for text in term:
        match ast.parse(text, mode="eval").body:
            case ast.Subscript(ast.Name(name), ast.List()):
                raise InputError(
                    f"A level with a slope has a constant too. Write {aliases.show(name)}[x], with "
                    "single brackets."
                )
            case ast.Subscript(ast.Name(name), inside):
                key.append(aliases.of(aliases.show(name)))
                slopes += map(ast.unparse, getattr(inside, "elts", [inside]))
            case _:
                key.append(text)
    same = (other for other in tree.absorbed if set(other) == set(key))
    tree.absorbed.append(category := next(same, tuple(key)))
    tree.slopes += [(category, slope) for slope in slopes]


def _strata_columns(call: str, aliases: Aliases) -> list[str]:
    names = [name.strip() for name in call.removeprefix("strata(")[:-1].split(",")]
    if not all(map(str.isidentifier, names)):
        raise InputError(f"{aliases.show(call)} must name whole columns of the table.")
    return [aliases.source.resolve(aliases.show(name)) for name in names]


def _canonical(token: Token, aliases: Aliases, tree: Tree) -> Token:
    """One spelling for each factor, so that ". - AGE" removes the column "age"."""
    if token.kind is Token.Kind.PYTHON:
        token.token, label = with_r_precedence(token.token)
        tree.labels.setdefault(token.token, label)
    elif token.token == ".":
        token.kind = Token.Kind.OPERATOR
    elif token.kind is Token.Kind.NAME:
        token.token = aliases.of(aliases.show(token.token))
    return token


def _refuse_three_parts(text: str, aliases: Aliases) -> None:
    """fixest and lfe put ``instrumented ~ instruments`` after a last bar. Show our spelling."""
    cuts, depth = [], 0
    for token in tokenize(text):
        if token.kind is Token.Kind.CONTEXT:
            depth += {"[": 1, "]": -1}.get(token.token, 0)
        elif token.kind is Token.Kind.OPERATOR and token.token[0] in "~|" and not depth:
            cuts.append((token.token[0], text.index(token.token[0], token.source_start)))
    marks = "".join(mark for mark, _ in cuts)
    if marks not in ("~|~", "~||~"):
        return
    edges = [-1, *(place for _, place in cuts), len(text)]
    y, terms, *absorbed, left, right = (text[a + 1 : b].strip() for a, b in pairwise(edges))
    if left.count("(") > left.count(")"):
        left, right = left.removeprefix("("), right.removesuffix(")")
    ours = f"{y} ~ {terms} + [{left} ~ {right}]" + "".join(
        f" | {name}" for name in absorbed if name != "0"
    )
    raise InputError(f"Instruments go in square brackets among the terms: {aliases.show(ours)!r}.")


def _symbol(node: Node) -> str | None:
    return node.operator.symbol if isinstance(node, ASTNode) else None


def _summands(node: Node) -> Iterator[tuple[bool, Node]]:
    """The operands of a chain of + and -, in order, each with whether it is added."""
    found = []
    while node is not None and _symbol(node) in ("+", "-"):
        found.append((_symbol(node) == "+", node.args[-1]))
        node = node.args[0] if len(node.args) == 2 else None
    return reversed(found if node is None else [*found, (True, node)])


def _sum(
    summands: Sequence[tuple[bool, Node]],
    aliases: Aliases,
    others: Callable[[], Sequence[str]] | None = None,
) -> tuple[list[TermTexts], bool]:
    """The terms of a sum, lowest degree first, and whether it keeps the intercept."""
    terms: dict[frozenset[str], TermTexts] = {}
    intercept = True
    for is_added, node in summands:
        intercept = [intercept, *_intercept_marks(node, is_added)][-1]
        for term in _multiplied_out(node, aliases, others):
            if is_added and term not in (("0",), ("1",)):
                terms.setdefault(frozenset(term), term)
            else:
                terms.pop(frozenset(term), None)
    return sorted(terms.values(), key=len), intercept


def _intercept_marks(node: Node, is_added: bool) -> Iterator[bool]:
    """Whether each 0 or 1 keeps the intercept. As in R, brackets do not shield it."""
    if _symbol(node) in ("+", "-"):
        for sign, summand in _summands(node):
            yield from _intercept_marks(summand, sign == is_added)
    elif isinstance(node, Token):
        if node.token in ("0", "1"):
            yield is_added == (node.token == "1")
    else:
        for operand in node.args[: 1 if _symbol(node) == "**" else None]:
            yield from _intercept_marks(operand, is_added)


def _multiplied_out(
    node: Node, aliases: Aliases, others: Callable[[], Sequence[str]] | None
) -> list[TermTexts]:
    nodes = [node]
    for each in nodes:  # The list grows, so every operand comes after its operator.
        nodes += getattr(each, "args", ())
    symbols, everything = set(map(_symbol, nodes)), []
    if symbols & {"~", "|"}:
        raise InputError("[a ~ b] can only be added to the other terms, and | can only end them.")
    if "." in symbols:
        if others is None:
            raise InputError("A . stands only among the terms. Name these columns.")
        everything = list(map(aliases.of, others()))
    sizes: dict[int, int] = {}
    for each in reversed(nodes):
        operands = [sizes[id(argument)] for argument in getattr(each, "args", ())]
        sizes[id(each)] = len(everything) if _symbol(each) == "." else _size(each, operands)
    context = {
        "__formulaic_variables_available__": everything,
        "__formulaic_variables_used_lhs__": [],
    }
    return [
        tuple(factor.expr for factor in term.factors) for term in node.to_terms(context=context)
    ]


def _size(node: Node, operands: Sequence[int]) -> int:
    """The most terms that a node gives. Products that take minutes to multiply out are refused."""
    match _symbol(node), operands:
        case "**", [1, _]:
            raise InputError(
                "In a formula, ^ only crosses a sum of terms. Write a square as I(x^2)."
            )
        case "**", [size, _] if str(node.args[1]).isdecimal():
            size, limit = size ** min(int(str(node.args[1])), 30), _MAX_PRODUCTS
        case "*", [left, right]:
            size, limit = (left + 1) * (right + 1) - 1, 10 * MAX_COLUMNS
        case ":", [left, right]:
            size, limit = left * right, _MAX_PRODUCTS
        case _:
            return max(sum(operands), 1)
    if size > limit:
        raise InputError("The formula multiplies out to too many terms. Write fewer interactions.")
    return size
