"""What each mechanism of the cross-fitted average gains: errors without it over those with it."""

from types import SimpleNamespace

import numpy as np

from oblong import ModelAveragingRegressor, simulate
from oblong.wide import weights
from oblong.wide.library import library_for
from studies.switches import patched
from studies.wide_outcomes import average_scores, class_table, deviance, held_out_loss, log_loss

DESIGNS = ["sparse", "small", "decay", "dense", "null", "misspec", "harsh"]
N_COLUMNS = 300


def without_kinds(*kinds):
    def library(*arguments):
        fit = library_for(*arguments).fit
        return SimpleNamespace(fit=lambda rows: [own for own in fit(rows) if own.kind not in kinds])

    return {"wide.crossfit.library_for": library}


NO_PRIOR = {
    "wide.weights._PRIORS": {
        kind: weights.Prior(0, 0, prior.slope_spread) for kind, prior in weights._PRIORS.items()
    }
}
NO_OWN_LOSSES = {"wide.weights._OWN_LOSS_SHARE": 0.0}
MECHANISMS = {
    "refitted lasso": without_kinds("refitted lasso"),
    "forward selection": without_kinds("forward selection"),
    "screened ridge": without_kinds("screened ridge"),
    "those three": without_kinds("refitted lasso", "forward selection", "screened ridge"),
    "the prior on the weights": NO_PRIOR,
    "the candidates' own losses": NO_OWN_LOSSES,
    "those two": NO_PRIOR | NO_OWN_LOSSES,
    "calibration": {"wide.weights._calibration": lambda predictor, _: (1.0, 0 * predictor[0])},
    "tempering the propensities": {"wide.crossfit._tempered": lambda _, row_weights: row_weights},
}


def simulated_error(design, kind, seed):
    """On fresh rows. Times are exponential, and a third of them are censored."""
    data, fresh = (
        simulate.missing_responses(n_rows, N_COLUMNS, design=design, random_state=seed + shift)
        for n_rows, shift in [(None, 0), (400, 2**32)]
    )
    if kind == "numbers":
        predictions = ModelAveragingRegressor(shapes=False).fit(data.X, data.y).predict(fresh.X)
        return np.mean(np.square(predictions - fresh.signal)) + (design == "null")
    if kind == "two classes":
        y = np.where(np.isnan(data.y), np.nan, data.y > 0)
        log_odds = average_scores(data.X, y, fresh.X, shapes=False)
        return log_loss(1 * (fresh.y_complete > 0), np.outer(log_odds, [0, 1]))
    rng = np.random.default_rng(seed)

    def times(signal):
        ends, censoring = rng.exponential(np.exp(-signal / 2)), rng.exponential(2, len(signal))
        return np.rec.fromarrays(
            [ends < censoring, np.minimum(ends, censoring)], names="event,time"
        )

    scores = average_scores(data.X, times(data.signal), fresh.X, shapes=False, n_folds=5)
    return deviance(times(fresh.signal), scores)


def averaging(seed, runs=4):
    """Geometric means over the designs, or over two real tables for several classes."""
    tables = [class_table(name) for name in ("modeldata/scat", "wine")]

    def errors(designs, kind, runs):
        return [sum(simulated_error(name, kind, seed + k) for k in range(runs)) for name in designs]

    def quickly(X, y, new):
        return average_scores(X, y, new, shapes=False, n_folds=5)

    def scores():
        found = {
            "numbers": errors(DESIGNS, "numbers", runs),
            "two classes": errors(DESIGNS[:5], "two classes", runs // 2),
            "several classes": [held_out_loss(quickly, X, y, seed) for X, y in tables],
            "survival": errors(DESIGNS[:4], "survival", runs // 4),
        }
        return {kind: np.log(own).mean() for kind, own in found.items()}

    shipped = scores()
    for name, changes in MECHANISMS.items():
        with patched(changes):
            ratios = {kind: round(np.exp(own - shipped[kind]), 3) for kind, own in scores().items()}
        yield {"without": name} | ratios
