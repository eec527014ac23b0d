"""Reading counts: untidy files give the clean file's result, or a message that names the cause."""

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import arrivals, frame, refusal

from epiloom.api.inputs import observe
from epiloom.data.sources import read_table

CLEAN = "date,cases\n2025-01-04,12\n2025-01-11,\n2025-01-18,0\n"
DATES = pd.to_datetime(["2025-01-04", "2025-01-11", "2025-01-18"])
BY_PLACE = {
    "strata": {"place": {"levels": ["01", "NA"]}},
    "observations": {"cases": {"flow": "arrival", "per": "place", "noise": "poisson"}},
}


@pytest.fixture
def read(tmp_path):
    def read_text(text, **fields):
        path = tmp_path / "counts.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return observe(arrivals(**fields), path).dataset["cases"]

    return read_text


def assert_clean(cases):
    np.testing.assert_array_equal(cases, [12, np.nan, 0])
    np.testing.assert_array_equal(cases["time"], DATES)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\n" + CLEAN.replace("\n", "\n\n") + ",\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("11,", "11,NA").replace("12", "12.0"),
        CLEAN.replace("4,", "4 00:00:00,").replace("8,", "8T23:00:00-05:00,"),
        CLEAN.encode("utf-16"),
        (CLEAN + "Quelle: Thüringen\n").encode("cp1252"),
        CLEAN.replace(",", "|"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Cases, by week, in 2025\n\n" + CLEAN,
        "Date,2025-02-01\nSource,The county\n" + CLEAN,
        CLEAN.replace("cases\n", "cases\nyyyy-mm-dd,people\n"),
        CLEAN + "Total,12\n\nSource: the county, by week, 2025\n",
        CLEAN.replace("2025-01-18", "date,cases\n2025-01-18"),
        CLEAN.replace("date", "Week Ending Date"),
        CLEAN.replace("-18", "-18*").replace("-11", "-11 (provisional)"),
        CLEAN + "January 2025 Total,12\nSource: the county, on January 25, 2025\n",
        "Report date,Day,cases\n2025-01-04,4,12\n2025-01-11,11,\n2025-01-18,18,0",
        "Week commencing,cases\n29/12/2024,12\n05/01/2025,\n12/01/2025,0",
        "date,cases\n04JAN2025:00:00:00,12\n11JAN2025:00:00:00,\n18JAN2025:00:00:00,0",
        "Year,MMWR week,cases\n2025,Week 1,12\n2025,Week 2,\n2025,Week 3,0",
        "county,2025-01-04,2025-01-11,2025-01-18*,Total\nKent,12,,0,12",
        '"cases","note","date"\n0,"a, b",2025-01-18\n"12",,2025-01-04\n,"x\ny",2025-01-11',
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize(
    ("text", "data", "cause"),
    [
        ("Month,Day,cases\n1,31,5\n2,1,6", {}, "which column is the time"),
        ("week,cases\n51,5\n52,6\n1,7", {"time_format": "weeks"}, "begin again with the year"),
        ("day,cases\n1,72¹", {}, "not a plain number"),
        ("day,cases\n1,747\n2,1.000\n3,2.000", {}, "which may be 1 or 1000"),
        ("day,cases\n1,5\n2,6\nday,deaths\n3,1", {}, "line 4: begins another table"),
        ("day,Cases,\n,Male,Female\n1,50,60", {}, "Cases Male"),
        ("day,x,cases\n1,a,5\n2,,6\n1,b,7\n2,,8", {"where": {"x": "a"}}, "Fill the labels down"),
        ("day,sex,cases\n1,All,5\n,All,6", {}, "every row needs a time"),
    ],
)
def test_what_would_give_other_counts_is_refused_by_its_cause(read, text, data, cause):
    assert cause in refusal(read, text, data=data)


def test_merged_cells_hold_for_all_their_rows_and_columns(tmp_path):
    book = openpyxl.Workbook()
    rows = [
        ["county", "day", "Cases"],
        [None, None, "01", "NA"],
        ["Kent", 1, 5, 6],
        [None, 2, 7, 8],
    ]
    for row in [*rows, ["Essex", 1, 50, 60], [None, 2, 70, 80]]:
        book.active.append(row)
    for cells in ("A1:A2", "B1:B2", "C1:D1", "A3:A4", "A5:A6"):
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "merged.xlsx")
    found = observe(arrivals(**BY_PLACE, data={"where": {"county": "Kent"}}), path)
    assert found.series.values["cases"].tolist() == [[5, 6], [7, 8]]


