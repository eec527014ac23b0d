import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import SIR_INCIDENCE, TANGLE, assert_law, refusal, sir_rates

from epiloom import DiscreteTimeStateTransitionModel as Chain

STATE = np.array([[20, 2, 0], [30, 0, 0]])
DECAY = np.array([[-1], [1]])


def sir(beta=0.4, gamma=0.2, state=STATE, steps=6, **more):
    return Chain(sir_rates(beta, gamma), SIR_INCIDENCE, state, steps, **more)


def test_sampler_density_and_scipy_agree_on_every_history_of_a_tangled_step():
    rates = [lambda t, x, rate=rate: rate + 0.1 * x[:, 1] for rate in (0.2, 0.3, 0.9, 0.5, 0.4)]
    model = Chain(rates, TANGLE, [[2, 1]], 1, time_delta=0.5)
    histories = np.array(list(itertools.product(range(9), range(3), range(3), range(2), range(2))))
    chances = np.asarray(model.prob(histories[:, None, None]))

    def exits(moved, people, hazards):
        shares = np.array(hazards) / sum(hazards) * -np.expm1(-sum(hazards))
        stayed = people - sum(moved)
        return stayed >= 0 and stats.multinomial.pmf(
            [*moved, stayed], people, [*shares, 1 - sum(shares)]
        )

    expected = [
        stats.poisson.pmf(z[0], 0.15) * exits(z[1:3], 2, [0.2, 0.5]) * exits(z[3:], 1, [0.3, 0.25])
        for z in histories
    ]
    np.testing.assert_allclose(chances, expected, rtol=1e-12)
    assert chances.sum() == pytest.approx(1, abs=1e-12)
    draws = np.asarray(model.sample(100_000, seed=0))[:, 0, 0]
    seen = np.array([(draws == history).all(axis=1).sum() for history in histories])
    assert not seen[chances == 0].any()
    np.testing.assert_array_less(np.abs(seen - 1e5 * chances), 4.5 * np.sqrt(1e5 * chances) + 1)


def test_a_transition_matrix_adds_parallel_transitions_and_loses_the_dead():
    model = Chain([lambda t, x, rate=rate: rate for rate in (9, 1, 2, 3, 1)], TANGLE, [[1, 1]], 1)
    stay = np.exp([-3, -4])
    expected = [[stay[0], 1 - stay[0]], [0.75 * (1 - stay[1]), stay[1]]]
    np.testing.assert_allclose(model.transition_prob_matrix(None), [expected])


def test_shapes_and_properties_are_gemlibs():
    model = sir(initial_step=3, time_delta=0.1)  # 6 × 0.1 rounds to more than six steps
    events = model.sample((4, 5), seed=1)
    assert (events.shape, events.dtype, model.event_shape) == ((4, 5, 6, 2, 2), float, (6, 2, 2))
    assert model.log_prob(events).shape == (4, 5)
    assert model.compute_state(events).shape == (4, 5, 6, 2, 3)
    assert model.transition_prob_matrix(events[0, 0]).shape == (6, 2, 3, 3)
    assert (model.num_steps, model.num_units, model.num_states) == (6, 2, 3)
    assert (model.initial_step, model.time_delta, list(model.source_states)) == (3, 0.1, [0, 1])
    np.testing.assert_array_equal(model.incidence_matrix, SIR_INCIDENCE)
    np.testing.assert_array_equal(model.sample(seed=1), events[0, 0])


def test_integer_input_cuts_neither_the_clock_nor_the_rates():
    model = Chain([lambda t, x: t], DECAY, np.array([[9, 0]]), 3, 0.25, 0.5)
    expected = stats.binom.logpmf([1, 2, 3], [9, 8, 6], -np.expm1([-0.125, -0.375, -0.625])).sum()
    assert model.log_prob(np.array([1, 2, 3])[:, None, None]) == pytest.approx(expected)
    mixed = Chain([lambda t, x: 0, lambda t, x: 0.1], SIR_INCIDENCE, [[0, 50, 0]], 1)
    assert_law(mixed.sample(20_000, seed=0)[:, 0, 0, 1], stats.binom(50, -np.expm1(-0.1)))


@pytest.mark.parametrize(
    ("people", "rate", "moved"), [(6e7, 1e-8, 2), (1e10, 1e-4, 1e6), (3, 50, 2)]
)
def test_extreme_counts_and_rates_keep_their_precision(people, rate, moved):
    model = Chain([lambda t, x: rate], DECAY, [[people, 0]], 1)
    expected = (
        np.log(3) - 50 if rate == 50 else np.log(stats.binom.pmf(moved, people, -np.expm1(-rate)))
    )
    assert model.log_prob([[[moved]]]) == pytest.approx(expected, rel=1e-8)


def test_nobody_leaks_at_a_rate_of_zero():
    model = sir(0, 0, [[0, 1e9, 0]], 100)
    assert not (events := model.sample(100, seed=0)).any()
    assert not model.log_prob(events).any()


