import numpy as np
import pytest
from scipy import special
from support import arrivals, assert_mean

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
