import numpy as np
import pytest
from support import arrivals, frame, refusal

import epiloom
from epiloom.api.inputs import observe

MODEL = """
compartments = ["X"]
tables.places = { file = "places.csv", labels = "code", without = { code = "US" } }
strata.place.levels = "places"
arrays.people = { axes = "place", values = "places", column = "population" }
"""
TWO_STREAMS = arrivals(
    observations={
        "cases": {"flow": "arrival", "noise": "poisson", "period": 1},
        "share": {"mean": 0.1, "noise": "lognormal", "sigma": 1},
    },
    data={"files": {"share": "absent.csv"}, "without": {"state": "US"}, "blank": {"share": 0}},
)


def test_a_named_table_serves_several_keys_and_is_swapped_once(tmp_path):
    (path := tmp_path / "model.toml").write_text(MODEL)
    assert "--set places=PATH" in refusal(epiloom.load, path)
    frame(code=["US", "01", "02"], population=[9, 4, 5]).to_csv(
        tmp_path / "places.csv", index=False
    )
    frame(population=[3, 3], code=["72", "US"]).to_csv(tmp_path / "other.csv", index=False)
    for changes, expected in (
        ({}, {"01": 4, "02": 5}),
        ({"places": tmp_path / "other.csv"}, {"72": 3}),
    ):
        model = epiloom.Model(**epiloom.load(path, changes).to_dict())
        found = zip(model.strata["place"].levels, model.arrays["people"].values, strict=True)
        assert dict(found) == expected


@pytest.mark.parametrize(
    ("days", "times", "shares"),
    [
        ([0, 2, 3, 4, 9], [1, 2, 3, 4], [np.nan, 0.1, np.nan, 0.2]),
        ([5, 6, 7, 8, 9], [1, 2, 4], [np.nan] * 3),
    ],
)
def test_a_file_of_its_own_is_read_over_the_span_of_the_data(tmp_path, days, times, shares):
    frame(day=days, share=[0.5, 0.1, 0, 0.2, 0.7]).to_csv(tmp_path / "share.csv")
    data = frame(day=[1, 2, 4, 4], state=["01", "01", "01", "US"], cases=[5, 0, 7, 99])
    series = observe(TWO_STREAMS.set({"share": tmp_path / "share.csv"}), data).series
    assert list(series.times) == times
    np.testing.assert_array_equal(series.values["share"], shares)
    assert list(series.values["cases"][series.given["cases"]]) == [5, 0, 7]
