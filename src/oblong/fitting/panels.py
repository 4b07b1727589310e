"""What ``panel=`` and ``treatment=`` do to a fit, and what a panel's layout says about it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.fitting.layout import chooses_clusters
from oblong.tables.dataset import Dataset
from oblong.tables.formula.design import inputs_of
from oblong.tables.formula.draft import Draft
from oblong.tables.lags.names import Shift
from oblong.tables.read.cells import Cells

if TYPE_CHECKING:
    from oblong.linear.records import LinearFit

# Judson and Owen (1999) find that the bias can still be a fifth of the slope with 30 periods.
# With 100 it is at most 0.03.
_LONG_PANEL = 100


def suit_panel(method: Method, draft: Draft, *, imputes: bool) -> tuple[Method, Draft]:
    """The method and the roles that a panel implies."""
    roles = draft.roles
    if len(roles.panel) > 2:
        raise InputError(
            f"{option('panel')} takes the unit and the period. Write a combination as a:b."
        )
    if imputes and (draft.slopes or roles.treatment or (roles.panel and _shifts(draft))):
        raise InputError(
            f"{option('gaps', 'impute')} takes no lags, absorbed slopes or treatment: the "
            "imputations would ignore them."
        )
    if roles.treatment:
        return _staggered(method, draft)
    if not roles.panel or "clusters" not in method.accepts.roles:
        return method, draft
    from oblong.linear.covariance.choice import read_cov_type

    *unit, period = roles.panel
    options = method.options()
    cov_type = read_cov_type(options.get("cov_type", "auto"))
    is_serial = cov_type == "hac" or (cov_type == "auto" and not unit and not roles.clusters)
    if is_serial and not roles.time and "time" in method.accepts.roles and not imputes:
        roles = replace(roles, time=(period,))
    is_open = not (roles.clusters or roles.absorb) and options.get("lags") is None
    is_open &= imputes or not chooses_clusters(method)  # Imputations follow only settled clusters.
    if unit and is_open and cov_type in ("auto", "cluster", "jackknife", "wild"):
        roles = replace(roles, clusters=tuple(unit))
    return method, replace(draft, roles=roles)


def _staggered(method: Method, draft: Draft) -> tuple[Method, Draft]:
    """The unit and the period are absorbed, whether or not the formula names them."""
    from oblong.linear.covariance.choice import read_cov_type
    from oblong.staggered.method import StaggeredMethod
    from oblong.tall.method import ExactMethod

    roles, named = draft.roles, option("treatment").removesuffix("=")
    if not isinstance(method, ExactMethod | StaggeredMethod):
        raise InputError(f"{method.title} takes no {named}, which is fitted by least squares.")
    if len(roles.panel) < 2:
        raise InputError(
            f"{named} needs each row's unit and period: give both in {option('panel')}."
        )
    if len(roles.clusters) > 1 or method.options().get("lags") is not None:
        raise InputError("A staggered treatment takes only clustered errors, of one kind.")
    _check_covariates(draft)
    staggered = StaggeredMethod(cov_type=read_cov_type(method.options()["cov_type"]))
    staggered.check_options()
    absorb = tuple(dict.fromkeys([*roles.absorb, *roles.panel]))
    roles = replace(roles, absorb=absorb, clusters=roles.clusters or roles.panel[:1])
    return staggered, replace(draft, roles=roles)


def _check_covariates(draft: Draft) -> None:
    """A covariate that the treatment moves would take a part of its effect."""
    treatment, response = draft.roles.treatment, draft.response
    outcomes = {Shift.read(name).column for name in response.columns} if response else set()
    for names in inputs_of(draft.terms):
        shifts = list(map(Shift.read, names))
        if treatment in (*names, *(shift.column for shift in shifts)):
            raise InputError(
                f"{treatment!r} is the treatment, so it cannot also be a term. With no "
                "covariates, write y ~ 1 | unit + period. The event study has its leads and lags."
            )
        if outcomes and outcomes <= {shift.column for shift in shifts if shift.steps}:
            raise InputError(
                "A lag or lead of the response is itself moved by the treatment, so as a covariate "
                "it would hide a part of the effect. Leave it out."
            )


def _shifts(draft: Draft) -> list[Shift]:
    terms = [*draft.terms, *draft.instruments, *([(draft.response,)] if draft.response else [])]
    found = (Shift.read(name) for names in inputs_of(terms) for name in names)
    return [shift for shift in found if shift.steps]


def lag_cautions(method: Method, dataset: Dataset) -> Iterator[Caution]:
    """How long a lag is, and the bias of a lagged response beside the units' effects."""
    design, roles = dataset.design, dataset.variables.roles
    if design.calendar is None:
        return
    yield Caution(
        "note",
        f"A lag of one period is {design.calendar} in {':'.join(roles.panel[-1])}. It is missing "
        "where the table has no row for that period.",
    )
    fit = getattr(method, "linear_fit", None)
    if fit is None or design.response is None or len(roles.panel) < 2:
        return
    own = {shift.column: shift.steps for shift in map(Shift.read, design.response.columns[::-1])}
    shifts = (Shift.read(name) for names in inputs_of(design.terms) for name in names)
    is_dynamic = any(shift.steps > own.get(shift.column, np.inf) for shift in shifts)
    n_units = _count_unit_effects(fit, dataset)
    if is_dynamic and n_units and (length := fit.n_rows / n_units) < _LONG_PANEL:
        yield Caution("model", _nickell_message(fit, design.response.label, length))


