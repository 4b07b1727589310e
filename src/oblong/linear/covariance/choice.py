"""Which covariance a ``cov_type`` means, given the roles that the rows have."""

import re
from collections.abc import Collection

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.options import check_choice, check_optional_count
from oblong.core.rows.variables import Roles
from oblong.linear.covariance.automatic import Automatic
from oblong.linear.covariance.robust import Robust
from oblong.linear.covariance.sandwich import Classical, Covariance

ROBUST = (Robust("hc0"), Robust("hc1", scaled=True), Robust("hc2", 1), Robust("hc3", 2))
# The types for independent rows.
COVARIANCES: dict[str, Covariance] = {
    kind.name: kind for kind in (Automatic(), Classical(), *ROBUST)
}
ROBUST_TYPES = tuple(kind.name for kind in ROBUST)
COV_TYPES = (*COVARIANCES, "cluster", "jackknife", "hac", "wild")
_CLUSTERED_TYPES = ("cluster", "jackknife", "wild")
# What R, Stata and statsmodels call them, in lower case and without hyphens or underscores.
_SPELLINGS = {
    **dict.fromkeys(["iid", "nonrobust", "ols", "standard", "unadjusted", "const"], "classical"),
    **dict.fromkeys(["robust", "hetero", "heteroskedastic", "white"], "hc1"),
    **dict.fromkeys(["clustered", "crv1", "cr1"], "cluster"),
    **dict.fromkeys(["crv3", "cr3"], "jackknife"),
    **dict.fromkeys(["neweywest", "nw", "driscollkraay", "dk"], "hac"),
    **dict.fromkeys(["wildbootstrap", "wildcluster", "boottest"], "wild"),
}


def read_cov_type(given: str, choices: Collection[str] = COV_TYPES, name: str = "cov_type") -> str:
    """Our name for a kind of errors, from any of its usual spellings."""
    plain = re.sub(r"[-_ ]", "", str(given).lower())
    found = _SPELLINGS.get(plain, plain)
    check_choice(name, found if found in choices else given, choices)
    return found


def choose_covariance(cov_type: str, roles: Roles, lags: int | None = None) -> Covariance:
    cov_type = read_cov_type(cov_type)
    check_optional_count("lags", lags, 0)
    _check_roles(cov_type, roles, lags)
    if cov_type == "auto":
        return Automatic(lags=lags)
    if cov_type in COVARIANCES:
        return COVARIANCES[cov_type]
    # Numba loads only for the fits that use it.
    from oblong.linear.covariance import clustered, jackknife, serial, wild

    grouped = (
        clustered.Clustered(),
        jackknife.Jackknife(),
        serial.SerialCorrelation(lags=lags),
        wild.WildBootstrap(),
    )
    return next(kind for kind in grouped if kind.name == cov_type)


def takes_default_clusters(cov_type: str, roles: Roles) -> bool:
    """Whether absorbed categories or a panel's units stand in for clusters that were not named."""
    return _has_candidates(roles) and not roles.clusters and cov_type in ("auto", *_CLUSTERED_TYPES)


def _has_candidates(roles: Roles) -> bool:
    return bool(roles.absorb or roles.panel[:-1])


def _check_roles(cov_type: str, roles: Roles, lags: int | None) -> None:
    named = option("cov_type", cov_type)
    if roles.clusters and cov_type in ("classical", *ROBUST_TYPES):
        raise InputError(f"Clusters give clustered errors, which cannot go with {named}.")
    is_clustered = cov_type in _CLUSTERED_TYPES and (roles.clusters or _has_candidates(roles))
    if roles.time and cov_type not in ("auto", "hac") and not is_clustered:
        raise InputError(f"Periods give Newey-West errors, which cannot go with {named}.")
    if cov_type in ("cluster", "wild") and not is_clustered:
        raise InputError(
            f"Clustered errors need a cluster for each row: give {option('clusters')}."
        )
    if cov_type == "hac" and not roles.time:
        raise InputError(f"Newey-West errors need a period for each row: give {option('time')}.")
    if (
        lags is not None
        and cov_type != "hac"
        and (roles.clusters or is_clustered or not roles.time)
    ):
        raise InputError(
            f"Lags are for Newey-West errors: give {option('time')} and "
            f"{option('cov_type', 'hac')}."
        )
