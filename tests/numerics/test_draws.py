import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import assert_law, refusal

from epiloom import draws
from epiloom.numerics.keys import child, seed_key, uniform
from epiloom.state_space import particle_key

KEY = jax.random.key(7)
COUNT = 100_000
KEYS = jax.random.split(KEY, COUNT)


def test_normal_draws_follow_their_law():
    assert stats.kstest(draws.normal(KEY, (COUNT,)), "norm").pvalue > 1e-3


@pytest.mark.parametrize("shape", [0.02, 0.5, 1, 2.7, 1e6])
def test_gamma_draws_follow_their_law(shape):
    values = jax.vmap(draws.gamma)(KEYS, jnp.full(COUNT, shape, float))
    assert stats.kstest(values, stats.gamma(shape).cdf).pvalue > 1e-3


def test_an_invalid_gamma_shape_gives_nan_and_does_not_hang():
    assert np.isnan(draws.gamma(KEY, np.array([0, -1, np.nan, np.inf]))).all()


@pytest.mark.parametrize("rate", [0.1, 19, 400, 1e8])
def test_poisson_draws_follow_their_law(rate):
    assert_law(draws.poisson(KEY, np.full(COUNT, rate, float)), stats.poisson(rate))


@pytest.mark.parametrize(("mean", "size"), [(0.3, 0.4), (12, 3), (1e5, 50)])
def test_negative_binomial_draws_follow_their_law(mean, size):
    counts = draws.negative_binomial(KEY, np.full(COUNT, mean, float), float(size))
    assert_law(counts, stats.nbinom(size, size / (size + mean)))


def test_a_draw_does_not_depend_on_the_rest_of_its_batch():
    n, keys = np.array([[3.0, 1e6], [50, 0]]), KEYS[:4].reshape(2, 2)
    together = jax.vmap(jax.vmap(lambda key, n: draws.binomial(key, n, 0.3)))(keys, n)
    alone = [draws.binomial(keys[cell], n[cell], 0.3) for cell in np.ndindex(2, 2)]
    np.testing.assert_array_equal(together.ravel(), alone)


@pytest.mark.parametrize(
    "draw", [lambda key, x: draws.binomial(key, x, 0.2), draws.poisson], ids=["binomial", "poisson"]
)
def test_branches_stay_real_under_a_users_vmap(draw):
    """Plain `vmap` would turn each `cond` into a `select` that pays for both sides."""

    def branches(function, *arguments):
        return str(jax.make_jaxpr(function)(*arguments)).count(" cond[")

    nested = branches(jax.vmap(jax.vmap(draw)), KEYS[:6].reshape(2, 3), np.ones((2, 3)))
    assert nested == branches(draw, KEY, 1.0) > 0


def test_particles_steps_and_purposes_have_independent_uniforms():
    def one(step, particle, purpose):
        return uniform(child(particle_key(KEY, step, particle), purpose))

    grid = np.meshgrid(np.arange(64), np.arange(1024), np.arange(4), indexing="ij")
    u = np.asarray(jax.jit(jax.vmap(one))(*map(np.ravel, grid))).reshape(64, 1024, 4)
    assert np.unique(u).size == u.size
    assert stats.kstest(u.ravel(), "uniform").pvalue > 1e-3
    for axis in range(3):
        pairs = u.ravel(), np.roll(u, 1, axis).ravel()
        cells = np.histogram2d(*pairs, bins=16, range=[(0, 1)] * 2)[0]
        assert stats.chisquare(cells.ravel()).pvalue > 1e-3


def test_the_order_of_labels_matters():
    assert uniform(child(child(KEY, 1), 2)) != uniform(child(child(KEY, 2), 1))


@pytest.mark.parametrize("seed", [-1, 1.5, "1", None, 2**63])
def test_a_seed_must_be_a_whole_number(seed):
    assert refusal(seed_key, seed, "test").startswith("seed: should be a whole number")
