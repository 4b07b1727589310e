"""Whether robust errors would agree with classical ones, exactly or from a sample of the rows.

Rows drawn in proportion to their squared residuals have the meat for their plain Gram matrix. So
the check costs one product with a vector and a small Gram matrix, and misses no large residual.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.linalg.gram import gram_products
from oblong.core.linalg.products import linear_predictor
from oblong.core.linalg.tiles import is_worth_a_kernel
from oblong.core.linalg.triangle import Gram, block_gram
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.linear.covariance.sandwich import Scores
from oblong.linear.solution import Solution

# Variances this close make errors within 5%, so a 95% interval covers at least 93.8%.
TOLERANCE = 0.1

_ROWS_PER_DRAW = 16
_N_FOLDS = 4  # A term that rests on a few rows shows itself by differing among these.
_MIN_DRAWS = 3000
MIN_SAMPLED_ROWS = _MIN_DRAWS * _ROWS_PER_DRAW
_AMPLE_DRAWS = 30_000
_MIN_BLOCK_ROWS = 2000
_MIN_ROWS_PER_COLUMN = 8
_RIDGE = 1e-10  # A block may lack a level, or hold a column constant.


def gaps_from_classical(scores: Scores, products: Array) -> tuple[Array, float]:
    """How far a meat takes each coefficient's variance from the classical one, as a share of it.

    Then the largest such gap among uncorrelated combinations, the fitted values being one.
    """
    solution, directions = scores.solution, scores.directions
    gaps = products / scores.sigma**2 - np.eye(len(products))
    own = ((gaps @ directions) * directions).sum(axis=0)
    fitted = np.linalg.solve(solution.root[solution.kept], solution.coefficients[solution.kept])
    fitted[0] *= not solution.kept[0]
    fitted /= np.linalg.norm(fitted) or 1.0
    along = gaps @ fitted
    return own, float(max(np.abs(gaps).max(), abs(along[0]), abs(along @ fitted)))


@dataclass(frozen=True)
class NoiseSample:
    """Estimates of the meat, one from each fold, each counting the rows that it stands for.

    ``squares`` sums the squared residuals that the draws followed. Those of each block's own fit
    fall short of the whole fit's by about ``slack`` times the noise variance.
    """

    folds: tuple[Gram, ...]
    n_draws: int
    squares: float
    slack: int

    def merge(self, other: "NoiseSample") -> "NoiseSample":
        folds = tuple(map(Gram.merge, self.folds, other.folds)) or self.folds or other.folds
        return NoiseSample(
            folds,
            self.n_draws + other.n_draws,
            self.squares + other.squares,
            self.slack + other.slack,
        )

    def shows_even_noise(self, scores: Scores) -> bool:
        """True only if the exact comparison is all but sure to agree."""
        solution = scores.solution
        misfit = solution.residual_norm**2 - self.squares
        if self.n_draws < _MIN_DRAWS or not misfit <= (2 * self.slack + 20) * scores.sigma**2:
            return False
        gaps, meat = [], np.zeros((solution.rank,) * 2)
        for fold in self.folds:
            root = solution.root.copy()
            root[0] += (fold.shift - solution.shift)[:-1] @ root[1:]
            products = root.T @ fold.products[:-1, :-1] @ root * (scores.n_rows / fold.n_rows)
            gaps.append(((products @ scores.directions) * scores.directions).sum(axis=0))
            meat += products / _N_FOLDS
        spread = np.ptp(gaps, axis=0)[scores.deciding_terms].max() / scores.sigma**2
        own, others = gaps_from_classical(scores, meat)
        limit = TOLERANCE - 2 * np.sqrt(2 / min(self.n_draws, _AMPLE_DRAWS))
        return bool(
            max(np.abs(own[scores.deciding_terms]).max(), others) < limit and spread < 3 * TOLERANCE
        )


def sample_noise(scores: Scores) -> NoiseSample:
    """A pass that draws by the fit's own residuals, unless there are too few rows to tell."""
    if scores.n_rows < MIN_SAMPLED_ROWS or scores.n_absorbed:
        return NoiseSample((), 0, 0.0, 0)
    spacing = max(_ROWS_PER_DRAW, scores.n_rows // _AMPLE_DRAWS)
    summarise = partial(_sample_fit, scores.solution, spacing)
    return scores.rows.reduce(summarise, NoiseSample.merge, "Checking the noise")


def _sample_fit(solution: Solution, spacing: int, block: Block) -> NoiseSample:
    return _draw(block, solution.residuals(block), solution.shift, block.count(), spacing, 0)


def gram_and_sample(block: Block) -> tuple[Gram, NoiseSample]:
    """The block's Gram matrix, and draws by its own fit's residuals, so that one pass does both."""
    gram, width = block_gram(block), block.X.n_columns + 1
    norms = np.sqrt(gram.products.diagonal())
    is_long = min(gram.n_rows, block.X.n_rows) >= max(_MIN_BLOCK_ROWS, _MIN_ROWS_PER_COLUMN * width)
    if not (is_long and np.isfinite(norms).all()):
        return gram, NoiseSample((), 0, 0.0, gram.n_rows)
    norms[norms == 0] = 1.0
    scaled = gram.products[:-1] / norms / norms[:-1, None]
    own = np.linalg.solve(scaled[:, :-1] + _RIDGE * np.eye(width), scaled[:, -1])
    own *= norms[-1] / norms[:-1]
    intercept = own[0] + gram.shift[-1] - gram.shift[:-1] @ own[1:]
    residuals = linear_predictor(block.X, own[1:], intercept)
    residuals -= block.y
    return gram, _draw(block, residuals, gram.shift, gram.n_rows, _ROWS_PER_DRAW, width)


def _draw(
    block: Block, residuals: Array, shift: Array, n_rows: int, spacing: int, n_fitted: int
) -> NoiseSample:
    """Take the rows at even steps of the running sum of squares. This overwrites ``residuals``."""
    running = np.square(residuals, out=residuals)
    if (weights := block.total_weights) is not None:
        running *= weights
    total = float(np.cumsum(running, out=running)[-1])
    if not 0 < total < np.inf:
        return NoiseSample((), 0, 0.0, n_rows)
    per_fold = -(-len(running) // (spacing * _N_FOLDS))
    n_draws, folds = per_fold * _N_FOLDS, []
    drawn = running.searchsorted((np.arange(n_draws) + 0.5) * (total / n_draws))
    drawn = drawn.reshape(per_fold, _N_FOLDS).T.ravel()
    X, scale = block.X.select(drawn), total / per_fold * n_rows / (n_rows - n_fitted)
    for start in range(0, n_draws, per_fold):
        rows = slice(start, start + per_fold)
        weights = None if block.weights is None else block.weights[drawn[rows]]
        compiled = is_worth_a_kernel(block.X)
        products = gram_products(X.select(rows), shift, None, weights, compiled=compiled)
        folds.append(Gram(products * scale, shift, n_rows))
    return NoiseSample(tuple(folds), n_draws, total, n_fitted)
