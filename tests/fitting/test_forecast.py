import pickle

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from support import (
    CONJUGATE,
    COUNTS,
    DAILY_COUNTS,
    REFERENCE,
    arrivals,
    assert_mean,
    frame,
    refusal,
)

import epiloom

PRIOR = {"daily": {"prior": "gamma", "shape": 2, "rate": 0.1}}
BY_AGE = arrivals(
    strata={"age": {"levels": ["old", "child"]}},
    parameters={"daily": {"prior": "gamma", "mean": 1.2, "sd": 0.3}},
    flows={"arrival": {"to": "X", "rate": {"old": "daily", "child": "10 * daily"}}},
    observations={
        "cases": {"flow": "arrival", "per": "age", "noise": "poisson"},
        "beds": {"occupancy": "X", "mean": "count / 100", "noise": "poisson"},
    },
    data={"where": {"location": "06"}},
    forecast={"target": {"cases": "wk inc"}, "first_horizon": 0, "horizon": 2},
)
WEEKS = frame(
    date=np.repeat(["2024-12-28", "2025-01-04"], 2),
    location="06",
    age=["old", "child"] * 2,
    cases=[7, 70, 6, 72],
    beds=[1, None, 2, None],
)


@pytest.fixture(scope="module")
def by_age():
    return epiloom.fit(BY_AGE, WEEKS)


def test_a_forecast_carries_parameter_and_report_uncertainty():
    """Under a gamma posterior, counts are negative binomial and share their rate along a path."""
    model = arrivals(parameters=PRIOR, fit={"ess": 1300})
    fit = epiloom.fit(model, frame(day=[1, 2], cases=[18, 22]))
    ahead = epiloom.forecast(fit, horizon=3, draws=50_000)
    law, counts = stats.nbinom(42, 2.1 / 3.1), ahead.draws["cases"].values
    np.testing.assert_allclose(counts.mean(axis=0), law.mean(), rtol=0.01)
    np.testing.assert_allclose(np.cov(counts.T), 42 / 2.1**2 + 20 * np.eye(3), atol=0.7)
    quantiles = ahead.quantiles["cases"].isel(time=0)
    assert len(quantiles) == 23
    np.testing.assert_allclose(quantiles, law.ppf(quantiles["quantile"]), atol=1)


def test_a_forecast_carries_state_and_process_uncertainty():
    """Arrivals seen through noise: the count to come is the unseen count plus new arrivals."""
    seen = {"occupancy": "X", "noise": "poisson"}
    model = arrivals(dynamics="discrete", observations={"cases": seen}, start=0)
    fit = epiloom.fit(model.set({"filter.particles": 100_000}), frame(day=[1, 2], cases=[None, 30]))
    now = np.arange(100)
    chances = stats.poisson.pmf(now, 20) * stats.poisson.pmf(30, now)
    mean = np.average(now, weights=chances)
    variance = np.average((now - mean) ** 2, weights=chances)
    ahead = epiloom.forecast(fit, horizon=1, draws=20_000)
    assert ahead.states["X"].mean() == pytest.approx(mean + 10, abs=0.15)
    assert ahead.states["X"].var() == pytest.approx(variance + 10, rel=0.05)
    assert ahead.draws["cases"].var() == pytest.approx(variance + 10 + mean + 10, rel=0.05)


def test_a_forecast_continues_the_clock_the_delay_and_the_latents_rhythm():
    model = arrivals(
        latents={"x": {"process": "ar1", "median": 1, "tau": 3, "sigma": 0.3, "every": 4}},
        flows={"arrival": {"to": "X", "rate": "100 * x * t"}},
    ).set({"observations.cases.delay": {"mean": 3, "stages": 2}})
    fit = epiloom.fit(model, frame(day=range(1, 7), cases=np.nan))
    ahead = epiloom.forecast(fit, horizon=4)
    assert list(ahead.states["x"].diff("time").all("draw")) == [False, True, False]
    still = model.set({"latents.x.sigma": 0, "latents.x.median": np.exp(0.3**2 / 2)})
    expected = epiloom.simulate(still.set({"observations.cases.noise": "exact"}), days=10)
    assert_mean(ahead.draws["cases"], expected["cases"].values[0, 7:])


def test_the_hub_table_names_numbers_and_dates_each_row(by_age):
    ahead = epiloom.forecast(by_age)
    table = ahead.to_hubverse()
    task = ["reference_date", "target", "horizon", "target_end_date", "location", "age"]
    assert list(table) == [*task, "output_type", "output_type_id", "value"]
    assert table["target"].value_counts().to_dict() == {"wk inc": 2 * 2 * 23, "beds": 2 * 23}
    assert set(table["reference_date"]) == {pd.Timestamp("2025-01-11")}
    weeks = pd.to_timedelta(7 * table["horizon"], "D")
    assert (table["target_end_date"] == table["reference_date"] + weeks).all()
    assert (set(table["location"]), set(table["horizon"])) == ({"06"}, {0, 1})
    medians = table.query("output_type_id == 0.5 and horizon == 1").set_index("age")["value"]
    assert (medians["old"], medians["child"]) == pytest.approx((7, 71), abs=2)


