"""Marked arrivals that move people, against the compound Poisson process."""

import numpy as np
import pytest
from scipy import stats
from support import assert_law, assert_mean, frame, refusal, sir

import epiloom


def seeded(mark, flow=None, **fields):
    description = {
        "compartments": ["S", "I"],
        "initial": {"S": 1e6},
        "latents": {"imports": {"process": "arrivals", "rate": 0.8, **mark}},
        "flows": {"seeding": {"from": "S", "to": "I", "at": "imports", **(flow or {})}},
    }
    return epiloom.Model(**description | fields)


def ends(model, days=3):
    return epiloom.simulate(model, days, 20_000, every=days).isel(time=-1)


@pytest.mark.parametrize("dynamics", ["ode", "discrete", "continuous"])
def test_several_may_arrive_in_a_day_and_each_moves_its_size(dynamics):
    seen = {"cases": {"flow": "seeding", "noise": "exact"}}
    last = ends(seeded({"size": 5}, dynamics=dynamics, observations=seen))
    assert_law((last["I"] / 5).round(9), stats.poisson(2.4))
    np.testing.assert_allclose([last["seeding"], last["cases"], 1e6 - last["S"]], [last["I"]] * 3)


def test_gamma_sizes_add_up():
    moved = ends(seeded({"size": 5, "size_sd": 4}))["I"].values
    assert_mean(moved, 2.4 * 5)
    assert_mean((moved - 12) ** 2, 2.4 * (25 + 16))
    assert_mean(moved == 0, np.exp(-2.4))


@pytest.mark.parametrize("mark", [{"share": 0.2}, {"share": 0.2, "concentration": 1}])
def test_each_share_is_of_those_who_are_left(mark):
    left = ends(seeded(mark))["S"].values / 1e6
    second = stats.beta(0.8, 0.2).moment(2) if "concentration" in mark else 0.64
    assert_mean(left, np.exp(-2.4 * 0.2))
    assert_mean(left**2, np.exp(-2.4 * (1 - second)))


def test_a_mark_is_drawn_from_all_sources_by_their_counts_and_never_overdraws_them():
    model = seeded(
        {"size": 7, "rate": "0.8 * (sum(I) == 0)", "every": 0.01},
        {"from": ["S", "R"]},
        compartments=["S", "R", "I"],
        dynamics="continuous",
        strata={"age": {"levels": 2}},
        initial={"S": [1, 6], "R": [3, 0]},
    )
    last = ends(model)
    once = last.isel(draw=(last["I"].sum("age") == 7).values)
    assert set(np.unique(last["I"].sum("age"))) == {0, 7, 10}
    assert_mean(last["I"].sum("age") == 0, np.exp(-2.4))
    assert_mean(once["S"], [0.3, 1.8])
    assert min(last["S"].min(), last["R"].min()) == 0


def test_an_arrival_can_bring_a_new_strain_to_one_place():
    model = sir(
        dynamics="discrete", strata={"place": {"levels": 2}}, parameters={"beta": 0, "gamma": 0}
    )
    model = model.with_strains(["old", "new"], "complete").set({"initial.I": 0})
    latent = {"process": "arrivals", "rate": [0, 50], "size": 1, "per": "place"}
    model = model.model_copy(update={"latents": {"imports": latent}})
    flow = {"from": "S", "to": "I", "at": "imports", "into": {"strain": "new"}}
    last = epiloom.simulate(model.with_flows(seeding=flow), 1, 4000).isel(time=-1)
    assert_mean(last["I"], [[0, 0], [0, 50]])


def test_arrivals_that_no_flow_can_take_are_refused():
    assert "needs a from" in refusal(seeded, {"share": 0.1}, {"from": None})
    assert "unknown latent of arrivals" in refusal(seeded, {"size": 1}, {"at": "import"})
    model = seeded({"size": 1}, observations={"cases": {"flow": "seeding", "noise": "poisson"}})
    data = frame(day=[1, 2], cases=[0, 1])
    for method in ("ukf", "enkf"):
        assert "latents.imports: has arrivals" in refusal(epiloom.filter, model, data, method)
    assert "jumps" in refusal(epiloom.as_distribution, model, {"imports": 0}, days=2)
