"""Long and wide tables, running totals, absent zeros and repeated rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import arrivals, frame, refusal

from epiloom.api.inputs import observe

NAN = np.nan
DATES = ["2025-01-04", "2025-01-11", "2025-01-18"]
CASES, DEATHS = [[5, 1], [6, NAN], [0, 3]], [[0, 2], [1, 0], [4, 4]]
LONG = pd.DataFrame(
    [
        (date, place, CASES[row][column], DEATHS[row][column])
        for row, date in enumerate(DATES)
        for column, place in enumerate(["north", "far south"])
    ],
    columns=["date", "place", "cases", "deaths"],
)
MOLTEN = LONG.melt(["date", "place"], var_name="measure")


def by_place(*names, period=None, **data):
    seen = {"flow": "arrival", "per": "place", "noise": "poisson", "period": period}
    strata = {"place": {"levels": ["north", "far south"]}}
    return arrivals(strata=strata, observations=dict.fromkeys(names, seen), data=data)


def assert_read(model, table, **expected):
    found = observe(model, table).series.values
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values)


def named(table, pattern):
    return table.set_axis([pattern.format(*column) for column in table.columns], axis=1)


@pytest.mark.parametrize(
    "table",
    [
        LONG[::-1],
        MOLTEN,
        LONG.pivot(index="date", columns="place"),
        named(LONG.pivot(index="date", columns="place"), "{1}_{0}"),
        named(LONG.pivot(index="date", columns="place"), "{0}.{1}").rename(columns=str.upper),
        MOLTEN.pivot(index=["date", "measure"], columns="place", values="value"),
        MOLTEN.pivot(index=["place", "measure"], columns="date", values="value"),
    ],
)
def test_every_shape_of_a_table_gives_the_same_counts(table):
    assert_read(by_place("cases", "deaths"), table, cases=CASES, deaths=DEATHS)


@pytest.mark.parametrize("across", ["place", "date"])
def test_values_that_nothing_names_are_those_of_the_only_observation(across):
    table = LONG.pivot(index=list({"date", "place"} - {across}), columns=across, values="cases")
    assert_read(by_place("cases"), table, cases=CASES)
    assert "unknown column 'cases'" in refusal(observe, by_place("cases", "deaths"), table)


def test_a_wide_table_needs_a_column_for_each_level_and_may_name_it_otherwise():
    table = frame(date=DATES, north=[5, 6, 0], FS=[1, NAN, 3])
    assert "but none for far south" in refusal(observe, by_place("cases"), table)
    assert_read(by_place("cases", columns={"far south": "FS"}), table, cases=CASES)


def counts(days, values, period=None, start=None, **data):
    seen = {"cases": {"flow": "arrival", "noise": "poisson", "period": period}}
    model = arrivals(observations=seen, data=data, start=start)
    return observe(model, frame(day=days, cases=values)).series.values["cases"]


@given(st.lists(st.integers(0, 10**6), min_size=3, max_size=20))
def test_running_totals_give_back_their_counts_but_for_the_first(values):
    found = counts(range(len(values)), np.cumsum(values), cumulative="cases")
    np.testing.assert_array_equal(found, [NAN, *values[1:]])


@pytest.mark.parametrize(
    ("days", "totals", "keys", "expected"),
    [
        ([1, 2, 3, 4], [10, 13, 20, 21], {"since": 3}, [7, 1]),
        ([1, 2, 4, 5], [10, 13, 20, 21], {}, [NAN, 3, NAN, 1]),
        ([1, 2, 3, 4, 5], [10, 13, NAN, 20, 21], {}, [NAN, 3, NAN, NAN, 1]),
        ([1, 2, 3, 4, 5], [90, 100, 50, 55, 60], {}, [NAN, 10, NAN, 5, 5]),
        ([1, 2, 3, 4, 5], [90, 100, 10, 110, 120], {}, [NAN, 10, NAN, NAN, 10]),
        ([1, 2, 3, 4, 5], [90, 100, 1100, 120, 130], {}, [NAN, 10, NAN, NAN, 10]),
        (range(6), [1000, 1010, 0, 0, 1040, 1050], {}, [NAN, 10, NAN, NAN, NAN, 10]),
        (range(6), [1000, 1010, 9020, 9030, 1040, 1050], {}, [NAN, 10, NAN, 10, NAN, 10]),
        (range(5), [1000, 1010, NAN, 0, 1040], {}, [NAN, 10, NAN, NAN, NAN]),
        (
            [0, 3, 5, 9],
            [10, 20, 40, 80],
            {"period": "since_previous", "start": 0, "since": 5},
            [30, 40],
        ),
        ([1, 2, 3, 4], [90, 100, 1100, 120], {"until": 3}, [NAN, 10, 1000]),
        ([1, 2, 4, 5], [10, 13, 20, 21], {"absent_as_zero": "cases"}, [NAN, 3, 0, 7, 1]),
        ([1, 4, 6], [10, 13, 20], {"period": "since_previous", "start": 1}, [NAN, 3, 7]),
    ],
)
def test_a_count_is_the_rise_over_its_own_period_or_else_unknown(days, totals, keys, expected):
    np.testing.assert_array_equal(counts(days, totals, cumulative="cases", **keys), expected)


def test_totals_since_the_previous_one_need_a_total_at_the_start():
    keys = {"cumulative": "cases", "period": "since_previous"}
    assert "the time of a total" in refusal(counts, [1, 4], [10, 13], start=0, **keys)
    assert "falls at day 4" in refusal(counts, [1, 4], [10, 9], start=1, **keys)


def test_running_totals_that_are_read_as_counts_are_questioned():
    wave = np.round(100 * np.exp(-((np.arange(20) - 8) ** 2) / 20))
    for values, doubts in ((wave.cumsum(), 1), (wave, 0), (np.round(1.3 ** np.arange(20)), 0)):
        found = observe(arrivals(), frame(day=range(20), cases=values)).warnings
        assert ["may be a running total" in x for x in found] == [True] * doubts


def test_absent_rows_are_zero_over_the_whole_tables_span_and_blanks_stay_missing():
    table = frame(
        day=[7, 14, 28, 35], place=["other", "north", "far south", "other"], cases=[9, 2, NAN, 9]
    )
    model = by_place("cases", absent_as_zero="cases", without={"place": "other"}, until=70)
    assert_read(model, table, cases=[[0, 0], [2, 0], [0, 0], [0, NAN], [0, 0]])


def test_absent_zeros_follow_a_stated_period_or_else_need_one():
    found = counts([1, 3, 6], [4, 5, 6], period=1, absent_as_zero="cases")
    assert found.tolist() == [4, 0, 5, 0, 0, 6]
    assert "period: is needed" in refusal(counts, [1, 3, 6], [4, 5, 6], absent_as_zero="cases")


def test_repeated_rows_are_refused_until_the_setting_says_what_they_are():
    days, same = [1, 1, 2], [4, 4, 5]
    assert 'duplicates = "drop" keeps one, and "sum" adds' in refusal(counts, days, same)
    assert counts(days, same, duplicates="drop").tolist() == [4, 5]
    message = refusal(counts, days, same, duplicates="sum")
    assert "another time has 2. If an absent row is a count of 0, give absent_as_zero" in message
    summed = {"duplicates": "sum", "absent_as_zero": "cases"}
    assert counts(days, same, **summed).tolist() == [8, 5]
    assert "for the same time" in refusal(counts, days, [4, 3, 5], duplicates="drop")
    np.testing.assert_array_equal(counts(days, [4, NAN, 5], **summed), [NAN, 5])


def test_a_total_is_not_added_to_its_parts():
    values = [30, 10, 20, 50, 20, 30, 70, 30, 40]
    message = refusal(counts, np.repeat([1, 2, 3], 3), values, duplicates="sum")
    assert "a total beside its parts" in message


@pytest.mark.parametrize(
    ("labels", "values", "total"),
    [
        (["a", "b", "Total"], [2, 1, 3], "Total"),
        (["a", "b", "Italia"], [500, 600, 1111], "Italia"),
        (["a", "b", "All ages"], [2, 1, 3], "All ages"),
        (["Allegheny", "Erie", "York"], [900, 200, 300], None),
        (["men", "women", "unknown"], [1010, 1000, 1], None),
    ],
)
def test_a_total_among_summed_rows_is_named(labels, values, total):
    table = frame(day=np.repeat([1, 2, 3], 3), group=labels * 3, cases=values * 3)
    model = arrivals(data={"duplicates": "sum"})
    if total:
        assert f'without = {{ "group" = "{total}" }}' in refusal(observe, model, table)
        model, values = model.set({"data.without": {"group": total}}), values[:2]
    assert_read(model, table, cases=[sum(values)] * 3)


def test_a_row_that_is_left_out_is_no_absent_zero():
    found = counts([1, 2, 4], [500, 510, 520], absent_as_zero="cases", without={"day": 2})
    np.testing.assert_array_equal(found, [500, NAN, 0, 520])


def test_levels_may_have_other_names_in_a_long_table():
    table = LONG.replace({"far south": "FS"})
    assert_read(by_place("cases", columns={"far south": "FS"}), table, cases=CASES)


def test_a_stray_year_and_a_level_that_is_a_total_are_questioned():
    dates = ["2024-12-22", "2024-12-29", "2024-01-07", "2025-01-12"]
    (doubt,) = observe(arrivals(), frame(date=dates, cases=[5, 6, 7, 8])).warnings
    assert "2024-01-07, far from all the rest" in doubt
    assert "looks like a total" in arrivals(strata={"a": {"levels": ["x", "Total"]}}).doubts[0]


def test_suppressed_and_negative_values_are_blank_only_by_a_setting():
    assert "list it as blank.cases" in refusal(counts, [1, 2], ["<5", "7"])
    found = counts([1, 2, 3], ["<5", "7", "-99.0"], blank={"cases": ["<5", -99]})
    np.testing.assert_array_equal(found, [NAN, 7, NAN])
    assert 'negative = "blank"' in refusal(counts, [1, 2], [-3, 7])
    np.testing.assert_array_equal(counts([1, 2], [-3, 7], negative="blank"), [NAN, 7])
