"""``oblong.compare``: several fits side by side, as a journal prints them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from oblong.core.errors import InputError, quote_names
from oblong.core.files import PathLike, atomic_write, check_output
from oblong.core.inference import INTERCEPT
from oblong.core.options import check_fraction
from oblong.report import formats
from oblong.report.cells import Number, NumberFormat, as_cell, joined, p_value_cell
from oblong.report.foot import DEFAULT_FACTS, Foot
from oblong.report.layout import Layout, Row, Span
from oblong.report.results import Result, results_of, with_one_spelling
from oblong.report.terms import Terms, all_labels, choose_terms, with_levels_listed

SUFFIXES = (".tex", ".docx", ".html", ".md", ".csv")
_STAR_LEVELS = (0.1, 0.05, 0.01)  # The convention in economics.
_REFERENCE = "reference"


@dataclass(frozen=True, repr=False)
class Comparison:
    """A table for a paper. It prints as text, and shows as HTML in a notebook."""

    layout: Layout
    booktabs: bool = False
    inputs: Sequence[Path] = ()

    @property
    def columns(self) -> dict[str, list[str]]:
        """The cells by heading. The labels' heading is empty."""
        cells = map(list, zip(*self.layout.grid[1:], strict=True))
        return dict(zip(["", *self.layout.full_head], cells, strict=True))

    def __repr__(self) -> str:
        return formats.as_text(self.layout)

    def _repr_html_(self) -> str:
        return formats.as_html(self.layout)

    def to_markdown(self) -> str:
        """The table as Markdown."""
        return formats.as_markdown(self.layout)

    def to_latex(self, *, booktabs: bool | None = None) -> str:
        """A ``tabular``, in a ``table`` if there is a caption. ``booktabs`` needs its package."""
        return formats.as_latex(self.layout, self.booktabs if booktabs is None else booktabs)

    def save(self, path: PathLike, *, booktabs: bool | None = None) -> None:
        """Write a .tex, .docx, .html, .md or .csv file. It appears only when it is complete."""
        suffix, layout = check_table_path(path, self.inputs), self.layout
        with atomic_write(path) as file:
            if suffix == ".docx":
                from oblong.report.word import write_word

                write_word(layout, file)
            elif suffix == ".csv":  # Excel needs the mark to read it as UTF-8.
                file.write(formats.as_csv(layout).encode("utf-8-sig"))
            elif suffix == ".tex":
                file.write(f"{self.to_latex(booktabs=booktabs)}\n".encode())
            else:
                write = formats.as_markdown if suffix == ".md" else formats.as_page
                file.write(f"{write(layout)}\n".encode())


def check_table_path(path: PathLike, inputs: Sequence[Path]) -> str:
    """Its suffix, if a table can be written there."""
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise InputError(f"Cannot write {path}: a table's name ends in {quote_names(SUFFIXES)}.")
    check_output(path, inputs)
    if suffix == ".docx":
        from oblong.tables.read.foreign import import_extra

        import_extra("docx", "word", "A Word table")
    return suffix


