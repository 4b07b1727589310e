"""Telling identifiers and labelled codes from columns that measure something."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from oblong.core.records import Array
from oblong.core.rows.labels import Labels, too_many_levels
from oblong.tables.read.source import Source
from oblong.tables.read.spelling import stack

# In fewer rows, a measurement could count up by chance.
_FEW_ROWS = 10
# Whole numbers from here on have more digits than a float, or a spreadsheet, keeps.
_LONG = 1e15
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAMES = re.compile(
    r"([phu]|hh|uu|case|user|person|subject|patient|firm|geo)id|identifier|idcode"
    r"|zip(code)?|postcode|fips|ssn|seqn|phone|rownames?"
)
PADDED, LONG = "has leading zeros", "has 16 digits or more"


def find_identifiers(
    source: Source, names: Sequence[str], most_levels: int | None = None
) -> dict[str, str]:
    """The identifiers among some columns, each with the sign that shows it, by the first chunk.

    Dates and times count, and so do text and labelled codes with more than ``most_levels`` values.
    """
    header = source.headers[0]
    if header.matrix:  # ID1 is a gene.
        names = [name for name in names if header.position(name) not in header.matrix]
    if not names:
        return {}
    others = {*source.tables[0].other_types(header.positions(names))}
    others |= source.annotations.formats.keys() & names
    is_number = source.kinds(name for name in names if name not in others)
    if most_levels is not None:
        is_number |= {name: False for name in find_labelled(source) if name in is_number}
    groups = [
        [name for name, value in is_number.items() if value == kind] for kind in (True, False)
    ]
    found: dict[str, str | None] = {}
    for chunk, (numbers, texts) in source.chunks(*groups):
        cells = chunk.read(numbers, texts)
        found = {
            name: _sign_in_text(name, label, most_levels)
            for name, label in cells.labels.items()
            if not (chunk.spelling.is_text and _are_broken_numbers(label))
        }
        whole = {name: k for name, k in numbers.items() if _is_whole(cells.numbers[name])}
        found |= {name: _sign_in_numbers(name, cells.numbers[name]) for name in whole}
        if whole and chunk.spelling.is_text:
            found |= dict.fromkeys(_padded(chunk.verbatim(whole)), PADDED)
        if cells.n_rows:
            break
    found |= dict.fromkeys(others, "holds dates, times or other values that are no numbers")
    return {name: sign for name in names if (sign := found.get(name))}


def find_labelled(source: Source) -> dict[str, Mapping[Any, str]]:
    """The columns in which every value has a label of its own, as Stata and SPSS give them."""
    found = {
        name: labels
        for name, labels in source.annotations.value_labels.items()
        if len(set(labels.values())) == len(labels)
    }
    for chunk, (columns,) in source.chunks(list(found)) if found else ():
        for column in chunk.verbatim(columns):
            if (
                column.name in found
                and not set(column.drop_nulls().unique()) - {""} <= found[column.name].keys()
            ):
                del found[column.name]
    return found


def _is_whole(values: Array) -> bool:
    first = values[:_FEW_ROWS]  # Most columns are ruled out by these.
    return not ((first % 1 > 0).any() or (values % 1 > 0).any() or np.isnan(values).all())


def _are_broken_numbers(labels: Labels) -> bool:
    """Such a column is left in, to get the error that points at its first stray cell."""
    is_fraction = labels.names.str.contains(r"^\D?\d+[.,]\d+\D?$").to_numpy()
    return bool(len(is_fraction)) and is_fraction.mean() > 0.5


def _is_named_so(name: str, n_values: int) -> bool:
    """A name such as has_phone or pid may also be a measurement's, which has few values."""
    words = [word.lower() for word in _WORDS.findall(name)]
    if "id" in words[:1] + words[-1:]:
        return True
    last = words[-2:-1] if words[-1:] in (["code"], ["number"], ["no"]) else words[-1:]
    return n_values > _FEW_ROWS and any(map(_NAMES.fullmatch, last))


def _sign_in_text(name: str, labels: Labels, most_levels: int | None) -> str | None:
    codes = labels.codes[~labels.is_missing()]
    if too_many_levels(n_levels := len(np.unique(codes)), len(codes)):
        return "has a different value in most rows"
    if most_levels is not None and n_levels > most_levels:
        return f"has over {most_levels:,} levels"
    names = [name for name in labels.names.to_list() if name]
    if any(re.match(r"0\d", name) for name in names) and all(map(str.isdecimal, names)):
        return PADDED
    return "is named as one" if _is_named_so(name, len(names)) else None


def _sign_in_numbers(name: str, values: Array) -> str | None:
    present = values[~np.isnan(values)]
    low, high = present.min(), present.max()
    if low < 0:
        return None
    if high >= _LONG:
        return LONG
    n_values = len(np.unique(present))
    if _is_named_so(name, n_values if high < 1000 else _FEW_ROWS + 1):
        return "is named as one"
    in_one_run = len(present) >= _FEW_ROWS and high - low < len(values)
    return "numbers the rows" if in_one_run and n_values == len(present) else None


def _padded(frame: pl.DataFrame) -> list[str]:
    names = [name for name, dtype in frame.schema.items() if dtype == pl.String]
    if not names:
        return []
    is_padded = stack(frame[names]).str.contains(r"^\s*0\d+\s*$").fill_null(False).to_numpy()
    return [names[k] for k in np.flatnonzero(is_padded.reshape(len(names), -1).any(axis=1))]
