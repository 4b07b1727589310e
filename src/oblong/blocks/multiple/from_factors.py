"""Imputations for a table with too many columns to regress each on all the others.

Each row's factors are drawn from their posterior, and stand in for the other columns. The response
is a predictor too, so that a column keeps its own relation to it.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from oblong.blocks.multiple.cells import draw_cells
from oblong.blocks.multiple.columns import Column, Draw, Numbers
from oblong.blocks.multiple.regression import Step, regress
from oblong.blocks.packed import unpack
from oblong.blocks.patterns import Layout
from oblong.blocks.variational import fit_variational, score_posteriors
from oblong.core.records import Array
from oblong.core.threads import stop_if_abandoned

# Each column is regressed on the factors afresh, so a rough fit of those is enough. The wide tables
# in docs/studies/multiple-imputation.md give the coverage that these settings reach.
_MOST_ROUNDS, _TOL, _RESPONSE_ROUNDS = 100, 0.005, 10


class FactorDraws:
    """What the draws of one table share."""

    def __init__(
        self, columns: Mapping[int, Column], response: int | None, rng: np.random.Generator
    ) -> None:
        self.columns, self.response = columns, response if response in columns else None
        parts = [column.support.coding[column.cells] for column in columns.values()]
        for part, column in zip(parts, columns.values(), strict=True):
            part[column.gaps] = np.nan
        Z = np.hstack(parts)
        layout = Layout.of(np.isnan(Z))
        Z[layout.missing] = 0.0
        factors, self.rounds, _ = fit_variational(
            Z, layout, None, max_iter=_MOST_ROUNDS, tol=_TOL, rng=rng
        )
        # The response helps to find the factors, and each draw then weighs it afresh.
        is_response = np.repeat([j == response for j in columns], [part.shape[1] for part in parts])
        unconditional = Layout.of(layout.missing | is_response)
        self.scores, covariances = score_posteriors(factors, Z * ~is_response, unconditional)
        self.roots = np.linalg.cholesky(unpack(covariances, self.scores.shape[1]))
        blocks: dict[bytes | int, list[int]] = defaultdict(list)
        for j, column in columns.items():
            if len(column.gaps) and j != self.response:
                is_smooth = isinstance(column.support, Numbers) and column.support.is_smooth
                blocks[column.gaps.tobytes() if is_smooth else j].append(j)
        self.blocks = list(blocks.values())

    def draw(self, rng: np.random.Generator) -> Draw:
        X, drawn = self._draw_scores(rng), {}
        if self.response is not None:
            column = self.columns[self.response]
            for _ in range(_RESPONSE_ROUNDS):
                X = self._given_response(column, X, rng)
            cells = column.cells.copy()
            if len(column.gaps):
                cells[column.gaps] = drawn[self.response] = _draw_alone(column, X, rng)
            X = np.column_stack([X, column.support.coding[cells]])
        for block in self.blocks:
            stop_if_abandoned()
            columns = [self.columns[j] for j in block]
            if len(block) == 1:
                drawn[block[0]] = _draw_alone(columns[0], X, rng)
            else:
                drawn |= dict(zip(block, _draw_together(columns, X, rng), strict=True))
        return Draw({j: self.columns[j].support.values[cells] for j, cells in drawn.items()}, {})

    def _draw_scores(self, rng: np.random.Generator) -> Array:
        """A constant, and each row's factors given its cells but not its response."""
        noise = np.einsum("ijk,ik->ij", self.roots, rng.standard_normal(self.scores.shape))
        return np.column_stack([np.ones(len(noise)), self.scores + noise])

    def _given_response(self, column: Column, X: Array, rng: np.random.Generator) -> Array:
        """One Gibbs round: the response's loadings given the factors, then those given it.

        A row that lacks a source learns of that source's own factors only from its response, so
        the uncertainty of these loadings must reach the draws.
        """
        rows, size = column.observed, X.shape[1]
        Y = column.support.coding[column.cells[rows]]
        known = np.hstack([X[rows], Y])
        fit = regress(known.T @ known, np.arange(size), np.arange(size, known.shape[1]))
        errors, ratio = fit.draw_errors(rng)
        loadings = (fit.slopes + errors)[:size]
        noise = fit.root[size:, size:] * (ratio / np.sqrt(fit.df))
        X, cross = self._draw_scores(rng), self.roots[rows].mT @ loadings[1:]
        residuals = Y - X[rows] @ loadings - rng.standard_normal(Y.shape) @ noise.T
        solved = np.linalg.solve(cross.mT @ cross + noise @ noise.T, residuals[..., None])
        X[rows, 1:] += (self.roots[rows] @ cross @ solved)[..., 0]
        return X


def _draw_alone(column: Column, X: Array, rng: np.random.Generator) -> Array:
    Z, size = np.column_stack([X, column.support.coding[column.cells]]), X.shape[1]
    targets, known = np.arange(size, Z.shape[1]), Z[column.observed]
    step = Step(Z, np.arange(size), targets, column.observed, column.gaps, (), rng)
    return draw_cells(
        column.support, step, known.T @ known, Z[column.gaps], column.cells, None, {}
    )[0]


def _draw_together(columns: list[Column], X: Array, rng: np.random.Generator) -> list[Array]:
    """A row takes all its residuals from one donor, which keeps what the factors leave of them."""
    observed, gaps, size = columns[0].observed, columns[0].gaps, X.shape[1]
    known = X[observed]
    Y = np.hstack([column.support.coding[column.cells[observed]] for column in columns])
    fit = regress(known.T @ known, np.arange(size), np.arange(0))
    inverse_root = fit.solve(np.eye(size))
    slopes = inverse_root @ ((known @ inverse_root).T @ Y)
    residuals = (Y - known @ slopes) / np.sqrt(rng.chisquare(fit.df))
    slopes += inverse_root @ rng.standard_normal((size, len(known))) @ residuals
    donors = rng.integers(len(known), size=len(gaps))
    scores = X[gaps] @ slopes + np.sqrt(len(known)) * residuals[donors]
    supports = [column.support for column in columns if isinstance(column.support, Numbers)]
    return [support.nearest(own) for support, own in zip(supports, scores.T, strict=True)]
