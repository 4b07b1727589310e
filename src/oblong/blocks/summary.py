"""The fits of this family in words and tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oblong.blocks.records import Blend, FactorRegression, GapFiller, HoldoutError, Imputation
from oblong.blocks.sources import name_prefixes
from oblong.core.errors import quote_names
from oblong.core.inference import INTERCEPT
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary, Table, as_records
from oblong.penalized.held_out import class_estimates, class_names, unpenalized_finding

_LEADING_ROWS = 15
_MOST_PREFIXES = 3
_HEADS = {
    "ridge": "ridge on the filled columns",
    "factor": "factors, and ridge on what they leave",
    "sparse": "factors, and a lasso on what they leave",
    "ols": "least squares on the factors",
}
_LOGISTIC_HEADS = _HEADS | {"ols": "the factors alone"}


def coefficients(result: FactorRegression) -> tuple[Array, Array]:
    """The slopes of every column of X, and the intercept, in the data's own units.

    Each has a row for each predictor: one, unless there are more than two classes.
    """
    filler, head = result.imputation.filler, result.head
    rows = np.atleast_2d(for_every_column(filler, head.slopes).T)
    found = map(filler.scaling.original_coefficients, rows, np.atleast_1d(head.intercept))
    slopes, intercepts = zip(*found, strict=True)
    return np.array(slopes), np.array(intercepts)


def for_every_column(filler: GapFiller, values: Array) -> Array:
    """Values of the used columns, with zeros in the places of the others."""
    everything = np.zeros((len(filler.scaling.mean), *values.shape[1:]))
    everything[filler.columns] = values
    return everything


def source_names(imputation: Imputation, labels: Sequence[str]) -> list[str]:
    """Name each source by its columns' prefixes, as in "protein:AKT", or by its end columns."""
    names, used = [], np.array(labels, dtype=object)[imputation.filler.columns]
    assays = np.array(name_prefixes(used.tolist()), dtype=object)
    for k in range(imputation.gaps.present.shape[1]):
        own = used[imputation.gaps.source == k]
        pairs = zip(assays[imputation.gaps.source == k], own, strict=True)
        prefixes = list(dict.fromkeys(assay or label.partition(":")[0] for assay, label in pairs))
        ends = own[0] if len(own) == 1 else f"{own[0]} … {own[-1]}"
        names.append((" + ".join(prefixes) if len(prefixes) <= _MOST_PREFIXES else ends, ends))
    short = [name for name, _ in names]
    return [name if short.count(name) == 1 else ends for name, ends in names]


def holdout_ratio(holdout: HoldoutError) -> float:
    """The squared error on all hidden cells, relative to that of column means."""
    return float(_ratio(holdout.model.sum(), holdout.column_means.sum()))


def _ratio(top: Any, bottom: Any) -> Array:
    return top / np.where(bottom > 0, bottom, np.nan)


def _variances(filler: GapFiller) -> tuple[Array, Array]:
    """The variance of each used column that the factors explain, and all of its variance."""
    common = (filler.factors.loadings**2).sum(axis=1)
    return common, common + filler.factors.noise


def _filling_name(filler: GapFiller) -> str:
    if filler.blend is not None:
        parts = [
            f"{value:.2f} × {name}" for name, value in _blend_weights(filler.blend).items() if value
        ]
        return " + ".join(parts) or "column means"
    return "gaussian" if filler.gaussian else "neighbours" if filler.donors else "factor"


def _blend_weights(blend: Blend) -> dict[str, float]:
    by_factors, by_ridge, *by_nearest = blend.weights.tolist()
    return {"em": by_factors, "ridge": by_ridge, "neighbours": sum(by_nearest)}


def leading_method(imputation: Imputation) -> str:
    if (blend := imputation.filler.blend) is None:
        return imputation.method
    weights = _blend_weights(blend)
    return max(weights, key=weights.__getitem__) if blend.weights.any() else "means"


