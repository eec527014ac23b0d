"""Times all that users call, and prints the tables of docs/performance.md.

Peers are timed in the same run, if they are given. EPILOOM_REFERENCE_DATA names the folder that
holds `bench/baseline.c`, which needs a C compiler, and London's measles.
"""

import argparse
import importlib
import os

SECTIONS = ("filter", "command", "feature", "kalman", "fit", "state_transition", "events")
SECTIONS += ("composition",)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--only", default="", help="a pattern that features and commands must have")
    parser.add_argument("--pypomp", metavar="PYTHON", help="one that has pypomp")
    parser.add_argument("--kalman", metavar="PYTHON", help="one that has dynamax and filterpy")
    parser.add_argument("--gemlib", metavar="PYTHON", help="one that has gemlib")
    options = parser.parse_args()
    os.environ["EPILOOM_CACHE"] = ""  # so that a first call compiles
    for section in options.sections or SECTIONS:
        print(f"\n## {section}", flush=True)
        importlib.import_module(f"{section}_speed").main(options)


if __name__ == "__main__":
    main()
