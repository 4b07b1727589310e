"""Transforms that learn from all the rows. Each is rewritten as arithmetic on what it learnt."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.r_factor import check_width
from oblong.core.options import check_count
from oblong.core.records import Array
from oblong.core.threads import Result
from oblong.tables.formula.design import numbers_of, values_of
from oblong.tables.formula.expressions import UserCode, function_name, is_listed
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan

_MAX_DEGREE = 20  # A limit on input, far past any degree that a regression can use.
_LEARN_FROM = "_learn_from"
# Values and how many rows each stands for.
Spread = tuple[Array, Array]


def _recurrence(spread: Spread, n_steps: int) -> tuple[list[float], list[float]]:
    """The centres and norms that generate the values' orthonormal polynomials, by Lanczos."""
    values, counts = spread
    mean = float(np.average(values, weights=counts))
    centred, total = values - mean, float(counts.sum())
    basis, centres, norms = [np.sqrt(counts / total)], [], [total**0.5]
    for _ in range(n_steps):
        step = centred * basis[-1]
        centres.append(mean + float(step @ basis[-1]))
        for earlier in 2 * basis:  # Twice, because once leaves rounding error behind.
            step -= (step @ earlier) * earlier
        norms.append(float(np.linalg.norm(step)))
        basis.append(step / (norms[-1] or 1.0))
    return centres, norms


def _condense(spread: Spread, n_nodes: int | None) -> Spread:
    """Distinct values or, if there are more than ``n_nodes``, their Gauss quadrature rule.

    The rule has the same moments up to degree ``2 n_nodes - 1``, so it can stand in for the rows.
    """
    values, positions = np.unique(spread[0], return_inverse=True)
    counts = np.bincount(positions, spread[1], len(values))
    if n_nodes is None or len(values) <= n_nodes:
        return values, counts
    centres, norms = _recurrence((values, counts), n_nodes)
    jacobi = np.diag(np.subtract(centres, centres[0])) + np.diag(norms[1:-1], -1)
    nodes, vectors = np.linalg.eigh(jacobi)
    return nodes + centres[0], counts.sum() * vectors[0] ** 2


@dataclass(frozen=True)
class _Rule:
    """``write`` turns the spread of ``{x}`` into an expression, which gives a column per suffix.

    ``n_nodes`` is None if it needs every distinct value, and 0 if it needs no data.
    """

    write: Callable[[Spread], str]
    n_nodes: int | None
    n_columns: int | None = None
    spans_intercept: bool = False


def _scale(center: bool | float = True, scale: bool | float = True, ddof: float = 1) -> _Rule:
    def write(spread: Spread) -> str:
        values, counts = spread
        shift = np.average(values, weights=counts) if center is True else center
        size: Any = scale or 1.0
        if scale is True:
            size = np.sqrt(counts @ (values - shift) ** 2 / max(counts.sum() - ddof, 1))
        if size == 0:
            raise ValueError("its values do not vary")
        return f"(({{x}}) - {float(shift)!r}) / {float(size)!r}"

    return _Rule(write, 2)


def _standardize(center: bool = True, rescale: bool = True, ddof: float = 0) -> _Rule:
    return _scale(center, rescale, ddof)


def _poly(degree: int = 1, raw: bool = False) -> _Rule:
    check_count("The degree", degree)
    if degree > _MAX_DEGREE:
        raise ValueError(f"the degree can be at most {_MAX_DEGREE}")
    if raw:
        return _Rule(lambda _: f"_powers({{x}}, {list(range(1, degree + 1))})", 0, degree)

    def write(spread: Spread) -> str:
        if len(spread[0]) <= degree:
            raise ValueError(f"it needs more than {degree} different values")
        return "_poly({{x}}, {}, {})".format(*_recurrence(spread, degree))

    return _Rule(write, degree + 1, degree)


def _quantiles(spread: Spread, n_inner: int) -> list[float]:
    values, counts = spread
    ranks = np.linspace(0, counts.sum() - 1, n_inner + 2)[1:-1]
    below, above = (
        values[np.searchsorted(np.cumsum(counts), rank, side="right")]
        for rank in (np.floor(ranks), np.ceil(ranks))
    )
    return (below + (above - below) * (ranks % 1)).tolist()


