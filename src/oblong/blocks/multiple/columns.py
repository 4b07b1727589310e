"""A table's columns as the imputations see them: each cell is one of its column's values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.records import Array

# A value may be moved by a small shift only in a smooth column. In a count, or an amount that is
# often zero, one value fills over this share. In a skewed column, a shift swamps the small values.
_TIED_SHARE, _SKEWNESS = 0.1, 3.0


class Numbers:
    """The distinct observed values of a numeric column, and their scores in standard units."""

    def __init__(self, values: Array, scaled: Array, counts: Array) -> None:
        self.values, shares = values, counts / counts.sum()
        scaled = scaled / np.abs(scaled).max()  # Squares then cannot overflow.
        centred = scaled - shares @ scaled
        self.scores = centred / np.sqrt(shares @ centred**2) * np.sign(scaled[-1] - scaled[0])
        self.coding = self.scores[:, None]
        self.is_skewed = abs(shares @ self.scores**3) > _SKEWNESS
        self.is_smooth = counts.max() <= max(2, _TIED_SHARE * counts.sum()) and not self.is_skewed
        self.ranks = shares.cumsum() - shares / 2 - 0.5
        self._midpoints = (self.scores[1:] + self.scores[:-1]) / 2

    def nearest(self, scores: Array) -> Array:
        return self._midpoints.searchsorted(scores)

    def mean(self, cells: Array) -> float:
        return float(self.values[cells].sum() / len(cells))


class LevelDummies:
    """The levels of a category or a binary column, commonest first, as standardised dummies."""

    def __init__(self, values: Array, counts: Array) -> None:
        self.values, shares = values, counts[1:] / counts.sum()
        self.coding = (np.eye(len(values))[:, 1:] - shares) / np.sqrt(shares * (1 - shares))

    def mean(self, cells: Array) -> float:
        """The share of the commonest level."""
        return 1 - np.count_nonzero(cells) / len(cells)


class Grouping(LevelDummies):
    """A category of many levels. It enters as clusters do, so it has no dummies."""

    def __init__(self, values: Array) -> None:
        self.values, self.coding = values, np.empty((len(values), 0))


@dataclass(frozen=True)
class Draw:
    """For each incomplete column, the values of its gaps, and their mean after each round."""

    values: dict[int, Array]
    means: dict[int, Array]


@dataclass(frozen=True)
class Column:
    """``cells`` holds each row's position among the values of ``support``, and 0 in a gap."""

    support: Numbers | LevelDummies
    cells: Array
    observed: Array
    gaps: Array

    @classmethod
    def of(
        cls, values: Array, is_category: bool, scale: Callable[[Array], Array] | None = None
    ) -> "Column | None":
        """None unless it has two different values."""
        missing = np.isnan(values)
        observed, cells = np.flatnonzero(~missing), np.zeros(len(values), np.intp)
        distinct, places, counts = np.unique(
            values[observed], return_inverse=True, return_counts=True
        )
        if len(distinct) < 2:
            return None
        support: Numbers | LevelDummies
        if is_category or len(distinct) == 2:
            order = np.argsort(-counts, kind="stable")
            support = LevelDummies(distinct[order], counts[order])
            places = np.argsort(order)[places]
        else:
            support = Numbers(distinct, distinct if scale is None else scale(distinct), counts)
        cells[observed] = places
        return cls(support, cells, observed, np.flatnonzero(missing))

    def as_grouping(self) -> "Column":
        return replace(self, support=Grouping(self.support.values))