def test_a_table_of_levels_is_matched_by_its_labels_and_not_its_row_numbers(tmp_path):
    frame(age=["adult", "child"], people=[300, 110]).to_csv(path := tmp_path / "people.csv")
    for levels, expected in ((["child", "adult"], [110, 300]), (path, [300, 110])):
        model = arrivals(
            strata={"age": {"levels": levels}},
            arrays={"people": {"axes": "age", "values": path, "column": "people"}},
        )
        assert {*model.strata["age"].levels} == {"child", "adult"}
        assert model.resolved.numbers["people"].tolist() == expected


def test_columns_of_lists_are_ignored():
    data = frame(date=DATES, tags=[["a"], ["b", "c"], []], cases=[12, None, 0])
    for source in (data, pl.from_pandas(data)):
        assert_clean(observe(arrivals(), source).dataset["cases"])
        assert "unknown column" in refusal(
            observe, arrivals(data={"columns": {"cases": "x"}}), source
        )


def test_frames_and_parquet_read_as_the_clean_file(tmp_path):
    data = frame(date=DATES, cases=pd.array([12, None, 0], "Int64"))
    data.to_parquet(tmp_path / "counts.parquet")
    zoned = data.assign(date=DATES.tz_localize("Asia/Tokyo"))
    indexed = data.set_index("date"), data.set_index(DATES).drop(columns="date")
    weeks = data.assign(date=DATES.to_period("W-SAT"))
    for source in [data, *indexed, zoned, weeks, pl.from_pandas(data), tmp_path / "counts.parquet"]:
        assert_clean(observe(arrivals(), source).dataset["cases"])


def test_data_settings_pick_and_rename_columns_and_filter_rows(read):
    text = "week,state,n\n2024-12-28,06,1\n2025-01-04,06,12\n2025-01-04,60,99\n2025-01-11,06,\n"
    settings = {
        "time": "week",
        "columns": {"cases": "n"},
        "where": {"state": "06"},
        "since": "2025-01-01",
        "until": "2025-01-18",
    }
    assert_clean(read(text + "2025-01-18,06,0\n2025-01-25,06,7\n", data=settings))


def test_levels_are_text_and_an_absent_cell_is_missing(read):
    cases = read("day,place,cases\n1,NA,5\n1,01,3\n2,01,4\n", **BY_PLACE)
    assert cases.to_pandas().fillna(-1).to_dict("list") == {"01": [3, 4], "NA": [5, -1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("12", "-12"), "line 2: cases is '-12', but a count cannot be negative"),
        (CLEAN.replace("12", "inf"), "line 2: cases is 'inf', which is not a plain number"),
        (CLEAN.replace("12", "<5"), "line 2: cases is '<5', which is not a plain number"),
        (CLEAN.replace("12", "1.5"), "line 2: cases is '1.5', but this noise needs whole counts"),
        (CLEAN.replace("12", "1,200"), "line 2: has 3 cells, but line 1 has 2"),
        (
            CLEAN.replace("01-04", "01-32"),
            "line 2: date is '2025-01-32', but the column is read as",
        ),
        (CLEAN.replace("2025-01-04", "unknown"), "line 2: date is 'unknown'"),
        (CLEAN.replace("12", '"12'), "Look for a stray quotation mark"),
        (CLEAN.replace(",", " "), 'Give separator = " ", or another, under [data]'),
        (CLEAN.replace("2025-01-11,", ",3"), "line 3: date is '', but every row needs a time"),
        (CLEAN + "2025-01-04,3\n", "line 5: gives cases for the same time as line 2"),
        (CLEAN.replace("cases", "caes"), "unknown column 'cases'. Did you mean 'caes'?"),
        (CLEAN.replace("date", "when"), "does not show which column is the time"),
        ("date,cases,cases\n2025-01-04,1,2\n", "has two columns named 'cases'"),
        ("date,cases\n", "has no rows"),
        ("", "is empty"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(read, text, message):
    assert message in refusal(read, text)


def test_rows_that_repeat_a_time_name_the_column_that_tells_them_apart(read):
    assert "They differ in state" in refusal(read, "day,state,cases\n1,a,2\n1,b,3\n")


def test_an_unknown_level_or_filter_value_is_refused(read):
    text = "day,place,cases\n1,01,5\n2,10,3\n"
    assert "line 3: unknown level of place '10'" in refusal(read, text, **BY_PLACE)
    assert "unknown value '02'" in refusal(read, text, data={"where": {"place": "02"}})


def test_a_level_is_known_in_any_case_and_without_its_leading_zeros(read):
    cases = read("day,place,cases\n1,na ,5\n1,1,3\n2,01,4\n", **BY_PLACE)
    assert cases.to_pandas().fillna(-1).to_dict("list") == {"01": [3, 4], "NA": [5, -1]}
    twins = BY_PLACE | {"strata": {"place": {"levels": ["a", "A", "01", "001"]}}}
    cases = read("day,place,cases\n1,A,5\n2,001,3\n", **twins)
    assert cases.fillna(0).values.tolist() == [[0, 5, 0, 0], [0, 0, 0, 3]]
    assert "unknown level of place '1'" in refusal(read, "day,place,cases\n1,1,5\n", **twins)


MARKS = [(",", "."), (".", ","), (" ", ","), ("", ","), ("", "."), ("'", ".")]
NUMBERS = {"observations": {"cases": {"flow": "arrival", "noise": "normal", "sd": 1}}}


def numbered(separator, *cells, beside=None):
    rows = [[day, f'"{x}"', f'"{beside}"'] for day, x in enumerate(cells, 1)]
    return "".join(separator.join(map(str, x)) + "\n" for x in [["day", "cases", "x"], *rows])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (numbered(";", "1,5", "1234"), [1.5, 1234]),
        (numbered(";", "1.234,5", "1.200"), [1234.5, 1200]),
        (numbered(";", "0,125", "1,200"), [0.125, 1.2]),
        (numbered(";", "1.200", "71", beside="2,5"), [1200, 71]),
        (numbered(";", "1.200", "71", beside="2.5"), [1.2, 71]),
        (numbered(";", "1\u00a0234,5", "\u22127"), [1234.5, -7]),
        (numbered("\t", "1'234.5", "1e3"), [1234.5, 1000]),
        (numbered("\t", "1.234", "2.500"), [1.234, 2.5]),
        (numbered(",", "1,200", "71"), [1200, 71]),
        (numbered(",", "12,34,567", "1.234"), [1234567, 1.234]),
        (numbered(",", "1.234", "71"), [1.234, 71]),
    ],
)
def test_numbers_are_read_with_the_marks_that_the_table_shows(read, text, expected):
    assert read(text, **NUMBERS).values.tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        numbered(";", "1.200", "71"),
        numbered("\t", "1.200", "71"),
        numbered(",", "1.200", "71"),
    ],
)
def test_a_mark_that_may_stand_for_either_needs_the_setting(read, text):
    message = "line 2: cases is '1.200', which may be 1.2 or 1200. Give decimal ="
    assert message in refusal(read, text, **NUMBERS)
    assert read(text, **NUMBERS, data={"decimal": ","})[0] == 1200
    assert read(text, **NUMBERS, data={"decimal": "."})[0] == 1.2


