"""Public files as their publishers offer them, against what pandas finds in them."""

import numpy as np
import pandas as pd
import pytest
from support import arrivals, outside_data, sir

import epiloom
from epiloom.api.inputs import observe

COUNT = {"flow": "arrival", "noise": "poisson"}


def sample(name):
    return outside_data("data/samples") / name


def test_italys_counts_occupancy_and_running_totals():
    path = sample("dpc-covid19-ita-andamento-nazionale.csv")
    columns = {"cases": "nuovi_positivi", "beds": "terapia_intensiva", "deaths": "deceduti"}
    model = arrivals(
        observations={
            "cases": COUNT,
            "beds": {"occupancy": "X", "noise": "poisson"},
            "deaths": COUNT,
        },
        data={"time": "data", "columns": columns, "cumulative": "deaths"},
    )
    series, table = observe(model, path).series, pd.read_csv(path)
    assert list(series.values["cases"]) == list(table["nuovi_positivi"])
    assert list(series.values["beds"]) == list(table["terapia_intensiva"])
    deaths, rises = series.values["deaths"], table["deceduti"].diff()
    known = ~np.isnan(deaths)
    assert list(deaths[known]) == list(rises[known])
    assert not known[rises < 0].any()
    assert (~known).sum() <= 1 + 3 * 3
    assert "2020-06-24" in "".join(series.account)


def test_germanys_iso_weeks_with_totals_among_the_parts_and_no_zeros():
    path, ages = sample("IfSG_Influenzafaelle.tsv"), ["00-14", "15-59", "60+"]
    regions = [f"{number:02}" for number in range(1, 17)]
    data = {
        "time": "Meldewoche",
        "columns": {"cases": "Fallzahl", "region": "Region_Id", "age": "Altersgruppe"},
        "without": {"region": "00", "age": ["00+", "Unbekannt"]},
        "absent_as_zero": "cases",
    }
    model = arrivals(
        strata={"region": {"levels": regions}, "age": {"levels": ages}},
        observations={"cases": COUNT | {"per": ["region", "age"]}},
        data=data,
    )
    cases = observe(model, path).dataset["cases"]
    np.testing.assert_array_equal(
        cases["time"], pd.date_range("2020-01-05", "2025-06-29", freq="7D")
    )
    assert not cases.isnull().any()
    table = pd.read_csv(path, sep="\t", dtype={"Region_Id": str})
    expected = table.query("Region_Id == '09' and Altersgruppe == '60+'")
    own = cases.sel(region="09", age="60+")
    assert list(own[own > 0]) == list(expected.sort_values("Meldewoche")["Fallzahl"])
    nation = table.query("Region_Id == '00' and Altersgruppe in @ages")["Fallzahl"].sum()
    assert cases.sum() == pytest.approx(nation, rel=1e-3)


def test_the_unlabelled_contact_matrix_and_its_population():
    matrix = sample("United_States_country_level_M_overall_contact_matrix_18.csv")
    people = sample("United_States_country_level_age_distribution_18.csv")
    model = sir(
        strata={"age": {"levels": list("abcdefghijklmnopqr"), "contacts": matrix}},
        arrays={"people": {"axes": "age", "values": people}},
    )
    np.testing.assert_array_equal(model.strata["age"].contacts, np.loadtxt(matrix, delimiter=","))
    assert list(model.arrays["people"].values) == list(np.loadtxt(people, delimiter=",")[:, 1])


@pytest.mark.parametrize("kind", ["csv", "RData"])
def test_hagellochs_line_list_by_week_and_class(kind):
    model = arrivals(
        strata={"room": {"levels": 3}},
        observations={"cases": COUNT | {"column": "date_of_rash", "per": "room", "period": 7}},
        data={"line_list": True, "until": "1862-02-01", "columns": {"room": "class"}},
    )
    cases = observe(model, sample(f"measles_hagelloch_1861.{kind}")).dataset["cases"].to_pandas()
    table = pd.read_csv(sample("measles_hagelloch_1861.csv"), parse_dates=["date_of_rash"])
    weeks = table["date_of_rash"].dt.to_period("W-SAT").dt.end_time.dt.normalize()
    expected = pd.crosstab(weeks, table["class"]).reindex(cases.index, fill_value=0)
    np.testing.assert_array_equal(cases, expected)
    assert cases.sum().sum() == 188


def test_the_census_gives_the_states_and_their_populations(tmp_path):
    (tmp_path / "states.toml").write_text(
        """
        compartments = ["S"]
        tables.census = { file = "none", labels = "STATE", where = { SUMLEV = "040" } }
        strata.state.levels = "census"
        arrays.people = { axes = "state", values = "census", column = "POPESTIMATE2022" }
        """
    )
    model = epiloom.load(tmp_path / "states.toml", {"census": sample("NST-EST2022-ALLDATA.csv")})
    people = dict(zip(model.strata["state"].levels, model.arrays["people"].values, strict=True))
    assert len(people) == 52
    assert sum(people.values()) - people["72"] == 333_287_557  # the nation, without Puerto Rico
