"""Whether robust errors would agree with classical ones, exactly or from a sample of the rows.

Under homoskedasticity Σ e² x x' is σ² Σ x x', which is what White's (1980) test compares.
The sample favours rows with large residuals and takes the largest for certain, so a few thousand
rows estimate the meat well. It can be drawn in the pass that forms the Gram matrix.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.linalg.draws import Draws, even_sample
from oblong.core.linalg.gram import MAX_KERNEL_COLUMNS, gram_products, score_products
from oblong.core.linalg.r_factor import Gram, block_gram, typical_row
from oblong.core.linalg.tiles import is_worth_a_kernel
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.variables import Variables
from oblong.core.threads import map_threads
from oblong.linear.covariance.leverage import Leverage, effective_count, loses_digits
from oblong.linear.covariance.sandwich import square_root
from oblong.linear.noise import SAMPLE_ROWS, NoiseBins, NoiseSums
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution

# Variances this close make errors within 8%, so a 95% interval covers at least 93%.
TOLERANCE = 0.15
MIN_SAMPLED_ROWS = 24_000  # One in 8 of them makes the fewest draws that can show agreement.
AMPLE_SCORE_DF = 100  # Student's quantile is then within 1.3% of the normal one.

# One row in 8 is drawn at first, and fewer as the rows mount, down to one in 64.
_SPACING, _ROWS_PER_STEP = (8, 64), 4000
_UNIFORM_SHARE = 0.25  # Of the draws are uniform, in case the pilot's residuals are off.
_BUFFER_FACTOR = 1.75  # Times the expected draws. Only strong heteroskedasticity overflows it.
_MAX_CELLS = 2**23
_MIN_DRAWS, _AMPLE_DRAWS = 3000, 20_000
_MAX_LEVELS = 64
_SHORTFALL = (0.05, 0.4)  # The least and most that a sum of shares may be off by chance.
_ROWS_MARGIN = 3
_RIDGE = 1e-10  # A pilot may lack a level, or hold a column constant.


def term_gaps(scores: Scores, root: Array) -> Array:
    """How far a root for the coefficients takes each deciding term's variance from the classical.

    This and the next are shares of the classical variance.
    """
    return scores.error_ratios(root)[scores.deciding_terms] ** 2 - 1


def largest_other_gap(scores: Scores, meat_root: Array) -> float:
    """The same among uncorrelated combinations of the terms, the fitted values being one."""
    solution = scores.solution
    gaps = meat_root @ meat_root.T / scores.sigma**2 - np.eye(len(meat_root))
    fitted = np.linalg.solve(solution.root[solution.kept], solution.coefficients[solution.kept])
    fitted[0] *= not solution.kept[0]
    fitted /= np.linalg.norm(fitted) or 1.0
    along = gaps @ fitted
    return float(max(np.abs(gaps).max(), abs(along[0]), abs(along @ fitted)))


@dataclass(frozen=True)
class _Drawn:
    """Rows of [X, 1, y]. Each stands for its frequency over its chance, which may exceed 1."""

    rows: Array
    weights: Array
    frequencies: Array
    chances: Array

    def thinned(self) -> "_Drawn":
        kept = even_sample(np.minimum(self.chances / 2, 1) / np.minimum(self.chances, 1))
        halved = replace(self, chances=self.chances / 2)
        return _Drawn(*(values[kept] for values in vars(halved).values()))

    def moments(self, leverage: Leverage) -> Array:
        """Estimates of each term's summed shares and squared shares, and the first's variance.

        Then come the same two sums for the shares times the squared residuals.
        """
        size, chances = len(leverage.matrix), np.minimum(self.chances, 1)
        X, counts = Matrix(self.rows[:, : size - 1], len(self.rows)), self.frequencies / chances
        solution, sums = leverage.solution, np.zeros((5, size))
        residuals = solution.residuals(Block(X, np.ascontiguousarray(self.rows[:, size])))
        squares = self.weights * np.square(residuals / (solution.residual_norm or 1.0))
        once = np.array([counts, counts * squares])
        twice = counts * np.array([counts**0, counts, squares**2])
        for rows, _, partial_leverages in leverage.partial_leverages(X):
            partial_leverages *= self.weights[rows, None]
            sums[[0, 3]] += once[:, rows] @ partial_leverages
            sums[[1, 2, 4]] += twice[:, rows] @ np.square(partial_leverages, out=partial_leverages)
        return sums

    def meat(self, solution: Solution, compiled: bool) -> Array:
        """The raw products of the scores of all the rows that these stand for."""
        width = len(solution.slopes)
        weights = self.weights * np.sqrt(self.frequencies / np.minimum(self.chances, 1))
        X, y = Matrix(self.rows[:, :width], len(self.rows)), self.rows[:, width + 1]
        return score_products(
            X, solution.shift, y, weights, solution.coefficients, compiled=compiled
        )


@dataclass(frozen=True)
class NoiseSample:
    """Rows drawn from every block; ``pieces`` is None if any block could not give its share."""

    pieces: tuple[_Drawn, ...] | None
    compiled: bool = False

    def merge(self, other: "NoiseSample") -> "NoiseSample":
        if self.pieces is None or other.pieces is None:
            return NoiseSample(None)
        pieces = self.pieces + other.pieces
        if sum(piece.rows.size for piece in pieces) > _MAX_CELLS:
            columns = zip(*(vars(piece.thinned()).values() for piece in pieces), strict=True)
            pieces = (_Drawn(*map(np.concatenate, columns)),)
        return NoiseSample(pieces, self.compiled or other.compiled)

    @property
    def n_draws(self) -> int:
        return sum(len(piece.rows) for piece in self.pieces or ())

    def noise_sums(self, bins: NoiseBins) -> NoiseSums | None:
        """What a pass over all the rows would give, from a share of those drawn."""
        if not self.pieces:
            return None
        every = slice(None, None, 1 + self.n_draws // SAMPLE_ROWS)
        pieces = [[values[every] for values in vars(piece).values()] for piece in self.pieces]
        rows, weights, frequencies, chances = map(np.concatenate, zip(*pieces, strict=True))
        block = Block(Matrix(rows[:, :-2], len(rows)), np.ascontiguousarray(rows[:, -1]))
        counts = frequencies / np.minimum(chances, 1) * every.step
        return bins.sums_of(block.y, bins.solution.residuals(block), weights, counts)

    def shows_homoskedasticity(self, scores: Scores) -> bool:
        """True only if the comparison on all rows is all but sure to agree."""
        solution, pieces = scores.solution, self.pieces or ()
        if self.n_draws < _MIN_DRAWS or loses_digits(solution):
            return False
        raw = np.asarray(
            sum(map_threads(lambda piece: piece.meat(solution, self.compiled), pieces))
        )
        root = square_root(solution.root.T @ raw[:-1, :-1] @ solution.root)
        limit = TOLERANCE - 2 * np.sqrt(2 / min(self.n_draws, _AMPLE_DRAWS))
        largest = np.abs(term_gaps(scores, solution.root @ root)).max()
        return bool(largest < limit and largest_other_gap(scores, root) < limit)

    def shows_many_rows(self, scores: Scores, fewest: float) -> bool:
        """Whether every term is all but sure to rest on that many rows."""
        leverage = Leverage.of(scores.solution) if self.n_draws >= _MIN_DRAWS else None
        if leverage is None or not leverage.is_inverse:
            return False
        moments = np.asarray(
            sum(map_threads(lambda piece: piece.moments(leverage), self.pieces or ()))
        )
        kept = scores.solution.kept
        whole = leverage.matrix.diagonal()[kept]
        (totals, squares, errors) = moments[:3, kept] / [whole, whole**2, whole**2]
        # A row of great leverage that was not drawn leaves the shares short of their known sum.
        is_whole = np.abs(totals - 1) < np.clip(4 * np.sqrt(errors), *_SHORTFALL)
        is_light = effective_count(*moments[3:, scores.deciding_terms]).min() > AMPLE_SCORE_DF
        return bool(is_whole.all() and is_light and squares.max() * _ROWS_MARGIN * fewest < 1)


def can_sample(variables: Variables) -> bool:
    """A sample would hold too few rows of so many columns, or of each of so many levels."""
    levels = max((term.stop - term.start for term in variables.terms if term.categories), default=0)
    return len(variables.labels) * _MIN_DRAWS <= _MAX_CELLS and levels <= _MAX_LEVELS


def can_sample_with_gram(variables: Variables) -> bool:
    """Wider, a pass of its own costs little beside the Gram matrix."""
    return can_sample(variables) and len(variables.labels) <= MAX_KERNEL_COLUMNS


def sample_noise(scores: Scores) -> NoiseSample:
    """A pass that draws by the fit's own residuals, unless a sample could not tell."""
    solution = scores.solution
    is_few = scores.n_rows < MIN_SAMPLED_ROWS
    if is_few or scores.n_absorbed or not can_sample(scores.rows.variables):
        return NoiseSample(None)
    summarise = partial(_sample_by_fit, solution, solution.residual_norm**2 / scores.n_rows)
    return scores.rows.reduce(summarise, NoiseSample.merge, "Checking the noise")


