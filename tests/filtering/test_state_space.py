"""The filter on a user's own state space, against the Kalman filter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import assert_mean, refusal
from threadpoolctl import threadpool_limits

import epiloom

# A level that decays and drifts over uneven gaps, seen by two gauges.
NOISE = np.array([0.7, 1.5])
GAPS = np.array([1, 0.5, 2, 1, 1, 3, 1, 1])
NAN = np.nan
SEEN = np.array([[0.3, 1], [1.1, NAN], [NAN, NAN], [2, 1], [NAN, -1], [0.4, 0], [-1, -2], [0, 1]])
SPACE = epiloom.StateSpace(
    initial=lambda key, decay: {"level": jax.random.normal(key)},
    advance=lambda key, x, decay, gap: {
        "level": decay**gap * x["level"] + jnp.sqrt(gap) * epiloom.draws.normal(key)
    },
    log_density=lambda y, x, decay, gap: jax.scipy.stats.norm.logpdf(y, x["level"], NOISE),
    draw=lambda key, x, decay, gap: x["level"] + NOISE * epiloom.draws.normal(key, (2,)),
    moments=lambda x, decay, gap: (jnp.full(2, x["level"]), NOISE**2),
)


def kalman():
    """By step: the predicted mean and sd, the filtered mean and sd, and the log-likelihood."""
    mean, variance, rows = 0.0, 1.0, []
    for gap, pair in zip(GAPS, SEEN, strict=True):
        mean, variance = 0.8**gap * mean, 0.64**gap * variance + gap
        predicted, log_likelihood = (mean, variance**0.5), 0.0
        for value, noise in zip(pair, NOISE, strict=True):
            if not np.isnan(value):
                log_likelihood += stats.norm.logpdf(value, mean, (variance + noise**2) ** 0.5)
                gain = variance / (variance + noise**2)
                mean, variance = mean + gain * (value - mean), (1 - gain) * variance
        rows.append([*predicted, mean, variance**0.5, log_likelihood])
    return np.transpose(rows)


def run(particles, seed=0, resample_below=0.5):
    method = epiloom.ParticleFilter(particles=particles, resample_below=resample_below)
    return epiloom.filter(SPACE, SEEN, method, seed=seed, parameters=0.8, steps=GAPS)


def normal_statistics(mean, sd):
    levels = stats.norm.ppf([0.025, 0.25, 0.5, 0.75, 0.975])
    return np.column_stack([mean, sd, mean[:, None] + np.outer(sd, levels)])


@pytest.mark.parametrize("resample_below", [0.5, 1])
def test_every_summary_agrees_with_the_kalman_filter(resample_below):
    result = run(200_000, resample_below=resample_below)
    predicted_mean, predicted_sd, mean, sd, log_likelihoods = kalman()
    np.testing.assert_allclose(result.conditional_log_likelihood, log_likelihoods, atol=0.02)
    np.testing.assert_allclose(result.states["level"], normal_statistics(mean, sd), atol=0.04)
    expected = normal_statistics(predicted_mean, np.hypot(predicted_sd, NOISE[1]))
    np.testing.assert_allclose(result.predictions["observation"][..., 1], expected, atol=0.06)


@pytest.mark.filterwarnings("ignore:.*particles were effective")
@pytest.mark.parametrize("resample_below", [0, 0.5, 1])
def test_the_likelihood_is_unbiased_even_with_few_particles(resample_below):
    estimates = np.array([run(16, seed, resample_below).log_likelihood for seed in range(1500)])
    assert_mean(np.exp(estimates - kalman()[-1].sum()), 1)
    assert estimates.mean() < kalman()[-1].sum() - 0.1


def test_summaries_do_not_depend_on_the_threads_of_blas():
    def states(threads):
        with threadpool_limits(threads, "blas"):
            return run(50_000).states["level"]

    np.testing.assert_array_equal(states(1), states(2))


def test_clouds_are_those_of_the_first_pass():
    result = run(16)
    clouds = result.clouds()
    weights, level = clouds["weight"], clouds["level"]
    np.testing.assert_allclose(1 / (weights**2).sum("particle"), result.ess)
    means = result.states["level"].sel(statistic="mean")
    np.testing.assert_allclose((weights * level).sum("particle"), means)


def test_it_resamples_only_when_the_ess_is_low():
    """Step 2 has no observation, so its ESS shows whether step 1 ended in resampling."""
    results = [run(16, seed).ess.values for seed in range(40)]
    for ess in results:
        assert ess[2] == pytest.approx(16 if ess[1] <= 8 else ess[1])
    assert {ess[1] <= 8 for ess in results} == {True, False}


def test_a_surprising_row_is_warned_of():
    with pytest.warns(UserWarning, match="At step 1 only 1 of 10,000 particles were effective"):
        epiloom.filter(SPACE, [[0, 0], [60, 60]], parameters=0.8)


def test_arrays_of_different_lengths_are_refused():
    assert "one row per step" in refusal(epiloom.filter, SPACE, SEEN, steps=GAPS[:3])


@pytest.mark.parametrize(
    ("method", "first", "later"),
    [("particle", 0, 0.5), ("ukf", 0.0, np.ones(2)), ("enkf", {"x": 0.0}, {"y": 0.0})],
)
def test_a_state_that_changes_its_form_is_refused(method, first, later):
    space = epiloom.StateSpace(
        initial=lambda *_: first,
        advance=lambda *_: later,
        log_density=lambda y, *_: 0 * y,
        moments=lambda *_: (0.0, 1.0),
    )
    assert refusal(epiloom.filter, space, [0.0], method).startswith("advance: turns a state")
