"""``gaps="impute"``: impute a table's raw columns, fit each completed table, and pool the fits."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np

from oblong.blocks.multiple.analysis import Analysis, DerivedTerm
from oblong.blocks.multiple.method import MultipleMethod
from oblong.blocks.multiple.records import Imputations, Pooling
from oblong.core.errors import InputError, quote_names
from oblong.core.folds import number_clusters
from oblong.core.links import Log
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.options import check_count
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.variables import Roles
from oblong.core.threads import map_threads
from oblong.fitting.auxiliary import read_auxiliary
from oblong.fitting.estimable import Estimable, Gaps, find_estimable
from oblong.fitting.incomplete import RawColumns, gather_cells
from oblong.generalized.families import choose_family
from oblong.generalized.method import GeneralizedMethod
from oblong.generalized.pooling import needs_reduction, pool_generalized, with_one_method
from oblong.generalized.records import GeneralizedFit
from oblong.linear.estimates import shown_terms
from oblong.linear.pooling import missing_information, pool_fits
from oblong.linear.records import LinearFit
from oblong.tables.dataset import Dataset
from oblong.tables.formula.design import inputs_of, width_of
from oblong.tables.formula.draft import Draft, Request
from oblong.tables.read.cells import Cells
from oblong.tables.read.identifiers import find_identifiers
from oblong.tables.read.scan import Scan

_REFUSED_ROLES = {
    "frequencies": "one draw would stand for several rows. Repeat the rows instead",
    "time": "the imputations ignore the order of the rows, and would weaken serial correlation",
}
_EXACT = 1e-12  # An eigenvalue of the correlations that is only rounding error.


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
    if draft.roles.absorb and isinstance(method, GeneralizedMethod):
        raise InputError(
            f"{asked} absorbs effects only in least squares: under another link the imputations "
            "would ignore them. Write them as categories, such as C(state), instead."
        )
    if draft.instruments:
        raise InputError(
            f"{asked} takes no instruments: the imputations would not respect their exclusion."
        )


def fit_pooled(
    method: Method, dataset: Dataset, imputer: MultipleMethod, request: Request
) -> tuple[Pooling | None, Dataset]:
    """Fit the method in place. This also gives the completed tables, one after another."""
    cells, roles = gather_cells(dataset.scan), dataset.variables.roles
    block = dataset.recipe.block(cells)
    used = [name for names in inputs_of(dataset.design.terms) for name in names]
    raw = RawColumns(cells, list(dict.fromkeys([*used, *roles.number_columns])))
    auxiliary = read_auxiliary(dataset, request)
    own = [*map(raw.values, raw.names), block.y]
    incomplete = np.isnan(own)
    _check_gaps(dataset, list(compress(raw.names, map(np.any, incomplete))))
    if not incomplete.any():
        method.fit_rows(MemoryRows(block, dataset.variables))
        return None, dataset
    _check_not_collinear(dataset, cells)
    table, response = np.array([*own, *auxiliary.columns]).T, dataset.variables.response or "y"
    labels, levels = [*raw.names, response, *auxiliary.labels], {**raw.levels, **auxiliary.levels}
    if dataset.variables.classes is not None:
        levels[response] = list(dataset.variables.classes)
    analysis = _analysis(method, dataset, raw, block)
    draws = imputer.impute(table, labels, levels, analysis, method="chained", strict=True)
    tables = _Completed(dataset, raw, draws).restricted(
        dict(zip([*raw.names, response], incomplete, strict=True)), method
    )
    estimable = tables.estimable
    assert estimable is not None
    results = tables.fit_each(method)
    pooled = _pool_results(results, estimable)
    vars(method).update(result_=pooled, variables_=dataset.variables)
    fit = _linear_part(pooled)
    n_incomplete, shares = (
        int(incomplete[:, estimable.rows].any(axis=0).sum()),
        missing_information(fit),
    )
    pooling = Pooling(
        len(results), draws.n_rounds, n_incomplete, shares[shown_terms(fit)[1]], draws.columns
    )
    recipe = replace(
        dataset.recipe, design=replace(dataset.design, response=None), response_range=None
    )
    cautions = [*dataset.found, *auxiliary.cautions, *estimable.cautions]
    return pooling, Dataset(recipe, _CompletedScan(dataset.scan, tables), cautions)


def _check_gaps(dataset: Dataset, incomplete: Sequence[str]) -> None:
    asked, scan, roles = option("gaps", "impute"), dataset.scan, dataset.variables.roles
    if scan.tally.n_dropped:
        named = {name for name, count in scan.tally.gaps.items() if count}
        role = next(role for role in roles.given if named & _columns_of(roles, role))
        raise InputError(
            f"{asked} cannot fill gaps in {option(role).removesuffix('=')} "
            f"({scan.tally.worst_columns()}): a row's group, weight or offset is part of the "
            "design, and cannot be drawn like a measurement. Fill or remove those rows first."
        )
    for name, sign in find_identifiers(scan.source, incomplete).items():
        raise InputError(
            f"{asked} cannot fill gaps in {name!r}, which looks like an identifier: it {sign}. "
            "Leave it out or, if it is a measurement, rename or rescale it."
        )
    response = dataset.design.response
    if response and (shared := [name for name in incomplete if name in response.columns]):
        raise InputError(
            f"{asked} cannot fill gaps in {quote_names(shared)}, which is on both sides of the "
            "formula. Write the response without it."
        )


def _check_not_collinear(dataset: Dataset, cells: Cells) -> None:
    """Draws would break an exact relation, and give slopes that rest on their noise alone."""
    names = [term for term in dataset.design.terms if isinstance(term, str)]
    X = np.array([cells.numbers[name] for name in names]).reshape(-1, cells.n_rows)
    missing = np.isnan(X)
    known = X[:, ~missing.any(axis=0)]
    if not missing.any() or known.shape[1] < 2 * len(names) + 10:
        return
    varies = np.ptp(known, axis=1) > 0
    values, vectors = np.linalg.eigh(
        np.atleast_2d(np.corrcoef(known[varies])) if varies.any() else np.eye(0)
    )
    for relation in vectors.T[values < _EXACT]:
        related = np.flatnonzero(varies)[np.abs(relation) > np.sqrt(_EXACT)]
        if missing[related].any():
            raise InputError(
                f"In every complete row, one of {quote_names([names[j] for j in related])} follows "
                "exactly from the others, so their slopes cannot be told apart. Leave one out."
            )


def _columns_of(roles: Roles, role: str) -> set[str]:
    alone = Roles(**{role: getattr(roles, role)})
    return {*alone.number_columns, *alone.key_columns}


def _analysis(method: Method, dataset: Dataset, raw: RawColumns, block: Block) -> Analysis:
    scales, terms = raw.transforms(dataset.design.terms)
    roles, response = dataset.variables.roles, len(raw.names)
    # A column may be both absorbed and clustered on.
    keys = dict(
        zip([*roles.clusters, *roles.absorb], [*block.clusters, *block.absorb], strict=True)
    )
    groups = [number_clusters(key.ids) for key in keys.values()]
    if not isinstance(method, GeneralizedMethod):
        return Analysis(response, scales, terms, groups)
    loss = choose_family(method.family, method.link).loss
    if isinstance(loss.link, Log):
        floor = np.min(block.y, where=block.y > 0, initial=np.inf) / 2
        terms.append(DerivedTerm((response,), partial(_logarithm, floor)))
    return Analysis(
        response, scales, terms, groups, loss, 0.0 if block.offset is None else block.offset
    )


def _logarithm(floor: float, given: Sequence[Array]) -> Array:
    """A column that moves the log of the mean is nearer linear in this than in the response."""
    return np.log1p(given[0] / floor)[:, None]


@dataclass(frozen=True)
class _Completed:
    dataset: Dataset
    raw: RawColumns
    draws: Imputations
    estimable: Estimable | None = None

    def restricted(self, incomplete: Mapping[str, Array], method: Method) -> "_Completed":
        """To what the observed cells can show. The last of ``incomplete`` is the response."""
        terms, variables = self.dataset.design.terms, self.dataset.variables
        uses, widths = (
            [set(chain(*inputs_of([term]))) for term in terms],
            [width_of([term]) for term in terms],
        )
        gaps = {
            name: Gaps(
                ~missing,
                np.repeat([name in used for used in uses], widths).astype(bool),
                k == len(incomplete),
            )
            for k, (name, missing) in enumerate(incomplete.items(), 1)
            if missing.any()
        }
        fit_intercept = method.options().get("fit_intercept", True)
        return replace(
            self, estimable=find_estimable(self.block(0), variables, gaps, fit_intercept)
        )

    def cells(self, k: int) -> tuple[Cells, Array]:
        """The raw columns of one completed table, and its response."""
        *columns, y = self.draws.completed(k).T[: len(self.raw.names) + 1]
        named = dict(zip(self.raw.names, columns, strict=True))
        return self.raw.as_cells(named, self.raw.cells) if named else self.raw.cells, y

    def block(self, k: int) -> Block:
        cells, y = self.cells(k)
        block = replace(self.dataset.recipe.block(cells), y=y)
        return block if self.estimable is None else self.estimable.restricted(block)

    def fit(self, method: Method, k: int) -> Any:
        rows = MemoryRows(self.block(k), self.dataset.variables)
        return copy.copy(method).fit_rows(rows).result_

    def _fit_all(self, method: Method) -> list[Any]:
        results, count = [], len(self.draws.fills)
        with progress("Fitting each table", count) as advance:
            for result in map_threads(partial(self.fit, method), range(count)):
                results.append(result)
                advance(1)
        return results

    def fit_each(self, method: Method) -> list[Any]:
        """All get the treatment of bias and the kind of errors that most of them choose."""
        if isinstance(method, GeneralizedMethod):
            method = copy.copy(method)
            method.finds_profiles = False
        results = self._fit_all(method)
        if isinstance(method, GeneralizedMethod) and any(fit.reduction for fit in results):
            method.set_options(bias_reduction=needs_reduction(results))
            results = with_one_method(results, partial(self.fit, method))
        kinds = [_linear_part(result).uncertainty.cov_type for result in results]
        usual, named = Counter(kinds).most_common(1)[0][0], copy.copy(method)
        named.set_options(cov_type=usual)
        agreeing = [result for result, kind in zip(results, kinds, strict=True) if kind == usual]
        return agreeing + [self.fit(named, k) for k, kind in enumerate(kinds) if kind != usual]


class _CompletedScan(Scan):
    """The completed tables one after another, so that an average over rows covers them all."""

    def __init__(self, scan: Scan, tables: _Completed) -> None:
        super().__init__(scan.source, scan.selection)
        self.tally, self.tables = scan.tally, tables

    def complete_cells(self, description: str) -> Iterator[Cells]:
        assert self.tables.estimable is not None
        rows = np.flatnonzero(self.tables.estimable.rows)
        return (self.tables.cells(k)[0].select(rows) for k in range(len(self.tables.draws.fills)))


def _linear_part(result: LinearFit | GeneralizedFit) -> LinearFit:
    return result if isinstance(result, LinearFit) else result.linear


def _pool_results(results: Sequence[Any], estimable: Estimable) -> Any:
    first, linear = results[0], pool_fits([_linear_part(result) for result in results])
    linear = estimable.for_new_rows(linear)
    return linear if isinstance(first, LinearFit) else pool_generalized(results, linear)
