import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import assert_law, assert_mean, reference_model, sir

import epiloom


def test_a_small_epidemic_has_the_law_that_enumeration_gives():
    beta, gamma, h, people = 1.5, 0.6, 0.5, 6
    chances = {(4, 2): 1.0}
    for _ in range(4):
        before, chances = chances, {}
        for (s, i), chance in before.items():
            infected = stats.binom.pmf(range(s + 1), s, -np.expm1(-h * beta * i / people))
            recovered = stats.binom.pmf(range(i + 1), i, -np.expm1(-h * gamma))
            for (x, y), p in np.ndenumerate(np.outer(infected, recovered)):
                chances[s - x, i + x - y] = chances.get((s - x, i + x - y), 0) + chance * p
    model = sir(dynamics="discrete", step=h, initial={"S": 4, "I": 2}).set(beta=beta, gamma=gamma)
    end = epiloom.simulate(model, days=2, draws=200_000).sel(time=2)
    seen = [int(((end["S"] == s) & (end["I"] == i)).sum()) for s, i in chances]
    assert stats.chisquare(seen, 200_000 * np.array(list(chances.values()))).pvalue > 1e-3


def test_inflows_and_exits_reach_their_poisson_law():
    model = epiloom.Model(
        compartments=["X"],
        dynamics="discrete",
        flows={"birth": {"to": "X", "rate": 30}, "death": {"from": "X", "rate": 0.5}},
    )
    run = epiloom.simulate(model, days=5, draws=20_000)
    assert_law(run["X"].sel(time=5), stats.poisson(30 * np.exp(-0.5 * np.arange(5)).sum()))
    assert ((run["birth"] - run["death"]).cumsum("time") == run["X"]).all()


THREE_EXITS = epiloom.Model(
    compartments=["A", "B", "C"],
    dynamics="discrete",
    parameters={"x": 1, "y": 1, "z": 1, "people": 1},
    initial={"A": "people"},
    flows={
        "first": {"from": "A", "to": "B", "rate": "x"},
        "second": {"from": "A", "to": "B", "rate": "y"},
        "third": {"from": "A", "to": "C", "rate": "z"},
        "back": {"from": "B", "to": "A", "rate": "x"},
    },
)
rates = st.just(0.0) | st.floats(1e-9, 1e6)


@settings(max_examples=40)
@given(x=rates, y=rates, z=rates, people=st.integers(0, 10**10))
def test_people_stay_whole_and_are_neither_lost_nor_made(x, y, z, people):
    run = epiloom.simulate(THREE_EXITS.set(x=x, y=y, z=z, people=people), days=3, draws=5000)
    values = run.to_dataarray()
    assert values.min() >= 0
    assert (values % 1 == 0).all()
    assert (run["A"] + run["B"] + run["C"] == people).all()
    assert run["third"].any() <= bool(z)


def test_three_exits_share_those_who_leave_by_their_rates():
    run = epiloom.simulate(THREE_EXITS.set(x=0.1, y=0.5, z=0.2, people=200), days=3, draws=5000)
    for name, rate in {"first": 0.1, "second": 0.5, "third": 0.2}.items():
        assert_law(run[name].sel(time=1), stats.binom(200, -np.expm1(-0.8) * rate / 0.8))


def test_one_infective_among_sixty_million_infects_others():
    model = sir(dynamics="discrete", initial={"S": 60_000_000, "I": 1})
    assert_law(epiloom.simulate(model, 1, 20_000)["infection"][:, 1], stats.poisson(0.4))


def test_gemlibs_metapopulation_has_its_known_final_size():
    runs = epiloom.simulate(reference_model("metapop"), days=100, draws=20_000, every=100)
    infections = runs["infection"].sum(["time", "unit"])
    assert_mean(infections, 157.5)
    assert_mean(infections == 0, 0.255)
    assert infections.std() == pytest.approx(122.7, abs=1.5)


def test_more_draws_or_days_extend_a_run_without_changing_it():
    model = sir(dynamics="discrete")
    short, long = epiloom.simulate(model, 10, 100), epiloom.simulate(model, 12, 120)
    assert long.isel(draw=slice(100), time=slice(11)).identical(short)
