"""Columns of numbers by name, most of which stay in one sparse matrix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from oblong.core.records import Array


@dataclass(frozen=True, eq=False)
class SparseNumbers(Mapping[str, Array]):
    """``columns`` gives positions in a CSR ``matrix``, and none of those has a gap.

    Any one column can be had as an array. Code that walks over all of them makes them dense.
    """

    dense: Mapping[str, Array]
    columns: Mapping[str, int]
    matrix: Any

    def __len__(self) -> int:
        return len(self.dense) + len(self.columns)

    def __iter__(self) -> Iterator[str]:
        return chain(self.dense, self.columns)

    def __contains__(self, name: object) -> bool:
        return name in self.dense or name in self.columns

    def __getitem__(self, name: str) -> Array:
        if name in self.dense:
            return self.dense[name]
        return self._by_column[:, [self.columns[name]]].toarray().ravel().astype(np.float64)

    @cached_property
    def _by_column(self) -> Any:
        return self.matrix.tocsc()

    def select(self, rows: slice | Array) -> "SparseNumbers":
        dense = {name: column[rows] for name, column in self.dense.items()}
        return SparseNumbers(dense, self.columns, self.matrix[rows])

    def take(self, names: Sequence[str]) -> Any:
        """Some of the ``columns`` as a CSR matrix, with no copy if they are all of it."""
        positions = [self.columns[name] for name in names]
        is_all = positions == list(range(self.matrix.shape[1]))
        return self.matrix if is_all else self.matrix[:, positions]
