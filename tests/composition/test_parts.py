"""Templates, stages, strains and joins."""

import functools
import itertools

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from support import assert_mean, filtered, frame, refusal, sir

import epiloom

RATES = {"beta": 0.9, "sigma": 0.5, "gamma": 0.3, "omega": 0.05}


def template(name, **fields):
    return epiloom.Model(
        **{"template": name, "parameters": RATES, "initial": {"S": 990, "I": 5}} | fields
    )


def solved(slopes, start, days=40):
    return integrate.solve_ivp(slopes, (0, days), start, "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]


def end(model, days=40):
    return epiloom.simulate(model, days, every=days).isel(draw=0, time=-1)


@pytest.mark.parametrize("name", ["SI", "SIS", "SIR", "SIRS", "SEI", "SEIS", "SEIR", "SEIRS"])
def test_each_template_is_its_textbook_ode(name):
    def slopes(t, x):
        change = np.zeros(4)
        for source, target in itertools.pairwise(map("SEIR".index, name)):
            flux = [0.9 * x[2] / 995, 0.5, 0.3, 0.05][source] * x[source]
            change[[source, target]] += [-flux, flux]
        return change

    run, expected = end(template(name), 12), solved(slopes, [990, 0, 5, 0], 12)
    np.testing.assert_allclose([run.get(x, 0) for x in "SEIR"], expected, rtol=1e-7)


def test_a_template_takes_periods_and_changes_but_invents_no_value():
    model = template("SIR", parameters={"R0": 3, "infectious_period": 4})
    assert epiloom.check(model).rates["infection"] == pytest.approx(0.75 * 5 / 995)
    changed = template("SIR", flows={"infection": {"by": {"I": 0.5}}})
    assert epiloom.reproduction_number(changed) == pytest.approx(1.5)
    assert "needs one of gamma and infectious_period" in refusal(
        template, "SIR", parameters={"beta": 1}
    )


@pytest.mark.parametrize("dynamics", ["ode", "continuous", "sde"])
def test_a_stay_in_stages_is_erlang(dynamics):
    model = sir(initial={"I": 3000}, dynamics=dynamics).with_stages("I", 4, mean=6)
    runs = epiloom.simulate(model, 9, 200, every=3)
    assert runs["I"].dims == ("draw", "time")
    staying = 3000 * stats.gamma(4, scale=1.5).sf([0, 3, 6, 9])
    np.testing.assert_allclose(
        runs["I"].mean("draw"), staying, rtol=1e-7 + 0.01 * (dynamics != "ode")
    )


def test_exits_share_the_last_stage_and_other_flows_leave_every_stage():
    model = sir(initial={"I": 1}).with_flows(
        fatal={"from": "I", "rate": 0.05}, death={"from": "*", "rate": 0.01}
    )
    for mean, stay in [(None, 4), (10, 10)]:
        run = end(model.with_stages("I", 3, mean), 400)
        through = (3 / stay / (3 / stay + 0.01)) ** 3
        np.testing.assert_allclose([run["recovery"], run["fatal"]], through * np.array([0.8, 0.2]))


def test_an_exit_that_other_compartments_share_must_be_named():
    model = sir(compartments=[*"SIRH"], initial={"I": 1}).set({"flows.recovery.from": ["I", "H"]})
    model = model.with_flows(admission={"from": "I", "to": "H", "rate": 0.05})
    assert "flows.recovery leaves other compartments too" in refusal(model.with_stages, "I", 4)
    staged = model.with_stages("I", 4, exits=["recovery", "admission"])
    assert end(staged, 300)["admission"] == pytest.approx(0.2)


def test_stages_are_the_chain_written_by_hand_in_discrete_time_too():
    by_hand = sir(
        compartments=["S", "I", "J", "R"],
        dynamics="discrete",
        step=0.25,
        flows={
            "infection": {"from": "S", "to": "I", "by": ["I", "J"], "rate": "beta"},
            "onward": {"from": "I", "to": "J", "rate": 0.4},
            "recovery": {"from": "J", "to": "R", "rate": 0.4},
        },
    )
    staged = sir(dynamics="discrete", step=0.25).with_stages("I", 2)
    data = frame(day=range(1, 9), cases=[4, 6, 9, 8, 14, 17, 20, 29])
    scores = [filtered(model, data, 50_000).log_likelihood for model in (staged, by_hand)]
    assert scores[0] == pytest.approx(scores[1], abs=0.05)
    events = epiloom.as_distribution(by_hand, days=5).sample(seed=1)
    law = epiloom.as_distribution(staged, days=5)
    assert law.log_prob(events[..., [0, 2, 1]]) == pytest.approx(
        float(epiloom.as_distribution(by_hand, days=5).log_prob(events))
    )
    assert "is 21% longer than its mean" in staged.set(step=1).doubts[0]


def test_strains_with_no_cross_immunity_are_separate_epidemics():
    both = end(sir().with_strains(["a", "b"], "none").set(beta={"a": 0.4, "b": 0.7}))
    np.testing.assert_allclose(both["R"], [end(sir().set(beta=x))["R"] for x in (0.4, 0.7)], 1e-7)


def test_strains_with_complete_cross_immunity_share_the_susceptible():
    def slopes(t, x):
        infections = np.array([0.4, 0.7]) * x[0] * x[1:3] / 1010
        return [-infections.sum(), *(infections - 0.2 * x[1:3]), *(0.2 * x[1:3])]

    run = end(sir().with_strains(["a", "b"], "complete").set(beta={"a": 0.4, "b": 0.7}))
    np.testing.assert_allclose(
        np.hstack([run[x] for x in "SIR"]), solved(slopes, [990, 10, 10, 0, 0]), 1e-7
    )


@pytest.mark.parametrize("history", ["full", "latest"])
@pytest.mark.parametrize("name", ["SIRS", "SIR"])
def test_immune_history_is_the_ode_over_sets_of_strains(name, history):
    protection, beta = np.array([[1, 0.3, 0.1], [0.6, 1, 1], [0, 0.5, 1]]), [0.9, 0.7, 1.1]
    sizes = range(4 if history == "full" else 2)
    pasts = [frozenset(x) for size in sizes for x in itertools.combinations(range(3), size)]

    def slopes(t, x):
        x = x.reshape(7, len(pasts))  # the susceptible, and then I and R by strain
        change = np.zeros_like(x)

        def move(flux, source, target):
            change[source] -= flux
            change[target] += flux

        for (h, past), i in itertools.product(enumerate(pasts), range(3)):
            if i in past:
                move(0.01 * (i + 1) * x[0, h], (0, h), (0, pasts.index(past - {i})))
                continue
            risk = np.prod([1 - protection[i, j] for j in past]) * x[1 + i].sum() / 1005
            move(beta[i] * risk * x[0, h], (0, h), (1 + i, h))
            after = 0, pasts.index(past | {i} if history == "full" else frozenset([i]))
            move(0.3 * x[1 + i, h], (1 + i, h), (4 + i, h) if name == "SIRS" else after)
            move(0.05 * x[4 + i, h], (4 + i, h), after)
        return change.ravel()

    start = np.zeros((7, len(pasts)))
    start[:4, 0] = 990, 5, 5, 5
    expected = solved(slopes, start.ravel()).reshape(start.shape)
    waning = {"a": 0.01, "b": 0.02, "c": 0.03}
    model = template(name).with_strains([*"abc"], protection, history=history, waning=waning)
    run = end(model.set(beta=dict(zip("abc", beta, strict=True))))
    np.testing.assert_allclose(run["I"], expected[1:4], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(run["S"] + (run["R"] if name == "SIR" else 0), expected[0], 1e-6)


@pytest.mark.slow
def test_a_composed_models_sampler_agrees_with_its_density():
    model = template("SIRS", dynamics="discrete", initial={"S": 40, "I": 4}).with_strains(3, 0.5)
    model = model.stratify("age", 2, mixing="proportionate").stratify("place", 2)
    model = model.with_flows(ageing={"along": "age", "rate": 0.1})
    law = epiloom.as_distribution(model, days=3)
    assert law.initial_state.shape == (2, 2 * (8 + 2 * 12))
    events = law.sample(2000, seed=1)
    slopes = jax.jacfwd(lambda x: epiloom.as_distribution(model, x, days=3).log_prob(events))
    assert_mean(np.transpose(list(slopes(RATES).values())), 0)
    ours = epiloom.simulate(model, 3, 2000)["S"][:, -1].sum(["history", "age", "place"])
    theirs = law.compute_state(events, True)[:, -1, :, :16].sum(axis=(1, 2))
    assert stats.ttest_ind(ours, theirs).pvalue > 1e-3


@pytest.mark.parametrize(
    ("flows", "message"),
    [
        ({"import": {"from": "S", "to": "I", "rate": 1e-4}}, "every level of strain"),
        ({"import": {"from": "S", "to": "I", "rate": "I / N"}}, "needs by"),
    ],
)
def test_strains_refuse_a_flow_that_they_would_duplicate(flows, message):
    assert message in refusal(sir().with_flows(**flows).with_strains, 2, 0.5)


def test_strains_keep_the_recovered_and_never_guess_their_immunity():
    for initial in {"S": 590, "I": 5, "R": 400}, {"S": 590, "I": 5, "R": "rest"}:
        model = template("SIRS", initial=initial, parameters=RATES | {"population": 1000})
        start = epiloom.simulate(model.with_strains(2, "complete"), 1).isel(draw=0, time=0)
        np.testing.assert_allclose([start["I"], start["R"]], [[5, 5], [200, 200]])
    for name, axis in [("SIRS", "strain"), ("SIR", "history")]:
        model = template(name, initial={"S": 600, "R": 400})
        assert f"each level of {axis}" in refusal(model.with_strains, 2, 0.9)
    vaccinated = sir().with_flows(jab={"from": "S", "to": "R", "rate": 0.05})
    assert "flows.jab: would protect nobody" in refusal(vaccinated.with_strains, 2, 0.9)


def test_with_two_susceptible_compartments_the_model_says_how_the_recovered_are_infected():
    leaky = {"breakthrough": {"from": "V", "to": "I", "by": "I", "rate": 0.04}}
    model = sir(compartments=[*"SVIR"], flows=leaky | sir().flows)
    assert "Add R to the from" in refusal(model.with_strains, 2, 0.2)
    stated = model.set({"flows.infection.from": ["S", "R"]}).with_strains(2, 0.2)
    np.testing.assert_allclose(end(stated)["R"], end(sir().with_strains(2, 0.2))["R"], rtol=1e-7)


HOSPITAL = """
compartments = ["Ill", "H", "R"]
parameters = { gamma = 0.1, admitted = 0.05 }
flows.admission = { from = "Ill", to = "H", rate = "admitted" }
flows.discharge = { from = "H", to = "R", rate = "gamma" }
observations.beds = { occupancy = "H", noise = "poisson" }
"""
WHOLE = """
template = "SIR"
include = [{ file = "parts/hospital.toml", rename = { Ill = "I", gamma = "leaving" } }]
parameters = { beta = 0.4, gamma = 0.2 }
initial = { S = 990, I = 10 }
flows.death = { from = "*", rate = 0.01 }
"""


@pytest.fixture
def hospital(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/hospital.toml").write_text(HOSPITAL)
    (tmp_path / "whole.toml").write_text(WHOLE)
    return epiloom.load(tmp_path / "parts/hospital.toml")


def test_a_pathway_joins_from_python_and_from_a_file(hospital, tmp_path):
    def slopes(t, x):
        infection = 0.4 * x[0] * x[1] / x.sum()
        change = [-infection, infection - 0.25 * x[1], 0.2 * x[1] + 0.1 * x[3]]
        return np.array([*change, 0.05 * x[1] - 0.1 * x[3]]) - 0.01 * x

    host = sir().with_flows(death={"from": "*", "rate": 0.01}).stratify("age", 2)
    joined = host.join(hospital, {"Ill": "I", "gamma": "leaving"})
    for model in joined, epiloom.load(tmp_path / "whole.toml", {"leaving": 0.1}):
        run = end(model).sum()
        np.testing.assert_allclose([run[x] for x in "SIRH"], solved(slopes, [990, 10, 0, 0]), 1e-7)


def test_a_join_that_would_lose_or_duplicate_something_names_it(hospital):
    assert "parameters.gamma: differs" in refusal(sir().join, hospital, {"Ill": "I"})
    names = {"gamma": "leaving", "discharge": "recovery"}
    assert "flows.recovery: differs" in refusal(sir().join, hospital, names)
    names = {"gamma": "leaving", "H": "I"}
    assert "flows.discharge: would duplicate flows.recovery" in refusal(sir().join, hospital, names)
    arm = epiloom.Model(compartments=["S"], strata={"dose": {"levels": 2}})
    assert "initial.S: would be repeated in every level of dose" in refusal(sir().join, arm)
    assert sir().join(sir()) == sir()
    again = sir(
        flows={"again": {"from": "S", "to": "I", "by": ["R", "I"], "rate": 1}}, observations={}
    )
    assert "would duplicate" in refusal(sir().set({"flows.infection.by": ["I", "R"]}).join, again)


def with_a_local_name(k):
    Ill = 2
    return Ill * k


@pytest.mark.parametrize(
    "rate", [functools.partial(lambda a, k: a * k, 2), jax.jit(lambda k: 2 * k), with_a_local_name]
)
def test_a_part_joins_with_any_function_whose_arguments_keep_their_names(rate):
    flows = {"admission": {"from": "Ill", "to": "H", "rate": rate}}
    ward = epiloom.Model(compartments=["Ill", "H"], parameters={"k": 0.15}, flows=flows)
    host = sir().set(beta=0.4, gamma=0.2)
    joined = host.join(ward, {"Ill": "I"})
    assert epiloom.reproduction_number(joined) == pytest.approx(0.4 / (0.2 + 0.3))
    assert "what a Python function reads" in refusal(host.join, ward, {"Ill": "I", "k": "pace"})


def test_a_file_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "loop.toml").write_text('include = "loop.toml"')
    assert "include itself" in refusal(epiloom.load, tmp_path / "loop.toml")
