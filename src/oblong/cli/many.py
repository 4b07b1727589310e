"""``oblong regress`` with several formulas, outcomes or subsamples, and its table for a paper."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Group, Parameter

from oblong.cli.options import ColumnOptions, Flag, Names
from oblong.cli.steps import as_request, split_names

if TYPE_CHECKING:
    from oblong.core.summary import Summary
    from oblong.fitting.route import TableFit
    from oblong.report.comparison import Comparison
    from oblong.tables.formula.draft import Request
    from oblong.tables.read.source import Source


@Parameter(name="*", group=Group("Columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Specifications(ColumnOptions):
    """Which columns to use, in one fit or several.

    Parameters
    ----------
    formula
        A formula in place of --y and --x, such as "log(wage) ~ education * region". Repeat it to
        set several fits side by side.
    by
        Fit the rows at each level of these columns, separated by commas.
    common_rows
        Hold all the fits to the rows that each of them can use.
    """

    formula: Names = ()  # type: ignore[assignment]
    by: Names = ()
    common_rows: Flag = False

    def requests(self, source: "Source", y: str | None, **roles: Any) -> dict[str, "Request"]:
        """By name. No outcome counts among every other column."""
        outcomes = [] if y is None else split_names(source, [y]) or [y]
        base = replace(as_request(source, self, y=y, **roles), formula=None)
        if self.formula:
            return {text: replace(base, formula=text) for text in self.formula}
        if len(outcomes) < 2:
            return {y or "": base}
        drop = base.drop if base.x is not None else [*base.drop, *outcomes]
        return {name: replace(base, y=name, drop=drop) for name in outcomes}


@Parameter(name="*", group=Group("A table for a paper", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to set the fits side by side.

    Parameters
    ----------
    table
        Write the table to this .tex, .docx, .html, .md or .csv file.
    stars
        Mark p-values below 0.1, 0.05 and 0.01.
    decimals
        A fixed number of decimals. The default is four significant digits.
    ratios
        Give odds, rate or hazard ratios with their intervals and p-values.
    caption
        The table's title.
    booktabs
        Rule a LaTeX table with that package.
    """

    table: Path | None = None
    stars: Flag = False
    decimals: int | None = None
    ratios: Flag = False
    caption: str | None = None
    booktabs: Flag = False

    def check(self, source: "Source", others: Sequence[Path | None]) -> None:
        """Before any time is spent on a fit."""
        from oblong.core.errors import InputError
        from oblong.core.options import check_optional_count

        check_optional_count("decimals", self.decimals, 0)
        if self.table is not None:
            from oblong.report.comparison import check_table_path

            check_table_path(self.table, source.paths)
            if self.table.resolve() in [path.resolve() for path in others if path]:
                raise InputError("--table must name a file of its own.")

    def made_of(self, columns: Any) -> "Comparison":
        """It is also written, if a file was named."""
        from oblong.report.comparison import compare

        table = compare(columns, **{name: x for name, x in vars(self).items() if name != "table"})
        if self.table is not None:
            table.save(self.table)
        return table


EVERY_COLUMN_ONCE, NO_TABLE = Specifications(), TableOptions()


def with_marginal_effects(fitted: "TableFit") -> tuple["Summary", dict[str, Any]]:
    """The summary with the effects over the fit's own rows, and their columns."""
    from oblong.core.summary import Table, as_records
    from oblong.fitting.marginal import average_effects_of, table_effects

    summary, dataset = fitted.model.summary(), fitted.dataset
    model = average_effects_of(fitted.model.method)
    columns, cautions = table_effects(model, dataset.recipe, dataset.scan)
    summary = replace(
        summary,
        tables=[*summary.tables, Table("Average marginal effects, with 95% intervals", columns)],
        cautions=[*summary.cautions, *cautions],
        extras={**summary.extras, "marginal_effects": as_records(columns)},
    )
    return summary, columns


def print_many(
    fits: Mapping[str, "TableFit"],
    failures: Mapping[str, str],
    table: TableOptions,
    *,
    is_named: bool,
    marginal_effects: bool,
    as_json: bool,
) -> None:
    """The table and each fit's warnings, or one JSON object."""
    from oblong.core.summary import format_value

    summaries, columns = {}, {}
    for name, fitted in fits.items():
        if marginal_effects:
            summaries[name], effects = with_marginal_effects(fitted)
            columns[name] = fitted.model.effects_frame(effects)
        else:
            summaries[name], columns[name] = fitted.model.summary(), fitted.model
    shown = table.made_of(columns if is_named else list(columns.values()))
    if as_json:
        content = {name: summary.to_dict() for name, summary in summaries.items()}
        print(json.dumps({"fits": content, "failures": failures}, indent=2))
        return
    heads = {name: name if is_named else f"({k})" for k, name in enumerate(fits, 1)}
    lines = [
        *(f"{head} {name}" for name, head in heads.items() if not is_named),
        *(f"Warning: no fit for {name!r}: {reason}" for name, reason in failures.items()),
        *(f"Warning: in {heads[n]}: {text}" for n, s in summaries.items() for text in s.warnings),
    ]
    print(shown, "\n".join(map(format_value, lines)), sep="\n\n" * bool(lines))
