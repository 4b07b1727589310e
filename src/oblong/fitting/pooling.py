"""``gaps="impute"``: impute a table's raw columns, fit each completed table, and pool the fits."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oblong.blocks.multiple.method import MultipleMethod
from oblong.blocks.multiple.records import Pooling
from oblong.core.errors import Caution, InputError
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.options import check_count
from oblong.core.progress import progress
from oblong.core.rows.memory import MemoryRows
from oblong.core.threads import map_threads
from oblong.fitting.auxiliary import read_auxiliary
from oblong.fitting.completed import Completed, CompletedScan, complete
from oblong.fitting.estimable import Estimable
from oblong.generalized.families import is_binomial
from oblong.generalized.method import GeneralizedMethod
from oblong.generalized.pooling import needs_reduction, pool_generalized, with_one_method
from oblong.linear.estimates import shown_terms
from oblong.linear.pooling import missing_information, pool_fits
from oblong.linear.records import LinearFit
from oblong.multinomial.records import MultinomialFit
from oblong.survival.pooling import pool_cox
from oblong.survival.records import CoxFit
from oblong.tables.dataset import Dataset
from oblong.tables.formula.draft import Draft, Request
from oblong.tables.formula.records import Factor

_REFUSED_ROLES = {
    "frequencies": "one draw would stand for several rows. Repeat the rows instead",
    "time": "the imputations ignore the order of the rows, and would weaken serial correlation",
}


def check_poolable(method: Method, imputer: MultipleMethod, draft: Draft) -> None:
    """Refuse, before the table is read, the fits whose pooled intervals would not be valid."""
    asked = option("gaps", "impute")
    imputer.check_options()
    check_count("n_imputations", imputer.n_imputations, 2)
    if imputer.method == "factors":
        raise InputError(
            f"{asked} needs chained equations: factors would miss the formula's terms."
        )
    for role in _REFUSED_ROLES.keys() & draft.roles.given:
        raise InputError(
            f"{asked} takes no {option(role).removesuffix('=')}: {_REFUSED_ROLES[role]}."
        )
    if (
        draft.roles.absorb
        and isinstance(method, GeneralizedMethod)
        and not is_binomial(method.family)
    ):
        raise InputError(
            f"{asked} absorbs effects only in least squares, logit and probit: under a log link "
            "the imputations would ignore them. Write them as categories, such as C(state)."
        )
    if draft.instruments:
        raise InputError(
            f"{asked} takes no instruments: the imputations would not respect their exclusion."
        )


def fit_pooled(
    method: Method,
    dataset: Dataset,
    imputer: MultipleMethod,
    request: Request,
    where: Factor | None,
) -> tuple[Pooling | None, Dataset]:
    """Fit the method in place. This also gives the completed tables, one after another."""
    auxiliary = read_auxiliary(dataset, request, where)
    tables = complete(method, dataset, imputer, auxiliary)
    scan, cautions = CompletedScan(dataset.scan, tables), list(dataset.found)
    if count := scan.tally.n_dropped:
        lacking = "time or event" if method.accepts.response == "survival" else "response"
        message = f"{count:,} row(s) lack their {lacking}, which is not imputed."
        cautions.append(Caution("note", message))
    if (draws := tables.draws) is None or (estimable := tables.estimable) is None:
        method.fit_rows(MemoryRows(tables.block(0), dataset.variables))
        return None, Dataset(dataset.recipe, scan, cautions)
    pooled = _pool_results(_fit_each(method, tables, len(draws.fills)), estimable)
    vars(method).update(result_=pooled, variables_=dataset.variables)
    fit = _linear_part(pooled)
    pooling = Pooling(
        len(draws.fills),
        draws.n_rounds,
        int(tables.incomplete[:, estimable.rows].any(axis=0).sum()),
        missing_information(fit)[shown_terms(fit)[1]],
        draws.columns,
        draws.seed,
        auxiliary.names,
        auxiliary.categories,
    )
    recipe = replace(
        dataset.recipe, design=replace(dataset.design, response=None), response_range=None
    )
    return pooling, Dataset(recipe, scan, [*cautions, *auxiliary.cautions, *estimable.cautions])


def _fit_each(method: Method, tables: Completed, count: int) -> list[Any]:
    """All get one treatment of bias, and the kind of errors that most of them choose."""
    method, results = copy.copy(method), []
    vars(method).update(finds_profiles=False)

    def fit(k: int) -> Any:
        rows = MemoryRows(tables.block(k), tables.dataset.variables)
        return copy.copy(method).fit_rows(rows).result_

    with progress("Fitting each table", count) as advance:
        for result in map_threads(fit, range(count)):
            results.append(result)
            advance(1)
    if isinstance(method, GeneralizedMethod):
        if any(result.reduction for result in results):
            method.set_options(bias_reduction=needs_reduction(results))
            results = with_one_method(results, fit)
    elif any(getattr(result, "is_penalised", False) for result in results):
        method.set_options(bias_reduction=True)
        results = [each if each.is_penalised else fit(k) for k, each in enumerate(results)]
    kinds = [_linear_part(result).uncertainty.cov_type for result in results]
    method.set_options(cov_type=(usual := Counter(kinds).most_common(1)[0][0]))
    agreeing = [result for result, kind in zip(results, kinds, strict=True) if kind == usual]
    return agreeing + [fit(k) for k, kind in enumerate(kinds) if kind != usual]


def _linear_part(result: Any) -> LinearFit:
    return result if isinstance(result, LinearFit) else result.linear


def _pool_results(results: Sequence[Any], estimable: Estimable) -> Any:
    first, linear = results[0], pool_fits([_linear_part(result) for result in results])
    if isinstance(first, MultinomialFit):
        relations = estimable.for_new_rows(first.one_class(linear.labels)).relations
        return replace(first, linear=linear, log_likelihood=np.nan, relations=relations)
    linear = estimable.for_new_rows(linear)
    if isinstance(first, CoxFit):
        return pool_cox(results, linear)
    return linear if isinstance(first, LinearFit) else pool_generalized(results, linear)
