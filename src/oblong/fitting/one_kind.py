"""One kind of errors for fits that will stand side by side: the most cautious that any chose.

Otherwise a column's error would change with the rule that chose it, and not only with the model.
The clusters are settled first, since a fit chooses its kind anew once it has others.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from oblong.core.errors import Caution
from oblong.core.method import Method
from oblong.core.rows.variables import Key
from oblong.linear.method import LinearMethod
from oblong.linear.records import LinearFit, Uncertainty
from oblong.linear.summary import name_errors

# Among kinds with the same groups, each corrects the one before it upwards.
_BY_CAUTION = ("classical", "hc0", "hc1", "hc2", "hc3", "cluster", "jackknife")


@dataclass(frozen=True)
class Stricter:
    """The errors of the fit ``leader``, and what the ``others`` need in order to have them."""

    leader: str
    uncertainty: Uncertainty
    others: list[str]
    clusters: tuple[Key, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    def refusal(self, reason: str) -> Caution:
        return Caution(
            "data",
            f"This fit keeps its own kind of errors, unlike {self.leader!r} "
            f"({name_errors(self.uncertainty)}). {reason}",
        )

    def settle(self, method: Method, before: Uncertainty) -> None:
        """Say why. A kind that is named would lose the default's degrees of freedom."""
        assert isinstance(method, LinearMethod)
        fit = method.linear_fit
        found = replace(fit.uncertainty, reason=f"the fit {self.leader!r} beside it needs them")
        is_comparable = before.groups == found.groups and not found.n_imputations
        if before.adjusted and not found.adjusted and is_comparable:
            kept = ("term_df", "design_root", "n_confined", "adjusted")
            found = replace(found, **{name: getattr(before, name) for name in kept})
        fit, result = replace(fit, uncertainty=found), method.result_
        method.result_ = fit if isinstance(result, LinearFit) else replace(result, linear=fit)


def _chosen(methods: Mapping[str, Method]) -> dict[str, Uncertainty]:
    """The errors of the fits that were free to choose them, and had any."""
    return {
        name: method.linear_fit.uncertainty
        for name, method in methods.items()
        if isinstance(method, LinearMethod) and method.options().get("cov_type") == "auto"
        if method.linear_fit.uncertainty.df > 0
    }


def same_groups(methods: Mapping[str, Method]) -> Stricter | None:
    """A fit chooses among its effects, so one with more has judged the choice of one with fewer.

    Among the fits that no other extends, the fewest groups lead.
    """
    chosen = _chosen(methods)
    effects = {name: frozenset(methods[name].variables_.roles.absorb) for name in chosen}
    grouped = [name for name, errors in chosen.items() if errors.groups]
    sets = {effects[name] for name in grouped}
    fullest = [name for name in grouped if not any(effects[name] < other for other in sets)]
    if not fullest:
        return None
    leader = min(fullest, key=lambda name: min(chosen[name].n_groups))
    errors = chosen[leader]
    if not (others := [name for name in chosen if chosen[name].groups != errors.groups]):
        return None
    clusters = _clusters(methods[leader], errors)
    options = {"cov_type": "hac"} if errors.cov_type == "hac" and not clusters else {}
    return Stricter(leader, errors, others, clusters, options)


def same_kind(methods: Mapping[str, Method]) -> Stricter | None:
    chosen = {
        name: errors for name, errors in _chosen(methods).items() if errors.cov_type in _BY_CAUTION
    }
    if not chosen:
        return None
    leader = max(chosen, key=lambda name: _BY_CAUTION.index(chosen[name].cov_type))
    errors = chosen[leader]
    others = [
        name
        for name, own in chosen.items()
        if own.cov_type != errors.cov_type and own.groups == errors.groups
    ]
    if not others:
        return None
    clusters = _clusters(methods[leader], errors)
    return Stricter(leader, errors, others, clusters, {"cov_type": errors.cov_type})


def _clusters(method: Method, errors: Uncertainty) -> tuple[Key, ...]:
    roles = method.variables_.roles
    keys = {":".join(key): key for key in (*roles.clusters, *roles.absorb)}
    return tuple(keys.get(name) or tuple(name.split(":")) for name in errors.cluster_names)
