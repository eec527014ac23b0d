"""Small models and checks that many tests share."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import epiloom
from epiloom.cli.main import app

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"

SIR = {
    "compartments": ["S", "I", "R"],
    "parameters": {"beta": 0.4, "gamma": 0.2},
    "initial": {"S": 990, "I": 10},
    "flows": {
        "infection": {"from": "S", "to": "I", "by": "I", "rate": "beta"},
        "recovery": {"from": "I", "to": "R", "rate": "gamma"},
    },
    "observations": {"cases": {"flow": "infection", "noise": "poisson"}},
}

# Ten arrivals a day, whose likelihood is a product of Poisson probabilities.
ARRIVALS = {
    "compartments": ["X"],
    "parameters": {"daily": 10},
    "flows": {"arrival": {"to": "X", "rate": "daily"}},
    "observations": {"cases": {"flow": "arrival", "noise": "poisson"}},
}


def sir(**fields):
    return epiloom.Model(**SIR | fields)


def arrivals(**fields):
    return epiloom.Model(**ARRIVALS | fields)


def reference_model(name):
    return epiloom.load(REFERENCE / f"{name}.toml")


def outside_data(name):
    """A file that belongs to others, and so is not in this repository."""
    if "EPILOOM_REFERENCE_DATA" not in os.environ:
        pytest.skip("EPILOOM_REFERENCE_DATA is unset, and this data may not be copied here")
    return ROOT / os.environ["EPILOOM_REFERENCE_DATA"] / name


def frame(**columns):
    return pd.DataFrame(columns)


# With a gamma prior, the posterior of the arrivals' rate is a gamma too.
CONJUGATE = arrivals(parameters={"daily": {"prior": "gamma", "shape": 10, "rate": 1}})
COUNTS = [9, 14, 11, 16, 12, 10, 15, 13, 12, 17]
DAILY_COUNTS = frame(day=range(1, 11), cases=COUNTS)


def filtered(model, data, particles=16, seed=0, **method):
    method = epiloom.ParticleFilter(particles=particles, **method)
    return epiloom.filter(model, data, method, seed=seed)


def expected_counts(result, name="cases"):
    if isinstance(result, epiloom.Fit):
        return result.fitted[name].sel(statistic="mean").values
    return result.summarise(()).predictions[name].sel(statistic="mean").values


def refusal(function, *arguments, **keywords):
    """The message with which a call is refused."""
    with pytest.raises(epiloom.InputError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)


def command(*arguments, exits=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


def assert_mean(draws, expected, sds=4):
    """The mean along the first dimension is within Monte Carlo error of the expected one."""
    draws = np.asarray(draws, float)
    error = draws.std(axis=0) / np.sqrt(len(draws))
    np.testing.assert_array_less(
        np.abs(draws.mean(axis=0) - np.asarray(expected)), sds * error + 1e-12
    )


def assert_law(draws, law):
    """Counts pass a Kolmogorov-Smirnov bound against a SciPy law, at a level below 1e-4."""
    values, times = np.unique(np.asarray(draws), return_counts=True)
    reached = np.cumsum(times) / times.sum()
    gaps = [reached - law.cdf(values), reached - times / times.sum() - law.cdf(values - 1)]
    assert np.abs(gaps).max() < 2.3 / np.sqrt(times.sum())


# A birth, two parallel transitions, the way back and a death, between two states.
TANGLE = np.array([[1, -1, -1, 1, 0], [0, 1, 1, -1, -1]])
SIR_INCIDENCE = np.array([[-1, 0], [1, -1], [0, 1]])


def sir_rates(beta=0.4, gamma=0.2):
    return [lambda t, x: beta * x[:, 1] / x.sum(axis=1), lambda t, x: gamma]


def scattered(people, within=None, rate="beta * (kernel @ I)", **fields):
    """An SIR model of individuals at unit density, and their distances."""
    places = np.random.default_rng(0).uniform(0, people**0.5, (people, 2))
    infected = 1.0 * (np.arange(people) < 5)
    distances = {"axis": "person", "geometry": "planar", "coordinates": places, "within": within}
    description = {
        "dynamics": "continuous",
        "strata": {"person": {"levels": people}},
        "distances": {"d": distances},
        "arrays": {"w": {"axes": "person", "values": 0.5 + np.arange(people) % 3}},
        "parameters": {"beta": 0.1, "gamma": 0.2, "scale": 1.0, "kernel": "exp(-d / scale)"},
        "initial": {"S": 1 - infected, "I": infected},
        "flows": SIR["flows"] | {"infection": {"from": "S", "to": "I", "rate": rate}},
    }
    return sir(**description | fields), np.linalg.norm(places[:, None] - places, axis=2)
