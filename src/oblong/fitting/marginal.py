"""Marginal effects of a table's own columns, at chosen values and within groups of rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.method import Method
from oblong.core.options import check_fraction
from oblong.core.records import Array
from oblong.fitting.held import gathered, group_rows
from oblong.fitting.identified import absorbed_variables
from oblong.fitting.variables import Kinds, Values, Variable, with_values
from oblong.linear.changes import Change
from oblong.linear.marginal import AverageEffects, EffectSums
from oblong.linear.marginal_absorbed import LevelNoise
from oblong.linear.method import LinearMethod
from oblong.tables.blocks import Recipe
from oblong.tables.formula.coded import held_width
from oblong.tables.formula.derived import place_terms
from oblong.tables.formula.design import inputs_of
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan, Selection
from oblong.tables.read.source import Source

_MAX_SETTINGS = 10_000
_FIGURES = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")

Group = tuple[str, ...]
GroupSums = dict[tuple[int, Group], EffectSums]  # By the position of a setting, and a group.


def average_effects_of(method: Method[Any]) -> AverageEffects:
    if not isinstance(method, LinearMethod):
        raise InputError(f"{method.title} has no marginal effects.")
    return method.average_effects


@dataclass(frozen=True)
class Margins:
    """Where to average: with all rows ``at`` some values, and ``by`` some columns' labels."""

    at: Mapping[str, Any] = field(default_factory=dict)
    by: Sequence[str] = ()

    @classmethod
    def of(cls, source: Source, at: Mapping[str, Any] | None, by: str | Sequence[str]) -> "Margins":
        if not isinstance(at, Mapping | None):
            raise InputError("at= must be a dict, such as {'age': [30, 50]}.")
        names = map(source.resolve, [by] if isinstance(by, str) else by or ())
        return cls(
            {source.resolve(k): v for k, v in (at or {}).items()}, list(dict.fromkeys(names))
        )

    def reading(self, selection: Selection) -> Selection:
        """With the groups' labels. A row without one still counts among those of the fit."""
        added = [name for name in self.by if name not in selection.labels]
        optional = selection.optional | ({*added} - {*selection.numbers})
        return replace(selection, labels=[*selection.labels, *added], optional=optional)

    def settings(self, recipe: Recipe, model: AverageEffects) -> list[dict[str, Any]]:
        """Each combination of the values."""
        (numbers, labels), roles = inputs_of(recipe.design.terms), recipe.variables.roles
        known = [*dict.fromkeys([*numbers, *labels]), *filter(None, [roles.offset])]
        if unknown := [name for name in self.at if name not in known]:
            raise InputError(
                f"at= sets {quote_names(unknown)}, but the terms use only {quote_names(known)}."
            )
        fixed = {name for key in roles.absorb for name in key} if model.needs_level_noise else set()
        if clashing := [name for name in self.at if name in {*self.by, *fixed}]:
            raise InputError(f"{quote_names(clashing)} groups the rows, so give it in by= alone.")
        if taken := [
            name for name in (*self.at, *self.by) if name in ("term", "contrast", *_FIGURES)
        ]:
            raise InputError(
                f"The result has a column {quote_names(taken)} of its own. Rename yours."
            )
        lists = {
            name: np.ravel(np.array(values, dtype=object)).tolist()
            for name, values in self.at.items()
        }
        for name, values in lists.items():
            if not values or (name not in labels and not all(map(_is_number, values))):
                raise InputError(
                    f"at= needs one or more finite numbers for {name!r}, not {self.at[name]!r}."
                )
        if np.prod([float(len(values)) for values in lists.values()]) > _MAX_SETTINGS:
            raise InputError(f"at= gives more than {_MAX_SETTINGS:,} combinations of values.")
        return [dict(zip(lists, each, strict=True)) for each in product(*lists.values())]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) and bool(np.isfinite(value))


