"""Which covariance a ``cov_type`` means, given the roles that the rows have."""

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.options import check_choice
from oblong.core.rows.variables import Roles
from oblong.linear.covariance.clustered import Clustered
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Classical, Covariance

ROBUST = (Robust("hc0"), Robust("hc1", scaled=True), Robust("hc2", 1), Robust("hc3", 2))
COVARIANCES: dict[str, Covariance] = {it.name: it for it in (Classical(), *ROBUST, Clustered())}
ROBUST_TYPES = tuple(it.name for it in ROBUST)
COV_TYPES = ("auto", *COVARIANCES)


def choose_covariance(cov_type: str, roles: Roles, lags: int | None = None) -> Covariance:
    check_choice("cov_type", cov_type, COV_TYPES)
    if cov_type == "auto":
        cov_type = "cluster" if roles.clusters else "classical"
    if roles.clusters and cov_type != "cluster":
        raise InputError(
            f"Clusters give clustered errors, which cannot go with {option('cov_type', cov_type)}."
        )
    if cov_type == "cluster" and not roles.clusters:
        raise InputError(
            f"Clustered errors need a cluster for each row: give {option('clusters')}."
        )
    return COVARIANCES[cov_type]
