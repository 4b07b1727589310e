"""The plain, slow fit that every combination must equal: repeated rows, dummies and inverses."""

from dataclasses import dataclass
from functools import reduce
from operator import mul

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

# For each family and link: the mean, its derivative, and the variance.
LINKS = {
    (None, None): (lambda e: e, np.ones_like, np.ones_like),
    ("poisson", None): (np.exp, np.exp, lambda m: m),
    ("gamma", None): (np.exp, np.exp, np.square),
    ("binomial", "logit"): (special.expit, stats.logistic.pdf, lambda m: m * (1 - m)),
    ("binomial", "probit"): (special.ndtr, stats.norm.pdf, lambda m: m * (1 - m)),
}


class SeparatedError(Exception):
    """The plain fit has no finite estimate to compare."""


def as_list(names):
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def levels_of(rows, key):
    return rows.groupby(key.split(":")).ngroup().to_numpy()


def column(rows, label):
    """A column of the design, from its label."""

    def factor(name):
        name, _, level = name.removesuffix("]").partition("[")
        if level:
            return 1.0 * (rows[name] == level.removeprefix("T."))
        return rows.x**2 if name.startswith("I(") else rows[name].astype(float)

    if label == "Intercept":
        return np.ones(len(rows))
    return reduce(mul, map(factor, label.split(":"))).to_numpy()


def matrix(rows, labels):
    return np.array([column(rows, label) for label in labels]).reshape(-1, len(rows)).T


def used_rows(case):
    """Complete rows of positive weight, repeated, less the groups that effects fit exactly."""
    options, table = case.options, case.table
    roles = [*as_list(options.get("clusters")), *case.effects]
    needed = ["y", "x", *case.instruments, *(name for key in roles for name in key.split(":"))]
    rows = table.dropna(subset=needed)
    if "weights" in options:
        rows = rows[rows.w > 0]
    if "frequencies" in options:
        rows = rows.loc[rows.index.repeat(rows.n)]
    bounds = {"poisson": [0], "binomial": [0, 1]}.get(options.get("family"), [])
    while True:
        is_exact = np.zeros(len(rows), dtype=bool)
        for key in case.effects:
            groups = rows.y.groupby(levels_of(rows, key))
            is_exact |= (groups.transform("size") == 1) | groups.transform("mean").isin(bounds)
        if not is_exact.any():
            return rows
        rows = rows[~is_exact]


def dummies(rows, keys):
    """An orthonormal basis of them all."""
    blocks = [pd.get_dummies(levels_of(rows, key)).to_numpy(float) for key in keys]
    return linalg.orth(np.hstack(blocks), 1e-9) if keys else np.empty((len(rows), 0))


def weighted_fit(X, y, weights):
    roots = np.sqrt(weights)
    return np.linalg.lstsq((X.T * roots).T, (y.T * roots).T)[0]


