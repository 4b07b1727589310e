"""Separation: directions in which the likelihood rises for ever, so that it has no maximum.

Such a direction moves some rows towards the bound that their response is on, and no row in any
other way. In the limit those rows are fitted exactly, and the others decide what they can. A
linear programme finds one, from only those rows that contradict its earlier answers: it
maximises Σ s x'd over -1 ≤ d ≤ 1 with every s x'd ≥ 0, where s is the side of a row's bound (Albert
and Anderson 1984; Konis 2007).
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.linalg.r_factor import RFactor, factorise
from oblong.core.linalg.vector_products import transposed_product
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.generalized.families import Family
from oblong.generalized.likelihood import Kind, Likelihood, Predictor, WorkingFit
from oblong.generalized.newton import TOLERANCE, NewtonStep, Separated
from oblong.linear.solution import Solution, precedence, solve

# A direction moves a typical row by about 1, and a move below this is a tie, or rounding.
TIE = 1e-8
_MAX_ROUNDS = 200  # Only to end a search that has failed.
_MOST_NAMED = 8
# These three decide only when to search, never what is found. Newton's step moves a separated row
# by about 1, or under a probit by 1 / |η|, which is more than this until its loss is below 1e-80.
_ONE_SIDED = 0.05
_PATIENCE = 20  # Steps before the exhaustive search, which can cost many passes.
_SATURATED = 1e-6  # A mean this near its bound, as a share of the overall mean's distance.


class CompleteSeparationError(InputError):
    """``names`` are those of the columns that are chiefly responsible."""

    names = ""


class ProgrammeWatch:
    """Searches among the rows that one-sided steps point to, and among all if steps go on."""

    def __init__(self) -> None:
        self.separator: Separator | None = None
        self._next_search, self._is_settled = 1, False

    def examine(self, likelihood: Likelihood, step: NewtonStep) -> Likelihood | None:
        found, is_last_resort = step.assessment, step.is_stuck or step.count >= _PATIENCE
        is_one_sided = found.inward < _ONE_SIDED * found.outward and found.outward > _ONE_SIDED
        is_due = is_one_sided and step.count >= self._next_search
        if self._is_settled or not (is_last_resort or is_due):
            return None
        self.separator = self.separator or Separator(likelihood, step.parameters)
        self._is_settled, self._next_search = is_last_resort, 2 * step.count + 1
        least = 2 * found.inward + TOLERANCE
        suspects = Suspects(step.parameters, step.moved, least, likelihood.mean)
        self.separator.refuse_if_complete(step.parameters)
        if not self.separator.search(None if is_last_resort else suspects):
            return None
        self._next_search = step.count + 1
        return self.separator.likelihood

    def separated(self, fit: WorkingFit) -> Separated | None:
        if (separator := self.separator) is None or not separator.directions:
            return None
        return Separated(np.array(separator.directions), separator.unbounded(), separator.relations)


@dataclass(frozen=True)
class Suspects:
    """The rows that a step moved towards their bound by more than ``least``, or that are on it."""

    parameters: Array
    step: Array
    least: float
    mean: float

    def cleared(self, family: Family, of: Predictor, block: Block) -> Block:
        """The other rows, unweighted."""
        with np.errstate(over="ignore"):
            predictor, moves = of.values(block, self.parameters, self.step)
            gaps = np.abs(block.y - family.loss.link.mean(predictor))
        sides = family.sides(block.y)
        is_suspect = (moves * sides > self.least) | (
            gaps < _SATURATED * np.abs(block.y - self.mean)
        )
        return _unweighted(block, ~(is_suspect & (sides != 0)))


def limits(moves: Array) -> Array:
    """The sign of each row's predictor in the limit, given its moves under each direction."""
    signs = np.zeros(moves.shape[1])
    for each in moves[::-1]:  # An earlier direction outruns all later ones.
        signs = np.where(np.abs(each) > TIE, np.sign(each), signs)
    return signs


def without_separated(likelihood: Kind, direction: Array) -> Kind:
    """The rows that the direction moves get weight zero."""
    change = partial(_leave_out, likelihood.predictor, direction)
    return replace(likelihood, rows=likelihood.rows.map(change))


def _leave_out(of: Predictor, direction: Array, block: Block) -> Block:
    stays = np.abs(of.changes(block, [direction])[0]) <= TIE
    return replace(block, weights=stays * (1.0 if block.weights is None else block.weights))


