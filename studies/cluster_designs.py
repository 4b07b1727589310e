"""Simulated designs for the clustering study and tests.

A design is its name, its true number of groups, and a function from a generator to rows.
"""

from functools import partial

import numpy as np

from oblong.simulate import clustered_rows


def groups(n, p, k=1, d=0.0, noise="normal", balanced=True):
    name = f"{n:,} × {p}, {k} group{'s' * (k > 1)}" + (f" at {d:g}" if k > 1 else "")
    name += ("" if noise == "normal" else f", {noise}") + ("" if balanced else ", unbalanced")
    options = {"n_clusters": k, "distance": d, "noise": noise, "balanced": balanced}
    return name, k, lambda rng: clustered_rows(n, p, **options, random_state=rng).X


def shelf(n, p, rng):
    """A peak at the edge of a flat background: one end of an edge is high, the other just flat."""
    X = rng.random((n, p))
    X[: n // 3] *= 0.25
    return rng.permutation(X)


def turned_shelf(n, p, rng):
    """A shelf 30 noise deviations long, in a random direction."""
    X = np.column_stack([30 * shelf(n, 1, rng), rng.normal(size=(n, p - 1))])
    return X @ np.linalg.qr(rng.normal(size=(p, p)))[0]


def shelf_and_group(rng):
    return np.vstack([shelf(300, 1, rng), rng.normal(2, 0.1, (100, 1))])


def arc(n, turns, noise, rng):
    angles = rng.uniform(0, 2 * np.pi * turns, n)
    return np.column_stack([np.cos(angles), np.sin(angles)]) + noise * rng.normal(size=(n, 2))


def disc(rng):
    return np.sqrt(rng.random((1000, 1))) * arc(1000, 1, 0, rng)


def parabola(rng):
    x = rng.uniform(-1, 1, 600)
    return np.column_stack([x, x * x + 0.05 * rng.normal(size=600)])


def s_curve(rng):
    turn = rng.uniform(-1.5 * np.pi, 1.5 * np.pi, 800)
    curve = np.column_stack([np.sin(turn), np.sign(turn) * (np.cos(turn) - 1)])
    return curve + 0.08 * rng.normal(size=(800, 2))


def moons(rng):
    return np.vstack([arc(300, 0.5, 0.06, rng), [1, 0.5] - arc(300, 0.5, 0.06, rng)])


def two_bars(rng):
    return rng.random((1000, 2)) * [12, 1] + rng.integers(2, size=(1000, 1)) * [0, 2]


def long_groups(k, rng):
    """Normal groups 20 times as long as they are wide, 6 widths apart, lying across the columns."""
    X = rng.normal(size=(150 * k, 2)) * [20, 1] + np.arange(150 * k)[:, None] % k * [0, 6]
    return X @ [[0.8, 0.6], [-0.6, 0.8]]


def beside(draw, n_columns, spread, rng):
    X = draw(rng)
    return np.column_stack([X, spread * rng.normal(size=(len(X), n_columns))])


def grid(side, rows_each, distance, rng):
    centres = distance * np.indices((side, side)).reshape(2, -1).T
    return np.repeat(centres, rows_each, axis=0) + rng.normal(size=(side * side * rows_each, 2))


def preferred_ages(n, share, step, rng):
    ages = rng.normal(45, 13, (n, 1)).round()
    return np.where(rng.random((n, 1)) < share, step * (ages / step).round(), ages)


def mean_imputed(share, draw, rng):
    X = draw(rng)
    gaps = rng.random(X.shape) < share
    return np.where(gaps, X.mean(axis=0, where=~gaps), X)


def ratings(rng):
    return np.clip(rng.normal(3.2, 1, (2000, 2)).round(), 1, 5)


def skewed(n, p, rng):
    return rng.lognormal(size=(n, p))


def copied(draw, fewest, most, rng):
    X = draw(rng)
    return rng.permutation(np.repeat(X, rng.integers(fewest, most + 1, len(X)), axis=0))


def one_hot(shares, n_normal, rng):
    levels = np.eye(len(shares))[rng.choice(len(shares), 600, p=shares)]
    X = np.column_stack([levels, rng.normal(size=(600, n_normal))])
    return (X - X.mean(axis=0)) / X.std(axis=0)


def with_total(rng):
    parts = rng.normal(50, 10, (500, 3))
    return np.column_stack([parts, parts.sum(axis=1)]).round(1)


def with_gaps(share, draw, rng):
    X = draw(rng)
    return np.where(rng.random(X.shape) < share, np.nan, X)


def normal(n, p, rng):
    return rng.normal(size=(n, p))


def uniform(n, p, rng):
    return rng.random((n, p))


SHELVES = [
    (f"peak on a shelf, {n:,} × {p}", 1, partial(shelf, n, p))
    for n, p in [(300, 1), (1000, 1), (1000, 2)]
]
SHELVES.append(
    (
        "peak on a shelf and 2 noise columns, 400 × 3",
        1,
        partial(beside, partial(shelf, 400, 1), 2, 1),
    )
)
SHELVES.append(("the same, 300 × 1, beside a second group", 2, shelf_and_group))
SHAPES = [
    ("peak on a shelf, turned, 500 × 30", 1, partial(turned_shelf, 500, 30)),
    ("uniform, 60 × 1", 1, partial(uniform, 60, 1)),
    ("uniform, 300 × 1", 1, partial(uniform, 300, 1)),
    ("uniform, 20,000 × 1", 1, partial(uniform, 20_000, 1)),
    ("uniform square, 1,000 × 2", 1, partial(uniform, 1000, 2)),
    ("uniform cube, 200 × 5", 1, partial(uniform, 200, 5)),
    ("uniform disc, 1,000 × 2", 1, disc),
    ("uniform 10 : 1 bar, 600 × 5", 1, lambda rng: rng.random((600, 5)) * [10, 1, 1, 1, 1]),
    ("normal 10 : 1, 600 × 2", 1, lambda rng: rng.normal(size=(600, 2)) * [10, 1]),
    ("exponential, 600 × 1", 1, lambda rng: rng.exponential(size=(600, 1))),
    ("lognormal, 2,000 × 3", 1, partial(skewed, 2000, 3)),
    ("Cauchy, 2,000 × 2", 1, lambda rng: rng.standard_cauchy((2000, 2))),
    ("uniform, 8 × 1", 1, partial(uniform, 8, 1)),
    ("normal, 12 × 2", 1, partial(normal, 12, 2)),
    ("normal, 12 × 500", 1, partial(normal, 12, 500)),
    ("normal, 60 × 1,000", 1, partial(normal, 60, 1000)),
    ("two parallel bars, 1,000 × 2", 2, two_bars),
    groups(900, 1, 3, 6, "uniform"),
]
CURVES = [
    ("semicircle, 100 × 2", 1, partial(arc, 100, 0.5, 0.05)),
    ("semicircle, 500 × 2", 1, partial(arc, 500, 0.5, 0.05)),
    ("thick semicircle, 600 × 2", 1, partial(arc, 600, 0.5, 0.2)),
    ("semicircle and 3 noise columns", 1, partial(beside, partial(arc, 500, 0.5, 0.05), 3, 0.05)),
    ("ring, 1,000 × 2", 1, partial(arc, 1000, 1, 0.1)),
    ("S curve, 800 × 2", 1, s_curve),
    ("parabola, 600 × 2", 1, parabola),
]
RECORDING = [
    ("rounded normal, 2,000 × 2", 1, lambda rng: rng.normal(size=(2000, 2)).round()),
    ("two dice, 1,000 × 2", 1, lambda rng: rng.integers(6, size=(1000, 2))),
    ("log counts, 2,000 × 2", 1, lambda rng: np.log1p(rng.poisson(2, (2000, 2)))),
    ("ratings with imputed means, 2,000 × 2", 1, partial(mean_imputed, 0.05, ratings)),
    ("500 ages, 30% rounded to fives", 1, partial(preferred_ages, 500, 0.3, 5)),
    ("3,000 ages, 30% rounded to fives", 1, partial(preferred_ages, 3000, 0.3, 5)),
    ("2,000 ages, 70% rounded to tens", 1, partial(preferred_ages, 2000, 0.7, 10)),
    (
        "lognormal with 20% means, 1,000 × 1",
        1,
        partial(mean_imputed, 0.2, partial(skewed, 1000, 1)),
    ),
    (
        "lognormal with 20% means, 1,000 × 4",
        1,
        partial(mean_imputed, 0.2, partial(skewed, 1000, 4)),
    ),
    ("normal with a ceiling, 2,000 × 1", 1, lambda rng: np.minimum(normal(2000, 1, rng), 1)),
    ("200 × 2, each row 5 times", 1, partial(copied, partial(normal, 200, 2), 5, 5)),
    ("200 × 1, each row 1 to 8 times", 1, partial(copied, partial(normal, 200, 1), 1, 8)),
    (
        "200 × 2 rounded, each row 1 to 8 times",
        1,
        partial(copied, lambda rng: rng.normal(0, 3, (200, 2)).round(), 1, 8),
    ),
    ("standardised one-hot, 3 levels", 1, partial(one_hot, [1 / 3] * 3, 0)),
    (
        "the same, 5 uneven levels, 3 normal columns",
        1,
        partial(one_hot, [0.4, 0.3, 0.15, 0.1, 0.05], 3),
    ),
    ("three parts and their total, rounded", 1, with_total),
    ("lognormal with 20% gaps, 1,000 × 2", 1, partial(with_gaps, 0.2, partial(skewed, 1000, 2))),
    ("uniform with 15% gaps, 400 × 4", 1, partial(with_gaps, 0.15, partial(uniform, 400, 4))),
    ("3 groups at 10 with 10% gaps, 400 × 6", 3, partial(with_gaps, 0.1, groups(400, 6, 3, 10)[2])),
]
HIDDEN = [
    (
        "3 groups at 6, 2 noise columns of spread 100",
        3,
        partial(beside, groups(300, 2, 3, 6)[2], 2, 100),
    ),
    (
        "2 groups at 6, 10 noise columns of spread 10",
        2,
        partial(beside, groups(300, 1, 2, 6)[2], 10, 10),
    ),
    ("2 long parallel groups", 2, partial(long_groups, 2)),
    ("3 long parallel groups", 3, partial(long_groups, 3)),
    ("2 interlocking crescents", 2, moons),
    groups(10, 500, 2, 20),
    groups(16, 500, 2, 20),
]
TINY = [groups(6, 500, 2, 20), groups(8, 500, 2, 20), groups(8, 500, 2, 30), groups(16, 500, 2, 12)]
MANY = [
    ("7 × 7 grid, 40 rows each, at 8", 49, partial(grid, 7, 40, 8)),
    ("7 × 7 grid, 20 rows each, at 6", 49, partial(grid, 7, 20, 6)),
    ("12 × 12 grid, 30 rows each, at 8", 144, partial(grid, 12, 30, 8)),
    groups(1500, 40, 30, 10),
    groups(600, 40, 30, 12),
]


def counts_table(n, p, level, rng, n_types=1):
    """Negative binomial counts. Genes differ in abundance, and rows in sequencing depth.

    Each type raises 5% of the genes fourfold. Row i is of type i mod ``n_types``.
    """
    means = rng.lognormal(level, 2, p) * np.where(rng.random((n_types, p)) < 0.05, 4, 1)
    depths = rng.lognormal(0, 0.3, (n, 1))
    return rng.poisson(rng.gamma(5, 0.2, (n, p)) * means[np.arange(n) % n_types] * depths)


def logged(total, draw, rng):
    counts = draw(rng)
    return np.log2(1 + counts / counts.sum(axis=1, keepdims=True) * total)


def non_detects(n, p, n_factors, rng):
    """Log intensities with common factors. The lowest 5 to 60% of each column is written as 0."""
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, n_factors)) @ normal(n_factors, p, rng) / 2
    is_low = X.argsort(axis=0).argsort(axis=0) < n * rng.uniform(0.05, 0.6, p)
    return np.where(is_low, 0, X + rng.normal(20, 2, p))


