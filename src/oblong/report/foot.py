"""The rows at the foot of a table, which say what each column is."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from oblong.core.errors import InputError
from oblong.core.options import check_choice
from oblong.report.cells import Number, NumberFormat, as_cell, joined
from oblong.report.layout import Row
from oblong.report.results import Result

# Each fact that is one figure: its label, and its entry in a summary's extras.
_COUNTS = {
    "n": ("N", "n_obs"),
    "events": ("Events", "n_events"),
    "imputations": ("Imputations", "n_imputations"),
}
_FIGURES = {
    "mean": ("Outcome mean", "response_mean"),
    "r_squared": ("R²", "r_squared"),
    "within_r_squared": ("Within R²", "within_r_squared"),
    "log_likelihood": ("Log-likelihood", "log_likelihood"),
    "aic": ("AIC", "aic"),
}
_TOTALS = ("log_likelihood", "aic")
_WORDS = ("outcome", "model", "sample", "weights", "strata", "effects", "errors", "clusters")
FACTS = (*_WORDS, *_COUNTS, "first_stage_f", *_FIGURES)
DEFAULT_FACTS = tuple(name for name in FACTS if name not in ("mean", "aic"))


class Foot:
    """``shown`` are the terms that have rows in the body."""

    def __init__(
        self,
        results: Sequence[Result],
        shown: Collection[str],
        labels: Mapping[str, str],
        number: NumberFormat,
    ) -> None:
        self.results, self.shown, self.labels, self.number = results, shown, labels, number

    def rows(self, facts: Sequence[str], own: Mapping[str, Any]) -> list[Row]:
        """The user's ``own`` rows follow the effects. The row on p-values is always shown."""
        for name in facts:
            check_choice("each of facts", name, FACTS)
        inserted = {
            "effects": [self._own_row(label, values) for label, values in own.items()],
            "errors": [self._entries("p-values from", "p_values_from", as_cell)],
        }
        rows = []
        for name in facts:
            rows += [*self._rows_of(name), *inserted.pop(name, ())]
        rows += [row for each in inserted.values() for row in each]
        return [row for row in rows if any(row.cells)]

    def _rows_of(self, name: str) -> Iterator[Row]:
        results = self.results
        if name in _COUNTS:
            yield self._entries(*_COUNTS[name], _count)
        elif name in _FIGURES:
            yield self._entries(*_FIGURES[name], self._total if name in _TOTALS else self.number)
        elif name == "outcome":
            yield Row("Outcome", list(map(self._outcome, results)))
        elif name == "model" and _needs_models(results):
            yield Row("Model", [as_cell(_model(result)) for result in results])
        elif name == "sample" and any(result.extras.get("where") for result in results):
            yield Row("Sample", [self._named(r.extras.get("where") or "all") for r in results])
        elif name == "weights":
            yield Row("Weights", [self._named(r.variables.roles.weights or "") for r in results])
        elif name == "strata":
            keys = (result.variables.roles.key_names("strata") for result in results)
            yield Row("Strata", [joined(*map(self._key, names), between=", ") for names in keys])
        elif name == "effects":
            yield from self._effects()
        elif name == "errors":
            yield self._entries("Standard errors", "errors", self._errors)
        elif name == "clusters":
            yield self._entries(
                "Clusters", "n_clusters", lambda n: Number("; ".join(map(_count, n)))
            )
        elif name == "first_stage_f":
            yield from self._first_stages()

    def _entries(self, label: str, key: str, show: Callable[[Any], str]) -> Row:
        values = [result.extras.get(key) for result in self.results]
        return Row(label, ["" if value is None else show(value) for value in values])

    def _total(self, value: float) -> Number:
        """Only their differences have a meaning, so large ones keep a decimal."""
        is_cut = self.number.decimals is None and abs(value) >= 10 ** (self.number.digits - 1)
        return self.number(value, 1 if is_cut else None)

    def _named(self, name: str) -> str:
        return as_cell(self.labels.get(name, name))

    def _key(self, name: str) -> str:
        """A column, or a combination of several."""
        if name in self.labels or not self.labels.keys() & set(parts := name.split(":")):
            return self._named(name)
        return joined(*map(self._named, parts), between=" × ")

    def _outcome(self, result: Result) -> str:
        name, yes = self._named(result.extras.get("response") or ""), result.extras.get("yes")
        if (reference := result.extras.get("reference")) is not None and yes is not None:
            return joined(name, as_cell(f"{yes} vs {reference}"), between=": ")
        return name if yes in (None, "1", "True") else joined(name, as_cell(yes), between=" = ")

    def _errors(self, words: str) -> str:
        kind, _, groups = words.partition(" by ")
        if not groups:
            return as_cell(words)
        return joined(
            f"{kind} by ", joined(*map(self._key, groups.split(" and ")), between=" and ")
        )

    def _effects(self) -> Iterator[Row]:
        """Dummies are effects too, and the effects of a combination span those of its parts."""
        held = [
            [*map(_columns_in, result.extras.get("absorbed") or ()), *result.dummies.values()]
            for result in self.results
        ]
        names: dict[frozenset[str], str] = {}
        for result in self.results:
            for name in result.extras.get("absorbed") or ():
                names.setdefault(_columns_in(name), name)
        for result in self.results:
            shown = {result.settings.get(row, (row,))[0] for row in self.shown}
            for span in result.variables.terms:
                columns = result.variables.labels[span.start : span.stop]
                if span.name in result.dummies and shown.isdisjoint(columns):
                    key = result.dummies[span.name]
                    names.setdefault(
                        key, span.name if span.name in self.labels else ":".join(sorted(key))
                    )
        for key, name in names.items():
            cells = ["yes" if any(key <= own for own in keys) else "no" for keys in held]
            is_known = [result.extras.get("n_obs") is not None for result in self.results]
            cells = [cell * known for cell, known in zip(cells, is_known, strict=True)]
            yield Row(joined(self._key(name), " effects"), cells)

    def _first_stages(self) -> Iterator[Row]:
        tests = [result.extras.get("first_stage") or {} for result in self.results]
        names = list(dict.fromkeys(name for each in tests for name in each))
        for name in names:
            values = [(each.get(name) or {}).get("statistic") for each in tests]
            label = joined("First-stage F", *[self._named(name)] * (len(names) > 1), between=", ")
            yield Row(label, list(map(self.number, values)))

    def _own_row(self, label: str, values: Any) -> Row:
        if isinstance(values, str) or not hasattr(values, "__len__"):
            values = [values] * len(self.results)
        if isinstance(values, Mapping) or len(values) != len(self.results):
            raise InputError(
                f"The row {label!r} needs one value, or a list with one for each of the "
                f"{len(self.results)} columns."
            )
        return Row(as_cell(label), list(map(self._own_cell, values)))

    def _own_cell(self, value: Any) -> str:
        if isinstance(value, bool) or not isinstance(value, Real):
            return as_cell(value)
        return _count(value) if isinstance(value, Integral) else self.number(float(value))


def _count(value: Any) -> Number:
    return Number(f"{int(value):,}")


def _model(result: Result) -> str:
    return result.title.removesuffix(", weighted")


def _needs_models(results: Sequence[Result]) -> bool:
    """Marginal effects and first stages would pass for coefficients, even if all columns are so."""
    return len(set(map(_model, results))) > 1 or any("title" in r.extras for r in results)


def _columns_in(effect: str) -> frozenset[str]:
    """``firm[year]`` has the effects of ``firm``, and a slope as well."""
    levels, bracket, slopes = effect.partition("[")
    sloping = (f"[{name}]" for name in re.findall(r"[^,\[\]\s]+", slopes)) if bracket else ()
    return frozenset([*levels.split(":"), *sloping])
