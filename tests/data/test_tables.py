"""Reading counts: untidy files give the clean file's result, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from support import arrivals, frame, refusal

from epiloom.api.inputs import observe
from epiloom.data.files import replacing, write_csv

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
        '"cases","note","date"\n0,"a, b",2025-01-18\n"12",,2025-01-04\n,"x\ny",2025-01-11',
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    assert_clean(read(text))


def test_frames_and_parquet_read_as_the_clean_file(tmp_path):
    data = frame(date=DATES, cases=pd.array([12, None, 0], "Int64"))
    data.to_parquet(tmp_path / "counts.parquet")
    zoned = data.assign(date=DATES.tz_localize("Asia/Tokyo"))
    for source in [data, data.set_index("date"), zoned, tmp_path / "counts.parquet"]:
        assert_clean(observe(arrivals(), source).dataset["cases"])


def test_data_settings_pick_and_rename_columns_and_filter_rows(read):
    text = "week,state,n\n2024-12-28,06,1\n2025-01-04,06,12\n2025-01-04,6,99\n2025-01-11,06,\n"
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
        (CLEAN.replace("12", "1,200"), "line 2: has 3 cells, but the first line has 2"),
        (CLEAN.replace("2025-01-11", "01/11/2025"), "line 3: date is '01/11/2025', which is not"),
        (CLEAN.replace("2025-01-11,", ",3"), "line 3: date is '', but every row needs a time"),
        (CLEAN + "2025-01-04,3\n", "line 5: gives cases for the same time as line 2"),
        (CLEAN.replace("cases", "caes"), "unknown column 'cases'. Did you mean 'caes'?"),
        (CLEAN.replace("date", "week"), "has no column named date, day or time"),
        ("date,cases,cases\n2025-01-04,1,2\n", "has two columns named 'cases'"),
        ("date,cases\n", "has no rows"),
        ("", "is not a table"),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(read, text, message):
    assert message in refusal(read, text)


def test_rows_that_repeat_a_time_name_the_column_that_tells_them_apart(read):
    assert "They differ in state" in refusal(read, "day,state,cases\n1,a,2\n1,b,3\n")


def test_an_unknown_level_or_filter_value_is_refused(read):
    text = "day,place,cases\n1,01,5\n2,1,3\n"
    assert "line 3: unknown level of place '1'" in refusal(read, text, **BY_PLACE)
    assert "unknown value '02'" in refusal(read, text, data={"where": {"place": "02"}})


def test_labels_that_a_spreadsheet_would_run_are_escaped_and_codes_are_not(tmp_path):
    write_csv(frame(label=["=1+1", "@x", "-a", "06", "+65"], n=-1.0), tmp_path / "out.csv")
    expected = ["label,n", "'=1+1,-1", "'@x,-1", "'-a,-1", "06,-1", "+65,-1"]
    assert (tmp_path / "out.csv").read_text().splitlines() == expected


def test_extreme_numbers_are_written_as_they_are(tmp_path):
    numbers = frame(a=[1e300, 2.0**63], b=[-np.inf, 0], c=[9e15, np.nan], d=[1 + 1e-12, 1e-300])
    write_csv(numbers, tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv"), numbers, rtol=1e-14)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "kept.txt"
    path.write_text("old")

    def interrupted():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
