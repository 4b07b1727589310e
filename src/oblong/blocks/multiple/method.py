"""The options and rules of multiple imputation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from oblong.core.errors import InputError
from oblong.core.method import Accepts, Method
from oblong.core.options import as_generator, check_choice, check_count, check_optional_count
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary

if TYPE_CHECKING:
    from oblong.blocks.multiple.analysis import Analysis
    from oblong.blocks.multiple.records import Imputations

_MOST_IMPUTATIONS = 2000  # At 100 their own noise is already under 1% of a variance.


@dataclass(kw_only=True, eq=False, repr=False)
class MultipleMethod(Method["Imputations"]):
    public_name = "MultipleImputer"

    n_imputations: int = 20
    method: Literal["auto", "chained", "factors"] = "auto"
    n_rounds: int | None = None
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts("numbers or classes", missing_x=True, missing_y=True, imputes=True)

    def check_options(self) -> None:
        check_count("n_imputations", self.n_imputations)
        if self.n_imputations > _MOST_IMPUTATIONS:
            raise InputError(
                f"At most {_MOST_IMPUTATIONS:,} tables can be imputed, not {self.n_imputations:,}."
            )
        check_choice("method", self.method, ("auto", "chained", "factors"))
        check_optional_count("n_rounds", self.n_rounds)

    def solve(self, rows: Rows) -> "Imputations":
        import numpy as np

        block = rows.gather()
        X = block.X.checked(allow_nan=True)
        table = np.column_stack([X, block.y]) if len(block.y) else X.copy(order="F")
        return self.impute_table(table, rows.variables)

    def impute_table(self, table: Array, variables: Variables, **changes: Any) -> "Imputations":
        """``table`` has the columns of X and then, if there is one more, the response."""
        from oblong.blocks.multiple.analysis import Analysis

        labels, levels = list(variables.labels), dict(variables.levels)
        if table.shape[1] == len(labels):
            return self.impute(table, labels, levels, Analysis(), **changes)
        labels.append(variables.response or "y")
        if variables.classes is not None:
            levels[labels[-1]] = tuple(map(str, variables.classes))
        return self.impute(table, labels, levels, Analysis(len(labels) - 1), **changes)

    def impute(
        self,
        table: Array,
        labels: Sequence[str],
        levels: Mapping[str, Sequence[str]],
        analysis: "Analysis",
        **changes: Any,
    ) -> "Imputations":
        from oblong.blocks.multiple.solver import impute

        options = self.options()
        options["seed"] = int(as_generator(options.pop("random_state")).integers(2**63))
        return impute(table, labels, levels, analysis, **options | changes)

    def describe(self) -> Summary:
        from oblong.blocks.multiple.summary import describe_imputations

        return describe_imputations(self.result_)
