"""Risk sets, and Cox's partial likelihood over them with Efron's treatment of ties.

A set holds the rows of one stratum that are at risk at one time of an event. With weights w and the
risks r = w exp(η), let S be the sum of r over a set, and D the sum over its d tied events, whose
weights add up to W. Then

    log L = Σ over events of w η - Σ over sets of (W / d) Σ over k < d of log(S - D k / d).

All else follows from S, D and the first two moments of c = (D k / d) / (S - D k / d), which is zero
without ties (Efron 1977; Therneau and Grambsch 2000, Modeling Survival Data, sections 3.3 and 7.3).
"""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core import risk_kernels
from oblong.core.lazy import lazy
from oblong.core.records import Array
from oblong.core.sorting import dense_ranks, sort_with_order

# A set whose risk is a smaller share of the highest has a hazard whose square may overflow.
_LEAST_RISK = 1e-140


@dataclass(frozen=True)
class RiskSets:
    """Sets are numbered by stratum, and then from the latest time back. Rows may be in any order.

    Attributes
    ----------
    times, strata, is_fresh : (n_sets,)
        A fresh set shares no row with the one before it, as at the start of a stratum.
    weights, is_event, first, last : (n_rows,)
        A row is in the sets from ``first`` to just before ``last``, or the next fresh set. Each is
        n_sets where there is no such set. A row of weight zero has no event.
    entering, entered, leaving, left
        Set g gains the rows ``entering[entered[g]:entered[g + 1]]``, and loses others likewise.
    """

    times: Array
    strata: Array
    is_fresh: Array
    weights: Array
    is_event: Array
    first: Array
    last: Array
    entering: Array
    entered: Array
    leaving: Array
    left: Array

    @classmethod
    def of(cls, y: Array, strata: Array | None = None, weights: Array | None = None) -> "RiskSets":
        """``y`` is a survival response, and ``strata`` numbers each row's from 0."""
        order, sets = sorted_risk_sets(y, strata, weights)
        places = np.argsort(order)
        by_row = {name: getattr(sets, name)[places] for name in _BY_ROW}
        return replace(sets, entering=order[sets.entering], leaving=order[sets.leaving], **by_row)

    @lazy
    def event_weights(self) -> Array:
        """Each row's weight if it has an event, and otherwise zero."""
        return self.weights * self.is_event

    @lazy
    def set_weights(self) -> Array:
        """W, the weight of each set's events."""
        return np.bincount(self.first, self.event_weights, len(self.times) + 1)[:-1]

    @lazy
    def event_sets(self) -> Array:
        """The set of each event, in the order of the sets."""
        return self.first[self.entering[self.is_event[self.entering]]]

    @lazy
    def tie_weights(self) -> Array:
        """W / d, for each event in that order."""
        return (self.set_weights / np.bincount(self.event_sets))[self.event_sets]

    @lazy
    def _unused(self) -> Array:
        """The rows that count in no set, whose predictors may be anything."""
        return np.flatnonzero((self.first == len(self.times)) | (self.weights == 0))

    @property
    def _moves(self) -> tuple[Array, ...]:
        return self.entering, self.entered, self.leaving, self.left, self.is_fresh

    def evaluate(self, predictor: Array) -> "PartialLikelihood":
        """The likelihood and its derivatives at a linear predictor, of shape (n_rows,)."""
        risks = predictor.copy()
        risks[self._unused] = -np.inf
        shift = float(risks.max()) if len(self.times) else 0.0
        np.exp(np.subtract(risks, shift, out=risks), out=risks)
        risks *= self.weights
        sums, denominators = np.empty((4, len(self.times))), np.empty(len(self.tie_weights))
        risk_kernels.sum_risks(risks, self.is_event, *self._moves, sums, denominators)
        value = -np.inf
        if denominators.min(initial=1.0) > _LEAST_RISK:
            logs = self.tie_weights @ np.log(denominators) + shift * self.tie_weights.sum()
            value = self.event_weights @ predictor - logs
        return PartialLikelihood(self, float(value), shift, risks, sums, denominators)

    def kaplan_meier(self) -> Array:
        """The product-limit estimate of survival just after each time, for rows of one stratum."""
        sums, denominators = np.empty((4, len(self.times))), np.empty(len(self.event_sets))
        risk_kernels.sum_risks(self.weights, self.is_event, *self._moves, sums, denominators)
        return np.cumprod((1 - sums[1] / sums[0])[::-1])[::-1]

    def while_at_risk(self, steps: Array) -> Array:
        """For each row, the sum of ``steps``, of shape (n_sets, ...), over the sets it is in."""
        flat = np.ascontiguousarray(steps).reshape(len(steps), int(np.prod(steps.shape[1:])))
        sums = risk_kernels.accumulate(flat, self.is_fresh)
        sums = sums.reshape(len(sums), *steps.shape[1:])
        totals = sums.take(self.first, axis=0)
        totals[self.leaving] -= sums[self.last[self.leaving]]
        return totals

    def concordance(self, predictor: Array) -> float:
        """Harrell's: how often the row that ends first has the higher predictor, ties being half.

        Pairs lie within a stratum and weigh the product of their weights. NaN if none compares.
        """
        ranks = dense_ranks(predictor)
        concordant, comparable = risk_kernels.count_pairs(
            ranks, self.weights, self.is_event, self.last, *self._moves
        )
        return concordant / comparable if comparable > 0 else np.nan


