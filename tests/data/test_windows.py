"""Which stretch of time each count covers, shown by a flow whose integral is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import arrivals, expected_counts, filtered, frame, refusal

import epiloom

COUNTED = {"flow": "arrival", "noise": "negative_binomial", "dispersion": 1}


def ramp(observations=None, **fields):
    """Arrivals at 2t a day, so that (a, b] holds b² - a² of them."""
    flows = {"arrival": {"to": "X", "rate": "2 * t"}}
    return arrivals(flows=flows, observations=observations or {"cases": COUNTED}, **fields)


def covering(period):
    return {"cases": COUNTED | {"period": period}}


@pytest.mark.filterwarnings("ignore:cases has a value only about")
@settings(max_examples=25)
@given(gaps=st.lists(st.integers(1, 4), max_size=6), period=st.sampled_from([0.5, 1, 7]))
def test_regular_rows_cover_the_smallest_gap_whatever_rows_are_absent(gaps, period):
    days = period * np.cumsum([3, *gaps, 1])
    means = expected_counts(filtered(ramp(), frame(day=days, cases=1)))
    np.testing.assert_allclose(means, days**2 - (days - period) ** 2)


@settings(max_examples=25)
@given(gaps=st.lists(st.floats(0.01, 9), min_size=1, max_size=6))
def test_since_previous_covers_each_gap(gaps):
    days = np.cumsum(gaps)
    model = ramp(covering("since_previous"), start=0)
    means = expected_counts(filtered(model, frame(day=days, cases=1)))
    np.testing.assert_allclose(means, np.diff(days**2, prepend=0), rtol=1e-6)


def test_with_dates_t_counts_from_the_start():
    data = frame(date=["2024-02-28", "2024-03-06"], cases=1)
    np.testing.assert_allclose(expected_counts(filtered(ramp(), data)), [49, 196 - 49])
    earlier = ramp(start="2024-02-18")
    np.testing.assert_allclose(expected_counts(filtered(earlier, data)), [100 - 9, 289 - 100])


def test_daily_and_weekly_streams_keep_their_own_periods_in_fit_and_forecast():
    model = ramp({"cases": COUNTED, "weekly": COUNTED | {"period": 7, "dispersion": 1e9}})
    days = np.arange(1, 17)
    data = frame(day=days, cases=1, weekly=pd.Series({6: 49, 13: 147}).reindex(range(16)))
    means = expected_counts(filtered(model, data), "weekly")
    np.testing.assert_allclose(means[[6, 13]], [49, 147])
    assert np.isnan(np.delete(means, [6, 13])).all()
    ahead = epiloom.forecast(epiloom.fit(model, data), horizon=2).draws.mean("draw")
    assert list(ahead["cases"].dropna("time")["time"]) == [17, 18]
    weekly = ahead["weekly"].to_series().dropna().to_dict()
    assert weekly == pytest.approx({21: 21**2 - 14**2, 28: 28**2 - 21**2}, abs=1.5)


def test_weekly_values_among_daily_rows_are_questioned_until_a_period_is_stated():
    model = ramp({"cases": COUNTED, "weekly": COUNTED})
    weekly = pd.Series({6: 49, 13: 147, 20: 245}).reindex(range(21))
    data = frame(day=range(1, 22), cases=1, weekly=weekly)
    with pytest.warns(UserWarning, match="weekly has a value only about every 7 days"):
        result = filtered(model, data)
    np.testing.assert_allclose(expected_counts(result, "weekly")[6], 49 - 36)
    assert not filtered(model.set({"observations.weekly.period": 1}), data).warnings


def test_a_weekly_stream_keeps_its_weekday_when_its_row_is_absent():
    model = ramp({"cases": COUNTED, "weekly": COUNTED | {"period": 7, "dispersion": 1e9}})
    data = frame(day=range(1, 25), cases=1, weekly=pd.Series({6: 49, 13: 147}).reindex(range(24)))
    ahead = epiloom.forecast(epiloom.fit(model, data.query("day != 21")), horizon=2).draws
    weekly = ahead["weekly"].mean("draw").to_series().dropna().to_dict()
    assert weekly == pytest.approx({28: 28**2 - 21**2, 35: 35**2 - 28**2}, abs=1.5)


def test_since_previous_goes_back_to_the_streams_own_previous_value():
    twice = COUNTED | {"period": "since_previous", "dispersion": 1e9}
    model = ramp({"cases": COUNTED, "twice": twice}, forecast={"every": 3})
    data = frame(
        day=range(1, 12), cases=1, twice=pd.Series({2: 9, 6: 40, 9: 51}).reindex(range(11))
    )
    means = expected_counts(filtered(model, data), "twice")
    np.testing.assert_allclose(means[[2, 6, 9]], [9, 40, 51])
    ahead = epiloom.forecast(epiloom.fit(model, data), horizon=1).draws.mean("draw")
    assert ahead["twice"].sel(time=14) == pytest.approx(14**2 - 11**2, abs=1)
    assert ahead["cases"].sel(time=12) == pytest.approx(12**2 - 11**2, abs=1.5)


def test_levels_that_report_at_different_times_cannot_share_since_previous():
    seen = {"cases": COUNTED | {"period": "since_previous", "per": "place"}}
    model = ramp(seen, start=0, strata={"place": {"levels": ["a", "b"]}})
    data = frame(day=[7, 8], place=["a", "b"], cases=1)
    assert "only some levels have a value at day 7" in refusal(filtered, model, data)


def test_an_occupancy_is_read_at_its_instant_and_needs_no_period():
    model = ramp({"cases": {"occupancy": "X", "noise": "poisson"}}, start=0)
    result = filtered(model, frame(day=[0, 2.5, 3.7], cases=[0, 6, 14]))
    np.testing.assert_allclose(expected_counts(result), [0, 2.5**2, 3.7**2])


@pytest.mark.parametrize(
    ("model", "days", "message"),
    [
        (ramp(), [3], "cases.period: is needed, since the data have one time only"),
        (ramp(covering("since_previous")), [3, 7], "start: is needed"),
        (ramp(), [7, 14, 21, 28, 34, 35, 42], "7 days apart, unlike the 1 before day 35"),
        (ramp(covering(7)), [7, 8], "earlier than the count before it (day 7)"),
        (ramp(start=3), [7, 14], "earlier than the model's start (day 3)"),
        (ramp(start=9), [7, 14], "start: is day 9, after the first row"),
        (ramp(start="2024-01-01"), [7, 14], "start: should be a number"),
        (ramp(dynamics="discrete", step=2), [3, 6], "step: 2 days does not divide"),
        (ramp(), [1.7e9, 1.8e9], "the limit is 10,000,000"),
    ],
)
def test_times_that_cannot_be_met_are_refused(model, days, message):
    assert message in refusal(filtered, model, frame(day=days, cases=1))
