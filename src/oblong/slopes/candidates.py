"""The terms that a curved mean might need, each with its name in a formula's syntax."""

import keyword
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, product

import numpy as np

from oblong.slopes.sample import WeightedRows
from oblong.slopes.terms import LOG, LOG_REACH, ONE, Column

_MAX_POWER = 8  # Higher powers are too nearly collinear to be of use.
_FEW_COLUMNS = 8  # With no more, every product is cheap enough to try.
_MAX_COLUMNS = 600  # Of all candidates together, since a pass forms their Gram matrix.
_MAX_LEVELS = 60  # Columns of one product: a tenth of all that are tried.
# A logarithm is tried where the values reach this many times as far above the mean as below it.
_SKEWED = 3


@dataclass(frozen=True)
class Term:
    """Columns that enter the mean together, under one name for each of the formula's terms."""

    names: tuple[str, ...]
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class _Source:
    """One of the user's terms: its name, its positions in [1, X], and the factors behind it."""

    name: str
    positions: range
    factors: frozenset[str]
    can_curve: bool


def candidate_terms(sample: WeightedRows, watched: set[int]) -> list[Term]:
    """Every square, and the higher powers and the products of the ``watched`` positions.

    A term brings the lower ones that it needs, so that the mean does not depend on any origin.
    """
    sources, added = _sources(sample), sample.regressors.added
    present, watched = set(added.columns), watched | set(added.positions.tolist())
    chosen = [
        source
        for source in sources
        if len(sample.ranges) <= _FEW_COLUMNS + 1 or not watched.isdisjoint(source.positions)
    ]
    others = [source for source in sources if source not in chosen]
    pairs = [(a, b) for k, a in enumerate(chosen) for b in [*chosen[k + 1 :], *others]]
    # Products of numbers go before those with dummies, in case the list is cut short.
    pairs.sort(key=lambda pair: -sum(source.can_curve for source in pair))
    offered = chain(
        *(_curves(sample, source, present) for source in chosen if source.can_curve),
        (_powers(other, 2) for other in others if other.can_curve),
        (term for a, b in pairs for term in _products(a, b, present)),
    )
    terms: list[Term] = []
    columns: set[Column] = set()
    for term in offered:
        if new := tuple(column for column in term.columns if column not in present):
            columns.update(new)
            if len(columns) > _MAX_COLUMNS:
                break
            terms.append(Term(term.names, new))
    return terms


def _sources(sample: WeightedRows) -> list[_Source]:
    variables = sample.rows.variables
    spans = {span.start: span for span in variables.terms if span.stop > span.start}
    sources, start = [], 0
    while start < len(variables.labels):
        if span := spans.get(start):
            name, stop, factors = span.name, span.stop, span.factors
        else:
            label, stop = variables.labels[start], start + 1
            is_plain = label.isidentifier() and not keyword.iskeyword(label)
            name, factors = label if is_plain else f"`{label}`", (label,)
        can_curve = stop - start == len(factors) == 1 and not sample.is_two_valued[stop]
        if sample.derived is None or not sample.derived.mask[start:stop].any():
            sources.append(_Source(name, range(start + 1, stop + 1), frozenset(factors), can_curve))
        start = stop
    return sources


def _powers(source: _Source, degree: int) -> Term:
    powers = range(2, degree + 1)
    return Term(
        tuple(f"I({source.name}^{power})" for power in powers),
        tuple(((source.positions[0], power), ONE) for power in powers),
    )


def _curves(sample: WeightedRows, source: _Source, present: set[Column]) -> Iterator[Term]:
    [k], units = source.positions, sample.regressors.units
    degree = max((power for (j, power), _ in present if j == k), default=1)
    for exponent in range(2, min(max(degree, 1) + 3, _MAX_POWER) + 1):
        yield _powers(source, exponent)
    low, high = sample.ranges[k]
    if high > -_SKEWED * low:
        origin = units.centres[k - 1] + units.scales[k - 1] * LOG_REACH * low
        # Three digits of its distance from the least value, however far that is from zero.
        places = 2 - int(np.floor(np.log10(units.scales[k - 1] * (1 - LOG_REACH) * low)))
        shift = np.format_float_positional(round(abs(origin), places), trim="-")
        yield Term(
            (f"log({source.name} {'-' if origin > 0 else '+'} {shift})",), (((k, LOG), ONE),)
        )


def _products(a: _Source, b: _Source, present: set[Column]) -> Iterator[Term]:
    a, b = sorted((a, b), key=lambda source: source.positions[0])
    if a.factors & b.factors or len(a.positions) * len(b.positions) > _MAX_LEVELS:
        return

    def term(first: int, second: int) -> Term:
        powers = ((a, first), (b, second))
        names = (
            source.name if power == 1 else _powers(source, power).names[-1]
            for source, power in powers
        )
        pairs = product(a.positions, b.positions)
        return Term((":".join(names),), tuple(((j, first), (k, second)) for j, k in pairs))

    yield term(1, 1)
    if present.intersection(term(1, 1).columns):
        for source, powers in ((a, (2, 1)), (b, (1, 2))):
            if source.can_curve and _powers(source, 2).columns[0] in present:
                yield term(*powers)
