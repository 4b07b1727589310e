"""The families of response, and the links that each may take.

Each has the mean μ and the variance φ V(μ) (McCullagh and Nelder 1989, section 2.2).
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from oblong.core.losses import (
    LOGISTIC,
    GammaLoss,
    Loss,
    NegativeBinomialLoss,
    PoissonLoss,
    ProbitLoss,
)
from oblong.core.option_names import option
from oblong.core.options import check_choice, plain_spelling
from oblong.core.records import Array
from oblong.core.rows.response_range import ResponseRange


@dataclass(frozen=True)
class Family:
    """``links`` gives the loss under each link, the default first.

    A row's log-likelihood is its constant, less its weighted loss over the dispersion. That is
    ``dispersion``, unless it is None and has to be estimated.
    """

    name: ClassVar[str]
    links: ClassVar[dict[str, Loss]]
    dispersion: ClassVar[float | None] = 1.0

    link_name: str

    @property
    def loss(self) -> Loss:
        return self.links[self.link_name]

    @property
    def range(self) -> ResponseRange:
        raise NotImplementedError

    def sides(self, y: Array) -> Array:
        """1 or -1 for a response that only a predictor of that sign and no bound fits; else 0."""
        return np.subtract(y == self.range.high, y == 0, dtype=np.float64)

    def variances(self, means: Array) -> Array:
        """At a dispersion of 1."""
        raise NotImplementedError

    def least_losses(self, y: Array) -> Array:
        """The loss of a row whose mean is its response."""
        raise NotImplementedError

    def constants(self, y: Array, weights: Array, frequencies: Array, dispersion: float) -> Array:
        """Each for all the observations that its row stands for."""
        raise NotImplementedError

    def sampling_sizes(self, y: Array, mean: float) -> Array:
        """Chances for a pilot, which average 2. Rare and large responses hold most information."""
        return 1 + y / mean


class Binomial(Family):
    name = "binomial"
    links: ClassVar = {"logit": LOGISTIC, "probit": ProbitLoss()}

    @property
    def range(self) -> ResponseRange:
        rule = (
            "A binomial response is 0 or 1, one of two text levels, or a share. Of two other "
            f"codes, name the one that is yes with {option('event')}. For counts of "
            f"successes, divide by the trials and give those as {option('frequencies')}."
        )
        return ResponseRange(0.0, 1.0, rule)

    def variances(self, means: Array) -> Array:
        return means * (1 - means)

    def least_losses(self, y: Array) -> Array:
        return special.entr(y) + special.entr(1 - y)

    def constants(self, y: Array, weights: Array, frequencies: Array, dispersion: float) -> Array:
        yes, no = frequencies * y, frequencies * (1 - y)
        ways = special.gammaln(frequencies + 1) - special.gammaln(yes + 1) - special.gammaln(no + 1)
        return weights * ways

    def sampling_sizes(self, y: Array, mean: float) -> Array:
        return y * (1 / mean - 1 / (1 - mean)) + 1 / (1 - mean)


class Poisson(Family):
    name = "poisson"
    links: ClassVar = {"log": PoissonLoss()}

    @property
    def range(self) -> ResponseRange:
        return ResponseRange(0.0, np.inf, "A Poisson response cannot be negative.")

    def variances(self, means: Array) -> Array:
        return means

    def least_losses(self, y: Array) -> Array:
        return y + special.entr(y)

    def constants(self, y: Array, weights: Array, frequencies: Array, dispersion: float) -> Array:
        return -weights * frequencies * special.gammaln(y + 1)


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """With the shape ``theta`` held fixed. Poisson is its limit."""

    name = "negative-binomial"
    links: ClassVar = Poisson.links

    theta: float = np.inf

    @property
    def loss(self) -> Loss:
        return PoissonLoss() if np.isinf(self.theta) else NegativeBinomialLoss(self.theta)

    @property
    def range(self) -> ResponseRange:
        return ResponseRange(0.0, np.inf, "A negative binomial response cannot be negative.")

    def variances(self, means: Array) -> Array:
        return means * (1 + means / self.theta)

    def least_losses(self, y: Array) -> Array:
        spread = y if np.isinf(self.theta) else (y + self.theta) * np.log1p(y / self.theta)
        return spread + special.entr(y)

    def constants(self, y: Array, weights: Array, frequencies: Array, dispersion: float) -> Array:
        found, theta = -special.gammaln(y + 1), self.theta
        if np.isfinite(theta):
            found += special.gammaln(y + theta) - special.gammaln(theta) - y * np.log(theta)
        return weights * frequencies * found


class Gamma(Family):
    name = "gamma"
    links: ClassVar = {"log": GammaLoss()}
    dispersion = None

    @property
    def range(self) -> ResponseRange:
        rule = f"A gamma response must be positive; {option('family', 'poisson')} also takes zeros."
        return ResponseRange(np.finfo(np.float64).tiny, np.inf, rule)

    def variances(self, means: Array) -> Array:
        return np.square(means)

    def least_losses(self, y: Array) -> Array:
        return 1 + np.log(y)

    def constants(self, y: Array, weights: Array, frequencies: Array, dispersion: float) -> Array:
        shapes = weights / dispersion
        found = special.xlogy(shapes, shapes * y) - special.gammaln(shapes) - np.log(y)
        return frequencies * np.where(shapes > 0, found, 0.0)


FAMILIES: dict[str, type[Family]] = {
    kind.name: kind for kind in (Binomial, Poisson, NegativeBinomial, Gamma)
}
# The names that R, Stata and statsmodels use, each with any link that it implies.
_SPELLINGS: dict[str, tuple[str, str | None]] = {
    **{plain_spelling(name): (name, None) for name in FAMILIES},
    **dict.fromkeys(("binary", "bernoulli", "quasibinomial"), ("binomial", None)),
    **dict.fromkeys(("logit", "logistic"), ("binomial", "logit")),
    "probit": ("binomial", "probit"),
    **dict.fromkeys(("quasipoisson", "ppml"), ("poisson", None)),
    **dict.fromkeys(
        ("negbin", "negbinomial", "nbinom", "nbinom2", "nbreg", "nb", "nb2"),
        ("negative-binomial", None),
    ),
}


def choose_family(name: str, link: str | None) -> Family:
    known, implied = _SPELLINGS.get(plain_spelling(name), (name, None))
    check_choice("family", known, FAMILIES)
    kind = FAMILIES[known]
    links = [implied] if implied else list(kind.links)
    link = links[0] if link is None else plain_spelling(link)
    check_choice(f"link for the {name} family", link, links)
    return kind(link)


def is_binomial(name: str) -> bool:
    return _SPELLINGS.get(plain_spelling(name), ("",))[0] == Binomial.name
