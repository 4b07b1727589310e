"""From the text of a factor to a draft of it, with its columns found."""

import ast
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.option_names import on_command_line, option
from oblong.tables.formula.aliases import Aliases
from oblong.tables.formula.design import COLUMN
from oblong.tables.formula.draft import Coding, Request, column_factor
from oblong.tables.formula.expressions import FUNCTIONS, UserCode, function_name
from oblong.tables.formula.records import Factor
from oblong.tables.formula.survival import read_arguments
from oblong.tables.formula.transforms import TRANSFORMS, learn_alike
from oblong.tables.lags.names import Shift

_SHIFTS = ("lag", "lead", "diff")


class _Binder(ast.NodeTransformer):
    """Turns the columns in an expression into ``_0``, ``_1``... and constants into their values."""

    def __init__(self, aliases: Aliases, request: Request) -> None:
        self.aliases, self.context = aliases, request.context
        self.has_panel = bool(request.roles.panel)
        self.steps = 0  # How many periods back the expression that is being read looks.
        self.columns: dict[str, int] = {}
        self.namespace: dict[str, Any] = {}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        name = node.func.id
        if name == "cluster" and name not in self.context:
            raise InputError(f"Name clusters apart from the formula, in {option('clusters')}.")
        if name == "offset" and name not in self.context:
            raise InputError(f"Name an offset apart from the formula, in {option('offset')}.")
        if name == "strata":
            raise InputError("strata() is added to the terms. For slopes by stratum write x:C(g).")
        if name in _SHIFTS and (self.has_panel or not callable(self.context.get(name))):
            return self._shifted(name, node)
        if name not in FUNCTIONS and name not in TRANSFORMS:
            if not callable(self.context.get(name)):
                raise InputError(
                    f"The formula calls {name!r}, which is not a known function. Use "
                    f"{quote_names(['C', 'I', *TRANSFORMS, 'log', 'sqrt'], 10)} or one of NumPy's."
                )
            self.namespace[name] = self.context[name]
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(each) for each in node.keywords]
        return node

    def _shifted(self, name: str, call: ast.Call) -> ast.AST:
        """The shift passes down to the columns, so ``lag(log(x))`` is ``log(lag(x))``."""
        if not self.has_panel:
            example = "--panel firm,year" if on_command_line() else 'panel=("firm", "year")'
            raise InputError(f"{name}() needs each row's unit and period, as in {example}.")
        steps = self._count(name, call) * (-1 if name == "lead" else 1)
        self.steps += steps
        earlier = self.visit(deepcopy(call.args[0]))
        self.steps -= steps
        if name != "diff":
            return earlier
        now = self.visit(call.args[0])
        learn_alike(earlier, now)
        return ast.BinOp(now, ast.Sub(), earlier)

    def _count(self, name: str, call: ast.Call) -> int:
        if len(call.args) in (1, 2) and not call.keywords:
            text = ast.unparse(call.args[1]) if len(call.args) == 2 else "1"
            text = str(self.context.get(text, text))
            if text.removeprefix("-").isdecimal():
                return int(text)
        raise InputError(f"Write {name}(x), or {name}(x, 2) with a whole number of periods.")

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_numpy = isinstance(node.value, ast.Name) and node.value.id in ("np", "numpy")
        return node if is_numpy else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name, source = self.aliases.show(node.id), self.aliases.source
        if name in self.context and name not in source.headers[0].names:
            value = self.context[name]
            if isinstance(value, ModuleType):
                self.namespace[name] = value
                return node
            if isinstance(value, Real | str | list | tuple) and not source.has(name):
                return ast.parse(repr(np.asarray(value).tolist()), mode="eval").body
        column = Shift(source.resolve(name), self.steps).name
        position = self.columns.setdefault(column, len(self.columns))
        return ast.Name(f"_{position}")


class FactorReader:
    """Turns the text of each factor into a draft of it."""

    def __init__(self, aliases: Aliases, request: Request) -> None:
        self.aliases, self.request, self.context = aliases, request, request.context
        self.codings = {aliases.source.resolve(name): Coding() for name in request.categories}

    def bind(self, text: str, label: str) -> Factor:
        """A factor whose columns are all taken for numbers."""
        source, label = self.aliases.source, self.aliases.show(label)
        if text.isidentifier():
            return column_factor(source.resolve(label), False)
        tree = ast.parse(text, mode="eval").body
        levels, names = None, tuple[str, ...]()
        if isinstance(tree, ast.Call) and function_name(tree) == "Surv":
            tree, names = read_arguments(tree)
        if isinstance(tree, ast.Call) and function_name(tree) == "C" and tree.args:
            from oblong.tables.formula.contrasts import read_coding  # It loads formulaic.

            self.codings[label] = read_coding(tree, self.context)
            tree, levels = tree.args[0], ()
        binder = _Binder(self.aliases, self.request)
        code = UserCode(ast.unparse(binder.visit(tree)), binder.namespace)
        if not binder.columns:
            raise InputError(f"The term {label} uses no column.")
        if code.text == COLUMN:
            return replace(
                column_factor(next(iter(binder.columns)), levels is not None), label=label
            )
        return Factor(label, code, tuple(binder.columns), names=names, levels=levels)

    def with_kinds(self, factor: Factor, is_number: Mapping[str, bool]) -> Factor:
        if factor.expression != COLUMN:
            return replace(
                factor, texts=tuple(column for column in factor.columns if not is_number[column])
            )
        if is_number[factor.columns[0]] and factor.label not in self.codings:
            return factor
        return replace(factor, texts=factor.columns, levels=())
