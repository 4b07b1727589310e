"""The options of ``C()``: a category's levels and contrasts. formulaic supplies the latter."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from numbers import Real
from typing import Any

from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from oblong.core.errors import InputError
from oblong.core.rows.label_text import as_whole, spell_values
from oblong.tables.formula.draft import Coding
from oblong.tables.formula.records import Factor


def read_coding(call: ast.Call, context: Mapping[str, Any]) -> Coding:
    """Evaluate the options of ``C(x, ...)``. Only their result is kept with the model."""
    options = ast.Call(ast.Name("_coding", ast.Load()), call.args[1:], call.keywords)
    coding = eval(ast.unparse(options), {**context, **TRANSFORMS, "_coding": Coding})
    if coding.levels is None:
        return coding
    return replace(coding, levels=list(dict.fromkeys(spell_values(list(coding.levels)))))


def apply_contrasts(factor: Factor, contrasts: Any) -> Factor:
    """Code a category's levels by formulaic's contrasts, or by a matrix with a row for each."""
    levels = list(factor.levels or ())
    try:
        contrasts = contrasts() if callable(contrasts) else contrasts
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
            if contrasts.contrasts.ndim != 2:
                raise ValueError("give contrasts such as Sum, Treatment('a') or a matrix.")
        if isinstance(contrasts, TreatmentContrasts):
            if isinstance(contrasts.base, str | Real | date):
                [base] = spell_values([contrasts.base])
                contrasts = TreatmentContrasts(base if base in levels else as_whole(base))
            kept = contrasts.get_coding_column_names(levels)
            reference = levels.index((set(levels) - set(kept)).pop())
            names = tuple(f"{factor.label}[T.{level}]" for level in kept)
            return replace(factor, names=names, reference=reference)
        matrix = contrasts.get_coding_matrix(levels)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot code {factor.label}: {error}") from error
    style = contrasts.get_factor_format(levels)
    names = tuple(style.format(name=factor.label, field=field) for field in matrix.columns)
    return replace(factor, names=names, contrasts=matrix.to_numpy(dtype=float))
