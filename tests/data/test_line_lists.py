import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import arrivals, frame, refusal

from epiloom.api.inputs import observe


def read(table, period=None, start=None, **data):
    seen = {"cases": {"flow": "arrival", "noise": "poisson", "period": period}}
    model = arrivals(observations=seen, start=start, data={"line_list": True} | data)
    return observe(model, table).series


@given(st.lists(st.integers(1, 300), min_size=1), st.sampled_from([0.5, 1, 5]))
def test_each_event_is_counted_in_the_period_that_it_ends(tenths, period):
    times = np.array(tenths) / 10
    series = read(frame(cases=times), period, start=0, until=25)
    expected = [((times > end - period) & (times <= end)).sum() for end in series.times]
    assert list(series.times) == list(np.arange(period, 25 + period / 2, period))
    assert list(series.values["cases"]) == expected


def test_blanks_are_events_that_did_not_happen_and_days_without_any_count_as_zero():
    series = read(
        frame(cases=["2025-01-03", "", "NA", "2025-01-05", "2025-01-03"]), until="2025-01-06"
    )
    assert list(series.values["cases"]) == [2, 0, 1, 0]
    assert series.times[0] == np.datetime64("2025-01-03").astype(float)
    assert "5 of 5 rows of the line list the data, and counted 3 of their 3" in series.account[0]


def test_since_leaves_earlier_events_out_and_says_so():
    series = read(frame(cases=[1, 4, 5]), since=3, until=5)
    assert list(series.values["cases"]) == [0, 1, 1]
    assert "counted 2 of their 3 events" in series.account[0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "data.until: is needed"),
        ({"until": "2025-01-01"}, "data.until: should be a number"),
        ({"until": 9, "start": 2}, "row 0: cases is '2', but counting starts after day 2"),
        ({"until": 20, "start": 0, "period": 7}, "not a whole number of periods"),
        ({"until": 1}, "lists no event by data.until"),
        ({"until": 1, "since": 3}, "leaves no period"),
        ({"until": 9, "period": "since_previous"}, "since the data are a line list"),
    ],
)
def test_a_line_list_that_could_be_misread_is_refused(settings, words):
    assert words in refusal(read, frame(cases=[2, 5]), **settings)


def test_one_column_of_events_shows_the_order_of_day_and_month_for_the_others():
    model = arrivals(
        flows={"in_arrival": {"to": "X", "rate": 1}, "in_exit": {"from": "X", "rate": 1}},
        observations={x: {"flow": f"in_{x}", "noise": "poisson"} for x in ("arrival", "exit")},
        data={"line_list": True, "until": "2025-02-03"},
    )
    data = frame(arrival=["31/01/2025", "01/02/2025"], exit=["", "03/02/2025"])
    assert list(observe(model, data).series.values["exit"]) == [0, 0, 0, 1]
