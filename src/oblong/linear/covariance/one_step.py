"""A likelihood's own errors, unless the rows show that they are clearly too small.

Leaving out an observation whose score is u, and whose information is Z'Z, moves the estimate by
about d = (I - Z'Z)⁻¹ u. The sum of d d' is the one-step jackknife, which in least squares is HC3
(MacKinnon and White, 1985). A term's degrees of freedom are Satterthwaite's, from the spread of its
d². "Skewed columns" in docs/studies/outcomes.md gives the coverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.inference import INTERCEPT
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Classical, Covariance, Estimate, Meat
from oblong.linear.records import unshifted
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution

# An error that is short by this factor covers 88%. Below it, the errors stay those of R.
_LARGEST_RATIO = 1.25
# A check that leaves out some rows, or their leverages, must show closer agreement.
ROUGH_RATIO = 1.1
MOST_LEVERAGE = 0.99  # A row that alone holds a term has no score to divide.
# A block's products stay in cache. In shorter ones, threads fight for the GIL between calls.
_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 2**19, 256


@dataclass(frozen=True)
class LeaveOneOut(Covariance):
    """``products`` are Σ d d' where I is the identity, and ``fourths`` each kept term's Σ d⁴."""

    products: Array
    fourths: Array
    count: float
    name: str = "hc3"

    @classmethod
    def of(cls, moves: Array, root: Array, counts: Array | None = None) -> "LeaveOneOut":
        """From each observation's d, the ``root`` that maps it to the terms, and its copies."""
        squares = root @ moves.T
        np.square(squares, out=squares)
        if counts is None:
            return cls(moves.T @ moves, np.vecdot(squares, squares), len(moves))
        return cls(moves.T * counts @ moves, np.vecdot(squares * counts, squares), counts.sum())

    def merge(self, other: "LeaveOneOut") -> "LeaveOneOut":
        return LeaveOneOut(
            self.products + other.products, self.fourths + other.fourths, self.count + other.count
        )

    def estimate(self, scores: Scores) -> Estimate:
        """Joint tests may invert it however noisy it is, since no direction is below classical."""
        uncertainty, cautions = super().estimate(scores)
        return replace(uncertainty, adjusted=False, design_root=None), cautions

    def meat(self, scores: Scores) -> Meat:
        """Never below the classical one: the scores of a small group hide most of its noise."""
        values, axes = np.linalg.eigh(self.products)
        root, terms = axes * np.sqrt(np.maximum(values, 1.0)), _term_root(scores.solution)
        variances = np.square(terms @ root).sum(axis=1)
        spreads = self.fourths - np.vecdot(terms @ self.products, terms) ** 2 / self.count
        df = np.full(len(scores.solution.kept), float(scores.df))
        least = 2 * variances**2 / scores.df
        df[scores.solution.kept] = 2 * variances**2 / np.maximum(spreads, least)
        return Meat(root, scores.df, df)


def reason_to_distrust(ratios: Array, labels: Sequence[str]) -> str | None:
    """``ratios`` are the terms' errors from leaving out rows, over their usual ones."""
    if not (ratios > _LARGEST_RATIO).any():
        return None
    j = int(np.nanargmax(ratios))
    return f"the rows show an error for {labels[j]!r} that is {ratios[j]:.2f} times the usual one"


@dataclass(frozen=True)
class OneStep(Covariance):
    """For scores with ``n_parts`` rows for each observation. A block holds them part by part."""

    n_parts: int = 1
    name: str = "hc3"

    def estimate(self, scores: Scores) -> Estimate:
        solution = scores.solution
        longest = max(_BLOCK_CELLS // len(solution.kept) // self.n_parts, _FEWEST_BLOCK_ROWS)
        summarise = partial(_leave_out, solution, _term_root(solution), self.n_parts)
        found = scores.rows.reduce(summarise, LeaveOneOut.merge, "Robust errors", longest=longest)
        return found.estimate(scores)


@dataclass(frozen=True)
class CheckedClassical(Classical):
    """The default for independent, unweighted observations. Most fits pay only for HC0's pass.

    ``hc0_root`` is the root of that meat, if the likelihood has a quicker way to it.
    """

    reason: str = "no robust error is clearly larger"
    n_parts: int = 1
    hc0_root: Array | None = None

    def estimate(self, scores: Scores) -> Estimate:
        if scores.df <= 0 or not scores.solution.rank:
            return super().estimate(scores)
        root = Robust("hc0").meat(scores).root if self.hc0_root is None else self.hc0_root
        # Two standard deviations of the ratio, if a score is the product of two normal variables.
        chance = np.sqrt(8 / scores.n_rows)
        if _ratios(scores, scores.solution.root @ root).max() > ROUGH_RATIO + chance:
            uncertainty, cautions = OneStep(self.n_parts).estimate(scores)
            labels = [INTERCEPT, *scores.rows.labels]
            if reason := reason_to_distrust(_ratios(scores, uncertainty.root), labels):
                return replace(uncertainty, reason=reason), cautions
        return super().estimate(scores)


def _ratios(scores: Scores, root: Array) -> Array:
    return scores.error_ratios(root) * scores.deciding_terms


def _term_root(solution: Solution) -> Array:
    return unshifted(solution.root, solution.shift[:-1])[solution.kept]


def _leave_out(solution: Solution, terms: Array, n_parts: int, block: Block) -> LeaveOneOut:
    """With e the residuals of an observation's rows, u is Z'e, and so d is Z'(I - Z Z')⁻¹ e."""
    # NumPy's loops are quick only along the axis that lies whole, which for one part is the rows.
    Z: Array = np.empty((block.X.n_rows, solution.rank), order="F" if n_parts == 1 else "C")
    e: Array = np.empty(len(Z))
    for rows, tile in design_tiles(block.X, solution.shift, block.y, block.weights):
        np.matmul(tile[:, :-1], solution.root, out=Z[rows])
        e[rows] = tile @ np.append(-solution.coefficients, 1.0)
    if n_parts == 1:
        Z *= (e / (1 - np.minimum(np.einsum("ij,ij->i", Z, Z), MOST_LEVERAGE)))[:, None]
        return LeaveOneOut.of(Z, terms, block.frequencies)
    Z, e = Z.reshape(n_parts, -1, solution.rank).swapaxes(0, 1), e.reshape(n_parts, -1).T
    inflated = np.linalg.solve(np.eye(n_parts) - MOST_LEVERAGE * Z @ Z.mT, e[:, :, None])
    counts = None if block.frequencies is None else block.frequencies[: len(Z)]
    return LeaveOneOut.of((inflated.mT @ Z)[:, 0], terms, counts)
