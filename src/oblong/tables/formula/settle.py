"""From a draft to a design: learning what the terms need from all the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.tables.formula.design import Term, factors_of, is_survival, slope_terms
from oblong.tables.formula.draft import Coding, Draft
from oblong.tables.formula.levels import code_levels, find_levels
from oblong.tables.formula.records import Design, Factor
from oblong.tables.formula.redundancy import full_rank_pieces
from oblong.tables.formula.survival import settle_events
from oblong.tables.formula.transforms import settle_transforms
from oblong.tables.read.scan import Scan


@dataclass(frozen=True)
class Settled:
    """A design, and what only its fit needs. ``instrumented`` are the last of its terms."""

    design: Design
    instrumented: Sequence[Term]
    instruments: Sequence[Term]
    cautions: Sequence[Caution]


def settle(draft: Draft, scan: Scan, as_codes: bool = False) -> Settled:
    """Only categories and learnt transforms cost a pass over the rows.

    ``as_codes`` makes each category one column, of positions among its levels.
    """
    every_term = [*draft.terms, *draft.instruments, *slope_terms(draft.slopes)]
    factors = {factor.label: factor for factor in factors_of(every_term)}
    drafted = [*factors.values(), *filter(None, [draft.response])]
    settled = settle_transforms(drafted, scan, draft.roles.frequencies)
    response = settled[-1] if draft.response else None
    if response and is_survival(response):
        response = settle_events(response, scan)
    factors = dict(zip(factors, settled, strict=False))
    categories = [factor for factor in settled if factor.levels is not None]
    cautions = list(draft.cautions)
    if categories:
        categories, noticed = find_levels(categories, draft.codings, scan)
        cautions += noticed
    if response is not None and response.levels is not None:
        response = categories.pop()
    factors |= {factor.label: factor for factor in categories}

    # Absorbed effects span the constant, so categories give up a level beside them too.
    intercept = draft.intercept or bool(draft.roles.absorb)
    n_exogenous = len(draft.terms) - draft.n_instrumented
    terms, first_stage = (
        _coded(terms, factors, draft.codings, intercept)
        for terms in (
            draft.terms,
            [*draft.terms[:n_exogenous], *draft.instruments] if draft.instruments else [],
        )
    )
    if as_codes:
        terms = [_as_codes(*pair, factors) for pair in zip(draft.terms, terms, strict=True)]
    elif single := [
        category.label for category in categories if len(category.levels or ()) == 1 and intercept
    ]:
        cautions.append(Caution("data", f"Left out for having one level: {quote_names(single)}."))
    options = scan.source.options
    slopes = tuple(
        replace(
            slope, factor=replace(factor, names=factor.names or (factor.label,), reference=None)
        )
        for slope in draft.slopes
        for factor in [factors[slope.factor.label]]
    )
    design = Design(_flat(terms), response, intercept, options.missing, options.not_missing, slopes)
    return Settled(design, _flat(terms[n_exogenous:]), _flat(first_stage[n_exogenous:]), cautions)


def _as_codes(term: Term, pieces: list[Term], factors: Mapping[str, Factor]) -> list[Term]:
    if isinstance(term, str) or all(factor.levels is None for factor in term):
        return pieces
    if len(term) > 1:
        name = ":".join(factor.label for factor in term)
        raise InputError(f"An imputer fills whole categories, not interactions such as {name}.")
    factor = factors[term[0].label]
    codes = np.arange(len(factor.levels or ()), dtype=np.float64)[:, None]
    return [(replace(factor, names=(factor.label,), contrasts=codes),)] if len(codes) else []


def _flat(terms: Sequence[list[Term]]) -> tuple[Term, ...]:
    return tuple(piece for pieces in terms for piece in pieces)


def _coded(
    terms: Sequence[Term],
    factors: Mapping[str, Factor],
    codings: Mapping[str, Coding],
    intercept: bool,
) -> list[list[Term]]:
    """The pieces of each term, with their columns named."""

    def coded(label: str, reduced: bool) -> Factor:
        factor = factors[label]
        if factor.levels is not None:
            return code_levels(factor, codings.get(label), reduced=reduced)
        if factor.reference is None:
            return replace(factor, names=factor.names or (label,))
        if reduced:
            return replace(factor, names=factor.names[1:])
        return replace(factor, reference=None)

    if not factors:
        return [[term] for term in terms]
    spanning = {
        label
        for label, factor in factors.items()
        if factor.levels is not None or factor.reference is not None
    }
    labels = [
        [term] if isinstance(term, str) else [factor.label for factor in term] for term in terms
    ]
    return [
        [term]
        if isinstance(term, str)
        else [tuple(coded(*pair) for pair in p.items()) for p in pieces]
        for term, pieces in zip(terms, full_rank_pieces(labels, spanning, intercept), strict=True)
    ]