def _knots(
    spread: Spread, inner: Sequence[float] | int, low: float | None, high: float | None
) -> list[float]:
    values, counts = spread
    low, high = (
        float(values[0] if low is None else low),
        float(values[-1] if high is None else high),
    )
    inside = (low <= values) & (values <= high)
    if isinstance(inner, int):
        inner = _quantiles((values[inside], counts[inside]), inner)
    if not (low < high and all(low <= knot <= high for knot in inner)):
        raise ValueError(f"its knots must lie in a range of values, here {low:g} to {high:g}")
    return [low, *sorted(map(float, inner)), high]


def _inner_knots(df: int | None, knots: Sequence[float] | None, least: int) -> int:
    if df is None:
        return len(knots or ())
    if knots is not None:
        raise ValueError("give df or knots, not both")
    check_count("df", df, least)
    check_width(df)
    return df - least


def _bs(
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> _Rule:
    check_count("The degree", degree, 0)
    check_width(degree)
    least = degree + bool(include_intercept)
    n_inner = _inner_knots(df, knots, least)

    def write(spread: Spread) -> str:
        edges = _knots(spread, knots or n_inner, lower_bound, upper_bound)
        padded = np.pad(edges, degree, mode="edge").tolist()
        return f"_bs({{x}}, {padded}, {degree}, {int(not include_intercept)})"

    return _Rule(write, None, least + n_inner, include_intercept)


def _cr(
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> _Rule:
    n_inner = _inner_knots(df, knots, 2)

    def write(spread: Spread) -> str:
        distinct = (spread[0], np.ones(len(spread[0])))
        return f"_cr({{x}}, {_knots(distinct, knots or n_inner, lower_bound, upper_bound)})"

    return _Rule(write, None, 2 + n_inner, spans_intercept=True)


TRANSFORMS: dict[str, Callable[..., _Rule]] = {
    "center": lambda: _scale(scale=False),
    "scale": _scale,
    "standardize": _standardize,
    "poly": _poly,
    "bs": _bs,
    "cr": _cr,
}


def _text(factor: Factor) -> str:
    return factor.expression if isinstance(factor.expression, str) else factor.expression.text


def _rewritten(factor: Factor, text: str) -> Factor:
    namespace = {} if isinstance(factor.expression, str) else factor.expression.namespace
    return replace(factor, expression=text if is_listed(text) else UserCode(text, namespace))


def learn_alike(tree: Any, model: Any) -> None:
    """Have each transform in a tree learn from its twin's values in a tree of the same shape.

    A difference of two columns that were scaled apart would not be a scaled difference.
    """
    pairs: list[tuple[Any, Any]] = list(zip(ast.walk(tree), ast.walk(model), strict=True))
    for node, twin in pairs:
        if function_name(node) in TRANSFORMS and node.args:
            learnt = {each.arg: each.value for each in twin.keywords}.get(_LEARN_FROM, twin.args[0])
            others = [each for each in node.keywords if each.arg != _LEARN_FROM]
            node.keywords = [*others, ast.keyword(_LEARN_FROM, learnt)]


@dataclass(frozen=True)
class _Call:
    """The innermost transform of a factor. It is applied to ``x``, and learns from ``argument``."""

    text: str
    x: str
    argument: Factor
    rule: _Rule

    @classmethod
    def find(cls, factor: Factor) -> "_Call | None":
        nodes = ast.walk(ast.parse(_text(factor), mode="eval"))
        calls = [
            node
            for node in nodes
            if isinstance(node, ast.Call) and function_name(node) in TRANSFORMS
        ]
        if not calls:
            return None
        call = calls[-1]
        x, *options = call.args
        keywords = {str(each.arg): each.value for each in call.keywords}
        argument = keywords.pop(_LEARN_FROM, x)
        rule = TRANSFORMS[function_name(call) or ""](
            *map(ast.literal_eval, options),
            **{name: ast.literal_eval(value) for name, value in keywords.items()},
        )
        plain = replace(factor, names=(), levels=None, reference=None)
        return cls(
            ast.unparse(call), ast.unparse(x), _rewritten(plain, ast.unparse(argument)), rule
        )

    def apply(self, factor: Factor, spread: Spread) -> Factor:
        learnt = self.rule.write(spread).replace("{x}", self.x)
        if self.rule.n_columns is not None:
            names = tuple(f"{factor.label}[{k + 1}]" for k in range(self.rule.n_columns))
            factor = replace(
                factor, names=names, reference=0 if self.rule.spans_intercept else None
            )
        tree = _Replacer(self.text, learnt).visit(ast.parse(_text(factor), mode="eval"))
        return _rewritten(factor, ast.unparse(tree))


@dataclass
class _Replacer(ast.NodeTransformer):
    """Puts an expression in the place of each whole call that is written so."""

    call: str
    expression: str

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node) == self.call:
            return ast.parse(self.expression, mode="eval").body
        return self.generic_visit(node)


def _spreads(
    asks: Sequence[tuple[Factor, int | None]], frequencies: str | None, cells: Cells, start: int
) -> list[Spread]:
    spreads = []
    counts = cells.numbers[frequencies] if frequencies else np.ones(cells.n_rows)
    for factor, n_nodes in asks:
        values = numbers_of(factor, cells)[0]
        counted = ~np.isnan(values) & (counts > 0)
        spreads.append(_condense((values[counted], counts[counted]), n_nodes))
    return spreads


def _merge(sizes: Sequence[int | None], left: list[Spread], right: list[Spread]) -> list[Spread]:
    return [
        _condense((np.append(a[0], b[0]), np.append(a[1], b[1])), n_nodes)
        for a, b, n_nodes in zip(left, right, sizes, strict=True)
    ]


def _check_row_by_row(factors: Sequence[Factor], cells: Cells, start: int) -> int:
    """Refuse a user's function that looks at other rows: it would see only a chunk of them."""
    for factor in factors:
        bare = replace(factor, levels=())
        whole = values_of(bare, cells)
        for rows in (slice(0, 1), slice(cells.n_rows // 2, None)):
            part, expected = values_of(bare, cells.select(rows)), whole[..., rows]
            numeric = part.dtype.kind == "f"
            same = partial(np.allclose, rtol=1e-9, atol=0, equal_nan=True)
            if not (same if numeric else np.array_equal)(part, expected):
                raise InputError(
                    f"{factor.label} depends on other rows than its own, so it cannot be applied "
                    "to chunks or to new rows. Use center() or scale(), or add it as a column."
                )
    return 0


def settle_transforms(
    factors: Sequence[Factor], scan: Scan, frequencies: str | None
) -> list[Factor]:
    """Give each transform its values, with one pass for each depth of nesting."""
    factors = [_explained(factor, _rewritten, factor, _text(factor)) for factor in factors]
    while True:
        found = {k: _explained(factor, _Call.find, factor) for k, factor in enumerate(factors)}
        if not (calls := {k: call for k, call in found.items() if call}):
            break
        asks = {
            k: (call.argument, call.rule.n_nodes)
            for k, call in calls.items()
            if call.rule.n_nodes != 0
        }
        _check_own_code([factor for factor, _ in asks.values()], scan)
        spreads = {}
        if asks:
            summarise = partial(_spreads, list(asks.values()), frequencies)
            merge = partial(_merge, [n_nodes for _, n_nodes in asks.values()])
            spreads = dict(zip(asks, scan.reduce(summarise, merge, "Measuring"), strict=True))
        for k, call in calls.items():
            factors[k] = _explained(factors[k], call.apply, factors[k], spreads.get(k))
    _check_own_code(factors, scan)
    return factors


def _check_own_code(factors: Sequence[Factor], scan: Scan) -> None:
    if own := [factor for factor in factors if isinstance(factor.expression, UserCode)]:
        scan.reduce(partial(_check_row_by_row, own), max, "Checking functions")


def _explained(factor: Factor, step: Callable[..., Result], *arguments: object) -> Result:
    try:
        return step(*arguments)
    except (ValueError, TypeError, ArithmeticError, IndexError, RecursionError) as error:
        raise InputError(f"Cannot compute {factor.label}: {str(error).rstrip('.')}.") from error
