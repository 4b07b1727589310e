"""Many fits beside fixest's multiple estimation, and marginal effects of many levels.

``python -m benchmarks.papers 0.1`` runs the cases at a tenth of their size.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import oblong
from benchmarks.harness import Case, close, in_r, measure, python
from benchmarks.panels import FIXEST, THREE, size, write_panel
from oblong.simulate import worker_firm_panel
from studies.runner import show

FIGURES = "unlist(lapply(as.list(fit), function(each) c(coef(each), se(each))))"
EFFECTS = " + ".join(THREE)


def figures(models):
    fits = [model.method.result_ for model in models.values()]
    errors = [np.linalg.norm(fit.uncertainty.coefficient_root, axis=1)[fit.kept] for fit in fits]
    values = [np.append(fit.intercept, fit.slopes)[fit.kept] for fit in fits]
    return np.concatenate([part for pair in zip(values, errors, strict=True) for part in pair])


def fixest(call, frame):
    kinds = {name: "as.integer({})" if frame[name].dtype.kind == "i" else "{}" for name in frame}
    columns = ", ".join(f"{name} = {kind.format(name)}" for name, kind in kinds.items())
    return in_r(f"{FIXEST}; d <- data.frame({columns})", call, FIGURES, 2, **dict(frame.items()))


def outcomes(n_rows):
    frame, rng = pd.DataFrame(worker_firm_panel(n_rows)), np.random.default_rng(1)
    names = [f"y{k}" for k in range(10)]
    frame = frame.assign(**{name: frame.y + rng.normal(size=n_rows) for name in names})
    formulas = [f"{name} ~ x0 + x1 | {EFFECTS}" for name in names]
    call = f"feols(c({', '.join(names)}) ~ x0 + x1 | {EFFECTS}, d, vcov = ~worker, lean = TRUE)"
    return Case(
        f"Ten outcomes, {size(n_rows)} × 2, three effects",
        lambda: figures(oblong.fit_many(formulas, frame, clusters="worker", cov_type="cluster")),
        {"fixest": fixest(call, frame)},
        8,
        agree=close(1e-5),
    )


def subsamples(n_rows, effects):
    frame = pd.DataFrame(worker_firm_panel(n_rows)).drop(columns=["worker", "firm"])
    frame["g"] = np.random.default_rng(1).integers(500, size=n_rows)
    formula = f"y ~ x0 + x1{effects}"
    return Case(
        f"500 subsamples of {size(n_rows)} × 2{effects}",
        lambda: figures(oblong.fit_many(formula, frame, by="g", cov_type="hc1")),
        {"fixest": fixest(f"feols({formula}, d, split = ~g, vcov = 'hetero', lean = TRUE)", frame)},
        5,
        agree=close(1e-6),
    )


def nested(folder, n_rows):
    """Whole processes. A speed-up of 0.67 is 1.5 times the time of the largest alone."""
    write_panel(path := Path(folder, "panel.csv"), n_rows, 10)
    formulas = [
        f"y ~ {' + '.join(f'x{j}' for j in range(width))} | {EFFECTS}"
        for width in (1, 2, 4, 6, 8, 10)
    ]
    given = f"{str(path)!r}, clusters='worker', cov_type='cluster')"
    shown = "print(*last.method.result_.slopes)"
    return Case(
        f"Six nested fits, CSV of {path.stat().st_size / 1e6:,.0f} MB",
        python(
            f"import oblong; *_, last = oblong.fit_many({formulas!r}, {given}.values(); {shown}"
        ),
        {
            "the largest alone": python(
                f"import oblong; last = oblong.fit({formulas[-1]!r}, {given}; {shown}"
            )
        },
        0.67,
        agree=close(1e-7, str.split),
    )


def effects_of_levels(n_rows, n_levels, family):
    rng = np.random.default_rng(0)
    g, x = rng.integers(n_levels, size=n_rows), rng.normal(size=n_rows)
    frame = pd.DataFrame({"g": g, "x": x, "y": 1 * (x + np.sin(g) + rng.logistic(size=n_rows) > 0)})
    model = oblong.fit("y ~ x + C(g)", frame, family=family)
    ends = [model.predict(frame.assign(g=level)).mean() for level in (0, n_levels - 1)]

    def job():
        assert np.isclose(model.marginal_effects(frame).estimate.iloc[-1], ends[1] - ends[0])

    name = f"Marginal effects, {n_levels:,} levels on {size(n_rows)} rows, {family or 'linear'}"
    return Case(name, job, note="the target is 2 s and 500 MB")


def headline(scale=1.0):
    yield outcomes(int(10**6 * scale))
    yield subsamples(int(10**6 * scale), "")
    yield subsamples(int(10**6 * scale), " | year")
    with tempfile.TemporaryDirectory() as folder:
        yield nested(folder, int(4_500_000 * scale))


def breadth(scale=1.0):
    for family in (None, "binomial"):
        yield effects_of_levels(int(300_000 * scale), int(4000 * scale), family)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    share = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    show("papers", [measure(case) for suite in (headline, breadth) for case in suite(share)])
