"""A clustering fit in words and tables."""

from typing import Any

import numpy as np

from oblong.clusters.records import ClusterCount, ClusterFit
from oblong.core.errors import Caution
from oblong.core.linalg.scaling import Scaling
from oblong.core.summary import Summary, Table, as_records

_TESTS = {
    "valley": "valley test",
    "residual": "repaired CluStErr test",
    "asymptotic": "published CluStErr test",
}
_FEW_ROWS_PER_GROUP = 25
_SHOWN_COLUMNS = 12
_SHOWN_GROUPS = 8


def describe(fit: ClusterFit, names: list[str]) -> Summary:
    count, second = fit.count, fit.second_count
    estimates = _p_value_columns(count, fit.alpha)
    facts = {
        "Test": _TESTS[count.test],
        "Level": fit.alpha,
        "Groups": count.n_clusters or "none accepted",
        "Columns": len(names),
        "Columns standardised": fit.standardized,
        "Rows centred": fit.rule.center_rows,
    }
    if count.critical_value is not None:
        facts |= {"Critical value": count.critical_value, "Kappa": count.kappa}
    tables = [Table("Do K groups suffice?", estimates)]
    if count.n_clusters:
        groups = {"group": np.arange(len(fit.sizes)), "rows": fit.sizes}
        tables += [Table("Groups", groups | {"share": fit.sizes / len(fit.labels)})]
        tables += [_centre_table(fit, names)]
    modelled = second if count.test == "valley" else count
    if modelled and modelled.checks:
        facts["CluStErr noise variance"] = modelled.noise_variance
        checks = {
            "assumption": list(modelled.checks),
            "p_value": list(modelled.checks.values()),
            "passed": [name not in modelled.failed_checks for name in modelled.checks],
        }
        tables.append(Table("Checks of the CluStErr noise model", checks))
    return Summary(
        title="Clustering with error control",
        n_obs=len(fit.labels),
        finding=" ".join(_verdict(c, fit) for c in (count, second) if c),
        facts=facts,
        tables=tables,
        estimates=estimates,
        notes=[*fit.notes, *_reading_notes(fit)],
        cautions=fit.cautions,
        extras={
            **_count_entries(count),
            "alpha": fit.alpha,
            "cluster_sizes": fit.sizes,
            "cluster_centers": as_records(dict(zip(names, fit.centres.T, strict=True))),
            "second_count": second and _count_entries(second),
        },
    )


def _count_entries(count: ClusterCount) -> dict[str, Any]:
    return {
        "test": count.test,
        "status": "accepted" if count.n_clusters else "none accepted",
        "n_clusters": count.n_clusters,
        "p_values": count.p_values,
        "model_checks": count.checks,
    }


def _p_value_columns(count: ClusterCount, alpha: float) -> dict[str, Any]:
    columns = {"n_clusters": np.arange(1, len(count.p_values) + 1)}
    if count.statistics is not None:
        columns["statistic"] = count.statistics
    return columns | {"p_value": count.p_values, "rejected": count.p_values <= alpha}


def _centre_table(fit: ClusterFit, names: list[str]) -> Table:
    shown = fit.centres[:_SHOWN_GROUPS, :_SHOWN_COLUMNS]
    title = "Centres"
    if shown.shape != fit.centres.shape:
        title += (
            f" ({len(shown)} of {len(fit.centres)} groups, "
            f"first {shown.shape[1]} of {len(names):,} columns)"
        )
    centres = {f"group {k}": centre for k, centre in enumerate(shown)}
    return Table(title, {"column": names[:_SHOWN_COLUMNS], **centres})


def _groups(number: int) -> str:
    return f"{number} group{'' if number == 1 else 's'}"


