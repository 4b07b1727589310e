"""``oblong.compare``: several fits side by side, as a journal prints them."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.options import check_count
from oblong.core.summary import Summary, Table, as_records, latex_text, markdown_text
from oblong.report.terms import Terms, choose_terms, variables_of

_STAR_LEVELS = (0.1, 0.05, 0.01)  # The convention in economics.


@dataclass(frozen=True, repr=False)
class Comparison(Table):
    """A table whose last ``n_facts`` rows describe each fit, with a ``note`` under it."""

    n_facts: int = 0
    note: str = ""

    def _is_text(self) -> list[bool]:
        return [True] + [False] * (len(self.columns) - 1)

    def __repr__(self) -> str:
        lines = super().__repr__().split("\n")
        lines.insert(len(lines) - self.n_facts, rule := lines[2])
        return "\n".join([*lines, rule, self.note])

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_()}<p>{html.escape(self.note)}</p>"

    def to_markdown(self) -> str:
        """The table as Markdown."""
        return f"{super().to_markdown()}\n\n{markdown_text(self.note)}"

    def to_latex(self) -> str:
        """The table as a LaTeX ``tabular``, which needs no package."""
        head, *body = self._cells()
        lines = [" & ".join(map(latex_text, head)) + r" \\", r"\hline"]
        for k, (name, *cells) in enumerate(body):
            is_estimate = k < len(body) - self.n_facts
            lines += [r"\hline"] * (k == len(body) - self.n_facts)
            typeset = map(_latex_number if is_estimate else latex_text, cells)
            lines.append(" & ".join([latex_text(name), *typeset]) + r" \\")
        note = rf"\multicolumn{{{len(head)}}}{{l}}{{\footnotesize {latex_text(self.note)}}}"
        opening = rf"\begin{{tabular}}{{l{'c' * (len(head) - 1)}}}"
        return "\n".join([opening, r"\hline", *lines, r"\hline", note, r"\end{tabular}"])


def _latex_number(cell: str) -> str:
    """True minus signs, and raised stars that leave the digits centred."""
    number = cell.rstrip("*")
    stars = rf"\rlap{{$^{{{cell[len(number) :]}}}$}}" if number != cell else ""
    return number.replace("-", "$-$") + stars


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    *,
    terms: Terms = None,
    labels: Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = False,
    digits: int = 4,
) -> Comparison:
    """Set several fits side by side, with each standard error under its estimate.

    Rows at the foot give each fit's outcome, absorbed effects, kind of errors, N and R².

    Parameters
    ----------
    models : dict or list
        Fitted estimators or results of `oblong.fit`. A dict's keys head the columns.
    terms : list or dict, optional
        The terms to show, in order. ``"C(year)"`` stands for all its columns. A dict also relabels.
    labels : dict, optional
        New names for some terms.
    stars : bool or list of float, default=False
        Add a star for each of these levels that a p-value is below. True is 0.1, 0.05 and 0.01.
    digits : int, default=4
        Significant digits.

    Returns
    -------
    Table
        It prints as text, shows as HTML in a notebook, and has ``to_markdown`` and ``to_latex``.
    """
    check_count("digits", digits)
    named = (
        models if isinstance(models, Mapping) else {f"({k})": m for k, m in enumerate(models, 1)}
    )
    variables = list(map(variables_of, named.values()))
    summaries: dict[str, Summary] = {str(name): model.summary() for name, model in named.items()}
    if not summaries or "" in summaries:
        raise InputError("Give at least one fitted model, and no empty name.")
    for name, summary in summaries.items():
        if not {"term", "estimate"} <= summary.estimates.keys():
            raise InputError(f"Model {name} ({summary.title}) has no coefficients to compare.")
    known = list(dict.fromkeys(term for s in summaries.values() for term in s.estimates["term"]))
    shown = choose_terms(known, variables, terms, labels)
    levels = sorted(_STAR_LEVELS if stars is True else stars or (), reverse=True)

    def number(value: float | None) -> str:
        return "" if value is None or np.isnan(value) else _significant(value, digits)

    estimates = [_estimate_cells(summary, shown, levels, number) for summary in summaries.values()]
    rows = [
        [label if line == 0 else "", *cells]
        for k, label in enumerate(shown.values())
        for line in (0, 1)
        if any(cells := [column[k][line] for column in estimates])
    ]
    facts = _fact_rows(
        list(summaries.values()), [variable.response for variable in variables], number
    )
    columns = dict(zip(["", *summaries], map(list, zip(*rows, *facts, strict=True)), strict=True))
    marks = [f" {'*' * k} p < {level:g}" for k, level in enumerate(levels, 1)]
    note = "Standard errors in brackets." + ",".join(marks)
    return Comparison("Estimates", columns, len(facts), note)


def _significant(value: float, digits: int) -> str:
    """Trailing zeros are kept, and an exponent is used only where plain digits would be many."""
    size = int(f"{value:.{digits - 1}e}".partition("e")[2] or 0)
    if not -5 < size < 9:
        return f"{value:.{digits - 1}e}"
    return f"{round(value, digits - 1 - size) + 0.0:.{max(digits - 1 - size, 0)}f}"


def _estimate_cells(
    summary: Summary,
    shown: Mapping[str, str],
    levels: Sequence[float],
    number: Callable[[float | None], str],
) -> list[tuple[str, str]]:
    """Each shown term's estimate and error."""
    cells = {}
    for row in as_records(summary.estimates):
        n_stars = sum(row.get("p_value", np.nan) < level for level in levels)
        error = number(row.get("std_error"))
        estimate = (number(row["estimate"]) or "dropped") + "*" * n_stars
        cells[row["term"]] = estimate, error and f"({error})"
    return [cells.get(term, ("", "")) for term in shown]


def _fact_rows(
    summaries: Sequence[Summary],
    responses: Sequence[str | None],
    number: Callable[[float | None], str],
) -> list[list[str]]:
    extras = [summary.extras for summary in summaries]
    absorbed = [extra.get("absorbed") or () for extra in extras]
    rows = [
        ["Outcome", *(response or "" for response in responses)],
        *(
            [f"{name} effects", *("yes" if name in names else "no" for names in absorbed)]
            for name in dict.fromkeys(name for names in absorbed for name in names)
        ),
        ["Standard errors", *(extra.get("errors") or "" for extra in extras)],
        ["N", *(f"{summary.n_obs:,}" for summary in summaries)],
        ["Imputations", *(str(extra.get("n_imputations") or "") for extra in extras)],
        ["R²", *(number(extra.get("r_squared")) for extra in extras)],
        ["Within R²", *(number(extra.get("within_r_squared")) for extra in extras)],
        ["Log-likelihood", *(number(extra.get("log_likelihood")) for extra in extras)],
    ]
    return [row for row in rows if any(row[1:])]
