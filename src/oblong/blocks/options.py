"""The options of this family's fits, checked and with every default settled."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from oblong.blocks.components import CRITERIA
from oblong.blocks.heads import HEADS
from oblong.core.options import check_choice, check_count, check_fraction, check_positive


@dataclass(frozen=True)
class FactorOptions:
    """How to fit the factors. ``n_factors`` is a count, "auto" or a criterion."""

    method: str
    n_factors: int | str
    max_iter: int
    tol: float
    random_state: int | None

    def check(self, methods: tuple[str, ...], rules: tuple[str, ...]) -> None:
        check_choice("method", self.method, methods)
        if isinstance(self.n_factors, str):
            check_choice("n_factors, if not a number,", self.n_factors, rules)
        else:
            check_count("n_factors", self.n_factors, 0)
        check_count("max_iter", self.max_iter)
        check_positive("tol", self.tol)


@dataclass(frozen=True)
class HeadOptions:
    """Which columns to keep, how to fill them and how to regress on them."""

    kind: str
    fill: str
    screen: float | str | None
    weighted_screen: bool
    n_folds: int
    unpenalized: tuple[int, ...] = ()
    n_classes: int = 0


def imputer_options(
    *, holdout: float | None, possible_values: bool | None, **others: Any
) -> tuple[FactorOptions, float | None]:
    """From the parameters of ``BlockImputer``."""
    options = FactorOptions(**others)
    options.check(("auto", "gaussian", "em", "complete-rows"), ("auto", *CRITERIA))
    check_choice("possible_values", possible_values, (None, True, False))
    if holdout is not None:
        check_fraction("holdout", holdout)
    return options, holdout


def head_kind(head: str, method: str) -> str:
    return head if head != "auto" else "ridge" if method == "em" else "ols"


def regressor_options(
    *,
    head: str,
    fill: str,
    screen: Any,
    screen_score: str,
    n_folds: int,
    unpenalized: Any,
    event: Any = None,
    **others: Any,
) -> tuple[FactorOptions, HeadOptions]:
    """From the parameters of ``ImputedFactorRegressor``. Only data can settle ``unpenalized``."""
    options = FactorOptions(**others)
    options.check(("em", "complete-rows"), ("auto", *CRITERIA, "cv"))
    check_choice("head", head, ("auto", *HEADS))
    check_choice("fill", fill, ("auto", "factor", "neighbours", "gaussian"))
    check_choice("screen_score", screen_score, ("auto", "weighted", "correlation"))
    check_count("n_folds", n_folds, 2)
    if isinstance(screen, Integral):
        check_count("screen", screen)
    elif isinstance(screen, Real):
        check_fraction("screen, as a share of the columns,", screen)
    else:
        check_choice("screen, if not a number,", screen, (None, "auto", "cv"))
    is_em, kind = options.method == "em", head_kind(head, options.method)
    if fill == "auto" and not (is_em and kind == "ridge"):
        fill = "factor"
    weighted = is_em if screen_score == "auto" else screen_score == "weighted"
    return options, HeadOptions(kind, fill, screen, weighted, n_folds)
