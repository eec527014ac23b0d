"""Faults that show only during a run get one message too, and nothing hangs."""

import pytest
from support import ARRIVALS, arrivals, filtered, frame, refusal, sir

import epiloom

DAYS = frame(day=range(1, 21), cases=5)


@pytest.mark.parametrize(
    "settings", [{}, {"step": 0.25}, {"dynamics": "discrete"}], ids=["adaptive", "rk4", "discrete"]
)
def test_a_rate_that_turns_negative_is_named_with_its_time(settings):
    model = sir(**settings).set({"flows.recovery.rate": "0.2 - 0.021 * t"})
    message = refusal(epiloom.simulate, model, days=20)
    assert "flows.recovery.rate: is -" in message
    assert message.startswith(("on the way to day 10", "on the way to day 11"))


def test_the_filter_names_a_fault_that_only_some_particles_meet():
    latent = {"process": "ar1", "median": 3, "tau": 2, "sigma": 1, "link": "identity"}
    model = arrivals(parameters={}, latents={"daily": latent}, dynamics="discrete")
    assert "flows.arrival.rate: is -" in refusal(filtered, model, DAYS, 1000)


def test_a_negative_expected_count_is_named():
    model = arrivals().set({"observations.cases.mean": "count - 1.5 * t"})
    assert "observations.cases.mean: is -" in refusal(filtered, model, DAYS)


def test_a_prior_that_reaches_outside_a_rates_range_is_named():
    model = arrivals(parameters={"daily": {"prior": "normal", "mean": 5, "sd": 5}})
    assert "flows.arrival.rate: is -" in refusal(epiloom.fit, model, DAYS)


def test_a_prior_that_makes_an_initial_count_negative_is_named():
    model = sir().set({"beta": {"prior": "uniform", "low": 0, "high": 1.1}})
    model = model.set({"initial.R": "100 * (1 - beta)"})
    assert "initial.R: is -" in refusal(epiloom.fit, model, DAYS)


@pytest.mark.parametrize("rate", ["X * X + 1", "exp(X)"])
def test_a_solution_that_blows_up_is_refused(rate):
    message = refusal(epiloom.simulate, arrivals().set({"flows.arrival.rate": rate}), days=5)
    assert message.startswith(("on the way to day 1", "on the way to day 2"))


def test_a_flow_too_fast_to_follow_is_named():
    model = arrivals(flows=ARRIVALS["flows"] | {"exit": {"from": "X", "rate": 1e9}})
    assert "The fastest is flows.exit, at 1e+09" in refusal(epiloom.simulate, model)


def test_a_count_held_at_a_threshold_is_named_and_a_step_follows_it():
    model = sir().set(beta="where(I > 50, 0.1, 0.5)")
    assert "held at the threshold in 'where(I > 50" in refusal(epiloom.simulate, model, 12)
    run = epiloom.simulate(model.set(step="1 / 512"), 12)
    assert run["I"][0, -1] == pytest.approx(50, abs=0.05)


def test_a_request_past_a_limit_is_refused_before_it_takes_memory():
    assert "the limit is" in refusal(epiloom.simulate, sir(), days=1e12)
    assert "the limit is" in refusal(epiloom.simulate, sir(), draws=10**9)
    assert "the limit is" in refusal(filtered, sir(), DAYS, 10**10)
