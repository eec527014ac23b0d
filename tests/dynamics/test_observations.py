import numpy as np
import pytest
from scipy import integrate, stats
from support import (
    arrivals,
    assert_law,
    assert_mean,
    expected_counts,
    filtered,
    frame,
    reference_model,
    sir,
)

import epiloom


def decay(dynamics="ode", **observation):
    """A thousand people who each leave at the rate 0.5."""
    return epiloom.Model(
        compartments=["I"],
        dynamics=dynamics,
        initial={"I": 1000},
        flows={"leaving": {"from": "I", "rate": 0.5}},
        observations={"cases": {"noise": "exact"} | observation},
    )


def test_flows_samples_and_occupancies_have_their_closed_forms():
    left = 1000 * np.exp(-0.5 * np.arange(6))
    for observation, expected in [
        ({"flow": "leaving", "mean": "0.3 * count + t"}, -0.3 * np.diff(left) + np.arange(1, 6)),
        ({"compartment": "I", "rate": 0.1}, -0.2 * np.diff(left)),
        ({"occupancy": "I"}, left[1:]),
    ]:
        run = epiloom.simulate(decay(**observation), days=5).isel(draw=0)
        np.testing.assert_allclose(run["cases"][1:], expected, rtol=1e-6)
        np.testing.assert_allclose(run["I"], left, rtol=1e-6)  # observing removes nobody


def test_a_delay_is_a_convolution_with_an_erlang_law():
    erlang = stats.gamma(3, scale=4 / 3)

    def reported_by(day):
        return integrate.quad(lambda s: 500 * np.exp(-0.5 * s) * erlang.cdf(day - s), 0, day)[0]

    run = epiloom.simulate(decay(flow="leaving", delay={"mean": 4, "stages": 3}), days=12)
    np.testing.assert_allclose(run["cases"][0].cumsum(), list(map(reported_by, range(13))), 1e-6)


def test_a_discrete_delay_reports_everyone_once_and_keeps_its_mean():
    model = decay("discrete", flow="leaving", delay={"mean": 1.5, "stages": 2})
    runs = epiloom.simulate(model, days=60, draws=500)
    assert (runs["cases"].sum("time") == 1000).all()
    assert (runs["cases"].cumsum("time") <= runs["leaving"].cumsum("time")).all()
    assert_mean(((runs["cases"] - runs["leaving"]) * runs["time"]).sum("time") / 1000, 1.5)


def test_discrete_sampling_is_a_random_count():
    runs = epiloom.simulate(decay("discrete", compartment="I", rate=0.01), days=1, draws=20_000)
    assert_law(runs["cases"][:, 1], stats.poisson(10))


def test_the_noise_that_is_drawn_is_the_noise_that_is_scored():
    seen = {"flow": "arrival", "noise": "negative_binomial", "dispersion": 4}
    model, law = arrivals(observations={"cases": seen}), stats.nbinom(4, 4 / 14)
    assert_law(epiloom.simulate(model, days=1, draws=20_000)["cases"][:, 1], law)
    result = filtered(model, frame(day=[1, 2], cases=[0, 31]))
    assert result.log_likelihood == pytest.approx(law.logpmf([0, 31]).sum())
    np.testing.assert_allclose(result.predictions["cases"].sel(statistic="sd"), law.std())


def test_exact_counts_of_a_random_flow_have_that_flows_likelihood():
    model = decay("discrete", flow="leaving").set({"initial.I": 20})
    result = filtered(model, frame(day=[1, 2, 3], cases=[8, 5, 2]), 100_000)
    expected = stats.binom.logpmf([8, 5, 2], [20, 12, 7], -np.expm1(-0.5)).sum()
    assert result.log_likelihood == pytest.approx(expected, abs=0.05)


def test_an_observation_is_summed_over_the_axes_not_in_per():
    people = np.array([[100.0, 200, 300], [400, 500, 600]])
    exact = {"occupancy": ["S", "I"], "noise": "exact"}
    model = sir(
        strata={"age": {"levels": ["y", "o"]}, "place": {"levels": ["a", "b", "c"]}},
        initial={"S": people, "I": 1},
        observations={
            "all": {"flow": ["infection", "recovery"], "noise": "exact"},
            "by_place": exact | {"per": "place", "mean": {"a": "count", "b": "count / 2", "c": 0}},
            "turned": exact | {"per": ["place", "age"]},
        },
    )
    run = epiloom.simulate(model, days=3).isel(draw=0)
    unrecovered, moved = run["S"] + run["I"], run["infection"] + run["recovery"]
    np.testing.assert_allclose(run["all"], moved.sum(["age", "place"]))
    np.testing.assert_allclose(run["by_place"], unrecovered.sum("age") * [1, 0.5, 0])
    np.testing.assert_allclose(run["turned"], unrecovered.transpose("time", "place", "age"))


def test_sampling_through_a_delay_reproduces_configurable_epis_reports():
    model = reference_model("seirs").set({"latents.Rt.sigma": 0, "latents.Rt.initial_sd": 0})
    means = expected_counts(filtered(model, frame(day=range(1, 21), reports=np.nan)), "reports")
    np.testing.assert_allclose(means[[0, -1]], [1.955678, 627.118365], rtol=1e-6)