def _verdict(count: ClusterCount, fit: ClusterFit) -> str:
    level, n_tried = f"at level {fit.alpha:g}", len(count.p_values)
    if count.test == "valley":
        if count.n_clusters is None:
            return (
                f"There are more separated groups than the {n_tried} tried, {level}: "
                "no number of groups was accepted."
            )
        if count.n_clusters == 1:
            return f"There is at least 1 group, and no evidence of separated groups {level}."
        return f"There are at least {count.n_clusters} separated groups {level}."
    subject = f"The {_TESTS[count.test]}"
    if count.n_clusters is None:
        return (
            f"{subject} accepts no number of groups up to {n_tried}: "
            "there are more, or its noise model does not fit."
        )
    finds = f"{subject} finds {_groups(count.n_clusters)}"
    finds += " (unconfirmed)" if _is_unconfirmed(fit) else ""
    if count.failed_checks:
        return f"{finds}, but its noise model does not fit, so that count is unreliable."
    return f"{finds}, and its noise model passes the checks." if count.checks else f"{finds}."


def _is_unconfirmed(fit: ClusterFit) -> bool:
    """Whether the CluStErr count exceeds the valley test's."""
    if fit.second_count is None:
        return False
    counts = fit.count.n_clusters, fit.second_count.n_clusters
    separated, modelled = counts if fit.count.test == "valley" else counts[::-1]
    return separated is not None and modelled is not None and modelled > separated


def _reading_notes(fit: ClusterFit) -> list[str]:
    notes = []
    if fit.count.test == "valley":
        notes.append("The count is a lower bound: small or overlapping groups are merged.")
        if fit.second_count is None:
            notes.append("There is no CluStErr count: it needs 4 columns and noise within groups.")
    if fit.count.test == "asymptotic":
        notes.append(
            "As reconstructed here, the published test finds too many groups more often than its "
            "level allows. The residual test repairs that."
        )
    return notes


def cautions_about(
    fit: ClusterFit, spreads: Scaling | None, names: list[str]
) -> tuple[Caution, ...]:
    """What a user should know before trusting the count. ``spreads`` is None once standardised."""
    count, second = fit.count, fit.second_count
    cautions = _unit_cautions(spreads, names) if spreads else []
    if count.n_clusters is None:
        remedy = "" if count.test == "valley" else ", or use the valley test"
        message = (
            f"No number of groups up to {len(count.p_values)} was accepted, so every row is "
            f"labelled -1. Raise max_clusters{remedy}."
        )
        cautions.append(Caution("convergence", message))
    elif count.test == "valley":
        if len(fit.labels) < _FEW_ROWS_PER_GROUP * (count.n_clusters + 1):
            message = f"With only {len(fit.labels):,} rows, more groups may be hidden."
            cautions.append(Caution("data", message))
        if second and _is_unconfirmed(fit) and not second.failed_checks:
            message = (
                f"More groups may be hidden: the repaired CluStErr test finds {second.n_clusters} "
                "and passes its checks."
            )
            cautions.append(Caution("model", message))
    elif second and (second.n_clusters or len(second.p_values) + 1) > count.n_clusters:
        message = "The valley test finds more groups than this count. Raise max_clusters or use it."
        cautions.append(Caution("model", message))
    elif count.failed_checks:
        message = (
            f"The noise model fails its checks ({', '.join(count.failed_checks)}), so the count "
            "is unreliable. Use the valley test."
        )
        cautions.append(Caution("model", message))
    elif second and _is_unconfirmed(fit):
        message = (
            f"The count of {count.n_clusters} is unconfirmed: the valley test supports "
            f"{second.n_clusters}."
        )
        cautions.append(Caution("model", message))
    return tuple(cautions)


def _unit_cautions(spreads: Scaling, names: list[str]) -> list[Caution]:
    variances = np.where(spreads.constant, 0.0, spreads.scale**2)
    ranked = np.sort(variances[variances > 0])
    if len(ranked) < 2 or ranked[-1] < max(ranked[:-1].sum(), 25 * np.median(ranked[:-1])):
        return []
    message = (
        f"Column {names[variances.argmax()]!r} dominates the distances, with "
        f"{ranked[-1] / ranked.sum():.1%} of the variance. If that comes from its units, "
        "standardize the columns."
    )
    return [Caution("model", message)]
