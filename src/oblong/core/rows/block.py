"""Consecutive rows, with each column in its role."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.keys import Keys, stack_keys
from oblong.core.rows.matrix import Matrix, stack_coded
from oblong.core.rows.variables import KEY_ROLES, NUMBER_ROLES


@dataclass(frozen=True)
class Block:
    """One or more consecutive rows.

    ``y`` and the numeric roles are contiguous float64, and finite unless the method accepts gaps.
    ``y`` is empty if there is no response, and has several columns for survival (see `survival`).
    ``start`` numbers the first row: no two rows of a source share a number, and each pass gives a
    row the same one.
    """

    X: Matrix
    y: Array
    weights: Array | None = None
    frequencies: Array | None = None
    offset: Array | None = None
    propensity: Array | None = None
    clusters: tuple[Keys, ...] = ()
    absorb: tuple[Keys, ...] = ()
    time: tuple[Keys, ...] = ()
    strata: tuple[Keys, ...] = ()
    panel: tuple[Keys, ...] = ()
    treatment: Array | None = None
    instruments: Matrix | None = None
    start: int = 0

    @property
    def total_weights(self) -> Array | None:
        """Each row's weight times its frequency; None if it has neither."""
        if self.weights is None or self.frequencies is None:
            return self.frequencies if self.weights is None else self.weights
        return self.weights * self.frequencies

    @property
    def weights_or_ones(self) -> Array:
        """``total_weights``, for loops that need an array."""
        return np.ones(self.X.n_rows) if (weights := self.total_weights) is None else weights

    def count(self) -> int:
        """The observations: the rows of positive weight, each as often as its frequency says."""
        if self.frequencies is None:
            return self.X.n_rows if self.weights is None else int(np.count_nonzero(self.weights))
        if (odd := self.frequencies != np.rint(self.frequencies)).any():
            raise InputError(
                f"Frequencies count rows, so they must be whole numbers, but one is "
                f"{self.frequencies[odd.argmax()]:g}. For other weights use {option('weights')}."
            )
        return int(self.frequencies.sum(where=True if self.weights is None else self.weights > 0))

    def select(self, rows: slice | Array) -> "Block":
        """A view of a range of rows, or a copy of those at some positions, numbered afresh."""
        roles: dict[str, Any] = {}
        for role in NUMBER_ROLES:
            if (values := getattr(self, role)) is not None:
                roles[role] = values[rows]
        for role in KEY_ROLES:
            roles[role] = tuple(keys.select(rows) for keys in getattr(self, role))
        return Block(
            self.X.select(rows),
            self.y[rows] if len(self.y) else self.y,
            instruments=self.instruments and self.instruments.select(rows),
            start=self.start + (rows.start if isinstance(rows, slice) else 0),
            **roles,
        )


def weighted(values: Array, weights: Array | None) -> Array:
    """A row of weight zero gives zero, even where its value has overflowed."""
    if weights is None:
        return values
    products = values * weights
    return products if np.isfinite(products.sum()) else np.where(weights > 0, products, 0.0)


def stack_blocks(blocks: Sequence[Block], *, keep_codes: bool = True) -> Block:
    """Consecutive blocks as one, whose X is a column-major array but for any coded categories."""
    first = blocks[0]
    roles: dict[str, Any] = {}
    for role in ("y", *NUMBER_ROLES):
        if getattr(first, role) is not None:
            roles[role] = np.concatenate([getattr(block, role) for block in blocks])
    for role in KEY_ROLES:
        columns = zip(*(getattr(block, role) for block in blocks), strict=True)
        roles[role] = tuple(map(stack_keys, columns))
    if first.instruments is not None:
        roles["instruments"] = _stack([block.instruments for block in blocks if block.instruments])
    coded = [block.X.coded for block in blocks if block.X.coded is not None]
    if keep_codes and len(coded) == len(blocks):
        dense = _stack([piece.dense for piece in coded])
        return Block(Matrix(stack_coded(coded, dense), dense.n_rows, first.X.names), **roles)
    return Block(_stack([block.X for block in blocks]), **roles)


def _stack(matrices: Sequence[Matrix]) -> Matrix:
    if len(matrices) == 1:
        values = matrices[0].to_numpy()
    else:
        values = np.empty(
            (sum(matrix.n_rows for matrix in matrices), matrices[0].n_columns), order="F"
        )
        stop = 0
        for matrix in matrices:
            values[stop : (stop := stop + matrix.n_rows)] = matrix.to_numpy()
    return Matrix(values, len(values), matrices[0].names)
