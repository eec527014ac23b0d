"""Every filter and smoother on linear Gaussian models, against conditioning one joint normal."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import refusal

import epiloom
from epiloom import draws

STEPS, SIZE = 9, 4
SPACE = epiloom.StateSpace(
    initial=lambda key, p: p["mean"] + p["start"] @ draws.normal(key, (2,)),
    advance=lambda key, x, p, step: p["move"] @ x + p["shock"] @ draws.normal(key, (2,)),
    log_density=lambda y, x, p, step: jax.scipy.stats.norm.logpdf(y, p["gauge"] @ x, p["sd"]),
    moments=lambda x, p, step: (p["gauge"] @ x, p["sd"] ** 2),
    blocks=lambda p: epiloom.Blocks(np.array([0, 0, 1, 1]), np.array([0, 1])),
)


def system(seed, apart=False):
    """Its covariances are singular, some values are missing, and one whole row is."""
    rng = np.random.default_rng(seed)
    blocks = np.kron(np.eye(2), np.ones((2, 1))) if apart else np.ones((SIZE, 2))
    p = {
        "mean": rng.normal(size=SIZE),
        "start": rng.normal(size=(SIZE, 2)) * blocks,
        "move": 0.4 * rng.normal(size=(SIZE, SIZE)) * (blocks @ blocks.T > 0),
        "shock": 0.7 * rng.normal(size=(SIZE, 2)) * blocks,
        "gauge": 0.7 * rng.normal(size=(2, SIZE)) * blocks.T,
        "sd": np.array([0.8, 1.5]),
    }
    seen = rng.normal(size=(STEPS, 2))
    seen[2], seen[4, 0], seen[-1, 1] = np.nan, np.nan, np.nan
    return p, seen


def exact(p, seen, rows):
    """Every state's mean and sd given the first `rows` rows, and their log-likelihood."""
    mean, loading = p["mean"], np.hstack([p["start"], np.zeros((SIZE, 2 * STEPS))])
    means, loadings = [], []
    for step in range(STEPS):
        mean, loading = p["move"] @ mean, p["move"] @ loading
        loading[:, 2 * step + 2 : 2 * step + 4] = p["shock"]
        means.append(mean)
        loadings.append(loading)
    means, loadings = np.concatenate(means), np.concatenate(loadings)
    used = (~np.isnan(seen) & (np.arange(STEPS) < rows)[:, None]).ravel()
    gauges = np.kron(np.eye(STEPS), p["gauge"])[used]
    prior, error = loadings @ loadings.T, seen.ravel()[used] - gauges @ means
    spread = gauges @ prior @ gauges.T + np.diag(np.tile(p["sd"] ** 2, STEPS)[used])
    gain = np.linalg.solve(spread, gauges @ prior).T
    moments = means + gain @ error, np.sqrt(np.diag(prior - gain @ gauges @ prior))
    total = stats.multivariate_normal(cov=spread).logpdf(error) if used.any() else 0.0
    return np.stack([x.reshape(STEPS, SIZE) for x in moments], axis=1), total


def assert_kalman(result, p, seen, tolerance):
    close = functools.partial(np.testing.assert_allclose, atol=tolerance, rtol=tolerance)
    by_rows = [exact(p, seen, rows) for rows in range(STEPS + 1)]
    predicted = np.array([by_rows[row][0][row] for row in range(STEPS)])
    close(result.conditional_log_likelihood, np.diff([total for _, total in by_rows]))
    close(result.predicted_states["state"][:, :2], predicted)
    close(result.states["state"][:, :2], [by_rows[row + 1][0][row] for row in range(STEPS)])
    close(result.innovations["observation"], seen - predicted[:, 0] @ p["gauge"].T)
    smoothed, (mean, sd) = result.smoothed_states["state"], by_rows[-1][0].swapaxes(0, 1)
    close(smoothed[:, :2], by_rows[-1][0])
    close(smoothed.sel(statistic="q0.75"), mean + stats.norm.ppf(0.75) * sd)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(["central", "equal"]))
def test_the_unscented_filter_and_smoother_are_exact(seed, weights):
    p, seen = system(seed)
    result = epiloom.filter(SPACE, seen, epiloom.UnscentedFilter(weights=weights), parameters=p)
    assert_kalman(result, p, seen, 1e-10)


def test_states_of_very_different_sizes_all_keep_their_digits():
    p, seen = system(1)
    units = np.array([1e8, 1, 1e-8, 1e3])
    scaled = p | {
        "mean": units * p["mean"],
        "start": units[:, None] * p["start"],
        "shock": units[:, None] * p["shock"],
        "move": units[:, None] * p["move"] / units,
        "gauge": p["gauge"] / units,
    }
    smoothed = epiloom.filter(SPACE, seen, "ukf", parameters=scaled).smoothed_states["state"]
    np.testing.assert_allclose(smoothed[:, :2] / units, exact(p, seen, STEPS)[0], atol=1e-10)


