"""How the columns of X depend on a variable, in a form that stays small for thousands of levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from oblong.core.records import Array

MaybeSparse = Any  # An array, or one of SciPy's sparse arrays.


@dataclass(frozen=True)
class Piece:
    """Columns of X as products: at level l, column ``positions[c, j]`` is coding[l, j] × rest[c].

    ``rest`` has an entry for each row, or one for all.
    """

    positions: Array
    coding: MaybeSparse
    rest: MaybeSparse

    def totals(self, factors: Array, *, absolute: bool = False) -> Array:
        """``rest`` summed over the rows, with each row of factors."""
        rest = abs(self.rest) if absolute else self.rest
        return (factors if rest.shape[1] > 1 else factors.sum(axis=1, keepdims=True)) @ rest.T


@dataclass(frozen=True)
class Change:
    """How the columns of X depend on a variable.

    With one level, the pieces sum to the columns' derivatives. With more, they sum to the columns
    at each level, and every later level is compared with the first.
    """

    pieces: Sequence[Piece]

    @property
    def n_levels(self) -> int:
        return self.pieces[0].coding.shape[0]

    @property
    def columns(self) -> Array:
        """The positions of those that change, with the intercept counted."""
        return 1 + np.unique(np.concatenate([piece.positions.ravel() for piece in self.pieces]))

    @property
    def is_uniform(self) -> bool:
        """Whether it moves every row alike."""
        return all(piece.rest.shape[1] == 1 for piece in self.pieces)

    def times(self, coefficients: Array, levels: slice = slice(None)) -> Array:
        """For each level and row, these columns times their coefficients."""
        return np.asarray(
            sum(
                piece.coding[levels] @ coefficients[piece.positions + 1].T @ piece.rest
                for piece in self.pieces
            )
        )

    def sums(self, totals: Sequence[Array], width: int) -> sparse.csr_array:
        """The columns at each level, summed over rows, from each piece's ``totals`` by level."""
        entries = []
        for piece, each in zip(self.pieces, totals, strict=True):
            coding = sparse.coo_array(piece.coding)
            values = each[coding.row % len(each)] * coding.data[:, None]  # One row serves for all.
            columns = piece.positions.T[coding.col] + 1
            entries.append((values, np.broadcast_to(coding.row[:, None], values.shape), columns))
        values, rows, columns = (
            np.concatenate([part.ravel() for part in parts]) for parts in zip(*entries, strict=True)
        )
        return sparse.csr_array((values, (rows, columns)), (self.n_levels, width))

    def summed(self, factors: Array, width: int, *, absolute: bool = False) -> sparse.csr_array:
        """The same, with a row of factors for each level or one for all."""
        return self.sums([piece.totals(factors, absolute=absolute) for piece in self.pieces], width)

    def add_sums(self, factors: Array, sums: Array, *, absolute: bool = False) -> None:
        sums += self.summed(factors, sums.shape[1], absolute=absolute).toarray()


def column_change(position: int, is_binary: bool) -> Change:
    """For a variable that is one column of X and in no other."""
    coding = np.array([[0.0], [1.0]]) if is_binary else np.ones((1, 1))
    return Change([Piece(np.array([[position]]), coding, np.ones((1, 1)))])
