"""The options of a clustering fit, checked and with every default settled."""

from dataclasses import dataclass

from oblong.core.errors import InputError
from oblong.core.options import check_choice, check_count, check_fraction


@dataclass(frozen=True)
class ClusterOptions:
    """See ``ErrorControlledKMeans`` for what each means."""

    test: str
    alpha: float
    max_clusters: int
    standardize: bool
    center_rows: bool
    block_size: int
    variance: str
    random_state: int | None


def settle_options(
    *,
    test: str,
    alpha: float,
    max_clusters: int,
    standardize: bool,
    center_rows: bool | None,
    block_size: int | None,
    variance: str,
    random_state: int | None,
) -> ClusterOptions:
    check_choice("test", test, ["valley", "residual", "asymptotic"])
    check_fraction("alpha", alpha)
    check_count("max_clusters", max_clusters)
    check_choice("standardize", standardize, [False, True])
    check_choice("center_rows", center_rows, [None, False, True])
    check_choice("variance", variance, ["split", "difference"])
    published = test == "asymptotic"
    if variance != "split" and not published:
        raise InputError(f"The {variance} variance applies only to the asymptotic test.")
    if block_size is None:
        block_size = 1 if published else 25
    check_count("block_size", block_size)
    return ClusterOptions(
        test=test,
        alpha=float(alpha),
        max_clusters=int(max_clusters),
        standardize=bool(standardize),
        center_rows=published if center_rows is None else bool(center_rows),
        block_size=int(block_size),
        variance=variance,
        random_state=random_state,
    )
