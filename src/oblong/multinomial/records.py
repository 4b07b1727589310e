"""What the fit of a multinomial logit returns."""

from dataclasses import dataclass, replace

import numpy as np

from oblong.core.errors import Caution
from oblong.core.inference import INTERCEPT
from oblong.core.records import Array, Record
from oblong.core.rows.classes import level_name
from oblong.core.rows.variables import TermSpan, Variables
from oblong.linear.records import ColumnRelations, LinearFit


@dataclass(frozen=True)
class MultinomialFit(Record):
    """``classes`` start with the reference, and have the weights ``totals``.

    ``linear`` has no intercept of its own. Its slopes are the other classes' coefficients, class
    by class, each starting with any intercept. ``relations`` hold among the columns of X.
    """

    linear: LinearFit
    classes: Array
    totals: Array
    has_intercept: bool
    log_likelihood: float
    is_penalised: bool = False
    relations: ColumnRelations | None = None

    @property
    def cautions(self) -> tuple[Caution, ...]:
        return self.linear.cautions

    def by_class(self, values: Array) -> Array:
        """From a value for each of ``linear``'s slopes to the shape (n_classes, 1 + n_columns)."""
        table = values.reshape(len(self.classes) - 1, -1)
        return np.pad(table, ((1, 0), (1 - self.has_intercept, 0)))

    def one_class(self, labels: list[str]) -> LinearFit:
        """Which of X's columns were kept, and their relations, as predictions read those."""
        kept = self.by_class(self.linear.kept[1:])[1]
        return replace(self.linear, labels=labels, kept=kept, relations=self.relations)

    @property
    def null_log_likelihood(self) -> float:
        """That of the classes' shares."""
        return float(self.totals @ np.log(self.totals / self.totals.sum()))

    @property
    def aic(self) -> float:
        return 2 * int(self.linear.kept.sum()) - 2 * self.log_likelihood


def class_variables(variables: Variables, classes: Array, has_intercept: bool) -> Variables:
    """Those of a fit's ``linear``. Each term has a span in every class after the reference."""
    columns = [INTERCEPT] * has_intercept + list(variables.labels)
    covered = {j for span in variables.terms for j in range(span.start, span.stop)}
    spans = [TermSpan(name, j, j + 1, (name,), ()) for j, name in enumerate(variables.labels)]
    spans = [*variables.terms, *(span for span in spans if span.start not in covered)]
    spans.sort(key=lambda span: span.start)
    terms = [
        TermSpan(span.name, span.start + first, span.stop + first, span.factors, span.categories)
        for first in range(has_intercept, (len(classes) - 1) * len(columns), len(columns))
        for span in spans
    ]
    labels = [f"{level_name(label)}: {column}" for label in classes[1:] for column in columns]
    return replace(variables, labels=labels, terms=tuple(terms))
