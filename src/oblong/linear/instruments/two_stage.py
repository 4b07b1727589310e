"""Two-stage least squares, from one factor of [1, X, Z, y].

With X̂ the projection of X on the exogenous columns and the instruments, b = (X̂'WX̂)⁻¹ X̂'Wy. Row
i's score is w (y - x'b) x̂: the residual is that of X itself (Wooldridge, Econometric Analysis of
Cross Section and Panel Data, chapter 5).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import join_columns
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables
from oblong.linear.factor import JointFactor, fitted
from oblong.linear.instruments.checks import FirstStage, check_instruments, whitened_by
from oblong.linear.records import LinearFit
from oblong.linear.scores import Combinations, Scores
from oblong.linear.solution import Solution, precedence


def with_instruments(rows: Rows) -> Rows:
    """The rows with any instruments as further columns of X."""
    variables = rows.variables
    _check_count(variables.instrumented, variables.instruments)
    if not variables.instruments:
        return rows
    labels = [*variables.labels, *variables.instruments]
    return rows.map(_joined, replace(variables, labels=labels))


def _joined(block: Block) -> Block:
    assert block.instruments is not None
    return replace(block, X=join_columns(block.X, block.instruments), instruments=None)


@dataclass(frozen=True)
class TwoStage:
    """``factor`` has the instruments, with its own scores in ``base``, and ``structural`` has not.

    ``residual`` is the combination y - X b, and ``scores`` are those of the second stage.
    """

    factor: JointFactor
    structural: JointFactor
    first_stages: list[FirstStage]
    residual: Array
    base: Scores
    scores: Scores

    @classmethod
    def of(cls, factor: JointFactor, variables: Variables, cov_type: str) -> "TwoStage":
        own = [*range(len(variables.labels)), -1]
        structural = factor.select(own, variables)
        ordinary, first_stages = _first_stages(factor, structural, variables)
        kept, design = np.append(ordinary.kept[1:], True), factor.columns(own)
        second = design * kept
        for stage in first_stages:
            second[:, stage.column] = fitted(stage.design, stage.solution)
        solution = factor.regress(second, factor.shift[own] * kept)
        if len(lost := np.flatnonzero(ordinary.kept[1:] & ~solution.kept[1:])):
            raise InputError(
                f"The instruments do not identify "
                f"{quote_names([variables.labels[j] for j in lost])}: what they predict of it is "
                "a combination of the other columns. Add an instrument that moves it alone."
            )
        residual = design[:, -1] - fitted(design, solution)
        second[:, -1] = fitted(second, solution) + residual  # So that its residuals are those of X.
        solution = replace(
            solution,
            residual_norm=factor.norm(residual),
            total_norm=ordinary.total_norm,
            relations=ordinary.relations,
            constant=ordinary.constant,
        )
        base = factor.scores(solution, cov_type)
        scores = factor.design_scores(second, solution, base, variables.labels)
        whitened = [
            whitened_by(first_stages[0].design, first_stages[0].solution),
            whitened_by(design, solution),
        ]
        own_columns = np.column_stack([*whitened, residual])
        products = factor.products(own_columns, own_columns)
        scores = replace(
            scores, instrumented=Combinations(base.rows, factor.shift, own_columns, products)
        )
        return cls(factor, structural, first_stages, residual, base, scores)

    @property
    def cautions(self) -> list[Caution]:
        given, used = self.structural.source.variables.instruments, self.first_stages[0].instruments
        unused = [name for name in given if name not in used]
        message = (
            f"Dropped the instrument {quote_names(unused)}: constant, or explained by other "
            "columns or absorbed effects."
        )
        return [Caution("data", message)] if unused else []

    def checked(self, fit: LinearFit) -> LinearFit:
        return check_instruments(fit, self.factor, self.base, self.first_stages, self.residual)


def _first_stages(
    factor: JointFactor, structural: JointFactor, variables: Variables
) -> tuple[Solution, list[FirstStage]]:
    """The ordinary fit, which decides what X keeps, and the first stage of each kept column."""
    n_columns, order = len(variables.labels), precedence(variables)
    n_exogenous = n_columns - len(variables.instrumented)
    # Of collinear columns, the instrumented ones go first.
    ordinary = structural.solve(order[np.argsort(order >= n_exogenous, kind="stable")])
    kept = np.flatnonzero(ordinary.kept[1:])
    exogenous, endogenous = kept[kept < n_exogenous].tolist(), kept[kept >= n_exogenous].tolist()
    if not endogenous:
        raise InputError(
            f"The instrumented {quote_names(variables.instrumented)} is constant, or explained by "
            "the other columns or absorbed effects, so its slope cannot be estimated."
        )
    candidates = n_columns + np.arange(len(variables.instruments))
    is_used = factor.solve(among=[*exogenous, *candidates]).kept[1 + len(exogenous) :]
    used = candidates[is_used].tolist()
    names = tuple(variables.instruments[j - n_columns] for j in used)
    _check_count(
        [variables.labels[j] for j in endogenous],
        names,
        " The others are constant, or explained by other columns or absorbed effects.",
    )
    stages = []
    for column in endogenous:
        design = factor.columns(own := [*exogenous, *used, column])
        stages.append(FirstStage(column, names, design, factor.regress(design, factor.shift[own])))
    return ordinary, stages


def _check_count(instrumented: Sequence[str], instruments: Sequence[str], why: str = "") -> None:
    if len(instruments) < len(instrumented):
        named = f" ({quote_names(instruments)})" if instruments else ""
        raise InputError(
            f"There are too few instruments: {len(instruments):,}{named} for "
            f"{len(instrumented):,} instrumented ({quote_names(instrumented)}). Each instrumented "
            f"column needs one of its own.{why}"
        )
