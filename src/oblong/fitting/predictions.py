"""A model's results for a source, streamed to a table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.options import check_fraction
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.label_text import has_zero_decimals
from oblong.fitting.model import TableModel
from oblong.tables.formula.records import Design
from oblong.tables.read.source import Source
from oblong.tables.write.copying import Filler
from oblong.tables.write.rows import OutputRows, check_new_names, spread_rows
from oblong.tables.write.writer import Writer


def _as_table_model(model: Any, source: Source, keep: Sequence[str]) -> TableModel:
    """An estimator saved alone finds its columns by name or, if it has no names, by position."""
    if isinstance(model, TableModel):
        return model
    names = model.labels
    if not (model.variables_.named or all(map(source.has, names))):
        names = source.columns_except(keep)
        if len(names) != model.n_features_in_:
            raise InputError(
                f"The model was fitted to {model.n_features_in_:,} columns without names, but "
                f"{source.name} has {len(names):,} besides those in {option('keep')}."
            )
    return TableModel(model, Design(tuple(names)))


def block_results(
    model: TableModel, level: float | None
) -> tuple[Callable[[Block], dict[str, Array]], list[str]]:
    """What the model has to say about some rows, by column name, and the inputs that it needs."""
    estimator = model.estimator_
    outputs: list[tuple[list[str], str, tuple[Any, ...]]] = []
    if hasattr(estimator, "predict"):
        outputs.append(
            (["cluster" if hasattr(estimator, "n_clusters_") else "prediction"], "predict", ())
        )
    else:
        outputs.append((list(estimator.get_feature_names_out()), "transform", ()))
    if hasattr(estimator, "predict_proba"):
        names = [f"probability[{str(label).removesuffix('.0')}]" for label in estimator.classes_]
        outputs.append((names, "predict_proba", ()))
    if level is not None:
        check_fraction("level", level)
        outputs.append((["lower", "upper"], "predict_interval", (level,)))
    functions = [(names, model.on_blocks(method, *args)) for names, method, args in outputs]

    def results(block: Block) -> dict[str, Array]:
        return {
            name: column
            for names, function in functions
            for name, column in zip(names, function(block).reshape(-1, len(names)).T, strict=True)
        }

    return results, [given for _, method, _ in outputs for given in model.inputs_of(method)]


def write_predictions(
    model: Any, writer: Writer, keep: Sequence[str], level: float | None
) -> tuple[int, int]:
    """Write one row for each row of the writer's source. Count all rows, and those with results."""
    model = _as_table_model(model, writer.source, keep)
    (results, inputs), n_rows, n_predicted = block_results(model, level), 0, 0
    empty = {name: values[:0] for name, values in results(model.sample_block()).items()}
    levels = model.method.variables_.levels
    codes = [name for name in levels if has_zero_decimals(levels[name])]
    rows, filler = model.new_rows(writer.source, inputs), Filler(writer.labelled, codes)
    # An imputer's results go into the gaps of its columns, whose other cells are copied.
    read = {*rows.selection.numbers, *rows.selection.labels}
    filled = [name for name in empty if name in read and model.method.accepts.imputes]
    keep = [*(name for name in keep if name not in filled), *filled]
    check_new_names(empty.keys() - filled, keep)

    def frames() -> Iterator[OutputRows]:
        nonlocal n_rows, n_predicted
        for chunk in rows.apply(results, keep):
            found = {
                name: np.concatenate([block[name] for block in chunk.results or [empty]])
                for name in empty
            }
            n_rows += chunk.n_rows
            n_predicted += chunk.n_rows if chunk.kept is None else len(chunk.kept)
            copied = pl.DataFrame() if chunk.copied is None else chunk.copied
            if chunk.cells is not None:
                numbers = chunk.cells.numbers
                fills = {
                    column: found.pop(column).astype(float if column in numbers else object)
                    for column in filled
                }
                copied = filler.filled(
                    copied, chunk.cells, chunk.kept, fills, chunk.spelling, chunk.positions
                )
            added = [
                spread_rows(value, chunk.kept, chunk.n_rows, name) for name, value in found.items()
            ]
            yield OutputRows(copied, chunk.spelling, added)

    writer.write(frames())
    return n_rows, n_predicted
