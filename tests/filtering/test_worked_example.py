"""ConfigurableEpi's "Low-level filtering" page, with its own step, noise and weights."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.stats import nbinom

import epiloom
from epiloom import draws

COUNTS = """0 2 5 8 12 17 24 34 48 67 93 127 171 226 291 364 440 511 571 611
627 619 589 543 487 426 365 307 255 210 171 138 111 89 71 57 45 36 29 23"""
SERIES = np.array(COUNTS.split(), float)
START = np.array([9980.0, 10, 10, 0, 0, 0, 0])  # S, I, E, R, two stages of reports, and log Rt
FLOOR, MEMORY = 1e-6, np.exp(-1 / 9.5)


def slopes(t, x, Rt):
    s, i, e, r, waiting, _ = x
    infections = 2 * Rt * (1 + 0.15 * jnp.cos(2 * jnp.pi * t / 365)) * s * i / 10_000
    return jnp.array(
        [
            r / 180 - infections,
            e / 2 - i,
            infections - e / 2,
            i - r / 180,
            i - waiting / 2,
            waiting / 2,
        ]
    )


def advance(key, state, jitter, time):
    """To `time`. The first count meets the initial state itself."""
    shocks = draws.normal(key, (2,))
    u = MEMORY * state[6] + 0.34 * np.sqrt(1 - MEMORY**2) * shocks[0]

    def quarter(index, x):
        t, Rt = time - 1 + index / 4, jnp.exp(u)
        a = slopes(t, x, Rt)
        b = slopes(t + 1 / 8, x + a / 8, Rt)
        c = slopes(t + 1 / 8, x + b / 8, Rt)
        return x + (a + 2 * b + 2 * c + slopes(t + 1 / 4, x + c / 4, Rt)) / 24

    x = jnp.maximum(lax.fori_loop(0, 4, quarter, jnp.maximum(state[:6], FLOOR).at[5].set(0)), FLOOR)
    return jnp.where(time == 0, state, jnp.append(x.at[5].add(jitter * shocks[1]), u))


def gaussian_report(key, state, jitter, time):
    mean = jnp.maximum(state[5], FLOOR)
    return jnp.maximum(mean + draws.normal(key) * jnp.sqrt(mean + mean**2 / 100), 0)


def test_the_unscented_filter_and_smoother_give_its_check_values():
    sds = np.sqrt([1e-6] * 6 + [0.2])
    space = epiloom.StateSpace(
        lambda key, jitter: START + sds * draws.normal(key, (7,)), advance, None, gaussian_report
    )
    result = epiloom.filter(space, SERIES, epiloom.UnscentedFilter(weights="equal"), parameters=1.0)
    assert result.log_likelihood == pytest.approx(-152.3967, abs=1e-4)
    assert result.conditional_log_likelihood[0] == pytest.approx(5.9885, abs=1e-4)
    found = [x["state"][20, :2, 6] for x in (result.states, result.smoothed_states)]
    np.testing.assert_allclose(found, [[-0.020726, 0.245051], [-0.016769, 0.132128]], atol=1e-6)


def test_the_particle_filter_gives_its_check_value():
    def log_density(count, state, jitter, time):
        return nbinom.logpmf(count, 100, 100 / (100 + jnp.maximum(state[5], FLOOR)))

    sds = np.sqrt([4, 4, 4, 1, 1, 1, 0.2])
    space = epiloom.StateSpace(
        lambda key, jitter: START + sds * draws.normal(key, (7,)), advance, log_density
    )
    found = epiloom.filter(space, SERIES, parameters=0.0).log_likelihood
    assert found == pytest.approx(-157.6, abs=0.25)
