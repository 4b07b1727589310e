"""The conditional logit: each group's responses, given how many of them are yes.

    log L = Σ over groups of [y'η - log Σ over u with Σu = Σy of exp(u'η)]

is free of the groups' effects, so it has none of their bias (Chamberlain 1980; Breslow and Day
1980). With π each row's chance of yes given the total, the score is X'(y - π), and the information
is the covariance of X'u. If that has no maximum, Firth's penalty is added (Heinze and Puhr 2010).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.block import Block, stack_blocks
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import row_ranges
from oblong.core.threads import map_threads
from oblong.generalized import conditional_kernels
from oblong.generalized.absorbed import AbsorbedLikelihood
from oblong.generalized.assessment import assess
from oblong.generalized.estimate import Estimate
from oblong.generalized.penalised_intervals import inverse_root, with_penalised_intervals
from oblong.linear.profile import Point, minimise

_PIECE_CELLS = 2**17  # As in ``firth``.
# Coefficients start with variances near 1. On the way to infinity they grow by e at each step.
_UNBOUNDED_VARIANCE = 1e7
# Forward differences of a log determinant, which is good to 1e-13, then err by about 1e-7.
_DIFFERENCE, _PENALISED_GAIN = 1e-6, 1e-11
_CALL_WORK = 1e5  # The calls around the kernel take as long as so many multiplications a column.
_LEAST_VARIANCE = 1e-100  # A weight of zero would take the row out of the count.


@dataclass(frozen=True)
class Groups:
    """The rows that have weight, each as often as its frequency says, in the order of their groups.

    Group g has the rows from ``edges[g]`` to the next edge, of which ``n_yes[g]`` are yes.
    """

    block: Block
    edges: Array
    n_yes: Array

    @classmethod
    def of(cls, likelihood: AbsorbedLikelihood) -> "Groups":
        whole = stack_blocks(likelihood.rows.blocks(), keep_codes=False)
        [codes] = likelihood.levels.codes.of(whole)
        rows = np.argsort(codes, kind="stable")
        if whole.weights is not None:
            rows = rows[whole.weights[rows] > 0]
        if whole.frequencies is not None:
            rows = rows.repeat(whole.frequencies[rows].astype(np.intp))
        block = replace(whole.select(rows), frequencies=None)
        edges = np.append(np.flatnonzero(np.diff(codes[rows], prepend=-1)), len(rows))
        return cls(block, edges, np.add.reduceat(block.y, edges[:-1]).astype(np.int64))

    @property
    def sizes(self) -> Array:
        return np.diff(self.edges)

    @property
    def n_rarer(self) -> Array:
        """Each group's count of its rarer response, to which the work for a row is proportional."""
        return np.minimum(self.n_yes, self.sizes - self.n_yes)

    @property
    def weights(self) -> Array | None:
        """Each group's, or None if weights vary within one."""
        if (weights := self.block.weights) is None:
            return np.ones(len(self.n_yes))
        firsts = weights[self.edges[:-1]]
        return firsts if (firsts.repeat(self.sizes) == weights).all() else None


class _NoMaximumError(Exception):
    pass


class ConditionalLoss:
    """The objective, in coefficients that ``basis`` maps to the slopes.

    Groups that are mostly yes are turned over. Each call leaves its ``chances`` and ``effects``.
    """

    def __init__(self, groups: Groups, basis: Array) -> None:
        block, self.edges, weights = groups.block, groups.edges, groups.weights
        assert weights is not None
        self.unit = float(np.average(weights, weights=groups.sizes))
        self.weights, self.n_rarer = weights / self.unit, groups.n_rarer
        self.signs = np.where(self.n_rarer < groups.n_yes, -1.0, 1.0).repeat(groups.sizes)
        self.y = np.where(self.signs < 0, 1 - block.y, block.y)
        self.X = np.ascontiguousarray(block.X.to_numpy() @ basis)
        self.offset = np.zeros(len(self.y)) if block.offset is None else block.offset.copy()
        for values in (self.X, self.offset[:, None]):
            conditional_kernels.centre_and_turn(values, self.edges, self.signs)
        self.chances, self.effects = np.empty(len(self.y)), np.zeros(len(weights))
        longest = _PIECE_CELLS // max(basis.shape[1], 8) * len(weights) // len(self.y) + 1
        self.pieces = row_ranges(len(weights), 0, longest)

    def _piece(self, coefficients: Array, groups: slice) -> tuple[float, Array, Array]:
        edges = self.edges[groups.start : groups.stop + 1]
        rows = slice(edges[0], edges[-1])
        X, score = self.X[rows], np.zeros(len(coefficients))
        covariances = np.empty_like(X)
        loss = conditional_kernels.sum_groups(
            X,
            self.y[rows],
            X @ coefficients + self.offset[rows],
            edges - edges[0],
            self.n_rarer[groups],
            self.weights[groups],
            self.effects[groups],
            self.chances[rows],
            score,
            covariances,
        )
        return loss, score, X.T @ covariances

    def expand(self, coefficients: Array) -> tuple[float, Array, Array | None]:
        """The loss, the score, and a root of the inverse information if there is one."""
        parts = map_threads(partial(self._piece, coefficients), self.pieces)
        loss, score, products = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        return float(loss), score, inverse_root((products + products.T) / 2)

    def plain(self, coefficients: Array) -> Point:
        loss, score, root = self.expand(coefficients)
        if root is None or np.square(root).sum() > _UNBOUNDED_VARIANCE:
            raise _NoMaximumError
        return Point(coefficients, loss, score, root @ root.T)

    def penalised(self, coefficients: Array) -> Point:
        moved = coefficients + _DIFFERENCE * np.eye(len(coefficients))
        *nearby, (loss, score, root) = map(self.expand, [*moved, coefficients])
        roots = [each for *_, each in nearby if each is not None]
        if root is None or len(roots) < len(nearby):
            return Point.infeasible(coefficients)
        penalty, *others = (np.log(each.diagonal()).sum() for each in (root, *roots))
        slopes = (np.array(others) - penalty) / _DIFFERENCE
        return Point(coefficients, loss + penalty, score - slopes, root @ root.T)


