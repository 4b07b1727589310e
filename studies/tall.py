"""The error of data averaging and its rivals beside the paper's, and the coverage of intervals."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from oblong import DataAveragingRegressor, LeastSquares, SketchedRegressor
from oblong.simulate import tall_regression
from oblong.simulate.tall import TALL_DESIGNS
from studies.runner import PUBLIC_DATA, show

N_ROWS = 80_000
METHODS = ["averaging", "vanilla", "uniform", "srht", "leverage", "iboss", "exact"]
# Table A.1 of the supplement to Wang, Ouyang, Yu and Xu (2023), in the order of METHODS.
PUBLISHED = {
    ("uniform", 50): [176.8, 16358, 490.6, 490.8, 489, 498.2, 9.424],
    ("normal", 50): [7.15, 1077, 33.64, 33.32, 33.53, 25.28, 0.626],
    ("lognormal", 50): [4.816, 806.8, 23.34, 27.23, 36.33, 11.87, 0.5922],
    ("t3", 50): [1.967, 349.7, 11.99, 11.66, 11.68, 2.288, 0.2229],
    ("correlated", 50): [19.53, 2013, 64.5, 63.5, 65.4, 55.54, 1.256],
    ("mixture", 50): [20.2, 2001, 64.33, 63.28, 62.55, 56.14, 1.275],
    ("uniform", 100): [666.3, 15134, 2165, 2176, 2079, 2125, 18.19],
    ("normal", 100): [22.49, 1011, 145.9, 146.3, 145.5, 121.7, 1.283],
    ("lognormal", 100): [10.66, 727.3, 131.2, 105, 177.9, 55.11, 0.9293],
    ("t3", 100): [4.677, 339.7, 54.79, 49.5, 50.75, 7.904, 0.4341],
    ("correlated", 100): [61.93, 2012, 275.4, 286, 271.5, 265.2, 2.476],
    ("mixture", 100): [63.98, 2078, 288, 283.5, 284.4, 267.8, 2.447],
}
PUBLISHED_BEIJING = [782.5, 4.9e6, 1149, 1224, 1255, 921, 84.3]
POLLUTANTS = ["PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP"]


def model_for(method, shape, seed):
    if method == "exact":
        return LeastSquares(cov_type="classical")
    if method == "averaging":
        return DataAveragingRegressor(
            refine=False, cov_type="classical", pilot_size="all", sparse_first=False
        )
    size = None if method == "vanilla" else shape[0] // shape[1]
    return SketchedRegressor(
        sketch=method, sketch_size=size, cov_type="classical", random_state=seed
    )


def expected_errors(X, seed):
    """1000 × E|estimate - truth|² given X at unit noise: the trace of the unit covariance."""
    y = np.random.default_rng(seed).normal(size=len(X))
    fits = (model_for(method, X.shape, seed).fit(X, y) for method in METHODS)
    return [1000 * np.square(fit.std_errors_ / fit.sigma_).sum() for fit in fits]


def beside(ours, published):
    return {
        method: f"{float(f'{our:.4g}'):g} / {their:g}"
        for method, our, their in zip(METHODS, np.mean(ours, axis=0), published, strict=True)
    }


def error_rows(n_designs, beijing):
    for (design, p), published in PUBLISHED.items():
        draws = (
            tall_regression(N_ROWS, p, design=design, random_state=1000 + k).X
            for k in range(n_designs)
        )
        yield {"design": design, "p": p} | beside(
            [expected_errors(X, k) for k, X in enumerate(draws)], published
        )
    if beijing.is_dir():
        X = pd.concat(map(pd.read_csv, sorted(beijing.glob("*.csv")))).dropna()[POLLUTANTS]
        halves = (X.sample(frac=0.5, random_state=k).to_numpy() for k in range(10 * n_designs))
        yield {"design": "Beijing", "p": 8} | beside(
            [expected_errors(X, k) for k, X in enumerate(halves)], PUBLISHED_BEIJING
        )


def coverage_rows(n_runs):
    models = {
        "refined": DataAveragingRegressor(cov_type="classical", solver="iterative"),
        "unrefined": DataAveragingRegressor(refine=False, cov_type="hc0"),
        **{
            sketch: SketchedRegressor(sketch=sketch, cov_type="classical")
            for sketch in METHODS[1:-1]
        },
    }
    for design in TALL_DESIGNS:
        covered, steps, gaps = {name: [] for name in models}, [], []
        for run in range(n_runs):
            data = tall_regression(N_ROWS, 50, design=design, random_state=2000 + run)
            truth = np.append(1.0, data.coef)
            for name, model in models.items():
                table = model.set_params(random_state=run).fit(data.X, data.y).summary().estimates
                covered[name].append((table["conf_low"] < truth) & (truth < table["conf_high"]))
            steps.append(models["refined"].n_iter_)
            gaps.append(
                np.abs(
                    models["refined"].std_errors_
                    / LeastSquares(cov_type="classical").fit(data.X, data.y).std_errors_
                    - 1
                )
            )
        yield {
            "design": design,
            **{name: f"{100 * np.mean(hits):.1f}" for name, hits in covered.items()},
            "steps": f"{np.mean(steps):.1f}",
            "refined errors off by (worst)": f"{np.mean(gaps):.1%} ({np.max(gaps):.0%})",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, default=12, help="draws of X for each error")
    parser.add_argument("--runs", type=int, default=100, help="samples for each coverage")
    parser.add_argument("--beijing", type=Path, default=PUBLIC_DATA / "beijing")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    show("errors", error_rows(options.designs, options.beijing))
    show("coverage", coverage_rows(options.runs))


if __name__ == "__main__":
    main()
