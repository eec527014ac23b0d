"""No command loses a file, runs a file's code, or takes memory for what it will refuse."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5netcdf
import pytest
from support import DAILY_COUNTS, REFERENCE, arrivals, command, refusal, sir

import epiloom
from epiloom.api import outputs

SMALL = [REFERENCE / "sir_small.toml", REFERENCE / "sir_small.csv"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        ["filter", SMALL[0], "out/states.csv"],
        ["filter", SMALL[0], "link.csv"],
        ["fit", *SMALL, "--update", "out/fit.nc"],
        ["show", "model.toml"],
        ["fit", SMALL[0], "out/checkpoint.db"],
    ],
    ids=["data", "a link to data", "an earlier fit", "a table of the model", "a checkpoint"],
)
def test_an_input_is_never_overwritten(arguments):
    Path("out").mkdir()
    shutil.copy(SMALL[1], "out/states.csv")
    shutil.copy(SMALL[1], "out/checkpoint.db")
    shutil.copy(REFERENCE / "fit_format_1.nc", "out/fit.nc")
    Path("link.csv").symlink_to("out/states.csv")
    Path("out/flows.csv").write_text("place\na\nb\n")
    Path("model.toml").write_text(f'strata.place.levels = "out/flows.csv"\n{SMALL[0].read_text()}')
    before = contents()
    assert "is an input" in command(*arguments, exits=2).stderr
    assert contents() == before


def test_a_command_that_is_stopped_leaves_the_earlier_output_whole(monkeypatch):
    command("show", SMALL[0])
    before = contents()

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(outputs, "write_text", stop)  # after the table of flows
    command("show", REFERENCE / "seirs.toml", exits=130)
    assert contents() == before


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_saved_fit_cannot_run_code():
    Path("pickled.nc").write_bytes(pickle.dumps(Payload()))
    assert "cannot be read as a saved fit" in refusal(epiloom.load_fit, "pickled.nc")
    with h5netcdf.File(shutil.copy(REFERENCE / "fit_format_1.nc", "fit.nc"), "a") as file:
        about = json.loads(file.attrs["about"])
        about["model"]["parameters"]["x"] = "__import__('os').mkdir('ran')"
        file.attrs["about"] = json.dumps(about)
    assert "parameters.x" in refusal(epiloom.load_fit, "fit.nc")
    assert not Path("ran").exists()


def with_beta(formula):
    return sir(parameters={"beta": formula, "gamma": 1})


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (lambda: with_beta("1 + " * 10**6 + "1"), "5000"),
        (lambda: with_beta("exp(" * 150 + "1" + ")" * 150), "100"),
        (lambda: sir(strata={"a": {"levels": 10**12}}), "10,000,000"),
        (lambda: sir(strata={x: {"levels": 1000} for x in "abc"}), "10,000,000"),
        (lambda: epiloom.simulate(sir(), 10**8), "10,000,000"),
        (lambda: epiloom.simulate(sir(dynamics="discrete", step=1e-4), 10**4), "10,000,000"),
        (lambda: epiloom.simulate(sir(), 9e6, 1000), "500,000,000"),
        (
            lambda: epiloom.filter(
                arrivals(dynamics="discrete"),
                DAILY_COUNTS,
                epiloom.ParticleFilter(particles=10**10),
            ),
            "500,000,000",
        ),
    ],
    ids=["length", "nesting", "levels", "cells", "days", "steps", "draws", "particles"],
)
def test_input_past_a_limit_is_refused_before_it_takes_memory(call, limit):
    tracemalloc.start()
    try:
        message, peak = refusal(call), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert limit in message
    assert peak < 100e6


ON_SOME_CORES = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:int(sys.argv[1])])
import epiloom
model = epiloom.Model(
    template="SEIR", step=0.5, strata={"place": {"levels": 60, "mixing": "proportionate"}},
    parameters={"sigma": 0.5, "gamma": 0.3}, initial={"S": 1e5, "I": 200},
    latents={"beta": {"process": "ar1", "median": 0.4, "tau": 20, "sigma": 0.1, "per": "place"}},
    observations={"cases": {"flow": "onset", "per": "place", "noise": "poisson"}},
)
data = epiloom.simulate(model, 5)["cases"].sel(draw=0, time=slice(1, None)).to_dataframe()
for method in ["ukf", "enkf", "block", epiloom.ParticleFilter(particles=20_000)]:
    result = epiloom.filter(model, data, method)
    states = result.smoothed_states["I"].values
    print(result.log_likelihood, hashlib.sha1(states.tobytes()).hexdigest())
print(epiloom.fit(epiloom.load(sys.argv[2]), sys.argv[3]).posterior.to_array().values.std())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process choose its cores")
def test_a_seed_gives_the_same_bits_on_one_core_as_on_all():
    seirs = [REFERENCE / "seirs.toml", REFERENCE / "seirs.csv"]
    one, every = (
        subprocess.check_output([sys.executable, "-c", ON_SOME_CORES, cores, *seirs], text=True)
        for cores in ("1", "1000")
    )
    assert len(one.splitlines()) == 5
    assert one == every