def exam_items(n, p, rng):
    """Right or wrong answers that follow one ability."""
    return 1.0 * (rng.normal(size=(n, 1)) + rng.logistic(size=(n, p)) > rng.normal(size=p))


def absent_assay(draw, rng):
    """A third of the rows lack the last 40% of the columns."""
    X = draw(rng)
    X[::3, int(0.6 * X.shape[1]) :] = np.nan
    return X


def few_markers(n, p, n_markers, shift, rng):
    X = normal(n, p, rng)
    X[::2, :n_markers] += shift
    return X


BULK, CELLS = partial(counts_table, 200, 2000, 3), partial(counts_table, 600, 1000, -2)
EXPRESSION = [
    ("bulk counts, 200 × 2,000", 1, BULK),
    ("the same, log counts per million", 1, partial(logged, 1e6, BULK)),
    ("single-cell counts, 600 × 1,000", 1, CELLS),
    ("the same, log counts per 10,000", 1, partial(logged, 1e4, CELLS)),
    ("log counts, 2,000 × 100", 1, partial(logged, 1e4, partial(counts_table, 2000, 100, -1))),
    ("log counts, 1,000 × 30", 1, partial(logged, 1e4, partial(counts_table, 1000, 30, 0))),
    ("non-detects, 150 × 300", 1, partial(non_detects, 150, 300, 0)),
    ("non-detects with 3 factors, 500 × 60", 1, partial(non_detects, 500, 60, 3)),
    ("non-detects with 3 factors, 1,000 × 30", 1, partial(non_detects, 1000, 30, 3)),
    ("an absent assay, 200 × 500", 1, partial(absent_assay, partial(non_detects, 200, 500, 3))),
    ("test items, 3,000 × 50", 1, partial(exam_items, 3000, 50)),
]
SUBTYPES = [
    ("4 types, bulk, logged", 4, partial(logged, 1e6, partial(BULK, n_types=4))),
    ("4 types, single-cell, logged", 4, partial(logged, 1e4, partial(CELLS, n_types=4))),
    ("2 groups in 5 of 200 columns", 2, partial(few_markers, 300, 200, 5, 4)),
    ("2 groups in 3 of 60 columns", 2, partial(few_markers, 300, 60, 3, 5)),
    groups(1440, 50, 36, 12),
]
