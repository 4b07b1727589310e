"""The options and rules of generalised linear models."""

from dataclasses import dataclass

from oblong.core.errors import InputError
from oblong.core.method import Accepts
from oblong.core.option_names import option
from oblong.core.options import check_choice, check_optional_count
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary
from oblong.core.threads import blas_threads_for
from oblong.generalized.families import choose_family
from oblong.generalized.prediction import GeneralizedMean
from oblong.generalized.records import GeneralizedFit
from oblong.generalized.solver import fit_generalized
from oblong.generalized.summary import describe
from oblong.linear.covariance.choice import read_cov_type
from oblong.linear.method import LinearMethod


@dataclass(kw_only=True, eq=False, repr=False)
class GeneralizedMethod(LinearMethod[GeneralizedFit]):
    public_name = "GeneralizedLinearRegressor"
    row_methods = LinearMethod.row_methods | {
        "predict_proba": ("offset", "absorb"),
        "decision_function": ("offset", "absorb"),
        "predict_interval": ("offset",),
        "score": ("y", "weights", "frequencies", "offset", "absorb"),
    }
    finds_profiles = True  # Rubin's rules have no use for them, so pooling turns this off.

    family: str = "poisson"
    link: str | None = None
    fit_intercept: bool = True
    cov_type: str = "auto"
    lags: int | None = None
    event: str | float | None = None
    bias_reduction: bool | str = "auto"

    @property
    def accepts(self) -> Accepts:
        return Accepts(
            "numbers or classes",
            streams=True,
            pooling=True,
            repeats=True,
            roles=("weights", "frequencies", "offset", "clusters", "time", "absorb"),
            response_range=choose_family(self.family, self.link).range,
        )

    @property
    def title(self) -> str:
        return "A generalised linear model"

    def check_options(self) -> None:
        family = choose_family(self.family, self.link)
        check_choice("bias_reduction", self.bias_reduction, ("auto", True, False))
        is_asked = self.bias_reduction not in ("auto", False)
        if is_asked and family.name not in ("binomial", "poisson"):
            raise InputError(
                f"The {family.name} family takes no {option('bias_reduction', 'true')}."
            )
        if self.event is not None and family.name != "binomial":
            raise InputError(f"The {family.name} family takes no {option('event')}.")
        read_cov_type(self.cov_type)
        check_optional_count("lags", self.lags, 0)

    def solve(self, rows: Rows) -> GeneralizedFit:
        with blas_threads_for(len(rows.labels)):
            return fit_generalized(
                rows,
                choose_family(self.family, self.link),
                fit_intercept=self.fit_intercept,
                cov_type=read_cov_type(self.cov_type),
                lags=self.lags,
                bias_reduction=self.bias_reduction,
                profiles=self.finds_profiles,
            )

    @property
    def mean_model(self) -> GeneralizedMean:
        return GeneralizedMean.of(self.result_)

    def describe(self) -> Summary:
        return describe(self.result_, self.variables_)