@pytest.mark.parametrize("step", [0, 3, 5])
def test_an_impossible_history_scores_minus_infinity_at_any_step(step):
    for cell, count in [((0, 1), 3), ((1, 0), 1), ((1, 1), 1)]:
        events = np.zeros((6, 2, 2))
        events[step][cell] = count
        assert sir().log_prob(events) == -np.inf


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_gradients_are_right_beside_empty_units_zero_rates_and_powers_of_zero(differentiate):
    def score(beta, power):
        rates = [lambda t, x: (beta * x[:, 1] / x.sum(axis=1)) ** power, lambda t, x: 0]
        events = np.zeros((1, 3, 2))
        events[0, 0, 0] = 2
        return Chain(rates, SIR_INCIDENCE, [[9, 1, 0], [5, 0, 0], [0, 0, 0]], 1).log_prob(events)

    def exact(beta, power):
        return 2 * jnp.log(-jnp.expm1(-((beta / 10) ** power))) - 7 * (beta / 10) ** power

    expected = jax.grad(exact, (0, 1))(3.0, 0.5)
    np.testing.assert_allclose(differentiate(score, (0, 1))(3.0, 0.5), expected)


def test_a_model_can_be_built_under_jit_and_vmap_and_passed_through_them():
    events, betas = sir().sample(seed=3), np.array([0.4, 0.9])
    expected = [sir(beta).log_prob(events) for beta in betas]
    np.testing.assert_allclose(
        jax.jit(jax.vmap(lambda b: sir(b).log_prob(events)))(betas), expected
    )
    assert jax.jit(lambda model: model.log_prob(events))(sir()) == pytest.approx(expected[0])
    np.testing.assert_array_equal(jax.jit(lambda b, s: sir(b).sample(seed=s))(0.4, 3), events)


def test_neither_a_repeated_call_nor_new_values_compile_again(compilations):
    sir().log_prob(sir().sample(seed=0))
    compilations.clear()
    other = sir(0.7, 0.1, STATE + 1, time_delta=0.5)
    assert np.isfinite(other.log_prob(other.sample(seed=1)))
    assert not compilations


@pytest.mark.parametrize("bad", [-0.5, np.nan, np.inf])
def test_an_invalid_rate_is_named_and_under_jit_gives_nan(bad):
    def model(gamma=0.1):
        rates = [lambda t, x: 0.1, lambda t, x: gamma * jnp.where(t > 3, np.array([1, bad]), 1)]
        return Chain(rates, SIR_INCIDENCE, STATE, 6)

    nothing, message = np.zeros((6, 2, 2)), "the rate of transition 1, unit 1, t = 4: is"
    assert refusal(model().sample, seed=0).startswith(message)
    assert refusal(model().log_prob, nothing).startswith(message)
    assert refusal(model().transition_prob_matrix, nothing).startswith(message)
    assert np.isnan(jax.jit(lambda: model().sample(seed=0))()).any()
    assert np.isnan(jax.jit(jax.value_and_grad(lambda x: model(x).log_prob(nothing)))(0.1)).all()


@pytest.mark.parametrize("bad", [-1, 0.5, np.nan])
def test_invalid_counts_are_named_and_under_jit_give_nan(bad):
    events, state = np.zeros((6, 2, 2)), STATE.astype(float)
    events[2, 1, 0] = state[1, 2] = bad
    assert refusal(sir().log_prob, events).startswith("events, transition 0, unit 1, t = 2: is")
    assert refusal(sir, state=state).startswith("initial_state, state 2, unit 1: is")
    assert np.isnan(jax.jit(sir().log_prob)(events))
    assert np.isnan(jax.jit(sir().compute_state)(events)).all()
    assert np.isnan(jax.jit(lambda x: sir(state=x).sample(seed=0))(state)).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"incidence_matrix": [[-1, 0], [2, -1], [0, 1]]}, "incidence_matrix, transition 0: has"),
        ({"incidence_matrix": [[-1, 0], [1, 0], [0, 0]]}, "incidence_matrix, transition 1: has"),
        ({"incidence_matrix": SIR_INCIDENCE.T}, "the incidence matrix's 2 states"),
        ({"incidence_matrix": [1, -1]}, "needs a row for each state"),
        (
            {"initial_state": np.ones((2, 4))},
            "a column for each of the incidence matrix's 3 states",
        ),
        ({"transition_rate_fn": sir_rates()[:1]}, "gives 1 rates, but the incidence matrix has 2"),
        ({"transition_rate_fn": [lambda t, x: x] * 2}, "transition 0: gives the shape (2, 3)"),
        ({"num_steps": 2.5}, "num_steps: should be a fixed whole number"),
        ({"time_delta": 0}, "time_delta: is 0"),
    ],
)
def test_a_malformed_model_is_refused(changes, message):
    arguments = {"transition_rate_fn": sir_rates(), "incidence_matrix": SIR_INCIDENCE}
    assert message in refusal(
        Chain, **arguments | {"initial_state": STATE, "num_steps": 6} | changes
    )


def test_events_of_the_wrong_length_and_a_missing_seed_are_refused():
    assert "must end in (6, 2, 2)" in refusal(sir().log_prob, np.zeros((5, 2, 2)))
    assert refusal(sir().sample).startswith("seed: should be")


def test_one_rate_of_births_serves_each_unit_apart():
    births = np.asarray(Chain([lambda t, x: 5.0], [[1]], [[0], [0]], 2000).sample(seed=1))[..., 0]
    assert_law(births[:, 1], stats.poisson(5))
    assert abs(np.corrcoef(births.T)[0, 1]) < 0.08
