"""A close start for Poisson with absorbed effects, on rows in memory.

Given all else, a level's best effect scales its means to add up to its responses. Such sweeps take
turns with quasi-Newton steps in the slopes, and each turn costs a fraction of a Newton step.
This is iterative proportional fitting, α ← α + log(Σy / Σμ) (Deming and Stephan 1940).
"""

import numpy as np

from oblong.core.linalg.products import linear_predictor
from oblong.core.linalg.vector_products import transposed_product
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.core.rows.matrix import read_only
from oblong.core.threads import map_threads
from oblong.generalized import kernels
from oblong.generalized.newton import TOLERANCE
from oblong.generalized.start import updated_inverse
from oblong.linear.absorb.kernels import add_effects
from oblong.linear.absorb.levels import LevelCodes
from oblong.linear.absorb.projection import Projection

_MAX_TURNS = 15  # Like the next, this sets only the time: Newton's method finishes the fit.
_SLOW = 0.6  # Thinly connected levels converge at such a pace, and are left to Newton's method.


class Balancer:
    """Holds each row's weighted mean under the ``slopes`` and ``effects``, which it improves."""

    def __init__(
        self, blocks: list[Block], codes: LevelCodes, slopes: Array, effects: Array
    ) -> None:
        self.blocks, self.spans = blocks, codes.spans
        self.slopes, self.effects = slopes.copy(), effects.copy()
        self.codes = list(map_threads(codes.of, blocks))
        self.means = list(map_threads(self._first_means, range(len(blocks))))
        self.responses = [weighted(block.y, block.total_weights) for block in blocks]
        self.level_totals = sum(self._level_sums(self.responses, f) for f in range(len(self.spans)))
        self.column_totals = self._column_sums(self.responses)

    def converge(self, projection: Projection, inverse: Array) -> tuple[Array, bool]:
        """The best slopes and effects found, and whether Newton's next step should be the last.

        ``projection`` says how effects answer a change in the slopes, and ``inverse`` is their
        inverse Hessian, both for weights near the means.
        """
        answers = projection.effects[:, :-1]
        best, least, changes = np.append(self.slopes, self.effects), np.inf, []
        step = score = np.zeros(len(self.slopes))
        stepped = 0.0
        with np.errstate(all="ignore"):
            for _ in range(_MAX_TURNS):
                moved = max(self._balance(f) for f in reversed(range(len(self.spans))))
                if not (loss := self._loss()) <= least + 1e-12 * abs(least):
                    break
                best, least = np.append(self.slopes, self.effects), loss
                gaps = np.zeros(len(self.effects))
                for f, span in list(enumerate(self.spans))[1:]:
                    gaps[span] = (self.level_totals - self._level_sums(self.means, f))[span]
                before = score
                score = self.column_totals - self._column_sums(self.means) - gaps @ answers
                inverse = updated_inverse(inverse, step, before - score)
                step = inverse @ score
                last, stepped = stepped, self._move(step, -answers @ step)
                changes.append(max(moved, stepped))
                # The first sweep's move is mostly made at once, so the slopes tell the pace too.
                pace = max(stepped / last if last else 0.0, changes[-1] / (changes[-2:][0] or 1))
                if changes[-1] * pace < TOLERANCE / 3:
                    return np.append(self.slopes, self.effects), True
                if len(changes) > 3 and changes[-1] > _SLOW**2 * changes[-3]:
                    break
        return best, False

    def _first_means(self, k: int) -> Array:
        block = self.blocks[k]
        predictor = linear_predictor(block.X, self.slopes, 0.0) + self.effects[self.codes[k]].sum(0)
        with np.errstate(over="ignore", invalid="ignore"):
            means = np.exp(predictor if block.offset is None else predictor + block.offset)
            return weighted(means, block.total_weights)

    def _level_sums(self, values: list[Array], category: int) -> Array:
        sums = np.zeros(len(self.effects))
        for codes, each in zip(self.codes, values, strict=True):
            kernels.add_by_level(codes[category], read_only(each), sums)
        return sums

    def _column_sums(self, values: list[Array]) -> Array:
        shift = np.zeros(len(self.slopes))
        parts = map_threads(
            lambda pair: transposed_product(pair[0].X, shift, pair[1]),
            zip(self.blocks, values, strict=True),
        )
        return np.sum(list(parts), axis=0)[1:]

    def _loss(self) -> float:
        """Σμ - Σyη, without the offset's part, which no parameter moves."""
        linear = self.column_totals @ self.slopes + self.level_totals @ self.effects
        return float(sum(mean.sum() for mean in self.means) - linear)

    def _balance(self, category: int) -> float:
        """Gives the largest move."""
        sums = self._level_sums(self.means, category)
        factors = np.divide(self.level_totals, sums, out=np.ones(len(sums)), where=sums > 0)
        for codes, means in zip(self.codes, self.means, strict=True):
            kernels.scale_by_level(codes[category], factors, means)
        self.effects += (moves := np.log(factors))
        return float(np.abs(moves).max())

    def _move(self, slopes: Array, effects: Array) -> float:
        def move(k: int) -> float:
            moves = linear_predictor(self.blocks[k].X, slopes, 0.0)
            add_effects(self.codes[k], effects, moves)
            largest = max(moves.max(), -moves.min())
            with np.errstate(over="ignore", invalid="ignore"):
                self.means[k] *= np.exp(moves, out=moves)
            return largest

        self.slopes += slopes
        self.effects += effects
        return float(max(map_threads(move, range(len(self.blocks)))))
