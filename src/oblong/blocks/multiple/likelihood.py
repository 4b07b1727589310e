"""The generalised linear fits inside a chain, which a weak prior keeps finite under separation."""

from collections.abc import Callable

import numpy as np

from oblong.core.losses import LOGISTIC, Loss
from oblong.core.records import Array
from oblong.penalized.newton import minimise, posterior_mode

# A step that moves the linear predictor by less than this, in mean square, all but arrives.
_NEAR = 0.05
# Events added for each predictor. Jeffreys's 1/2 visibly flattens strong relations.
_PRIOR_EVENTS = 0.125
# With this many events for each predictor, or in all, those change nothing.
_AMPLE_EVENTS, _MANY_EVENTS = 50, 500
# A normal prior of deviation 2.5 on standardised slopes, after Gelman, Jakulin, Pittau and Su.
_PRIOR_PRECISION = 1 / 2.5**2
# With under two events for each predictor, the prior variance of the whole linear predictor.
_THIN_VARIANCE = 5.0


def weak_prior_mode(
    loss: Loss,
    X: Array,
    y: Array,
    start: Array,
    *,
    weights: Array | float = 1.0,
    offset: Array | float = 0.0,
    precision: float = _PRIOR_PRECISION,
) -> Array:
    """The coefficients of X, which starts with the constant.

    With exponential random weights, this is a draw from the posterior: the Bayesian bootstrap. A
    normal approximation would stray far outside the likelihood where a level is rare.
    """
    prior = np.append(1e-6, np.full(X.shape[1] - 1, precision))
    return posterior_mode(loss, X, y, start, prior, weights=weights, offset=offset, tol=_NEAR)


def mode_of(
    log_likelihood: Callable[[Array], float],
    derivatives: Callable[[Array], tuple[Array, Array]],
    start: Array,
) -> Array:
    """The posterior mode under the weak prior, for a likelihood that gives its derivatives."""

    def newton_step(at: Array) -> tuple[Array, bool]:
        gradient, information = derivatives(at)
        gradient -= _PRIOR_PRECISION * at
        step = np.linalg.solve(information + _PRIOR_PRECISION * np.eye(len(at)), gradient)
        return step, gradient @ step < 1  # Within a standard error, a step all but arrives.

    return minimise(
        start, lambda at: _PRIOR_PRECISION * float(at @ at) / 2 - log_likelihood(at), newton_step
    )


def draw_levels(
    donors: Array,
    given: Array,
    weights: Array | None,
    recipients: Array,
    starts: dict[int, Array],
    count: int,
    rng: np.random.Generator,
) -> Array:
    """(count, n_recipients) levels, by a logit of each level in turn against all later ones.

    ``donors`` and ``recipients`` are rows of predictors, and ``given`` the donors' own levels,
    in rising order if there are over two, so that the rows of each logit are the last ones.
    ``starts`` keeps each logit's coefficients from one round to the next.
    """
    counts = np.bincount(given)
    drawn = np.zeros((count, len(recipients)), np.intp)
    for level, first in enumerate(counts.cumsum()[:-1] - counts[:-1]):
        own = np.ones(len(given) - first) if weights is None else weights[first:]
        is_later = given[first:] > level
        starts[level] = _draw_logit(
            donors[first:], is_later, own / own.mean(), starts.get(level), rng
        )
        goes_on = rng.logistic(size=drawn.shape) < recipients @ starts[level]
        drawn += goes_on & (drawn == level)
    return drawn


def _draw_logit(
    X: Array, events: Array, weights: Array, start: Array | None, rng: np.random.Generator
) -> Array:
    size, n_events = X.shape[1], np.count_nonzero(events)
    rarer, y = min(n_events, len(X) - n_events), events.astype(np.float64)
    precision = max(_PRIOR_PRECISION, (rarer < 2 * size) * size / _THIN_VARIANCE)
    if start is None or len(start) != size:
        start = np.append(np.log(n_events / (len(X) - n_events)), np.zeros(size - 1))
    drawn = rng.standard_exponential(len(X))
    if rarer < min(_AMPLE_EVENTS * size, max(_MANY_EVENTS, 10 * size)):
        # A bootstrap never draws an outcome that a cell lacks, so each gets a little of both.
        gram = (X.T * weights) @ X + precision * np.eye(size)
        leverages = weights * np.vecdot(X @ np.linalg.inv(gram), X)
        yes, no = rng.standard_gamma(
            leverages * (min(1, rarer / size) * _PRIOR_EVENTS), (2, len(X))
        )
        y, drawn = (drawn * y + yes) / (drawn + yes + no), drawn + yes + no
    return weak_prior_mode(LOGISTIC, X, y, start, weights=weights * drawn, precision=precision)
