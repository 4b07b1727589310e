"""Which columns were once held in single precision, as Stata's are by default.

Such a column is a combination of others only to about seven digits, so the rank decision must
allow for its rounding. The values themselves show it, whatever type they now have.
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows

# Four roundings to 24 bits. It also covers a file that prints only seven digits.
SINGLE_ROUNDING = 2.0**-22
_PRINTED_DIGITS = (6, 7, 8, 9)  # Nine identify any single-precision number (IEEE 754, 5.12.2).
_UNUSED_BITS = 2**33 - 1  # Of a double that needs at most 20 of a single's 24, and so is exact.


@dataclass(frozen=True)
class Precision:
    """For each column: whether single precision holds all its values, and had to round some."""

    is_single: Array
    is_rounded: Array

    def merge(self, other: "Precision") -> "Precision":
        return Precision(self.is_single & other.is_single, self.is_rounded | other.is_rounded)


def find_precision(rows: Rows) -> Precision:
    return rows.reduce(_block_precision, Precision.merge, "Checking the columns' precision")


def _block_precision(block: Block) -> Precision:
    width = block.X.n_columns
    is_single, is_rounded = np.ones(width, dtype=bool), np.zeros(width, dtype=bool)
    for _, tile in design_tiles(block.X, np.zeros(width + 1)):
        columns = np.flatnonzero(is_single)
        values = tile[:, columns + 1]
        is_count = (values == np.rint(values)) & (np.abs(values) <= 2**24)
        is_exact = is_count | (values.view(np.int64) & _UNUSED_BITS == 0)
        is_rounded[columns] |= ~is_exact.all(axis=0)
        is_single[columns] = (is_exact | _is_single(values)).all(axis=0)
    return Precision(is_single, is_rounded)


def _is_single(values: Array) -> Array:
    """Whether each is a single-precision number, or the decimal that a file prints for one."""
    with np.errstate(all="ignore"):
        nearest = values.astype(np.float32).astype(np.float64)
        found, unit = values == nearest, 10 ** np.floor(np.log10(np.abs(values)) + 1)
        for digits in _PRINTED_DIGITS:
            scale = 10.0**digits / unit
            found |= np.abs(np.rint(nearest * scale) - values * scale) < 1e-5
    return found
