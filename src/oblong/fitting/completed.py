"""The completed tables of a fit whose gaps are imputed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

import numpy as np

from oblong.blocks.multiple.method import MultipleMethod
from oblong.blocks.multiple.records import Imputations
from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.fitting.analysis import describe_response
from oblong.fitting.auxiliary import Auxiliary
from oblong.fitting.estimable import Estimable, Gaps, find_estimable
from oblong.fitting.incomplete import RawColumns, gather_cells
from oblong.tables.dataset import Dataset
from oblong.tables.formula.design import inputs_of, width_of
from oblong.tables.read.cells import Cells
from oblong.tables.read.identifiers import find_identifiers
from oblong.tables.read.scan import Scan

_EXACT = 1e-12  # An eigenvalue of the correlations that is only rounding error.


@dataclass(frozen=True)
class Completed:
    """``raw`` has the scan's rows at the positions ``rows``, and ``y`` their response with gaps.

    ``draws`` has the raw columns and then the response, as positions among any ``classes``.
    ``incomplete`` marks each of those columns' gaps. Without any gap there are no draws.
    """

    dataset: Dataset
    raw: RawColumns
    rows: Array
    y: Array
    incomplete: Array
    draws: Imputations | None = None
    classes: Array | None = None
    estimable: Estimable | None = None

    def columns(self, k: int) -> tuple[dict[str, Array], Array]:
        """The raw columns of one completed table, and its response."""
        if self.draws is None:
            return {}, self.y
        *columns, y = self.draws.completed(k).T[: len(self.raw.names) + 1]
        y = y if self.classes is None else self.classes[y.astype(np.intp)]
        return dict(zip(self.raw.names, columns, strict=True)), y if self.y.ndim == 1 else self.y

    def cells(self, k: int) -> tuple[Cells, Array]:
        named, y = self.columns(k)
        return self.raw.as_cells(named, self.raw.cells) if named else self.raw.cells, y

    def block(self, k: int) -> Block:
        cells, y = self.cells(k)
        block = replace(self.dataset.recipe.block(cells), y=y)
        return block if self.estimable is None else self.estimable.restricted(block)


def complete(
    method: Method, dataset: Dataset, imputer: MultipleMethod, auxiliary: Auxiliary, **fixed: Any
) -> Completed:
    """Draw the gaps with the fit's terms in mind. ``fixed`` overrides the imputer's options."""
    cells, roles = gather_cells(dataset.scan), dataset.variables.roles
    block, rows = dataset.recipe.block(cells), np.arange(cells.n_rows)
    is_absorbed_link = bool(roles.absorb) and "link" in method.options()
    if (block.y.ndim == 2 or is_absorbed_link) and np.isnan(block.y).any():
        # Such a row says nothing of the slopes.
        if not len(rows := np.flatnonzero(~np.isnan(block.y.reshape(len(rows), -1)[:, 0]))):
            lacking = "a response" if is_absorbed_link else "both its time and its event"
            raise InputError(f"No row has {lacking}.")
        cells, block = cells.select(rows), block.select(rows)
    used = [name for names in inputs_of(dataset.design.terms) for name in names]
    raw = RawColumns(cells, list(dict.fromkeys([*used, *roles.number_columns])))
    own = list(map(raw.values, raw.names))
    incomplete = np.isnan([*own, block.y.reshape(len(rows), -1)[:, 0]])
    _check_gaps(dataset, list(compress(raw.names, map(np.any, incomplete))))
    tables = Completed(dataset, raw, rows, block.y, incomplete)
    if not incomplete.any():
        return tables
    _check_not_collinear(dataset, cells)
    response = describe_response(method, dataset, raw, block)
    derived = [j for term in response.analysis.terms for j in term.columns]
    if is_absorbed_link and incomplete[derived].any():
        raise InputError(
            f"{option('gaps', 'impute')} absorbs effects only in least squares if a column with "
            "gaps is in a product or a curve: the imputations would ignore them. Write them as "
            "categories, such as C(state), instead."
        )
    draws = imputer.impute(
        np.array([*own, *response.columns, *(column[rows] for column in auxiliary.columns)]).T,
        [*raw.names, *response.labels, *auxiliary.labels],
        {**raw.levels, **response.levels, **auxiliary.levels},
        response.analysis,
        method="chained",
        strict=True,
        **fixed,
    )
    tables = replace(tables, draws=draws, classes=response.values)
    return replace(tables, estimable=_estimable(tables, method))


def _estimable(tables: Completed, method: Method) -> Estimable:
    terms, variables = tables.dataset.design.terms, tables.dataset.variables
    uses = [set(chain(*inputs_of([term]))) for term in terms]
    widths, names = [width_of([term]) for term in terms], tables.raw.names
    gaps = {
        name: Gaps(
            ~missing,
            np.repeat([name in used for used in uses], widths).astype(bool),
            k == len(names),
        )
        for k, (name, missing) in enumerate(
            zip([*names, variables.response or "y"], tables.incomplete, strict=True)
        )
        if missing.any()
    }
    block = replace(tables.block(0), y=np.zeros(len(tables.rows)))
    return find_estimable(block, variables, gaps, method.options().get("fit_intercept", True))


def _check_gaps(dataset: Dataset, incomplete: Sequence[str]) -> None:
    asked, scan, roles = option("gaps", "impute"), dataset.scan, dataset.variables.roles
    if scan.tally.n_dropped:
        named = {name for name, count in scan.tally.gaps.items() if count}
        role = next(role for role in roles.given if named.intersection(roles.columns_of(role)))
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


class CompletedScan(Scan):
    """The completed tables one after another, so that an average over rows covers them all."""

    def __init__(self, scan: Scan, tables: Completed) -> None:
        super().__init__(scan.source, scan.selection)
        n_dropped = scan.tally.n_rows - len(tables.rows)
        self.tally = replace(scan.tally, n_rows=len(tables.rows), n_dropped=n_dropped)
        self.tables = tables

    @property
    def cautions(self) -> list[Caution]:
        """A scan would blame the columns, and advise imputing them."""
        return self.tables.dataset.scan.cautions

    def complete_cells(self, description: str) -> Iterator[Cells]:
        if self.tables.estimable is None or self.tables.draws is None:
            return iter([self.tables.raw.cells])
        rows = np.flatnonzero(self.tables.estimable.rows)
        return (self.tables.cells(k)[0].select(rows) for k in range(len(self.tables.draws.fills)))