def compare(
    models: Any,
    *,
    terms: Terms = None,
    labels: Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = False,
    digits: int = 4,
    decimals: int | None = None,
    ratios: bool = False,
    facts: Sequence[str] = DEFAULT_FACTS,
    outcome_mean: bool = False,
    rows: Mapping[str, Any] | None = None,
    spans: Mapping[str, int | Sequence[str]] | None = None,
    caption: str | None = None,
    label: str | None = None,
    notes: str | Sequence[str] = (),
    booktabs: bool = False,
) -> Comparison:
    """Set several fits side by side, with each standard error under its estimate.

    Any text may be an `oblong.Latex`. All other text is escaped, in every format.

    Parameters
    ----------
    models : dict, list, or one model
        Fitted estimators, results of `oblong.fit`, or the frames of ``marginal_effects`` and
        ``first_stage``. A dict's keys head the columns.
    terms : list or dict, optional
        The terms to show, in order. ``"C(year)"`` stands for all its columns. A dict also relabels.
    labels : dict, optional
        New names for terms, outcomes, effects and clusters. A column's name also serves in its
        interactions. Names that the table lacks are ignored, so a paper needs one dict.
    stars : bool or list of float, default=False
        Add a star for each of these levels that a p-value is below. True is 0.1, 0.05 and 0.01.
    digits : int, default=4
        Significant digits.
    decimals : int, optional
        A fixed number of decimals, in place of ``digits``.
    ratios : bool, default=False
        Give each odds, rate or hazard ratio with its 95% interval and p-value, and list each
        category's levels with its reference.
    facts : list of str, optional
        The rows at the foot, in order: "outcome", "model", "sample", "weights", "strata",
        "effects", "errors", "clusters", "n", "events", "imputations", "first_stage_f", "mean",
        "r_squared", "within_r_squared", "log_likelihood" and "aic". The default is all but "mean"
        and "aic".
    outcome_mean : bool, default=False
        Add "mean" to them.
    rows : dict, optional
        Further rows at the foot: for each label a value, or one for each column.
    spans : dict, optional
        Headings over several columns: for each, how many it takes from the left, or their names.
    caption, label : str, optional
        The table's title, and the key by which LaTeX refers to it.
    notes : str or list of str
        Further lines under the table.
    booktabs : bool, default=False
        Rule the LaTeX with that package.

    Returns
    -------
    Comparison
    """
    named, number = _named(models), NumberFormat(digits, decimals)
    columns = [column for name, model in named.items() for column in results_of(name, model)]
    heads = [as_cell(name) for name, _ in columns]
    results = with_one_spelling([r for _, r in columns])
    labels = all_labels(terms, labels)
    shown = _shown_terms(results, terms, labels, ratios)
    levels = sorted(_STAR_LEVELS if stars is True else stars or (), reverse=True)
    for level in levels:
        check_fraction("each level of stars", level)
    facts = [facts] if isinstance(facts, str) else list(facts)
    if outcome_mean and "mean" not in facts:
        facts.insert(facts.index("n") + 1 if "n" in facts else len(facts), "mean")
    foot = Foot(results, shown, labels, number).rows(facts, rows or {})
    over = [_spans(spans, heads)] if spans else []
    if ratios:
        body = list(_ratio_rows(results, shown, labels, levels, number))
        foot = [Row(row.label, [x for cell in row.cells for x in (cell, "")]) for row in foot]
        if len(heads) > 1 or isinstance(models, Mapping):
            over.append([Span(name, k, k + 1) for k, name in enumerate(heads)])
        over = [[Span(span.text, 2 * span.start, 2 * span.stop) for span in row] for row in over]
        heads = [text for r in results for text in (f"{r.ratio_words[0]} (95% CI)", "p")]
    else:
        body = list(_error_rows(results, shown, levels, number))
    if label is not None and not (caption and re.fullmatch(r"[\w:./-]+", label, re.ASCII)):
        raise InputError("A label needs a caption, and holds only letters, digits and _:./-.")
    notes = [notes] if isinstance(notes, str) else notes
    remarks = [_legend(results, ratios, levels), *_without_errors(results, shown), *notes]
    layout = Layout(
        over, heads, body, foot, list(map(as_cell, remarks)), caption and as_cell(caption), label
    )
    fitted = [model for model in named.values() if hasattr(model, "design_")]
    return Comparison(layout, booktabs, [path for model in fitted for path in model.inputs_])


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping) and getattr(models, "is_named", True):
        named = {name if isinstance(name, str) else str(name): m for name, m in models.items()}
    else:
        models = models.values() if isinstance(models, Mapping) else models
        is_one = hasattr(models, "variables_") or hasattr(models, "attrs")
        listed = [models] if is_one or not hasattr(models, "__iter__") else models
        named = {f"({k})": model for k, model in enumerate(listed, 1)}
    if not named or "" in named:
        raise InputError("Give at least one fitted model, and no empty name.")
    return named