_BY_ROW = ("weights", "is_event", "first", "last")


def sorted_risk_sets(
    y: Array, strata: Array | None = None, weights: Array | None = None
) -> tuple[Array, RiskSets]:
    """An order of the rows in which passes read memory straight through, and their sets in it."""
    n_rows, (stops, order) = len(y), sort_with_order(-y[:, -2])
    np.negative(stops, out=stops)
    if strata is not None:
        grouped = np.argsort(strata.astype(np.min_scalar_type(strata.max()))[order], kind="stable")
        stops, order = stops[grouped], order[grouped]
    codes = np.zeros(n_rows, np.intp) if strata is None else strata[order].astype(np.intp)
    is_event = (y[:, -1] > 0)[order]
    weights = np.ones(n_rows) if weights is None else weights[order]
    is_event &= weights > 0
    first, times, set_strata = np.full(n_rows, -1), np.empty(n_rows), np.empty(n_rows, np.intp)
    n_sets = risk_kernels.number_sets(stops, is_event, codes, first, times, set_strata)
    times, set_strata = times[:n_sets], set_strata[:n_sets]
    first[first < 0] = n_sets
    last, is_fresh = np.full(n_rows, n_sets), np.diff(set_strata, prepend=-1) != 0
    leaving = np.empty(0, np.intp)
    if y.shape[1] == 3:
        risk_kernels.find_exits(y[order, 0], is_event, first, times, set_strata, last, is_fresh)
        first[first == last] = n_sets
        last[(first == n_sets) | np.append(is_fresh, True)[last]] = n_sets
        leaving = np.flatnonzero(last < n_sets)
        leaving = leaving[np.argsort(last[leaving])]
    entering = np.flatnonzero(first < n_sets)
    entered, left = (_offsets(sets, n_sets) for sets in (first, last[leaving]))
    moves = entering, entered, leaving, left
    return order, RiskSets(times, set_strata, is_fresh, weights, is_event, first, last, *moves)


def _offsets(sets: Array, n_sets: int) -> Array:
    return np.append(0, np.bincount(sets, minlength=n_sets + 1)[:n_sets].cumsum())


@dataclass(frozen=True)
class PartialLikelihood:
    """``risks`` are w exp(η - shift), and the rows of ``sums`` are S, D, and the means of c and c².

    ``denominators`` are each event's S - D k / d. The gradient in η is ``residuals``. For columns
    X, with M = ``mean_rows(X)``, the information is X' diag(expected) X - M'M.
    """

    sets: RiskSets
    log_likelihood: float
    shift: float
    risks: Array
    sums: Array
    denominators: Array

    @lazy
    def hazards(self) -> Array:
        """The step of the cumulative hazard at each set, for a row whose η is ``shift``."""
        return self.sets.set_weights * (1 + self.sums[2]) / self.sums[0]

    @lazy
    def expected(self) -> Array:
        """Each row's expected number of events, times its weight."""
        return self.exposures(1.0)

    @property
    def residuals(self) -> Array:
        """The martingale residuals, times the weights."""
        return self.sets.event_weights - self.expected

    def exposures(self, factors: Array | float) -> Array:
        """``expected``, with each set's part multiplied by a factor."""
        sets, (_, tied, c, _) = self.sets, self.sums
        totals = sets.while_at_risk(self.hazards * factors)
        if c.any():  # A tied event is at risk for only a part of its own time.
            relief = np.append(factors * sets.set_weights * c / np.where(c > 0, tied, 1.0), 0.0)
            totals -= relief[sets.first] * sets.is_event
        totals *= self.risks
        return totals

    def means(
        self, X: Array, within: slice | None = None, running: Array | None = None
    ) -> tuple[Array, Array]:
        """For each set, the mean of X by risk, and its excess over the mean of any tied events.

        Efron's k-th mean is the first plus c times the second. For a range of the sets, ``running``
        holds the sum of risk times X over the set before, and is brought up to date.
        """
        sets, within = self.sets, within or slice(0, len(self.sets.times))
        shape = (within.stop - within.start, X.shape[1])
        means, gaps = np.empty(shape), np.zeros(shape)
        running = np.zeros(X.shape[1]) if running is None else running
        risk_kernels.sum_columns(
            np.ascontiguousarray(X),
            self.risks,
            sets.is_event,
            *sets._moves,
            self.sums,
            within.start,
            running,
            means,
            gaps,
        )
        return means, gaps

    def mean_rows(self, X: Array) -> Array:
        """M, with at most one row for each event."""
        (means, gaps), (_, _, c, squares) = self.means(X), self.sums
        roots, tied = np.sqrt(self.sets.set_weights)[:, None], c > 0
        spreads = np.sqrt(squares - c * c)[tied, None]
        return np.vstack([roots * (means + c[:, None] * gaps), (roots * gaps)[tied] * spreads])
