"""``oblong cluster``: how many groups there are, at a stated error level."""

from typing import Literal

from oblong.cli.options import (
    EVERY_COLUMN,
    PRINT_ONLY,
    ColumnOptions,
    Files,
    Out,
    Output,
    Seed,
)
from oblong.cli.steps import finish, fit_files, open_files, write_rows
from oblong.clusters.method import ClusterMethod


def cluster(
    files: Files,
    /,
    *,
    test: Literal["valley", "residual", "asymptotic"] = ClusterMethod.test,
    alpha: float = ClusterMethod.alpha,
    max_clusters: int | None = ClusterMethod.max_clusters,
    n_clusters: int | None = None,
    standardize: bool | None = None,
    center_rows: bool | None = None,
    block_size: int | None = None,
    variance: Literal["split", "difference"] = ClusterMethod.variance,
    seed: Seed = ClusterMethod.random_state,
    out: Out = None,
    columns: ColumnOptions = EVERY_COLUMN,
    output: Output = PRINT_ONLY,
) -> None:
    """Find how many groups there are, at a stated error level.

    With --out, the table is copied with each row's group added as the column "cluster".

    Parameters
    ----------
    test
        A lower bound on the number of separated groups, the repaired CluStErr test for normal
        noise, or Vogt and Schmid's published test.
    alpha
        The chance allowed of finding too many groups.
    max_clusters
        The largest number of groups to try. By default, as many as the valley test finds.
    n_clusters
        Label this many groups, whatever the test finds. The count is marked as untested.
    standardize
        Give every column mean 0 and variance 1 first, or keep the columns' units. By default the
        valley test tries several scales.
    center_rows
        Subtract each row's own mean. By default, only the asymptotic test does.
    block_size
        Rows in each block of the CluStErr statistic; 1 gives the maximum statistic. The default
        is 1 for the asymptotic test, and otherwise 25.
    variance
        How the asymptotic test estimates the noise. Differences suit only smooth curves.
    seed
        The seed of the folds and starting centres.
    """
    method = ClusterMethod(
        test=test,
        alpha=alpha,
        max_clusters=max_clusters,
        n_clusters=n_clusters,
        standardize=ClusterMethod.standardize if standardize is None else standardize,
        center_rows=center_rows,
        block_size=block_size,
        variance=variance,
        random_state=seed,
    )
    fitted = fit_files(method, open_files(files, columns, output, out), columns, output)
    if out is not None:
        write_rows(fitted.dataset, out, add={"cluster": method.result_.labels})
    finish(fitted.model, output)
