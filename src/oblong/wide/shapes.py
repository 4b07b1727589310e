"""Terms that are not straight lines: squares, products, steps, bends and drawn-in tails."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from oblong.core.linalg.scaling import Scaling, fit_scaling
from oblong.core.records import Array, Record
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.rows.passes import row_ranges
from oblong.wide.columns import take_columns
from oblong.wide.kernels import ASINH, BEND, LINE, ONE, STEP, multiply_factors


@dataclass(frozen=True)
class Shapes(Record):
    """Products of two factors, each a function of u = (column - knot) / scale.

    Attributes
    ----------
    columns, forms, knots, scales : (n_shapes, 2)
        A factor's form is 1, u, max(u, 0), u > 0 or asinh(u). In a product, u is held within ±4.
    slopes : (n_shapes,), or (n_shapes, n_classes) for more than two classes
        The coefficient of each in a fitted model.
    """

    columns: Array
    forms: Array
    knots: Array
    scales: Array
    slopes: Array

    @classmethod
    def lone(
        cls, form: int, columns: Array, knots: Array | float = 0.0, scales: Array | None = None
    ) -> "Shapes":
        """One factor each, on standardised columns. A step or a bend faces the nearer tail."""
        knots = np.broadcast_to(knots, len(columns))
        scales = np.where(knots < 0, -1.0, 1.0) if scales is None else scales
        return cls(
            np.column_stack([columns, columns]),
            np.tile([form, ONE], (len(columns), 1)),
            np.column_stack([knots, np.zeros(len(columns))]),
            np.column_stack([scales, np.ones(len(columns))]),
            np.zeros(len(columns)),
        )

    @classmethod
    def stacked(cls, parts: Sequence["Shapes"]) -> "Shapes":
        return cls(*(np.concatenate(arrays) for arrays in zip(*map(_arrays, parts), strict=True)))

    def __len__(self) -> int:
        return len(self.slopes)

    def select(self, which: Array) -> "Shapes":
        return Shapes(*(array[which] for array in _arrays(self)))

    def times(self, other: "Shapes") -> "Shapes":
        """The product of each of these lone factors with the other's in the same place."""
        pairs = zip(_arrays(self)[:-1], _arrays(other), strict=False)
        columns, forms, knots, scales = (np.column_stack([a[:, 0], b[:, 0]]) for a, b in pairs)
        return Shapes(columns, forms, knots, scales, self.slopes)

    def merged(self) -> "Shapes":
        """Each distinct shape once, with the sum of its slopes, unless that is zero."""
        table = np.stack(_arrays(self)[:-1], axis=1)
        swap = self.columns[:, 0] > self.columns[:, 1]
        table[swap] = table[swap, :, ::-1]
        _, first, members = np.unique(table, axis=0, return_index=True, return_inverse=True)
        slopes = np.zeros((len(first), *self.slopes.shape[1:]))
        np.add.at(slopes, members.ravel(), self.slopes)
        return replace(self.select(first), slopes=slopes).select(np.unique(slopes.nonzero()[0]))

    def renumbered(self, columns: Array) -> "Shapes":
        return replace(self, columns=columns[self.columns])

    def in_units(self, scaling: Scaling, unit: float = 1.0) -> "Shapes":
        """The same functions of the columns before they were standardised, for y times ``unit``."""
        mean, scale = scaling.mean[self.columns], scaling.scale[self.columns]
        knots, scales = mean + scale * self.knots, scale * self.scales
        return Shapes(self.columns, self.forms, knots, scales, unit * self.slopes)

    def values(self, Z: Array) -> Array:
        """One column for each shape, column-major."""
        return with_shapes(Z, np.arange(0), self)

    def values_of(self, X: Matrix) -> Array:
        used, places = np.unique(self.columns, return_inverse=True)
        own = replace(self, columns=places.reshape(self.columns.shape))
        return own.values(take_columns(X, used))

    def predictor(self, X: Matrix) -> Array:
        """The shapes' part of each row's linear predictor."""
        ranges = row_ranges(X.n_rows, len(self))
        return np.concatenate([self.values_of(X.select(rows)) @ self.slopes for rows in ranges])

    def spreads(self, Z: Array, weights: Array) -> Array:
        """For each shape, the standard deviation of the sum of all those on the same columns."""
        _, groups = np.unique(np.sort(self.columns, axis=1), axis=0, return_inverse=True)
        parts = (self.select(groups.ravel() == k) for k in range(groups.max() + 1))
        sums = ((part.values(Z) @ part.slopes).reshape(len(Z), -1) for part in parts)
        largest = [fit_scaling(total, weights).scale.max() for total in sums]
        return np.array(largest)[groups.ravel()]

    def terms(self, labels: Sequence[str]) -> tuple[list[str], Array]:
        """Each shape written out in the units of X, and its coefficients as written, by class."""
        names = []
        for factors in zip(*_arrays(self)[:-1], strict=True):
            first, second = (
                _written(labels[column], form, knot, scale)
                for column, form, knot, scale in zip(*factors, strict=True)
            )
            product = f"{first}²" if first == second else f"{first} × {second}"
            names.append(product if second else first)
        units = np.where(np.isin(self.forms, [LINE, BEND]), np.abs(self.scales), 1.0)
        return names, self.slopes.T / units[:, 0] / units[:, 1]


def _arrays(shapes: Shapes) -> list[Array]:
    return [getattr(shapes, entry.name) for entry in fields(shapes)]


def _written(label: str, form: int, knot: float, scale: float) -> str:
    difference = f"{label} {'+' if knot < 0 else '-'} {abs(knot):.6g}"
    return {
        ONE: "",
        LINE: f"({difference})",
        BEND: f"max({difference if scale > 0 else f'{knot:.6g} - {label}'}, 0)",
        STEP: f"({label} {'>' if scale > 0 else '<'} {knot:.6g})",
        ASINH: f"asinh(({difference}) / {scale:.6g})",
    }[form]


def with_shapes(Z: Array, columns: Array, shapes: Shapes) -> Array:
    """Some columns of Z and then the shapes' values, column-major."""
    table, source = np.empty((len(columns) + len(shapes), len(Z))), np.ascontiguousarray(Z.T)
    table[: len(columns)], out = source[columns], table[len(columns) :]
    factors = (np.array(array, order="C") for array in _arrays(shapes)[:-1])
    multiply_factors(read_only(source), *factors, out)
    is_asinh = shapes.forms[:, 0] == ASINH
    out[is_asinh] = np.arcsinh(out[is_asinh])
    return table.T
