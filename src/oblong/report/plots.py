"""``oblong.plot``: the right pictures for each kind of model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oblong.blocks.multiple.records import Imputations
from oblong.blocks.possible import dummy_labels
from oblong.blocks.records import FactorRegression, Imputation
from oblong.clusters.records import ClusterFit
from oblong.core.classifier import Classifier
from oblong.core.errors import InputError
from oblong.core.estimator import Estimator
from oblong.core.options import check_choice
from oblong.core.rows.inputs import as_vector
from oblong.core.summary import Summary
from oblong.fitting.model import TableModel
from oblong.generalized.estimator import GeneralizedLinearRegressor
from oblong.generalized.records import GeneralizedFit
from oblong.multinomial.records import MultinomialFit
from oblong.report.block_panels import block_panels, imputed_panels
from oblong.report.cluster_panels import cluster_panels
from oblong.report.drawing import Panel
from oblong.report.event_panels import event_panels
from oblong.report.forest import forest_panels
from oblong.report.generalized_panels import generalized_panels, new_row_panels
from oblong.report.multinomial_panels import multinomial_panels
from oblong.report.prediction_panels import class_panels, held_out_panels
from oblong.report.regression_panels import coefficient_panel, level_panel, path_panel
from oblong.report.residual_panels import residual_panels
from oblong.report.slope_panels import spread_panel
from oblong.report.survival_panels import cox_panels, risk_group_panel
from oblong.report.terms import Terms, all_labels, choose_terms
from oblong.report.wide_panels import average_panels, score_panel
from oblong.slopes.records import AdaptiveLassoFit, RandomCoefficientFit
from oblong.staggered.records import StaggeredFit
from oblong.survival.records import CoxFit
from oblong.wide.records import ColumnScreen, LogisticFit, ModelAverage

PANEL_INCHES = (5.4, 3.9)


def estimator_of(model: Any) -> Estimator:
    estimator = model.estimator_ if isinstance(model, TableModel) else model
    if not isinstance(estimator, Estimator):
        raise InputError(f"Give one of oblong's fitted models, not a {type(estimator).__name__}.")
    return estimator


def model_panels(
    model: Any, terms: Terms = None, labels: Mapping[str, str] | None = None
) -> dict[str, Panel]:
    """The pictures that need no data, by name, the main one first."""
    estimator = estimator_of(model)
    summary, variables = estimator.summary(), estimator.variables_
    if terms is None and not labels:
        pooling = model.pooling_ if isinstance(model, TableModel) else None
        panels = _family_panels(estimator, replace(summary, variables=variables))
        return panels | imputed_panels(pooling.columns) if pooling else panels
    if not {"term", "estimate"} <= summary.estimates.keys():
        raise InputError(f"{type(estimator).__name__} has no terms to choose among.")
    known = list(summary.estimates["term"])
    chosen = choose_terms(known, [variables], terms, labels)
    position = {name: k for k, name in enumerate(known)}
    estimates = {
        key: [cells[position[name]] for name in chosen] for key, cells in summary.estimates.items()
    }
    renamed = replace(variables, labels=[chosen.get(name, name) for name in variables.labels])
    summary = replace(
        summary,
        estimates=estimates | {"term": list(chosen.values())},
        variables=renamed if terms is None else None,
    )
    panels = _family_panels(estimator, summary)
    if "coefficients" not in panels:
        panels = {"coefficients": coefficient_panel(summary), **panels}
    for span in variables.terms:
        if span.levels and list(chosen) == variables.labels[span.start : span.stop]:
            title = all_labels(terms, labels).get(span.name, span.name)
            panels["coefficients"] = level_panel(summary, span, title)
    return panels


def _family_panels(estimator: Estimator, summary: Summary) -> dict[str, Panel]:
    names = estimator.labels
    match fit := estimator.result_:
        case ModelAverage():
            return average_panels(fit, names, summary.extras["candidate_weights"])
        case ColumnScreen():
            return {"screening": score_panel(fit.covariances, names)}
        case LogisticFit():
            path = path_panel(
                fit.alphas, fit.path_slopes, fit.chosen, [names[j] for j in fit.columns]
            )
            return {"path": path, **held_out_panels(fit.held_out)}
        case Imputation():
            return block_panels(fit, dummy_labels(names, estimator.variables_.levels))
        case Imputations():
            return imputed_panels(fit.columns)
        case FactorRegression():
            return block_panels(fit.imputation, names) | held_out_panels(fit.held_out)
        case RandomCoefficientFit(variation=None):
            return {"coefficients": coefficient_panel(summary, "Mean slopes")}
        case RandomCoefficientFit():
            return {
                "spreads": spread_panel(summary),
                "coefficients": coefficient_panel(summary, "Mean slopes"),
            }
        case AdaptiveLassoFit():
            path = path_panel(fit.path.alphas, fit.path.coefs, fit.path.chosen, names)
            return {"coefficients": coefficient_panel(summary), "path": path}
        case GeneralizedFit():
            return generalized_panels(fit, summary)
        case StaggeredFit():
            return event_panels(fit, summary)
        case CoxFit():
            return cox_panels(fit, summary, estimator.variables_)
        case MultinomialFit():
            return multinomial_panels(fit, summary)
        case ClusterFit():
            return cluster_panels(fit)
    return {"coefficients": coefficient_panel(summary)}


def data_panels(model: Any, data: Any, y: Any) -> dict[str, Panel]:
    estimator = estimator_of(model)
    if estimator.__sklearn_tags__().estimator_type not in ("regressor", "classifier"):
        raise InputError(f"{type(estimator).__name__} has no residuals to plot. Leave out data.")
    if y is None and not isinstance(model, TableModel):
        raise InputError("Residuals need the responses: pass y with data.")
    y = model.response(data) if y is None else y
    if isinstance(estimator, Classifier):
        return class_panels(y, model.predict_proba(data), estimator.classes_)
    fitted = model.predict(data)
    if estimator.accepts.response == "survival":
        return {"risk groups": risk_group_panel(y, fitted)}
    if isinstance(estimator, GeneralizedLinearRegressor):
        return new_row_panels(estimator, fitted, y)
    return residual_panels(fitted, as_vector(y, "y", len(fitted), allow_nan=True))


def plot(
    model: Any,
    ax: Axes | Sequence[Axes] | None = None,
    *,
    kind: str | Sequence[str] | None = None,
    data: Any = None,
    y: Any = None,
    terms: Terms = None,
    labels: Mapping[str, str] | None = None,
) -> Any:
    """Draw a fitted model, or its residuals on some data.

    Parameters
    ----------
    model : a fitted estimator, or the result of `oblong.fit`
    ax : matplotlib Axes, or several, optional
        Where to draw. Without ``kind``, each takes the next of the model's pictures. By default
        all of them go on a new figure.
    kind : str or list of str, optional
        Which pictures to draw. An unknown name gives an error that lists the model's own.
        ``"forest"``, for a model with ratios, is drawn only when it is named.
    data, y : optional
        Rows to draw residuals for, in place of the model's pictures. A model from `oblong.fit`
        finds the response in ``data``; an estimator needs ``y``.
    terms, labels : optional
        The terms to show and their new names, as in `oblong.compare`. One term with a category,
        such as an event study's, is drawn along its levels.

    Returns
    -------
    The Axes if there is one picture, or else an array of them.
    """
    panels = model_panels(model, terms, labels) if data is None else data_panels(model, data, y)
    kinds = list(panels) if kind is None else [kind] if isinstance(kind, str) else list(kind)
    if kind is not None and data is None and (forests := forest_panels(model, terms, labels)):
        panels |= forests
        kinds = [each for name in kinds for each in (forests if name == "forest" else [name])]
    for name in kinds:
        check_choice("kind" if data is not None else "kind (without data)", name, panels)
    if ax is None:
        from matplotlib import pyplot

        size = (PANEL_INCHES[0] * len(kinds), PANEL_INCHES[1])
        _, ax = pyplot.subplots(1, len(kinds), figsize=size, layout="constrained")
    axes = np.ravel(np.array(ax, dtype=object))
    if len(axes) > len(kinds) or (kind is not None and len(axes) < len(kinds)):
        raise InputError(f"There are {len(kinds)} pictures to draw, but {len(axes)} axes.")
    for name, target in zip(kinds, axes, strict=False):
        panels[name].draw(target)
    return axes[0] if len(axes) == 1 else axes
