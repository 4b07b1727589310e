"""Multiple imputation in words and tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oblong.blocks.multiple.records import Imputations, ImputedColumn, Pooling
from oblong.core.option_names import option
from oblong.core.summary import Summary, Table, as_records

_LEADING_ROWS = 15
_METHODS = {"chained": "chained equations", "factors": "draws from the factor model"}
_AT_RANDOM = (
    "The imputations assume that whether a cell is missing depends only on observed cells of the "
    "columns used, and not on its own value. No data can check that."
)


def _gap_columns(columns: Sequence[ImputedColumn], n_rows: int) -> dict[str, Any]:
    """The incomplete columns, those with the most gaps first."""
    ranked = sorted(columns, key=lambda column: -column.n_missing)
    counts = np.array([column.n_missing for column in ranked], dtype=np.int64)
    return {
        "column": [column.name for column in ranked],
        "missing": counts,
        "share_missing": counts / n_rows,
        "observed_mean": np.array([column.means[0] for column in ranked]),
        "imputed_mean": np.array([column.means[1] for column in ranked]),
    }


def _gap_tables(columns: dict[str, Any]) -> list[Table]:
    return [Table("Imputed columns", columns).head(_LEADING_ROWS)] * bool(columns["column"])


def describe_imputations(result: Imputations) -> Summary:
    missing, count = np.isnan(result.table), len(result.fills)
    columns = _gap_columns(result.columns, len(missing))
    return Summary(
        title="Multiple imputation",
        n_obs=len(missing),
        finding=f"{np.count_nonzero(~missing.any(axis=1)):,} of {len(missing):,} rows are "
        f"complete, and {missing.mean():.1%} of the cells are missing. Each gap was drawn "
        f"{count:,} times.",
        facts={
            "Imputations": count,
            "Method": _METHODS[result.method],
            "Rounds": result.n_rounds,
            "Columns with gaps": len(result.columns),
        },
        tables=_gap_tables(columns),
        estimates=columns,
        notes=[
            "Analyse each table and pool by Rubin's rules; never average the tables. "
            f"{option('gaps', 'impute')} does all that for a regression, and also respects its "
            "interactions and curves, which these tables do not know of.",
            _AT_RANDOM,
        ],
        cautions=result.cautions,
        extras={"method": result.method, "n_imputations": count, "imputed": as_records(columns)},
    )


def with_pooling(summary: Summary, pooling: Pooling) -> Summary:
    """A pooled fit's own summary, with what the gaps cost it."""
    shares, count = pooling.missing_information, pooling.n_imputations
    by_term = dict(zip(summary.estimates["term"], shares.round(3), strict=True))
    tables = [
        replace(
            table,
            columns={
                **table.columns,
                "missing_info": [by_term[term] for term in table.columns["term"]],
            },
        )
        if "std_error" in table.columns
        else table
        for table in summary.tables
    ]
    columns = _gap_columns(pooling.columns, summary.n_obs)
    worst = np.fmax.reduce(shares, initial=0.0)
    finding = (
        f"Pooled over {count:,} imputations of the {pooling.n_incomplete:,} rows with gaps, which "
        f"cost a coefficient up to {worst:.0%} of its information."
    )
    notes = [
        "missing_info is the share of a coefficient's information that the gaps took. The errors "
        "and degrees of freedom allow for it. Measures of fit are means over the imputed tables.",
        _AT_RANDOM,
    ]
    # A likelihood of imputed values compares with no other model's.
    facts = {name: fact for name, fact in summary.facts.items() if fact == fact}
    return replace(
        summary,
        title=f"{summary.title}, with gaps imputed",
        finding=f"{summary.finding} {finding}".lstrip(),
        facts={**facts, "Imputations": count},
        tables=[*tables, *_gap_tables(columns)],
        estimates={
            **summary.estimates,
            "df": summary.extras["degrees_of_freedom"],
            "missing_info": shares,
        },
        notes=[*summary.notes, *notes],
        extras={**summary.extras, "n_imputations": count, "imputed": as_records(columns)},
    )
