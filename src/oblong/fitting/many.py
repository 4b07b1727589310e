"""``oblong.fit_many``: several formulas and subsamples from one reading of a table."""

import copy
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names, warn_all
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.options import check_choice
from oblong.core.progress import progress
from oblong.core.rows.calendar import Calendar
from oblong.core.rows.hashing import combine_ids
from oblong.core.threads import one_blas_thread
from oblong.fitting.api import as_names, cautions_of, fit, plan_fit
from oblong.fitting.held import HeldScan, HeldTable, united
from oblong.fitting.joint import shared_rows
from oblong.fitting.model import TableModel
from oblong.fitting.one_kind import Stricter, same_groups, same_kind
from oblong.fitting.route import Choice, TableFit, connect, draft_table, fit_dataset, open_draft
from oblong.tables.blocks import select_columns
from oblong.tables.dataset import Dataset, open_scan
from oblong.tables.formula.condition import at_level, picking
from oblong.tables.formula.design import slope_terms
from oblong.tables.formula.draft import Draft, Request
from oblong.tables.lags.names import shifts_among
from oblong.tables.lags.source import with_lags
from oblong.tables.read.scan import Scan, Selection
from oblong.tables.read.source import Source

if TYPE_CHECKING:
    from oblong.blocks.multiple.method import MultipleMethod

_FEW_NAMED = 5


class Fits(dict[str, TableModel]):
    """Models by name, in order. `oblong.fit_many` returns this dict.

    Attributes
    ----------
    failures : dict
        For each fit that failed, by name, the reason.
    is_named : bool
        Whether the names suit the head of a table's column, which formulas do not.
    """

    def __init__(self, models: Mapping[str, TableModel], failures: dict[str, str], is_named: bool):
        super().__init__(models)
        self.failures, self.is_named = failures, is_named


def fit_many(
    formulas: str | Sequence[str] | Mapping[str, str],
    data: Any,
    estimator: Any = None,
    *,
    by: str | Sequence[str] = (),
    common_rows: bool = False,
    **options: Any,
) -> Fits:
    """Fit several formulas, to a table or to each of its subsamples.

    The table is parsed once, and least-squares fits with the same rows and effects share one
    factor. Each estimate is that of `oblong.fit`. Under the default errors, all the fits take the
    most cautious kind that any of them needs.

    Parameters
    ----------
    formulas : str, list of str, or dict
        A dict's keys name the fits.
    data, estimator
        As in `oblong.fit`.
    by : str or list of str, optional
        Fit the rows at each level of this column, or at each combination of several.
    common_rows : bool, default=False
        Use only the rows that every formula can use.
    **options
        Any keyword of `oblong.fit`.

    Returns
    -------
    dict of TableModel
        Keyed by name or formula. With ``by``, keyed by level, or by ``"name, level"`` for several
        formulas. A fit that fails gives a warning, and its reason is in ``.failures``.
    """
    check_choice("common_rows", common_rows, (True, False))
    named = _named(formulas)
    bound = inspect.signature(fit).bind(next(iter(named.values())), data, estimator, **options)
    bound.apply_defaults()
    caller, scheduler, asked = sys._getframe(1), bound.arguments["scheduler"], {}
    for name, text in named.items():
        plan = plan_fit(SimpleNamespace(**bound.arguments | {"formula": text}), caller)
        asked[name] = plan.method, plan.request
    batch = Batch(plan.open(), plan.imputer, as_names(by or ()), common_rows, scheduler is not None)
    with connect(scheduler):
        fits, failures = batch.fit(asked)
    models = {name: fitted.model for name, fitted in fits.items()}
    warn_all([*_failure_cautions(failures), *_named_cautions(models)])
    is_named = isinstance(formulas, Mapping) or (bool(by) and len(named) == 1)
    return Fits(models, failures, is_named)


