"""Finding the squares, products, steps and bends that straight lines leave unexplained.

Every column is tried as a square, and in products with the leading columns. The few that look
likeliest are then tried in every shape, by forward selection. A bend is the hinge max(x - t, 0) of
Friedman's MARS (1991). With r the residuals, a trial term u scores (Σ uᵢrᵢ)² / Σ uᵢ²rᵢ², and the
largest of N such chi-squares is about 2 log N on noise. The counts below only bound the work; the
sections `curves` and `screening` of studies/wide.py measure the search as a whole.
"""

from dataclasses import dataclass

import numpy as np

from oblong.core.losses import Loss
from oblong.core.records import Array
from oblong.penalized.held_out import cluster_totals
from oblong.wide.candidates import TrainingRows, fit_few, working_response
from oblong.wide.columns import column_chunks
from oblong.wide.kernels import BEND, LINE, ONE, STEP
from oblong.wide.screening import leading_columns
from oblong.wide.shapes import Shapes, with_shapes

# The trials are several hundred columns, so longer tables are searched on this many of their rows.
_MOST_ROWS = 40_000
_MOST_LINES = 24
_LEADING, _NOMINEES = 8, 4
_KNOTS = np.array([0.08, 0.2, 0.4, 0.6, 0.8, 0.92])
_NEARBY = np.linspace(-0.1, 0.1, 21)
_ROUNDS, _STEPS_PER_ROUND, _ROWS_PER_SHAPE = 3, 8, 10
# Chi-squares. A shape is clear at twice the log of the number tried, plus a margin that noise
# passes a few times in a hundred. Once one is, others are worth a candidate's attention sooner.
_CLEAR_MARGIN = 4.0
_WORTH_TRYING = 8.0


@dataclass(frozen=True)
class ShapeSearch:
    """Shapes, each with its chi-square, and the plain ``columns`` that were fitted beside them."""

    columns: Array
    shapes: Shapes
    statistics: Array


