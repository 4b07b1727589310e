"""A method whose result holds a linear predictor with errors."""

from typing import TYPE_CHECKING

from oblong.core.method import Method, Result
from oblong.linear.mean import MeanModel
from oblong.linear.records import LinearFit

if TYPE_CHECKING:
    from oblong.linear.marginal import AverageEffects


class LinearMethod(Method[Result]):
    row_methods = Method.row_methods | {
        "predict": ("offset", "absorb"),
        "residuals": ("y", "offset", "absorb"),
        "score": ("y", "weights", "absorb"),
        "marginal_effects": ("weights", "frequencies", "offset", "absorb"),
    }

    @property
    def mean_model(self) -> MeanModel:
        raise NotImplementedError

    @property
    def linear_fit(self) -> LinearFit:
        return self.mean_model.fit

    @property
    def average_effects(self) -> "AverageEffects":
        from oblong.linear.marginal import AverageEffects  # It loads SciPy's sparse arrays.

        return AverageEffects(self.mean_model)