@dataclass(frozen=True)
class _Averaging:
    """It travels to Dask's workers."""

    model: AverageEffects
    recipe: Recipe
    variables: Sequence[Variable]
    settings: Sequence[Mapping[str, Any]]
    by: Sequence[str]

    def groups(self, cells: Cells) -> Iterator[tuple[Group, Array | slice]]:
        return (
            group_rows([cells.labels[name] for name in self.by])
            if self.by
            else iter([((), slice(None))])
        )

    def changes(self, cells: Cells) -> Iterator[Change]:
        values = Values(cells)
        return (variable.change(values) for variable in self.variables)

    def sums(self, cells: Cells, start: int) -> GroupSums:
        found = {}
        for group, rows in self.groups(cells):
            for k, setting in enumerate(self.settings):
                moved = with_values(cells.select(rows), setting)
                found[k, group] = self.model.sum_effects(
                    self.recipe.block(moved), self.changes(moved)
                )
        return found

    def sensitivities(self, cells: Cells, k: int, rows: Array | slice, n_effects: int) -> Array:
        moved = with_values(cells.select(rows), self.settings[k])
        found = np.zeros((n_effects, cells.n_rows))
        found[:, rows] = self.model.sensitivities(self.recipe.block(moved), self.changes(moved))
        return found


def _merged(left: GroupSums, right: GroupSums) -> GroupSums:
    return left | {
        key: left[key].merge(sums) if key in left else sums for key, sums in right.items()
    }


def table_effects(
    model: AverageEffects,
    recipe: Recipe,
    scan: Scan,
    level: float = 0.95,
    discrete: bool = True,
    margins: Margins | None = None,
) -> tuple[dict[str, Any], list[Caution]]:
    """A table's columns, with a row for each number and each level but the first; and warnings."""
    check_fraction("level", level)
    margins = margins or Margins()
    settings, terms = margins.settings(recipe, model), list(place_terms(recipe.design.terms))
    factors = list({factor.label: factor for factors, _ in terms for factor in factors}.values())
    kinds = scan.reduce(partial(Kinds.of, factors), Kinds.merge, "Finding the variables")
    variables = kinds.variables(terms, discrete)
    job = _Averaging(model, recipe, variables, settings, margins.by)
    longest = model.block_rows(held_width(recipe.design.terms))
    found = scan.reduce(job.sums, _merged, "Averaging", longest=longest)
    if not (found := {key: sums for key, sums in found.items() if sums.weight}):
        raise InputError("No row has both a weight and a prediction to average over.")
    names = [name for variable in variables for name in variable.names()]
    tables = {key: model.effect_columns(sums, names, level) for key, sums in found.items()}
    unknown, cautions = absorbed_variables(variables, terms, recipe, scan)
    if model.needs_level_noise:
        cells = gathered(scan)
        noise = LevelNoise(model.model, recipe.block(cells), recipe.variables.roles)
        members = dict(job.groups(cells))
        for (k, group), sums in found.items():
            rates = partial(job.sensitivities, cells, k, members[group], len(names))
            allowed = noise.allow_for(sums.gradients, rates)
            tables[k, group] = model.with_level_noise(tables[k, group], sums, allowed, level)
        cautions += noise.cautions
    columns = _stacked(tables, settings, margins.by)
    is_unknown = np.isin(columns["term"], [name for each in unknown for name, _ in each.names()])
    return columns | {
        name: np.where(is_unknown, np.nan, columns[name]) for name in _FIGURES
    }, cautions


def _stacked(
    tables: Mapping[tuple[int, Group], Mapping[str, Any]],
    settings: Sequence[Mapping[str, Any]],
    by: Sequence[str],
) -> dict[str, Any]:
    """Each effect's rows together, in the order of the groups and then of the settings."""
    levels = [_typed({group[j] for _, group in tables}) for j in range(len(by))]
    groups = {
        group: [own[name] for own, name in zip(levels, group, strict=True)] for _, group in tables
    }
    keys = sorted(tables, key=lambda key: (groups[key[1]], key[0]))
    first = tables[keys[0]]
    places = [{**dict(zip(by, groups[group], strict=True)), **settings[k]} for k, group in keys]
    return {
        **{
            name: [cell for cell in first[name] for _ in keys]
            for name in first
            if name not in _FIGURES
        },
        **{name: [place[name] for place in places] * len(first["term"]) for name in places[0]},
        **{name: np.array([tables[key][name] for key in keys]).T.ravel() for name in _FIGURES},
    }


def _typed(names: set[str]) -> dict[str, Any]:
    """Labels as numbers, if they all spell different ones."""
    for kind in (int, float):
        with suppress(ValueError):
            if len(set((values := {name: kind(name) for name in names}).values())) == len(names):
                return values
    return {name: name for name in names}
