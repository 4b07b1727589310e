"""The default errors: the simplest kind that the data show to be safe, and the reason for it."""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.inference import INTERCEPT
from oblong.linear.covariance.heteroskedasticity import (
    AMPLE_SCORE_DF,
    MIN_SAMPLED_ROWS,
    TOLERANCE,
    NoiseSample,
    largest_other_gap,
    sample_noise,
    term_gaps,
)
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Covariance, Estimate, sandwich
from oblong.linear.estimates import fewest_df_to_invert
from oblong.linear.scores import Scores

# The study in docs/studies/least-squares.md gives the coverage that these thresholds reach.
_MIN_DF_TO_AGREE = 50
_MARGIN = 0.1  # A variance may differ by this share, beyond what chance explains.
_MAX_ROWS_FOR_HC3 = 5000  # With more, a second pass for HC3 changes too little to pay.
_AMPLE_DF = 1000
_HEAVY_DF = 15  # If a few residuals bring a term below this, agreement is a matter of luck.
_HC1, _HC2, _HC3 = Robust("hc1", scaled=True), Robust("hc2", 1), Robust("hc3", 2)
_EXACT_FIT = 1e-12
AGREEMENT = "robust errors agree with them"


@dataclass(frozen=True)
class Automatic(Covariance):
    """``sample`` may come from the fit's own pass, which saves even noise another."""

    name: str = "auto"
    lags: int | None = None
    sample: NoiseSample | None = None

    def estimate(self, scores: Scores) -> Estimate:
        roles, solution = scores.rows.variables.roles, scores.solution
        if scores.df <= 0 or not solution.rank:
            return scores.classical(), ()
        if roles.time and scores.candidates and self.lags is None:
            from oblong.linear.covariance.panels import choose_for_panel

            found, reason = choose_for_panel(scores)
        elif roles.clusters and self.lags is None:  # Numba loads only for the fits that use it.
            from oblong.linear.covariance.few_clusters import choose_for_clusters

            found, reason = choose_for_clusters(scores)
            if roles.time:
                reason += "; clusters allow for any serial correlation, so time is not used"
        elif roles.time:
            from oblong.linear.covariance.serial import SerialCorrelation

            found = SerialCorrelation(lags=self.lags, adjusted=True).estimate(
                scores.clustered_by(())
            )
            reason = "rows have periods, so noise may be correlated over time"
        elif solution.residual_norm <= _EXACT_FIT * solution.total_norm:
            found, reason = (scores.classical(), ()), "the fit is exact"
        else:
            found, reason = _choose_for_rows(scores, self.sample or sample_noise(scores))
        return replace(found[0], reason=reason), found[1]

    def keeps_classical(self, scores: Scores) -> bool:
        """Whether it would, judged on many rows by a sample alone, so a few refusals are wrong."""
        if scores.n_rows < MIN_SAMPLED_ROWS:
            return self.estimate(scores)[0].cov_type == "classical"
        return sample_noise(scores).shows_homoskedasticity(scores)


def _choose_for_rows(scores: Scores, sample: NoiseSample) -> tuple[Estimate, str]:
    """The sample only saves passes: it leads where the checks on all rows would."""
    if sample.shows_homoskedasticity(scores):
        return (scores.classical(), ()), AGREEMENT
    ample = _ample_df(scores.solution.rank)
    has_leverage = not scores.n_absorbed or scores.absorbed_leverage is not None
    robust = _HC1
    if not sample.shows_many_rows(scores, ample):
        robust = replace(_HC2 if has_leverage else _HC1, adjusted=True)
    meat, df = robust.meat(scores), np.full(scores.deciding_terms.sum(), np.inf)
    is_heavy = False
    if meat.term_df is not None and meat.design_df is not None:
        by_scores = meat.term_df[scores.deciding_terms]
        is_heavy = bool(
            (by_scores < np.minimum(meat.design_df[scores.deciding_terms] / 2, _HEAVY_DF)).any()
        )
        if meat.design_df[scores.solution.kept].min() < ample or by_scores.min() < AMPLE_SCORE_DF:
            df = meat.design_df[scores.deciding_terms]
        else:
            unadjusted = replace(meat, term_df=None, design_df=None)
            robust, meat = _HC1, _HC1.meat(scores) if robust.leverage_power else unadjusted

    found = sandwich(robust.name, scores, meat)
    gaps = term_gaps(scores, found[0].root)
    chance = np.sqrt(2 / df)  # The standard deviation of a gap when the noise is even.
    allowed = np.maximum(TOLERANCE, _MARGIN + chance)
    is_close = (np.abs(gaps) < allowed).all() and df.min() >= _MIN_DF_TO_AGREE and not found[1]
    if is_close and not is_heavy and largest_other_gap(scores, meat.root) < allowed.max():
        return (scores.classical(), ()), AGREEMENT
    # The largest of k such gaps is about √(2 log k) of those.
    by_chance = np.maximum(allowed, _MARGIN + chance * np.sqrt(1 + 2 * np.log(len(df))))
    if (gaps < by_chance).all() and not is_heavy:
        return found, "the data do not show that classical errors agree with them"
    if robust.leverage_power and scores.n_rows <= _MAX_ROWS_FOR_HC3:
        found = sandwich(_HC3.name, scores, replace(meat, root=_HC3.meat(scores).root))
    if (gaps < by_chance).all():
        return found, "a few large residuals make up much of some term's variance"
    gaps = term_gaps(scores, found[0].root)
    name = [INTERCEPT, *scores.rows.labels][np.flatnonzero(scores.deciding_terms)[gaps.argmax()]]
    ratio = f"the error of {name!r} is {np.sqrt(1 + gaps.max()):.2f} times the classical one"
    return found, f"noise is uneven (heteroskedasticity): {ratio}"


def _ample_df(n_terms: int) -> float:
    """With so many rows behind each term, leverage and the errors' own noise no longer matter."""
    return max(_AMPLE_DF, fewest_df_to_invert(n_terms))
