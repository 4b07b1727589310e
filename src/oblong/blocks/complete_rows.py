"""The procedure of Zhang, Tang and Qu: factors from the complete rows, then least squares.

With L the leading loadings of the complete rows, a row that has the columns o gets the scores
w = (Lₒ'Lₒ)⁻¹Lₒ'zₒ, and Lw in its gaps.
"""

import numpy as np

from oblong.blocks.components import (
    RANK_TOLERANCE,
    count_factors,
    most_candidates,
    principal_loadings,
)
from oblong.blocks.packed import outer_sums, unpack
from oblong.blocks.patterns import Layout, Part
from oblong.blocks.records import CompleteRowFactors
from oblong.core.errors import Caution, InputError
from oblong.core.records import Array
from oblong.core.threads import map_threads

_MIN_COMPLETE_ROWS = 3  # Once centred, two rows are one factor and no noise.
_COLUMNS_PER_FACTOR = 4  # A rule of thumb that decides only whether to warn.


def complete_row_loadings(Z: Array, layout: Layout, n_factors: int | str) -> Array:
    """The loadings of the complete rows: as many as asked for, or as a criterion chooses."""
    complete = Z[layout.complete_rows]
    needed = max(_MIN_COMPLETE_ROWS, 0 if isinstance(n_factors, str) else n_factors + 1)
    if len(complete) < needed:
        raise InputError(
            f"Finding factors from the complete rows needs at least {needed} of them, and there "
            f"are {len(complete)}. The default, method='em' with n_factors='auto', needs none."
        )
    if not isinstance(n_factors, str):
        return principal_loadings(complete, n_factors)
    loadings = principal_loadings(complete, most_candidates(*complete.shape) + 1)
    return loadings[:, : count_factors(complete, loadings, n_factors)].copy()


def least_squares_scores(loadings: Array, Z: Array, layout: Layout) -> Array:
    """The shortest scores that best fit the cells each row has. Z is zero in its gaps."""
    n_columns, n_factors = loadings.shape
    by_group = outer_sums(loadings, layout.group, layout.seen.shape[1], np.ones(n_columns))

    def solve(part: Part) -> Array:
        grams = unpack(layout.pattern_sums(part, by_group), n_factors)
        inverses = np.linalg.pinv(grams, RANK_TOLERANCE, hermitian=True)
        return np.einsum("ijk,ik->ij", inverses[part.which], Z[part.span] @ loadings)

    return np.concatenate(list(map_threads(solve, layout.row_parts)))


def fit_complete_rows(Z: Array, layout: Layout, n_factors: int | str) -> CompleteRowFactors:
    first = complete_row_loadings(Z, layout, n_factors)
    filled = least_squares_scores(first, Z, layout) @ first.T
    np.copyto(filled, Z, where=~layout.missing)
    second = principal_loadings(filled, first.shape[1])
    noise = np.einsum("ij,ij->j", filled, filled) / len(Z) - np.vecdot(second, second)
    return CompleteRowFactors(first, second, np.maximum(noise, 0.0))


def thin_pattern_cautions(layout: Layout, n_factors: int) -> list[Caution]:
    """Least-squares scores blow up in a row that has barely more columns than there are factors."""
    has, needed = layout.pattern_columns, _COLUMNS_PER_FACTOR * n_factors
    thin = (has > 0) & (has < min(needed, len(layout.group)))
    if not thin.any():
        return []
    message = (
        f"{layout.pattern_rows[thin].sum():,} incomplete rows have fewer than {needed} columns, "
        f"too few for stable least-squares scores on {n_factors} factors. Use method='em'."
    )
    return [Caution("data", message)]
