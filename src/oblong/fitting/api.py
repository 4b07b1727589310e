"""``oblong.fit``: any estimator on a table."""

import sys
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from oblong.core.errors import Caution, warn_all
from oblong.core.method import Method
from oblong.fitting.choice import choose_regression
from oblong.fitting.model import TableModel, read_options
from oblong.fitting.route import Choice, choose_imputer, connect, fit_table, name_columns
from oblong.tables.formula.draft import Request
from oblong.tables.read.source import Source, open_source

if TYPE_CHECKING:
    from oblong.blocks.multiple.method import MultipleMethod


def fit(
    formula: str,
    data: Any,
    estimator: Any = None,
    *,
    where: str | None = None,
    family: str | None = None,
    link: str | None = None,
    event: Any = None,
    bias_reduction: bool | str | None = None,
    cov_type: str | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    clusters: str | Sequence[str] | None = None,
    time: str | None = None,
    lags: int | None = None,
    absorb: str | Sequence[str] | None = None,
    panel: str | Sequence[str] | None = None,
    treatment: str | None = None,
    offset: str | None = None,
    propensity: str | None = None,
    gaps: Any = "drop",
    auxiliary: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    scheduler: Any = None,
    **reading: Any,
) -> TableModel:
    """Fit an estimator to a table, as a formula describes.

    Rows that lack a needed value are dropped and counted. Estimators that can work a block at a
    time stream files of any size; the others get the design in memory.

    Parameters
    ----------
    formula : str
        Such as ``"log(wage) ~ education * region + poly(experience, 2)"`` or ``"y ~ ."``.
        Leave the left side empty for a method with no response.
    data : frame, dict of columns, path, glob, list of paths, Dask frame, or AnnData
    estimator : estimator, default=LeastSquares()
        It is copied, not changed.
    where : str, optional
        Use only the rows that meet a condition, such as ``"year >= 1990 & size < 50"``. It is
        interpreted, and runs no code.
    family, link : str, optional
        Fit a `GeneralizedLinearRegressor` with these: ``"binomial"`` (with the link ``"logit"`` or
        ``"probit"``), ``"poisson"``, ``"negative-binomial"`` or ``"gamma"``. ``"multinomial"``
        fits a `MultinomialClassifier`. A response of ``Surv(time, event)`` fits a `CoxRegressor`.
    event : label, optional
        Which of the response's two levels counts as yes. By default the later, in declared or
        sorted order.
    bias_reduction : {"auto", True, False}, optional
        ``"auto"``, the default, removes the bias of a logit or probit where that is large beside
        its errors. ``False`` gives plain maximum likelihood.
    cov_type : str, optional
        The kind of standard errors, in place of the estimator's own.
    lags : int, optional
        How many periods apart Newey-West and Driscoll-Kraay errors pair the rows.
    weights, frequencies : str, optional
        The column of each row's weight, or of how many rows it stands for.
    clusters, absorb : str or list of str, optional
        The columns that say which clusters a row is in, and the categories whose effects are
        absorbed. ``"state:year"`` is the combination of two columns.
    panel : (str, str) or str, optional
        The columns of each row's unit and period, or a series' period alone. The formula can then
        use ``lag``, ``lead`` and ``diff``, and default errors allow for the unit.
    treatment : str, optional
        A column that turns from 0 to 1 when a unit of the panel is treated. The fit is then of its
        average effect on the treated, by imputation, and has an ``event_study()``.
    time, offset, propensity : str, optional
        The column of each row's period, of a term whose coefficient is 1, or of the known chance
        that its response is observed.
    gaps : {"drop", "impute"} or MultipleImputer, default="drop"
        ``"impute"`` keeps the rows with gaps in a least-squares or generalised linear fit: it draws
        20 completed tables, fits each and pools them. A `MultipleImputer` sets the number and seed.
    auxiliary : str or list of str
        Further columns that help to impute, but are not in the fit. ``"."`` is all the others.
    drop : str or list of str
        Columns that ``.`` leaves out.
    scheduler : str or distributed.Client, optional
        Have this Dask scheduler's workers read the files.
    **reading
        How to read files: ``encoding`` (default ``"utf-8"``), ``decimal`` (``"."`` or ``","``),
        ``missing`` (further spellings of a gap), ``not_missing`` (usual ones that are real levels,
        such as ``"NA"``), ``sheet``, ``separator``, ``header`` (a row's number counted from 1, or
        ``"none"``) and ``transpose``. ``join`` is a second table, such as a sample sheet, whose
        columns are added to the rows with the same id in the column ``on``.

    Returns
    -------
    TableModel
    """
    plan = plan_fit(SimpleNamespace(**locals()), sys._getframe(1))
    source = plan.open()
    with connect(scheduler):
        model = fit_table(
            plan.method, source, plan.request, on_dask=scheduler is not None, imputer=plan.imputer
        ).model
    warn_all(cautions_of(model))
    return model


@dataclass(frozen=True)
class Plan:
    """What the keywords of `fit` ask for. ``open`` gives the table."""

    method: Choice
    request: Request
    imputer: "MultipleMethod | None"
    open: Callable[[], Source]


def plan_fit(given: SimpleNamespace, caller: FrameType) -> Plan:
    """Every keyword of `fit` is read here and nowhere else, so ``fit_many`` takes it too."""
    options = read_options(given.reading, fit)
    roles = name_columns(
        weights=given.weights,
        frequencies=given.frequencies,
        clusters=given.clusters,
        time=given.time,
        absorb=given.absorb,
        panel=given.panel,
        treatment=given.treatment,
        offset=given.offset,
        propensity=given.propensity,
    )
    estimator = None if given.estimator is None else _copy_as_method(given.estimator)
    method = choose_regression(
        estimator,
        given.family,
        given.link,
        given.formula,
        event=given.event,
        bias_reduction=given.bias_reduction,
    )
    if given.cov_type is not None:
        method.set_options(cov_type=given.cov_type)
    if given.lags is not None:
        method.set_options(lags=given.lags)
    request = Request(
        given.formula,
        drop=as_names(given.drop),
        roles=roles,
        context=ChainMap(caller.f_locals, caller.f_globals),
        auxiliary=as_names(given.auxiliary),
        where=given.where,
    )
    return Plan(
        method, request, choose_imputer(given.gaps), partial(open_source, given.data, options)
    )


def as_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def cautions_of(model: TableModel) -> list[Caution]:
    return [*model.cautions_, *getattr(model.method.result_, "cautions", ())]


def _copy_as_method(estimator: Any) -> Method:
    from sklearn.base import clone

    from oblong.fitting.foreign import ForeignMethod

    return clone(estimator) if isinstance(estimator, Method) else ForeignMethod(clone(estimator))
