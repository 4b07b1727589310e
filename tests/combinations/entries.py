"""Every way to give oblong a case."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import polars as pl

import oblong
from oblong.cli import main
from tests.combinations.dense import as_list

FLAGS = {"cov_type": "cov"}
ESTIMATOR_OPTIONS = ("family", "link", "cov_type", "lags", "event", "bias_reduction")


def fit_case(case, **further):
    """A model that takes tables. Arrays reach only what an estimator's own ``fit`` can."""
    options, table = case.options | further, case.table
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if case.entry == "command" and not further:
            return _by_command(case, folder)
        if case.entry == "arrays":
            own = {name: options.pop(name) for name in ESTIMATOR_OPTIONS if name in options}
            kind = oblong.GeneralizedLinearRegressor if "family" in own else oblong.LeastSquares
            options["absorb"] = list(case.effects) or None
            return oblong.fit(f"y ~ {case.regressors}", table, kind(**own), **options)
        model = oblong.fit(case.formula, as_source(case, folder), **options)
        if case.entry != "saved":
            return model
        oblong.save(model, folder / "model.npz")
        return oblong.load(folder / "model.npz")


def as_source(case, folder):
    table = case.table
    match case.entry:
        case "polars":
            return pl.from_pandas(table)
        case "dict":
            return {name: column.to_numpy() for name, column in table.items()}
        case "csv" | "command":
            table.to_csv(folder / "table.csv", index=False)
            return folder / "table.csv"
        case "parquet":
            table.to_parquet(folder / "table.parquet")
            return folder / "table.parquet"
        case "dask":
            import dask.dataframe as dd

            return dd.from_pandas(table, npartitions=3)
    return table


def _by_command(case, folder):
    arguments = ["regress", str(as_source(case, folder)), "--formula", case.formula]
    for name, value in case.options.items():
        text = ",".join(as_list(value)) if isinstance(value, list | tuple) else str(value)
        arguments.append(f"--{FLAGS.get(name, name).replace('_', '-')}={text}")
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        if main([*arguments, "--save", str(folder / "model.npz")]):
            raise oblong.InputError(" ".join(errors.getvalue().split()))
    return oblong.load(folder / "model.npz")


def fit_arrays(case, X):
    """The estimator's own ``fit``, on complete rows. ``X`` is a frame of the design's columns."""
    rows, options = case.table.loc[X.index], case.options
    own = {name: options[name] for name in ESTIMATOR_OPTIONS if name in options}
    roles = {
        "sample_weight" if name == "weights" else name: rows[options[name]]
        for name in ("weights", "frequencies", "offset", "clusters", "time")
        if name in options
    }
    if case.effects:
        roles["absorb"] = {key: rows.groupby(key.split(":")).ngroup() for key in case.effects}
    kind = oblong.GeneralizedLinearRegressor if "family" in own else oblong.LeastSquares
    return kind(**own).fit(X, rows.y, **roles)