@given(st.lists(st.decimals(0, 10**7, places=2), min_size=2, max_size=5), st.sampled_from(MARKS))
def test_any_numbers_survive_any_usual_marks(values, marks):
    cells = [f"{x:,}".translate(str.maketrans({",": marks[0], ".": marks[1]})) for x in values]
    table = read_table(frame(x=cells))
    assert table.numbers("x").tolist() == list(map(float, values))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbooks_data_are_found_among_its_sheets_and_below_its_titles(tmp_path):
    rows = [[None, "Date", "Cases"], *zip([None] * 3, DATES, [12, None, 0], strict=True)]
    notes = [["Field", "Meaning"], ["date", "The week's end"], ["cases", "Confirmed"]]
    titled = [["Weekly report"], [], *rows, [None, "Total", 12]]
    observed = observe(arrivals(), workbook(tmp_path / "a.XLSX", notes=notes, data=titled))
    assert_clean(observed.dataset["cases"])
    assert "Read the sheet data, and not notes." in observed.series.account

    path = workbook(tmp_path / "b.xlsx", old=[rows[0], [None, DATES[0], "#DIV/0!"]], new=rows)
    assert 'several sheets that would do: old, new. Give sheet = "old"' in refusal(
        observe, arrivals(), path
    )
    assert_clean(observe(arrivals(data={"sheet": "new"}), path).dataset["cases"])
    message = refusal(observe, arrivals(data={"sheet": "old"}), path)
    assert "row 2: cases is '#DIV/0!'" in message


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.rds", "a.csv"])
def test_a_damaged_file_is_refused_by_name(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(500))
    assert name in refusal(observe, arrivals(), tmp_path / name)


def test_the_account_says_all_that_was_left_out(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "Report\n\nweek;area;cases;rate\n2025-W01;x;5;0,5\n2025-W01;y;1;0,1\n2025-W02;x;6;0,6\n"
        "2025-W03;x;7;0,7\nTotal;;19;\n"
    )
    model = arrivals(data={"where": {"area": "x"}, "until": "2025-01-12"})
    assert observe(model, path).series.account == (
        f"Read 2 of 5 rows of {path}. The column week holds ISO weeks, each dated by its Sunday.",
        "Its cells stand between semicolons.",
        "Left out 1 line above the table.",
        "Left out 1 line (8): units, notes or totals, with no time.",
        "Left out 1 line (5): area is not 'x'.",
        "Left out 1 line (7): outside since and until.",
        "Did not use the columns rate.",
    )
