"""The route from a table to a fitted model, which ``oblong.fit`` and every command take."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from oblong.core.errors import Caution, InputError
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import KEY_ROLES, Roles
from oblong.fitting import panels
from oblong.fitting.choice import pointing_to_family
from oblong.fitting.event import open_with_event
from oblong.fitting.layout import with_layout
from oblong.fitting.model import TableModel
from oblong.fitting.two_way import staggered_finding
from oblong.tables.dataset import Dataset, Scanner, draft_request, open_scan
from oblong.tables.formula.design import check_savable
from oblong.tables.formula.draft import Draft, Request
from oblong.tables.read.foreign import import_extra
from oblong.tables.read.source import Source

if TYPE_CHECKING:
    from oblong.blocks.multiple.method import MultipleMethod

# Dropped rows for each one kept. Below this, imputing them seldom changes a conclusion.
_MANY_DROPPED = 0.05

# A method, or a way to choose one once the response and the terms are known.
Choice = Method | Callable[[Source, Draft], Method]


@dataclass(frozen=True)
class TableFit:
    """A fitted model, and the rows that it was fitted to."""

    model: TableModel
    dataset: Dataset


def fit_table(
    method: Choice,
    source: Source,
    request: Request,
    *,
    on_dask: bool = False,
    to_save: bool = False,
    for_new_rows: bool = True,
    imputer: "MultipleMethod | None" = None,
) -> TableFit:
    """Fit the method in place. ``to_save`` refuses at once a formula that could not be saved.

    With an ``imputer``, rows with gaps are kept, and the fit is pooled over its imputations.
    A model that is not ``for_new_rows`` need not be able to fill their gaps.
    """
    method, draft = draft_table(method, source, request, imputer)
    scanner = partial(open_scan, source, draft.roles.panel, on_dask)
    dataset = open_draft(method, source, draft, imputer, scanner)
    if to_save:
        check_savable(dataset.design)
    return fit_dataset(method, dataset, draft, request, imputer, for_new_rows=for_new_rows)


def draft_table(
    method: Choice, source: Source, request: Request, imputer: "MultipleMethod | None" = None
) -> tuple[Method, Draft]:
    """All that is decided before the rows are read, and so is the same for every subsample."""
    if isinstance(method, Method):
        method.check_options()
    draft = draft_request(source, request)
    if not isinstance(method, Method):
        method = method(source, draft)
        method.check_options()
    method, draft = panels.suit_panel(method, draft, imputes=imputer is not None)
    method.suit_table()
    if imputer is not None:
        from oblong.fitting import pooling

        if not method.accepts.pooling:
            raise InputError(
                f"{option('gaps', 'impute')} pools exact least squares, and generalised linear, "
                f"multinomial and Cox models. {method.title} is none of those."
            )
        pooling.check_poolable(method, imputer, draft)
    elif request.auxiliary:
        raise InputError(
            f"{option('auxiliary').removesuffix('=')} needs {option('gaps', 'impute')}."
        )
    return method, _with_one_intercept(draft, method)


def open_draft(
    method: Method, source: Source, draft: Draft, imputer: "MultipleMethod | None", scanner: Scanner
) -> Dataset:
    keep_gaps = imputer is not None or method.accepts.filled_x
    with pointing_to_family(method, draft):
        dataset = open_with_event(source, draft, method, scanner, keep_gaps=keep_gaps)
    return with_layout(method, dataset)


def fit_dataset(
    method: Method,
    dataset: Dataset,
    draft: Draft,
    request: Request,
    imputer: "MultipleMethod | None",
    factored: Rows | None = None,
    *,
    for_new_rows: bool = True,
) -> TableFit:
    """``factored`` are the dataset's rows, if a factor of them is already known."""
    design, pooled, filler = dataset.design, None, None
    filling: tuple[Caution, ...] = ()
    if method.accepts.filled_x:
        from oblong.fitting.filled import fill_rows

        rows, filler, filling = fill_rows(dataset.rows(), for_new_rows)
        method.fit_rows(rows)
    elif imputer is None:
        with pointing_to_family(method, draft):
            distinct = dataset.distinct_rows() if method.accepts.repeats and not factored else None
            method.fit_rows(factored or distinct or dataset.rows())
        method.variables_ = dataset.variables
    else:
        from oblong.fitting.pooling import fit_pooled

        pooled, dataset = fit_pooled(method, dataset, imputer, request, draft.where)
    paths = tuple(path.absolute() for path in dataset.scan.source.paths)
    own = dataset.cautions if imputer else _cautions(method, dataset)
    cautions = (*own, *panels.lag_cautions(method, dataset), *filling)
    finding = "" if imputer else staggered_finding(method, dataset)
    model = TableModel(method, design, dataset.n_dropped, cautions, paths, pooled, filler)
    return TableFit(replace(model, where_=draft.where, finding_=finding), dataset)


def choose_imputer(gaps: Any, **options: Any) -> "MultipleMethod | None":
    """What ``gaps`` asks for, with any of the imputer's options that are not None."""
    if isinstance(gaps, str) and gaps == "drop":
        return None
    from oblong.blocks.multiple.method import MultipleMethod

    if isinstance(gaps, MultipleMethod):
        return gaps
    if not (isinstance(gaps, str) and gaps == "impute"):
        raise InputError(f"gaps must be 'drop', 'impute' or a MultipleImputer, not {gaps!r}.")
    return MultipleMethod(**{name: value for name, value in options.items() if value is not None})


def _cautions(method: Method, dataset: Dataset) -> tuple[Caution, ...]:
    """The table's own, of which the last counts any dropped rows."""
    cautions, tally = dataset.cautions, dataset.scan.tally
    if tally.n_dropped <= _MANY_DROPPED * tally.n_rows or not method.accepts.pooling:
        return cautions
    advice = panels.advice_on_gaps(dataset, _MANY_DROPPED * tally.n_rows)
    return (*cautions[:-1], replace(cautions[-1], message=cautions[-1].message + advice))


def _with_one_intercept(draft: Draft, method: Method) -> Draft:
    """Either the formula or the method may remove the intercept, and then both must know."""
    if method.accepts.response == "survival":  # The baseline hazard always stands in for one.
        return replace(draft, intercept=True)
    if draft.response is None or draft.roles.absorb:
        return draft
    if not draft.intercept:
        if "fit_intercept" not in method.options():
            raise InputError(f"{method.title} always fits an intercept. Keep it in the formula.")
        method.set_options(fit_intercept=False)
    return replace(draft, intercept=method.options().get("fit_intercept", True))


def name_columns(**given: str | Sequence[str] | None) -> Roles:
    """The roles, from the name of a column for each, or several names for a key."""
    roles: dict[str, Any] = {}
    for role, value in given.items():
        if value is None:
            continue
        several = role in KEY_ROLES and role != "time" and isinstance(value, list | tuple)
        names = list(value) if several else [value]
        if not all(isinstance(name, str) for name in names):
            raise InputError(
                f"{option(role)} must be the name of a column, so that it stays with its rows."
            )
        roles[role] = tuple((name,) for name in names) if role in KEY_ROLES else value
    return Roles(**roles)


def connect(scheduler: Any) -> AbstractContextManager[Any]:
    """Send Dask's work to a scheduler, given as an address or a client, until the block ends."""
    if scheduler is None:
        return nullcontext()
    if not isinstance(scheduler, str):
        return scheduler.as_current()
    distributed = import_extra("distributed", "dask", "A scheduler")
    try:
        return distributed.Client(scheduler)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
