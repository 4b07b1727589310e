"""Another library's estimator, as a method."""

from typing import Any

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from oblong.core.errors import InputError
from oblong.core.method import Accepts, Method
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary


class ForeignMethod(Method[Any]):
    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def title(self) -> str:
        return type(self.estimator).__name__

    @property
    def accepts(self) -> Accepts:
        tags = get_tags(self.estimator)
        response: Any = {"classifier": "classes", "regressor": "numbers"}.get(
            tags.estimator_type, "numbers" if tags.target_tags.required else None
        )
        roles = ("weights",) if has_fit_parameter(self.estimator, "sample_weight") else ()
        return Accepts(response, missing_x=tags.input_tags.allow_nan, roles=roles)

    def options(self) -> dict[str, Any]:
        return self.estimator.get_params()

    def set_options(self, **options: Any) -> None:
        self.estimator.set_params(**options)

    def solve(self, rows: Rows) -> Any:
        block, classes = rows.gather(), rows.variables.classes
        y = block.y if classes is None else classes[block.y.astype(np.intp)]
        weighted = {} if block.weights is None else {"sample_weight": block.weights}
        return self.estimator.fit(block.X.to_numpy(), y if len(y) else None, **weighted)

    def describe(self) -> Summary:
        raise InputError(f"{self.title} has no summary. Its own attributes are on the model.")

    def as_estimator(self) -> Any:
        return self.estimator
