"""Named models as distributions. Their shortcuts must agree with plain rate functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import SIR, SIR_INCIDENCE, arrivals, assert_law, assert_mean, refusal, scattered, sir

import epiloom
from epiloom.dynamics import hazards

AR1 = {"process": "ar1", "median": 1, "tau": 5, "sigma": 0.3}


def keeper_of(law):
    network = law._network
    counts = network.split(jnp.asarray(law.initial_state), network.states)
    return type(hazards.keeper(*network.bind(counts), counts, fewest_units=32)).__name__


def plain_twin(law, infection):
    rates = [infection, lambda t, x: 0.2]
    return epiloom.ContinuousTimeStateTransitionModel(
        rates, SIR_INCIDENCE, law.initial_state, 1, end_time=law.end_time
    )


def assert_drawn_from(law, events):
    """Waits times the total hazard are exponential, and events' ranks by hazard are uniform."""
    states = law.compute_state(events)
    used = np.asarray(events.time < np.inf)
    since = np.append(0, events.time[:-1])[used]
    rates = jax.vmap(
        lambda t, x: jnp.stack([law.transition_rate_fn[0](t, x) * x[:, 0], 0.2 * x[:, 1]], 1)
    )
    table = np.asarray(rates((since + events.time[used]) / 2, states[used])).reshape(len(since), -1)
    assert stats.kstest(table.sum(axis=1) * (events.time[used] - since), "expon").pvalue > 1e-3
    chosen = (np.arange(len(since)), np.asarray(2 * events.unit[used] + events.transition[used]))
    jitter = np.random.default_rng(0).random(len(since)) * table[chosen]
    assert (
        stats.kstest((table.cumsum(axis=1)[chosen] - jitter) / table.sum(axis=1), "uniform").pvalue
        > 1e-3
    )


@pytest.mark.parametrize(
    ("people", "within", "rate", "infection", "kept"),
    [
        (400, None, "beta * (kernel @ I)", lambda K, w, t, i: K @ i, "ByColumn"),
        (
            400,
            3,
            "beta * w * ((w * I) @ (w * kernel))",
            lambda K, w, t, i: w * (w * w * i @ K),
            "ByColumn",
        ),
        (
            400,
            None,
            "beta * (1 + sin(t) / 9) * (kernel @ I)",
            lambda K, w, t, i: (1 + jnp.sin(t) / 9) * (K @ i),
            "ByColumn",
        ),
        (
            400,
            None,
            "beta * (kernel @ (I / (1 + sum(I) / 99)))",
            lambda K, w, t, i: K @ i / (1 + i.sum() / 99),
            "Afresh",
        ),
        (
            2100,
            2.5,
            "beta * sqrt((w * kernel) @ I) * 2",
            lambda K, w, t, i: 2 * jnp.sqrt(w * (K @ i)),
            "Nearby",
        ),
        (
            2100,
            2.5,
            "beta * (kernel @ I) * where(t < 6, 3, 2)",
            lambda K, w, t, i: K @ i * jnp.where(t < 6, 3, 2),
            "Nearby",
        ),
        (
            2100,
            2.5,
            "beta * (2 * kernel @ I + sum(I) / 999)",
            lambda K, w, t, i: 2 * K @ i + i.sum() / 999,
            "ByColumn",
        ),
    ],
    ids=["dense", "transposed", "seasonal", "not local", "sparse", "switching", "with a total"],
)
def test_each_shortcut_draws_and_scores_as_plain_rate_functions_do(
    people, within, rate, infection, kept
):
    model, distances = scattered(people, within, rate)
    kernel = np.exp(-distances) * (distances <= (within or np.inf))
    law, w = epiloom.as_distribution(model, days=20, num_steps=600), 0.5 + np.arange(people) % 3
    twin = plain_twin(law, lambda t, x: 0.1 * infection(kernel, w, t, x[:, 1]))
    events = law.sample(seed=1)
    assert keeper_of(law) == kept
    assert (events.time < np.inf).sum() > 150
    assert law.log_prob(events) == pytest.approx(float(twin.log_prob(events)), rel=1e-10)
    assert_drawn_from(twin, events)


@pytest.mark.parametrize(("people", "within"), [(400, None), (2100, 2.5)])
@pytest.mark.slow
def test_gradients_pass_through_a_kernel_with_an_infinite_diagonal(people, within):
    model, distances = scattered(people, within)
    model = model.set(kernel="where(d > 0, d ** -scale, 0)")
    law = epiloom.as_distribution(model, days=9, num_steps=300)
    events, inside = law.sample(seed=2), (distances > 0) & (distances <= (within or np.inf))

    def plain(p):
        kernel = inside * np.where(inside, distances, 1) ** -p["scale"]
        return plain_twin(law, lambda t, x: p["beta"] * kernel @ x[:, 1]).log_prob(events)

    def named(p):
        return epiloom.as_distribution(model, p, days=9).log_prob(events)

    values = {"beta": 0.12, "scale": 1.5}
    expected = jax.tree.map(float, jax.grad(plain)(values))
    assert jax.grad(named)(values) == pytest.approx(expected, rel=1e-9)
    assert jax.jacfwd(named)(values) == pytest.approx(expected, rel=1e-9)


