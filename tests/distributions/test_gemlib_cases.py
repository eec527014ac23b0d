"""gemlib's models, against the values of an independent calculation."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import REFERENCE

import epiloom


def metapop(beta1, beta2, gamma, C):
    return [lambda t, x: (beta1 * x[:, 1] + beta2 * C @ x[:, 1]) / x.sum(1), lambda t, x: gamma]


def individual(beta, phi, gamma, coords):
    distances = epiloom.spatial.pdist(coords)
    return [lambda t, x: beta * jnp.exp(-distances / phi) @ x[:, 1], lambda t, x: gamma]


def varying(beta, amplitude, period, gamma):
    def infection(t, x):
        return beta * (1 + amplitude * jnp.sin(2 * jnp.pi * t / period)) * x[:, 1] / x.sum(1)

    return [infection, lambda t, x: gamma]


def seirs(beta, amplitude, period, sigma, gamma, alpha, omega, mu, W):
    def rates(t, x):
        season = 1 + amplitude * jnp.cos(2 * jnp.pi * t / period)
        return (
            beta * season * (x[:, 2] + W @ x[:, 2]) / x[:, :4].sum(1),
            sigma,
            gamma,
            alpha,
            omega,
            mu,
        )

    return rates


RATES = {
    "continuous_individual_sir": individual,
    "continuous_metapop_sir": metapop,
    "continuous_time_varying_sir": varying,
    "discrete_metapop_sir": metapop,
    "discrete_seirs_death_seasonal": seirs,
    "ode_metapop_sir": metapop,
}
STOCHASTIC = list(RATES)[:-1]


def load(name):
    """A case, its model as a function of the parameters, and its events padded as gemlib's are."""
    case = json.loads((REFERENCE / "gemlib" / f"{name}.json").read_text())
    data = {key: np.array(value) for key, value in case["data"].items()}
    keys = {"num_steps", "initial_time", "initial_step", "time_delta", "times"} & set(case)
    kind = {
        "continuous": epiloom.ContinuousTimeStateTransitionModel,
        "discrete": epiloom.DiscreteTimeStateTransitionModel,
        "ode": epiloom.DeterministicStateTransitionModel,
    }[case["kind"]]

    def model(parameters, **more):
        shared = RATES[name](**parameters, **data), case["incidence_matrix"], case["initial_state"]
        return kind(*shared, **{key: case[key] for key in keys}, **more)

    events = case.get("events")
    if case["kind"] == "continuous":
        spare, blanks = case["num_steps"] - case["num_events"], (np.inf, 2, 2147483647)
        events = epiloom.EventList(
            *(
                np.append(x, [blank] * spare) if spare else np.array(x)
                for x, blank in zip(events.values(), blanks, strict=True)
            )
        )
    return case, model, events


@pytest.mark.parametrize("name", STOCHASTIC)
def test_log_probabilities_match(name):
    case, model, events = load(name)
    for parameters, key in [
        ("parameters", "log_prob"),
        ("alternative_parameters", "log_prob_at_alternative"),
    ]:
        assert model(case[parameters]).log_prob(events) == pytest.approx(
            case["independent"][key], rel=1e-10
        )


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
@pytest.mark.parametrize("name", [name for name in STOCHASTIC if "varying" not in name])
def test_gradients_match_in_both_modes(name, differentiate):
    case, model, events = load(name)
    gradient = jax.jit(differentiate(lambda p: model(p).log_prob(events)))(case["parameters"])
    assert gradient == pytest.approx(case["independent"]["log_prob_gradient"], rel=1e-10)


@pytest.mark.parametrize(
    "differentiate", [jax.grad, pytest.param(jax.jacfwd, marks=pytest.mark.slow)]
)
def test_gradients_with_varying_rates_match_the_closed_form(differentiate):
    case, model, events = load("continuous_time_varying_sir")
    until, infection = np.array(case["events"]["time"]), np.array(case["events"]["transition"]) == 0
    since = np.append(0, until[:-1])
    s = 38 - np.cumsum(infection) + infection
    i = 2 + np.cumsum(2 * infection - 1) - (2 * infection - 1)

    def exact(p):
        w, mass = 2 * np.pi / p["period"], p["beta"] * s * i / 40
        own = jnp.where(infection, mass * (1 + p["amplitude"] * jnp.sin(w * until)), p["gamma"] * i)
        wave = p["amplitude"] / w * (jnp.cos(w * since) - jnp.cos(w * until))
        return jnp.sum(jnp.log(own) - (mass + p["gamma"] * i) * (until - since) - mass * wave)

    assert exact(case["parameters"]) == pytest.approx(case["independent"]["log_prob"], rel=1e-12)
    gradient = differentiate(lambda p: model(p).log_prob(events))(case["parameters"])
    expected = jax.tree.map(float, jax.grad(exact)(case["parameters"]))
    assert gradient == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("name", STOCHASTIC)
def test_states_and_transition_matrices_are_gemlibs(name):
    case, build, events = load(name)
    model, theirs = build(case["parameters"]), case["gemlib"]
    states = model.compute_state(events, include_final_state=True)
    assert len(model.compute_state(events)) == len(states) - 1 == case["num_steps"]
    np.testing.assert_array_equal(states[-1], theirs["final_state"])
    rows = np.array(theirs.get("state_after_num_events", range(len(states))))
    np.testing.assert_array_equal(states[rows], theirs["state"])
    if case["kind"] == "discrete":
        matrices = model.transition_prob_matrix(events)[
            np.array(theirs["transition_prob_matrix_steps"])
        ]
        np.testing.assert_allclose(matrices, theirs["transition_prob_matrix"], atol=1e-14)
        np.testing.assert_allclose(model.transition_prob_matrix(None), matrices[0], atol=1e-14)


@pytest.mark.parametrize("solver", ["DormandPrince", "BDF"])
def test_the_ode_is_accurate_by_default(solver):
    case, model, _ = load("ode_metapop_sir")
    times, states, flows = model(case["parameters"], solver=solver).solve()
    np.testing.assert_array_equal(times, case["times"])
    expected = np.array(case["independent"]["states"])
    np.testing.assert_allclose(states, expected, rtol=1e-6)
    moved = np.stack([expected[0, :, 0] - expected[..., 0], expected[..., 2]], axis=-1)
    np.testing.assert_allclose(flows, moved, rtol=1e-6)