def fit_conditional(
    likelihood: AbsorbedLikelihood, groups: Groups, is_penalised: bool = False
) -> Estimate | None:
    """None if no column varies within the groups. Separation brings the penalty in any case."""
    variables, block = likelihood.rows.variables, groups.block
    likelihood = replace(likelihood, rows=MemoryRows(block, variables))
    first = likelihood.least_squares(likelihood.starting_rows()).solution
    if not first.rank:
        return None
    conditional = ConditionalLoss(groups, first.root[1:] * _mean_weight(block) ** 0.5)
    basis, zeros = first.root * conditional.unit**0.5, np.zeros(first.rank)
    null_loss = conditional.expand(zeros)[0]
    try:
        if not is_penalised:
            least = minimise(conditional.plain, conditional.plain(zeros))
    except _NoMaximumError:
        is_penalised = True
    if is_penalised:
        at = conditional.penalised(zeros)
        least = minimise(conditional.penalised, at, None, lambda loss: _PENALISED_GAIN)
    loss, _, root = conditional.expand(least.coefficients)
    assert root is not None
    slopes = basis[1:] @ least.coefficients
    working = MemoryRows(_working(groups, conditional, least.coefficients), variables)
    onward = likelihood.least_squares(working)
    fit = likelihood.held_at(onward, np.append(0.0, slopes))
    classical = basis @ root
    fit = replace(fit, solution=replace(fit.solution, root=classical / conditional.unit**0.5))
    intervals = partial(
        with_penalised_intervals,
        conditional.penalised,
        least,
        basis,
        classical,
        onward.solution.slopes - slopes,
        first.rank**2 * float(groups.sizes @ (groups.n_rarer + first.rank) + _CALL_WORK),
    )
    at_fit = assess(likelihood, fit.parameters, np.zeros_like(fit.parameters))
    return Estimate(
        likelihood,
        fit,
        replace(at_fit, loss=loss * conditional.unit),
        with_intervals=intervals if is_penalised else None,
        why_classical="each group is one draw of which row differs from the rest"
        if groups.n_rarer.max() == 1
        else None,
        details={"n_parameters": first.rank, "null_deviance": 2 * null_loss * conditional.unit},
    )


def _mean_weight(block: Block) -> float:
    return 1.0 if block.weights is None else float(block.weights.mean())


def _working(groups: Groups, found: ConditionalLoss, coefficients: Array) -> Block:
    """Rows whose least-squares scores are the conditional ones, and whose effects fit the totals.

    The weights n / (n - 1) π (1 - π) give about the information (Hájek 1964), for leverages.
    """
    block, sizes, chances = groups.block, groups.sizes, found.chances
    weights = chances * (1 - chances) * (sizes / (sizes - 1)).repeat(sizes)
    np.maximum(weights, _LEAST_VARIANCE, out=weights)
    turned = found.X @ coefficients + found.offset + found.effects.repeat(sizes)
    y = found.signs * (turned + (found.y - chances) / weights)
    return replace(
        block,
        y=y if block.offset is None else y - block.offset,
        weights=weights if block.weights is None else weights * block.weights,
        offset=None,
    )
