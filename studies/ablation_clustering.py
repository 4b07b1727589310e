"""What each mechanism of the valley test gains: the same tables with it switched off.

Run ``python -m studies.ablation_clustering``.
"""

from contextlib import ExitStack
from unittest import mock

import numpy as np
from sklearn.metrics import adjusted_rand_score

from oblong import ErrorControlledKMeans
from oblong.clusters.scales import STANDARDISED
from studies import cluster_designs as designs, cluster_tables as tables
from studies.runner import run


def no_spikes(values, counts):
    return values, counts, np.zeros(len(values)), np.full(len(values), np.nan)


def simulated(group, *starts):
    return [design for design in group if design[0].startswith(starts)]


# Each mechanism has the names to replace, and the designs that it is meant for.
SWITCHES = {
    "leaving out two columns": (
        {"omission.Omission.apply": lambda self, positions, *_: positions},
        simulated(designs.EXPRESSION, "log counts, 1,000", "non-detects with 3 factors, 1,000"),
    ),
    "rounding check": (
        {"trees.is_rounding": lambda *_: False},
        simulated(designs.RECORDING, "standardised one-hot", "the same, 5"),
    ),
    "digit preference": (
        {"ties.find_spikes": no_spikes},
        simulated(designs.RECORDING, "2,000 ages", "lognormal with 20% means, 1,000 × 1"),
    ),
    "copies": (
        {"separation.original_rows": lambda X, rng: np.arange(len(X))},
        simulated(designs.RECORDING, "200 × 2, each"),
    ),
    "arcs": (
        {"trees.is_arc": lambda *_: False},
        simulated(designs.CURVES, "thick", "semicircle and"),
    ),
    "curves": ({"valley.runs_across": lambda *_: False}, simulated(designs.CURVES, "S", "ring")),
    "empty gaps": (
        {"edges.gap_test": lambda positions, *_: np.ones(len(positions))},
        [designs.groups(9, 500, 3, 60), designs.groups(12, 3, 3, 30)],
    ),
    "Fisher's rule": ({"valley._FISHER_SHARE": 1e-300}, designs.MANY[1:2]),
    "independent components": ({"views._ROWS_PER_WHITENED_AXIS": np.inf}, designs.HIDDEN[2:4]),
    "other scales": ({"scales._AUTOMATIC": (STANDARDISED,)}, []),
    "shifted windows": ({"edges._SHIFT": 0.0}, []),
    "repeated folds": ({"valley._REPEATS": 1}, designs.TINY[:2]),
}
JOINTLY = [("arcs", "curves"), ("rounding check", "digit preference")]
LABELLED = [
    "wine",
    "modeldata/penguins",
    "MASS/crabs",
    "DAAG/possum",
    "MASS/synth.tr",
    "TCGA protein",
]


def mean_error(cases, runs, seed):
    """The mean distance between the count found and the true one."""
    errors = [
        abs(
            (ErrorControlledKMeans().fit(draw(np.random.default_rng([seed, k]))).n_clusters_ or 200)
            - truth
        )
        for _, truth, draw in cases
        for k in range(runs)
    ]
    return f"{np.mean(errors):.2f}" if errors else ""


def mean_index(loaded, runs):
    fits = (
        (ErrorControlledKMeans(random_state=k), *table) for table in loaded for k in range(runs)
    )
    return f"{np.mean([adjusted_rand_score(y, model.fit_predict(X)) for model, X, y in fits]):.3f}"


def clustering(seed, runs=2):
    """Errors in the count on a mechanism's own designs, or the index on real tables."""
    loaded = [table for table in map(tables.load, LABELLED) if table is not None]
    index = mean_index(loaded, runs)
    for names in [*((name,) for name in SWITCHES), *JOINTLY]:
        cases = [design for name in names for design in SWITCHES[name][1]]
        with_it = mean_error(cases, runs, seed) or index
        with ExitStack() as stack:
            for name in names:
                for target, value in SWITCHES[name][0].items():
                    stack.enter_context(mock.patch(f"oblong.clusters.{target}", value))
            without = mean_error(cases, runs, seed) or mean_index(loaded, runs)
        measure = "mean error in the count" if cases else "mean adjusted Rand index"
        yield {"off": " and ".join(names), "measure": measure, "with": with_it, "without": without}


if __name__ == "__main__":
    run(__doc__, [clustering], seed=2021)
