"""The sums by cluster of several fits with the same absorbed effects, from one pass.

A fit's score for column j is w x̃ⱼ e, and its partial leverage w (x̃'aⱼ)². Each is the product of two
combinations of the joint columns, so one matrix of multipliers and one list of pairs give them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.linalg.buckets import KeySums
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.passes import Rows
from oblong.core.rows.pieces import Pieces
from oblong.core.rows.variables import Key
from oblong.linear.covariance.leverage import Leverage
from oblong.linear.grouping import with_clusters
from oblong.linear.solution import Solution

_TILE_ROWS = 1024  # A tile's combinations stay in a core's cache.


@dataclass(frozen=True)
class _Plan:
    """Each fit's ``scores`` and ``leverages`` are positions among the ``pairs``.

    Position 0 has the weights, and position 1 nothing, which stands for the absent intercept.
    """

    multipliers: Array
    pairs: Array
    scores: list[list[int]]
    leverages: list[list[int]]


class SharedSums:
    """``rows`` are the joint columns less their effects. A fit is its columns and its solution."""

    def __init__(self, rows: Rows, fits: Sequence[tuple[Sequence[int], Solution]]) -> None:
        self.rows, self.fits = rows, fits
        self._found: dict[Key, tuple[_Plan, KeySums]] = {}

    def of(self, k: int, key: Key, with_leverages: bool) -> list[KeySums]:
        """The k-th fit's scores and weights by cluster, and then its leverages if wanted."""
        if key not in self._found or (with_leverages and not self._found[key][0].leverages):
            plan, rows = self._plan(with_leverages), with_clusters(self.rows, [key])
            summed = rows.reduce(partial(_sums, plan), Pieces.merge, "Clustering").combined()
            self._found[key] = plan, summed
        plan, summed = self._found[key]
        wanted = [plan.scores[k], *([plan.leverages[k]] if with_leverages else [])]
        return [KeySums(summed.ids, summed.sums.take(places, axis=1)) for places in wanted]

    def _plan(self, with_leverages: bool) -> _Plan:
        """Fits with the same X share their leverages."""
        width = len(self.rows.labels) + 1
        combinations: dict[bytes, int] = {}
        pairs: dict[tuple[int, int], int] = {}

        def combination(columns: Sequence[int], multipliers: Array | float) -> int:
            vector = np.zeros(width)
            vector[list(columns)] = multipliers
            return combinations.setdefault(vector.tobytes(), len(combinations))

        def pair(left: int, right: int) -> int:
            return 2 + pairs.setdefault((left, right), len(pairs))

        scores, leverages, known = [], [], dict[tuple[object, ...], list[int]]()
        for columns, solution in self.fits:
            residual = combination(columns, np.append(-solution.slopes, 1.0))
            scores.append([1, *(pair(residual, combination([j], 1.0)) for j in columns[:-1]), 0])
            if with_leverages and (X := (*columns[:-1], solution.kept.tobytes())) not in known:
                roots = [
                    combination(columns[:-1], a) for a in Leverage.of(solution).matrix[1:, 1:].T
                ]
                known[X] = [1, *map(pair, roots, roots)]
            leverages += [known[X]] if with_leverages else []
        multipliers = np.array([np.frombuffer(vector) for vector in combinations]).T.copy()
        return _Plan(multipliers, np.array(list(pairs), dtype=np.uint64), scores, leverages)


def _sums(plan: _Plan, block: Block) -> Pieces[KeySums]:
    index, codes = KeyIndex.of(block.clusters[0].ids)
    sums, weights = np.zeros((len(index.ids), 2 + len(plan.pairs))), block.total_weights
    weights = np.ones(len(codes)) if weights is None else np.array(weights)
    X, y = block.X.to_numpy(), np.require(block.y, requirements="W")
    on_X, on_y = plan.multipliers[:-1], plan.multipliers[-1]
    for rows in ranges_of(_TILE_ROWS, len(codes)):
        _add_products(X[rows] @ on_X, y[rows], on_y, plan.pairs, weights[rows], codes[rows], sums)
    return KeySums(index.ids, sums).in_pieces()


@lean_kernel
def _add_products(
    values: Array, y: Array, on_y: Array, pairs: Array, weights: Array, codes: Array, sums: Array
) -> None:
    for i in range(len(values)):
        at, weight = np.uint64(codes[i]), weights[i]
        for j in range(len(on_y)):
            values[i, j] += y[i] * on_y[j]
        sums[at, 0] += weight
        for p in range(len(pairs)):
            sums[at, p + 2] += weight * values[i, pairs[p, 0]] * values[i, pairs[p, 1]]
