import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from support import arrivals, frame, reference_model, refusal, sir

import epiloom

SEIRS = epiloom.Model(
    compartments=["S", "E", "I", "R"],
    parameters={"beta": 1, "onset": 0.5, "gamma": 0.25, "waning": 0.01, "mu": 1e-4, "size": 6e7},
    initial={"S": "size - 1", "I": 1},
    flows={
        "birth": {"to": "S", "rate": "mu * N"},
        "infection": {"from": "S", "to": "E", "by": "I", "rate": "beta * (1 + cos(t / 58) / 5)"},
        "illness": {"from": "E", "to": "I", "rate": "onset"},
        "recovery": {"from": "I", "to": "R", "rate": "gamma"},
        "loss": {"from": "R", "to": "S", "rate": "waning"},
        "death": {"from": "R", "rate": "mu"},
    },
)


def scipys_seirs(days, beta, onset, gamma, waning, mu, size):
    def field(t, state):
        s, e, i, r = state
        infected = beta * (1 + np.cos(t / 58) / 5) * s * i / state.sum()
        ill, recovered = onset * e, gamma * i
        gained = mu * state.sum() + waning * r
        return [gained - infected, infected - ill, ill - recovered, recovered - (waning + mu) * r]

    start, times = [size - 1, 0, 1, 0], np.arange(days + 1)
    options = {"rtol": 1e-12, "atol": 1e-60, "first_step": 1e-8, "max_step": 1}
    return solve_ivp(field, (0, days), start, "DOP853", times, **options).y


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"beta": 9, "onset": 5, "gamma": 3},
        {"waning": 5e-4, "beta": 2},
        {"onset": 40, "size": 50},
    ],
    ids=["plain", "fast", "deep trough", "stiff"],
)
def test_without_a_step_every_count_is_accurate_to_a_millionth(changes):
    model = SEIRS.set(changes)
    run = epiloom.simulate(model, days=730).isel(draw=0)
    expected = scipys_seirs(730, **model.parameters)
    np.testing.assert_allclose([run[name] for name in "SEIR"], expected, rtol=1e-6)


@settings(max_examples=20)
@given(beta=st.floats(0.01, 20), gamma=st.floats(0.01, 5))
def test_an_sir_keeps_its_invariant_its_people_and_its_signs(beta, gamma):
    run = epiloom.simulate(sir().set(beta=beta, gamma=gamma), days=60).isel(draw=0)
    np.testing.assert_allclose(run["S"] + run["I"] + run["R"], 1000, rtol=1e-12)
    expected = 990 * np.exp(-beta / gamma * run["R"] / 1000)
    np.testing.assert_allclose(run["S"], expected, rtol=1e-6, atol=1e-30)
    np.testing.assert_allclose(run["infection"].cumsum(), 990 - run["S"], rtol=1e-6)
    assert run.to_dataarray().min() >= 0


@pytest.mark.parametrize("step", [None, 0.5])
@pytest.mark.parametrize(
    ("rate", "arrived"),
    [
        ("where(2.3 <= t < 2.31, 100, 0)", 1),
        ("100 * (t % 7 > 3.35) * (t % 7 < 3.36)", 3),
        ("100 * (t / 7 >= 1.48) * (t / 7 < 1.49)", 7),
        ("100 * (abs(t - 10.45) < 0.005)", 1),
        ("max(0, 1 - 100 * abs(t - 10.45))", 0.01),
        ("cos(t - 0.4) > cos(0.04)", 4 * 0.08),
        (lambda t: 100.0 * (t > 10.4) * (t < 10.41), 1),
    ],
    ids=["window", "weekly", "scaled", "absolute", "spike", "crest", "function"],
)
def test_a_rate_that_switches_on_briefly_between_rows_is_not_missed(rate, arrived, step):
    run = epiloom.simulate(arrivals(step=step).set({"flows.arrival.rate": rate}), 21, every=7)
    assert run["X"][0, -1] == pytest.approx(arrived, rel=1e-6)


def test_each_particle_meets_its_own_switch():
    model = arrivals(parameters={"daily": 0, "day": {"prior": "uniform", "low": 2, "high": 12}})
    model = model.set({"flows.arrival.rate": "100 * (day < t < day + 0.1)"})
    fit = epiloom.fit(model, frame(day=[1, 2], cases=0))
    np.testing.assert_allclose(epiloom.forecast(fit, 12).states["X"][:, -1], 10)


def test_a_function_is_run_with_what_it_closes_over_now():
    def rate():
        return daily

    for daily in (10, 20):
        model = arrivals(step=1).set({"flows.arrival.rate": rate})
        assert epiloom.simulate(model, 1)["X"][0, -1] == pytest.approx(daily)
    daily = 30
    assert epiloom.simulate(model, 1)["X"][0, -1] == pytest.approx(30)


def test_a_step_is_checked_over_the_forecast_too():
    model = sir(step=1, initial={"S": 1e6, "I": 10}).set(beta="where(t < 14, 0.3, 1.8)")
    fit = epiloom.fit(model, frame(day=[7, 14], cases=[30, 60]))
    assert refusal(epiloom.forecast, fit, 3).startswith("step: 1 is too long")


def test_a_jump_that_no_comparison_announces_is_still_solved_accurately():
    model = arrivals().set({"flows.arrival.rate": "floor(t / 1.3)"})
    assert epiloom.simulate(model, 4)["X"][0, -1] == pytest.approx(1.3 + 2.6 + 0.3, rel=1e-6)


def test_fixed_steps_reproduce_configurable_epis_noise_free_example():
    still = {"latents.Rt.sigma": 0, "latents.Rt.initial_sd": 0}
    run = epiloom.simulate(reference_model("seirs").set(still), days=20).isel(draw=0)
    expected = {
        "S": [9959.144384, 2924.828277],
        "E": [22.460625, 1108.374],
        "I": [9.313966, 610.064682],
        "R": [9.081026, 5356.733042],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(run[name].sel(time=[1, 20]), values, rtol=1e-6)


@pytest.mark.parametrize("gamma", [1.2, 30])
def test_a_step_that_is_too_long_is_refused_naming_one_that_does(gamma):
    model = sir(step=1).set(beta=2.5 * gamma, gamma=gamma)
    message = refusal(epiloom.simulate, model, days=20)
    assert message.startswith("step: 1 is too long")
    advised = re.search(r'step = "?([\d./ ]+?)"? would do', message)[1]
    run, exact = (epiloom.simulate(model.set(step=step), days=20) for step in (advised, None))
    np.testing.assert_allclose(run["R"], exact["R"], rtol=2e-3)


def test_a_latent_that_outruns_the_step_never_makes_a_count_negative():
    latent = {"process": "ar1", "median": 0.2, "tau": 1, "sigma": 1.8}
    model = sir(step=0.5, parameters={"gamma": 0.2}, latents={"beta": latent})
    runs = epiloom.simulate(model, days=30, draws=300)
    assert runs["beta"].max() > 50
    assert runs.to_dataarray().min() >= 0
    np.testing.assert_allclose(runs["S"] + runs["I"] + runs["R"], 1000)


def test_nothing_is_floored_or_reseeded():
    assert not epiloom.simulate(sir(initial={"S": 1000}), days=60)["I"].any()
    fading = epiloom.simulate(sir().set(beta=0, gamma=1), days=60)["I"][0]
    np.testing.assert_allclose(fading, 10 * np.exp(-np.arange(61)), rtol=1e-6)
