"""The options and rules of the three ways to fit a tall linear model.

The exact fit loads no Numba on small tables, which keeps the command line quick to start.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.linalg.r_factor import check_width
from oblong.core.method import Accepts
from oblong.core.options import as_generator, check_choice, check_count, check_positive
from oblong.core.rows.passes import Rows
from oblong.core.summary import Summary
from oblong.core.threads import one_blas_thread
from oblong.linear.covariance.choice import ROBUST_TYPES, choose_covariance, read_cov_type
from oblong.linear.least_squares import fit_least_squares
from oblong.linear.mean import MeanModel
from oblong.linear.method import LinearMethod
from oblong.linear.records import LinearFit
from oblong.tall.rank import LostColumnsError
from oblong.tall.summary import describe
from oblong.tall.two_values import counting_values, two_values_note

SKETCHES = ("iboss", "iboss-independent", "uniform", "leverage", "srht", "vanilla")
_MIXING_SKETCHES = ("srht", "vanilla")
_EXACT_ROLES = ("weights", "frequencies", "clusters", "time")
_UNREFINED_COV_TYPES = ("auto", "classical", "hc0", "hc1", "means")
# Below this width, the exact Gram matrix costs less than the five or so passes of refinement.
_MIN_ITERATIVE_COLUMNS = 300
# BLAS's threads spin for tens of milliseconds after a call, which slows the next pass. Up to this
# width, the QR of the group means (10 p³ / 3 operations) takes less than that on one thread.
_FEW_COLUMNS = 500


class TallMethod(LinearMethod[LinearFit]):
    row_methods = LinearMethod.row_methods | {"predict_interval": ("weights",)}

    @property
    def mean_model(self) -> MeanModel:
        return MeanModel(self.result_)

    def describe(self) -> Summary:
        return describe(self.result_, self.variables_)


@dataclass(kw_only=True, eq=False, repr=False)
class ExactMethod(TallMethod):
    public_name = "LeastSquares"

    fit_intercept: bool = True
    cov_type: str = "auto"
    lags: int | None = None

    @property
    def accepts(self) -> Accepts:
        return Accepts(
            streams=True,
            roles=(*_EXACT_ROLES, "absorb"),
            instruments=True,
            pooling=True,
            repeats=True,
        )

    def check_options(self) -> None:
        read_cov_type(self.cov_type)

    def solve(self, rows: Rows) -> LinearFit:
        watched = counting_values(rows)
        fit = fit_least_squares(
            watched,
            fit_intercept=self.fit_intercept,
            cov_type=read_cov_type(self.cov_type),
            lags=self.lags,
        )
        return replace(fit, cautions=(*fit.cautions, *two_values_note(watched.found)))


@dataclass(kw_only=True, eq=False, repr=False)
class DataAveragingMethod(TallMethod):
    public_name = "DataAveragingRegressor"

    refine: bool = True
    cov_type: str = "auto"
    lags: int | None = None
    solver: str = "auto"
    tol: float = 0.05
    pilot_size: int | str | None = None
    sparse_first: bool = True
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(streams=True, roles=_EXACT_ROLES if self.refine else ())

    @property
    def title(self) -> str:
        return "Data averaging" if self.refine else "Unrefined averaging"

    def check_options(self) -> None:
        check_choice("refine", self.refine, (True, False))
        check_choice("solver", self.solver, ("auto", "iterative", "exact"))
        check_positive("tol", self.tol)
        if self.refine:
            read_cov_type(self.cov_type)
        else:
            read_cov_type(self.cov_type, _UNREFINED_COV_TYPES, "cov_type for unrefined averaging")
            check_choice("lags for unrefined averaging", self.lags, (None,))

    def solve(self, rows: Rows) -> LinearFit:
        if self.pilot_size is not None and self.pilot_size != "all":
            check_count("pilot_size (unless it is 'all')", self.pilot_size, 2 * len(rows.labels))
        return self._solve_refined(rows) if self.refine else self._solve_unrefined(rows)

    def _solve_refined(self, rows: Rows) -> LinearFit:
        check_width(len(rows.labels))
        roles, rng = rows.variables.roles, as_generator(self.random_state)
        cov_type = choose_covariance(self.cov_type, roles, self.lags).name
        # A pass over files costs more than the Gram matrix, and robust errors need one anyway.
        may_pay = rows.in_memory and len(rows.labels) >= _MIN_ITERATIVE_COLUMNS
        forced = self.solver == "iterative"
        may_iterate = forced or (self.solver == "auto" and may_pay)
        if may_iterate and cov_type in ("auto", "classical") and not roles.given:
            from oblong.tall.refinement import has_ample_rows, refine

            n_rows = rows.count()
            iterate = forced or has_ample_rows(n_rows, len(rows.labels))
            check = cov_type == "auto"
            if iterate and (fit := refine(rows, n_rows, tol=self.tol, check_noise=check, rng=rng)):
                return fit
        fit = fit_least_squares(rows, fit_intercept=True, cov_type=cov_type, lags=self.lags)
        return replace(fit, r_factor=None)

    def _solve_unrefined(self, rows: Rows) -> LinearFit:
        from oblong.tall.averaging import average_groups

        cov_type = read_cov_type(self.cov_type, _UNREFINED_COV_TYPES)
        n_rows = _count_rows(rows, self.title)
        try:
            with one_blas_thread() if len(rows.labels) <= _FEW_COLUMNS else nullcontext():
                return average_groups(
                    rows,
                    n_rows,
                    cov_type=cov_type,
                    pilot_size=n_rows if isinstance(self.pilot_size, str) else self.pilot_size,
                    sparse_first=self.sparse_first,
                    rng=as_generator(self.random_state),
                )
        except LostColumnsError as lost:
            return _fit_exact_instead(rows, "classical" if cov_type == "means" else cov_type, lost)


@dataclass(kw_only=True, eq=False, repr=False)
class SketchMethod(TallMethod):
    public_name = "SketchedRegressor"

    sketch: str = "iboss"
    sketch_size: int | None = None
    cov_type: str = "auto"
    random_state: int | None = 0

    @property
    def accepts(self) -> Accepts:
        return Accepts(streams=True)

    @property
    def title(self) -> str:
        return "A sketch"

    def check_options(self) -> None:
        check_choice("sketch", self.sketch, SKETCHES)
        types = ("auto", "classical", *(() if self.sketch in _MIXING_SKETCHES else ROBUST_TYPES))
        read_cov_type(self.cov_type, types, f"cov_type for the {self.sketch} sketch")

    def solve(self, rows: Rows) -> LinearFit:
        from oblong.tall.sketches import fit_on_sketch

        n_rows, rng = _count_rows(rows, self.title), as_generator(self.random_state)
        cov_type = read_cov_type(self.cov_type)
        try:
            return fit_on_sketch(rows, n_rows, self.sketch, self.sketch_size, cov_type, rng)
        except LostColumnsError as lost:
            return _fit_exact_instead(rows, cov_type, lost)


def _count_rows(rows: Rows, title: str) -> int:
    if not rows.labels:
        raise InputError(f"{title} needs at least one column. Use the exact fit.")
    check_width(len(rows.labels))
    return rows.count()


def _fit_exact_instead(rows: Rows, cov_type: str, lost: LostColumnsError) -> LinearFit:
    fit = fit_least_squares(rows, fit_intercept=True, cov_type=cov_type)
    names = quote_names(lost.args[0])
    message = f"The sketch says nothing about {names}, so this is the exact fit on all rows."
    return replace(fit, cautions=(*fit.cautions, Caution("data", message)), r_factor=None)
