"""Convex problems over positive semidefinite matrices, by one log-determinant barrier.

The central path minimises f(Σ) - t log det Σ as t falls, by Newton's method with a line search
(Boyd and Vandenberghe, 2004, section 11.3). The constants here set its cost, and not its limit.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

from oblong.core.records import Array
from oblong.slopes.entries import entries_in, entries_of

# Given the factor L and the barrier's weight, a Newton rule returns D for the step L D L', and
# the objective's first and second derivatives along that step.
NewtonRule = Callable[[Array, float], tuple[Array, float, float]]

_WEIGHTS = np.geomspace(1, 1e-9, 6)  # The objective ends within t × the order of its minimum.
_MAX_STEPS = 60
_CENTRED = 0.3  # A Newton decrement below (3 - √5) / 2 converges quadratically.
_STEP_LENGTHS = 2.0 ** np.arange(-12, 13)
_SHARES_OF_ROOM = np.array([0.5, 0.7, 0.85, 0.93, 0.96, 0.975, 0.984, 0.99])
# The estimate may be singular. This much is added to it, so that the path can start inside.
_SLACK = 1e-11
_RUNAWAY = 1e5  # In standard units, no bounded set has a factor with entries this large.


def _follow_path(factor: Array, rule: NewtonRule, weights: Array) -> Array:
    """Minimise objective - weight × log det(L L') for each weight in turn, and return L.

    L has orthogonal columns, so each eigenvalue keeps its digits as the matrix nears singularity.
    """
    for weight in weights:
        for _ in range(_MAX_STEPS):
            direction, slope, curvature = rule(factor, weight)
            rates, axes = np.linalg.eigh(direction)
            room = 1 / max(-rates[0], 1e-4)
            lengths = np.append(_STEP_LENGTHS[0.99 * room > _STEP_LENGTHS], room * _SHARES_OF_ROOM)
            changes = lengths * (slope + lengths * curvature / 2) / weight
            changes -= np.log1p(np.outer(lengths, rates)).sum(axis=1)
            if changes.min() >= 0 or np.abs(factor).max() > _RUNAWAY:
                break
            stretch = np.sqrt(1 + lengths[changes.argmin()] * rates)
            axes, roots, _ = np.linalg.svd(factor @ axes * stretch)
            factor = axes * roots
            if rates @ rates + curvature / weight < _CENTRED**2:
                break
    return factor


def _inverse(factor: Array) -> Array:
    return (factor / np.square(factor).sum(axis=0)).T


def nearest_semidefinite(gram: Array, free: Array, support: Array) -> Array:
    """The θ that minimises (θ - free)' gram (θ - free) with its matrix positive semidefinite.

    ``support`` marks the entries of a matrix, all its diagonal among them, that may be nonzero.
    ``gram``, ``free`` and the result cover those entries only.
    """
    entries, chosen = entries_in(support), np.flatnonzero(support)
    counts, step = entries.counts[chosen], np.zeros(len(support))

    def rule(factor: Array, weight: float) -> tuple[Array, float, float]:
        inverse_factor = _inverse(factor)
        inverse = inverse_factor.T @ inverse_factor
        gradient = gram @ (entries.vector(factor @ factor.T)[chosen] - free)
        hessian = gram / weight + counts[:, None] * entries.congruence(inverse, chosen, chosen)
        descent = counts * entries.vector(inverse)[chosen] - gradient / weight
        step[chosen] = change = np.linalg.solve(hessian, descent)
        direction = inverse_factor @ entries.matrix(step) @ inverse_factor.T
        return direction, gradient @ change, change @ gram @ change

    start = np.eye(len(entries.index)) / np.sqrt(len(entries.index))
    factor = _follow_path(start, rule, max(free @ gram @ free / 10, 1.0) * _WEIGHTS)
    return entries.vector(factor @ factor.T)[chosen]


class Slice:
    """The semidefinite matrices that differ from one by a mix of independent symmetric ones."""

    def __init__(self, matrix: Array, directions: Array) -> None:
        self._matrix, self._entries = matrix, entries_of(len(matrix))
        self._roots = np.sqrt(self._entries.counts)
        rotation = qr(self._flat(directions).T)[0].T
        self._directions, complement = np.split(rotation, [len(directions)])
        # A step is a projection on the directions or off their complement, whichever is smaller.
        self._use_complement = not 0 < len(directions) <= len(complement)
        self._basis = self._square(complement if self._use_complement else self._directions)
        values, axes = np.linalg.eigh(matrix)
        start = axes * np.sqrt(np.maximum(values, 0) + _SLACK * values[-1])
        self._centre = _follow_path(start, self._rule(np.zeros_like(matrix)), np.ones(1))

    def least_change(self, cost: Array) -> float:
        """The least value of <cost, M - matrix> over the set, or -inf if the set is unbounded."""
        functional = self.dual_bound(cost, _WEIGHTS[:-1])
        if functional is None:
            return -np.inf
        return min(float(np.vdot(functional - cost, self._matrix)), 0.0)

    def dual_bound(self, cost: Array, weights: Array = _WEIGHTS[:3]) -> Array | None:
        """The dual solution: a C that no direction changes, with cost - C semidefinite.

        So <C, M> ≤ <cost, M> for every semidefinite M, in this set or not, and the bound is tight
        at the set's minimum, to about three digits by default. There is none if it is unbounded.
        """
        mix = self._directions @ self._flat(cost)
        size = float(np.linalg.norm(mix))
        if size == 0:
            return cost
        if np.abs(self._centre).max() > _RUNAWAY:
            return None
        rule = self._rule(self._square(mix / size @ self._directions))
        weights = np.square(self._centre).sum(axis=0).max() / 10 * weights
        factor = _follow_path(self._centre, rule, weights)
        inverse, step = _inverse(factor), rule(factor, weights[-1])[0]
        return cost - size * weights[-1] * inverse.T @ (np.eye(len(cost)) - step) @ inverse

    def _flat(self, matrices: Array) -> Array:
        return self._entries.vector(matrices) * self._roots

    def _square(self, vectors: Array) -> Array:
        return self._entries.matrix(vectors / self._roots)

    def _rule(self, cost: Array) -> NewtonRule:
        identity = self._flat(np.eye(len(cost)))

        def rule(factor: Array, weight: float) -> tuple[Array, float, float]:
            gradient = self._flat(factor.T @ cost @ factor)
            scaler = factor.T if self._use_complement else _inverse(factor)
            basis = self._flat(scaler @ self._basis @ scaler.T)
            descent = identity - gradient / weight
            span = _orthonormal(basis.T, pivoting=not self._use_complement)
            step = span @ (descent @ span)
            if self._use_complement:
                step = descent - step
                step -= span @ (step @ span)  # Rounding in the large descent would leave the set.
            return self._square(step), float(gradient @ step), 0.0

        return rule


def _orthonormal(columns: Array, *, pivoting: bool) -> Array:
    """With large rows first and with pivoting, QR keeps the digits of the small rows too."""
    order = np.argsort(-np.abs(columns).max(axis=1, initial=0.0))
    span = np.empty(columns.shape)
    span[order] = qr(columns[order], mode="economic", pivoting=pivoting, check_finite=False)[0]
    return span
