"""``event=``: which of a table's two classes a method models."""

from dataclasses import replace
from typing import Any

import numpy as np

from oblong.core.method import Method
from oblong.core.rows.classes import event_last
from oblong.tables.dataset import Dataset, Scanner, open_dataset
from oblong.tables.formula.draft import Draft
from oblong.tables.read.source import Source

_TRUTH = {"true": "1", "false": "0"}


def open_with_event(
    source: Source, draft: Draft, method: Method[Any], scanner: Scanner, *, keep_gaps: bool
) -> Dataset:
    """The method's rows. If it names an event, even numbers are classes, and that is the last."""
    event, response = method.options().get("event"), draft.response
    if event is None or response is None:
        return open_dataset(source, draft, method, scanner, keep_gaps=keep_gaps)
    draft = replace(draft, response=replace(response, levels=()))
    dataset = open_dataset(source, draft, method, scanner, keep_gaps=keep_gaps)
    settled = dataset.design.response
    assert settled is not None
    levels = np.array(settled.levels, dtype=object)
    classes = levels = levels[event_last(levels, event)]
    if response.levels is None:
        classes = np.array([_TRUTH.get(level.lower(), level) for level in levels], dtype=np.float64)
    recipe = replace(
        dataset.recipe,
        design=replace(dataset.design, response=replace(settled, levels=tuple(levels))),
        variables=replace(dataset.variables, classes=classes),
    )
    return Dataset(recipe, dataset.scan, dataset.found)
