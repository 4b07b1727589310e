"""The test of combinations, on many more seeds: ``python -m studies.combinations 20000``."""

import argparse
import traceback

from tests.combinations.checks import check_seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, n_failed = parser.parse_args(), 0
    for seed in range(options.first, options.first + options.count):
        try:
            check_seed(seed)
        except Exception as error:
            n_failed += 1
            place = [
                frame.line
                for frame in traceback.extract_tb(error.__traceback__)
                if "combinations" in frame.filename
            ][-1]
            print(
                *error.__notes__, place, " ".join(repr(error).split())[:400], sep="\n  ", flush=True
            )
    print(f"{n_failed:,} of {options.count:,} draws failed.")


if __name__ == "__main__":
    main()
