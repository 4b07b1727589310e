"""What the user asked to fit, before the data have given levels and transforms their values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.rows.variables import KEY_ROLES, Roles
from oblong.tables.formula.design import COLUMN, Term
from oblong.tables.formula.records import AbsorbedSlope, Factor
from oblong.tables.read.identifiers import LONG, PADDED, find_identifiers, find_labelled
from oblong.tables.read.source import Source
from oblong.tables.read.spelling import as_category


@dataclass(frozen=True)
class Coding:
    """What ``C()`` or the list of categories said about a category."""

    contrasts: Any = None
    levels: Sequence[str] | None = None


@dataclass(frozen=True)
class Draft:
    """Terms whose categories have empty levels. ``codings`` is keyed by a factor's label.

    The last ``n_instrumented`` terms are those that ``instruments`` stand in for.
    """

    terms: Sequence[Term]
    response: Factor | None
    roles: Roles
    intercept: bool = True
    codings: Mapping[str, Coding] = field(default_factory=dict)
    cautions: Sequence[Caution] = ()
    n_instrumented: int = 0
    instruments: Sequence[Term] = ()
    names_its_columns: bool = True
    where: Factor | None = None
    slopes: Sequence[AbsorbedSlope] = ()


@dataclass(frozen=True)
class Request:
    """A formula, or a response with the columns to use or to leave out.

    ``context`` holds the functions and constants that a formula may name. ``auxiliary`` columns
    only inform imputations.
    """

    formula: str | None = None
    y: str | None = None
    x: Sequence[str] | None = None
    drop: Sequence[str] = ()
    categories: Sequence[str] = ()
    roles: Roles = field(default_factory=Roles)
    context: Mapping[str, Any] = field(default_factory=dict)
    auxiliary: Sequence[str] = ()
    where: str | Factor | None = None


def column_factor(name: str, is_category: bool) -> Factor:
    if is_category:
        return Factor(name, COLUMN, (name,), (name,), levels=())
    return Factor(name, COLUMN, (name,))


def other_columns(source: Source, request: Request, used: Sequence[str]) -> list[str]:
    """What "every other column" means."""
    roles = [*request.roles.number_columns, *request.roles.key_columns]
    dropped = [source.resolve(name) for name in request.drop]
    return source.columns_except([*used, *roles, *dropped])


def unnamed_cautions(source: Source, request: Request) -> list[Caution]:
    header = source.headers[0]
    # Only a first column is worth a word: later ones come from a separator that ends each row.
    if header.names[0] not in header.unnamed or header.names[0] in request.drop:
        return []
    return [Caution("data", "The first column has no name, so it was taken for row names.")]


def draft_columns(source: Source, request: Request) -> Draft:
    """A sum of whole columns. Their names are never parsed, so any name will do."""
    y = None if request.y is None else source.resolve(request.y)
    cautions = []
    if request.x is None:
        names = other_columns(source, request, [] if y is None else [y])
        cautions = unnamed_cautions(source, request)
    else:
        dropped = {source.resolve(name) for name in request.drop}
        names = [
            name for name in dict.fromkeys(map(source.resolve, request.x)) if name not in dropped
        ]
    if y in names:
        raise InputError(f"{y!r} is the response, so it cannot also be a predictor.")
    stated = {source.resolve(name): Coding() for name in request.categories}
    is_number = source.kinds([*names, *([] if y is None else [y])])
    terms = [
        name if is_number[name] and name not in stated else (column_factor(name, True),)
        for name in names
    ]
    response = None if y is None else column_factor(y, not is_number[y])
    return Draft(
        terms,
        response,
        request.roles,
        codings=stated,
        cautions=cautions,
        names_its_columns=request.x is not None,
    )


def _plain_columns(draft: Draft) -> dict[str, Term]:
    """The terms that are a whole column, other than those that the user called categories."""
    plain = {
        term if isinstance(term, str) else term[0].label: term
        for term in draft.terms
        if isinstance(term, str) or term == (column_factor(term[0].label, True),)
    }
    return {name: term for name, term in plain.items() if name not in draft.codings}


def for_filling(source: Source, draft: Draft) -> Draft:
    """Labelled codes become categories. A column that cannot be a quantity is refused."""
    numbers = [name for name, term in _plain_columns(draft).items() if isinstance(term, str)]
    labelled = {name: Coding() for name in find_labelled(source) if name in numbers}
    named = [name for name in numbers if draft.names_its_columns and name not in labelled]
    for name, sign in find_identifiers(source, named).items() if named else ():
        if sign in (PADDED, LONG):
            raise InputError(
                f"{name!r} {sign}, so it is an identifier and cannot be imputed. Leave it out, or "
                f"code it with {as_category()}."
            )
    terms = [
        (column_factor(term, True),) if isinstance(term, str) and term in labelled else term
        for term in draft.terms
    ]
    return replace(draft, terms=terms, codings={**draft.codings, **labelled})


def without_identifiers(source: Source, draft: Draft, most_levels: int | None = None) -> Draft:
    """Leave out the identifiers that came in as "every other column"."""
    if draft.names_its_columns:
        return draft
    plain = _plain_columns(draft)
    found = find_identifiers(source, list(plain), most_levels)
    if not found:
        return draft
    signs = ", ".join(f"{name!r} {sign}" for name, sign in list(found.items())[:8])
    more = f", and {len(found) - 8:,} more" if len(found) > 8 else ""
    message = f"Identifiers were left out: {signs}{more}. To use one, name the columns."
    left_out = [plain[name] for name in found]
    terms = [term for term in draft.terms if term not in left_out]
    return replace(draft, terms=terms, cautions=[*draft.cautions, Caution("data", message)])


def without_text(draft: Draft) -> Draft:
    """Leave out the text columns, for a method that has no use for dummies."""

    def is_text(term: Term) -> bool:
        return not isinstance(term, str) and any(factor.levels is not None for factor in term)

    texts = [term[0].label for term in draft.terms if not isinstance(term, str) and is_text(term)]
    if not texts:
        return draft
    if draft.names_its_columns:
        raise InputError(f"This method takes only numbers, but {quote_names(texts)} holds text.")
    caution = Caution("data", f"Columns of text were left out: {quote_names(texts)}.")
    terms = [term for term in draft.terms if not is_text(term)]
    return replace(draft, terms=terms, cautions=[*draft.cautions, caution])


def resolve_roles(source: Source, roles: Roles) -> Roles:
    """Each role's columns as the table spells them. In a key, "a:b" or "a^b" combines two."""

    def parts(name: str) -> list[str]:
        return list(map(source.resolve, [name] if source.has(name) else re.split("[:^]", name)))

    found: dict[str, Any] = {}
    for role in roles.given:
        names = getattr(roles, role)
        if role in KEY_ROLES:
            keys = (tuple(part for name in key for part in parts(name)) for key in names)
            found[role] = tuple(dict.fromkeys(keys))
            if role == "panel" and len(found[role]) < len(names):
                raise InputError("A panel's unit and its period must be different columns.")
        else:
            found[role] = source.resolve(names)
    return Roles(**found)
