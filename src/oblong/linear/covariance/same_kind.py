"""Errors of the kind that another fit on the same rows was given."""

from dataclasses import dataclass, replace

from oblong.linear.covariance.choice import COVARIANCES
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Covariance, Estimate
from oblong.linear.records import Uncertainty
from oblong.linear.scores import Scores


def with_clusters_of(like: Uncertainty, scores: Scores) -> Scores:
    """The scores with those of their clusters and candidates that the other errors rest on."""
    keys = scores.candidates or scores.rows.variables.roles.clusters
    return scores.clustered_by(tuple(key for key in keys if ":".join(key) in like.cluster_names))


@dataclass(frozen=True)
class SameKind(Covariance):
    """The type ``name`` on the clusters and lags of ``like``. ``adjusted`` is as in the default."""

    like: Uncertainty
    name: str
    adjusted: bool = False

    def estimate(self, scores: Scores) -> Estimate:
        scores, kind = with_clusters_of(self.like, scores), COVARIANCES.get(self.name)
        if kind is not None:
            kind = replace(kind, adjusted=self.adjusted) if isinstance(kind, Robust) else kind
            return kind.estimate(scores)
        # Numba loads only for the fits that use it.
        from oblong.linear.covariance import clustered, jackknife, panels, serial

        by_unit = clustered.Clustered(adjusted=self.adjusted)
        by_period = serial.SerialCorrelation(lags=self.like.lags, adjusted=self.adjusted)
        if self.like.variant == panels.SUMMED:
            found, cautions = by_unit.estimate(scores)
            return panels.add_errors(
                found, by_period.estimate(scores.clustered_by(()))[0]
            ), cautions
        if self.name == "jackknife":
            return jackknife.Jackknife(may_approximate=True, adjusted=self.adjusted).estimate(
                scores
            )
        return (by_period if self.name == "hac" else by_unit).estimate(scores)
