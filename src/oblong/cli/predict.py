"""``oblong predict``: a saved model applied to files of any length."""

from pathlib import Path

from oblong.cli.options import AS_WRITTEN, Files, Flag, Names, Reading
from oblong.cli.steps import as_read_options, split_names


def predict(
    model: Path,
    files: Files,
    /,
    *,
    out: Path,
    keep: Names = (),
    interval: Flag = False,
    level: float | None = None,
    reading: Reading = AS_WRITTEN,
) -> None:
    """Apply a saved model to new rows, and write one row for each.

    Parameters
    ----------
    model
        A file written by --save or oblong.save.
    out
        The table to write: .csv, .tsv, .parquet, .arrow, .dta or .sav.
    keep
        Columns to copy to the output, such as identifiers, separated by commas.
    interval
        Add the lower and upper limits of a 95% prediction interval.
    level
        Add an interval of this level instead, such as 0.9.
    """
    from oblong.core.summary import format_value
    from oblong.fitting.model import TableModel
    from oblong.fitting.predictions import write_predictions
    from oblong.store.archive import load
    from oblong.tables.read.source import brief, open_source
    from oblong.tables.write.writer import Writer

    loaded = load(model)
    open_table = loaded.open if isinstance(loaded, TableModel) else open_source
    source = open_table(files, as_read_options(reading))
    writer = Writer(out, source, [model])
    kept = list(dict.fromkeys(map(source.resolve, split_names(source, keep))))
    writer.check_copy(kept)
    level = 0.95 if interval and level is None else level
    n_rows, n_predicted = write_predictions(loaded, writer, kept, level)
    gaps = f" {n_rows - n_predicted:,} lack a needed value, and their results are empty."
    print(f"Wrote {n_rows:,} rows to {out}.{gaps if n_predicted < n_rows else ''}")
    for remark in brief(source.remarks):
        print("Note:" if remark.kind == "note" else "Warning:", format_value(remark.message))
