"""Whole commands, with their imports: a first run, and a second that finds its programs on disk."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import HERE, REFERENCE, nothing_compiled, peak_memory, table

SMALL = [REFERENCE / "sir_small.toml", REFERENCE / "sir_small.csv"]
DEMO = [HERE.parent / "examples/baltimore" / name for name in ("seir.toml", "baltimore_1918.csv")]
PLACES = [HERE.parent / "src/epiloom/starters/places" / name for name in ("model.toml", "data.csv")]
LARGE = ["large.toml", "large.csv"]
COMMANDS = {
    "`--help`": ["--help"],
    "`check`, `sir_small`": ["check", *SMALL],
    "`simulate`, `sir_small`, 10,000 draws": ["simulate", SMALL[0], "--draws", 10_000],
    "`filter --no-report`, `sir_small`": ["filter", *SMALL, "--no-report"],
    "`fit`, `seirs`": ["fit", *(path.with_stem("seirs") for path in SMALL)],
    "`fit`, `metapop`, by hidden events": ["fit", *(path.with_stem("metapop") for path in SMALL)],
    "`forecast`, the demo": ["forecast", *DEMO],
    "`backtest`, the template `places`": ["backtest", *PLACES, "--rounds", "rounds.csv"],
    "`simulate`, 52 places × 5 ages": ["simulate", LARGE[0]],
    "`filter`, the same, 1,000 particles": ["filter", *LARGE, "--particles", 1000],
}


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


def run(*arguments):
    """Its seconds and its peak memory."""
    command, began = [sys.executable, "-m", "epiloom", *map(str, arguments)], time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - began, peak_memory(usage)


def measure(label):
    with nothing_compiled():
        first, memory = run(*COMMANDS[label])
        shutil.rmtree("out", ignore_errors=True)  # or a backtest would resume
        second, _ = run(*COMMANDS[label])
    return [label, f"{first:.1f} s", f"{second:.1f} s", f"{memory:.2f} GB"]


def write_inputs():
    Path(LARGE[0]).write_text(stratified_model())
    run("simulate", LARGE[0])
    rows = Path("out/simulation.csv").read_text().splitlines()
    Path(LARGE[1]).write_text("\n".join([rows[0], *rows[1 + 52 * 5 :: 52 * 5]]))
    dates = sorted({line.split(",")[0] for line in PLACES[1].read_text().splitlines()[1:]})
    Path("rounds.csv").write_text("\n".join(["reference_date", *dates[-5:]]))


def main(options):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        chosen = (label for label in COMMANDS if re.search(options.only, label))
        table(["Command", "First run", "Second run", "Memory"], map(measure, chosen))
