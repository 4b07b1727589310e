"""Filling gaps in X for a method that needs every cell, at the fit and at prediction.

The imputer never sees the response, so it cannot flatter a held-out figure.
"""

from dataclasses import replace

import numpy as np

from oblong.core.errors import Caution
from oblong.core.method import Method
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables

# A table without gaps needs an imputer only in case new rows have some, so a quick one serves.
_STANDBY_ROWS, _STANDBY_ROUNDS = 2000, 5


def fill_rows(rows: Rows, for_new_rows: bool) -> tuple[Rows, Method | None, tuple[Caution, ...]]:
    """The rows in memory with their gaps filled, the imputer, and what to say of it."""
    block = rows.gather()
    if block.X.sparse is not None and not np.isnan(block.X.sparse.data).any():
        return MemoryRows(block, rows.variables), None, ()  # An imputer would need it dense.
    training = X = Matrix(block.X.to_numpy(), block.X.n_rows, block.X.names)
    gaps = np.isnan(X.to_numpy()).sum(axis=1)
    if not (gaps.any() or for_new_rows):
        return MemoryRows(replace(block, X=X), rows.variables), None, ()
    from oblong.blocks.method import ImputerMethod

    imputer = ImputerMethod()
    if not gaps.any():
        imputer.set_options(method="em", max_iter=_STANDBY_ROUNDS)
        training = X.select(np.arange(0, X.n_rows, 1 + X.n_rows // _STANDBY_ROWS))
    imputer.fit_rows(MemoryRows(Block(training, np.empty(0)), Variables(rows.variables.labels)))
    note = (
        f"The block imputer filled {gaps.sum():,} missing cell(s) of X in "
        f"{np.count_nonzero(gaps):,} row(s), and fills new rows in the same way."
    )
    cautions = (Caution("note", note), *imputer.result_.cautions) if gaps.any() else ()
    return MemoryRows(replace(block, X=filled(imputer, X)), rows.variables), imputer, cautions


def filled(imputer: Method, X: Matrix) -> Matrix:
    from oblong.blocks.filling import completed_table

    values = X.checked(allow_nan=True)
    if not np.isnan(values).any():
        return X
    return Matrix(completed_table(imputer.result_, values), X.n_rows, X.names)
