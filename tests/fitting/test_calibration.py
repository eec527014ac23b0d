"""The reference models' posteriors, and simulation-based calibration."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from support import REFERENCE, outside_data, reference_model, sir

import epiloom

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# The error of the mean in sds, and the relative error of the sd.
LIMITS = {
    "auto": (0.2, 0.2),
    "pmmh": (0.2, 0.2),
    "liu-west": (0.5, 0.3),
    "eki": (0.8, 0.3),
    "nuts": (0.8, 0.3),
}


def assert_near(fit, method, means, sds):
    table, (shift, stretch) = fit.parameters, LIMITS[method]
    np.testing.assert_array_less(np.abs(table["mean"] - means) / sds, shift)
    np.testing.assert_allclose(table["sd"], sds, rtol=stretch)


@pytest.mark.parametrize("method", ["auto", *(pytest.param(x, marks=slow) for x in [*LIMITS][1:])])
def test_configurable_epis_example_has_its_known_posterior(method):
    fit = epiloom.fit(reference_model("seirs"), REFERENCE / "seirs.csv", method)
    assert_near(fit, method, 1.735, 0.32)
    assert fit.verdict.trusted
    assert not fit.parameters["ess"].min() < 400


@pytest.fixture(scope="module")
def small_grid():
    model, data = reference_model("sir_small"), REFERENCE / "sir_small.csv"
    points = np.array(
        list(itertools.product(np.linspace(0.13, 0.35, 23), np.linspace(0.05, 0.2, 23)))
    )
    sets = (model.set(beta=beta, gamma=gamma) for beta, gamma in points)
    method = epiloom.ParticleFilter(particles=2000)
    scores = [epiloom.filter(x, data, method, seed=i).log_likelihood for i, x in enumerate(sets)]
    variances = np.log1p(np.square([0.2 / 0.3, 0.1 / 0.15]))
    prior = stats.lognorm(np.sqrt(variances), scale=np.array([0.3, 0.15]) * np.exp(-variances / 2))
    weights = special.softmax(scores + prior.logpdf(points).sum(axis=1))
    return weights @ points, np.sqrt(weights @ (points - weights @ points) ** 2)


@slow
@pytest.mark.parametrize("method", LIMITS)
def test_a_chain_binomial_has_the_posterior_of_a_grid(method, small_grid):
    fit = epiloom.fit(reference_model("sir_small"), REFERENCE / "sir_small.csv", method)
    assert_near(fit, method, *small_grid)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 6))])
def test_iterated_filtering_reaches_the_boarding_schools_maximum(seed):
    model = reference_model("boarding_school")
    data = outside_data("oracles/pomp/boarding_school_flu.csv")
    fit = epiloom.fit(model, data, "if2", seed=seed)
    best = model.set(dict(fit.parameters[["name", "mean"]].values))
    found = epiloom.filter(best, data, epiloom.ParticleFilter(particles=100_000)).log_likelihood
    assert found > -62.6
    assert fit.log_likelihood == pytest.approx(found, abs=0.35)


@slow
@pytest.mark.parametrize(
    ("method", "dynamics"),
    [
        (epiloom.Automatic(ess=200, draws=200), "discrete"),
        ("auto", "ode"),
        (epiloom.NUTS(warmup=100, draws=100), "ode"),
    ],
    ids=["auto on chains", "auto on an ode", "nuts on an ode"],
)
def test_the_truths_rank_among_the_draws_is_uniform(method, dynamics):
    priors = {
        "beta": {"prior": "lognormal", "mean": 0.5, "sd": 0.15},
        "gamma": {"prior": "gamma", "mean": 0.2, "sd": 0.05},
        "seen": {"prior": "beta", "alpha": 4, "beta": 4},
    }
    cases = {"flow": "infection", "mean": "seen * count + 0.1", "noise": "poisson"}
    model = sir(dynamics=dynamics, step=0.5, parameters=priors, observations={"cases": cases})
    runs = epiloom.simulate(model, days=30, every=3, draws=200, prior=True, seed=1)
    ranks = []
    for seed in range(200):
        run = runs.isel(draw=seed, time=slice(1, None))
        fit = epiloom.fit(model, run["cases"].to_dataframe(), method, seed=seed)
        below = [fit.posterior[name] < run[name].item() for name in priors]
        ended, truth = fit.paths["R"][..., -1], run["R"][-1].item()
        below.append((ended < truth) + (ended == truth) * np.random.default_rng(seed).random())
        ranks.append([float(x.mean()) for x in below])
    for column in np.transpose(ranks):
        assert stats.kstest(column, "uniform").pvalue > 2e-3
        assert np.var(column) == pytest.approx(1 / 12, rel=0.2)
