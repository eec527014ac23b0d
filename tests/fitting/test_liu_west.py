import numpy as np
import pytest
from scipy import stats
from support import CONJUGATE, COUNTS, DAILY_COUNTS, arrivals, frame

import epiloom


def test_configurable_epis_own_settings_recover_a_conjugate_posterior():
    method = epiloom.LiuWest(discount=0.95, jitter_floor=0.001, move_after="observation")
    draws = epiloom.fit(CONJUGATE, DAILY_COUNTS, method).posterior["daily"]
    exact = stats.gamma(10 + sum(COUNTS), scale=1 / 11)
    assert draws.mean() == pytest.approx(exact.mean(), abs=0.1 * exact.std())
    assert draws.std() == pytest.approx(exact.std(), rel=0.05)


def test_forgetting_discounts_each_row_by_its_age():
    """With normal noise, a row of age a then counts as exp(-a / memory) of a row."""
    seen = {"flow": "arrival", "noise": "normal", "sd": 2}
    prior = {"prior": "normal", "mean": 20, "sd": 3}
    model = arrivals(parameters={"daily": prior}, observations={"cases": seen})
    values = np.repeat([18.0, 22.0], [20, 8])
    fit = epiloom.fit(
        model, frame(day=range(1, 29), cases=values), epiloom.LiuWest(memory={"daily": 5})
    )
    weights = np.exp(-np.arange(28)[::-1] / 5) / 4
    precision = 1 / 9 + weights.sum()
    assert fit.posterior["daily"].mean() == pytest.approx(
        (20 / 9 + weights @ values) / precision, abs=0.06
    )
    assert fit.posterior["daily"].var() == pytest.approx(1 / precision, rel=0.06)


@pytest.mark.parametrize(
    ("counts", "settings", "doubt"),
    [
        ([12] * 60, {"discount": 0.95, "jitter_floor": 0.001}, "The data pin daily"),
        ([*COUNTS, 150], {}, "collapsed onto . particles at day 11"),
        ([12] * 60 + [16] * 300, {"discount": 1, "jitter_floor": 0}, "collapsed onto"),
    ],
)
def test_a_cloud_that_collapses_or_is_held_open_says_so(counts, settings, doubt):
    model = CONJUGATE.set({"filter.particles": 1000, "daily.shape": 1, "daily.rate": 0.1})
    data = frame(day=1 + np.arange(len(counts)), cases=counts)
    with pytest.warns(UserWarning, match=doubt):
        assert not epiloom.fit(model, data, epiloom.LiuWest(**settings)).verdict.trusted