def _sample_by_fit(solution: Solution, variance: float, block: Block) -> NoiseSample:
    draws = _draws(block, solution.coefficients, variance * block.count() / block.X.n_rows)
    draws.take(block.X, solution.shift, block.y, block.total_weights)
    return _sample(block, draws)


def gram_and_sample(block: Block) -> tuple[Gram, NoiseSample]:
    """The block's Gram matrix, and in the same read draws by the residuals of a small pilot fit."""
    shift, width = typical_row(block), block.X.n_columns + 1
    n_pilot = 128 + 3 * width
    if block.X.n_rows <= 2 * n_pilot:  # Then take every row.
        draws = Draws(np.append(np.zeros(width), 1.0), 1.0, 0.0, block.X.n_rows)
    else:
        picks = np.arange(n_pilot) * block.X.n_rows // n_pilot
        pilot = Block(block.X.select(picks), block.y[picks], _at(block.total_weights, picks))
        coefficients, squares = _rough_fit(pilot, shift, is_worth_a_kernel(block.X))
        draws = _draws(block, coefficients, squares * n_pilot / (n_pilot - width) ** 2)
    return block_gram(block, shift=shift, draws=draws), _sample(block, draws)


def _rough_fit(pilot: Block, shift: Array, compiled: bool) -> tuple[Array, float]:
    """The coefficients and the residual sum of squares. A pilot needs few digits."""
    products = gram_products(pilot.X, shift, pilot.y, pilot.weights, compiled=compiled)
    if not np.isfinite(products).all():
        return np.zeros(len(shift)), 0.0
    norms = np.sqrt(products.diagonal()[:-1])
    norms[norms == 0] = 1.0
    scaled = products[:-1, :-1] / norms / norms[:, None] + _RIDGE * np.eye(len(norms))
    coefficients = np.linalg.solve(scaled, products[:-1, -1] / norms) / norms
    return coefficients, products[-1, -1] - coefficients @ products[:-1, -1]