def test_an_observation_with_no_noise_is_met_exactly():
    p, seen = system(2)
    p["sd"] = np.array([0.0, 1.0])
    result = epiloom.filter(SPACE, seen, "ukf", parameters=p)
    assert result.log_likelihood == pytest.approx(exact(p, seen, STEPS)[1], abs=1e-9)
    fitted = result.smooth().fitted["observation"].sel(statistic="mean")[:, 0]
    np.testing.assert_allclose(fitted.where(~np.isnan(seen[:, 0])), seen[:, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("method", "apart"),
    [
        (epiloom.ParticleFilter(particles=200_000), False),
        (epiloom.EnsembleFilter(members=100_000, localise=False), False),
        (epiloom.EnsembleFilter(members=100_000, localise=True), True),
        (epiloom.BlockFilter(particles=100_000), True),
    ],
    ids=["particle", "ensemble", "localised", "block"],
)
def test_the_other_filters_and_smoothers_converge(method, apart):
    p, seen = system(3, apart)
    assert_kalman(epiloom.filter(SPACE, seen, method, parameters=p), p, seen, 0.03)


def test_whole_paths_have_the_joint_law():
    p, seen = system(3)
    result = epiloom.filter(SPACE, seen, epiloom.ParticleFilter(particles=200_000), parameters=p)
    paths = result.paths(20_000)["state"].values
    expected = exact(p, seen, STEPS)[0]
    np.testing.assert_allclose(np.stack([paths.mean(0), paths.std(0)], 1), expected, atol=0.04)
    # Each is one particle's own history, so its moves lie in the plane of the shocks.
    moves = paths[:, 1:] - paths[:, :-1] @ p["move"].T
    np.testing.assert_allclose(moves @ np.linalg.svd(p["shock"])[0][:, 2:], 0, atol=1e-9)


def test_the_unscented_gradient_is_the_kalman_filters():
    p, seen = system(4)
    function = epiloom.log_likelihood(SPACE, seen, "ukf", parameters=p)
    gradient = jax.grad(lambda move: function(p | {"move": move}))(p["move"])
    for cell in [(0, 0), (1, 3), (3, 2)]:
        nudge = np.zeros((SIZE, SIZE))
        nudge[cell] = 1e-6
        up, down = (exact(p | {"move": p["move"] + x}, seen, STEPS)[1] for x in (nudge, -nudge))
        assert gradient[cell] == pytest.approx((up - down) / 2e-6, abs=1e-6)


@pytest.mark.parametrize("method", ["ukf", "enkf", "particle", "block"])
def test_one_step_at_a_time_gives_what_the_whole_run_does(method):
    p, seen = system(5, apart=True)
    stepper = epiloom.Stepper(SPACE, method, p, seed=3)
    belief = stepper.start()
    for row in seen:
        belief = stepper.correct(stepper.predict(belief), row)
    whole = epiloom.filter(SPACE, seen, method, parameters=p, seed=3)
    assert belief.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-9)
    moments = [belief.mean, np.sqrt(np.diag(belief.covariance))]
    np.testing.assert_allclose(moments, whole.states["state"][-1, :2], atol=1e-9)


def test_two_corrections_in_one_step_are_as_good_as_one_of_both():
    p, seen = system(3)
    stepper = epiloom.Stepper(SPACE, epiloom.EnsembleFilter(members=100_000, localise=False), p)
    belief = stepper.predict(stepper.start())
    belief = stepper.correct(stepper.correct(belief, seen[0]), seen[0])
    expected = exact(p | {"sd": p["sd"] / 2**0.5}, seen, 1)[0][0]
    np.testing.assert_allclose(
        [belief.mean, np.diag(belief.covariance) ** 0.5], expected, atol=0.01
    )


def test_inflation_widens_the_ensemble_before_each_observation():
    walk = epiloom.StateSpace(
        initial=lambda key, p: draws.normal(key),
        advance=lambda key, x, p, step: x,
        log_density=None,
        moments=lambda x, p, step: (x, 1.0),
    )
    method = epiloom.EnsembleFilter(members=100_000, inflation=2)
    found = epiloom.filter(walk, [np.nan, 1.0], method).states["state"][:, :2]
    np.testing.assert_allclose(found, [[0, 1], [0.8, 0.8**0.5]], atol=0.015)


def test_sigma_points_stay_near_with_hundreds_of_states():
    many = epiloom.StateSpace(
        initial=lambda key, p: 0.5 * draws.normal(key, (400,)),
        advance=lambda key, x, p, step: jnp.exp(x),
        log_density=None,
        moments=lambda x, p, step: (x[0], 1.0),
    )
    stepper, law = epiloom.Stepper(many, "ukf"), stats.lognorm(0.5)
    belief = stepper.predict(stepper.start())
    np.testing.assert_allclose(belief.mean, law.mean(), rtol=1e-3)
    np.testing.assert_allclose(belief.covariance, law.var() * np.eye(400), atol=0.025)


def in_a_loop(key, x, p, step):
    return jax.lax.fori_loop(0, 3, lambda i, x: x + draws.normal(draws.child(key, i)), x)


@pytest.mark.parametrize("method", ["ukf", "enkf"])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"advance": lambda key, x, p, step: x + jax.random.normal(key)}, "epiloom.draws"),
        ({"advance": in_a_loop}, "inside a compiled loop"),
        ({"moments": None}, "moments: is missing"),
        ({"support": "counts"}, "Did you mean 'count'"),
    ],
)
def test_what_a_gaussian_filter_cannot_follow_is_refused(method, changes, words):
    p, seen = system(0)
    space = dataclasses.replace(SPACE, **changes)
    assert words in refusal(epiloom.filter, space, seen, method, parameters=p)
