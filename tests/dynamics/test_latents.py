import numpy as np
import pytest
from scipy import linalg, special, stats
from support import arrivals, assert_mean, refusal

import epiloom

AR1 = {"process": "ar1", "median": 0.3, "tau": 4, "sigma": 0.5}


def paths(latent, days=12, every=1, **fields):
    model = arrivals(parameters={}, latents={"daily": AR1 | latent}, observations={}, **fields)
    model = model.set({"flows.arrival.rate": "abs(daily)"})
    return epiloom.simulate(model, days, 20_000, every=every)


@pytest.mark.parametrize(
    ("link", "scale"), [("log", np.log), ("logit", special.logit), ("identity", np.asarray)]
)
def test_a_latent_has_the_ornstein_uhlenbeck_moments_on_its_links_scale(link, scale):
    x = scale(paths({"link": link, "initial_sd": 1.2})["daily"].values) - scale(0.3)
    memory = np.exp(-2 * np.arange(13) / 4)
    variance = memory * 1.2**2 + (1 - memory) * 0.5**2
    assert_mean(x, 0)
    assert_mean(x**2, variance)
    assert_mean(x[:, :-3] * x[:, 3:], variance[:-3] * np.exp(-3 / 4))


def test_a_latent_moves_at_the_start_of_its_period_and_then_holds():
    runs = paths({"every": 2}, days=4, every=0.5)
    assert list(runs["daily"].diff("time").all("draw")) == [1, 0, 0, 0, 1, 0, 0, 0]
    np.testing.assert_allclose(runs["arrival"][:, 1:], runs["daily"][:, 1:] / 2)
    x = np.log(runs["daily"].values / 0.3)
    assert_mean(x[:, 4] * x[:, 5], 0.25 * np.exp(-2 / 4))


def test_a_latent_moves_daily_between_weekly_rows():
    weekly = paths({"link": "identity", "median": 50}, days=7, every=7)["arrival"][:, 1]
    lags = np.abs(np.subtract.outer(range(7), range(7)))
    assert_mean((weekly - 350) ** 2, 0.25 * np.exp(-lags / 4).sum())


def test_a_latent_per_level_is_independent_in_each():
    strata = {"place": {"levels": ["a", "b"]}}
    x = np.log(paths({"per": "place", "sigma": [0.1, 1]}, strata=strata)["daily"][:, -1] / 0.3)
    assert_mean(x**2, [0.01, 1])
    assert_mean(x.prod("place"), 0)


def moments(model, days, name="daily"):
    """The exact mean and covariance of a linear model, which the unscented filter carries."""
    pieces = epiloom.take_apart(model, method="ukf", days=days)
    stepper = epiloom.Stepper(pieces.space, "ukf", pieces.parameters)
    belief = stepper.start()
    for step in pieces.steps:
        belief = stepper.predict(belief, step)
    own = np.flatnonzero(pieces.layout["name"].str.startswith(name))
    return belief.mean[name], belief.covariance[np.ix_(own, own)]


def alone(**latent):
    return epiloom.Model(compartments=["X"], latents={"daily": {"link": "identity", **latent}})


def test_a_random_walk_gains_its_variance_day_by_day():
    model = alone(process="random_walk", median=2, sigma=0.3, initial_sd=0.5, every=2)
    x = epiloom.simulate(model, 8, 20_000, every=2)["daily"].values
    assert_mean(x, 2)
    assert_mean((x - 2) ** 2, 0.25 + 0.09 * np.arange(0, 9, 2))


@pytest.mark.parametrize("tau", [None, 0.4, 5, 1e5])
@pytest.mark.parametrize("every", [0.5, 6])
def test_a_trend_is_the_exact_integral_of_its_slope(tau, every):
    model = alone(process="trend", median=0, sigma=0.2, slope=0.1, slope_sd=0.3, every=every)
    model = model.set({"latents.daily.tau": tau}) if tau else model
    # Van Loan's matrix exponential gives the moments of a linear diffusion over half a day.
    drift = np.array([[0, 1], [0, -1 / tau if tau else 0]])
    noise = np.diag([0, 0.04 * (2 / tau if tau else 1)])
    both = linalg.expm(np.block([[-drift, noise], [0 * drift, drift.T]]) / 2)
    move, mean, covariance = both[2:, 2:].T, np.array([0, 0.1]), np.diag([0, 0.09])
    for _ in range(24):
        mean, covariance = move @ mean, move @ covariance @ move.T + move @ both[:2, 2:]
    found = moments(model, 12)
    assert found[0] == pytest.approx(mean[0])
    np.testing.assert_allclose(found[1], covariance, rtol=1e-8)


def test_a_latent_whose_median_is_another_is_their_sum_on_the_links_scale():
    shared = AR1 | {"link": "logit"}
    own = shared | {"median": "shared", "sigma": 0.2, "per": "place"}
    model = epiloom.Model(
        compartments=["X"], strata={"place": {"levels": 2}}, latents={"shared": shared, "own": own}
    )
    x = special.logit(epiloom.simulate(model, 3, 20_000)["own"].values[:, -1]) - special.logit(0.3)
    assert_mean(x**2, 0.25 + 0.04)
    assert_mean(x.prod(axis=1), 0.25)
    backwards = {"own": own, "shared": shared}
    assert "Move shared up" in refusal(model.model_copy, update={"latents": backwards})


@pytest.mark.parametrize("every", [0.25, 2])
def test_gamma_noise_integrates_to_a_gamma_process(every):
    latent = {"process": "gamma_noise", "sigma": 0.7, "every": every}
    model = arrivals(parameters={}, latents={"daily": latent}, observations={}, step=1)
    total = epiloom.simulate(model, 4, 20_000, every=4)["X"].values[:, -1]
    assert stats.kstest(total, stats.gamma(4 / 0.49, scale=0.49).cdf).pvalue > 1e-3
    np.testing.assert_allclose(
        np.hstack([np.ravel(x) for x in moments(model, 4, "X")]), [4, 4 * 0.49]
    )


@pytest.mark.parametrize(
    ("latent", "words"),
    [
        ({"process": "ar1", "median": 1, "sigma": 1}, "daily.tau: is missing"),
        ({"process": "random_walk", "median": 1, "sigma": 1, "tau": 3}, "tau: does not go with"),
        ({"process": "gamma_noise", "sigma": 1, "link": "log"}, "link: does not go with"),
        ({"process": "arrivals", "rate": 1}, "size: is missing"),
        ({"process": "arrivals", "rate": 1, "share": 0.1, "size_sd": 2}, "does not go with share"),
        ({"process": "trend", "median": 1, "sigma": "X"}, "cannot depend on X"),
    ],
)
def test_a_latent_with_the_wrong_keys_is_refused(latent, words):
    assert words in refusal(epiloom.Model, compartments=["X"], latents={"daily": latent})
