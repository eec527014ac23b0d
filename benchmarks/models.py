"""Models and data of any size, unlike those of the yardsticks."""

import numpy as np

import epiloom


def seasonal(dynamics="ode", people=200_000):
    """An endemic SEIRS with drifting transmission, two priors and weekly admissions."""
    return epiloom.Model(
        template="SEIRS",
        dynamics=dynamics,
        step=0.5,
        start="2020-01-04",
        parameters={
            "transmission": {"prior": "lognormal", "mean": 0.5, "sd": 0.05},
            "admitted": {"prior": "beta", "mean": 0.02, "sd": 0.005},
            "beta": "transmission * winter * drift",
            "latent_period": 2,
            "infectious_period": 4,
            "immune_period": 120,
        },
        seasons={"winter": {"harmonics": [{"amplitude": 0.1, "peak": "01-15"}]}},
        latents={"drift": {"process": "ar1", "median": 1, "tau": 30, "sigma": 0.03, "every": 7}},
        initial={"S": people // 2, "I": people // 50, "R": people // 2},
        observations={
            "cases": {
                "flow": "onset",
                "mean": "admitted * count",
                "noise": "negative_binomial",
                "dispersion": 20,
            }
        },
    )


def hospital(dynamics="discrete", people=(60, 3e4, 5e7)):
    """Ten compartments with competing exits, in a hamlet, a town and a country."""
    rates = {
        "E": {"P": 0.3, "A": 0.2},
        "P": {"I": 0.5},
        "A": {"R": 0.2},
        "I": {"R": 0.2, "H": 0.01, "D": 0.0005},
        "H": {"R": 0.1, "C": 0.02, "D": 0.005},
        "C": {"W": 0.08, "D": 0.03},
        "W": {"R": 0.15},
        "R": {"S": 0.005},
    }
    flows = {
        f"{source}_to_{target}": {"from": source, "to": target, "rate": rate}
        for source, exits in rates.items()
        for target, rate in exits.items()
    }
    infection = {"from": "S", "to": "E", "by": {"P": 1, "A": 0.5, "I": 1}, "rate": 0.35}
    return epiloom.Model(
        compartments=["S", *rates, "D"],
        dynamics=dynamics,
        strata={"place": {"levels": len(people), "contacts": np.eye(len(people)) + 0.01}},
        initial={"S": people, "I": np.ceil(np.divide(people, 5000))},
        flows={"infection": infection, **flows},
        observations={"cases": {"flow": "I_to_H", "noise": "negative_binomial", "dispersion": 10}},
    )


def towns(count, dynamics="discrete"):
    """Places that each meet about a dozen neighbours, and each report their cases."""
    random = np.random.default_rng(0)
    near = {"axis": "place", "geometry": "planar", "within": 2}
    return epiloom.Model(
        template="SIRS",
        dynamics=dynamics,
        step=1 if dynamics == "discrete" else 0.5,
        strata={"place": {"levels": count}},
        distances={"d": near | {"coordinates": random.uniform(0, count**0.5, (count, 2))}},
        parameters={"beta": 0.3, "gamma": 0.2, "omega": 0.01},
        latents={
            "own": {"process": "ar1", "median": 1, "tau": 30, "sigma": 0.05, "per": "place"},
        },
        flows={"travel": {"from": "S", "to": "I", "rate": "0.01 * (exp(-d) @ (I / N))"}},
        initial={"S": 20_000, "I": 400, "R": 8000},
        observations={
            "cases": {
                "flow": "infection",
                "per": "place",
                "noise": "negative_binomial",
                "dispersion": 20,
            }
        },
    ).set({"flows.infection.rate": "beta * own"})


def wards(count):
    """Small closed outbreaks whose removals are counted exactly."""
    return epiloom.Model(
        template="SIR",
        dynamics="discrete",
        strata={"place": {"levels": count}},
        parameters={"beta": {"prior": "lognormal", "mean": 0.3, "sd": 0.1}, "gamma": 0.15},
        initial={"S": 95, "I": 5},
        observations={"cases": {"flow": "recovery", "per": "place", "noise": "exact"}},
    )


def data_of(model, rows, every=7):
    """A table of one run's reports."""
    run = epiloom.simulate(model, rows * every, every=every, seed=1)
    table = run["cases"].isel(draw=0, time=slice(1, None), drop=True).to_dataframe().reset_index()
    return table.drop(columns="time") if "date" in table else table
