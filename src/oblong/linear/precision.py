"""Which columns were once held in single precision, as Stata's are by default.

Such a column is a combination of others only to about seven digits, so the rank decision must
allow for its rounding. The values themselves show it, whatever type they now have. A term
a + b x, such as ``scale(x)``, carries the rounding of x: up to 2⁻²⁴ |b x| in each row (Higham,
Accuracy and Stability of Numerical Algorithms, section 2.1).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables

# Four roundings to 24 bits. It also covers a file that prints only seven digits.
SINGLE_ROUNDING = 2.0**-22
_PRINTED_DIGITS = (6, 7, 8, 9)  # Nine identify any single-precision number (IEEE 754, 5.12.2).
_UNUSED_BITS = 2**33 - 1  # Of a double that needs at most 20 of a single's 24, and so is exact.
_DOUBLE_ROUNDING = 2.0**-49  # Sixteen roundings, for a + b x and its inverse.


@dataclass(frozen=True)
class Precision:
    """For each column: whether single precision holds all its values, and had to round some."""

    is_single: Array
    is_rounded: Array

    def merge(self, other: "Precision") -> "Precision":
        return Precision(self.is_single & other.is_single, self.is_rounded | other.is_rounded)


def affine_forms(variables: Variables, width: int) -> tuple[Array, Array]:
    """For each column of X, a and b if it is a + b × one of the table's, and otherwise 0 and 1."""
    shifts, scales = np.zeros(width), np.ones(width)
    for term in variables.terms:
        if term.affine:
            shifts[term.start : term.stop], scales[term.start : term.stop] = term.affine
    return shifts, scales


def find_precision(rows: Rows) -> Precision:
    summarise = partial(_block_precision, rows.variables)
    return rows.reduce(summarise, Precision.merge, "Checking the columns' precision")


def _block_precision(variables: Variables, block: Block) -> Precision:
    width = block.X.n_columns
    shifts, scales = affine_forms(variables, width)
    is_single, is_rounded = np.ones(width, dtype=bool), np.zeros(width, dtype=bool)
    for _, tile in design_tiles(block.X, np.zeros(width + 1)):
        columns = np.flatnonzero(is_single)
        values, shift, scale = tile[:, columns + 1], shifts[columns], scales[columns]
        exact, single = _is_exact(values), _is_single(values)
        if (moved := (shift != 0) | (scale != 1)).any():
            originals = _originals(values[:, moved], shift[moved], scale[moved])
            exact[:, moved] |= _is_exact(originals)
            single[:, moved] |= _is_single(originals)
        is_rounded[columns] |= ~exact.all(axis=0)
        is_single[columns] = (exact | single).all(axis=0)
    return Precision(is_single, is_rounded)


def _originals(values: Array, shift: Array, scale: Array) -> Array:
    """The x of each a + b x: a whole or single-precision number, if one is within rounding."""
    with np.errstate(all="ignore"):
        found = (values - shift) / scale
        slack = _DOUBLE_ROUNDING * (np.abs(found) + np.abs(shift / scale))
        for nearest in (found.astype(np.float32), np.rint(found)):
            found = np.where(np.abs(found - nearest) <= slack, nearest, found)
    return found


def _is_exact(values: Array) -> Array:
    is_count = (values == np.rint(values)) & (np.abs(values) <= 2**24)
    return is_count | (values.view(np.int64) & _UNUSED_BITS == 0)


def _is_single(values: Array) -> Array:
    """Whether each is a single-precision number, or the decimal that a file prints for one."""
    with np.errstate(all="ignore"):
        nearest = values.astype(np.float32).astype(np.float64)
        found, unit = values == nearest, 10 ** np.floor(np.log10(np.abs(values)) + 1)
        for digits in _PRINTED_DIGITS:
            scale = 10.0**digits / unit
            found |= np.abs(np.rint(nearest * scale) - values * scale) < 1e-5
    return found
