"""The options and rules of the multinomial logit."""

from dataclasses import dataclass
from typing import Any

from oblong.core.method import Accepts, Method
from oblong.core.options import check_choice
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary
from oblong.core.threads import one_blas_thread
from oblong.linear.covariance.choice import read_cov_type
from oblong.linear.likelihood_fit import COV_TYPES
from oblong.linear.mean import MeanModel
from oblong.linear.method import LinearMethod
from oblong.linear.records import LinearFit
from oblong.multinomial.marginal import ClassEffects
from oblong.multinomial.records import MultinomialFit
from oblong.multinomial.solver import fit_multinomial
from oblong.multinomial.summary import describe


@dataclass(kw_only=True, eq=False, repr=False)
class MultinomialMethod(LinearMethod[MultinomialFit]):
    public_name = "MultinomialClassifier"
    row_methods = Method.row_methods | {"marginal_effects": ("weights", "frequencies")}

    finds_profiles = True  # Pooling turns this off, since Rubin's rules use no profile limits.

    reference: Any = None
    fit_intercept: bool = True
    cov_type: str = "auto"
    bias_reduction: bool | str = "auto"

    @property
    def accepts(self) -> Accepts:
        roles = ("weights", "frequencies", "clusters")
        return Accepts("classes", streams=True, roles=roles, pooling=True)

    @property
    def title(self) -> str:
        return "A multinomial logit"

    def check_options(self) -> None:
        read_cov_type(self.cov_type, COV_TYPES)
        check_choice("bias_reduction", self.bias_reduction, ("auto", True, False))

    def solve(self, rows: Rows) -> MultinomialFit:
        with one_blas_thread():
            return fit_multinomial(rows, **self.options(), profiles=self.finds_profiles)

    @property
    def linear_fit(self) -> LinearFit:
        return self.result_.linear

    @property
    def average_effects(self) -> ClassEffects:
        return ClassEffects(MeanModel(self.linear_fit), self.result_)

    def describe(self) -> Summary:
        return describe(self.result_, self.variables_)