def _named(formulas: Any) -> dict[str, str]:
    if isinstance(formulas, Mapping):
        pairs = [(str(name), text) for name, text in formulas.items()]
    else:
        is_several = np.iterable(formulas) and not isinstance(formulas, str)
        pairs = [(text, text) for text in (formulas if is_several else [formulas])]
    if not pairs or not all(isinstance(text, str) for _, text in pairs):
        raise InputError("Give a formula in text, a list of them, or a dict of them by name.")
    if len(named := dict(pairs)) < len(pairs):
        raise InputError("A formula is given twice. Give each once, or name them in a dict.")
    return named


def _failure_cautions(failures: Mapping[str, str]) -> list[Caution]:
    names: dict[str, list[str]] = {}
    for name, reason in failures.items():
        names.setdefault(reason, []).append(name)
    return [Caution("data", f"No fit for {quote_names(n)}: {why}") for why, n in names.items()]


def _named_cautions(models: Mapping[str, TableModel]) -> list[Caution]:
    """Each warning once, with the fits that gave it."""
    names: dict[Caution, list[str]] = {}
    for name, model in models.items():
        for caution in cautions_of(model):
            names.setdefault(caution, []).append(name)
    return [
        replace(caution, message=f"In {quote_names(where, _FEW_NAMED)}: {caution.message}")
        for caution, where in names.items()
    ]


@dataclass(frozen=True)
class _Job:
    """The fit of the ``formula`` of that name, to the rows with some ``levels`` if it has any."""

    method: Method
    draft: Draft
    request: Request
    formula: str
    levels: tuple[str, ...] = ()

    @property
    def selection(self) -> Selection:
        draft, accepts = self.draft, self.method.accepts
        response = draft.response
        if response is not None and accepts.response == "numbers":
            response = replace(response, texts=())
        terms = [*draft.terms, *draft.instruments, *slope_terms(draft.slopes)]
        left = [(response,)] if response else []
        missing_x = accepts.missing_x or accepts.filled_x
        return select_columns(terms, left, draft.roles, missing_x, accepts.missing_y)