def _shown_terms(
    results: Sequence[Result], terms: Terms, labels: Mapping[str, str], ratios: bool
) -> dict[str, str]:
    known = list(dict.fromkeys(term for result in results for term in result.rows))
    known.sort(key=lambda term: term != INTERCEPT)  # Also if the first fit has none.
    if ratios and terms is None and len(known) > 1:  # Its exponential is no ratio.
        known = [term for term in known if term != INTERCEPT]
    settings = {row: at for result in results for row, at in result.settings.items()}
    parts: dict[str, list[str]] = {}
    for row, (term, _) in settings.items():
        parts.setdefault(term, [term] * (term in known)).append(row)
    models = [result.variables for result in results]
    shown = choose_terms(known, models, terms, labels, parts)
    own = choose_terms(list(parts), models, None, labels)
    for row in (shown.keys() & settings.keys()) - labels.keys():
        term, given = settings[row]
        at = (joined(labels.get(k, k), as_cell(v), between=" = ") for k, v in given.items())
        shown[row] = joined(own[term], " (", joined(*at, between=", "), ")")
    return {term: as_cell(text) for term, text in shown.items()}


def _stars(row: Mapping[str, Any], levels: Sequence[float]) -> str:
    return "*" * sum(row.get("p_value", math.nan) < level for level in levels)


def _without_estimate(result: Result, term: str) -> str:
    if term in result.rows:
        return "not finite" if term in result.extras.get("unbounded", ()) else "dropped"
    return _REFERENCE if term in result.references.values() else ""


def _error_rows(
    results: Sequence[Result],
    shown: Mapping[str, str],
    levels: Sequence[float],
    number: NumberFormat,
) -> Iterator[Row]:
    for term, label in shown.items():
        estimates, errors = [], []
        for result in results:
            row = result.rows.get(term, {})
            estimate, error = number(row.get("estimate")), number(row.get("std_error"))
            starred = Number(estimate + _stars(row, levels))
            estimates.append(starred if estimate else _without_estimate(result, term))
            errors.append(Number(error and f"({error})"))
        yield Row(label, estimates)
        if any(errors):
            yield Row("", errors)


def _ratio_rows(
    results: Sequence[Result],
    shown: Mapping[str, str],
    labels: Mapping[str, str],
    levels: Sequence[float],
    number: NumberFormat,
) -> Iterator[Row]:
    for line in with_levels_listed(shown, [result.variables for result in results], labels):
        cells: list[str] = []
        for result in results:
            row = result.rows.get(term := line.term or "", {})
            if math.isnan(row.get("estimate", math.nan)):
                cells += [_without_estimate(result, term), ""]
                continue
            p_value = Number(p_value_cell(row.get("p_value", math.nan)) + _stars(row, levels))
            cells += [number.interval(*result.interval(term), result.ratio is not None), p_value]
        yield Row(as_cell(line.label), cells, line.indented)


def _spans(given: Mapping[str, int | Sequence[str]], heads: Sequence[str]) -> list[Span]:
    spans, stop = [], 0
    for text, columns in given.items():
        if isinstance(columns, Integral):
            places = list(range(stop, stop + int(columns)))
        else:
            names = [columns] if isinstance(columns, str) else list(columns)  # type: ignore[arg-type]
            places = sorted(heads.index(name) if name in heads else -1 for name in names)
        is_run = places and places == list(range(places[0], places[-1] + 1))
        if not is_run or places[0] < stop or places[-1] >= len(heads):
            raise InputError(
                f"The span {text!r} must cover neighbouring columns, to the right of the spans "
                f"before it. The columns are {quote_names(heads)}."
            )
        stop = places[-1] + 1
        spans += [Span(as_cell(text), places[0], stop)] * bool(text)
    return spans


def _without_errors(results: Sequence[Result], shown: Mapping[str, str]) -> Iterator[str]:
    """An estimate with no error and no stars would otherwise read as one that was tested."""
    rows = [row for result in results for term, row in result.rows.items() if term in shown]
    if any(math.isfinite(row["estimate"]) and math.isnan(row.get("std_error", 0)) for row in rows):
        yield "An estimate that stands alone was not tested: the data support no standard error."


def _legend(results: Sequence[Result], ratios: bool, levels: Sequence[float]) -> str:
    words = "Standard errors in brackets."
    if ratios:
        names = {short: name for short, name in (r.ratio_words for r in results) if short.isupper()}
        words = "".join(f"{short}: {name}. " for short, name in names.items())
        words += "CI: confidence interval."
    return words + ",".join(f" {'*' * k} p < {level:g}" for k, level in enumerate(levels, 1))
