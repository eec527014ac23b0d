"""Times IF2 and PMMH beside pypomp's, on one core and in double precision.

    python benchmarks/fit_speed.py path/to/python

That Python needs pypomp 1.2.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

CASES = Path(__file__).with_name("fit_cases.py")


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("method  library   first s  later s  over epiloom  beta, gamma")
    for method in ("if2", "pmmh"):
        found = {
            name: json.loads(subprocess.check_output([python, CASES, name, method]))
            for name, python in {"epiloom": sys.executable, "pypomp": sys.argv[1]}.items()
        }
        for name, run in found.items():
            ratio = run["later"] / found["epiloom"]["later"]
            print(
                f"{method:<8}{name:<9}{run['first']:>8.1f}{run['later']:>9.1f}{ratio:>13.1f}×  "
                f"{run['estimate']}",
                flush=True,
            )


if __name__ == "__main__":
    main()
