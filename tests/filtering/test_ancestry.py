"""The particle smoother over a long series."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import linalg

import epiloom
from epiloom import draws

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WALK = epiloom.StateSpace(
    initial=lambda key, p: draws.normal(key),
    advance=lambda key, x, p, step: x + draws.normal(key),
    log_density=lambda y, x, p, step: norm.logpdf(y, x),
)


def series(steps):
    rng = np.random.default_rng(0)
    return rng.normal(size=steps).cumsum() + rng.normal(size=steps)


@pytest.fixture(scope="module")
def long_run():
    return epiloom.filter(WALK, series(1000), epiloom.ParticleFilter(particles=2000))


def test_early_rows_keep_their_spread_however_long_the_series(long_run):
    prior = 1 + np.minimum.outer(*[np.arange(1, 1001)] * 2)
    covariance = linalg.inv(linalg.inv(prior) + np.eye(1000))
    mean, sd = covariance @ series(1000), np.sqrt(np.diag(covariance))
    smoothed = long_run.smooth(()).states
    assert np.sqrt(np.mean(np.square((smoothed["state"][:, 0] - mean) / sd))) < 1.5 / 50**0.5
    assert np.mean(smoothed["state"][:, 1] / sd) == pytest.approx(1, abs=0.03)
    assert 5 < np.median(smoothed["given_until"] - smoothed["time"]) < 100


def test_paths_say_where_they_have_merged(long_run):
    with pytest.warns(UserWarning, match="copies of only"):
        paths = long_run.paths(50)
    np.testing.assert_array_equal(paths["distinct"], [len(set(x)) for x in paths["state"].values.T])


@pytest.mark.parametrize(
    "ask", [lambda x: x.smooth(()), lambda x: x.paths(5)], ids=["smooth", "paths"]
)
@pytest.mark.slow
def test_memory_does_not_grow_as_particles_times_steps(ask):
    method = epiloom.ParticleFilter(particles=20_000, resample_below=1)
    ask(epiloom.filter(WALK, series(3), method))
    result = epiloom.filter(WALK, series(500), method)
    tracemalloc.start()
    ask(result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.15 * 8 * 20_000 * 500


def test_a_row_that_no_ancestry_outlives_is_warned_of():
    with pytest.warns(UserWarning, match="From step 0 on, 2 rows are smoothed by fewer than 3"):
        epiloom.filter(WALK, [0.0, 0, 9], epiloom.ParticleFilter(particles=2000)).smooth(())


def test_blank_rows_do_not_use_up_a_lag():
    space = dataclasses.replace(WALK, moments=lambda x, p, step: (x, 1.0))
    method = epiloom.EnsembleFilter(members=50_000, lag=1)
    smoothed = epiloom.filter(space, [*[np.nan] * 7, 5.0, 0], method).smooth(()).states
    np.testing.assert_allclose(smoothed["state"][:7, 0], np.arange(2, 9) / 2, atol=0.05)
    np.testing.assert_array_equal(smoothed["given_until"], [7] * 7 + [8, 8])


def test_series_of_about_one_length_share_a_smoother(compilations):
    method, data = epiloom.EnsembleFilter(members=50, lag=30), np.linspace(0, 1, 7)
    space = epiloom.StateSpace(
        initial=lambda key, _: epiloom.draws.normal(key),
        advance=lambda key, x, *_: x + epiloom.draws.normal(key),
        log_density=lambda y, x, *_: -((y - x) ** 2) / 2,
        moments=lambda x, *_: (x, 1.0),
    )
    epiloom.filter(space, data[:6], method).smooth()
    compilations.clear()
    epiloom.filter(space, data, method).smooth()
    assert not compilations
