"""The particle filter: beside its peers on one core, on two cores, and inside a fit."""

import json
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import (
    HERE,
    REFERENCE,
    afresh,
    on_cores,
    peak_memory,
    printed_by,
    seconds_of,
    table,
    timed,
)

import epiloom

OUTSIDE = Path(os.environ.get("EPILOOM_REFERENCE_DATA", HERE))
MEASLES = OUTSIDE / "oracles/pomp/measles_london_cases.csv"
STEPS = {"sir_small": 400, "sir_large": 400, "seirs": 60, "measles": 5110}
# dust2's time over that of baseline.c or, for measles, of pypomp, as measured side by side.
DUST2 = {"sir_small": 1.26, "sir_large": 1.07, "seirs": 0.77, "measles": 0.80}
TURNS = 5


def case(name):
    if name != "measles":
        return epiloom.load(REFERENCE / f"{name}.toml"), pd.read_csv(REFERENCE / f"{name}.csv")
    covariates = dict.fromkeys(["pop", "birthrate"], MEASLES.with_stem("measles_london_covariates"))
    model = epiloom.load(HERE.parent / "examples/measles/london.toml", covariates)
    return model, pd.read_csv(MEASLES)


def filtering(name, particles, rows=None):
    warnings.simplefilter("ignore")
    model, data = case(name)
    method = epiloom.ParticleFilter(particles=particles, resample_below=1)
    return lambda: epiloom.filter(model, data[:rows], method)


def times_of(name, particles, rows=None):
    return timed(filtering(name, particles, rows), most_seconds=2)


def beside_baseline(name, baseline):
    """The two take turns, so that both meet the same load on the machine."""
    run = filtering(name, 10_000)
    first, ours, theirs = seconds_of(run), [], []
    for _ in range(TURNS):
        printed = subprocess.check_output([baseline, name, REFERENCE / f"{name}.csv"])
        theirs.append(json.loads(printed)["seconds"])  # itself the best of five
        ours += [seconds_of(run) for _ in range(5)]
    return first, min(ours), min(theirs)


def row_of(name, particles, first, ours, theirs):
    each = (f"{x * 1e9 / (particles * STEPS[name]):.1f} ns" for x in (ours, theirs))
    return [
        f"`{name}`, {particles:,}",
        *each,
        f"{theirs / ours * DUST2[name]:.1f}×",
        f"{first:.1f} s",
    ]


def beside_peers(pypomp):
    if (source := OUTSIDE / "bench/baseline.c").exists():
        with tempfile.TemporaryDirectory() as folder:
            baseline = Path(folder, "baseline")
            subprocess.check_call(["cc", "-O3", "-march=native", source, "-o", baseline, "-lm"])
            for name in list(STEPS)[:3]:
                yield row_of(name, 10_000, *afresh(beside_baseline, name, baseline))
    if pypomp and MEASLES.exists():
        theirs = printed_by(pypomp, "measles_pypomp.py", 2000)[1]
        yield row_of("measles", 2000, *afresh(times_of, "measles", 2000), theirs)


def inside_a_fit(name):
    """The cost of a particle in runs of 500, over that in runs of 10,000."""
    from epiloom.api.inputs import observe
    from epiloom.inference.likelihood import Likelihood
    from epiloom.inference.target import Target

    seen = observe(*case(name))
    target = Target(seen.model, seen.timeline, seen.series.values, 0)

    def runs_of(particles):
        scores = Likelihood(target, epiloom.ParticleFilter(particles=particles, resample_below=1))
        return lambda: scores(np.tile(target.stated, (80_000 // particles, 1)))

    runs = runs_of(500), runs_of(10_000)
    few, many = np.min([list(map(seconds_of, runs)) for _ in range(4)], axis=0)
    return few / many


def a_million(name):
    return f"{seconds_of(filtering(name, 1_000_000)):.1f} s, {peak_memory():.2f} GB"


def scaling(name):
    rows, seconds = 26 if name == "measles" else None, {1: [], 2: []}
    for cores in [*seconds] * 2:
        with on_cores(cores):
            seconds[cores].append(afresh(times_of, name, 100_000, rows)[1])
    gain = f"{min(seconds[1]) / min(seconds[2]):.2f}×"
    if name == "measles":
        return [f"`{name}`, 26 weeks", gain, "", ""]
    with on_cores(1):
        few = afresh(inside_a_fit, name) if case(name)[0].priors else None
    return [f"`{name}`", gain, f"{few:.2f}×" if few else "", afresh(a_million, name)]


def main(options):
    with on_cores(1):
        header = ["Model, particles", "epiloom", "Yardstick", "Speed over dust2", "First call"]
        table(header, beside_peers(options.pypomp))
    header = ["Model", "Two cores over one", "Cost of a particle among 500", "A million particles"]
    table(header, (scaling(name) for name in STEPS if name != "measles" or MEASLES.exists()))
