"""Times the state-transition classes beside gemlib's, on one core and in one run.

    python benchmarks/state_transition_speed.py path/to/python

That Python needs gemlib 0.15.2, in an environment of its own on Python 3.12 or later.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

CASES = Path(__file__).with_name("state_transition_cases.py")


def timings(python, library):
    core = {min(os.sched_getaffinity(0))}
    command = [python, CASES, library]
    return json.loads(
        subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, core))
    )


def sparse_outbreak(people=100_000):
    began = time.perf_counter()
    import epiloom

    places = np.random.default_rng(0).uniform(0, people**0.5, (people, 2))
    infected = np.arange(people) < 10
    near = {"axis": "person", "geometry": "planar", "coordinates": places, "within": 3}
    model = epiloom.Model(
        compartments=["S", "I", "R"],
        dynamics="continuous",
        strata={"person": {"levels": people}},
        distances={"d": near},
        initial={"S": ~infected, "I": infected},
        flows={
            "infection": {"from": "S", "to": "I", "rate": "0.05 * (exp(-d / 2) @ I)"},
            "recovery": {"from": "I", "to": "R", "rate": 0.1},
        },
    )
    events = epiloom.as_distribution(model).sample(seed=1).to_dataframe()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return (
        f"A sparse outbreak among {people:,}, to its end: {len(events):,} events, "
        f"{time.perf_counter() - began:.1f} s with imports and compilation, {peak:.2f} GB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="an interpreter that has gemlib")
    theirs, ours = timings(parser.parse_args().python, "gemlib"), timings(sys.executable, "epiloom")
    print(f"{'case':<40}{'gemlib µs':>12}{'epiloom µs':>12}{'ratio':>8}   first calls")
    for case, own in ours.items():
        peer = theirs[case]
        ratio = peer["seconds"] / own["seconds"]
        print(
            f"{case:<40}{peer['seconds'] * 1e6:>12.3f}{own['seconds'] * 1e6:>12.3f}"
            f"{ratio:>7.1f}×{peer['first']:>7.1f} s{own['first']:>5.1f} s"
        )
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        print(fresh.apply(sparse_outbreak))


if __name__ == "__main__":
    main()
