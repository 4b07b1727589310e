"""The route from a table to a fitted model, which ``oblong.fit`` and every command take."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from oblong.core.errors import InputError
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.rows.variables import KEY_ROLES, Roles
from oblong.fitting.model import TableModel
from oblong.tables.dataset import Dataset, draft_request, open_dataset
from oblong.tables.formula.design import check_savable
from oblong.tables.formula.draft import Draft, Request
from oblong.tables.read.foreign import import_extra
from oblong.tables.read.source import Source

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
) -> TableFit:
    """Fit the method in place. ``to_save`` refuses at once a formula that could not be saved."""
    if isinstance(method, Method):
        method.check_options()
    draft = draft_request(source, request)
    if not isinstance(method, Method):
        method = method(source, draft)
        method.check_options()
    dataset = open_dataset(source, _with_one_intercept(draft, method), method, on_dask)
    if to_save:
        check_savable(dataset.design)
    method.fit_rows(dataset.rows())
    paths = tuple(path.absolute() for path in source.paths)
    model = TableModel(method, dataset.design, dataset.n_dropped, dataset.cautions, paths)
    return TableFit(model, dataset)


def _with_one_intercept(draft: Draft, method: Method) -> Draft:
    """Either the formula or the method may remove the intercept, and then both must know."""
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
