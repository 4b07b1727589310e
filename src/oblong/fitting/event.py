"""``event=``: which of a table's two classes a method models."""

from dataclasses import replace
from typing import Any

import numpy as np

from oblong.core.method import Method
from oblong.core.rows.classes import event_last, level_name
from oblong.tables.dataset import Dataset, Scanner, open_dataset
from oblong.tables.formula.draft import Draft
from oblong.tables.read.identifiers import find_labelled
from oblong.tables.read.source import Source

_TRUTH = {"true": "1", "false": "0"}


def open_with_event(
    source: Source, draft: Draft, method: Method[Any], scanner: Scanner, *, keep_gaps: bool
) -> Dataset:
    """The method's rows. If it names an event, even numbers are classes, and that is the last.

    Stata's and SPSS's value labels name the classes if the event is one of them, and in a binomial
    fit that names no event.
    """
    event, response = method.options().get("event"), draft.response
    labels = _value_labels(source, draft, method, event)
    if response is None or (event is None and not labels):
        return open_dataset(source, draft, method, scanner, keep_gaps=keep_gaps)
    draft = replace(draft, response=replace(response, levels=()))
    dataset = open_dataset(source, draft, method, scanner, keep_gaps=keep_gaps)
    settled = dataset.design.response
    assert settled is not None
    levels = np.array(settled.levels, dtype=object)
    classes = np.array([labels.get(level, level) for level in levels], dtype=object)
    order = event_last(classes, event)
    classes, levels = classes[order], levels[order]
    if response.levels is None and not labels:
        classes = np.array([_TRUTH.get(level.lower(), level) for level in levels], dtype=np.float64)
    recipe = replace(
        dataset.recipe,
        design=replace(dataset.design, response=replace(settled, levels=tuple(levels))),
        variables=replace(dataset.variables, classes=classes),
    )
    return Dataset(recipe, dataset.scan, dataset.found)


def _value_labels(source: Source, draft: Draft, method: Method[Any], event: Any) -> dict[str, str]:
    """Each code's label, if those are to name the response's classes."""
    name = draft.response.label if draft.response else ""
    if not (labels := source.annotations.value_labels.get(name)):
        return {}
    if event is None:
        bounds = method.accepts.response_range
        applies = bounds is not None and bounds.high == 1 and name in find_labelled(source)
    else:
        applies = event in labels.values() and len(set(labels.values())) == len(labels)
    return {level_name(code): label for code, label in labels.items()} if applies else {}