def _gap_columns(imputation: Imputation, labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The tables of sources, of patterns, and of what each factor explains."""
    gaps, names = imputation.gaps, source_names(imputation, labels)
    common, total = (np.bincount(gaps.source, part) for part in _variances(imputation.filler))
    sources = {
        "source": names,
        "columns": np.bincount(gaps.source),
        "rows": gaps.rows @ gaps.present,
        "share_missing": gaps.missing_share,
        "variance_explained": common / total,
    }
    if holdout := imputation.holdout:
        sources["hidden_cells"] = holdout.cells
        sources["holdout_error"] = _ratio(holdout.model, holdout.column_means)
    lacks = [
        "; ".join(name for name, has in zip(names, present, strict=True) if not has) or "(none)"
        for present in gaps.present
    ]
    squares = np.square(imputation.filler.factors.loadings)
    shares = {
        name: squares[gaps.source == k].sum(axis=0) / total[k] for k, name in enumerate(names)
    }
    return {
        "sources": sources,
        "patterns": {"sources_missing": lacks, "rows": gaps.rows},
        "variance_by_factor": {"factor number": np.arange(1, squares.shape[1] + 1)} | shares,
    }


def _describe(
    imputation: Imputation,
    labels: Sequence[str],
    *,
    title: str,
    verdict: str,
    facts: dict[str, Any],
    tables: list[Table],
    estimates: dict[str, Any],
    notes: list[str],
    extras: dict[str, Any],
) -> Summary:
    """Add what every fit of this family says about the gaps and the factors."""
    gaps, filler = imputation.gaps, imputation.filler
    n_rows, n_factors = int(gaps.rows.sum()), filler.factors.loadings.shape[1]
    common, total = _variances(filler)
    finding = (
        f"{verdict} {gaps.n_complete:,} of {n_rows:,} rows are complete, and "
        f"{gaps.missing_share[gaps.source].mean():.1%} of the cells are missing. "
        f"{n_factors} {'factor explains' if n_factors == 1 else 'factors explain'} "
        f"{common.sum() / total.sum():.0%} of the columns' variance."
    )
    if imputation.at_factor_cap:
        notes = [
            *notes,
            f"The automatic choice stopped at its cap of {n_factors} factors, so the data may "
            "hold more. Set n_factors to try more.",
        ]
    columns = _gap_columns(imputation, labels)
    by_factor = {name: cells.round(3) for name, cells in columns["variance_by_factor"].items()}
    return Summary(
        title=title,
        n_obs=n_rows,
        finding=finding.strip(),
        facts={
            "Columns used": len(filler.columns),
            "Distinct patterns of gaps": gaps.n_cell_patterns,
            "Method": imputation.method,
            "Factors": n_factors,
            "Filling": _filling_name(filler),
            **facts,
        },
        tables=[
            *tables,
            Table("Sources", columns["sources"]),
            *[Table("Each factor's share of each source's variance", by_factor)] * bool(n_factors),
            Table("Patterns", columns["patterns"]).head(_LEADING_ROWS),
        ],
        estimates=estimates,
        notes=[*notes, *(each.message for each in imputation.cautions if each.kind == "note")],
        cautions=[each for each in imputation.cautions if each.kind != "note"],
        extras={
            "method": imputation.method,
            "n_factors": n_factors,
            "at_factor_cap": imputation.at_factor_cap,
            "fill": _filling_name(filler),
            **{key: as_records(table) for key, table in columns.items()},
            **extras,
        },
    )


def describe_imputation(imputation: Imputation, labels: Sequence[str]) -> Summary:
    verdict = ""
    extras: dict[str, Any] = {}
    notes = [
        "Each gap has one best guess, which varies less than a real value, so tests and intervals "
        f"from this table are too confident. For those, fit with {option('gaps', 'impute')}."
    ]
    if (blend := imputation.filler.blend) is not None:
        extras["weights"] = _blend_weights(blend)
        if not blend.weights.any():
            verdict = "No filling clearly beat the column means on hidden cells, so those are used."
    if imputation.holdout:
        extras["holdout_error"] = ratio = holdout_ratio(imputation.holdout)
        verdict = (
            f"On {imputation.holdout.cells.sum():,} cells hidden for a test, the squared error of "
            f"the filling is {ratio:.2f} times that of column means."
        )
        notes.append("holdout_error is relative to filling with column means: below 1 is better.")
    filler = imputation.filler
    common, total = _variances(filler)
    return _describe(
        imputation,
        labels,
        title="Block imputation",
        verdict=verdict,
        facts={},
        tables=[],
        estimates={
            "column": list(labels),
            "mean": filler.scaling.mean,
            "variance_explained": for_every_column(filler, _ratio(common, total)),
        },
        notes=notes,
        extras=extras,
    )


def describe_regression(result: FactorRegression, variables: Variables) -> Summary:
    labels, roles = variables.labels, variables.roles
    head, filler = result.head, result.imputation.filler
    slopes, intercepts = coefficients(result)
    kept = [] if result.unpenalized is None else result.unpenalized.tolist()
    held_out, classes, alone = result.held_out, result.classes, result.unpenalized_held_out
    names = [] if classes is None else class_names(classes)
    effects, is_several = np.atleast_2d(head.slopes.T), len(names) > 2
    order = np.argsort(-np.abs(effects).max(axis=0), kind="stable")
    leading: dict[str, Any] = {"term": [labels[j] for j in filler.columns[order]]}
    if is_several:
        leading |= {f"for {name}": own[order] for name, own in zip(names, effects, strict=True)}
    else:
        leading |= {"estimate": slopes[0, filler.columns[order]], "per_std_dev": effects[0, order]}
    verdict = held_out.finding() if held_out else "The model has no held-out error."
    if alone is not None:
        verdict += f" {unpenalized_finding(alone, bool(result.beats_unpenalized))}"
    facts = {
        "Rows with a response": result.n_responses,
        "Weights": roles.weights,
        "Held out by": ", ".join(roles.key_names("clusters")) or None,
        "Log-odds of": names[1] if len(names) == 2 else None,
        "Columns screened out": result.n_screened_out or None,
        "Unpenalised": quote_names([labels[j] for j in kept]) or None,
        "Head": _HEADS[head.kind] if classes is None else f"logistic: {_LOGISTIC_HEADS[head.kind]}",
        "Penalty": head.penalty,
        "Intercept": None if is_several else float(intercepts[0]),
        "Training R²": head.r_squared if classes is None else None,
        **(held_out.facts() if held_out else {}),
    }
    notes = [
        "Estimates apply to a row once it is filled. They predict, and carry no tests: for those, "
        f"regress on a few columns with {option('gaps', 'impute')}."
    ]
    table = Table("Columns by their effect per standard deviation", leading).head(_LEADING_ROWS)
    return _describe(
        result.imputation,
        labels,
        title=f"Imputed factor {'regression' if classes is None else 'classification'}",
        verdict=verdict,
        facts={label: value for label, value in facts.items() if value is not None},
        # The leading columns of a fit that predicts nothing are noise.
        tables=[table] * (held_out is None or held_out.beats_baseline)
        + (held_out.tables() if held_out else []),
        estimates=class_estimates(classes, [INTERCEPT, *labels], np.c_[intercepts, slopes]),
        notes=notes,
        extras={
            "head": head.kind,
            "r_squared": head.r_squared,
            "left_out_r_squared": held_out.r_squared if held_out and not is_several else None,
            "held_out": held_out and held_out.figures(),
            "unpenalized_held_out": alone and alone.figures(),
            "beats_unpenalized": result.beats_unpenalized,
        },
    )
