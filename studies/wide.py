"""How well model averaging predicts, and how well its intervals cover.

Run ``python -m studies.wide [SECTION ...]``; it prints one Markdown table per section.
"""

import zlib

import numpy as np
from scipy.special import expit
from sklearn.linear_model import enet_path

from oblong import MissingResponseScreen, ModelAveragingRegressor
from oblong.core.folds import split_folds
from oblong.linear.penalized import ScaledColumns, alpha_max, penalized_path
from oblong.simulate.wide import WIDE_DESIGNS, missing_responses
from oblong.wide.candidates import TrainingRows
from oblong.wide.sample import without_rows
from studies.runner import PUBLIC_DATA, run

EYE_DATA = PUBLIC_DATA / "eyedata.csv"
BASELINES = ["lasso", "elastic net", "SCAD", "ridge"]


def seeds(seed, label, runs):
    first = zlib.crc32(f"{seed} {label}".encode())
    return range(first, first + runs)


def simulated(design, seed):
    """A sample, fresh rows, and their noise-free responses."""
    data = missing_responses(design=design, random_state=seed)
    fresh = missing_responses(design=design, n_samples=1000, random_state=seed + 2**32)
    return data.X, data.y, fresh.X, fresh.signal


def rat_eye(table, seed):
    """Hold out a quarter, and hide responses by the column that is most correlated with them."""
    rng = np.random.default_rng(seed)
    y, X = table[:, 0], table[:, 1:]
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    covariances = (y - y.mean()) @ Z
    driver = np.abs(covariances).argmax()
    hidden = rng.random(len(y)) >= expit(1 + Z[:, driver] * np.sign(covariances[driver]))
    test, training = np.split(rng.permutation(len(y)), [len(y) // 4])
    return X[training], np.where(hidden, np.nan, y)[training], X[test], y[test]


def baseline_paths(X, y, weights, top, new):
    """Each baseline's predictions of the rows ``new``, one column per penalty."""
    rows, columns = TrainingRows.of(X, y, weights), np.arange(X.shape[1])
    design, grid, root = rows.design, np.geomspace(1, 0.01, 20), np.sqrt(len(y))
    rooted, target = root * rows.rooted_columns(columns).T, root * rows.target
    options = {"l1_ratio": 0.5, "alphas": 2 * top * grid, "precompute": False, "tol": 1e-3}
    slopes = enet_path(rooted, target, **options)[1]
    ridges = np.geomspace(100, 0.001, 16) * len(columns) / len(y)
    lasso = penalized_path(design, y, top * grid)
    scad = penalized_path(design, y, top * np.geomspace(1, 0.05, 20), penalty="scad")
    return [
        new @ lasso.coefs.T + lasso.intercepts,
        design.scaling.apply(new) @ slopes + design.weights @ y,
        new @ scad.coefs.T + scad.intercepts,
        rows.ridge("", columns, ridges).predictor(new),
    ]


def baseline_predictions(X, y, weights, new):
    """The four baselines under one weighting, tuned on the folds that the default uses."""
    top = alpha_max(ScaledColumns.of(X, weights), y)
    losses = [0.0] * len(BASELINES)
    for _, rows in split_folds(len(y), 10, np.random.default_rng(0)):
        paths = baseline_paths(X, y, without_rows(weights, rows), top, X[rows])
        for k, path in enumerate(paths):
            losses[k] = losses[k] + weights[rows] @ (path - y[rows, None]) ** 2
    paths = baseline_paths(X, y, weights, top, new)
    return [path[:, loss.argmin()] for path, loss in zip(paths, losses, strict=True)]


def errors(X, y, new, truth):
    """Errors of the eight baselines, the paper's two fits and the default; then the criterion."""
    default = ModelAveragingRegressor().fit(X, y)
    box, simplex = (
        ModelAveragingRegressor(method="jackknife", constraint=constraint).fit(X, y)
        for constraint in ["box", "simplex"]
    )
    observed = ~np.isnan(y)
    X, y, weights = np.asfortranarray(X[observed]), y[observed], 1 / default.propensity_[observed]
    plain = baseline_predictions(X, y, np.ones(len(y)), new)
    weighted = baseline_predictions(X, y, weights, new) if np.ptp(weights) > 1e-9 else plain
    predictions = [*plain, *weighted, *(fit.predict(new) for fit in [box, simplex, default])]
    return [*(np.mean((p - truth) ** 2) for p in predictions), box.result_.criterion]


def comparison(name, samples, noise, offset=0.0):
    results = np.array([errors(*sample) for sample in samples])
    table, criterion = results[:, :-1] + offset, results[:, -1].mean()
    means = table.mean(axis=0)
    best = means[:8].argmin()
    ratios = means / means[best]
    spread = (table[:, 10] - ratios[10] * table[:, best]).std(ddof=1) / means[best]
    return {
        "design": name,
        "best baseline": BASELINES[best % 4] + (", weighted" if best >= 4 else ""),
        "its error": float(f"{means[best]:.3g}"),
        **dict(zip(BASELINES, ratios[:4].round(2), strict=True)),
        "paper, box": ratios[8].round(2),
        "paper, simplex": ratios[9].round(2),
        "default": ratios[10].round(3),
        "s.e.": (spread / np.sqrt(len(table))).round(2),
        "criterion / error": round(criterion / (means[8] - offset + noise**2), 2),
    }


def prediction(seed, runs=40):
    rows = []
    for design, (_, _, _, noise, _) in WIDE_DESIGNS.items():
        samples = (simulated(design, s) for s in seeds(seed, design, runs))
        rows.append(comparison(design, samples, noise, offset=float(design == "null")))
    if EYE_DATA.is_file():
        table = np.loadtxt(EYE_DATA, delimiter=",", skiprows=1)
        rows.append(comparison("rat eye", (rat_eye(table, s) for s in seeds(seed, "eye", runs)), 0))
    overall = dict.fromkeys(rows[0]) | {"design": "geometric mean"}
    for key in [*BASELINES, "paper, box", "paper, simplex", "default"]:
        overall[key] = np.exp(np.mean(np.log([row[key] for row in rows]))).round(3)
    return [*rows, overall]


def covered(limits, values):
    return np.mean((limits[:, 0] <= values) & (values <= limits[:, 1]))


def coverages(design, seed):
    data = missing_responses(design=design, random_state=seed)
    fresh = missing_responses(design=design, n_samples=100, random_state=seed + 2**32)
    hidden = np.isnan(data.y)
    seen = data.y[~hidden]
    default, paper = (
        ModelAveragingRegressor(method=method).fit(data.X, data.y)
        for method in ["crossfit", "jackknife"]
    )
    mean, paper_mean = default.population_mean(), paper.population_mean()
    gaps = default.predict_interval(data.X[hidden], 0.9, kind="missing")
    new = default.predict_interval(fresh.X, 0.9)
    paper_gaps = paper.predict_interval(data.X[hidden], 0.9, kind="missing")
    return {
        "mean: complete cases": abs(seen.mean()) < 1.96 * seen.std(ddof=1) / np.sqrt(len(seen)),
        "mean: default": mean.conf_low < 0 < mean.conf_high,
        "mean: jackknife": paper_mean.conf_low < 0 < paper_mean.conf_high,
        "missing y": covered(gaps, data.y_complete[hidden]),
        "missing y: infinite": np.isinf(gaps).mean(),
        "missing y: jackknife": covered(paper_gaps, data.y_complete[hidden]),
        "new y": covered(new, fresh.y_complete),
        "new y: infinite": np.isinf(new).mean(),
    }


def coverage(seed, runs=200):
    for design in ["sparse", "misspec", "small", "dense", "harsh"]:
        results = [coverages(design, s) for s in seeds(seed, f"coverage {design}", runs)]
        shares = {key: round(100 * np.mean([r[key] for r in results]), 1) for key in results[0]}
        yield {"design": design} | shares


def screening(seed, runs=100):
    for design in ["sparse", "harsh"]:
        found = []
        for s in seeds(seed, f"screening {design}", runs):
            data = missing_responses(design=design, random_state=s)
            seen = ~np.isnan(data.y)
            imputed = MissingResponseScreen().fit(data.X, data.y).get_support()
            plain = MissingResponseScreen(n_features=imputed.sum()).fit(data.X[seen], data.y[seen])
            found.append([imputed[:50:10].mean(), plain.get_support()[:50:10].mean()])
        imputed, complete = np.mean(found, axis=0).round(2)
        yield {"design": design, "imputed": imputed, "complete cases": complete}


if __name__ == "__main__":
    run(__doc__, [prediction, coverage, screening], seed=2021)
