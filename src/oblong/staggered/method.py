"""The options and rules of the imputation estimator."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from oblong.core.errors import InputError
from oblong.core.method import Accepts, Method
from oblong.core.option_names import option
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary
from oblong.core.threads import one_blas_thread
from oblong.staggered.records import StaggeredFit
from oblong.staggered.summary import describe


@dataclass(kw_only=True, eq=False, repr=False)
class StaggeredMethod(Method[StaggeredFit]):
    public_name = "StaggeredTreatment"
    row_methods = Method.row_methods | {"predict": ("absorb",)}

    cov_type: str = "auto"

    @property
    def accepts(self) -> Accepts:
        roles = ("weights", "frequencies", "clusters", "absorb", "treatment")
        return Accepts(missing_x=True, missing_y=True, streams=True, roles=roles)

    @property
    def title(self) -> str:
        return "A staggered treatment"

    def check_options(self) -> None:
        if self.cov_type not in ("auto", "cluster"):
            raise InputError(
                f"{self.title} takes only clustered errors: {option('cov_type', 'auto')}, or "
                f"{option('cov_type', 'cluster')} for the published ones."
            )

    def solve(self, rows: Rows) -> StaggeredFit:
        from oblong.staggered.solver import fit_staggered  # It loads Numba.

        with one_blas_thread():
            return fit_staggered(rows, self.cov_type)

    def describe(self) -> Summary:
        return describe(self.result_, self.variables_)

    def as_estimator(self) -> Any:
        """It needs a table's roles, so it is not among the package's own names."""
        kind = getattr(import_module("oblong.staggered.estimator"), self.public_name)
        estimator = kind(**self.options())
        vars(estimator).update(vars(self))
        return estimator
