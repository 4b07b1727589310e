"""Do default intervals keep their level with absorbed effects and with weak instruments?"""

import numpy as np

import oblong
from studies.runner import run

RUNS = 1000


def covers(model, truth=1.0):
    """Whether the last term's interval holds the truth, and whether the usual one would."""
    row = {name: cells[-1] for name, cells in model.summary().estimates.items()}
    usual = abs(row["estimate"] - truth) <= 1.96 * row["std_error"]
    return row["conf_low"] <= truth <= row["conf_high"], usual, np.isinf(row["conf_high"])


def instrumented(rng, n_rows, k, strength, correlation, noise):
    """``strength`` is the first-stage F to expect, less 1, if the noise is even."""
    group = np.arange(n_rows) % 40

    def draw(*shape):
        own = rng.normal(size=(*shape, n_rows))
        return (
            (own + rng.normal(size=(*shape, 40))[..., group]) / 2**0.5
            if noise == "clustered"
            else own
        )

    Z, (u, v), c = draw(k), draw(2), rng.normal(size=n_rows)
    scale = (0.3 + np.abs(Z[0])) if noise == "uneven" else 1.0
    effects = rng.normal(size=n_rows // 4)[np.arange(n_rows) // 4] * (noise == "panel")
    x = (strength / n_rows) ** 0.5 * Z.sum(axis=0) + c + effects
    x += scale * (correlation * u + (1 - correlation**2) ** 0.5 * v)
    columns = {"y": x + c + effects + scale * u, "x": x, "c": c, "group": group}
    columns |= {"unit": np.arange(n_rows) // 4} | {f"z{j}": z for j, z in enumerate(Z)}
    formula = f"y ~ c + [x ~ {' + '.join(f'z{j}' for j in range(k))}]"
    formula += " | unit" * (noise == "panel")
    return oblong.fit(formula, columns, clusters="group" if noise == "clustered" else None)


def instruments(seed):
    for design in [
        (500, 1, 0, 0.95, "even"),
        (500, 1, 3, 0.95, "even"),
        (500, 1, 80, 0.99, "even"),
        (100, 3, 2, 0.8, "even"),
        (500, 20, 2, 0.8, "even"),
        (200, 5, 2, 0.8, "uneven"),
        (800, 1, 20, 0.9, "clustered"),
        (800, 5, 20, 0.9, "clustered"),
        (400, 3, 3, 0.9, "panel"),
    ]:
        rng = np.random.default_rng(seed)
        shares = np.mean([covers(instrumented(rng, *design)) for _ in range(RUNS)], axis=0)
        names = ["rows", "instruments", "strength", "correlation", "noise"]
        names += ["default covers", "usual covers", "unbounded"]
        yield dict(zip(names, [*design, *(f"{it:.1%}" for it in shares)], strict=True))


def differences(seed):
    """Units and years, noise with an autocorrelation of 0.8, and treatment from the sixth year."""
    for n_units, n_treated in [(200, 100), (50, 10), (30, 3), (10, 5)]:
        rng, found = np.random.default_rng(seed), []
        unit, year = np.divmod(np.arange(10 * n_units), 10)
        treated = 1.0 * ((unit < n_treated) & (year >= 5))
        root = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(range(10), range(10))))
        for _ in range(RUNS):
            y = treated + np.sin(unit) + year + (rng.normal(size=(n_units, 10)) @ root.T).ravel()
            columns = {"y": y, "treated": treated, "unit": unit, "year": year}
            fits = (
                oblong.fit("y ~ treated | unit + year", columns, cov_type=it)
                for it in ("auto", "classical")
            )
            found.append([covers(fit)[0] for fit in fits])
        default, classical = (f"{it:.1%}" for it in np.mean(found, axis=0))
        yield {
            "units": n_units,
            "treated": n_treated,
            "default covers": default,
            "classical covers": classical,
        }


if __name__ == "__main__":
    run(__doc__, [instruments, differences], seed=0)
