"""From a formula to a draft of its design."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from oblong.core.errors import Caution, InputError, quote_names
from oblong.tables.formula.aliases import Aliases
from oblong.tables.formula.design import COLUMN, Term, is_survival
from oblong.tables.formula.draft import (
    Draft,
    Request,
    column_factor,
    other_columns,
    unnamed_cautions,
)
from oblong.tables.formula.expressions import MAX_LENGTH
from oblong.tables.formula.factors import FactorReader
from oblong.tables.formula.logic import with_r_precedence
from oblong.tables.formula.parts import TermTexts, Tree
from oblong.tables.formula.records import AbsorbedSlope, Factor
from oblong.tables.lags.names import column_kinds
from oblong.tables.read.source import Source

_NAME = r"[^\W\d]\w*"
# A sum of columns and simple calls spares the import of formulaic, which outlasts a small fit.
_TERM = rf"(?:(?!strata\()(?:np\.)?{_NAME}\([\w\s.,+*/-]+\)|{_NAME})"
_SUM, _NAMES = (rf"{each}(?:\s*\+\s*{each})*" for each in (_TERM, _NAME))
_PLAIN = re.compile(rf"\s*({_TERM})?\s*~\s*(\.|{_SUM})\s*(?:\|\s*({_NAMES})\s*)?")


def draft_formula(source: Source, request: Request) -> Draft:
    formula = request.formula
    if not isinstance(formula, str) or not formula.strip() or len(formula) > 10 * MAX_LENGTH:
        raise InputError("The formula must be text such as 'y ~ a + b'.")
    aliases = Aliases(source)
    text = aliases.hide(formula)
    try:
        return _Drafter(aliases, request).draft(text)
    except InputError:
        raise
    except Exception as error:  # formulaic and Python raise many kinds for bad syntax.
        reason = aliases.show(str(error).partition("\n")[0]).rstrip(".")
        raise InputError(f"Cannot read the formula {formula[:80]!r}: {reason}.") from error


class _Drafter:
    def __init__(self, aliases: Aliases, request: Request) -> None:
        self.aliases, self.request, self.source = aliases, request, aliases.source
        self.reader = FactorReader(aliases, request)
        self.bound: dict[str, Factor] = {}
        self.cautions: list[Caution] = []
        self.has_dot = False

    def _tree(self, text: str) -> Tree:
        if not (plain := _PLAIN.fullmatch(text)):
            from oblong.tables.formula.tree import read_tree

            return read_tree(text, self.aliases, self._others)
        response, terms, absorbed = (
            list(dict.fromkeys(map(self._term, re.findall(_TERM, part or ""))))
            for part in plain.groups()
        )
        tree = Tree(response[0][0] if response else None, terms, absorbed=absorbed)
        return replace(tree, terms=self._terms(self._others(tree))) if plain[2] == "." else tree

    def _term(self, text: str) -> TermTexts:
        if "(" not in text:
            return self._terms([self.aliases.show(text)])[0]
        code, label = with_r_precedence(text)
        self.bound.setdefault(code, self.reader.bind(code, label))
        return (code,)

    def _terms(self, columns: Iterable[str]) -> list[TermTexts]:
        """Whole columns need no parsing, so each is bound at once, under its own name."""
        names = dict.fromkeys(map(self.source.resolve, columns))
        self.bound |= {name: column_factor(name, False) for name in names}
        return [(name,) for name in names]

    def draft(self, text: str) -> Draft:
        tree = self._tree(text)
        if repeated := set(map(frozenset, tree.instrumented)) & set(
            map(frozenset, tree.terms + tree.instruments)
        ):
            names = [self.aliases.show(":".join(sorted(term))) for term in repeated]
            raise InputError(
                f"{quote_names(names)} is instrumented, so it cannot also be an ordinary term or "
                "an instrument."
            )
        left: list[TermTexts] = [(tree.response,)] if tree.response else []
        exogenous = set(map(frozenset, tree.terms))
        excluded = [
            term for term in dict.fromkeys(tree.instruments) if frozenset(term) not in exogenous
        ]
        sides = [left, tree.terms + list(dict.fromkeys(tree.instrumented)), excluded, tree.sloped]
        bound = [self._bind(side, tree) for side in sides]
        is_number = column_kinds(
            self.source,
            (name for side in bound for term in side for factor in term for name in factor.columns),
        )
        responses, terms, instruments, sloped = (
            [tuple(self.reader.with_kinds(factor, is_number) for factor in term) for term in side]
            for side in bound
        )
        if responses and responses[0] in terms + instruments:
            label = responses[0][0].label
            raise InputError(f"{label!r} is the response, so it cannot be a predictor.")
        if tree.instrumented and not instruments:
            raise InputError("There are too few instruments: each is already an ordinary term.")
        _check_exogenous(terms[: len(tree.terms)], terms[len(tree.terms) :])
        if any(is_survival(factor) for term in terms + instruments for factor in term):
            raise InputError("Surv() is a response, so it belongs on the left of the ~.")
        roles = replace(self.request.roles, strata=tuple((k,) for k in dict.fromkeys(tree.strata)))
        return Draft(
            list(map(_simplest, terms)),
            responses[0][0] if responses else None,
            replace(roles, absorb=tuple(dict.fromkeys([*self._absorbed(tree), *roles.absorb]))),
            tree.intercept,
            self.reader.codings,
            self.cautions,
            n_instrumented=len(terms) - len(tree.terms),
            instruments=list(map(_simplest, instruments)),
            names_its_columns=not self.has_dot,
            slopes=self._slopes(tree, [factor for (factor,) in sloped]),
        )

    def _bind(self, terms: Sequence[TermTexts], tree: Tree) -> list[tuple[Factor, ...]]:
        for text in (text for term in terms for text in term if text not in self.bound):
            self.bound[text] = self.reader.bind(text, tree.labels.get(text, text))
        return [tuple(self.bound[text] for text in term) for term in terms]

    def _absorbed(self, tree: Tree) -> list[tuple[str, ...]]:
        terms = self._bind(tree.absorbed, tree)
        if computed := [
            factor.label
            for term in terms
            for factor in term
            if factor.expression != COLUMN or not self.source.has(factor.columns[0])
        ]:
            raise InputError(
                f"Only whole columns can be absorbed, not {quote_names(computed)}. Add it to the "
                "table as a column."
            )
        return [tuple(factor.columns[0] for factor in term) for term in terms]

    def _slopes(self, tree: Tree, factors: Sequence[Factor]) -> list[AbsorbedSlope]:
        keys = dict(zip(tree.absorbed, self._absorbed(tree), strict=True))
        slopes = {}
        for (term, _), factor in zip(tree.slopes, factors, strict=True):
            key = keys[term]
            if factor.levels is not None:
                raise InputError(
                    f"A slope needs numbers, and {factor.label} is a category. Number its values "
                    f"in a column, or absorb the combination {':'.join(key)}:{factor.columns[0]}."
                )
            slopes[key, factor.label] = AbsorbedSlope(key, factor)
        return list(slopes.values())

    def _others(self, tree: Tree) -> list[str]:
        """What "." means: every column that no other part of the formula, and no role, uses."""
        left: list[TermTexts] = [(tree.response,)] if tree.response else []
        named = left + tree.instrumented + tree.instruments + tree.absorbed + tree.sloped
        parts = self._bind(named, tree)
        self.cautions, self.has_dot = unnamed_cautions(self.source, self.request), True
        used = [name for term in parts for factor in term for name in factor.columns]
        return other_columns(self.source, self.request, [*used, *tree.strata])


def _check_exogenous(
    terms: Sequence[tuple[Factor, ...]], instrumented: Sequence[tuple[Factor, ...]]
) -> None:
    """A term that uses an endogenous column is endogenous too."""
    columns = [{name for factor in term for name in factor.columns} for term in instrumented]
    for name in (name for names in columns if len(names) == 1 for name in names):
        for term in (term for term in terms if any(name in factor.columns for factor in term)):
            label = ":".join(factor.label for factor in term)
            raise InputError(
                f"{label!r} uses {name!r}, which is instrumented, so it needs an instrument too. "
                "Move it inside the brackets, as in [p + p:x ~ z + z:x]."
            )


def _simplest(factors: tuple[Factor, ...]) -> Term:
    first = factors[0]
    is_number = len(factors) == 1 and first.expression == COLUMN and first.levels is None
    return first.label if is_number and first.label == first.columns[0] else factors
