import numpy as np
import pytest
from scipy import special, stats
from support import refusal

import epiloom
from epiloom.inference.charts import Chart

LOG_SD = np.sqrt(np.log(1.25))


@pytest.mark.parametrize(
    ("stated", "law"),
    [
        ({"prior": "normal", "mean": -1, "sd": 2}, stats.norm(-1, 2)),
        ({"prior": "lognormal", "mean": 2, "sd": 1}, stats.lognorm(LOG_SD, scale=2 / 1.25**0.5)),
        ({"prior": "gamma", "shape": 0.2, "rate": 10}, stats.gamma(0.2, scale=0.1)),
        ({"prior": "gamma", "mean": 6, "sd": 3}, stats.gamma(4, scale=1.5)),
        ({"prior": "exponential", "rate": 4}, stats.expon(scale=0.25)),
        ({"prior": "exponential", "mean": "1 / 4"}, stats.expon(scale=0.25)),
        ({"prior": "halfnormal", "scale": 3}, stats.halfnorm(scale=3)),
        ({"prior": "beta", "alpha": 0.5, "beta": 3}, stats.beta(0.5, 3)),
        ({"prior": "beta", "mean": 0.5, "sd": 0.1}, stats.beta(12, 12)),
        ({"prior": "uniform", "low": -2, "high": 5}, stats.uniform(-2, 7)),
    ],
)
def test_a_prior_has_scipys_mean_and_quantiles(stated, law):
    prior, z = epiloom.Prior(**stated), np.linspace(-5, 5, 77)
    assert prior.law.mean == pytest.approx(law.mean())
    chart = Chart.of(prior)
    np.testing.assert_allclose(chart.natural(z, None), law.ppf(special.ndtr(z)), rtol=2e-5)
    np.testing.assert_allclose(chart.coordinate(chart.natural(z, None), None), z, atol=1e-3)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"prior": "log_normal", "mean": 1, "sd": 1}, "Did you mean 'lognormal'?"),
        ({"prior": "lognormal", "mean": -1, "sd": 1}, "it is on the parameter's own scale"),
        ({"prior": "gamma", "shape": 1, "scale": 1}, "takes shape and rate, or mean and sd"),
        ({"prior": "beta", "mean": 0.5, "sd": 0.6}, "sd² < mean"),
        ({"prior": "uniform", "low": 1, "high": 1}, "low < high"),
        ({"prior": "uniform", "low": 0, "high": 1, "value": 2}, "outside the prior's range"),
    ],
)
def test_an_impossible_prior_is_refused(stated, message):
    assert message in refusal(epiloom.Prior, **stated)
