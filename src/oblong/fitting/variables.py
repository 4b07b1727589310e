"""A table's variables, and how each moves the columns of a design through its formula."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import polars as pl
from scipy import sparse

from oblong.core.records import Array
from oblong.core.rows.label_text import spell
from oblong.core.rows.labels import Labels
from oblong.linear.changes import Change, MaybeSparse, Piece
from oblong.linear.marginal import SLOPE, ZERO_TO_ONE, is_zero_or_one
from oblong.tables.formula.derivatives import derivative_of
from oblong.tables.formula.derived import PlacedTerm
from oblong.tables.formula.design import COLUMN, factor_columns, level_codes
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells

_AT_ZERO_AND_ONE = np.array([[0.0], [1.0]])
_FEW_LEVELS = 16  # More are held as codes, as in the design itself.


def with_values(cells: Cells, values: Mapping[str, object]) -> Cells:
    """Every row at these values of some columns, however the formula reads them."""
    numbers, labels = dict(cells.numbers), dict(cells.labels)
    for name, value in values.items():
        if name in numbers:
            number = {"True": 1, "False": 0}.get(str(value), value)
            numbers[name] = np.full(cells.n_rows, float(number))  # type: ignore[arg-type]
        if name in labels:
            labels[name] = Labels(np.zeros(cells.n_rows, np.intp), pl.Series([spell(str(value))]))
    return replace(cells, numbers=numbers, labels=labels)


def _key(factor: Factor) -> tuple[str, str]:
    """``g`` and ``C(g)`` are one variable."""
    return "factor", factor.columns[0] if factor.expression == COLUMN else factor.label


def _numbers(factor: Factor) -> list[str]:
    return [] if factor.levels else [name for name in factor.columns if name not in factor.texts]


def _is_coded(factor: Factor) -> bool:
    return factor.contrasts is None and len(factor.levels or ()) > _FEW_LEVELS


class Values:
    """The factors' columns on some rows, each computed once."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.known: dict[tuple[str, ...], Array] = {}

    def _dense(self, factor: Factor) -> Array:
        if (key := (factor.label, *factor.names)) not in self.known:
            self.known[key] = np.array(factor_columns(factor, self.cells), dtype=float)
        return self.known[key]

    def _entries(self, factor: Factor) -> tuple[Array, Array]:
        """The positions and values of each row's entries."""
        if not _is_coded(factor):
            return np.arange(len(factor.names))[:, None], self._dense(factor)
        is_kept = np.arange(len(factor.levels or ())) != factor.reference
        codes = level_codes(factor, self.cells)
        return ((is_kept.cumsum() - 1) * is_kept)[None, codes], 1.0 * is_kept[None, codes]

    def product(self, factors: Sequence[Factor], *last: Array) -> MaybeSparse:
        """The first factor varies slowest."""
        places, found, n_rows = np.zeros((1, 1), dtype=np.intp), np.ones((1, 1)), self.cells.n_rows
        sizes = [*(len(factor.names) for factor in factors), *map(len, last)]
        entries = [*map(self._entries, factors), *((np.arange(len(a))[:, None], a) for a in last)]
        for size, (positions, values) in zip(sizes, entries, strict=True):
            found = (found[:, None] * values).reshape(len(found) * len(values), -1)
            places = (places[:, None] * size + positions).reshape(len(found), -1)
        if not any(map(_is_coded, factors)):
            return found
        starts, places = np.arange(n_rows + 1) * len(found), np.broadcast_to(places, found.shape)
        return sparse.csc_array((found.T.ravel(), places.T.ravel(), starts), (prod(sizes), n_rows))


@dataclass(frozen=True)
class Slope:
    """A column of numbers, and the terms that use it."""

    column: str
    terms: Sequence[PlacedTerm]

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def names(self) -> list[tuple[str, str]]:
        return [(self.column, SLOPE)]

    def change(self, values: Values) -> Change:
        return Change(list(self._derivatives(values)))

    def _derivatives(self, values: Values) -> Iterator[Piece]:
        """The product rule."""
        for factors, positions in self.terms:
            for k, factor in enumerate(factors):
                if self.column not in _numbers(factor):
                    continue
                slopes: Array | None = np.ones((1, 1))
                if factor.expression != COLUMN:
                    slopes = derivative_of(factor, values.cells, self.column)
                if slopes is not None:
                    rest = values.product([*factors[:k], *factors[k + 1 :]], slopes)
                    yield Piece(np.moveaxis(positions, k, -1).reshape(-1, 1), np.ones((1, 1)), rest)