@dataclass
class DenseFit:
    """The regression on the columns ``labels`` and on dummies. Instruments make ``X`` fitted."""

    case: object
    labels: list

    def __post_init__(self):
        options, rows = self.case.options, used_rows(self.case)
        self.rows, y = rows, rows.y.to_numpy()
        self.effects = dummies(rows, self.case.effects)
        self.design = self.X = np.hstack([matrix(rows, self.labels), self.effects])
        self.prior = rows.w.to_numpy() if "weights" in options else np.ones(len(y))
        if self.case.instruments:
            exogenous = [label for label in self.labels if label != "p"]
            self.Z = Z = np.hstack(
                [matrix(rows, [*exogenous, *self.case.instruments]), self.effects]
            )
            self.X = Z @ weighted_fit(Z, self.design, self.prior)
        self.family = options.get("family")
        self.mean, self.slope, variance = LINKS[self.family, options.get("link")]
        self.offset = rows.o.to_numpy() if "offset" in options else 0.0
        predictor = np.full(
            len(y), np.log(y.mean()) if self.family in ("poisson", "gamma") else 0.0
        )
        for _ in range(200):  # Fisher's scoring.
            means, slopes = self.mean(predictor), self.slope(predictor)
            self.weights, self.residuals = (
                self.prior * slopes**2 / variance(means),
                (y - means) / slopes,
            )
            working = predictor - self.offset + self.residuals
            self.coefficients = weighted_fit(self.X, working if self.family else y, self.weights)
            before, predictor = predictor, self.design @ self.coefficients + self.offset
            if self.family and np.abs(predictor).max() > (
                7 if options.get("link") == "probit" else 16
            ):
                raise SeparatedError
            if np.abs(predictor - before).max() < 1e-10:
                break
        self.predictor, self.df = predictor, len(y) - self.X.shape[1]

    @property
    def estimates(self):
        return self.coefficients[: len(self.labels)]

    def covariance(self):
        """Of the ``labels``, under a named kind of errors."""
        X, kind, n = self.X, self.case.options["cov_type"], len(self.X)
        bread = np.linalg.inv((X.T * self.weights) @ X)
        influence = (X.T * self.weights * self.residuals).T @ bread[:, : len(self.labels)]
        if kind == "classical":
            is_known = self.family in ("poisson", "binomial")
            dispersion = 1.0 if is_known else self.weights @ self.residuals**2 / self.df
            return dispersion * bread[: len(self.labels), : len(self.labels)]
        if kind.startswith("hc"):
            leverage = self.weights * ((X @ bread) * X).sum(axis=1)
            power, scale = max(int(kind[2]) - 1, 0), n / self.df if kind == "hc1" else 1.0
            return (influence.T / np.maximum(1 - leverage, 1e-9) ** power) @ influence * scale
        return getattr(self, f"_{kind}")(influence)

    def _cluster(self, influence):
        keys = as_list(self.case.options["clusters"])
        total = sum(self._products(influence, key) for key in keys)
        if len(keys) == 2:
            total -= self._products(influence, ":".join(keys))
        count = min(self.rows[key].nunique() for key in keys)
        return total * count / (count - 1) * (len(self.X) - 1) / (len(self.X) - self._charged(keys))

    _wild = _cluster

    def _charged(self, keys):
        """fixest's count of parameters, in which effects that are nested in clusters are free."""
        sizes = [
            levels.max()
            for levels in (levels_of(self.rows, effect) for effect in self.case.effects)
            if not any((self.rows[key].groupby(levels).nunique() == 1).all() for key in keys)
        ]
        return len(self.labels) + bool(self.case.effects) + sum(sizes)

    def _products(self, influence, key):
        sums = pd.DataFrame(influence).groupby(levels_of(self.rows, key)).sum().to_numpy()
        return sums.T @ sums

    def _hac(self, influence):
        sums = pd.DataFrame(influence).groupby(levels_of(self.rows, "t")).sum().to_numpy()
        count, lags = len(sums), self.case.options["lags"]
        kernel = np.maximum(1 - linalg.toeplitz(np.arange(count)) / (lags + 1), 0)
        factor = count / (count - 1) * (len(self.X) - 1) / (len(self.X) - self._charged([]))
        return sums.T @ kernel @ sums * factor

    def _jackknife(self, influence):
        """Under a link, each fit without a cluster is one step from the whole fit."""
        clusters = levels_of(self.rows, self.case.options["clusters"])
        moves = np.array(
            [
                self._refitted(self.weights * (clusters != left_out))
                for left_out in range(clusters.max() + 1)
            ]
        )[:, : len(self.labels)]
        return moves.T @ moves * (1 - 1 / len(moves))

    def _refitted(self, weights):
        X = self.Z @ weighted_fit(self.Z, self.design, weights) if self.case.instruments else self.X
        return weighted_fit(X, self.residuals, weights)

    def marginal_effect(self, coefficients, name="x", step=1e-5):
        """The average slope of the mean, by central differences."""
        means = [
            self.mean(
                np.hstack([matrix(moved, self.labels), self.effects]) @ coefficients + self.offset
            )
            for moved in (self.rows.assign(**{name: self.rows[name] + h}) for h in (step, -step))
        ]
        return np.average(means[0] - means[1], weights=self.prior) / (2 * step)