class Batch:
    """Fits to one source, which differ in their formulas and in their levels of ``by``."""

    def __init__(
        self,
        source: Source,
        imputer: "MultipleMethod | None",
        by: Sequence[str] = (),
        common_rows: bool = False,
        on_dask: bool = False,
    ) -> None:
        self.imputer, self.source, self.on_dask = imputer, source, on_dask
        self.by = list(dict.fromkeys(map(source.resolve, by)))
        self.common_rows, self.common = common_rows, list[Selection]()
        self.tables: dict[tuple[str, ...], HeldTable | None] = {}
        self.failures: dict[str, str] = {}
        self.calendar: Calendar | None = None
        if common_rows and imputer is not None:
            raise InputError(
                f"{option('gaps', 'impute')} keeps every row, so it needs no "
                f"{option('common_rows').removesuffix('=')}."
            )

    def fit(
        self, asked: Mapping[str, tuple[Choice, Request]]
    ) -> tuple[dict[str, TableFit], dict[str, str]]:
        """The fits, and the reason for each failure. It is an error if there is no fit at all."""
        drafted = {}
        for name, (method, request) in asked.items():
            request = replace(request, drop=[*request.drop, *self.by])
            try:
                chosen = copy.deepcopy(method)
                drafted[name] = _Job(
                    *draft_table(chosen, self.source, request, self.imputer), request, name
                )
            except ValueError as error:
                self.failures[name] = str(error)
        jobs = self._split(drafted, is_single=len(asked) == 1) if drafted else {}
        fits = self._run(jobs)
        for rule in (same_groups, same_kind):
            if stricter := rule({name: fitted.model.method for name, fitted in fits.items()}):
                self._refit(stricter, jobs, fits)
        if not fits:
            reasons = _failure_cautions(self.failures)[:_FEW_NAMED]
            raise InputError(" ".join(reason.message for reason in reasons))
        return {name: fits[name] for name in jobs if name in fits}, self.failures

    def _refit(self, stricter: Stricter, jobs: dict[str, _Job], fits: dict[str, TableFit]) -> None:
        """A fit that cannot have the others' errors keeps its own, and says so."""
        again = {}
        for name in stricter.others:
            method, draft = _fresh(jobs[name].method), jobs[name].draft
            method.set_options(**stricter.options)
            roles = replace(draft.roles, clusters=stricter.clusters)
            again[name] = replace(jobs[name], method=method, draft=replace(draft, roles=roles))
        refitted = self._run(again)
        for name, job in again.items():
            before, reason = fits[name].model, self.failures.pop(name, None)
            if reason is None and refitted[name].model.n_dropped_ > before.n_dropped_:
                reason = "Some of its rows lack a cluster."
            if reason is not None:
                before.cautions_ += (stricter.refusal(reason),)
                continue
            stricter.settle(refitted[name].model.method, before.method.linear_fit.uncertainty)  # type: ignore[attr-defined]
            jobs[name], fits[name] = job, refitted[name]

    def _split(self, drafted: Mapping[str, _Job], is_single: bool) -> dict[str, _Job]:
        """Read the table, and give a job for each formula and subsample."""
        selections = [job.selection for job in drafted.values()]
        self.common = selections if self.common_rows else []
        keys, first = Selection([], self.by), next(iter(drafted.values())).draft
        where = first.where
        table = None
        if not self.on_dask:
            # Unless rows are common, each fit then reads for itself, and only some will fail.
            with nullcontext() if self.common_rows else suppress(InputError):
                every = picking(united([*selections, keys]), where)
                source, self.calendar = with_lags(self.source, first.roles.panel, every)
                table = HeldTable.read(source, every)
        self.tables = {(): table}
        if self.by:
            found = table or HeldTable.read(self.source, picking(keys, where))
            self.tables = {levels: table and part for levels, part in found.split(self.by)}
            if not self.tables:
                raise InputError(f"No row has a value of {quote_names(self.by)}.")
        if self.common_rows:
            absorbed = [job.draft for job in drafted.values() if job.draft.roles.absorb]
            for levels, part in self.tables.items():
                if first.roles.treatment:
                    self.tables[levels] = _with_common_responses(_held(part), [*drafted.values()])
                elif absorbed:
                    self.tables[levels] = _without_singletons(_held(part), selections, absorbed)
        jobs = {}
        for name, job in drafted.items():
            for levels in self.tables:
                at = at_level(where, dict(zip(self.by, levels, strict=True))) if levels else where
                key = ", ".join(levels if is_single and levels else (name, *levels))
                draft, request = replace(job.draft, where=at), replace(job.request, where=at)
                jobs[key] = _Job(job.method, draft, request, name, levels)
        if len(jobs) < len(drafted) * len(self.tables):
            raise InputError("Commas in the names or levels give two fits one name. Rename them.")
        return jobs

    def _scan(self, job: _Job, selection: Selection) -> tuple[Scan, Calendar | None]:
        own = united([selection, *self.common]) if self.common else selection
        if (table := self.tables[job.levels]) is None or not table.holds(own):
            return open_scan(self.source, job.draft.roles.panel, self.on_dask, own)
        has_lags = self.calendar and shifts_among(self.source, [*own.numbers, *own.labels])
        return HeldScan(table, own), self.calendar if has_lags else None

    def _run(self, jobs: Mapping[str, _Job]) -> dict[str, TableFit]:
        samples: dict[tuple[str, ...], dict[str, _Job]] = {}
        for name, job in jobs.items():
            samples.setdefault(job.levels, {})[name] = job
        fits, unlearnt = {}, dict[str, Dataset]()
        # One hold costs small fits less than one for each pass.
        with (
            progress("Fitting", len(jobs)) as advance,
            one_blas_thread() if self.by else nullcontext(),
        ):
            for sample in samples.values():
                for name, fitted in self._fit_sample(sample, unlearnt):
                    fits[name] = fitted
                    advance(1)
        return fits

    def _open(self, method: Method, job: _Job, unlearnt: dict[str, Dataset]) -> Dataset:
        """A design that read no rows is ``unlearnt``, and serves its formula in every subsample."""
        if (known := unlearnt.get(job.formula)) is not None:
            scan, _ = self._scan(job, picking(known.scan.selection, job.draft.where))
            return Dataset(known.recipe, scan, known.found)
        dataset = open_draft(method, self.source, job.draft, self.imputer, partial(self._scan, job))
        if isinstance(dataset.scan, HeldScan) and not dataset.scan.was_read:
            unlearnt[job.formula] = dataset
        _release(dataset)
        return dataset

    def _fit_sample(
        self, jobs: Mapping[str, _Job], unlearnt: dict[str, Dataset]
    ) -> Iterator[tuple[str, TableFit]]:
        opened: dict[str, tuple[Method, Dataset]] = {}
        imputer = self.imputer
        for name, job in jobs.items():
            try:
                method = _fresh(job.method)
                opened[name] = method, self._open(method, job, unlearnt)
            except ValueError as error:
                self.failures[name] = str(error)
        names = list(opened)
        alone = ((k, None) for k in range(len(names)))
        for k, rows in alone if imputer is not None else shared_rows(list(opened.values())):
            job, (method, dataset) = jobs[names[k]], opened[names[k]]
            try:
                yield names[k], fit_dataset(method, dataset, job.draft, job.request, imputer, rows)
            except ValueError as error:
                self.failures[names[k]] = str(error)
            _release(dataset)


