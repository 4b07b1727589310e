"""Switch mechanisms off, singly and jointly, and halve and double the tuned constants.

Run ``python -m studies.ablation [SECTION ...]``; it prints one Markdown table per section.
"""

from studies.ablation_averaging import averaging
from studies.ablation_clustering import clustering
from studies.ablation_filling import filling, filling_constants
from studies.ablation_slopes import slopes, slopes_constants
from studies.runner import run

if __name__ == "__main__":
    run(
        __doc__,
        [averaging, clustering, filling, filling_constants, slopes, slopes_constants],
        seed=0,
    )
