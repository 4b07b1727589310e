"""From a table with gaps to several completed ones."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from oblong.blocks.frames import count_levels
from oblong.blocks.multiple.analysis import Analysis
from oblong.blocks.multiple.chained import ChainedEquations
from oblong.blocks.multiple.columns import Column
from oblong.blocks.multiple.records import Imputations, ImputedColumn
from oblong.blocks.multiple.regression import is_thin
from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.option_names import option
from oblong.core.progress import progress
from oblong.core.records import Array
from oblong.core.threads import map_threads, one_blas_thread

# A round of chained equations costs about the cube of their width, for each incomplete column.
MOST_CHAINED_COLUMNS = 2000
_USUAL_WORK = 500**4  # That of 500 columns, all incomplete.
# Fewer columns than this cannot pin down factors.
_LEAST_FOR_FACTORS = 30
_BINS, _NAMED_VALUES, _KEPT_CHAINS = 24, 10, 20  # What a picture has room for.
# Smaller tables take less time than their threads would spend waiting for the interpreter.
_THREADED_CELLS = 50_000


@one_blas_thread()
def impute(
    table: Array,
    labels: Sequence[str],
    levels: Mapping[str, Sequence[str]],
    analysis: Analysis,
    *,
    method: str,
    n_imputations: int,
    n_rounds: int | None,
    seed: int,
    strict: bool = False,
) -> Imputations:
    """``strict`` makes an error of what would leave a later fit's intervals wrong."""
    is_category = count_levels(labels, levels) > 0
    table, missing = np.asfortranarray(table), np.isnan(table)
    found = (
        Column.of(table[:, j], is_category[j], analysis.scales.get(j)) for j in range(len(labels))
    )
    columns = {j: column for j, column in enumerate(found) if column is not None}
    incomplete = {j: column for j, column in columns.items() if len(column.gaps)}
    method = _choose_method(method, columns, incomplete)
    problems = _empty_columns(missing, labels)
    rng, rounds = np.random.default_rng(seed), 0
    # A column with one value is filled with that, and one with none is left as it is.
    edges = np.append(0, missing.sum(axis=0).cumsum())
    fills = np.tile(np.repeat(np.fmax.reduce(table), np.diff(edges)), (n_imputations, 1))
    if incomplete and method == "factors":
        from oblong.blocks.multiple.from_factors import FactorDraws

        source: FactorDraws | ChainedEquations = FactorDraws(columns, analysis.response, rng)
    elif incomplete:
        source = equations = ChainedEquations(columns, analysis, n_rounds)
        problems += _unsupported(equations, missing, labels)
    if strict and problems:
        raise InputError(problems[0])
    chains: dict[int, list[Array]] = {}
    if incomplete:
        most, rounds = None if table.size > _THREADED_CELLS else 1, source.rounds
        with progress("Imputing", n_imputations) as advance:
            draws = map_threads(source.draw, rng.spawn(n_imputations), most=most)
            for own, drawn in zip(fills, draws, strict=True):
                for j, values in drawn.values.items():
                    own[edges[j] : edges[j + 1]] = values
                for j, means in drawn.means.items():
                    chains.setdefault(j, []).append(means)
                advance(1)
    spreads = tuple(
        _spread(
            labels[j],
            levels.get(labels[j]),
            table[column.observed, j],
            fills[:, edges[j] : edges[j + 1]],
            np.array(chains[j][:_KEPT_CHAINS]) if chains else None,
        )
        for j, column in incomplete.items()
    )
    cautions = tuple(Caution("data", message) for message in problems)
    return Imputations(table, fills, method, rounds, seed, spreads, cautions)


def _choose_method(
    method: str, columns: Mapping[int, Column], incomplete: Mapping[int, Column]
) -> str:
    width = sum(column.support.coding.shape[1] for column in columns.values())
    if method == "auto" and incomplete and len(columns) >= _LEAST_FOR_FACTORS:
        usual_rows = np.median([len(column.observed) for column in incomplete.values()])
        if usual_rows < 2 * width or len(incomplete) * width**3 > _USUAL_WORK:
            return "factors"
    if method != "factors" and incomplete and width > MOST_CHAINED_COLUMNS:
        raise InputError(
            f"Chained equations take at most {MOST_CHAINED_COLUMNS:,} columns, counting each level "
            f"of a category, and this table has {width:,}. Leave some out with {option('drop')}."
        )
    return "factors" if method == "factors" else "chained"


def _empty_columns(missing: Array, labels: Sequence[str]) -> list[str]:
    empty = [labels[j] for j in np.flatnonzero(missing.all(axis=0)).tolist()]
    message = f"Nothing can be imputed in a column with no value: {quote_names(empty)}."
    return [message] if empty else []


def _unsupported(
    equations: ChainedEquations, missing: Array, labels: Sequence[str]
) -> Iterator[str]:
    """The ways in which the observed cells cannot tell what the gaps hold."""
    order, predictors = equations.order, equations.predictors
    for j in reversed(order):
        n_seen, size = len(equations.columns[j].observed), predictors.count_for(j)
        if is_thin(n_seen, size):
            yield (
                f"Column {labels[j]!r} has {n_seen:,} values, too few to learn its relation to "
                f"{size - 1:,} other columns and terms. Leave it, or some of those, out."
            )
            break
    seen = (~missing[:, order]).astype(np.float32)
    for first, second in np.argwhere(seen.T @ seen == 0)[:1]:
        yield (
            f"No row has both {labels[order[first]]!r} and {labels[order[second]]!r}, so the data "
            "cannot show how they are related. Leave one of them out."
        )


def _spread(
    name: str, levels: Sequence[str] | None, observed: Array, drawn: Array, chains: Array | None
) -> ImputedColumn:
    samples, distinct = (observed, drawn.ravel()), np.unique(observed)
    means = np.array([np.nan if levels is not None else sample.mean() for sample in samples])
    if levels is not None or len(distinct) <= _NAMED_VALUES:
        names = tuple(
            f"{number:g}" if levels is None else levels[int(number)] for number in distinct
        )
        edges, bins = np.empty(0), [distinct.searchsorted(sample) for sample in samples]
    else:
        names, edges = (), np.linspace(distinct[0], distinct[-1], _BINS + 1)
        if (distinct % 1 == 0).all():  # Each bin then holds the same number of possible values.
            n_values = distinct[-1] - distinct[0] + 1
            step = np.ceil(n_values / _BINS)
            edges = distinct[0] - 0.5 + step * np.arange(np.ceil(n_values / step) + 1)
        bins = [edges[1:-1].searchsorted(sample) for sample in samples]
    shares = [
        np.bincount(bin_of, minlength=len(names) or len(edges) - 1) / len(bin_of) for bin_of in bins
    ]
    return ImputedColumn(name, drawn.shape[1], names, edges, np.array(shares), means, chains)
