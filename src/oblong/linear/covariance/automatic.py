"""The default errors: the simplest kind that the data show to be safe, and the reason for it."""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.inference import INTERCEPT
from oblong.linear.covariance.evenness import (
    MIN_SAMPLED_ROWS,
    TOLERANCE,
    NoiseSample,
    gaps_from_classical,
    sample_noise,
)
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Covariance, Estimate, Scores, sandwich

# The study in docs/studies/least-squares.md gives the coverage that these thresholds reach.
_MIN_DF_TO_AGREE = 50
_MARGIN = 0.1  # A variance may differ by this share, beyond what chance explains.
_MAX_ROWS_FOR_HC3 = 5000  # With more, a second pass for HC3 changes too little to pay.
_EXACT_FIT = 1e-12
AGREEMENT = "robust errors agree with them"


@dataclass(frozen=True)
class Automatic(Covariance):
    """``sample`` may come from the fit's own pass, which spares even noise another."""

    name: str = "auto"
    lags: int | None = None
    sample: NoiseSample | None = None

    def estimate(self, scores: Scores) -> Estimate:
        roles, solution = scores.rows.variables.roles, scores.solution
        if scores.df <= 0 or not solution.rank:
            return scores.classical(), ()
        if roles.clusters:  # Numba loads only for the fits that use it.
            from oblong.linear.covariance.few_clusters import choose_for_clusters

            found, reason = choose_for_clusters(scores)
            if roles.time:
                reason += "; clusters allow for any serial correlation, so time is not used"
        elif roles.time:
            from oblong.linear.covariance.serial import SerialCorrelation

            found = SerialCorrelation(lags=self.lags, adjusted=True).estimate(scores)
            reason = "rows have periods, so noise may be correlated over time"
        elif solution.residual_norm <= _EXACT_FIT * solution.total_norm:
            found, reason = (scores.classical(), ()), "the fit is exact"
        else:
            found, reason = self._for_rows(scores)
        return replace(found[0], reason=reason), found[1]

    def keeps_classical(self, scores: Scores) -> bool:
        """Whether it would, judged on many rows by a sample alone, so a few refusals are wrong."""
        if scores.n_rows < MIN_SAMPLED_ROWS:
            return self.estimate(scores)[0].cov_type == "classical"
        return sample_noise(scores).shows_even_noise(scores)

    def _for_rows(self, scores: Scores) -> tuple[Estimate, str]:
        if (self.sample or sample_noise(scores)).shows_even_noise(scores):
            return (scores.classical(), ()), AGREEMENT
        has_leverage = not scores.n_absorbed or scores.absorbed_leverage is not None
        robust = Robust("hc2", 1) if has_leverage else Robust("hc1", scaled=True)
        meat = replace(robust, adjusted=True).meat(scores)
        assert meat.term_df is not None
        kept = scores.deciding_terms
        own, others = gaps_from_classical(scores, meat.products)
        df = meat.term_df[kept]
        chance = np.sqrt(2 / df)  # The standard deviation of a gap when the noise is even.
        allowed = np.maximum(TOLERANCE, _MARGIN + chance)
        is_close = (np.abs(own) < allowed).all() and others < allowed.max()
        if is_close and df.min() >= _MIN_DF_TO_AGREE and meat.confined is None:
            return (scores.classical(), ()), AGREEMENT
        # The largest of k such gaps is about √(2 log k) of those.
        if (own < np.maximum(allowed, _MARGIN + chance * np.sqrt(1 + 2 * np.log(len(df))))).all():
            reason = "the data do not show that classical errors agree with them"
            return sandwich(robust.name, scores, meat), reason
        if has_leverage and scores.n_rows <= _MAX_ROWS_FOR_HC3:
            robust = Robust("hc3", 2)
            meat = replace(meat, products=robust.products(scores)[0])
        worst = int(own.argmax())
        name = [INTERCEPT, *scores.rows.labels][np.flatnonzero(kept)[worst]]
        ratio = np.sqrt(1 + gaps_from_classical(scores, meat.products)[0][worst])
        reason = f"noise is uneven: the error of {name!r} is {ratio:.2f} times the classical one"
        return sandwich(robust.name, scores, meat), reason