class Separator:
    """Finds directions one after another. ``likelihood`` has the rows that none has moved."""

    def __init__(self, likelihood: Likelihood, parameters: Array) -> None:
        self.likelihood = self.whole = likelihood
        self.parameters = parameters
        self.directions: list[Array] = []
        r_factor = factorise(likelihood.rows.map(_unweighted))
        solution = self._solve(r_factor)
        self.kept, self.relations = solution.kept, solution.relations
        # Columns in standard units, about their means if an intercept can make up for that.
        means, scales = r_factor.means[:-1] - likelihood.predictor.shift, r_factor.scales[:-1]
        if not likelihood.fit_intercept:
            means, scales = np.zeros_like(means), np.hypot(means, scales)
        means = np.where(np.abs(means) > scales, means, 0.0)  # Dummies keep the programme sparse.
        self.means, self.scales = means, np.where(scales > 0, scales, 1.0)

    def refuse_if_complete(self, parameters: Array) -> None:
        """Coefficients that put every row on its own side are proof enough, with no programme."""
        size = np.abs(parameters[1:] * self.scales).max(initial=TIE)
        if not _verdict_on(self.likelihood, parameters / size, 0).n_left:
            raise self._complete()

    def search(self, suspects: Suspects | None) -> bool:
        """Say if any of the suspects are separated. Without suspects the answer is final."""
        likelihood, before = self.likelihood, len(self.directions)
        if suspects is None:
            basis = self._null_vectors(likelihood.rows.map(partial(_interior, likelihood.family)))
        else:
            cleared = partial(suspects.cleared, likelihood.family, likelihood.predictor)
            basis = self._null_vectors(likelihood.rows.map(cleared))
        while len(basis) and (found := _find_direction(self.likelihood, basis)) is not None:
            direction, n_left = found
            if not n_left:
                raise self._complete()
            self.directions.append(direction)
            self.likelihood = without_separated(self.likelihood, direction)
        return len(self.directions) > before

    def unbounded(self) -> Array:
        """The coefficients that the remaining rows do not decide."""
        vectors = self._null_vectors(self.likelihood.rows.map(_unweighted))
        found = np.abs(vectors).sum(axis=0) > 0
        shift = self.likelihood.predictor.shift
        sizes = np.abs(vectors[:, 1:]) @ np.abs(shift) + 1
        found[0] = (np.abs(vectors[:, 0] - vectors[:, 1:] @ shift) > TIE * sizes).any()
        return found & self.kept

    def _null_vectors(self, rows: Rows) -> Array:
        """The combinations of the columns that are zero on these rows, but not on all."""
        if not rows.reduce(Block.count, operator.add, "Checking for separation"):
            return self._axes(np.flatnonzero(self.kept))
        solution = self._solve(factorise(rows))
        if solution.relations is None:
            return np.empty((0, len(self.kept)))
        vectors = solution.relations.vectors.T[self.kept[1:][~solution.kept[1:]]]
        vectors[:, 0] += vectors[:, 1:] @ self.likelihood.predictor.shift
        sizes = np.abs(vectors[:, 1:]) * self.scales
        largest = sizes.max(axis=1, keepdims=True)
        vectors[:, 1:][sizes < TIE / 10 * largest] = 0.0
        return vectors / largest

    def _solve(self, r_factor: RFactor) -> Solution:
        order = precedence(self.likelihood.rows.variables)
        return solve(r_factor, self.likelihood.fit_intercept, order=order)

    def _axes(self, positions: Array) -> Array:
        """The directions of single coefficients."""
        vectors = np.diag(np.append(1.0, 1 / self.scales))
        vectors[1:, 0] = -self.means / self.scales
        return vectors[positions]

    def _complete(self) -> InputError:
        """Name the fewest of the steepest columns that separate some rows by themselves."""
        likelihood, sizes = self.whole, np.abs(self.parameters[1:]) * self.scales
        order = np.argsort(np.where(self.kept[1:], -sizes, 1.0), kind="stable")
        order, intercept = order[: self.kept[1:].sum()], np.flatnonzero(self.kept[:1])
        for size in range(1, min(len(order), _MOST_NAMED) + 1):
            if _find_direction(likelihood, self._axes(np.append(intercept, order[:size] + 1))):
                order = np.sort(order[:size])
                break
        names = quote_names([likelihood.rows.labels[j] for j in order])
        error = CompleteSeparationError(
            f"Complete separation: the response can be predicted perfectly, chiefly from {names}, "
            "so no coefficient has a finite estimate. Leave out any column that gives the response "
            f"away. For a yes/no response, {option('bias_reduction', 'auto')} gives finite ones."
        )
        error.names = names
        return error


