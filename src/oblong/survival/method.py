"""The options and rules of Cox regression."""

from dataclasses import dataclass
from typing import NoReturn

from oblong.core.errors import InputError
from oblong.core.method import Accepts
from oblong.core.options import check_choice
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary
from oblong.core.threads import one_blas_thread
from oblong.linear.covariance.choice import read_cov_type
from oblong.linear.likelihood_fit import COV_TYPES
from oblong.linear.mean import MeanModel
from oblong.linear.method import LinearMethod
from oblong.survival.records import CoxFit
from oblong.survival.summary import describe


@dataclass(kw_only=True, eq=False, repr=False)
class CoxMethod(LinearMethod[CoxFit]):
    public_name = "CoxRegressor"
    row_methods = LinearMethod.row_methods | {
        "predict": ("offset",),
        "residuals": ("y", "offset", "strata"),
        "survival": ("offset", "strata"),
        "survival_interval": ("offset", "strata"),
        "score": ("y", "weights", "frequencies", "offset", "strata"),
    }

    finds_profiles = True  # Pooling turns this off, since Rubin's rules use no profile limits.

    cov_type: str = "auto"
    bias_reduction: bool | str = "auto"

    @property
    def accepts(self) -> Accepts:
        roles = ("weights", "frequencies", "offset", "clusters", "strata")
        return Accepts("survival", roles=roles, pooling=True)

    @property
    def title(self) -> str:
        return "Cox regression"

    @property
    def average_effects(self) -> NoReturn:
        raise InputError(
            "Cox regression models no mean, so it has no marginal effects. Read its hazard ratios, "
            "or compare the curves of survival() for two settings."
        )

    def check_options(self) -> None:
        read_cov_type(self.cov_type, COV_TYPES)
        check_choice("bias_reduction", self.bias_reduction, ("auto", True, False))

    def check_roles(self, given: list[str], has_instruments: bool = False) -> None:
        if "absorb" in given:
            raise InputError(
                "Cox regression absorbs nothing. For a baseline hazard in each group, add "
                "strata(group) to the terms."
            )
        super().check_roles(given, has_instruments)

    def solve(self, rows: Rows) -> CoxFit:
        from oblong.survival.solver import fit_cox  # It loads Numba.

        with one_blas_thread():
            return fit_cox(rows, **self.options(), profiles=self.finds_profiles)

    @property
    def mean_model(self) -> MeanModel:
        return MeanModel(self.result_.linear)

    def describe(self) -> Summary:
        return describe(self.result_, self.variables_)
