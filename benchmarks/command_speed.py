"""Times whole commands, imports and compilation included, on small and large inputs.

python benchmarks/command_speed.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
SMALL = [ROOT / "tests/reference/sir_small.toml", ROOT / "tests/reference/sir_small.csv"]
DEMO = [ROOT / "examples/baltimore/seir.toml", ROOT / "examples/baltimore/baltimore_1918.csv"]


def stratified_model(places=52, ages=5):
    """The text of a stochastic SEIR model with dense mixing along two axes."""
    travel = 0.9 * np.eye(places) + 0.1 / places
    return f"""
        compartments = ["S", "E", "I", "R"]
        dynamics = "discrete"
        strata.place = {{ levels = {list(range(places))}, contacts = {travel.tolist()} }}
        strata.age = {{ levels = {list(range(ages))}, contacts = {(np.eye(ages) + 1).tolist()} }}
        initial = {{ S = 100_000, I = 5 }}
        flows.infection = {{ from = "S", to = "E", by = "I", rate = 0.08 }}
        flows.onset = {{ from = "E", to = "I", rate = 0.5 }}
        flows.recovery = {{ from = "I", to = "R", rate = 0.25 }}
        observations.cases = {{ flow = "onset", noise = "negative_binomial", dispersion = 20 }}
    """


def report(label, *arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "epiloom", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{label} failed")
    print(
        f"{label:<58}{time.perf_counter() - began:>6.1f} s{usage.ru_maxrss * 1024 / 1e9:>6.2f} GB"
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        report("--help", "--help")
        report("check, sir_small", "check", *SMALL)
        report("simulate, sir_small, 10,000 draws", "simulate", SMALL[0], "--draws", 10_000)
        report("filter --no-report, sir_small", "filter", *SMALL, "--no-report")
        report("fit, sir_small", "fit", *SMALL)
        report("fit, seirs", "fit", *(path.with_stem("seirs") for path in SMALL))
        report("forecast, the demo", "forecast", *DEMO)
        Path("large.toml").write_text(stratified_model())
        report("simulate, 52 places × 5 ages", "simulate", "large.toml")
        rows = Path("out/simulation.csv").read_text().splitlines()
        Path("large.csv").write_text("\n".join([rows[0], *rows[1 + 52 * 5 :: 52 * 5]]))
        large = ["large.toml", "large.csv", "--particles", 1000]
        report("filter, 52 places × 5 ages, 1,000 particles", "filter", *large)


if __name__ == "__main__":
    main()
