"""How the rows of a regression were sampled: their weights, and the clusters that they are in."""

from dataclasses import dataclass

import numpy as np

from oblong.core.errors import InputError
from oblong.core.folds import split_folds, with_copies_merged
from oblong.core.records import Array
from oblong.core.rows.block import Block

# More folds are used only until this many rows have been held out, which fixes a mean loss to 5%.
_ENOUGH_ROWS = 1000


@dataclass(frozen=True)
class Sampling:
    """Positive ``weights`` of mean 1. Rows of one of the ``clusters`` are held out together.

    ``n_copies`` rows have given their weight to an earlier row that they repeat exactly.
    """

    weights: Array
    clusters: Array | None = None
    n_copies: int = 0

    @classmethod
    def of(cls, block: Block) -> "Sampling":
        if len(block.clusters) > 1:
            raise InputError("Held-out folds take one kind of cluster. Name the coarsest.")
        weights = np.ones(len(block.y)) if block.weights is None else block.weights
        if block.clusters:
            return cls(weights, block.clusters[0].ids)
        merged = with_copies_merged(block.X, block.y, weights)
        return cls(merged, n_copies=int(np.count_nonzero(weights) - np.count_nonzero(merged)))

    def select(self, rows: Array) -> "Sampling":
        weights = self.weights[rows]
        clusters = None if self.clusters is None else self.clusters[rows]
        return Sampling(weights * (len(weights) / (weights.sum() or 1.0)), clusters)

    @property
    def n_independent(self) -> int:
        return len(self.weights if self.clusters is None else np.unique(self.clusters))

    def folds(
        self, y: Array, n_folds: int, has_classes: bool, rng: np.random.Generator
    ) -> list[Array]:
        """The held-out rows of even folds, with no more of those than a large table needs."""
        strata = y if has_classes else None
        folds = split_folds(len(y), n_folds, rng, strata=strata, clusters=self.clusters)
        size = len(y)
        if has_classes:  # The rarest class sets the error of the figures.
            size = len(counts := np.unique(y, return_counts=True)[1]) * counts.min()
        return [rows for _, rows in folds[: -(-_ENOUGH_ROWS * len(folds) // size)]]