@dataclass(frozen=True)
class Switch:
    """A column that is set to each of some ``levels``, in every term that uses it in any way."""

    column: str
    terms: Sequence[PlacedTerm]
    levels: Sequence[str]
    labels: list[tuple[str, str]]

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def names(self) -> list[tuple[str, str]]:
        return self.labels

    def change(self, values: Values) -> Change:
        pieces = []
        for k, level in enumerate(self.levels):
            coding = sparse.csr_array(([1.0], ([k], [0])), (len(self.levels), 1))
            for factors, positions in self.terms:
                is_alone = all(factor.columns == self.columns for factor in factors)
                cells = values.cells.select(slice(0, 1)) if is_alone else values.cells
                rest = Values(with_values(cells, {self.column: level})).product(factors)
                pieces.append(Piece(positions.reshape(-1, 1), coding, rest))
        return Change(pieces)


@dataclass(frozen=True)
class Whole:
    """A factor that changes as a whole: a category, or a step such as ``I(age > 65)``."""

    factor: Factor
    terms: Sequence[PlacedTerm]
    is_binary: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return self.factor.columns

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

    def change(self, values: Values) -> Change:
        pieces = [
            Piece(
                np.moveaxis(positions, k, -1).reshape(-1, positions.shape[k]),
                self._coding(factor),
                values.product([*factors[:k], *factors[k + 1 :]]),
            )
            for factors, positions in self.terms
            for k, factor in enumerate(factors)
            if _key(factor) == _key(self.factor) and bool(factor.levels) == bool(self.factor.levels)
        ]
        return Change(pieces)

    def _coding(self, factor: Factor) -> MaybeSparse:
        if not factor.levels:
            return _AT_ZERO_AND_ONE if self.is_binary else np.ones((1, 1))
        coding = (
            sparse.eye_array(len(factor.levels), format="csr")
            if factor.contrasts is None
            else factor.contrasts
        )
        positions = {level: k for k, level in enumerate(factor.levels)}
        kept = np.flatnonzero(np.arange(coding.shape[1]) != factor.reference)
        return coding[[positions[level] for level in self.levels]][:, kept]


Variable = Slope | Switch | Whole


@dataclass(frozen=True)
class Kinds:
    """The columns and factors that are only 0 or 1, and each factor's differentiable columns."""

    binary: frozenset[str]
    smooth: Mapping[str, list[str]]

    @classmethod
    def of(cls, factors: Sequence[Factor], cells: Cells, start: int) -> "Kinds":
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

    def merge(self, other: "Kinds") -> "Kinds":
        return replace(self, binary=self.binary & other.binary)

    def variables(self, terms: Sequence[PlacedTerm], discrete: bool) -> list[Variable]:
        """One for each column, whatever its roles, and one for each step."""
        binary = self.binary if discrete else frozenset()
        using: defaultdict[str, list[PlacedTerm]] = defaultdict(list)
        roles: defaultdict[str, dict[tuple[str, str, bool], Factor]] = defaultdict(dict)
        for term in terms:
            for name in {name for factor in term.factors for name in factor.columns}:
                using[name].append(term)
            for factor in term.factors:
                for name in factor.columns:
                    roles[name].setdefault((*_key(factor), bool(factor.levels)), factor)
        switches = {
            name: switch
            for name, factors in roles.items()
            if (switch := _switch(name, list(factors.values()), using[name], name in binary))
        }
        found: dict[object, Variable] = {}
        for factor in (factor for factors, _ in terms for factor in factors):
            smooth = self.smooth.get(factor.label, ())
            names = [name for name in factor.columns if name in smooth or name in switches]
            for name in names:
                found.setdefault(name, switches.get(name) or Slope(name, using[name]))
            is_step = not names and len(factor.names) == 1
            if is_step or (factor.levels and len(names) < len(factor.columns)):
                found.setdefault(_key(factor), Whole(factor, terms, factor.label in binary))
        return list(found.values())


def _switch(
    name: str, factors: Sequence[Factor], terms: Sequence[PlacedTerm], is_binary: bool
) -> Switch | None:
    """For a column of 0 and 1, and for a category that has another role as well."""
    category = next((f for f in factors if f.levels and f.expression == COLUMN), None)
    is_number = any(name in _numbers(factor) for factor in factors)
    levels = [] if category is None else Whole(category, terms).levels
    if is_binary and is_number and set(levels) <= {"0", "1", "False", "True"}:
        return Switch(name, terms, sorted(levels) or ["0", "1"], [(name, ZERO_TO_ONE)])
    if category is None or len(factors) == 1:
        return None
    return Switch(name, terms, levels, Whole(category, terms).names())