def test_irregular_reports_need_a_stated_spacing():
    model = arrivals(start=0).set({"observations.cases.period": "since_previous"})
    data = frame(day=[3, 7], cases=[30, 40])
    assert "forecast.every: is missing" in refusal(epiloom.forecast, epiloom.fit(model, data))
    ahead = epiloom.forecast(epiloom.fit(model.set({"forecast.every": 5}), data), horizon=2)
    assert list(ahead.draws["time"]) == [12, 17]
    assert_mean(ahead.draws["cases"], 50)


def test_a_saved_fit_comes_back_whole_and_forecasts_the_same(by_age, tmp_path):
    by_age.save(tmp_path / "fit.nc")
    loaded = epiloom.load_fit(tmp_path / "fit.nc")
    for name in vars(by_age).keys() - {"groups", "series"}:
        assert getattr(loaded, name) == getattr(by_age, name)
    assert loaded.parameters.equals(by_age.parameters)
    for name, group in by_age.groups.items():
        xr.testing.assert_equal(loaded.groups[name], group)
    xr.testing.assert_identical(epiloom.forecast(loaded).draws, epiloom.forecast(by_age).draws)


def test_a_fit_saved_in_format_1_still_opens_and_forecasts():
    """The file holds BY_AGE fitted to WEEKS. It stands for users' files, so never write it anew."""
    fit = epiloom.load_fit(REFERENCE / "fit_format_1.nc")
    assert fit.model.flows == BY_AGE.flows
    np.testing.assert_array_equal(fit.observed.dataset["cases"], [[7, 70], [6, 72]])
    assert fit.states["X"].sel(statistic="mean", age="child")[-1] == pytest.approx(140, rel=0.1)
    assert epiloom.forecast(fit).draws["cases"].sel(age="child").mean() == pytest.approx(
        70, rel=0.1
    )


def test_a_fit_with_no_priors_can_be_saved_too(tmp_path):
    epiloom.fit(arrivals(), frame(day=[1, 2], cases=10)).save(tmp_path / "fit.nc")
    assert_mean(epiloom.forecast(epiloom.load_fit(tmp_path / "fit.nc")).draws["cases"], 10)


def test_a_file_that_is_no_fit_or_a_later_one_is_refused(tmp_path):
    path = tmp_path / "fit.nc"
    path.write_text("day,cases")
    assert "cannot be read as a saved fit" in refusal(epiloom.load_fit, path)
    xr.Dataset(attrs={"epiloom_format": 99}).to_netcdf(path, engine="h5netcdf")
    assert "later version" in refusal(epiloom.load_fit, path)


def test_a_saved_fit_opens_in_arviz(tmp_path):
    (fit := epiloom.fit(CONJUGATE, DAILY_COUNTS)).save(tmp_path / "fit.nc")
    opened = arviz.from_netcdf(tmp_path / "fit.nc")
    assert arviz.ess(opened)["daily"].item() == pytest.approx(fit.parameters["ess"][0], rel=0.05)
    left_out = stats.nbinom(10 + sum(COUNTS) - np.array(COUNTS), 10 / 11).logpmf(COUNTS)
    np.testing.assert_allclose(arviz.loo(opened, pointwise=True).loo_i, left_out, atol=0.03)


def test_a_fit_can_be_pickled_for_another_process(by_age):
    assert pickle.loads(pickle.dumps(by_age)).parameters.equals(by_age.parameters)


def test_a_models_functions_are_left_out_and_must_be_passed_again(tmp_path):
    def with_rate(rate):
        return CONJUGATE.set({"flows.arrival.rate": rate})

    model, path = with_rate(lambda daily, t: daily * (1 + 0.1 * (t > 7))), tmp_path / "fit.nc"
    (fit := epiloom.fit(model, DAILY_COUNTS)).save(path)
    assert epiloom.load_fit(path).parameters.equals(fit.parameters)
    assert "Pass it again" in refusal(epiloom.forecast, epiloom.load_fit(path))
    again = epiloom.forecast(epiloom.load_fit(path, model))
    xr.testing.assert_identical(again.draws, epiloom.forecast(fit).draws)
    later = with_rate(lambda daily, t: daily * (1 + 0.1 * (t > 7) + (t > 12)))
    assert "give other values" in refusal(epiloom.load_fit, path, later)
    assert "model.flows.arrival.rate: was a Python" in refusal(epiloom.load_fit, path, CONJUGATE)
