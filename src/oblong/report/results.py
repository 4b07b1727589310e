"""What a table's column shows: a fit, or a frame such as marginal effects or a first stage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from oblong.core.errors import InputError
from oblong.core.rows.variables import Roles, TermSpan, Variables
from oblong.core.summary import as_records, format_value
from oblong.linear.frames import coefficient_facts, facts_for_tables
from oblong.linear.method import LinearMethod
from oblong.report.terms import level_row, variables_of

_ABBREVIATIONS = {
    "odds_ratio": "OR",
    "rate_ratio": "IRR",
    "hazard_ratio": "HR",
    "relative_risk_ratio": "RRR",
}
# An entry of one of these says which equation a row belongs to. Each equation is a column.
_EQUATIONS = ("instrumented", "class")


@dataclass(frozen=True)
class Result:
    """``rows`` are those of ``tidy()`` by term, and ``extras`` are the summary's.

    ``dummies`` maps each term that is a product of whole categories to their columns. A row of
    marginal effects that holds for some ``settings`` alone maps to its term and to those.
    """

    title: str
    rows: Mapping[str, Mapping[str, Any]]
    extras: Mapping[str, Any]
    variables: Variables
    dummies: Mapping[str, frozenset[str]] = field(default_factory=dict)
    settings: Mapping[str, tuple[str, Mapping[str, Any]]] = field(default_factory=dict)

    @property
    def ratio(self) -> str | None:
        """The name of the coefficients' exponential, if it has a meaning."""
        first = next(iter(self.rows.values()), {})
        return next((name for name in first if name.endswith("_ratio")), None)

    @property
    def ratio_words(self) -> tuple[str, str]:
        """The ratio's heading, and its name in full."""
        name = (self.ratio or "estimate").replace("_", " ")
        return _ABBREVIATIONS.get(self.ratio or "", name.capitalize()), name

    @property
    def references(self) -> dict[str, str]:
        """For each category with a reference level, the name that its row would have."""
        return {
            span.name: level_row(span, span.reference)
            for span in self.variables.terms
            if span.levels and span.reference is not None and len(span.factors) == 1
        }

    def interval(self, term: str) -> tuple[float, float, float]:
        """The ratio and its limits or, if there is none, the estimate and its own."""
        names = (self.ratio, "ratio_low", "ratio_high")
        if self.ratio is None:
            names = ("estimate", "conf_low", "conf_high")
        point, low, high = (self.rows[term].get(str(name), float("nan")) for name in names)
        return point, low, high


def results_of(name: str, model: Any) -> Iterator[tuple[str, Result]]:
    """Its column with a heading, or one for each of its equations."""
    if hasattr(model, "attrs") and hasattr(model, "columns"):
        estimates, about = model.to_dict("list"), model.attrs
        dummies = {term: frozenset(names) for term, names in about.get("dummies", {}).items()}
        result = Result(about.get("title", ""), {}, about, _variables_in(estimates, about), dummies)
    else:
        variables, summary = variables_of(model), model.summary()
        estimates, dummies = summary.estimates, getattr(model, "dummies_", {})
        extras = {"response": variables.response, **summary.extras, "n_obs": summary.n_obs}
        if isinstance(method := getattr(model, "method", model), LinearMethod):
            extras = facts_for_tables(method) | coefficient_facts(method) | extras
        result = Result(summary.title, {}, extras, variables, dummies)
    if not {"term", "estimate"} <= estimates.keys():
        raise InputError(
            f"Model {name} ({result.title or 'a frame'}) has no coefficients to compare."
        )
    records, settings = as_records(estimates), result.extras.get("settings", ())
    keys = [key for key in _EQUATIONS if key in estimates and key not in settings]
    if (key := next(iter(keys), None)) is None:
        yield name, _with_rows(name, result, records)
        return
    for equation in (equations := list(dict.fromkeys(estimates[key]))):
        extras = {**result.extras, **result.extras.get("equations", {}).get(equation, {})}
        if key != "instrumented":
            extras["yes"] = equation
        own = [
            record | {"term": record["term"].removeprefix(f"{equation}: ")}
            for record in records
            if record[key] == equation
        ]
        heading = f"{name} {equation}" if len(equations) > 1 else name
        yield heading, _with_rows(name, replace(result, extras=extras), own)


def _variables_in(estimates: Mapping[str, Any], about: Mapping[str, Any]) -> Variables:
    """A frame's categories, from the names of its rows and their contrasts."""
    labels = list(dict.fromkeys(map(str, estimates.get("term", ()))))
    contrasts = dict(zip(estimates.get("term", ()), estimates.get("contrast", ()), strict=False))
    spans, start = [], 0
    for name, run in groupby(labels, lambda label: label.partition("[T.")[0]):
        columns = list(run)
        if columns != [name] and not any(":" in column[len(name) :] for column in columns):
            levels = [column[len(name) + 3 : -1] for column in columns]
            first = contrasts.get(columns[0], "").removeprefix(f"{levels[0]} - ")
            span = TermSpan(name, start, start + len(columns), (name,), (name,))
            spans.append(replace(span, levels=(first, *levels), reference=0) if first else span)
        start += len(columns)
    return Variables(labels, terms=tuple(spans), roles=Roles(weights=about.get("weights")))


def _with_rows(name: str, result: Result, records: Sequence[Mapping[str, Any]]) -> Result:
    rows, settings = {}, {}
    for record in records:
        term = str(record["term"])
        keys = result.extras.get("settings", ())
        if given := {key: record[key] for key in keys if key in record}:
            at = ", ".join(f"{key} = {format_value(value)}" for key, value in given.items())
            settings[f"{term} ({at})"], term = (term, given), f"{term} ({at})"
        if term in rows:
            raise InputError(
                f"Model {name} has several rows for {term!r}. Give it one for each term."
            )
        rows[term] = record
    return replace(result, rows=rows, settings=settings)


def with_one_spelling(results: Sequence[Result]) -> list[Result]:
    """``a:b`` in one fit and ``b:a`` in another share a row."""
    first: dict[tuple[str, ...], str] = {}
    respelt = []
    for result in results:
        labels, names = result.variables.labels, {}
        for span in (span for span in result.variables.terms if len(span.factors) > 1):
            for column in labels[span.start : span.stop]:
                if len(parts := column.split(":")) == len(span.factors):
                    names[column] = first.setdefault(tuple(sorted(parts)), column)
        rows = {names.get(term, term): row for term, row in result.rows.items()}
        variables = replace(result.variables, labels=[names.get(name, name) for name in labels])
        respelt.append(replace(result, rows=rows, variables=variables))
    return respelt
