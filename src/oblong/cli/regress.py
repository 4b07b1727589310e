"""``oblong regress``: linear models on files of any length."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from oblong.cli.many import (
    EVERY_COLUMN_ONCE,
    NO_TABLE,
    Specifications,
    TableOptions,
    print_many,
    with_marginal_effects,
)
from oblong.cli.options import (
    PRINT_ONLY,
    Files,
    Names,
    Output,
    Seed,
)
from oblong.cli.steps import finish, open_files, split_names

if TYPE_CHECKING:
    from oblong.fitting.route import TableFit
    from oblong.tall.method import TallMethod

Method = Literal[
    "exact",
    "averaging",
    "averaging-unrefined",
    "iboss",
    "iboss-independent",
    "uniform",
    "leverage",
    "srht",
    "vanilla",
]


def regress(
    files: Files,
    /,
    *,
    y: str | None = None,
    family: str | None = None,
    link: str | None = None,
    event: str | None = None,
    bias_reduction: str | None = None,
    method: Method = "exact",
    cov: str | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    clusters: Names = (),
    time: str | None = None,
    lags: int | None = None,
    absorb: Names = (),
    panel: Names = (),
    treatment: str | None = None,
    out: Path | None = None,
    offset: str | None = None,
    gaps: Literal["drop", "impute"] = "drop",
    draws: int | None = None,
    auxiliary: Names = (),
    marginal_effects: bool = False,
    sketch_size: int | None = None,
    seed: Seed = None,
    scheduler: str | None = None,
    columns: Specifications = EVERY_COLUMN_ONCE,
    output: Output = PRINT_ONLY,
    table: TableOptions = NO_TABLE,
) -> None:
    """Fit a linear, generalised linear, multinomial or Cox model.

    Parameters
    ----------
    y
        The column to explain, or several separated by commas.
    family
        For a response that is yes/no or a share (binomial), a count (poisson or
        negative-binomial), positive (gamma), or one of several classes (multinomial). Other usual
        names, such as logit, work too.
    link
        The binomial family's link is logit, unless this says probit. The others take only log.
    event
        Which of the response's two levels counts as yes.
    bias_reduction
        auto removes the bias of a logit or probit where it matters, true always, and false never.
    method
        Least squares on every row, data averaging, or one of six sketches.
    cov
        The kind of standard errors: classical, hc0 to hc3, cluster, jackknife, wild or hac. The
        default, auto, follows --clusters and --time, and without them keeps classical errors only
        where robust ones agree.
    weights
        A column of weights, which are inverse variances up to a factor.
    frequencies
        A column of how many rows each one stands for.
    clusters
        Columns that say which clusters each row is in, separated by commas.
    time
        A column of periods, for errors that allow for serial correlation.
    lags
        How many periods apart those errors pair the rows.
    absorb
        Categories whose effects are absorbed, separated by commas. a:b combines two.
    panel
        The unit and the period, such as firm,year, for lag(), lead() and diff() and --treatment.
    treatment
        A column that turns from 0 to 1 when a unit is treated, to estimate its average effect.
    out
        Write the absorbed effects to this table, or with --treatment the event study.
    offset
        A column added to the linear predictor with a coefficient of 1.
    gaps
        Drop the rows with missing values, or impute those several times and pool the fits.
    draws
        With --gaps impute: the number of imputed tables. The default is 20.
    auxiliary
        With --gaps impute: further columns that help to impute, or . for all the others.
    marginal_effects
        Add each variable's average effect on the mean, through interactions and transforms.
    sketch_size
        How many rows a sketch keeps.
    seed
        The seed of the methods that draw rows at random, and of the imputations.
    scheduler
        The address of a Dask scheduler whose workers see the files at the same paths.
    """
    from oblong.core.errors import InputError
    from oblong.core.options import check_count
    from oblong.fitting.choice import choose_regression
    from oblong.fitting.route import choose_imputer, connect, fit_table

    regression = choose_regression(
        _approximation(method),
        family,
        link,
        next(iter(columns.formula), None),
        event=event,
        bias_reduction=bias_reduction,
    )
    given: dict[str, Any] = {"cov_type": cov, "lags": lags, "sketch_size": sketch_size}
    if "random_state" in regression.options():
        given["random_state"] = seed
    regression.set_options(**{name: value for name, value in given.items() if value is not None})
    imputer = choose_imputer(gaps, n_imputations=draws, random_state=seed)
    if draws is not None:
        if imputer is None:
            raise InputError("--draws needs --gaps impute.")
        check_count("draws", draws, 2)
    if out is not None and not (absorb or treatment or "|" in "".join(columns.formula)):
        raise InputError("--out writes absorbed effects, so it needs --absorb or | in the formula.")
    source = open_files(files, columns, output, out, copies=False)
    table.check(source, [output.save, output.report, out])
    requests = columns.requests(
        source,
        y,
        auxiliary=auxiliary,
        weights=weights,
        frequencies=frequencies,
        clusters=clusters,
        time=time,
        absorb=absorb,
        panel=panel,
        treatment=treatment,
        offset=offset,
    )
    with connect(scheduler):
        if len(requests) > 1 or columns.by:
            from oblong.fitting.many import Batch

            if output.save or output.report or out:
                raise InputError("--save, --report and --out take one fit. Use --table or --json.")
            asked = {name: (regression, request) for name, request in requests.items()}
            by = split_names(source, columns.by)
            batch = Batch(source, imputer, by, columns.common_rows, bool(scheduler))
            is_named = len(columns.formula) < 2
            print_many(
                *batch.fit(asked),
                table,
                is_named=is_named,
                marginal_effects=marginal_effects,
                as_json=output.json,
            )
            return
        [request], to_save = requests.values(), output.save is not None
        fitted = fit_table(
            regression, source, request, on_dask=bool(scheduler), to_save=to_save, imputer=imputer
        )
        summary, effects = with_marginal_effects(fitted) if marginal_effects else (None, None)
    if table.table is not None:
        shown = effects and {
            "Coefficients": fitted.model,
            "Marginal effects": fitted.model.effects_frame(effects),
        }
        table.made_of(shown or fitted.model)
    if out is not None:
        _write_effects(fitted, out)
    finish(fitted.model, output, summary)


def _write_effects(fitted: "TableFit", out: Path) -> None:
    import polars as pl

    from oblong.tables.write.rows import OutputRows
    from oblong.tables.write.writer import Writer

    model, writer = fitted.model, Writer(out, fitted.dataset.scan.source)
    effects = model.event_study() if model.method.variables_.roles.treatment else model.effects()
    columns = [
        pl.Series(name, effect.to_numpy(), nan_to_null=True) for name, effect in effects.items()
    ]
    writer.write([OutputRows(pl.DataFrame(), writer.spelling, columns)])


def _approximation(method: str) -> "TallMethod | None":
    from oblong.tall.method import DataAveragingMethod, SketchMethod

    named = {
        "exact": None,
        "averaging": DataAveragingMethod(),
        "averaging-unrefined": DataAveragingMethod(refine=False),
    }
    return named.get(method, SketchMethod(sketch=method))
