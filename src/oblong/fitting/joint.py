"""One factor for all the least-squares fits that have the same rows, weights and effects.

The columns and responses of them all are factored together, and each fit selects its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from oblong.core.errors import InputError
from oblong.core.method import Method
from oblong.core.rows.passes import Rows
from oblong.fitting.held import HeldScan, united
from oblong.linear.factor import JointFactor
from oblong.linear.least_squares import FactoredRows, find_effects
from oblong.linear.scores import KnownSums
from oblong.tables.dataset import Dataset
from oblong.tables.formula.design import COLUMN, Term, column_names
from oblong.tall.method import ExactMethod

# A factor costs the square of its width, so fits with little in common are cut into batches. Up to
# this width a pass is bound by reading the rows.
_FREE_WIDTH = 64
_MOST_GROWTH = 1.5  # Times the widest fit, so that a batch costs at most about two such fits.
_MOST_SHARED_SUMS = 256  # For each cluster, which then takes up to 4 kB.

Fit = tuple[Method, Dataset]
Terms = dict[tuple[str, ...], Term]


def shared_rows(fits: Sequence[Fit]) -> Iterator[tuple[int, Rows | None]]:
    """Each fit's position, a batch at a time, and its rows with their factor if it shares one."""
    groups: dict[object, list[int]] = {}
    for k, (method, dataset) in enumerate(fits):
        scan, key = dataset.scan, None
        if isinstance(method, ExactMethod) and isinstance(scan, HeldScan):
            gaps = scan.table.gaps_among(scan.selection)
            slopes = tuple((slope.key, slope.factor.label) for slope in dataset.design.slopes)
            key = id(scan.table), gaps, dataset.variables.roles, slopes, method.fit_intercept
        groups.setdefault(k if key is None else key, []).append(k)
    for group in groups.values():
        for batch in _batches(group, fits) if len(group) > 1 else [group]:
            yield from zip(batch, _factored([fits[k] for k in batch]), strict=True)


def _terms(dataset: Dataset) -> list[Term]:
    """Its columns, its instruments and then its response."""
    response = dataset.design.response
    assert response is not None
    last: Term = (replace(response, names=(response.label,)),)
    if response.expression == COLUMN:
        last = response.columns[0]
    return [*dataset.design.terms, *dataset.recipe.instruments, last]


def _by_name(terms: Sequence[Term]) -> Terms:
    """On the same rows, terms whose columns have the same names have the same values."""
    return {_names(term): term for term in terms}


def _names(term: Term) -> tuple[str, ...]:
    return tuple(column_names([term]))


def _batches(group: Sequence[int], fits: Sequence[Fit]) -> Iterator[list[int]]:
    batch: list[int] = []
    joined: Terms = {}
    widest = 0
    for k in group:
        own = _by_name(_terms(fits[k][1]))
        width = sum(map(len, own))
        most = max(_FREE_WIDTH, _MOST_GROWTH * max(widest, width))
        if sum(map(len, joined | own)) > most:
            yield batch
            batch, joined, widest = [], {}, 0
        batch, joined, widest = [*batch, k], joined | own, max(widest, width)
    yield batch


def _factored(fits: Sequence[Fit]) -> Iterator[Rows | None]:
    (method, first), scans = fits[0], [dataset.scan for _, dataset in fits]
    if len(fits) == 1:
        yield None
        return
    assert isinstance(first.scan, HeldScan)
    assert isinstance(method, ExactMethod)
    terms = _by_name([term for _, dataset in fits for term in _terms(dataset)])
    del terms[last := next(iter(_by_name(_terms(first)[-1:])))]  # It is the factor's own y.
    labels = [name for names in terms for name in names]
    places, start = {last: len(labels)}, 0
    for key in terms:
        places[key], start = start, start + len(key)
    variables = replace(first.variables, labels=labels, terms=(), instrumented=(), instruments=())
    design = replace(first.design, terms=tuple(terms.values()))
    recipe = replace(first.recipe, design=design, variables=variables, instruments=())
    scan = HeldScan(first.scan.table, united([s.selection for s in scans]))
    columns = [
        [places[key] + j for key in map(_names, _terms(dataset)) for j in range(len(key))]
        for _, dataset in fits
    ]
    try:
        rows = Dataset(recipe, scan, ()).rows()
        factor = find_effects(rows, method.fit_intercept).factorise(rows)
        sums = _shared_sums(factor, [dataset for _, dataset in fits], columns)
    except InputError:  # Alone, each fit shows whether the fault is its own.
        yield from [None] * len(fits)
        return
    for k, (_, dataset) in enumerate(fits):
        own = Dataset(dataset.recipe, scan, ()).rows()
        yield FactoredRows(own, factor.select(columns[k], dataset.variables), sums.get(k))


def _shared_sums(
    factor: JointFactor, datasets: Sequence[Dataset], columns: Sequence[list[int]]
) -> dict[int, KnownSums]:
    """Absorbed effects cost a pass most, and nearly always go with clusters."""
    solutions = {
        k: replace(factor.select(columns[k], dataset.variables), source=dataset).solve()
        for k, dataset in enumerate(datasets)
        if dataset.variables.roles.absorb and not dataset.variables.instruments
        if 0 < len(dataset.labels) <= _FREE_WIDTH
    }
    if len(solutions) < 2 or sum(len(columns[k]) for k in solutions) > _MOST_SHARED_SUMS:
        return {}
    from oblong.linear.covariance.shared import SharedSums  # It loads Numba.

    shared = SharedSums(factor.rows, [(columns[k], each) for k, each in solutions.items()])
    return {
        k: KnownSums(solution, partial(shared.of, position))
        for position, (k, solution) in enumerate(solutions.items())
    }
