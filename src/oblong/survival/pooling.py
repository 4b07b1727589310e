"""What pooling Cox's model over imputed tables needs beyond Rubin's rules for the slopes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oblong.linear.pooling import mean_of
from oblong.linear.records import LinearFit
from oblong.survival.records import Baseline, CoxFit


def pool_cox(fits: Sequence[CoxFit], linear: LinearFit) -> CoxFit:
    """``linear`` is the pooled fit of the slopes.

    The test of proportional hazards, and any warning of it, are those of the table with the median
    p-value (Eekhout, van de Wiel and Heymans, 2017).
    """
    p_values = [fit.proportionality.overall.p_value if fit.proportionality else 1.0 for fit in fits]
    middle = fits[np.argsort(p_values, kind="stable")[len(fits) // 2]]
    cautions = [each for each in linear.cautions if each.kind != "model"]
    cautions += [each for each in middle.cautions if each.kind == "model"]
    baseline = _pooled_baseline(fits, linear)
    intercept = -float(baseline.centre @ linear.slopes)
    return replace(
        middle,
        linear=replace(linear, intercept=intercept, cautions=tuple(cautions)),
        baseline=baseline,
        log_likelihood=np.nan,
        concordance=mean_of(fits, "concordance"),
    )


def _pooled_baseline(fits: Sequence[CoxFit], linear: LinearFit) -> Baseline:
    """The tables share their steps. Each is moved to one centre, and to the pooled slopes.

    Of the spread that is left between them, the part that goes with the slopes joins the drifts,
    and the rest adds to the variance that takes the slopes as known.
    """
    centre, count = np.mean([fit.baseline.centre for fit in fits], axis=0), len(fits)
    hazards, variances, drifts, at_pooled = [], [], np.zeros_like(fits[0].baseline.drifts), []
    for fit in fits:
        own, slopes = fit.baseline, fit.linear.slopes
        risk = np.exp((centre - own.centre) @ slopes)
        moved = risk * (own.drifts - np.outer(own.hazards, centre - own.centre))
        hazards.append(risk * own.hazards)
        variances.append(risk**2 * own.variances)
        at_pooled.append(hazards[-1] - moved @ (linear.slopes - slopes))
        drifts += moved / count
    left = (at_pooled - np.mean(at_pooled, axis=0)) * np.sqrt((1 + 1 / count) / (count - 1))
    kept, root = linear.kept[1:], linear.uncertainty.root[1:]
    basis, upper = np.linalg.qr(root[kept].T)
    along = basis[-count:].T @ left  # The root's last columns hold the slopes' own spread.
    between = np.square(left).sum(axis=0) - np.square(along).sum(axis=0)
    drifts[:, kept] -= np.linalg.solve(upper, along).T
    return replace(
        fits[0].baseline,
        centre=centre,
        hazards=np.mean(hazards, axis=0),
        variances=np.mean(variances, axis=0) + between,
        drifts=drifts,
    )
