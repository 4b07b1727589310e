"""Errors that do not trust Cox's model, and the check that tells when they are needed.

Leaving out a row whose score is u, and whose information is z z', moves the estimate by about
d = (I - z z')⁻¹ u. The sum of d d' is the one-step jackknife, which in least squares is HC3
(MacKinnon and White, 1985). A term's degrees of freedom are Satterthwaite's, from the spread of its
d². "Skewed columns" in docs/studies/outcomes.md gives the coverage.
"""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.linear.covariance.sandwich import Covariance, Estimate, Meat
from oblong.linear.maximum import Maximum
from oblong.linear.scores import Scores
from oblong.survival.likelihood import CoxExpansion

# An error that is short by this factor covers 88%. Below it, the errors stay those of R.
_LARGEST_RATIO = 1.25
_SAMPLED_RATIO = 1.1  # A thinned fit must agree more closely, since it speaks for unseen rows.
_MOST_LEVERAGE = 0.99  # A row that alone holds a term has no score to divide.
_TILE_ROWS = 2048  # So that the products of a tile stay in cache.


@dataclass(frozen=True)
class LeaveOneOut(Covariance):
    """``products`` are Σ d d' where I is the identity. The others hold a sum for each term.

    ``squares`` is Σ d², ``spreads`` that sum's variance, and ``plain`` Lin and Wei's Σ (I⁻¹u)².
    """

    products: Array
    squares: Array
    spreads: Array
    plain: Array
    name: str = "hc3"

    @classmethod
    def of(cls, at: CoxExpansion, root: Array) -> "LeaveOneOut":
        scores, holdings = at.score_rows()
        products, plain = np.zeros((2, len(root), len(root)))
        fourths = np.zeros(len(root))
        for rows in ranges_of(_TILE_ROWS, len(scores)):
            u, z = scores[rows] @ root, holdings[rows] @ root
            plain += u.T @ u
            z *= (np.vecdot(z, u) / (1 - np.minimum(np.vecdot(z, z), _MOST_LEVERAGE)))[:, None]
            u += z
            products += u.T @ u
            moves = np.square(u @ root.T)
            fourths += np.einsum("ij,ij->j", moves, moves)
        squares, plain = (np.vecdot(root @ each, root) for each in (products, plain))
        spreads = fourths - squares**2 / np.count_nonzero(at.of.sets.weights)
        return cls(products, squares, spreads, plain)

    def ratios(self, root: Array, is_weighted: bool) -> Array:
        """Each term's error over R's, which is Lin and Wei's if rows have weights."""
        return np.sqrt(self.squares / (self.plain if is_weighted else np.vecdot(root, root)))

    def estimate(self, scores: Scores) -> Estimate:
        """Joint tests may invert it however noisy it is, since no direction is below classical."""
        uncertainty, cautions = super().estimate(scores)
        return replace(uncertainty, adjusted=False, design_root=None), cautions

    def meat(self, scores: Scores) -> Meat:
        """Never below the classical one: the scores of a small group hide most of its noise."""
        values, axes = np.linalg.eigh(self.products)
        root, solution = axes * np.sqrt(np.maximum(values, 1.0)), scores.solution
        variances = np.square(solution.root[solution.kept] @ root).sum(axis=1)
        df = np.full(len(solution.kept), float(scores.df))
        least = 2 * variances**2 / scores.df
        df[solution.kept] = 2 * variances**2 / np.maximum(self.spreads, least)
        return Meat(root, scores.df, df)


def reason_to_distrust(ratios: Array, labels: list[str]) -> str | None:
    if not (ratios > _LARGEST_RATIO).any():
        return None
    j = int(np.nanargmax(ratios))
    return f"the rows show an error for {labels[j]!r} that is {ratios[j]:.2f} times the usual one"


def sample_agrees(
    rough: Maximum[CoxExpansion], root: Array, scales: Array, is_weighted: bool
) -> bool:
    """Whether a thinned fit shows that the usual errors hold, which saves a pass over all rows.

    It must miss no extreme rows. So its columns must have the ``scales`` of all the rows, and its
    errors must be those of ``root``, which is the whole fit's, scaled to so few.
    """
    X = rough.at.of.X
    likeness = [
        np.einsum("ij,ij->j", X, X) / len(X) / scales**2,
        np.vecdot(rough.root, rough.root) / np.vecdot(root, root),
    ]
    return bool(
        (np.abs(np.log(likeness)) < np.log(_SAMPLED_RATIO)).all()
        and LeaveOneOut.of(rough.at, rough.root).ratios(rough.root, is_weighted).max()
        < _SAMPLED_RATIO
    )
