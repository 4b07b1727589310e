"""Columns outside a formula that inform its imputations."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from oblong.blocks.method import ImputerMethod
from oblong.core.errors import Caution, InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.tables.dataset import Dataset, draft_request, open_dataset
from oblong.tables.formula.draft import Request
from oblong.tables.formula.records import Factor

# Beyond this many columns, or under this many rows for each, their factors stand in for them.
_MOST_COLUMNS, _ROWS_PER_COLUMN = 30, 10


@dataclass(frozen=True)
class Auxiliary:
    """A category's column holds positions among its ``levels``.

    ``names`` are the table's own columns, for which factors may stand, and include ``categories``.
    """

    columns: Sequence[Array] = ()
    labels: Sequence[str] = ()
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    cautions: Sequence[Caution] = ()
    names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()


def read_auxiliary(dataset: Dataset, request: Request, where: Factor | None) -> Auxiliary:
    """The request's auxiliary columns that the fit does not use. "." is all the others."""
    if not request.auxiliary:
        return Auxiliary()
    source, selection = dataset.scan.source, dataset.scan.selection
    used = [*selection.numbers, *selection.labels]
    named = None if list(request.auxiliary) == ["."] else request.auxiliary
    own = Request(
        x=named,
        drop=[*used, *(() if named else request.drop)],
        categories=request.categories,
    )
    if not (draft := draft_request(source, own)).terms:
        raise InputError(
            f"{option('auxiliary').removesuffix('=')} adds no column to the fit's own."
        )
    imputer = ImputerMethod(method="em", tol=0.01)
    rows = open_dataset(source, replace(draft, where=where), imputer)
    X, levels = rows.gather().X.to_numpy(), rows.variables.levels
    most = min(_MOST_COLUMNS, len(X) // _ROWS_PER_COLUMN)
    if sum(len(levels.get(label, ())[1:]) or 1 for label in rows.labels) <= most:
        return Auxiliary(
            list(X.T), rows.labels, levels, rows.found, tuple(rows.labels), tuple(levels)
        )

    from oblong.blocks.filling import row_scores
    from oblong.blocks.possible import with_dummies

    fit = imputer.fit_rows(rows).result_
    assert fit.possible is not None
    scores = row_scores(fit.filler, with_dummies(X, fit.possible.n_levels))[:, :most]
    note = Caution(
        "note", f"{scores.shape[1]} factor(s) stood in for the {X.shape[1]:,} auxiliary columns."
    )
    labels = [f"auxiliary factor {k + 1}" for k in range(scores.shape[1])]
    return Auxiliary(
        list(scores.T), labels, {}, [*rows.found, note], tuple(rows.labels), tuple(levels)
    )
