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
    middle = sorted(
        fits, key=lambda fit: fit.proportionality.overall.p_value if fit.proportionality else 1.0
    )[len(fits) // 2]
    cautions = [each for each in linear.cautions if each.kind != "model"]
    cautions += [each for each in middle.cautions if each.kind == "model"]
    return replace(
        middle,
        linear=replace(linear, cautions=tuple(cautions)),
        baseline=_pooled_baseline(fits, linear),
        log_likelihood=np.nan,
        concordance=mean_of(fits, "concordance"),
    )


def _pooled_baseline(fits: Sequence[CoxFit], linear: LinearFit) -> Baseline:
    """The tables share their steps. Each is moved to one centre, and to the pooled slopes.

    The spread that is left between them then adds to the variance that takes the slopes as known.
    """
    centre, count = np.mean([fit.baseline.centre for fit in fits], axis=0), len(fits)
    hazards, variances, drifts, at_pooled = [], [], 0.0, []
    for fit in fits:
        own, slopes = fit.baseline, fit.linear.slopes
        risk = np.exp((centre - own.centre) @ slopes)
        moved = risk * (own.drifts - np.outer(own.hazards, centre - own.centre))
        hazards.append(risk * own.hazards)
        variances.append(risk**2 * own.variances)
        at_pooled.append(hazards[-1] - moved @ (linear.slopes - slopes))
        drifts += moved / count
    between = (1 + 1 / count) * np.var(at_pooled, axis=0, ddof=1)
    return replace(
        fits[0].baseline,
        centre=centre,
        hazards=np.mean(hazards, axis=0),
        variances=np.mean(variances, axis=0) + between,
        drifts=np.asarray(drifts),
    )
