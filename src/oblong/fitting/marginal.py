"""Marginal effects of a table's own columns, through a formula's transforms and interactions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.method import Method
from oblong.core.options import check_fraction
from oblong.core.records import Array
from oblong.linear.marginal import (
    SLOPE,
    ZERO_TO_ONE,
    AverageEffects,
    Change,
    EffectSums,
    Piece,
    is_zero_or_one,
)
from oblong.linear.method import LinearMethod
from oblong.tables.blocks import Recipe
from oblong.tables.formula.derivatives import derivative_of
from oblong.tables.formula.design import COLUMN, Term, factor_columns, width_of
from oblong.tables.formula.draft import column_factor
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan

# A term's factors, and the positions of its columns with one axis for each factor.
Placed = tuple[tuple[Factor, ...], Array]
_AT_ZERO_AND_ONE = np.array([[0.0], [1.0]])


def average_effects_of(method: Method[Any]) -> AverageEffects:
    if not isinstance(method, LinearMethod):
        raise InputError(f"{method.title} has no marginal effects.")
    return AverageEffects(method.mean_model)


def table_effects(
    model: AverageEffects, recipe: Recipe, scan: Scan, level: float = 0.95, discrete: bool = True
) -> dict[str, Any]:
    """The columns of a table with one row for each number, and for each level but the first."""
    check_fraction("level", level)
    terms = list(_placed(recipe.design.terms))
    factors = list({factor.label: factor for factors, _ in terms for factor in factors}.values())
    kinds = scan.reduce(partial(_Kinds.of, factors), _Kinds.merge, "Finding the variables")
    variables = list(
        {variable.key: variable for variable in kinds.variables(factors, terms, discrete)}.values()
    )
    summarise = partial(_sum_effects, model, recipe, variables)
    sums = scan.reduce(summarise, EffectSums.merge, "Averaging", longest=model.block_rows)
    return model.effect_columns(
        sums, [name for variable in variables for name in variable.names()], level
    )


def _placed(terms: Sequence[Term]) -> Iterator[Placed]:
    start = 0
    for term in terms:
        factors = (column_factor(term, False),) if isinstance(term, str) else term
        shape = [1] if isinstance(term, str) else [len(factor.names) for factor in term]
        positions = np.arange(start, start := start + width_of([term]))
        if len(positions):  # A category of one level has no column.
            yield factors, positions.reshape(shape, order="F")


def _key(factor: Factor) -> tuple[str, str]:
    """``g`` and ``C(g)`` are one variable."""
    return "factor", factor.columns[0] if factor.expression == COLUMN else factor.label


def _numbers(factor: Factor) -> list[str]:
    return (
        [] if factor.levels else [column for column in factor.columns if column not in factor.texts]
    )


class _Values:
    """The factors' columns on some rows, each computed once."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.known: dict[tuple[str, ...], Array] = {}

    def of(self, factor: Factor) -> Array:
        if (key := (factor.label, *factor.names)) not in self.known:
            self.known[key] = np.array(factor_columns(factor, self.cells), dtype=float)
        return self.known[key]

    def product(self, factors: Sequence[Factor], *last: Array) -> Array:
        """The first factor varies slowest."""
        found = np.ones((1, 1))
        for values in (*map(self.of, factors), *last):
            found = (found[:, None] * values).reshape(len(found) * len(values), -1)
        return found

    def with_column(self, name: str, value: float) -> "_Values":
        column = np.full(self.cells.n_rows, value)
        return _Values(replace(self.cells, numbers={**self.cells.numbers, name: column}))


@dataclass(frozen=True)
class _Number:
    """A column of numbers, and the terms that use it."""

    name: str
    terms: Sequence[Placed]
    is_binary: bool

    @property
    def key(self) -> tuple[str, str]:
        return "number", self.name

    def names(self) -> list[tuple[str, str]]:
        return [(self.name, ZERO_TO_ONE if self.is_binary else SLOPE)]

    def change(self, values: _Values) -> Change:
        return Change(list(self._ends(values) if self.is_binary else self._derivatives(values)))

    def _ends(self, values: _Values) -> Iterator[Piece]:
        for value, coding in enumerate(np.eye(2)):
            at_end = values.with_column(self.name, value)
            for factors, positions in self.terms:
                yield Piece(positions.reshape(-1, 1), coding[:, None], at_end.product(factors))

    def _derivatives(self, values: _Values) -> Iterator[Piece]:
        """The product rule."""
        for factors, positions in self.terms:
            for k, factor in enumerate(factors):
                if self.name not in _numbers(factor):
                    continue
                slopes: Array | None = np.ones((1, 1))
                if factor.expression != COLUMN:
                    slopes = derivative_of(factor, values.cells, self.name)
                if slopes is not None:
                    rest = values.product([*factors[:k], *factors[k + 1 :]], slopes)
                    yield Piece(np.moveaxis(positions, k, -1).reshape(-1, 1), np.ones((1, 1)), rest)


