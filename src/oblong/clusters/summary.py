"""A clustering fit in words and tables."""

from typing import Any

import numpy as np

from oblong.clusters.records import ClusterCount, ClusterFit
from oblong.clusters.training import MANY_COLUMNS
from oblong.core.errors import Caution
from oblong.core.linalg.scaling import Scaling
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.summary import Summary, Table, as_records

_TESTS = {
    "valley": "valley test",
    "residual": "repaired CluStErr test",
    "asymptotic": "published CluStErr test",
}
_FEW_ROWS_PER_GROUP = 25
_SHOWN_COLUMNS = 12
_SHOWN_GROUPS = 8
_SHOWN_MARKS = 3
_SHOWN_VIEWS = 3


def describe(fit: ClusterFit, names: list[str]) -> Summary:
    count, second = fit.count, fit.second_count
    estimates = _p_value_columns(count, fit.alpha)
    shown = {name: cells[: len(count.shown_p_values)] for name, cells in estimates.items()}
    tables = [_group_table(fit, names), _centre_table(fit, names)] if len(fit.sizes) else []
    tables.append(Table("Do K groups suffice?", shown))
    if count.checks:
        checks = {
            "assumption": list(count.checks),
            "p_value": list(count.checks.values()),
            "passed": [name not in count.failed_checks for name in count.checks],
        }
        tables.append(Table("Checks of the CluStErr noise model", checks))
    finding = _verdict(count, fit)
    if fit.chosen:
        finding = (
            f"The rows are cut into the {_groups(len(fit.sizes))} asked for, an untested count."
        )
    return Summary(
        title="Clustering with error control",
        n_obs=len(fit.labels),
        finding=finding,
        facts=_facts(fit, names),
        tables=tables,
        estimates=estimates,
        notes=[*fit.notes, *_reading_notes(fit)],
        cautions=fit.cautions,
        extras={
            **_count_entries(count),
            "n_clusters": len(fit.sizes) or None,
            "tested": not fit.chosen,
            "tested_n_clusters": count.n_clusters,
            "alpha": fit.alpha,
            "views": fit.views,
            "cluster_sizes": fit.sizes,
            "cluster_centers": as_records(dict(zip(names, fit.centres.T, strict=True))),
            "second_count": second and _count_entries(second),
        }
        | ({"status": "untested"} if fit.chosen else {}),
    )


def _facts(fit: ClusterFit, names: list[str]) -> dict[str, Any]:
    count = fit.count
    facts: dict[str, Any] = {"Groups": f"{len(fit.sizes)} (untested)"} if fit.chosen else {}
    facts["Groups by the test" if fit.chosen else "Groups"] = count.n_clusters or "none accepted"
    facts |= {"Test": _TESTS[count.test], "Level": fit.alpha, "Columns": len(names)}
    if count.test == "valley" and fit.views:
        facts["View"] = "; ".join(fit.views[:_SHOWN_VIEWS])
        facts["View"] += "; and others" * (len(fit.views) > _SHOWN_VIEWS)
    else:
        facts["Columns standardised"] = fit.standardized
    facts["Rows centred"] = fit.rule.center_rows
    if count.critical_value is not None:
        facts |= {"Critical value": count.critical_value, "Kappa": count.kappa}
    if count.noise_variance is not None:
        facts["CluStErr noise variance"] = count.noise_variance
    for other in fit.shown_counts[1:]:
        if other.test == "valley":
            facts["Valley count"] = other.n_clusters or f"more than {len(other.p_values)}"
        else:
            facts["CluStErr count"] = f"{other.n_clusters}" + " (unconfirmed)" * _is_unconfirmed(
                fit
            )
    return facts


def _contrasts(fit: ClusterFit) -> Array | None:
    """Each group's mean less the mean of all rows, in the columns' standard deviations."""
    if fit.deviations is None or len(fit.sizes) < 2:
        return None
    weights = fit.sizes[:, None] * ~np.isnan(fit.centres)
    means = np.nansum(weights / weights.sum(axis=0) * fit.centres, axis=0)
    return np.nan_to_num((fit.centres - means) / fit.deviations)


def _group_table(fit: ClusterFit, names: list[str]) -> Table:
    columns = {
        "group": np.arange(len(fit.sizes)),
        "rows": fit.sizes,
        "share": (fit.sizes / len(fit.labels)).round(3),
    }
    if (contrasts := _contrasts(fit)) is None:
        return Table("Groups", columns)
    marks = []
    for row in contrasts:
        leading = np.argsort(-np.abs(row), kind="stable")[:_SHOWN_MARKS]
        leading = leading[np.abs(row[leading]) >= np.abs(row).max() / 3]
        marks.append(", ".join(f"{names[j]} {row[j]:+.1f}" for j in leading))
    title = "Groups, and how far they lie from the mean, in standard deviations"
    return Table(title, columns | {"distinguished by": marks})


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
    columns, which = np.arange(min(len(names), _SHOWN_COLUMNS)), "first"
    if (contrasts := _contrasts(fit)) is not None:
        between = fit.sizes @ contrasts**2
        columns, which = (
            np.sort(np.argsort(-between, kind="stable")[:_SHOWN_COLUMNS]),
            "most telling",
        )
    shown = fit.centres[:_SHOWN_GROUPS, columns]
    cuts = [f"{len(shown)} of {len(fit.centres)} groups"] * (len(shown) < len(fit.centres))
    cuts += [f"the {which} {len(columns)} of {len(names):,} columns"] * (len(columns) < len(names))
    centres = {f"group {k}": centre for k, centre in enumerate(shown)}
    title = f"Centres ({', '.join(cuts)})" if cuts else "Centres"
    return Table(title, {"column": [names[j] for j in columns], **centres})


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
    notes = ["No error level applies to a chosen count, and its groups need not be separated."]
    notes *= fit.chosen
    if fit.count.test == "valley":
        notes.append("The tested count is a lower bound: small or overlapping groups are merged.")
        if len(fit.rule.scaling.mean) > MANY_COLUMNS and fit.count.n_clusters == 1:
            notes.append("Among this many columns, a gap in only one or two does not count.")
    if fit.count.test == "asymptotic":
        notes.append(
            "As reconstructed here, the published test finds too many groups more often than its "
            "level allows. The residual test repairs that."
        )
    return notes


def cautions_about(
    fit: ClusterFit, spreads: Scaling | None, names: list[str]
) -> tuple[Caution, ...]:
    """What a user should know before trusting the count. ``spreads`` are unscaled columns'."""
    count, second = fit.count, fit.second_count
    cautions = _unit_cautions(spreads, names) if spreads else []
    raise_cap = f"Raise {option('max_clusters').removesuffix('=')}"
    if fit.chosen:
        return tuple(cautions)
    if count.n_clusters is None:
        remedy = "" if count.test == "valley" else ", use the valley test"
        message = (
            f"No number of groups up to {len(count.p_values)} was accepted, so every row is "
            f"labelled -1. {raise_cap}{remedy}, or choose a count with {option('n_clusters')}."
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
        message = f"The valley test finds more groups than this count. {raise_cap} or use it."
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
