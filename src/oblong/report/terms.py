"""Choosing and relabelling the terms that a table or a picture shows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oblong.core.errors import InputError, quote_names
from oblong.core.rows.variables import TermSpan, Variables
from oblong.report.cells import as_cell, joined

Terms = str | Sequence[str] | Mapping[str, str] | None


def variables_of(model: Any) -> Variables:
    if not hasattr(model, "variables_"):
        raise InputError(f"Give one of oblong's fitted models, not {model!r:.60}.")
    return model.variables_


def choose_terms(
    known: Sequence[str],
    models: Sequence[Variables],
    terms: Terms,
    labels: Mapping[str, str] | None,
    parts: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, str]:
    """The chosen rows among those ``known``, in the order asked for, each with its label.

    A name is a row's own, or that of a term such as ``C(year)``, which stands for all its rows.
    ``parts`` gives further names that stand for several rows.
    """
    groups = {name: [name] for name in known} | {k: list(v) for k, v in (parts or {}).items()}
    spans: dict[str, TermSpan] = {}
    for variables in models:
        for span in variables.terms:
            columns = variables.labels[span.start : span.stop]
            spans = dict.fromkeys(columns, span) | spans  # The first fit spells them.
            present = [row for column in columns for row in groups.get(column, ())]
            groups[span.name] = list(dict.fromkeys([*groups.get(span.name, ()), *present]))
    for name in list(groups):
        groups.setdefault(column_of(name), groups[name])
    asked = list(known) if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if unknown := [name for name in asked if name not in groups]:
        choices = [name for name in groups if name not in known] + list(known)
        raise InputError(f"There is no term {quote_names(unknown)}, only {quote_names(choices)}.")
    labels = all_labels(terms, labels)
    return {
        column: _label(column, spans.get(column), labels)
        for name in asked
        for column in groups[name]
    }


def all_labels(terms: Terms, labels: Mapping[str, str] | None) -> dict[str, str]:
    given = {**(terms if isinstance(terms, Mapping) else {}), **(labels or {})}
    return {name: as_cell(label) for name, label in given.items()}


def level_row(span: TermSpan, level: int) -> str:
    """The name of a level's row, which a reference level would have too."""
    return f"{span.name}[T.{span.levels[level]}]"


def column_of(factor: str) -> str:
    """``year`` for ``C(year)`` or ``C(year, Treatment(2020))``; any other name as it is."""
    coded = re.fullmatch(r"C\(([^(),]+)(,[^:]*)?\)", factor)
    return coded[1].strip() if coded else factor


def factor_label(factor: str, labels: Mapping[str, str]) -> str:
    return labels.get(factor) or labels.get(column_of(factor)) or column_of(factor)


def _label(column: str, span: TermSpan | None, labels: Mapping[str, str]) -> str:
    """Its own label, or its term's with its levels, or those of its factors."""
    if column in labels or span is None:
        return labels.get(column, column)
    levels = _levels_in(column, span.factors)
    if span.name in labels:
        return joined(
            labels[span.name], *filter(None, [", ".join(filter(None, levels))]), between=": "
        )
    if not any(name in labels or column_of(name) in labels for name in span.factors):
        return column
    factors = (
        joined(factor_label(factor, labels), *filter(None, [level]), between=": ")
        for factor, level in zip(span.factors, levels, strict=True)
    )
    return joined(*factors, between=" × ")


def _levels_in(column: str, factors: Sequence[str]) -> list[str]:
    """What a column's name adds to each factor's: "" and "2020" for ``d:C(year)[T.2020]``."""
    pattern = ":".join(rf"{re.escape(factor)}(?:\[(?:T\.)?(.*)\])?" for factor in factors)
    found = re.fullmatch(pattern, column, re.DOTALL)
    return list(found.groups("")) if found else [""] * (len(factors) - 1) + [column]


@dataclass(frozen=True)
class Line:
    """A term's row, or with no ``term`` the heading of the ``indented`` levels that follow."""

    label: str
    term: str | None = None
    indented: bool = False


def with_levels_listed(
    shown: Mapping[str, str], models: Sequence[Variables], labels: Mapping[str, str]
) -> list[Line]:
    """Each category under a heading, with its reference level among the others."""
    category_of: dict[str, str] = {}
    levels: dict[str, dict[str, str]] = {}
    for variables in models:
        for span in variables.terms:
            if not span.levels or len(span.factors) > 1:
                continue
            columns = variables.labels[span.start : span.stop]
            category_of |= dict.fromkeys(columns, span.name)
            listed = [name if name in shown else None for name in columns]
            if span.reference is not None:
                listed.insert(span.reference, level_row(span, span.reference))
            own = zip(listed, span.levels, strict=True)
            levels.setdefault(span.name, {}).update({k: level for k, level in own if k is not None})
    lines = []
    for term, label in shown.items():
        if term not in category_of:
            lines.append(Line(label, term))
        elif (name := category_of[term]) in levels:
            lines.append(Line(factor_label(name, labels)))
            lines += [Line(labels.get(k, level), k, True) for k, level in levels.pop(name).items()]
    return lines