def _fresh(method: Method) -> Method:
    """Another library's estimator is fitted in place, so it needs a deep copy."""
    return copy.copy(method) if hasattr(method, "public_name") else copy.deepcopy(method)


def _release(dataset: Dataset) -> None:
    if isinstance(dataset.scan, HeldScan):
        dataset.scan.release()


def _held(table: HeldTable | None) -> HeldTable:
    if table is None:
        raise InputError(
            f"With absorbed effects or a treatment, {option('common_rows').removesuffix('=')} "
            "takes no scheduler."
        )
    return table


def _with_common_responses(table: HeldTable, jobs: Sequence[_Job]) -> HeldTable:
    """A row that some fit cannot use loses its responses, but stays to date the treatment."""
    cells, every = table.cells, united([job.selection for job in jobs])
    lacks = np.any([cells.is_missing(name) for name in (*every.numbers, *every.labels)], axis=0)
    responses = {name for job in jobs if job.draft.response for name in job.draft.response.columns}
    numbers = {
        name: np.where(lacks, np.nan, column) if name in responses else column
        for name, column in cells.numbers.items()
    }
    return HeldTable(replace(cells, numbers=numbers), table.scan)


def _without_singletons(
    table: HeldTable, selections: Sequence[Selection], drafts: Sequence[Draft]
) -> HeldTable:
    """A row that one fit's effects would drop is not common to all."""
    from oblong.core.rows.key_index import KeyIndex  # It loads Numba.

    cells, roles = table.cells, drafts[0].roles
    counts = np.zeros(cells.n_rows)
    complete = table.complete(united(selections))[0]
    counts[slice(None) if complete is None else complete] = 1.0
    if roles.weights:
        counts *= cells.numbers[roles.weights] > 0
    if roles.frequencies:
        counts *= np.nan_to_num(cells.numbers[roles.frequencies])
    keys = {key for draft in drafts for key in draft.roles.absorb}
    codes = [KeyIndex.of(combine_ids([cells.labels[n].ids() for n in key]))[1] for key in keys]
    is_dropped = np.zeros(cells.n_rows, dtype=bool)
    while True:
        is_alone = np.any([np.bincount(at, counts)[at] == 1 for at in codes], axis=0) & (counts > 0)
        if not is_alone.any():
            return table.select(np.flatnonzero(~is_dropped)) if is_dropped.any() else table
        is_dropped |= is_alone
        counts[is_alone] = 0.0
