import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support import sir

import epiloom

AGE, PLACE = np.array([[2.0, 8], [3, 5]]), np.array([[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0, 0.5, 0.5]])
PEOPLE, SEEDS = np.array([[100.0, 2000, 30], [4000, 500, 6000]]), np.array([[0, 0, 1], [5, 0, 0]])


def ages_and_places(place_contacts, **fields):
    strata = {
        "age": {"levels": ["child", "adult"], "contacts": AGE},
        "place": {"levels": ["a", "b", "c"], "contacts": place_contacts},
    }
    return sir(strata=strata, initial={"S": PEOPLE - SEEDS, "I": SEEDS}, **fields).set(beta=0.05)


@pytest.mark.parametrize(("contacts", "matrix"), [(PLACE, PLACE), (None, np.eye(3))])
def test_mixing_axis_by_axis_equals_one_kronecker_matrix(contacts, matrix):
    def field(t, state):
        s, i = state.reshape(2, 6)
        infected = 0.05 * s * (np.kron(AGE, matrix) @ (i / PEOPLE.ravel()))
        return np.concatenate([-infected, infected - 0.2 * i])

    start = np.ravel([PEOPLE - SEEDS, SEEDS])
    expected = solve_ivp(field, (0, 40), start, rtol=1e-11, atol=1e-14).y[:, -1]
    end = epiloom.simulate(ages_and_places(contacts), days=40).sel(draw=0, time=40)
    np.testing.assert_allclose(np.ravel([end["S"], end["I"]]), expected, rtol=1e-6)


def test_by_weights_several_compartments():
    model = sir(initial={"S": 700, "I": 100, "R": 200})
    model = model.set({"flows.infection.by": {"I": 1, "R": "gamma"}})
    assert epiloom.check(model).rates["infection"] == pytest.approx(0.4 * (100 + 0.2 * 200) / 1000)


@pytest.mark.parametrize("dynamics", ["ode", "discrete"])
def test_an_empty_stratum_harms_no_other(dynamics):
    model = sir(
        dynamics=dynamics,
        strata={"age": {"levels": ["some", "none"], "contacts": [[1, 1], [1, 1]]}},
        initial={"S": [990, 0], "I": [10, 0]},
    ).set({"flows.recovery.rate": "gamma * N / N"})
    run = epiloom.simulate(model, days=30).to_dataarray()
    assert run.notnull().all()
    assert not run.sel(variable=["S", "I", "R"], age="none").any()


def test_those_who_die_leave_the_denominator():
    model = sir().set({"flows.recovery": {"from": "I", "rate": "gamma"}})
    end = epiloom.simulate(model, days=10).sel(draw=0, time=10)
    share = 1 / (1 + 99 * np.exp(-0.2 * 10))  # I / N is logistic, at the rate beta - gamma
    assert end["I"] / (end["S"] + end["I"]) == pytest.approx(share, rel=1e-6)
