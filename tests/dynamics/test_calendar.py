"""Covariates, seasons and interventions, seen through an inflow at their value."""

import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate
from support import arrivals, expected_counts, filtered, frame, refusal

import epiloom

TABLE = {"times": [0, 2, 5, 6], "values": [1, 5, 2, 8]}


def driven(table, part, **fields):
    return arrivals(parameters={}, **{table: {"daily": part}}, **fields)


def by_day(model, days):
    """What each day brings, and the value that its report sees."""
    seen = {"value": {"mean": "daily", "noise": "exact"}}
    run = epiloom.simulate(model.model_copy(update={"observations": seen}), days).isel(draw=0)
    return run[["arrival", "value"]].isel(time=slice(1, None))


@pytest.mark.parametrize(
    ("interpolation", "flows", "values"),
    [
        ("linear", [2, 4, 4.5, 3.5, 2.5, 5], [3, 5, 4, 3, 2, 8]),
        ("previous", [1, 1, 5, 5, 5, 2], [1, 5, 5, 5, 2, 8]),
        ("next", [5, 5, 2, 2, 2, 8], [5, 5, 2, 2, 2, 8]),
    ],
)
def test_a_covariate_is_interpolated_as_stated(interpolation, flows, values):
    found = by_day(driven("covariates", TABLE | {"interpolation": interpolation}), 6)
    np.testing.assert_allclose(found.to_dataarray(), [flows, values], rtol=1e-8)


@pytest.mark.parametrize("interpolation", ["previous", "next"])
@pytest.mark.parametrize("dynamics", ["ode", "discrete"])
def test_a_dated_row_drives_the_count_of_its_own_date(interpolation, dynamics, tmp_path):
    dates = pd.date_range("2024-02-27", periods=5)
    table = pd.DataFrame({"date": dates, "daily": [3, 1, 4, 1, 5], "cases": 2})
    table[::-1].to_csv(tmp_path / "table.csv")
    part = {"values": tmp_path / "table.csv", "interpolation": interpolation}
    result = epiloom.filter(
        driven("covariates", part, dynamics=dynamics), table[1:4].assign(cases=np.nan), "ukf"
    )
    np.testing.assert_allclose(expected_counts(result), [1, 4, 1])


def test_a_covariate_by_level_fills_each_levels_own_gaps_and_can_be_swapped(tmp_path):
    (tmp_path / "a.csv").write_text("day,place,x\n0,n,0\n2,n,-4\n0,s,2\n1,s,6\n2,s,2\n")
    (tmp_path / "b.csv").write_text("day,place,x\n0,n,1\n2,n,1\n0,s,2\n2,s,2\n")
    part = {"values": tmp_path / "a.csv", "column": "x", "per": "place", "interpolation": "linear"}
    model = driven("covariates", part, strata={"place": {"levels": ["s", "n"]}}, observations={})
    model = model.set({"flows.arrival.rate": "abs(daily)", "initial.X": "10 * daily"})
    np.testing.assert_allclose(epiloom.simulate(model, 2)["X"][0], [[20, 0], [24, 1], [28, 4]])
    swapped = model.set(daily=tmp_path / "b.csv")
    np.testing.assert_allclose(epiloom.simulate(swapped, 2)["X"][0, -1], [24, 12])


def test_a_run_past_a_covariates_table_is_refused_unless_it_may_hold():
    model = driven("covariates", TABLE | {"interpolation": "linear"})
    assert "covers day 0 to day 6, but flows.arrival.rate reads it" in refusal(
        epiloom.simulate, model, 7
    )
    fit = epiloom.fit(
        model, frame(day=[1, 2], cases=[2, 4]), filter=epiloom.ParticleFilter(particles=9)
    )
    assert "to day 7" in refusal(epiloom.forecast, fit, 5)
    held = model.set({"covariates.daily.outside": "hold"})
    assert by_day(held, 9)["arrival"][-1] == pytest.approx(8)


