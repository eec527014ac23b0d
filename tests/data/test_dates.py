"""Any spelling of a date gives that date, or a message that names the setting."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import arrivals, frame, refusal

import epiloom
from epiloom.api.inputs import observe

DATES = pd.date_range("2024-12-28", periods=4, freq="7D")
SPELLINGS = [
    *["%Y/%m/%d", "%Y%m%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"],
    *["%m/%d/%y", "%d/%m/%y", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %d %B %Y"],
    *["%m/%d/%Y 11:30:00 PM", "%d/%m/%Y 23:59", "%Y-%m-%dT23:00:00Z", "%G-W%V-%u"],
]


def times(data=None, **columns):
    series = observe(arrivals(data=data or {}), frame(**columns, cases=1)).series
    return (
        series.times.astype("datetime64[D]").astype(str).tolist()
        if series.dated
        else series.times.tolist()
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_usual_spelling_gives_the_same_dates(spelling):
    assert times(date=DATES.strftime(spelling)) == list(DATES.astype(str))


@settings(max_examples=200)
@given(
    st.dates(datetime.date(1990, 1, 1), datetime.date(2030, 1, 1)),
    st.sampled_from([1, 7, 28]),
    st.integers(2, 6),
    st.sampled_from([*SPELLINGS, "%y-%m-%d"]),
)
def test_no_dates_are_ever_read_as_others(first, gap, count, spelling):
    dates = pd.date_range(first, periods=count, freq=f"{gap}D")
    try:
        found = times(date=dates.strftime(spelling))
    except epiloom.InputError as error:
        found = "time_format = " in error.problem and list(dates.astype(str))
    assert found == list(dates.astype(str))


def test_day_and_month_that_no_row_tells_apart_need_the_setting():
    dates = ["03/04/2024", "03/05/2024"]
    message = refusal(times, date=dates)
    assert "'03/04/2024', and no row shows whether the day or the month comes first" in message
    assert 'time_format = "day_first" or "month_first" under [data]' in message
    assert times({"time_format": "day_first"}, date=dates) == ["2024-04-03", "2024-05-03"]
    assert times({"time_format": "month_first"}, date=dates) == ["2024-03-04", "2024-03-05"]


def test_rows_that_are_left_out_still_show_the_order():
    found = times({"where": {"x": "a"}}, date=["03/04/2024", "13/04/2024"], x=["a", "b"])
    assert found == ["2024-04-03"]


def test_a_stated_or_prevailing_order_is_not_set_aside_for_one_cell():
    assert "'04/13/2024'" in refusal(times, date=["13/04/2024", "14/04/2024", "04/13/2024"])
    assert "'13/04/2024'" in refusal(times, {"time_format": "month_first"}, date=["13/04/2024"])


def test_dates_that_a_spreadsheet_has_half_swapped_are_refused():
    dates = [datetime.date(2024, 11, 4), datetime.date(2024, 12, 4), "13/04/2024"]
    assert "may have swapped their days and months" in refusal(times, date=dates)


# From the calendars that the Robert Koch Institute and CDC publish.
ISO, MMWR = ["2021-01-03", "2021-01-10"], ["2021-01-02", "2021-01-09"]


@pytest.mark.parametrize(
    ("data", "columns", "expected"),
    [
        ({}, {"week": ["2020-W53", "2021-W01"]}, ISO),
        ({}, {"date": ["2020W53", "2021W01"]}, ISO),
        ({}, {"ISO year": [2020, 2021], "ISO week": [53, 1]}, ISO),
        ({}, {"epiweek": [202053, 202101]}, MMWR),
        ({}, {"mmwr_week": ["2020-W53", "2021-W01"]}, MMWR),
        ({}, {"MMWR Year": [2020, 2021], "MMWR Week": [53, 1]}, MMWR),
        ({"time_format": "mmwr_weeks"}, {"YEAR": [2020, 2021], "WEEK": [53, 1]}, MMWR),
        ({"time_format": "mmwr_weeks"}, {"date": ["2020-W53", "2021-W01"]}, MMWR),
        ({"time_format": "iso_weeks", "time": "KW"}, {"KW": ["KW 53/2020", "KW 1/2021"]}, ISO),
        ({}, {"epiweek": [202553, 202601]}, ["2026-01-03", "2026-01-10"]),
        ({}, {"date": ["2024-01", "2024-02"]}, ["2024-01-31", "2024-02-29"]),
        ({}, {"year": [2024, 2024], "month": [2, 3], "day": [29, 1]}, ["2024-02-29", "2024-03-01"]),
        ({"time_format": "excel"}, {"date": [45658, 45659.75]}, ["2025-01-01", "2025-01-02"]),
        ({"time_format": "weeks"}, {"week": [1, 2]}, [7, 14]),
        ({"time_format": "years"}, {"time": [1950, 1950.5]}, [712237.5, 712420.125]),
        ({}, {"day": ["0,5", "1"]}, [0.5, 1]),
    ],
)
def test_weeks_months_and_numbers_are_dated_by_their_last_day(data, columns, expected):
    assert times(data, **columns) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"YEAR": [2024, 2024], "WEEK": [1, 2]}, '"iso_weeks" or "mmwr_weeks"'),
        ({"year_week": ["2024-01", "2024-02"]}, '"iso_weeks" or "mmwr_weeks"'),
        ({"time": [202401, 202402]}, '"iso_weeks" or "mmwr_weeks"'),
        ({"week": [1, 2]}, 'time_format = "weeks"'),
        ({"date": [45658, 45659]}, 'time_format = "excel" or "days"'),
        ({"week": ["2025-W52", "2025-W53"]}, "'2025-W53', but the column is read as ISO weeks"),
        ({"date": ["4 Jan", "11 Jan"]}, "date is '4 Jan'"),
        ({"date": ["2025-01-04", "2025-01-05", "2025-01"]}, "date is '2025-01'"),
        ({"date": ["2025-01-04 - 2025-01-10"]}, "date is '2025-01-04 - 2025-01-10'"),
    ],
)
def test_times_that_are_unclear_are_refused(columns, message):
    assert message in refusal(times, **columns)


def test_a_covariates_dates_are_settled_by_its_named_table(tmp_path):
    (tmp_path / "x.csv").write_text("date,x\n01/02/2024,1\n01/03/2024,3\n")
    (tmp_path / "m.toml").write_text(
        'compartments = ["X"]\nstart = 2024-02-01\ntables.own = "x.csv"\n'
        'covariates.x = { values = "own", interpolation = "linear" }\n'
    )
    assert "under [tables.own]" in refusal(epiloom.load, tmp_path / "m.toml")
    model = epiloom.load(tmp_path / "m.toml", {"tables.own.time_format": "day_first"})
    assert np.diff(model.covariates["x"].times)[0].days == 29
