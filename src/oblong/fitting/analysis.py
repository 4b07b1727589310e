"""How each kind of response enters the table to impute, and what the draws must know of its fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from oblong.blocks.multiple.analysis import Analysis, DerivedTerm
from oblong.core.errors import InputError
from oblong.core.folds import number_clusters
from oblong.core.links import Log
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.classes import level_name
from oblong.core.rows.hashing import combine_ids
from oblong.fitting.incomplete import RawColumns
from oblong.generalized.families import choose_family
from oblong.generalized.method import GeneralizedMethod
from oblong.tables.dataset import Dataset

# A stratum with fewer rows says too little of a column's mean, and is a random effect instead.
_ROWS_PER_STRATUM, _MOST_STRATA = 30, 30
# With one row for each subject, a start meets the stop in the row above it only by chance.
_CONTINUING_SHARE = 0.2


@dataclass(frozen=True)
class Response:
    """The ``columns`` that stand for it, which follow the raw columns. The first is imputed."""

    columns: Sequence[Array]
    labels: Sequence[str]
    analysis: Analysis
    levels: dict[str, Sequence[str]] = field(default_factory=dict)
    values: Array | None = None  # What the first column's positions mean, if it holds such.


def describe_response(method: Method, dataset: Dataset, raw: RawColumns, block: Block) -> Response:
    scales, terms = raw.transforms(dataset.design.terms)
    variables, position = dataset.variables, len(raw.names)
    roles, label, y = variables.roles, variables.response or "y", block.y
    # A column may be both absorbed and clustered on.
    keys = dict(
        zip([*roles.clusters, *roles.absorb], [*block.clusters, *block.absorb], strict=True)
    )
    groups = [number_clusters(key.ids) for key in keys.values()]
    offset = 0.0 if block.offset is None else block.offset
    analysis = Analysis(position, scales, terms, groups, offset=offset)
    if method.accepts.response == "survival":
        return _survival(block, label, analysis)
    if method.accepts.response == "classes":
        values = np.unique(y[~np.isnan(y)])
        classes = values if variables.classes is None else variables.classes[values.astype(np.intp)]
        codes, names = np.where(np.isnan(y), y, values.searchsorted(y)), map(level_name, classes)
        analysis = replace(analysis, has_classes=True)
        return Response([codes], [label], analysis, {label: list(names)}, values)
    if isinstance(method, GeneralizedMethod):
        analysis = replace(analysis, loss=(loss := choose_family(method.family, method.link).loss))
        if isinstance(loss.link, Log):
            floor = np.min(y, where=y > 0, initial=np.inf) / 2
            logarithm = DerivedTerm((position,), partial(_logarithm, floor))
            analysis = replace(analysis, terms=[*terms, logarithm])
    levels = {} if variables.classes is None else {label: list(map(level_name, variables.classes))}
    return Response([y], [label], analysis, dict(levels))


def _logarithm(floor: float, given: Sequence[Array]) -> Array:
    """A column that moves the log of the mean is nearer linear in this than in the response."""
    return np.log1p(given[0] / floor)[:, None]


def _survival(block: Block, label: str, analysis: Analysis) -> Response:
    """The Nelson-Aalen hazard while at risk, the event, and their product.

    A column is nearly linear in those (White and Royston, 2009), so they start each chain, and they
    model the odds of a gap. With late entry the hazard does not tell the times, so those come too.
    """
    from oblong.core.risk_sets import RiskSets

    y, position = block.y, analysis.response
    assert position is not None
    if (
        y.shape[1] == 3
        and not block.clusters
        and (y[1:, 0] == y[:-1, 1]).mean() > _CONTINUING_SHARE
    ):
        raise InputError(
            f"Subjects have several start-stop rows, which {option('gaps', 'impute')} would draw "
            f"as if they were strangers. Name the subject in {option('clusters')}."
        )
    strata = None
    if block.strata:
        strata = number_clusters(combine_ids([key.ids for key in block.strata]))
    sets = RiskSets.of(y, strata)
    if not len(sets.times):
        raise InputError("No row has an event, so there is no hazard to estimate.")
    columns = [
        sets.evaluate(np.zeros(len(y))).expected,
        y[:, -1],
        *(y.T[:2] if y.shape[1] == 3 else ()),
    ]
    companions = tuple(range(position + 1, position + len(columns)))
    analysis = replace(analysis, risk_sets=sets, companions=companions)
    if np.ptp(columns[0]) and np.ptp(columns[1]):
        product = DerivedTerm((position, position + 1), _product)
        analysis = replace(analysis, terms=[*analysis.terms, product])
    labels, levels = [f"{label} {k}" for k in range(len(columns))], {}
    if strata is not None and strata.max() >= min(_MOST_STRATA, len(y) // _ROWS_PER_STRATUM):
        analysis = replace(analysis, groups=[*analysis.groups, strata])
    elif strata is not None:
        columns, labels = [*columns, 1.0 * strata], [*labels, "strata()"]
        levels = {"strata()": list(map(str, range(strata.max() + 1)))}
    return Response(columns, labels, analysis, dict(levels))


def _product(given: Sequence[Array]) -> Array:
    return (given[0] * given[1])[:, None]