def _draws(block: Block, coefficients: Array, variance: float) -> Draws:
    n_rows = block.X.n_rows
    rate = 1 / min(max((block.start + n_rows) / _ROWS_PER_STEP, _SPACING[0]), _SPACING[1])
    base, scale = rate, 0.0
    if variance > 1e-290:
        base, scale = rate * _UNIFORM_SHARE, rate * (1 - _UNIFORM_SHARE) / variance
    return Draws(
        np.append(-coefficients, 1.0), base, scale, int(_BUFFER_FACTOR * rate * n_rows) + 8
    )


def _sample(block: Block, draws: Draws) -> NoiseSample:
    if draws.count > len(draws.marks) or not draws.rows.shape[1]:
        return NoiseSample(None)
    positions, chances = draws.marks[: draws.count].T
    weights, frequencies = (
        np.ones(draws.count) if given is None else given[positions.astype(np.intp)]
        for given in (block.weights, block.frequencies)
    )
    # A view would keep alive all the unused room.
    rows = draws.rows[: draws.count, : block.X.n_columns + 2].copy()
    drawn = _Drawn(rows, weights, frequencies, chances)
    return NoiseSample((drawn,), is_worth_a_kernel(block.X))


def _at(values: Array | None, positions: Array) -> Array | None:
    return None if values is None else values[positions]
