from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg
from support import SIR_INCIDENCE, TANGLE, refusal, sir_rates

import epiloom
from epiloom import DeterministicStateTransitionModel as Flowing

DECAY = np.array([[-1], [1]])
SEIR = np.array([[-1, 0, 0], [1, -1, 0], [0, 1, -1], [0, 0, 1]])
TIMES = np.array([0, 1, 2.5])


def constant(*rates):
    return [lambda t, x, rate=rate: rate for rate in rates]


@pytest.mark.parametrize(("solver", "fast"), [("DormandPrince", 2), ("stiff", 1e7)])
def test_births_deaths_parallel_transitions_and_cycles_match_the_matrix_exponential(solver, fast):
    rates = np.array([3, fast, 0.5, fast, 0.2])
    _, states, flows = Flowing(
        constant(*rates), TANGLE, [[10, 0]], times=TIMES, solver=solver
    ).solve()
    fluxes = rates[:, None] * np.eye(3)[[2, 0, 0, 1, 1]]  # of (first, second, 1)
    generator = np.vstack([TANGLE @ fluxes, np.zeros(3)])
    expected = [(linalg.expm(generator * time) @ [10, 0, 1])[:2] for time in TIMES]
    np.testing.assert_allclose(states[:, 0], expected, rtol=1e-6)
    np.testing.assert_allclose(flows[:, 0, 0], 3 * TIMES)
    np.testing.assert_allclose(states[0] + flows @ TANGLE.T, states, atol=1e-5)


@pytest.mark.parametrize("differentiate", [jax.jacrev, jax.jacfwd])
@pytest.mark.parametrize("solver", ["DormandPrince", "stiff"])
def test_gradients_in_rates_states_and_times_have_their_closed_forms(solver, differentiate):
    def left(rate, people, end):
        model = Flowing(
            constant(rate), DECAY, [[people, 0]], times=jnp.array([0, end]), solver=solver
        )
        return model.solve().states[:, 0, 0]

    fall = np.exp(-0.6)
    expected = [[0, -10 * fall], [1, fall], [0, -1.5 * fall]]
    np.testing.assert_allclose(differentiate(left, (0, 1, 2))(0.3, 5.0, 2.0), expected, rtol=1e-6)


@pytest.mark.slow
def test_the_gradient_in_the_day_of_a_switch_is_right_even_on_an_output_time():
    def left(day):
        rates = [lambda t, x: jnp.where(t < day, 0.5, 0.1)]
        return Flowing(rates, DECAY, [[1, 0]], num_steps=5).solve().states[-1, 0, 0]

    days = np.array([1.7, 2.0])
    values, slopes = jax.vmap(jax.value_and_grad(left))(days)
    np.testing.assert_allclose(values, np.exp(-0.4 * days - 0.4), rtol=1e-7)
    np.testing.assert_allclose(slopes, -0.4 * values, rtol=1e-7)


@pytest.mark.slow
def test_a_gradient_survives_the_rejected_steps_of_a_sharp_epidemic():
    def removed(beta):
        return (
            Flowing(sir_rates(beta, 1.0), SIR_INCIDENCE, [[999, 1, 0], [0, 0, 0]], times=[400])
            .solve()
            .states[0, 0, 2]
        )

    size, slope = map(float, jax.value_and_grad(removed)(3.0))
    left = 1000 - size  # the final size equation, and its derivative
    assert left == pytest.approx(999 * np.exp(-3 * size / 1000), rel=1e-6)
    assert slope == pytest.approx(left * size / (1000 - 3 * left), rel=1e-6)