def find_shapes(
    Z: Array,
    y: Array,
    weights: Array,
    loss: Loss,
    free: Array,
    clusters: Array | None,
    *,
    gated: bool,
) -> ShapeSearch:
    """Search the standardised columns Z. ``gated`` gives none unless one is clear."""
    if len(Z) > _MOST_ROWS:
        rows = np.flatnonzero(weights)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS), dtype=np.intp)]
        Z, y, weights = Z.T.take(rows, axis=1).T, y[rows], weights[rows]
        clusters = None if clusters is None else clusters[rows]
    n_rows, width = int(np.count_nonzero(weights)), Z.shape[1]
    share = y[weights > 0].mean()
    n_informative = n_rows if loss.is_quadratic else 2 * n_rows * min(share, 1 - share)
    most = int(n_informative // _ROWS_PER_SHAPE)
    training = TrainingRows.of(Z, y, weights, free)
    chosen = training.forward_selection(min(_MOST_LINES, most), 2 * np.log(width) / n_rows)[0]
    lines, shapes, statistics = np.append(chosen, free), Shapes.lone(LINE, free[:0]), np.empty(0)
    if not most:
        return ShapeSearch(lines, shapes, statistics)

    def linearised(shapes: Shapes) -> tuple[Array, Array, Array]:
        known = with_shapes(Z, lines, shapes)
        predictor = fit_few(known, y, weights, loss).predictor(known)[:, 0]
        return predictor, *working_response(y, weights, predictor, loss)

    predictor, working, working_weights = linearised(shapes)
    residuals = working_weights * (working - predictor)
    nominees, pairs, n_tried = _nominate(Z, residuals, lines[:_LEADING])
    pool = np.union1d(lines[:_LEADING], nominees)
    firsts, seconds = (pool[side] for side in np.triu_indices(len(pool)))
    pairs = np.vstack([np.column_stack([firsts, seconds]), pairs])
    ordered = np.sort(Z.T[pool][:, weights > 0])
    products = Shapes.lone(LINE, pairs[:, 0]).times(Shapes.lone(LINE, pairs[:, 1]))
    usual = Shapes.stacked([products, _knotted(pool, ordered, np.tile(_KNOTS, (len(pool), 1)))])
    # Columns that were picked for their likeness to the residual must pass a higher bar.
    leading, lines = lines[:_LEADING], np.union1d(lines, pairs)
    for _ in range(_ROUNDS):
        trials = Shapes.stacked([usual, *_refinements(shapes, pool, ordered)])
        table = with_shapes(Z, lines, Shapes.stacked([shapes, trials]))
        n_known = len(lines) + len(shapes)
        training = TrainingRows.of(table, working, working_weights, np.arange(n_known))
        n_steps = min(_STEPS_PER_ROUND, most - len(shapes))
        picks, directions = training.forward_selection(n_steps, _WORTH_TRYING / 2 / n_rows)
        found = trials.select(picks - n_known)
        # A likelihood states its own variance, which residuals misjudge near separation.
        stated = 0.0 if loss.is_quadratic else weights.sum() / working_weights.sum() / n_rows
        chi_squares = _chi_squares(directions, training.target, n_rows - n_known, stated, clusters)
        is_usual = np.isin(found.columns, leading).all(axis=1)
        clear = chi_squares > 2 * np.log(np.where(is_usual, len(trials), n_tried)) + _CLEAR_MARGIN
        kept = np.flatnonzero(clear | (is_usual & (chi_squares > _WORTH_TRYING)))
        if not len(kept) or (gated and not len(shapes) and not clear.any()):
            break
        shapes = Shapes.stacked([shapes, found.select(kept)])
        statistics = np.append(statistics, chi_squares[kept])
        _, working, working_weights = linearised(shapes)
    return ShapeSearch(np.union1d(np.append(chosen, free), shapes.columns), shapes, statistics)


def _nominate(Z: Array, residuals: Array, leading: Array) -> tuple[Array, Array, int]:
    """The columns whose squares, and the pairs whose products, move most with the residuals.

    Each score is divided by its own spread, so that a few extreme rows cannot make it large.
    Also returns how many were tried.
    """
    n_rows, width = Z.shape
    # Scores only draw up a shortlist, so single precision serves, at twice the speed.
    residuals = (residuals / (np.abs(residuals).max() or 1.0)).astype(np.float32)
    squares, chunks = np.square(residuals), column_chunks(n_rows, width)
    scores, spreading = np.empty((2, width))
    for chunk in chunks:
        squared = np.square(Z.T[chunk], dtype=np.float32) - 1
        sums, spreading[chunk] = squared @ residuals, squared @ squares
        scores[chunk] = _ratios(sums, np.square(squared, out=squared) @ squares)
    # A column that matters only in a product still widens the residuals at its extremes.
    widening = leading_columns(spreading - spreading.min(), np.clip(n_rows // 8, 24, 256))
    firsts = np.union1d(leading, widening)
    partners, pair_scores = Z.T[firsts].astype(np.float32), np.empty((len(firsts), width))
    partners *= residuals
    squared_partners = np.square(partners)
    for chunk in chunks:
        part = Z[:, chunk].astype(np.float32)
        sums = partners @ part
        pair_scores[:, chunk] = _ratios(sums, squared_partners @ np.square(part, out=part))
    pair_scores[np.arange(len(firsts)), firsts] = 0.0
    best = leading_columns(pair_scores.max(axis=1), 2 * _NOMINEES)
    pairs = np.column_stack([firsts[best], pair_scores[best].argmax(axis=1)])
    return leading_columns(scores, _NOMINEES), pairs, pair_scores.size + 16 * width


def _ratios(sums: Array, spreads: Array) -> Array:
    return np.square(sums) / (spreads + 1e-30)


def _knotted(columns: Array, ordered: Array, shares: Array) -> Shapes:
    """Steps and bends at some quantiles of each column, midway between two of its values."""
    places, knots = [], []
    for column, values, own in zip(columns, ordered, shares, strict=True):
        gaps = np.flatnonzero(np.diff(values) > 1e-9)
        if len(gaps) > 1:  # With two values, a column is its own step.
            wanted = own[(own > 0.02) & (own < 0.98)] * len(values) - 1
            nearest = np.interp(wanted, gaps, np.arange(len(gaps))).round().astype(np.intp)
            below = gaps[np.unique(nearest)]
            knots += ((values[below] + values[below + 1]) / 2).tolist()
            places += [column] * len(below)
    at = np.array(places, dtype=np.int64), np.array(knots)
    return Shapes.stacked([Shapes.lone(STEP, *at), Shapes.lone(BEND, *at)])


def _refinements(shapes: Shapes, pool: Array, ordered: Array) -> list[Shapes]:
    """For each step and bend so far: knots nearby, and its products with the lines and the rest."""
    lone = shapes.select(np.flatnonzero(shapes.forms[:, 1] == ONE))
    if not len(lone):
        return []
    own = ordered[pool.searchsorted(lone.columns[:, 0])]
    shares = (own < lone.knots[:, :1]).mean(axis=1, keepdims=True)
    partners = Shapes.stacked([Shapes.lone(LINE, pool), lone])
    first, second = np.indices((len(lone), len(partners))).reshape(2, -1)
    products = lone.select(first).times(partners.select(second))
    crossed = products.select(np.flatnonzero(products.columns[:, 0] != products.columns[:, 1]))
    return [_knotted(lone.columns[:, 0], own, shares + _NEARBY), crossed]


def _chi_squares(
    directions: Array, target: Array, df: int, stated_variance: float, clusters: Array | None
) -> Array:
    """For each step in turn, with the larger of a plain and a robust variance."""
    slopes = directions @ target
    residuals = target - np.cumsum(slopes[:, None] * directions, axis=0)
    dfs = np.maximum(df - 1 - np.arange(len(slopes)), 1)
    plain = stated_variance or np.square(residuals).sum(axis=1) / dfs
    scores = directions * residuals / np.maximum(1 - np.square(directions), 1e-3)
    robust = np.array([np.square(cluster_totals(row, clusters)).sum() for row in scores])
    # As a likelihood ratio, whose tail is near the chi-square's even with few rows.
    return dfs * np.log1p(np.square(slopes) / (np.maximum(robust, plain) + 1e-100) / dfs)
