"""``Surv(time, event)`` and ``Surv(start, stop, event)`` on the left of a formula.

The factor's expression is the list of those arguments, and its names say which they are.
"""

import ast
import operator
from dataclasses import replace
from functools import partial

from oblong.core.errors import InputError
from oblong.core.rows.survival import SURVIVAL_COLUMNS, censored_code, check_survival, codes_present
from oblong.tables.formula.design import numbers_of
from oblong.tables.formula.expressions import UserCode
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan

_KEYWORDS = ("time", "start", "time2", "stop", "event")


def read_arguments(call: ast.Call) -> tuple[ast.List, tuple[str, ...]]:
    """The arguments of ``Surv`` as a list, and their names."""
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    arguments = [*call.args, *(named.pop(name) for name in _KEYWORDS if name in named)]
    if named or len(arguments) not in (2, 3):
        raise InputError("Write Surv(time, event), or Surv(start, stop, event).")
    return ast.List(arguments), SURVIVAL_COLUMNS[len(arguments) - 2]


def _arguments(factor: Factor) -> list[str]:
    text = factor.expression if isinstance(factor.expression, str) else factor.expression.text
    tree = ast.parse(text, mode="eval").body
    assert isinstance(tree, ast.List)
    return list(map(ast.unparse, tree.elts))


def reading_numbers(factor: Factor) -> Factor:
    """An argument that is a whole column is read as numbers, so text gets an error at its cell."""
    arguments = _arguments(factor)
    whole = {name for k, name in enumerate(factor.columns) if f"_{k}" in arguments}
    return replace(factor, texts=tuple(name for name in factor.texts if name not in whole))


def settle_events(factor: Factor, scan: Scan) -> Factor:
    """Learn whether events are coded 1 and 2, so that any new rows are read in the same way."""
    *times, event = _arguments(factor)
    try:
        present: set[int] = scan.reduce(partial(_codes, factor), operator.or_, "Reading events")
    except InputError as error:
        name = {f"_{k}": name for k, name in enumerate(factor.columns)}.get(event)
        if name is None or scan.source.kinds([name])[name]:
            raise
        advice = f"For an event in words, compare: Surv(time, {name} == 'dead')."
        raise InputError(f"{str(error).partition(' Correct it')[0]} {advice}") from None
    if not censored_code(present):
        return factor
    scan.reduce(partial(_check_ones_and_twos, factor), max, "Reading events")
    text, code = f"[{', '.join(times)}, ({event}) - 1]", factor.expression
    return replace(
        factor, expression=replace(code, text=text) if isinstance(code, UserCode) else text
    )


def _codes(factor: Factor, cells: Cells, start: int) -> set[int]:
    return codes_present(numbers_of(factor, cells)[-1])


def _check_ones_and_twos(factor: Factor, cells: Cells, start: int) -> int:
    """Before 1 is subtracted, so that an error quotes the code that the table holds."""
    check_survival(numbers_of(factor, cells).T, cells.where, censored=1.0)
    return 0