def test_harmonics_peak_on_their_day_in_any_year():
    waves = [{"amplitude": 0.3, "peak": "11-15"}, {"amplitude": 0.1, "peak": 319}]
    for year in (1918, 2024, 2025):
        model = driven("seasons", {"harmonics": waves}, start=datetime.date(year, 7, 1))
        flows = by_day(model, 365)["arrival"]
        assert abs(
            flows["date"][flows.argmax("time")] - np.datetime64(f"{year}-11-15")
        ) <= np.timedelta64(1, "D")
        np.testing.assert_allclose([flows.mean(), flows.max()], [1, 1.4], rtol=1e-3)


def test_a_spline_is_scipys_periodic_one_with_a_mean_of_1(tmp_path):
    knots = np.array([3, 1, 2, 2.5, 4, 5])
    frame(knot=np.arange(6, 0, -1), value=knots[::-1]).to_csv(tmp_path / "knots.csv", index=False)
    curve = interpolate.CubicSpline((np.arange(7) + 0.5) / 6, [*knots, 3], bc_type="periodic")
    expected = curve(np.arange(1, 366) / 365.2425) / curve.integrate(0, 1)
    for spline in (tmp_path / "knots.csv", [3, 1, "1 + 1", 2.5, 4, 5]):
        model = driven("seasons", {"spline": spline}, day_zero="2001-12-31")
        np.testing.assert_allclose(by_day(model, 365)["value"], expected, atol=2e-3)


def test_terms_keep_their_dates_through_leap_years_and_new_year():
    terms = [["03-01", "04-10"], ["12-20", "01-05"]]
    found = by_day(driven("seasons", {"terms": terms}, start=datetime.date(2023, 1, 1)), 800)
    days = found["date"].dt.strftime("%m-%d").values
    expected = ((days >= "03-01") & (days <= "04-10")) | (days >= "12-20") | (days <= "01-05")
    np.testing.assert_allclose(found.to_dataarray(), [expected] * 2, atol=1e-8)


def test_an_intervention_acts_on_both_its_dates_wherever_the_data_begin(tmp_path):
    model = driven(
        "interventions", {"start": "2020-03-09", "stop": "2020-03-10", "factor": "1 / 4"}
    )
    for first in (6, 8):
        dates = pd.date_range(f"2020-03-{first}", "2020-03-12")
        result = filtered(model, frame(date=dates, cases=1))
        np.testing.assert_allclose(expected_counts(result)[-5:], [1, 0.25, 0.25, 1, 1])
    fit = epiloom.fit(
        model, frame(date=dates[:2], cases=1), filter=epiloom.ParticleFilter(particles=9)
    )
    fit.save(tmp_path / "fit.nc")
    ahead = epiloom.forecast(epiloom.load_fit(tmp_path / "fit.nc"), 2, draws=9)
    np.testing.assert_allclose(ahead.states["X"][0], [1.5, 2.5])


def test_an_intervention_in_numbered_days_runs_between_those_instants():
    found = by_day(driven("interventions", {"start": 1.5}), 3)
    np.testing.assert_allclose(found["arrival"], [0, 0.5, 1], atol=1e-8)


def test_dates_without_a_calendar_are_refused():
    model = driven("interventions", {"start": "2020-03-09"})
    assert "interventions.daily: needs the calendar" in refusal(epiloom.simulate, model)
    assert "day_zero" in refusal(epiloom.filter, model, frame(day=[1, 2], cases=1))
    dated = frame(date=["2020-03-01", "2020-03-02"], cases=1)
    assert "for numbered days" in refusal(epiloom.filter, model.set(day_zero="2020-01-01"), dated)


@pytest.mark.parametrize(
    ("table", "part", "words"),
    [
        ("covariates", TABLE, "interpolation: is missing"),
        (
            "covariates",
            {"times": [1, 0], "values": [1, 2], "interpolation": "next"},
            "must increase",
        ),
        ("covariates", {"times": [0, 1], "values": [1], "interpolation": "next"}, "the shape (2,)"),
        ("seasons", {"terms": [["01-01", "03-01"], ["02-20", "04-01"]]}, "overlap"),
        ("seasons", {"terms": [["01-01", "02-30"]]}, "a day of any year"),
        ("seasons", {"spline": [1, 2, 3], "factor": 2}, "does not go with spline"),
        ("interventions", {"start": "2020-03-09", "stop": "2020-03-08"}, "must come after start"),
    ],
)
def test_a_faulty_part_is_refused(table, part, words):
    assert words in refusal(driven, table, part)
