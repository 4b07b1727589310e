"""What a fit with ``treatment=`` offers."""

from typing import TYPE_CHECKING, Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.estimator import Estimator
from oblong.core.inference import HypothesisTest
from oblong.core.records import Array
from oblong.core.rows.arguments import as_keys
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.linear.mean import MeanModel
from oblong.staggered.method import StaggeredMethod
from oblong.staggered.summary import cohort_columns, event_columns

if TYPE_CHECKING:
    import pandas as pd


class StaggeredTreatment(Estimator, StaggeredMethod):
    """The average effect of a treatment that starts at different dates, by imputation.

    `oblong.fit` makes one when it is given ``treatment`` and ``panel``. The effects of unit and
    period, and any covariates, are fitted to the untreated rows. A treated row's effect is its
    outcome less what they predict (Borusyak, Jaravel and Spiess, 2024). ``tidy()`` has the average
    of those, and then the covariates.

    Parameters
    ----------
    cov_type : {"auto", "cluster"}, default="auto"
        "cluster" gives the published errors. "auto" adjusts them for cohorts of few clusters.
    """

    def fit(self, X: Any, y: Any) -> Any:
        """Refused: the fit needs a table."""
        raise InputError(
            "A staggered treatment is fitted by oblong.fit, with treatment= and panel=."
        )

    def event_study(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each ``event_time``, with the columns of ``tidy()`` and a simultaneous band.

        Time 0 is the first treated period. Negative times are measured against all earlier ones.
        ``band_low`` and ``band_high`` hold for all rows at once, with the chance ``level``.
        """
        import pandas as pd

        return pd.DataFrame(event_columns(self.result_, level))

    def cohort_effects(self, level: float = 0.95) -> "pd.DataFrame":
        """The average effect in each ``cohort``: the units first treated in that period."""
        import pandas as pd

        return pd.DataFrame(cohort_columns(self.result_, level))

    @property
    def pre_trends_(self) -> HypothesisTest | None:
        """The test that the leads are zero; None if there are too few untreated rows."""
        return self.result_.pre_trends

    def effects(self) -> "pd.DataFrame":
        """The absorbed effects, as the untreated rows show them."""
        from oblong.linear.absorb.lookup import effects_frame

        return effects_frame(self.result_.untreated.absorbed)

    def predict(self, X: Any, *, absorb: Any = None) -> Array:
        """Each row's outcome without the treatment; NaN where no untreated row has its level."""
        values = self._new_array(X)
        matrix = Matrix(np.nan_to_num(values), len(values))
        block = Block(matrix, np.empty(0), absorb=as_keys(absorb, "absorb", len(values)))
        found = MeanModel(self.result_.untreated).predictor(block)
        return np.where(np.isnan(values).any(axis=1), np.nan, found)
