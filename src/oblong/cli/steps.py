"""The steps that commands share. Libraries load inside them, so that --help stays quick."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import oblong
from oblong.cli.options import ColumnOptions, Output, Reading

if TYPE_CHECKING:
    from oblong.core.records import Array
    from oblong.core.summary import Summary
    from oblong.fitting.model import TableModel
    from oblong.fitting.route import Choice, TableFit
    from oblong.tables.dataset import Dataset
    from oblong.tables.formula.draft import Request
    from oblong.tables.read.cells import ReadOptions
    from oblong.tables.read.source import Source


def as_read_options(reading: Reading) -> "ReadOptions":
    from oblong.tables.read.cells import ReadOptions

    return ReadOptions.of(**{entry.name: getattr(reading, entry.name) for entry in fields(Reading)})


def split_names(source: "Source", lists: Sequence[str]) -> list[str]:
    """Split lists at their commas, except at those inside a column's own name."""
    names = []
    for text in lists:
        pieces = text.split(",")
        while pieces:
            sizes = range(min(len(pieces), 8), 1, -1)
            size = next((n for n in sizes if source.has(",".join(pieces[:n]))), 1)
            names.append(",".join(pieces[:size]))
            del pieces[:size]
    return [name for name in names if name.strip()]


def open_files(
    files: Sequence[Path],
    reading: Reading,
    output: Output,
    out: Path | None = None,
    *,
    copies: bool = True,
) -> "Source":
    """Open the tables, and check the output paths before any time is spent on a fit.

    ``copies`` says that ``out`` will have the columns of the tables.
    """
    from oblong.core.errors import InputError
    from oblong.core.files import check_output
    from oblong.tables.read.source import open_source

    source = open_source(list(files), as_read_options(reading))
    targets = [path for path in (output.save, output.report, out) if path is not None]
    if output.save is not None:
        check_output(output.save, source.paths, "model")
    if output.report is not None:
        check_output(output.report, source.paths, "page")
    if len({path.resolve() for path in targets}) < len(targets):
        raise InputError("--save, --report and --out must name different files.")
    if out is not None:
        from oblong.tables.write.writer import Writer

        Writer(out, source).check_copy(source.columns_except([], unnamed=True) if copies else [])
    return source


def fit_files(
    method: "Choice",
    source: "Source",
    columns: ColumnOptions,
    output: Output,
    *,
    y: str | None = None,
    on_dask: bool = False,
    **roles: Any,
) -> "TableFit":
    """Fit a method. ``roles`` name columns: one for weights, and a tuple of lists for clusters."""
    from oblong.fitting.route import fit_table

    request = as_request(source, columns, y=y, **roles)
    return fit_table(
        method,
        source,
        request,
        on_dask=on_dask,
        to_save=output.save is not None,
        for_new_rows=bool(output.save or output.report),
    )


def as_request(
    source: "Source",
    columns: ColumnOptions,
    *,
    y: str | None = None,
    auxiliary: Sequence[str] = (),
    **roles: Any,
) -> "Request":
    from oblong.fitting.route import name_columns
    from oblong.tables.formula.draft import Request

    named = {
        role: split_names(source, named) if isinstance(named, tuple) else named
        for role, named in roles.items()
    }
    return Request(
        columns.formula,
        y,
        x=split_names(source, columns.x) if columns.x else None,
        drop=split_names(source, columns.drop),
        categories=split_names(source, columns.categories),
        roles=name_columns(**named),
        auxiliary=split_names(source, auxiliary),
        where=columns.where,
    )


def write_rows(
    dataset: "Dataset",
    out: Path,
    *,
    add: Mapping[str, "Array"] | None = None,
    fill: Mapping[str, "Array"] | None = None,
) -> None:
    """Copy the input to ``out``, with new columns or with the gaps of some columns filled."""
    from oblong.tables.write.copying import Changes, copy_rows

    copy_rows(out, dataset.scan, [Changes(add or {}, fill or {})])


def write_draws(dataset: "Dataset", out: Path, fills: Iterable[Mapping[str, "Array"]]) -> None:
    """Write the input once for each way to fill it, with a column that numbers the draws."""
    import numpy as np

    from oblong.tables.write.copying import Changes, copy_rows

    draws = (Changes({"draw": np.array(k)}, fill) for k, fill in enumerate(fills, start=1))
    copy_rows(out, dataset.scan, draws)


def finish(model: "TableModel", output: Output, summary: "Summary | None" = None) -> None:
    """Write the files that were asked for, then print the model's summary, or a fuller one."""
    summary = summary or model.summary()
    if output.save is not None:
        oblong.save(model, output.save)
    if output.report is not None:
        from oblong.report.page import write_page

        write_page(model, summary, output.report)
    print(json.dumps(summary.to_dict(), indent=2) if output.json else summary)
