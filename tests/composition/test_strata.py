"""Stratifying, moving along axes, and mixing."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg
from support import assert_mean, frame, refusal, sir

import epiloom

AGES = {"levels": ["child", "adult"], "shares": [1, 3], "mixing": "proportionate"}
PLACES = {"levels": 3, "shares": [2, 3, 5], "contacts": [[0.2, 0.3, 0.5]] * 3}
RISKS = {"levels": ["low", "high"], "compartments": ["I"]}


def totals(runs):
    return runs.sum([dim for dim in runs.dims if dim not in ("draw", "time")]).to_dataarray()


def force(model):
    return epiloom.check(model).rates["infection"]


def test_equal_rates_and_proportionate_mixing_give_the_plain_models_totals():
    plain = sir().with_flows(birth={"to": "S", "rate": 3}, death={"from": "*", "rate": 0.003})
    split = plain.stratify("age", **AGES).stratify("place", **PLACES).stratify("risk", **RISKS)
    runs = [epiloom.simulate(model, 40).drop_vars("cases") for model in (split, plain)]
    assert runs[0]["I"].dims[2:] == ("age", "place", "risk")
    assert runs[0]["S"].dims[2:] == ("age", "place")
    np.testing.assert_allclose(*map(totals, runs), rtol=1e-7)


@settings(max_examples=6)
@given(order=st.permutations(range(3)), seed=st.integers(0, 99))
@pytest.mark.slow
def test_the_order_of_stratification_does_not_matter(order, seed):
    random = np.random.default_rng(seed)
    axes = [
        ("age", {"levels": 2, "contacts": random.random((2, 2)) * 2, "shares": random.random(2)}),
        ("place", {"levels": 2, "travel": {"journeys": [[0, 1], [3, 0]], "strength": [0.1, 0.4]}}),
        ("risk", {"levels": 2, "shares": [0.9, 0.1], "mixing": "proportionate"}),
    ]

    def run(order):
        model = sir()
        for name, keys in (axes[index] for index in order):
            model = model.stratify(name, **keys)
            if name == "age":
                model = model.set(gamma={"axes": "age", "values": [0.1, 0.3]})
        return epiloom.simulate(model, 20, every=10)["R"].transpose(..., "age", "place", "risk")

    np.testing.assert_allclose(run(order), run(range(3)), rtol=1e-7)


def test_values_by_position_keep_their_axis_beside_one_of_the_same_size():
    model = sir().stratify("age", 2).set(gamma=[0.1, 0.3]).stratify("place", 2)
    np.testing.assert_array_equal(epiloom.check(model).rates["recovery"], [[0.1, 0.1], [0.3, 0.3]])


@pytest.mark.parametrize(
    "dynamics", ["ode", pytest.param("sde", marks=pytest.mark.slow), "discrete", "continuous"]
)
@settings(max_examples=8)
@given(people=st.integers(1, 500), pace=st.floats(0, 3), seed=st.integers(0, 99))
def test_people_are_conserved_and_never_negative(dynamics, people, pace, seed):
    model = (
        sir(dynamics=dynamics, initial={"S": people, "I": 7})
        .set(beta=pace)
        .with_strains(["a", "b"], 0.4, waning="beta / 3")
        .stratify("age", **AGES)
        .stratify("place", **PLACES)
        .with_stages("I", 2)
        .with_flows(
            ageing={"along": "age", "rate": "beta / 10"},
            migration={"between": "place", "rate": np.arange(9).reshape(3, 3) * pace / 50},
        )
    )
    runs = epiloom.simulate(model, 4, 20, seed=seed)
    assert runs.to_dataarray().min(skipna=False) >= 0
    np.testing.assert_allclose(totals(runs[["S", "I", "R"]]).sum("variable"), people + 14, 1e-9)


@pytest.mark.parametrize("dynamics", ["ode", "sde", "continuous", "discrete"])
def test_moves_along_axes_follow_their_generator(dynamics):
    routes = np.array([[0, 0.3, 0.1], [0, 0, 0.2], [0.4, 0, 0]])
    model = epiloom.Model(
        compartments=["X"],
        dynamics=dynamics,
        step=0.005 if dynamics == "discrete" else None,
        strata={"dose": {"levels": ["none", "one", "two"]}, "place": {"levels": 3}},
        initial={"X": [[200, 50, 50], [60, 60, 60], [70, 70, 90]]},
        flows={
            "jab": {"along": "dose", "rate": {"none": 0.5, "one": 0.2, "two": 9}},
            "fade": {"along": "dose", "moves": {"two": "none"}, "rate": 0.3},
            "trip": {"between": "place", "rate": routes},
            "birth": {"to": "X", "rate": {"0": 6, "1": 0, "2": 0}, "into": {"dose": "none"}},
        },
    )
    moves = np.kron([[0, 0.5, 0], [0, 0, 0.2], [0.3, 0, 0]], np.eye(3)) + np.kron(np.eye(3), routes)
    generator = np.pad(moves - np.diag(moves.sum(axis=1)), (0, 1))
    generator[-1, 0] = 6
    expected = np.append(model.initial["X"], 1) @ linalg.expm(2 * generator)
    end = epiloom.simulate(model, 2, 1500, every=2)["X"][:, -1].values.reshape(1500, -1)
    if dynamics == "ode":
        np.testing.assert_allclose(end[0], expected[:-1], rtol=1e-7)
    else:
        assert_mean(end, expected[:-1])


def test_births_from_every_age_enter_the_first():
    model = sir().stratify("age", **AGES)
    born = model.with_flows(birth={"to": "S", "rate": "0.01 * N", "into": {"age": "child"}})
    np.testing.assert_allclose(epiloom.check(born).rates["birth"], [10, 0])


def test_whole_people_are_divided_without_loss():
    model = sir(dynamics="discrete").stratify("age", 7).stratify("place", **PLACES)
    start = epiloom.simulate(model, 1).isel(time=0, draw=0)
    assert (start["S"].sum(), start["I"].sum()) == (990, 10)
    assert np.abs(start["S"] - 990 / 7 * np.array([0.2, 0.3, 0.5])).max() < 1.5


def test_the_rest_comes_from_a_long_population_table(tmp_path):
    cells = itertools.product(["adult", "child"], ["n", "s"])
    table = pd.DataFrame(cells, columns=["age", "place"]).assign(people=[100, 200, 300, 400])
    table.to_csv(path := tmp_path / "people.csv", index=False)
    fields = {
        "strata": {"place": {"levels": ["n", "s"]}, "age": {"levels": ["child", "adult"]}},
        "arrays": {"population": {"axes": ["place", "age"], "values": path, "column": "people"}},
        "initial": {"S": "rest", "I": 1, "R": "population / 4"},
    }
    start = epiloom.simulate(sir(**fields), 1)["S"][0, 0]
    np.testing.assert_array_equal(start, [[224, 74], [299, 149]])
    assert "the rest of the population: is -26 for place n, age adult" in refusal(
        sir(**fields).set, {"initial.I": 101}
    )
    table[1:].to_csv(path, index=False)
    assert "has nothing for place 'n', age 'adult'" in refusal(sir, **fields)
    table.assign(age=["adult", "adult", "child", "teen"]).to_csv(path, index=False)
    assert "line 5: unknown level 'teen'" in refusal(sir, **fields)


def test_settings_are_weighted_at_each_time():
    home, school = np.array([[1, 2], [0.5, 1]]), np.array([[6, 1], [0.25, 0]])
    places = {"home": {"contacts": home}, "school": {"contacts": school, "weight": "t < 5"}}
    model = sir().stratify("age", 2, settings=places).set({"initial.I": [0, 5]})
    for start, contacts in [(0, home + school), (5, home)]:
        np.testing.assert_allclose(force(model.set(start=start)), 0.4 * contacts[:, 1] / 100)


def test_regrouping_is_what_counting_single_years_gives():
    random = np.random.default_rng(0)
    people, meetings = random.uniform(1, 9, 3), random.random((3, 3))
    contacts = (meetings + meetings.T) / people[:, None]
    old, new = np.repeat([0, 1, 2], [5, 10, 1]), np.repeat([0, 1], [8, 8])
    part = 1 / np.bincount(old)[old]
    pairs = (people[old] * part)[:, None] * contacts[old][:, old] * part
    members = np.bincount(new, people[old] * part)
    expected = np.eye(2)[new].T @ pairs @ np.eye(2)[new] / members[:, None]
    regroup = {"from": [0, 5, 15], "to": [0, 8], "population": people}
    model = sir(initial={"S": 1000}).stratify("age", 2, contacts=contacts, regroup=regroup)
    for band in range(2):
        infected = model.set({"initial.I": np.eye(2)[band] * 1e-9})
        shares = members / members.sum()
        np.testing.assert_allclose(force(infected) * 1e12 * shares[band] / 0.4, expected[:, band])
    assert "open top band" in refusal(model.set, {"strata.age.regroup.to": [0, 20]})


JOURNEYS = frame(origin=[*"aabc"], destination=[*"bcab"], flow=[1, 3, 7, 2])


@pytest.mark.slow
def test_travel_couples_places_in_proportion_to_journeys():
    travel = {"journeys": JOURNEYS, "strength": "beta / 2"}
    model = sir().stratify("place", [*"abc"], travel=travel)
    model = model.set({"initial.S": [100, 90, 80], "initial.I": [0, 10, 20]})
    away = np.array([0.25 * 0.1 + 0.75 * 0.2, 0, 0.1])
    np.testing.assert_allclose(force(model), 0.4 * (0.8 * np.array([0, 0.1, 0.2]) + 0.2 * away))
    pair = sir().stratify("place", [*"ab"], travel=travel | {"subset": True})
    np.testing.assert_allclose(force(pair.set({"initial.I": [0, 5]})), [0.0008, 0.0032])


@pytest.mark.parametrize(
    ("levels", "journeys", "message"),
    [
        ("ab", JOURNEYS, "unknown level 'c'"),
        ("abcd", JOURNEYS, "has no journeys from 'd'"),
        ("abc", JOURNEYS.assign(destination=[*"acab"]), "'a' goes to itself"),
        ("abc", JOURNEYS.assign(destination=[*"bbab"]), "an earlier row has the same labels"),
        ("abc", JOURNEYS.assign(flow=[1, -3, 7, 2]), "none that is negative"),
    ],
)
def test_a_fault_in_journeys_is_refused(levels, journeys, message):
    travel = {"journeys": journeys, "strength": 0.1}
    assert message in refusal(sir().stratify, "place", [*levels], travel=travel)


@pytest.mark.parametrize(
    ("stratum", "flows", "message"),
    [
        ({"compartments": ["R"]}, {}, "flows.recovery.rate: would be repeated in every level"),
        ({"compartments": ["R"], "contacts": np.eye(2)}, {}, "needs the axis on every compartment"),
        ({}, {"jab": {"along": "x", "rate": 1}}, "flows.jab moves people along it, so say who"),
        ({}, {"trip": {"between": "x", "rate": 1}}, "Give a matrix"),
        ({}, {"birth": {"to": "S", "rate": 1, "into": {"x": [0.5, 0.4]}}}, "would be lost"),
        ({}, {"birth": {"to": "S", "rate": 1, "into": {"x": "c"}}}, "unknown level of x 'c'"),
        ({}, {"out": {"from": "R", "rate": 1, "into": {"x": "a"}}}, "axis that people gain"),
        ({"compartments": "S"}, {"jab": {"from": "R", "along": "x", "rate": 1}}, "which R lacks"),
        (
            {"mixing": "separate"},
            {"birth": {"to": "S", "rate": "N"}, "ageing": {"along": "x", "rate": 1}},
            "flows.birth.rate: must say which x people enter",
        ),
    ],
)
def test_whatever_would_lose_or_duplicate_a_flow_is_refused(stratum, flows, message):
    strata = {"x": {"levels": ["a", "b"], **stratum}}
    assert message in refusal(sir, strata=strata, flows=sir().flows | flows)


def test_contacts_that_no_flow_would_use_are_refused():
    model = sir().set({"flows.infection": {"from": "S", "to": "I", "rate": "beta * I / N"}})
    assert "no flow has a by" in refusal(model.stratify, "age", 2, contacts=np.ones((2, 2)))


def test_pooled_priors_have_the_normal_normal_posterior():
    """A Poisson count of a million is normal with an sd of a thousand."""
    model = epiloom.Model(
        compartments=["X"],
        strata={"place": {"levels": [*"abc"]}},
        parameters={
            "centre": {"prior": "normal", "mean": 0, "sd": 1},
            "own": {"prior": "normal", "mean": "centre", "sd": 0.5, "per": "place"},
        },
        flows={"entry": {"to": "X", "rate": "1e6 + 1000 * own"}},
        observations={"cases": {"flow": "entry", "per": "place", "noise": "poisson"}},
    )
    seen = np.array([1.5, 0.5, np.nan])
    data = frame(day=1, place=[*"abc"], cases=1e6 + 1000 * seen)
    fit = epiloom.fit(model.set({"start": 0, "observations.cases.period": 1}), data)
    prior = np.ones((4, 4)) + np.diag([0, 0.25, 0.25, 0.25])
    gain = prior[:, 1:3] @ np.linalg.inv(prior[1:3, 1:3] + np.eye(2))
    assert list(fit.parameters["name"]) == ["centre", "own[a]", "own[b]", "own[c]"]
    assert fit.warnings == ()
    np.testing.assert_allclose(fit.parameters["mean"], gain @ seen[:2], atol=0.04)
    np.testing.assert_allclose(fit.parameters["sd"] ** 2, np.diag(prior - gain @ prior[1:3]), 0.08)


@pytest.mark.slow
def test_a_pooled_lognormal_keeps_its_moments_and_is_saved(tmp_path):
    parameters = {
        "spread": {"prior": "uniform", "low": 0.099, "high": 0.101},
        "beta": {"prior": "lognormal", "mean": 0.4, "sd": "spread", "per": "age"},
        "gamma": 0.2,
    }
    model = sir(strata={"age": AGES}, parameters=parameters, R_effective=True).with_stages("I", 2)
    epiloom.fit(model, frame(day=[1, 2], cases=np.nan)).save(tmp_path / "fit.nc")
    fit = epiloom.load_fit(tmp_path / "fit.nc")
    beta = fit.posterior["beta"].isel(chain=0)
    assert_mean(np.hstack([beta, (beta - 0.4) ** 2]), [0.4, 0.4, 0.01, 0.01])
    assert epiloom.forecast(fit, 1).states["R_effective"].mean() == pytest.approx(1.94, abs=0.03)
    loose = {"prior": "normal", "mean": 0.1, "sd": 1}
    assert "needs spread to be positive" in refusal(model.set, spread=loose)


def test_a_rate_cannot_vary_by_an_axis_that_shares_divide_it_along():
    model = sir().stratify("severity", ["mild", "severe"], compartments="I", shares=[9, 1])
    same = {"mild": 0.4, "severe": 0.4}
    assert "would be added up" in refusal(model.set, beta=same)
    into = {"flows.infection.into": {"severity": [0.7, 0.3]}}
    assert "would be added up" in refusal(model.set, into, beta=same)
    assert "under [arrays.NAME]" in refusal(sir().stratify, "age", 2, shares="ages.csv")


@pytest.mark.parametrize(("seeds", "places"), [(100, 52), (18, 10), (10, 10), (36, 18)])
def test_a_few_whole_people_are_spread_along_every_axis(seeds, places):
    model = sir(dynamics="discrete", initial={"I": seeds}).stratify("age", 18)
    infected = model.stratify("place", places).resolved.at_start(0).given["I"]
    assert infected.sum() == seeds
    assert np.ptp(infected.sum(axis=1)) <= 1
    assert infected.sum(axis=0).max() <= 2 * np.ceil(seeds / places)
