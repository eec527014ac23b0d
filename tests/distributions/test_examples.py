"""The programs in `examples/`."""

import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, assert_mean, outside_data

import epiloom

THREE_UNITS = str(ROOT / "examples/three_units/three_units.py")
HAGELLOCH = str(ROOT / "examples/hagelloch/hagelloch.py")


@pytest.fixture
def line_list():
    return outside_data("data/samples/measles_hagelloch_1861.csv")


@pytest.mark.slow
def test_three_units_draws_the_epidemics_of_an_independent_simulator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(THREE_UNITS, run_name="__main__")
    assert (tmp_path / "three_units.png").exists()
    assert np.isfinite(example["score"])
    infections = example["model"].sample(20_000, seed=1)[..., 0].sum(axis=(1, 2))
    assert_mean(np.transpose([infections, infections == 0, infections > 50]), [157.5, 0.255, 0.622])


def test_hagellochs_likelihood_is_the_classical_sum_over_pairs(line_list):
    example, children = runpy.run_path(HAGELLOCH), pd.read_csv(line_list)
    infected, onset, removed = example["histories"](children).to_numpy().clip(0).T
    home, grade, x, y = (
        children[name].to_numpy() for name in ["family_ID", "class", "x_loc", "y_loc"]
    )
    distance = np.hypot(x[:, None] - x, y[:, None] - y)
    pair = 0.2 * (home[:, None] == home) + 0.02 * (grade[:, None] == grade) * (grade > 0)
    pair += 0.004 * np.exp(-distance / 90)
    at = infected[:, None]
    pressure = 0.002 + (pair * ((onset < at) & (at < removed))).sum(axis=1)
    escaped = 0.002 * at.sum() + (pair * (np.minimum(at, removed) - np.minimum(at, onset))).sum()
    expected = np.log(pressure[infected > 0]).sum() - escaped
    for since, until, mean in [(infected, onset, 9), (onset, removed, 8)]:
        expected -= (until > 0).sum() * np.log(mean) + (until - since).sum() / mean

    model, events = example["outbreak"](line_list)
    values = {"outside": 0.002, "household": 0.2, "school": 0.02, "village": 0.004, "metres": 90}
    assert float(epiloom.as_distribution(model, values).log_prob(events)) == pytest.approx(expected)


@pytest.mark.slow
def test_hagelloch_is_fitted(line_list, monkeypatch):
    monkeypatch.setattr(sys, "argv", [HAGELLOCH, str(line_list)])
    table = runpy.run_path(HAGELLOCH, run_name="__main__")["table"].astype(float)
    assert (table["r_hat"] < 1.05).all()
    assert table.loc["household", "5.0%"] > table.loc["school", "95.0%"]