def test_pressure_that_has_cancelled_is_exactly_zero_or_exactly_tiny():
    model, distances = scattered(400)
    law = epiloom.as_distribution(model.set(scale=0.1))
    far = 5 + int(distances[4, 5:].argmax())
    recoveries = [1.0, 2, 3, 4], [1] * 4, [0, 1, 2, 3]
    late = epiloom.EventList(
        *(np.append(a, b) for a, b in zip(recoveries, (5, 0, far), strict=True))
    )
    twin = plain_twin(law, lambda t, x: 0.1 * np.exp(-10 * distances) @ x[:, 1])
    assert -np.inf < law.log_prob(late) == pytest.approx(float(twin.log_prob(late)), rel=1e-10)
    after_all = epiloom.EventList(np.arange(1, 7), [1, 1, 1, 1, 1, 0], [0, 1, 2, 3, 4, 5])
    assert epiloom.as_distribution(model).log_prob(after_all) == -np.inf
    time = epiloom.as_distribution(model).sample(20, seed=0).time
    assert time[time < np.inf].max() < 200  # nobody is infected by a residue, an age later


def test_by_with_two_axes_updates_columns_along_the_longer():
    random = np.random.default_rng(0)
    ages, places = np.array([[2.0, 1], [3, 0.5]]), random.random((310, 310)) / 300
    strata = {"age": {"levels": 2, "contacts": ages}, "place": {"levels": 310, "contacts": places}}
    flows = SIR["flows"] | {"death": {"from": "R", "rate": 0.1}}
    model = sir(dynamics="continuous", strata=strata, initial={"S": 2, "I": 1}, flows=flows)
    law = epiloom.as_distribution(
        model.set({"flows.infection.by": {"I": "2 * gamma", "R": 1}}), days=1
    )
    mixing, incidence = np.kron(ages, places), np.column_stack([SIR_INCIDENCE, [0, 0, -1]])

    def rates(t, x):
        return 0.4 * mixing @ ((0.4 * x[:, 1] + x[:, 2]) / jnp.maximum(x.sum(1), 1)), 0.2, 0.1

    twin = epiloom.ContinuousTimeStateTransitionModel(
        rates, incidence, law.initial_state, 1, end_time=1
    )
    assert keeper_of(law) == "ByColumn"
    events = law.sample(seed=0)
    assert law.log_prob(events) == pytest.approx(float(twin.log_prob(events)), rel=1e-10)
    table = law.to_dataframe(events)
    assert list(table) == ["time", "flow", "age", "place"]
    unit = 310 * table["age"].astype(int) + table["place"].astype(int)
    np.testing.assert_array_equal(unit, events.unit[: len(table)])
    assert law.log_prob(law.from_dataframe(table)) == pytest.approx(float(law.log_prob(events)))


def test_a_named_model_is_never_truncated():
    law = epiloom.as_distribution(arrivals(dynamics="continuous").set(daily=3000), days=2)
    events = law.sample(200, seed=0)
    assert not events.truncated.any()
    assert_law((events.time < np.inf).sum(axis=1), stats.poisson(6000))
    assert "num_steps: is needed to draw under jit" in refusal(
        jax.jit(law.sample), jax.random.key(0)
    )


@pytest.mark.parametrize("dynamics", ["discrete", "continuous", "ode"])
def test_a_latents_path_is_given_among_the_parameters(dynamics):
    model = arrivals(
        parameters={}, latents={"daily": AR1 | {"every": 2}}, dynamics=dynamics, start=3
    )
    assert refusal(epiloom.as_distribution, model, days=4).startswith("latents.daily: is random")
    assert "needs () or (2,)" in refusal(epiloom.as_distribution, model, {"daily": [1] * 4}, days=4)
    law = epiloom.as_distribution(model, {"daily": [1.0, 10]}, days=4)
    draws = law.sample(2000, seed=0)
    if dynamics == "continuous":
        states = law.state_at(draws, [3, 4, 5, 6, 7])
    else:
        states = draws.states if dynamics == "ode" else law.compute_state(draws, True)
    assert_mean(np.round(states[..., 0, 0], 6), [0, 1, 2, 12, 22])


def test_parameters_may_set_the_initial_state_and_vary_by_cell():
    model = sir(strata={"age": {"levels": ["a", "b"]}}, initial={"I": "beta"})

    def left(values):
        return epiloom.as_distribution(model, values, days=1).solve().states[1, :, 1]

    values = {"beta": 8.0, "gamma": np.array([0.1, 0.5])}
    np.testing.assert_allclose(jax.jit(left)(values), 8 * np.exp([-0.1, -0.5]))
    assert "initial.I: is -1" in refusal(left, {"beta": -1})
    assert "Did you mean 'gamma'?" in refusal(left, {"gama": 1})
    assert "needs () or (2,)" in refusal(left, {"gamma": [1, 2, 3]})


def test_a_fault_is_told_in_the_models_own_names():
    model = sir(dynamics="discrete", strata={"age": {"levels": ["a", "b"]}})
    law = epiloom.as_distribution(model, {"gamma": [0.1, -2]}, days=3)
    assert refusal(law.sample, seed=0).startswith(
        "the rate of transition recovery, age b, t = 0: is -2"
    )