def _unweighted(block: Block, used: Array | None = None) -> Block:
    """Which columns are redundant depends on the rows that have weight, but not on how much."""
    if (weights := block.total_weights) is not None:
        used = weights > 0 if used is None else used & (weights > 0)
    weights = None if used is None else used.astype(np.float64)
    return Block(block.X, np.zeros(block.X.n_rows), weights, start=block.start)


def _interior(family: Family, block: Block) -> Block:
    return _unweighted(block, family.sides(block.y) == 0)


def _find_direction(likelihood: Likelihood, basis: Array) -> tuple[Array, int] | None:
    """A combination of the rows of ``basis`` that separates, and how many rows it leaves."""
    from scipy.optimize import linprog

    family, of, rows = likelihood.family, likelihood.predictor, likelihood.rows
    gains = basis @ rows.reduce(partial(_signed_sums, family, of), operator.add, "Checking")
    constraints, most = np.empty((0, len(basis))), 2 * len(basis) + 20
    for _ in range(_MAX_ROUNDS):
        answer = linprog(
            -gains / np.abs(gains).max(initial=TIE),
            -constraints,
            np.zeros(len(constraints)),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": TIE / 100},
        )
        # SciPy's status is 0 for an optimum. The programme is bounded and 0 is feasible, so a limit
        # (1), "infeasible" (2), "unbounded" (3) and numerical trouble (4) are all no verdict.
        if answer.status:
            raise _undecided(answer.message)
        if gains @ answer.x <= TIE:
            return None
        direction = (answer.x / np.abs(answer.x).max()) @ basis
        verdict = _verdict_on(likelihood, direction, most)
        if not len(verdict.moves):
            return (direction, verdict.n_left) if verdict.n_moved else None
        added = verdict.rows @ basis.T
        added /= np.abs(added).max(axis=1, keepdims=True)
        constraints = np.vstack([constraints, added])
    raise _undecided(f"no answer in {_MAX_ROUNDS} rounds")


def _undecided(cause: str) -> InputError:
    return InputError(
        f"The check for separation failed ({cause}), so there is no result. Look for nearly "
        "collinear columns and for extreme values."
    )


def _verdict_on(likelihood: Likelihood, direction: Array, most: int) -> "_Verdict":
    summarise = partial(_Verdict.of, likelihood.family, likelihood.predictor, direction, most)
    return likelihood.rows.reduce(summarise, _Verdict.merge, "Checking for separation")


def _signs(family: Family, block: Block) -> tuple[Array, Array | bool]:
    used = True if (weights := block.total_weights) is None else weights > 0
    return family.sides(block.y) * used, used


def _signed_sums(family: Family, of: Predictor, block: Block) -> Array:
    return transposed_product(block.X, of.shift, _signs(family, block)[0])


@dataclass(frozen=True)
class _Verdict:
    """How many rows a direction moves and leaves, and the ``most`` that contradict it worst."""

    n_moved: int
    n_left: int
    moves: Array
    rows: Array
    most: int

    @classmethod
    def of(
        cls, family: Family, of: Predictor, direction: Array, most: int, block: Block
    ) -> "_Verdict":
        (signs, used), [moves] = _signs(family, block), of.changes(block, [direction])
        # A row that is on no bound may move neither way.
        signs = np.where((signs == 0) & used, -np.sign(moves), signs)
        moves *= signs
        wrong = np.flatnonzero(moves < -TIE)
        wrong = wrong[_worst(moves[wrong], most)]
        rows = np.column_stack([np.ones(len(wrong)), block.X.select(wrong).to_numpy() - of.shift])
        n_left = int(np.count_nonzero((moves <= TIE) & used))
        return cls(int((moves > TIE).sum()), n_left, moves[wrong], rows * signs[wrong, None], most)

    def merge(self, other: "_Verdict") -> "_Verdict":
        moves, rows = np.append(self.moves, other.moves), np.vstack([self.rows, other.rows])
        worst, n_left = _worst(moves, self.most), self.n_left + other.n_left
        return _Verdict(self.n_moved + other.n_moved, n_left, moves[worst], rows[worst], self.most)


def _worst(moves: Array, most: int) -> Array:
    """Rows that tie are mostly copies, of which one is enough."""
    return np.unique(moves, return_index=True)[1][:most]
