"""IF2 and PMMH beside pypomp's, on one core and in double precision."""

import sys

from measuring import printed_by


def main(options):
    libraries = {"epiloom": sys.executable} | ({"pypomp": options.pypomp} if options.pypomp else {})
    print("method  library   first s  later s  over epiloom  beta, gamma")
    for method in ("if2", "pmmh"):
        found = {
            name: printed_by(python, "fit_cases.py", name, method)
            for name, python in libraries.items()
        }
        for name, run in found.items():
            ratio = run["later"] / found["epiloom"]["later"]
            print(
                f"{method:<8}{name:<9}{run['first']:>8.1f}{run['later']:>9.1f}{ratio:>13.1f}×  "
                f"{run['estimate']}",
                flush=True,
            )
