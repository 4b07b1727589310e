"""Choosing and relabelling the terms that a table or a picture shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from oblong.core.errors import InputError, quote_names
from oblong.core.rows.variables import Variables

Terms = str | Sequence[str] | Mapping[str, str] | None


def variables_of(model: Any) -> Variables:
    if not hasattr(model, "variables_"):
        raise InputError(f"Give one of oblong's fitted models, not {model!r:.60}.")
    return model.variables_


def columns_by_term(variables: Variables) -> dict[str, list[str]]:
    """The columns of each term that is more than a plain column."""
    columns: dict[str, list[str]] = {}
    for span in variables.terms:
        columns.setdefault(span.name, []).extend(variables.labels[span.start : span.stop])
    return columns


def choose_terms(
    known: Sequence[str],
    models: Sequence[Variables],
    terms: Terms,
    labels: Mapping[str, str] | None,
) -> dict[str, str]:
    """The chosen rows among those ``known``, in the order asked for, each with its label.

    A name is a row's own, or that of a term such as ``C(year)``, which stands for all its rows.
    """
    groups = {name: [name] for name in known}
    for variables in models:
        for name, columns in columns_by_term(variables).items():
            present = [column for column in columns if column in groups]
            groups[name] = list(dict.fromkeys([*groups.get(name, ()), *present]))
    labels = {**(terms if isinstance(terms, Mapping) else {}), **(labels or {})}
    asked = list(known) if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if unknown := [name for name in [*asked, *labels] if name not in groups]:
        choices = [name for name in groups if name not in known] + list(known)
        raise InputError(f"There is no term {quote_names(unknown)}, only {quote_names(choices)}.")
    renamed = {
        column: f"{label}: {_levels_in(column, name)}"
        for name, label in labels.items()
        for column in groups[name]
        if column != name
    } | {name: str(label) for name, label in labels.items()}
    return {column: renamed.get(column, column) for name in asked for column in groups[name]}


def _levels_in(column: str, term: str) -> str:
    """What a column's name adds to its term's, such as "2020" for ``d:C(year)[T.2020]``."""
    levels = []
    for factor in term.split(":"):
        column = column.removeprefix(":").removeprefix(factor)
        if column.startswith("["):
            level, _, column = column[1:].partition("]")
            levels.append(level.removeprefix("T."))
    return ", ".join(levels) or column