def _count_unit_effects(fit: "LinearFit", dataset: Dataset) -> int:
    """Whether they are absorbed or written as a category."""
    roles, name = dataset.variables.roles, ":".join(dataset.variables.roles.panel[0])
    for key, category in zip(roles.absorb, fit.absorbed.categories if fit.absorbed else ()):  # noqa: B905
        if set(roles.panel[0]) <= set(key):
            return int(np.count_nonzero(category.counts))
    spans = (span for span in dataset.variables.terms if span.name in (name, f"C({name})"))
    return next((len(span.levels) for span in spans), 0)


def nickell_bias(slope: Array, n_periods: float) -> Array:
    """The limit for many units, in a stationary first-order autoregression (Nickell, 1981)."""
    share = 1 - (1 - slope**n_periods) / (n_periods * (1 - slope))
    return -(1 + slope) * share / (n_periods - 1 - 2 * slope * share / (1 - slope))


def _nickell_message(fit: "LinearFit", response: str, length: float) -> str:
    slopes = np.linspace(0, 0.99, 100)
    biases = nickell_bias(slopes, max(length, 2.0))
    size = f"{-biases[0]:.2g} to {-biases[-1]:.2g}"
    if (label := f"lag({response})") in fit.labels and fit.method == "exact":
        estimate = fit.slopes[fit.labels.index(label)]
        size = f"{-np.interp(estimate, slopes + biases, biases):.2g}"
    return (
        f"A lagged response beside unit effects is biased (Nickell's bias). With {length:.3g} rows "
        f"for each unit, its slope comes out too low by roughly {size}, which the intervals do not "
        "allow for, and other slopes move with it. To avoid that, take differences and instrument: "
        "diff(y) ~ diff(x) + [lag(diff(y)) ~ lag(y, 2)]."
    )


def advice_on_gaps(dataset: Dataset, many: float) -> str:
    """Imputation suits values that went unrecorded, and not those that the layout leaves empty."""
    design, scan = dataset.design, dataset.scan
    if design.calendar is not None or design.slopes:
        return ""
    selection, gaps = scan.selection, scan.tally.gaps
    cells = scan.glance()
    is_blank = {name: _follows_layout(cells, name) for name in gaps}
    if sum(count for name, count in gaps.items() if not is_blank[name]) > many:
        return f" That can bias the estimates: {option('gaps', 'impute')} keeps those rows."
    if any(name in selection.labels for name in gaps if is_blank[name]):
        return " If that is an event time, give the units that are never treated its reference."
    return ""


def _follows_layout(cells: Cells, name: str) -> bool:
    """Whether each level of some category lacks all its values, or none, or as many as the others.

    An event time lacks those of whole units, and a lag the same number in each.
    """
    gaps = np.flatnonzero(cells.is_missing(name))
    for other, labels in cells.labels.items():
        sizes = labels.tallies
        lacking = np.bincount(labels.codes[gaps].astype(np.intp) + 1, None, len(sizes) + 1)[1:]
        sizes, lacking = sizes[sizes > 1], lacking[sizes > 1]
        if other == name or 2 * sizes.sum() < cells.n_rows or not lacking.any():
            continue
        # Two or three levels could lack the same number by chance.
        is_even = len(sizes) > 3 and (lacking == np.minimum(sizes, lacking.max())).all()
        if is_even or ((lacking == 0) | (lacking == sizes)).all():
            return True
    return False
