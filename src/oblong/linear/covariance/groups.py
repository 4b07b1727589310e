"""Each group's summed scores and partial leverages, which clusters and periods both need."""

from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.buckets import KeySums, bucket_sums
from oblong.core.linalg.row_kernels import add_rows
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import read_only
from oblong.linear.covariance.leverage import Leverage
from oblong.linear.covariance.sandwich import Scores
from oblong.linear.solution import Solution


@dataclass(frozen=True)
class GroupSummer:
    """Sums by group: its weight, its scores, and with ``leverage`` its share in each term."""

    solution: Solution
    leverage: Leverage | None

    @classmethod
    def of(cls, scores: Scores, with_shares: bool) -> "GroupSummer":
        return cls(scores.solution, Leverage.of(scores.solution) if with_shares else None)

    def factors(self, block: Block) -> Array:
        """What multiplies each row to give its score."""
        residuals, weights = self.solution.residuals(block), block.total_weights
        return residuals if weights is None else residuals * weights

    def sum(self, block: Block, factors: Array, ids: Array, codes: Array) -> KeySums:
        """``codes`` gives each row's position in ``ids``."""
        shift, weights = self.solution.shift, block.total_weights
        sums = bucket_sums(block, codes, factors, shift, len(ids))
        sums[:, -1] = np.bincount(codes, weights, len(ids))
        if self.leverage is None:
            return KeySums(ids, sums)
        totals = np.zeros((len(ids), len(shift)))
        for rows, terms, shares in self.leverage.shares(block.X):
            if weights is not None:
                shares.T[...] *= weights[rows]
            if isinstance(terms, slice):
                add_rows(read_only(shares), read_only(codes[rows]), totals)
            else:
                starts = codes[rows] * len(shift)
                cells = starts + terms if shares.ndim == 1 else np.add.outer(starts, terms)
                np.add.at(totals.reshape(-1), cells.ravel(), shares.ravel())
        return KeySums(ids, np.hstack([sums, totals]))

    def split(self, sums: Array) -> tuple[Array, Array, Array]:
        """Which groups have weight, and for those the whitened scores and the shares."""
        width = len(self.solution.shift)
        counted = sums[:, width] > 0
        sums = sums if counted.all() else sums[counted]
        return counted, sums[:, :width] @ self.solution.root, sums[:, width + 1 :]
