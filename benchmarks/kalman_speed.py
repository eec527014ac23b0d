"""The unscented filter beside its peers, and three filters on many places, on one core."""

import sys
import time

import numpy as np
from measuring import afresh, on_cores, printed_by


def beside_peers(python):
    libraries = dict.fromkeys(["epiloom", "epiloom_from_the_file"], sys.executable)
    libraries |= dict.fromkeys(["dynamax", "filterpy"] if python else [], python)
    found = {
        name: printed_by(interpreter, "kalman_cases.py", name)
        for name, interpreter in libraries.items()
    }
    print(f"{'seirs, 60 days':<24}{'ms':>9}{'over epiloom':>14}{'first call':>12}  log-likelihood")
    for name, run in found.items():
        ratio = run["seconds"] / found["epiloom"]["seconds"]
        print(
            f"{name:<24}{run['seconds'] * 1e3:>9.3f}{ratio:>13.1f}×"
            f"{run['first']:>10.1f} s{run['log_likelihood']:>16.2f}"
        )


def many_places(places=52, weeks=150):
    import epiloom

    rng = np.random.default_rng(0)
    people = np.round(rng.lognormal(15, 1, places))
    model = epiloom.Model(
        template="SEIRS",
        step=0.5,
        strata={"place": {"levels": places, "contacts": 0.98 * np.eye(places) + 0.02 / places}},
        parameters={"sigma": 0.5, "gamma": 0.4, "omega": 1 / 300},
        initial={"S": 0.6 * people, "I": np.round(1e-4 * people), "R": np.round(0.4 * people)},
        latents={
            "beta": {"process": "ar1", "median": 0.8, "tau": 30, "sigma": 0.1, "per": "place"}
        },
        observations={
            "admissions": {
                "flow": "onset",
                "per": "place",
                "mean": "0.01 * count",
                "noise": "negative_binomial",
                "dispersion": 30,
            }
        },
    )
    truth = epiloom.simulate(model, 7 * weeks, every=7).isel(draw=0, time=slice(1, None))
    data = truth["admissions"].to_dataframe()
    print(
        f"\n{places} places, {weeks} weeks  seconds  first call  log-likelihood  smoothing  covered"
    )
    for method in (
        epiloom.EnsembleFilter(members=500),
        epiloom.UnscentedFilter(),
        epiloom.BlockFilter(),
    ):
        seconds = []
        for seed in range(3):
            began = time.perf_counter()
            result = epiloom.filter(model, data, method, seed=seed)
            seconds.append(time.perf_counter() - began)
        began = time.perf_counter()
        band = result.smooth([0.025, 0.975]).states["beta"]
        covered = (band[:, 2] <= truth["beta"]) & (truth["beta"] <= band[:, 3])
        print(
            f"{method.method:<20}{min(seconds):>9.2f}{seconds[0]:>10.1f} s"
            f"{result.log_likelihood:>16.1f}"
            f"{time.perf_counter() - began:>9.1f} s{float(covered.mean()):>9.1%}"
        )


def main(options):
    beside_peers(options.kalman)
    with on_cores(1):
        afresh(many_places)