@pytest.mark.slow
def test_a_stiff_latent_period_gives_the_values_and_gradients_of_none():
    def removed(beta, solver):
        rates, incidence = [lambda t, x: beta * x[:, 2] / 1e6, *constant(1e8, 0.25)], SEIR
        if solver != "stiff":
            rates, incidence = rates[::2], np.column_stack([SEIR[:, :2].sum(axis=1), SEIR[:, 2]])
        model = Flowing(rates, incidence, [[1e6, 0, 1, 0]], times=[40], solver=solver)
        return model.solve().states[0, 0, 3]

    results = [
        jax.jvp(partial(removed, solver=s), [0.6], [1.0]) for s in ("stiff", "DormandPrince")
    ]
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_batches_and_gemlibs_time_grid():
    batch = np.arange(1.0, 7).reshape(3, 2, 1, 1) * [1, 0]
    model = Flowing(constant(0.5), DECAY, batch, num_steps=10, initial_time=5, time_delta=0.1)
    times, states, _ = model.solve()
    np.testing.assert_allclose(times, 5 + np.arange(10) / 10)
    np.testing.assert_allclose(states[..., 0, 0], batch[..., 0] * np.exp(-0.5 * (times - 5)))
    assert model.sample(4).states.shape == (4, 3, 2, 10, 1, 2)
    times, states = epiloom.ode_model(constant(0.5), DECAY, batch[0, 0], num_steps=3)
    np.testing.assert_allclose(states[:, 0, 0], np.exp(-0.5 * times))


def test_a_pulse_between_distant_times_is_not_missed():
    rates = [lambda t, x: 100.0 * (t > 40.2) * (t < 40.21) + jnp.exp(-((t - 70) ** 2)) / np.pi**0.5]
    assert Flowing(rates, DECAY, [[1, 0]], times=[500]).solve().states[0, 0, 0] == pytest.approx(
        np.exp(-2)
    )


@pytest.mark.parametrize(
    ("rate", "time"),
    [(lambda t, x: 1.5 - t, "1.5"), (lambda t, x: x[:, 0] - 3 - 9 * x[:, 1] * t, "0.")],
)
def test_a_rate_that_turns_negative_is_named_and_under_jit_gives_nan(rate, time):
    model = Flowing([rate], DECAY, [[4, 0]], times=TIMES)
    assert refusal(model.solve).startswith(f"the rate of transition 0, unit 0, t = {time}")
    assert np.isnan(jax.jit(model.solve)().states[-1]).all()


def test_other_faults_are_refused():
    assert 'Try solver="stiff"' in refusal(
        Flowing(constant(1, 1e8, 0, 1e8, 0), TANGLE, [[1, 0]], 2).solve
    )
    assert "times[1]" in refusal(Flowing, constant(1), DECAY, [[1, 0]], times=[2, 1])
    assert "either it or times" in refusal(Flowing, constant(1), DECAY, [[1, 0]])
    assert "state 0, unit 0: is -1" in refusal(Flowing, constant(1), DECAY, [[-1, 0]], 2)
    assert "Did you mean 'rtol'?" in refusal(
        Flowing, constant(1), DECAY, [[1, 0]], 2, solver_kwargs={"tol": 1}
    )


@pytest.mark.parametrize("solver", ["stiff", pytest.param("DormandPrince", marks=pytest.mark.slow)])
def test_gradients_are_right_where_the_values_rest(solver):
    def infected(beta, start):
        rates = [lambda t, x: beta * x[:, 1] / 1024, lambda t, x: 0.25]
        state = jnp.array([[512, 512], [1024, start]])
        model = Flowing(rates, [[-1, 1], [1, -1]], state, times=[40], solver=solver)
        return model.solve().states[0, :, 1]

    by_beta, by_start = jax.jacfwd(infected, (0, 1))(0.5, 0.0)
    np.testing.assert_allclose([by_beta[0], by_start[1]], [-1024 * np.expm1(-10), np.exp(10)], 1e-6)


def test_the_stiff_solver_comes_through_a_trough_of_1e_minus_28():
    rates = [lambda t, x: 2e-6 * x[:, 1], *constant(0.2, 1 / 7300)]
    cycle, times = [[-1, 0, 1], [1, -1, 0], [0, 1, -1]], 365.0 * np.arange(1, 10)
    paths = [
        Flowing(rates, cycle, [[1e6 - 1, 1, 0]], times=times, solver=solver).solve().states
        for solver in ("stiff", "DormandPrince")
    ]
    np.testing.assert_allclose(*paths, rtol=1e-6)


def test_births_may_round_to_below_zero_at_a_carrying_capacity():
    model = Flowing(
        [lambda t, x: x[:, 0] * (1 - x[:, 0] / 777.7)], [[1]], [[10]], 200, solver="stiff"
    )
    assert float(model.solve().states[-1, 0, 0]) == pytest.approx(777.7)
