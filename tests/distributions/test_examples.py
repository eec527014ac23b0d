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
    dates, random = example["line_list"](children), np.random.default_rng(0)
    onset, removed = (
        (dates[name] - pd.Timestamp("1861-10-10")).dt.days.to_numpy() - random.random(len(dates))
        for name in ("onsets", "removals")
    )
    infected = onset - 9
    home, grade, x, y = (
        children[name].to_numpy() for name in ["family_ID", "class", "x_loc", "y_loc"]
    )
    nearby = 0.004 * np.exp(-np.hypot(x[:, None] - x, y[:, None] - y) / 90)
    pair = np.where(home[:, None] == home, 0.2, nearby)
    pair += 0.02 * (grade[:, None] == grade) * (grade > 0)
    at = infected[:, None]
    pressure = 0.002 + (pair * ((onset < at) & (at < removed))).sum(axis=1)
    escaped = 0.002 * at.sum() + (pair * (np.minimum(at, removed) - np.minimum(at, onset))).sum()
    expected = np.log(pressure).sum() - escaped
    for since, until, mean in [(infected, onset, 9), (onset, removed, 8)]:
        expected -= len(dates) * np.log(mean) + (until - since).sum() / mean

    values = {"outside": 0.002, "household": 0.2, "school": 0.02, "village": 0.004, "metres": 90}
    law = epiloom.as_distribution(example["village"](children), values)
    times = dates[["child"]].assign(infection=infected, onset=onset, removal=removed)
    events = law.from_dataframe(times.melt("child", var_name="flow", value_name="time"))
    assert float(law.log_prob(events)) == pytest.approx(expected)


@pytest.mark.slow
def test_hagelloch_is_fitted_with_hidden_infection_times(line_list, monkeypatch):
    monkeypatch.setattr(sys, "argv", [HAGELLOCH, str(line_list)])
    example = runpy.run_path(HAGELLOCH, run_name="__main__")
    table = example["fit"].parameters.set_index("name")
    assert example["fit"].verdict.trusted
    assert table.loc["household", "q0.025"] > table.loc["school", "q0.975"]
    dates = example["line_list"](example["children"]).astype({"child": str}).set_index("child")
    waits = (dates["onsets"] - example["by_child"][0.5]).dt.days
    assert 3 <= waits.median() <= 11
