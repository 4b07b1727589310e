"""A table with gaps as its raw columns in memory, and what a formula makes of those."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from oblong.blocks.multiple.analysis import DerivedTerm
from oblong.core.records import Array
from oblong.core.rows.labels import Labels
from oblong.fitting.held import gathered
from oblong.tables.formula.design import COLUMN, Term, column_names, expand, factors_of, inputs_of
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan


def gather_cells(scan: Scan) -> Cells:
    """All of a scan's rows. Each column of labels has sorted names, none of them repeated."""
    cells = gathered(scan)
    return replace(cells, labels={name: _sorted(labels) for name, labels in cells.labels.items()})


def _sorted(labels: Labels) -> Labels:
    names = labels.names.unique().sort()
    places = names.search_sorted(labels.names).to_numpy().astype(np.int64)
    return Labels(np.append(places, -1)[labels.codes], names)


@dataclass(frozen=True)
class RawColumns:
    """The ``names`` of some columns of ``cells``, each as numbers or as positions among labels."""

    cells: Cells
    names: Sequence[str]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    @property
    def levels(self) -> dict[str, list[str]]:
        labels = self.cells.labels
        return {name: labels[name].names.to_list() for name in self.names if name in labels}

    def values(self, name: str) -> Array:
        if name not in self.cells.labels:
            return self.cells.numbers[name]
        codes = self.cells.labels[name].codes
        return np.where(codes < 0, np.nan, codes)

    @cached_property
    def _numbers_of_labels(self) -> dict[str, Array]:
        """A formula may read one column both ways, as in ``dose + C(dose)``."""
        numbers = {}
        for name in self.cells.numbers.keys() & self.cells.labels.keys():
            labels = self.cells.labels[name]
            numbers[name] = np.full(len(labels.names) + 1, np.nan)
            numbers[name][labels.codes] = self.cells.numbers[name]
        return numbers

    def as_cells(self, columns: Mapping[str, Array], others: Cells | None = None) -> Cells:
        """Cells that hold some complete columns, and any ``others``."""
        numbers, labels = (dict(others.numbers), dict(others.labels)) if others else ({}, {})
        for name, values in columns.items():
            if name in self.cells.labels:
                labels[name] = Labels(values.astype(np.intp), self.cells.labels[name].names)
                if name in self._numbers_of_labels:
                    numbers[name] = self._numbers_of_labels[name][labels[name].codes]
            else:
                numbers[name] = values
        return Cells(len(values), numbers, labels, others.locate if others else _imputed_row)

    def evaluate(self, term: Term, names: Sequence[str], columns: Sequence[Array]) -> Array:
        """A term's columns, for any complete values of the raw columns that it names."""
        cells = self.as_cells(dict(zip(names, columns, strict=True)))
        return expand([term], cells, column_names([term])).to_numpy()

    def transforms(
        self, terms: Sequence[Term]
    ) -> tuple[dict[int, Callable[[Array], Array]], list[DerivedTerm]]:
        """The scales that columns are imputed on, and the terms that those do not span."""
        plain = {term for term in terms if isinstance(term, str)}
        uses: dict[str, dict[str, Factor]] = {}
        for factor in factors_of(terms):
            for name in factor.columns:
                uses.setdefault(name, {})[factor.label] = factor
        scales: dict[int, Callable[[Array], Array]] = {}
        derived = []
        for name, (factor, *others) in ((name, use.values()) for name, use in uses.items()):
            is_alone = not others and name not in plain and name not in self.cells.labels
            if is_alone and (len(factor.columns), len(factor.names), factor.levels) == (1, 1, None):
                scale = partial(self._one_column, (factor,), name)
                values = self.values(name)
                steps = np.diff(scale(np.unique(values[~np.isnan(values)])))
                if (steps > 0).all() or (steps < 0).all():
                    scales[self.positions[name]] = scale
        for term in terms:
            names = list(dict.fromkeys(name for group in inputs_of([term]) for name in group))
            positions = tuple(self.positions[name] for name in names)
            if isinstance(term, str) or not column_names([term]):
                continue
            is_own_coding = term[0].expression == COLUMN and term[0].levels is not None
            if len(term) > 1 or not (is_own_coding or positions[0] in scales):
                derived.append(DerivedTerm(positions, partial(self.evaluate, term, names)))
        return scales, derived

    def _one_column(self, term: Term, name: str, values: Array) -> Array:
        return self.evaluate(term, [name], [values])[:, 0]


def _imputed_row(row: int) -> str:
    return "Among the values that could be imputed"
