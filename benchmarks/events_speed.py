"""The method events: beside gemlib's MCMC on one core, and on 100 units."""

import json
import subprocess
import time

import numpy as np
import pandas as pd
from measuring import HERE, REFERENCE, afresh, on_cores

import epiloom

METAPOP = REFERENCE / "metapop"
ESS = 4000
# Units, shift and count of a move, and rounds for each update of the parameters. The first is
# gemlib's usual scheme, and the second the best of those tried.
TUNINGS = [(1, 10, 3, 10), (1, 15, 2, 2)]


def ours():
    """Whole fits, with their starts, warm-ups and paths."""
    model, seconds = epiloom.load(METAPOP.with_suffix(".toml")), []
    for seed in (0, 1):
        began = time.perf_counter()
        fit = epiloom.fit(model, METAPOP.with_suffix(".csv"), epiloom.Events(ess=ESS), seed=seed)
        seconds.append(time.perf_counter() - began)
        if not seed:
            first = float(fit.parameters["ess"][0]) / seconds[0]
    ess, mean = fit.parameters.loc[0, ["ess", "mean"]]
    return {"first": first, "later": ess / seconds[1], "mean": mean}


def beside_gemlib(python):
    from numpyro.diagnostics import effective_sample_size

    model, events = epiloom.load(METAPOP.with_suffix(".toml")), np.zeros((100, 3, 2))
    table = pd.read_csv(METAPOP.with_suffix(".csv"))
    events[..., 1] = table.pivot(index="day", columns="unit", values="removals")
    law = epiloom.as_distribution(model, days=100)
    given = {
        "mixing": model.resolved.numbers["C"].tolist(),
        "initial": law.initial_state.tolist(),
        "events": epiloom.mcmc.feasible_events(law, events, [0]).tolist(),
        "seed": 1,
        "tunings": TUNINGS,
    }
    own = afresh(ours)
    print(f"{'effective draws of beta1 a second':<36}{'first call':>11}{'compiled':>10}{'mean':>8}")
    print(f"{'epiloom':<36}{own['first']:>11.1f}{own['later']:>10.1f}{own['mean']:>8.4f}")
    command = [python, HERE / "events_gemlib.py"]
    runs = map(
        json.loads,
        subprocess.check_output(command, input=json.dumps(given), text=True).splitlines(),
    )
    for tuning, run in zip(TUNINGS, runs, strict=True):
        beta1 = np.array(run["beta1"][len(run["beta1"]) // 20 :])
        ess = effective_sample_size(beta1[None])
        first, later = ess / (run["compile"] + run["seconds"]), ess / run["seconds"]
        ratios = f"{own['first'] / first:.0f}× and {own['later'] / later:.0f}×"
        print(f"{f'gemlib {tuning}':<36}{first:>11.1f}{later:>10.1f}{beta1.mean():>8.4f}  {ratios}")


def many_units(units=100, people=500, days=100):
    """SEIR on scattered units, of which five are seeded. Only removals are seen."""
    places = np.random.default_rng(0).uniform(0, units**0.5, (units, 2))
    coupling = np.exp(-np.linalg.norm(places[:, None] - places, axis=2)) - np.eye(units)
    seeds, truth = 5 * (np.arange(units) < 5), {"beta1": 0.3, "beta2": 0.08, "gamma": 0.2}
    model = epiloom.Model(
        compartments=["S", "E", "I", "R"],
        dynamics="discrete",
        strata={"unit": {"levels": units}},
        arrays={"C": {"axes": ["unit", "unit"], "values": coupling / coupling.sum(axis=1).mean()}},
        parameters=truth,
        initial={"S": people - seeds, "I": seeds},
        flows={
            "infection": {"from": "S", "to": "E", "rate": "(beta1 * I + beta2 * (C @ I)) / N"},
            "onset": {"from": "E", "to": "I", "rate": 0.25},
            "removal": {"from": "I", "to": "R", "rate": "gamma"},
        },
        observations={"removals": {"flow": "removal", "per": "unit", "noise": "exact"}},
    )
    run = epiloom.simulate(model, days, seed=3).isel(draw=0, time=slice(1, None))
    vague = {k: {"prior": "lognormal", "mean": 1.5 * x, "sd": 1.5 * x} for k, x in truth.items()}
    priors = {name: vague[name] for name in ("beta1", "beta2")}
    return model.set(priors), run["removals"].to_dataframe(), truth


def main(options):
    if options.gemlib:
        with on_cores(1):
            beside_gemlib(options.gemlib)
    model, data, truth = many_units()
    began = time.perf_counter()
    print(epiloom.fit(model, data, "events"))
    print(
        f"{time.perf_counter() - began:.0f} s for {data['removals'].sum():,.0f} removals; {truth}"
    )