@dataclass(frozen=True)
class _Whole:
    """A factor that changes as a whole: a category, or a step such as ``I(age > 65)``."""

    factor: Factor
    terms: Sequence[Placed]
    is_binary: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return _key(self.factor)

    @property
    def levels(self) -> list[str]:
        """The reference level first."""
        factor, levels = self.factor, list(self.factor.levels or ())
        first = factor.reference if factor.contrasts is None else None
        return [levels.pop(first or factor.base or 0), *levels]

    def names(self) -> list[tuple[str, str]]:
        label = self.factor.label
        if not self.factor.levels:
            return [(label, ZERO_TO_ONE if self.is_binary else SLOPE)]
        first, *others = self.levels
        return [(f"{label}[T.{level}]", f"{level} - {first}") for level in others]

    def change(self, values: _Values) -> Change:
        pieces = [
            Piece(
                np.moveaxis(positions, k, -1).reshape(-1, positions.shape[k]),
                self._coding(factor),
                values.product([*factors[:k], *factors[k + 1 :]]),
            )
            for factors, positions in self.terms
            for k, factor in enumerate(factors)
            if self._is_same(factor)
        ]
        return Change(pieces)

    def _is_same(self, factor: Factor) -> bool:
        return _key(factor) == self.key and bool(factor.levels) == bool(self.factor.levels)

    def _coding(self, factor: Factor) -> Array:
        if not factor.levels:
            return _AT_ZERO_AND_ONE if self.is_binary else np.ones((1, 1))
        coding = np.eye(len(factor.levels)) if factor.contrasts is None else factor.contrasts
        if factor.reference is not None:
            coding = np.delete(coding, factor.reference, axis=1)
        positions = {level: k for k, level in enumerate(factor.levels)}
        return coding[[positions[level] for level in self.levels]]


@dataclass(frozen=True)
class _Kinds:
    """The columns and factors that are only 0 or 1, and each factor's differentiable columns."""

    binary: frozenset[str]
    smooth: Mapping[str, list[str]]

    @classmethod
    def of(cls, factors: Sequence[Factor], cells: Cells, start: int) -> "_Kinds":
        binary = {name for name, column in cells.numbers.items() if is_zero_or_one(column)}
        smooth, first = {}, cells.select(slice(0, 1))
        for factor in (factor for factor in factors if not factor.levels):
            names = _numbers(factor)
            smooth[factor.label] = [
                name for name in names if derivative_of(factor, first, name) is not None
            ]
            if not smooth[factor.label] and is_zero_or_one(factor_columns(factor, cells)[0]):
                binary.add(factor.label)
        return cls(frozenset(binary), smooth)

    def merge(self, other: "_Kinds") -> "_Kinds":
        return replace(self, binary=self.binary & other.binary)

    def variables(
        self, factors: Sequence[Factor], terms: Sequence[Placed], discrete: bool
    ) -> Iterator[_Number | _Whole]:
        binary = self.binary if discrete else frozenset()
        using: defaultdict[str, list[Placed]] = defaultdict(list)
        for term in terms:
            for name in {name for factor in term[0] for name in _numbers(factor)}:
                using[name].append(term)
        for factor in factors:
            smooth = self.smooth.get(factor.label, ())
            names = [name for name in _numbers(factor) if name in smooth or name in binary]
            yield from (_Number(name, using[name], name in binary) for name in names)
            if factor.levels or (not names and len(factor.names) == 1):
                yield _Whole(factor, terms, factor.label in binary)


def _sum_effects(
    model: AverageEffects,
    recipe: Recipe,
    variables: Sequence[_Number | _Whole],
    cells: Cells,
    start: int,
) -> EffectSums:
    values = _Values(cells)
    return model.sum_effects(
        recipe.block(cells, start), (variable.change(values) for variable in variables)
    )
