"""The particle filter against likelihoods that were worked out elsewhere."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import REFERENCE, assert_mean, filtered, outside_data, reference_model

import epiloom

pytestmark = pytest.mark.filterwarnings("ignore:.*particles were effective")

# The log-likelihood, and the error of that figure itself.
KNOWN = {
    "sir_small": (-240.7578, 0),
    "sir_large": (-780.50, 0.01),
    "seirs": (-178.16, 0.03),
    "boarding_school": (-63.82, 0.01),
}


def data_of(name):
    if name == "boarding_school":
        return outside_data("oracles/pomp/boarding_school_flu.csv")
    return REFERENCE / f"{name}.csv"


@pytest.mark.parametrize("seeds", [20, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("resample_below", [0.5, 1])
@pytest.mark.parametrize("name", KNOWN)
def test_known_log_likelihoods_are_met_within_monte_carlo_error(name, resample_below, seeds):
    model, data, (known, known_error) = reference_model(name), data_of(name), KNOWN[name]
    runs = [filtered(model, data, 10_000, s, resample_below=resample_below) for s in range(seeds)]
    estimates = np.array([run.log_likelihood for run in runs])
    assert estimates.std() < 0.3
    error = np.hypot(estimates.std() / np.sqrt(seeds), known_error)
    assert special.logsumexp(estimates) - np.log(seeds) == pytest.approx(known, abs=4 * error)


def test_each_day_agrees_with_the_exact_forward_recursion():
    exact = pd.read_csv(REFERENCE / "sir_small_exact.csv")
    runs = [
        filtered(reference_model("sir_small"), data_of("sir_small"), 10_000, s) for s in range(16)
    ]
    assert_mean([run.conditional_log_likelihood for run in runs], exact["conditional_loglik"], 5)
    for name in "SI":
        means = [run.summarise(()).states[name].sel(statistic="mean") for run in runs]
        assert_mean(means, exact[f"filtered_mean_{name}"], 5)


@pytest.mark.parametrize(
    "name", ["boarding_school", "metapop", "seirs", "sir_large", "sir_small", "two_ages"]
)
def test_every_reference_model_simulates_and_keeps_its_people(name):
    model = reference_model(name)
    runs = epiloom.simulate(model, days=30, draws=3)
    people = runs[list(model.compartments)].to_dataarray().sum(["variable", *model.strata])
    np.testing.assert_allclose(people, people[0, 0])
    assert runs["R"].sel(time=30).sum() > 0
    assert runs.to_dataarray().min(skipna=False) >= 0


def test_other_values_seeds_counts_and_lengths_compile_nothing(compilations):
    model, data = reference_model("seirs"), pd.read_csv(data_of("seirs"))
    first = filtered(model, data, 10_000)
    compilations.clear()
    other = model.set({"R0": 1.7, "initial.S": 9000, "flows.onset.rate": 0.4, "step": 0.125})
    second = filtered(
        other, data[:40].assign(reports=data["reports"] + 1), 10_000, seed=5, resample_below=0.9
    )
    assert second.log_likelihood != first.log_likelihood
    assert not compilations
    filtered(model, data, 77)
    assert compilations
