"""Continuous and diffusion dynamics of named models, in simulation and in the filter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from support import SIR, arrivals, assert_law, assert_mean, filtered, frame, refusal, scattered, sir

import epiloom

TANGLE = epiloom.Model(
    compartments=["A", "B"],
    parameters={"births": 30, "fast": 0.8, "people": 100},
    initial={"A": "people"},
    flows={
        "birth": {"to": "A", "rate": "births"},
        "first": {"from": "A", "to": "B", "rate": "fast"},
        "second": {"from": "A", "to": "B", "rate": 0.2},
        "back": {"from": "B", "to": "A", "rate": 0.5},
        "death": {"from": "B", "rate": 0.3},
    },
    observations={"cases": {"flow": "first", "delay": {"mean": 1, "stages": 2}, "noise": "exact"}},
)


@pytest.mark.parametrize("dynamics", ["continuous", "sde"])
def test_a_linear_network_has_its_exact_means_and_covariances(dynamics):
    """People move independently, and those who were born make a Poisson count."""
    generator = np.array([[-1, 0.5], [1, -0.8]])
    reach = linalg.expm(2 * generator)[:, 0]
    born = 30 * np.linalg.solve(generator, reach - [1, 0])
    end = epiloom.simulate(TANGLE, 2, 40_000, dynamics=dynamics).sel(time=2)
    counts = np.transpose([end["A"], end["B"]])
    assert_mean(counts, 100 * reach + born)
    expected = np.diag(100 * reach + born) - 100 * np.outer(reach, reach)
    np.testing.assert_allclose(np.cov(counts.T), expected, atol=1.6)


@pytest.mark.parametrize("dynamics", ["continuous", "sde"])
@settings(max_examples=15)
@given(births=st.sampled_from([0, 0.01, 40]), fast=st.floats(0, 20), people=st.integers(0, 300))
def test_counts_are_never_negative_and_flows_account_for_every_change(
    dynamics, births, fast, people
):
    model = TANGLE.set(births=births, fast=fast, people=people, dynamics=dynamics)
    run = epiloom.simulate(model, 3, 200)
    assert run.to_dataarray().min(skipna=False) >= 0
    gained = run["first"] + run["second"] - run["back"] - run["death"]
    np.testing.assert_allclose(gained.cumsum("time"), run["B"], atol=1e-8)
    assert (run["cases"].sum("time") <= run["first"].sum("time") + 1e-8).all()


@pytest.mark.parametrize(
    ("dynamics", "step"), [("continuous", None), ("sde", None), ("discrete", 0.002)]
)
def test_stochastic_dynamics_approach_the_ode_as_the_population_grows(dynamics, step):
    def error(size):
        model = sir(initial={"S": 0.99 * size, "I": 0.01 * size}).set(beta="1 + sin(t) / 2")
        random = epiloom.simulate(model.set(dynamics=dynamics, step=step), 12, 16)["R"]
        return float(np.sqrt(((random - epiloom.simulate(model, 12)["R"][0]) ** 2).mean())) / size

    small, large = error(1000), error(100_000)
    assert 5 < small / large < 20
    assert large < 0.006


def test_a_diffusion_of_a_huge_population_is_the_ode_even_when_it_is_fast():
    model = sir(initial={"S": 1e14, "I": 1e11}).set(beta=12, gamma=4)
    runs = [epiloom.simulate(model, 4, dynamics=dynamics)["R"] for dynamics in ("sde", "ode")]
    np.testing.assert_allclose(*runs, rtol=2e-3)


def test_a_diffusion_has_the_event_processs_spread_in_an_epidemic():
    model = sir(initial={"S": 9900, "I": 100})
    runs = [
        epiloom.simulate(model, 30, 4000, every=10, dynamics=d)["I"][:, 1:]
        for d in ("sde", "continuous")
    ]
    np.testing.assert_allclose(*(run.std("draw") for run in runs), rtol=0.06)


def test_a_chain_of_infections_dies_out_as_often_as_branching_theory_says():
    model = sir(dynamics="continuous", initial={"S": 3000, "I": 2}).set(beta=0.6)
    sizes = epiloom.simulate(model, 400, 4000, every=400)["R"][:, -1]
    assert_mean(sizes < 100, (0.2 / 0.6) ** 2)


def test_delays_sampling_and_seasons_are_exact_in_continuous_time():
    seen = {
        "compartment": "X",
        "rate": "1 + sin(t)",
        "delay": {"mean": 2, "stages": 2},
        "noise": "exact",
    }
    model = arrivals(observations={"cases": seen}, initial={"X": 5}).set(daily=0)
    expected = epiloom.simulate(model, 6, every=3)["cases"][0, 2]
    runs = epiloom.simulate(model, 6, 20_000, every=3, dynamics="continuous")
    assert_law(runs["cases"][:, 2], stats.poisson(float(expected)))


def test_the_filter_on_events_gives_the_exact_forward_recursions_likelihood():
    states = [(s, i) for s in range(7) for i in range(9 - s)]
    generator = np.zeros((len(states),) * 2)
    for row, (s, i) in enumerate(states):
        for target, rate in [((s - 1, i + 1), 1.2 * s * i / 8), ((s, i - 1), 0.4 * i)]:
            if rate:
                generator[row, [states.index(target), row]] += [rate, -rate]
    infected, counts = np.subtract.outer(*[np.array(states)[:, 0]] * 2), [2, 0, 3, 1]
    chances = np.eye(len(states))[states.index((6, 2))]
    for count in counts:
        chances = chances @ (linalg.expm(generator) * stats.poisson.pmf(count, infected.clip(0)))
    model = sir(dynamics="continuous", initial={"S": 6, "I": 2}).set(beta=1.2, gamma=0.4)
    result = filtered(model, frame(day=[1, 2, 3, 4], cases=counts), 100_000)
    assert result.log_likelihood == pytest.approx(np.log(chances.sum()), abs=0.03)


@pytest.mark.slow
def test_a_diffusion_filters_fits_and_forecasts_as_the_event_process_does():
    prior = {"prior": "lognormal", "mean": 0.4, "sd": 0.05}
    model = sir(initial={"S": 1950, "I": 50}, parameters=SIR["parameters"] | {"beta": prior})
    data = frame(day=range(1, 9), cases=[22, 25, 33, 30, 45, 52, 55, 66])
    fits = [
        epiloom.fit(model.set({"filter.particles": 10_000}, dynamics=dynamics), data, "liu-west")
        for dynamics in ("sde", "continuous")
    ]
    assert fits[0].log_evidence == pytest.approx(fits[1].log_evidence, abs=0.15)
    np.testing.assert_allclose(
        *(epiloom.forecast(fit).draws["cases"].mean("draw") for fit in fits), 0.02
    )


@pytest.mark.parametrize(("people", "within"), [(60, None), (2100, 1.5)])
def test_observations_and_latents_follow_column_updates(people, within):
    model, _ = scattered(
        people,
        within,
        "beta * x * (kernel @ I)",
        latents={"x": {"process": "ar1", "median": 3, "tau": 3, "sigma": 0.2}},
        observations={
            "cases": {"flow": "infection", "noise": "exact"},
            "own": {"flow": "recovery", "per": "person", "delay": {"mean": 1}, "noise": "exact"},
        },
    )
    runs = epiloom.simulate(model, 6, 150, every=3)
    assert (runs["cases"] == runs["infection"].sum("person")).all()
    assert (runs["own"].cumsum("time") <= runs["R"]).all()
    assert runs["own"].any()
    fine = epiloom.simulate(model.set(dynamics="discrete", step=0.1), 6, 150, every=3)
    totals = [run["cases"].sum("time") for run in (runs, fine)]
    assert stats.ttest_ind(*totals).pvalue > 1e-3


@pytest.mark.parametrize("dynamics", [pytest.param("continuous", marks=pytest.mark.slow), "sde"])
def test_faults_are_named_and_nothing_hangs(dynamics):
    model = sir(dynamics=dynamics).set({"flows.recovery.rate": "0.2 - 0.021 * t"})
    assert "flows.recovery.rate: is -" in refusal(epiloom.simulate, model, 20)
    exploding = arrivals(dynamics=dynamics).set({"flows.arrival.rate": "X * X + 1"})
    assert refusal(epiloom.simulate, exploding, 50).startswith("on the way to day")


def test_a_fault_among_neighbours_names_its_own_unit():
    model, _ = scattered(2100, 2.5, "beta * (kernel @ I) + 1e-3")
    model = model.set({"flows.recovery.rate": "gamma - I * (w > 2) * (kernel @ I > 1.5)"})
    message = refusal(epiloom.simulate, model, 50, every=50)
    assert "flows.recovery.rate: is -0.8 for person" in message
    assert int(message.split("person ")[1].split()[0]) % 3 == 2


@pytest.mark.parametrize(("start", "length", "pace"), [(2, 0.1, 0), (2.1, 0.05, 0), (9, 1, 12)])
def test_a_diffusion_has_the_variance_of_a_brief_pulse_and_of_a_fast_turnover(start, length, pace):
    model = epiloom.Model(
        compartments=["X"],
        parameters={"a": start, "b": length, "pace": pace},
        initial={"X": 10_000},
        flows={
            "birth": {"to": "X", "rate": "pace * 10000"},
            "death": {"from": "X", "rate": "pace + (a <= t < a + b) * 0.2 / b"},
        },
    )
    end = epiloom.simulate(model, 3, 20_000, every=3, dynamics="sde")["X"][:, -1]
    expected = 10_000 if pace else stats.binom(10_000, np.exp(-0.2)).var()
    assert end.var() == pytest.approx(expected, rel=0.04)
