"""Times `epiloom.filter` beside a scalar C filter, on one core and in one run.

    EPILOOM_REFERENCE_DATA=path/to/reference python benchmarks/filter_speed.py

The reference folder holds `bench/baseline.c`, which needs a C compiler. Each model is timed in a
fresh process, so that its first call pays for all compilation.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

PARTICLES = 10_000
REFERENCE_MODELS = Path(__file__).parents[1] / "tests" / "reference"

# Model steps in a run, and dust2's time as a multiple of baseline.c's, measured side by side.
CASES = {"sir_small": (400, 1.26), "sir_large": (400, 1.07), "seirs": (60, 0.77)}


def filtering(name, particles):
    """A function that runs the filter once, data file to log-likelihood, and gives its seconds."""
    import epiloom

    model, run = epiloom.load(REFERENCE_MODELS / f"{name}.toml"), epiloom.filter
    method = epiloom.ParticleFilter(particles=particles, resample_below=1.0)

    def timed(seed):
        began = time.perf_counter()
        result = run(model, REFERENCE_MODELS / f"{name}.csv", method, seed=seed)
        return time.perf_counter() - began, result.log_likelihood

    return timed


def race(name, baseline, rounds):
    """The two filters take turns, so that both meet the same load on the machine."""
    timed = filtering(name, PARTICLES)
    first, log_likelihood = timed(0)
    ours, theirs = [], []
    for turn in range(rounds):
        printed = subprocess.check_output([baseline, name, REFERENCE_MODELS / f"{name}.csv"])
        theirs.append(json.loads(printed)["seconds"])  # itself the best of five
        ours += [timed(5 * turn + repeat + 1)[0] for repeat in range(5)]
    steps, dust2_over_baseline = CASES[name]
    nanoseconds = 1e9 / (PARTICLES * steps)
    return (
        f"{name:<10}{min(ours) * nanoseconds:>11.1f}{min(theirs) * nanoseconds:>13.1f}"
        f"{min(theirs) / min(ours) * dust2_over_baseline:>11.2f}×{first:>10.1f} s"
        f"{log_likelihood:>16.2f}"
    )


def million(name):
    seconds, _ = filtering(name, 1_000_000)(0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{name}, a million particles: {seconds:.1f} s, peak memory of the process {peak:.2f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3, help="turns of five runs each")
    rounds = parser.parse_args().rounds
    if "EPILOOM_REFERENCE_DATA" not in os.environ:
        print("Skipped: EPILOOM_REFERENCE_DATA is unset, so there is no bench/baseline.c.")
        return
    source = Path(os.environ["EPILOOM_REFERENCE_DATA"], "bench", "baseline.c")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    fresh = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        baseline = Path(folder, "baseline")
        subprocess.check_call(["cc", "-O3", "-march=native", source, "-o", baseline, "-lm"])
        print("model      epiloom ns  baseline ns  over dust2  first call  log-likelihood")
        for name in CASES:
            print(fresh.apply(race, (name, baseline, rounds)), flush=True)
        for name in CASES:
            print(fresh.apply(million, (name,)), flush=True)


if __name__ == "__main__":
    main()
