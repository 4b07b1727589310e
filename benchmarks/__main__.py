"""Run the benchmarks and print one Markdown table per group, then the worst gaps."""

import argparse
import sys
import warnings
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import measure
from studies.runner import show

FAMILIES = sorted({it.stem for it in Path(__file__).parent.glob("[a-z]*.py")} - {"harness"})
SUITES = ["headline", "breadth"]


def geometric_means(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[row["case"].partition(",")[0]] += filter(None, [row["speed-up"]])
    for name, ratios in groups.items():
        mean = round(geometric_mean(ratios), 2) if ratios else None
        yield {"cases": name, "count": len(ratios), "speed-up": mean}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("families", nargs="*", default=FAMILIES, help=", ".join(FAMILIES))
    parser.add_argument("--suite", choices=SUITES, help="run only this suite")
    parser.add_argument("--match", default="", help="run only cases whose name holds this text")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    compared = []
    for family in options.families:
        for suite in [options.suite] if options.suite else SUITES:
            rows = []
            for case in getattr(import_module(f"benchmarks.{family}"), suite, list)():
                if options.match in case.name:
                    print(case.name, file=sys.stderr)
                    rows.append(measure(case))
            if rows:
                show(f"{family}: {suite}", rows)
                show("Geometric means, by what comes before a comma", geometric_means(rows))
            compared += [row for row in rows if row["speed-up"]]
    if differing := [row for row in compared if not row["answers agree"]]:
        show("Answers that differ, or were not compared", differing)
    missed = [row for row in compared if row["speed-up"] < row["target"]]
    if missed:
        show("Below target, worst first", sorted(missed, key=lambda r: r["speed-up"] / r["target"]))


if __name__ == "__main__":
    main()
