"""A seeded draw of a small, untidy panel and of the options to fit it with."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import expit

# The keywords of oblong.fit that these draws vary. Each module in features/ lists its own.
OPTIONS = (
    *("formula", "data", "estimator", "family", "link", "cov_type", "weights", "frequencies"),
    *("clusters", "time", "lags", "absorb", "offset"),
)
FAMILIES = [(None, None)] * 4 + [
    *[("poisson", None)] * 2,
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("gamma", None),
]
EFFECTS = [(), (), (), ("f",), ("f", "t"), ("t", "f"), ("f", "h", "t"), ("s:t", "f"), ("h",)]
TERMS = ["x2", "g", "x:g", "I(x**2)", "g * k"]
ENTRIES = ["pandas"] * 6 + ["polars", "dict", "csv", "parquet", "arrays", "command", "saved"] * 2


@dataclass(frozen=True)
class Case:
    """``redundant`` terms and instruments add nothing, so the fit must equal one without them."""

    table: pd.DataFrame
    terms: tuple
    effects: tuple = ()
    instruments: tuple = ()
    redundant: tuple = ()
    redundant_instruments: tuple = ()
    options: dict = field(default_factory=dict)
    entry: str = "pandas"

    @property
    def regressors(self):
        instruments = " + ".join([*self.instruments, *self.redundant_instruments])
        return " + ".join([*self.terms, *self.redundant]) + f" + [p ~ {instruments}]" * bool(
            instruments
        )

    @property
    def formula(self):
        return f"y ~ {self.regressors}" + f" | {' + '.join(self.effects)}" * bool(self.effects)

    def tidied(self):
        return replace(self, redundant=(), redundant_instruments=())

    def with_options(self, **options):
        """An option of None is taken away."""
        given = {
            name: value for name, value in (self.options | options).items() if value is not None
        }
        return replace(self, options=given)

    def __str__(self):
        return f"{self.formula} with {self.options}, by {self.entry}"


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def some(rng, choices, chance):
    return tuple(choice for choice in choices if rng.random() < chance)


def draw_table(rng, family):
    """Firms f in states s and periods t. Rows are missing and shuffled; some firms have one."""
    n_firms, n_periods = rng.integers(24, 40), rng.integers(10, 14)
    f, t = np.divmod(np.arange(n_firms * n_periods), n_periods)
    kept = (rng.random(len(f)) < 0.85) & ((f >= rng.integers(3)) | (t == 0))
    order = rng.permutation(np.flatnonzero(kept))
    f, t, n = f[order], t[order], len(order)
    x, x2, z1, z2, shock, noise = rng.normal(size=(6, n))
    firm, level = rng.normal(size=n_firms)[f], rng.integers(3, size=n)
    x += firm / 2
    p, offset = z1 + z2 + shock + x / 2, rng.normal(size=n) / 4
    predictor = 0.3 * x - 0.2 * x2 + 0.2 * level + 0.3 * firm + np.sin(t) / 4
    y = {
        None: lambda: 5 + predictor + p + shock + noise * (1 + np.abs(x2) / 2),
        "poisson": lambda: rng.poisson(np.exp(predictor + offset + 0.5)) * (f != 5),
        "binomial": lambda: (rng.random(n) < expit(predictor + offset)) * (f != 5),
        "gamma": lambda: rng.gamma(3, np.exp(predictor + offset)),
    }[family]()
    return pd.DataFrame(
        {
            "y": 1.0 * y,
            "x": x,
            "x2": x2 + pick(rng, [0, 0, 50]),
            "p": p,
            "z1": z1,
            "z2": z2,
            "f": f,
            "t": 2000 + t,
            "s": f // 3,
            "h": rng.integers(5, size=n),
            "g": np.array(["a", "b", "c"])[level],
            "k": np.where((rng.random(n) < 0.5) & (level != 2), "v", "u"),  # No row is c and v.
            "w": rng.uniform(0.5, 2, n) * (rng.random(n) > pick(rng, [0, 0.03])),
            "n": rng.integers(1, 4, n),
            "o": offset,
            "constant": 0.1,
            "repeat": 2 * x + 1,
            "of_firm": firm / 3,
            "age": (2000 + t - rng.uniform(1940, 1980, n_firms)[f]).astype(np.float32),
            "z_sum": (z1 * 1.1 + x * 1.1) / 1.1,
        }
    )


def draw_errors(rng):
    kind = pick(rng, ["auto"] * 4 + ["classical", "hc0", "hc1", "hc2", "hc3", "jackknife", "hac"])
    kind = pick(rng, [kind] * 8 + ["cluster"] * 2 + ["wild"])
    options = {} if kind == "auto" else {"cov_type": kind}
    if kind in ("cluster", "jackknife", "wild") or (kind == "auto" and rng.random() < 0.4):
        options["clusters"] = pick(
            rng, ["f", "s", "t"] + [["f", "t"]] * (kind in ("auto", "cluster"))
        )
    if kind == "hac" or (kind == "auto" and rng.random() < 0.2):
        options["time"] = "t"
    if kind == "hac":
        options["lags"] = int(rng.integers(3))
    return options


def draw_case(seed):
    rng = np.random.default_rng(seed)
    family, link = pick(rng, FAMILIES)
    table, effects = draw_table(rng, family), pick(rng, EFFECTS)
    if family == "binomial" and "s:t" in effects:  # Cells of three rows separate all the time.
        effects = ("f",)
    for column in some(rng, ["y", "x", "f", "w", "z1"], 0.1):
        table[column] = table[column].mask(rng.random(len(table)) < 0.03)
    instruments = pick(rng, [(), (), ("z1",), ("z1", "z2")]) if family is None else ()
    explained = ["of_firm"] * ("f" in effects) + ["age"] * ({"f", "t"} <= set(effects))
    roles = {"weights": "w", "frequencies": "n"} | ({"offset": "o"} if family else {})
    case = Case(
        table,
        ("x", *some(rng, TERMS, 0.3)),
        effects,
        instruments,
        some(rng, ["constant", "repeat", *explained], 0.3),
        some(rng, ["z_sum"], 0.3) if instruments else (),
        {role: roles[role] for role in some(rng, roles, 0.3)} | draw_errors(rng),
        "dask" if rng.random() < 0.02 else pick(rng, ENTRIES),
    )
    plain = False if family else None  # As the dense fit is. A feature checks the default.
    return case.with_options(family=family, link=link, bias_reduction=plain)
