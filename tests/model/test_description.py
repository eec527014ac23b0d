import copy
import pickle
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REFERENCE, SIR, reference_model, refusal, sir

import epiloom

AGES = {"age": {"levels": ["child", "adult"]}}
AR1 = {"process": "ar1", "median": 1, "tau": 5, "sigma": 0.1}


def test_python_and_toml_build_the_same_model():
    model = epiloom.Model(
        compartments=["S", "E", "I", "R"],
        dynamics="ode",
        step=0.25,
        parameters={
            "R0": epiloom.Prior(prior="lognormal", mean=1.8, sd=0.5, value=2),
            "gamma": 1,
            "amplitude": 0.15,
        },
        initial={"S": 9980, "E": 10, "I": 10},
        latents={
            "Rt": epiloom.Latent(process="ar1", median=1, tau=9.5, sigma=0.34, initial_sd=0.4472136)
        },
        flows={
            "infection": epiloom.Flow(
                from_="S",
                to="E",
                by="I",
                rate="gamma * R0 * Rt * (1 + amplitude * cos(2 * pi * t / 365))",
            ),
            "onset": epiloom.Flow(from_="E", to="I", rate=0.5),
            "recovery": epiloom.Flow(from_="I", to="R", rate="gamma"),
            "waning": epiloom.Flow(from_="R", to="S", rate="1 / 180"),
        },
        observations={
            "reports": epiloom.Observation(
                compartment="I",
                rate=1,
                delay=epiloom.Delay(mean=2, stages=1),
                noise="negative_binomial",
                dispersion=100,
            )
        },
    )
    assert model == reference_model("seirs")


@pytest.mark.parametrize("name", ["seirs", "metapop", "two_ages"])
def test_a_model_survives_plain_data_copying_and_pickling(name):
    model = reference_model(name)
    assert epiloom.Model(**model.to_dict()) == model
    assert pickle.loads(pickle.dumps(model)) == copy.deepcopy(model) == model


def test_set_changes_a_copy_and_a_model_cannot_be_changed_in_place():
    model = reference_model("sir_small")
    changed = model.set({"initial.I": 3, "beta.value": 0.5}, gamma=0.3)
    assert list(changed.priors) == ["beta"]
    assert [changed.resolved.numbers[key] for key in ("beta", "gamma", "initial.I")] == [
        0.5,
        0.3,
        3,
    ]
    assert model == reference_model("sir_small")
    with pytest.raises(TypeError, match=r"model\.set"):
        model.parameters["gamma"] = 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"betta": 1}, "set betta: unknown parameter or key 'betta'. Did you mean 'beta'?"),
        ({"flows.recover.rate": 1}, "Did you mean 'recovery'?"),
        ({"dynamics": "odee"}, "dynamics: unknown choice 'odee'. Did you mean 'ode'?"),
        ({"flows.recovery.too": "R"}, "flows.recovery.too: unknown key 'too'. Did you mean 'to'?"),
        (
            {"flows.recovery.to": "r"},
            "flows.recovery.to: unknown compartment 'r'. Did you mean 'R'",
        ),
        ({"flows.recovery.to": "I"}, "flows.recovery: needs a from, a to or both"),
        ({"flows.recovery": {"from": "I"}}, "flows.recovery.rate: is missing"),
        ({"flows.infection.by": "E"}, "flows.infection.by: unknown compartment 'E'"),
        ({"gamma": -1}, "flows.recovery.rate: is -1, but must be finite and not negative"),
        ({"gamma": np.nan}, "parameters.gamma: is nan"),
        ({"gamma": True}, "parameters.gamma: should be a number or a formula"),
        ({"gamma": "beta", "beta": "gamma"}, "never reach a number: beta -> gamma -> beta"),
        ({"gamma": [1, 2]}, "parameters.gamma: should be one number or formula"),
        ({"initial.I": -1}, "initial.I: is -1"),
        ({"initial.I": "0.01 * N"}, "initial.I: cannot depend on N"),
        ({"initial.I": 0.5, "dynamics": "discrete"}, "initial.I: is 0.5, but must be a whole"),
        (
            {"parameters.beta": {"a": {"prior": "beta"}}, "strata": {"x": {"levels": ["a"]}}},
            "Name it",
        ),
        ({"parameters": SIR["parameters"] | {"step": 0.25}}, "parameters.step: is a top-level key"),
        ({"observations.cases.start": 0}, "observations.cases.start: is a top-level key"),
        (
            {"strata": AGES | {"own": AGES["age"]}, "beta": {"child": 1, "adult": 2}},
            "any of age, own",
        ),
        ({"step": 0}, "step: should be greater than"),
        ({"observations.cases.flow": "infections"}, "Did you mean 'infection'?"),
        ({"observations.cases.occupancy": "I"}, "exactly one of flow, compartment and occupancy"),
        (
            {"observations.cases.noise": "negative_binomial"},
            "observations.cases.dispersion: is missing",
        ),
        ({"observations.cases.rate": 0.5}, 'to scale a count, use mean = "0.5 * count"'),
        ({"observations.cases.per": "age"}, "observations.cases.per: unknown axis 'age'"),
        ({"observations.cases.delay": {"mean": 0}}, "observations.cases.delay.mean: is 0"),
        ({"data.columns": {"case": "n"}}, "Did you mean 'cases'?"),
        ({"filter.particles": 0}, "filter.particles: should be greater than or equal to 1"),
        ({"forecast.horizons": 3}, "Did you mean 'horizon'?"),
        ({"latents": {"x": AR1 | {"tau": 0}}}, "latents.x.tau: is 0"),
        (
            {"latents": {"x": AR1 | {"link": "logit"}}},
            "latents.x.median: is 1, but must be between",
        ),
        ({"latents": {"beta": AR1}}, "latents.beta: the name 'beta' is already one of the param"),
        ({"strata": AGES, "initial.S": [1, 2, 3]}, "has 3 entries, but age has 2 levels"),
        ({"strata": AGES, "initial.S": {"child": 1}}, "has nothing for age adult"),
        ({"strata": AGES, "initial.S": {"child": 1, "adults": 2}}, "Did you mean 'adult'?"),
        ({"strata": AGES, "strata.age.contacts": [[1, 2], [3]]}, "contacts.adult: has 1 entries"),
        ({"strata": AGES, "strata.age.contacts": [[1, 2], [3, -4]]}, "is -4 for age adult"),
        ({"strata": AGES, "observations.cases.mean": "count / N"}, "varies by age"),
    ],
)
def test_a_fault_is_refused_with_its_place(changes, message):
    assert message in refusal(sir().set, changes)


@pytest.mark.parametrize(
    ("name", "message"),
    [("N", "already everyone alive"), ("lambda", "Call it lambda_"), ("a b", "letters, digits")],
)
def test_a_name_that_a_formula_would_misread_is_refused(name, message):
    assert message in refusal(sir, parameters=SIR["parameters"] | {name: 1})


def test_likely_slips_are_pointed_out():
    unused = {"spare": 1, "rho": {"prior": "beta", "alpha": 1, "beta": 1}}
    model = sir(parameters=SIR["parameters"] | unused).set({"observations.cases.mean": 0.5})
    account = str(epiloom.check(model))
    assert "Read by nothing: rho, spare" in account
    assert "Nothing reads rho, so the data can say nothing of it" in account
    assert "observations.cases.mean does not read count" in account
    assert not sir().doubts


def test_a_file_fault_names_the_file(tmp_path):
    path = tmp_path / "model.toml"
    assert refusal(epiloom.load, path).startswith(f"{path}: cannot be read")
    path.write_text("compartments = [S]")
    assert "is not valid TOML: Invalid value (at line 1" in refusal(epiloom.load, path)
    path.write_text('compartments = ["S", "S"]')
    assert refusal(epiloom.load, path) == f"{path}, compartments: has 'S' twice. Keep one."


@pytest.mark.parametrize(
    "text",
    ["2,8\n2,5\n", ",child,adult\nchild,2,8\nadult,2,5\n", "x;adult;child\nadult;5;2\nchild;8;2"],
)
def test_a_matrix_file_is_found_beside_the_model_and_read_by_its_labels(tmp_path, text):
    (tmp_path / "contacts.csv").write_text(text)
    description = (REFERENCE / "two_ages.toml").read_text()
    (tmp_path / "model.toml").write_text(description.replace("[[2, 8], [2, 5]]", '"contacts.csv"'))
    assert epiloom.load(tmp_path / "model.toml") == reference_model("two_ages")


def test_a_named_table_is_swapped_by_set_and_checked(tmp_path):
    model = sir(strata=AGES, arrays={"people": {"axes": "age", "values": [1, 2]}})
    path = tmp_path / "people.csv"
    path.write_text("age,people\nadult,70\nchild,30\n")
    assert model.set(people=path).arrays["people"].values == (30, 70)
    path.write_text("age,people\nadult,70\n")
    assert "has nothing for the level 'child'" in refusal(model.set, people=path)
    path.write_text("age,people\nadult,70\nchild,\n")
    assert "line 3" in refusal(model.set, people=path)


def places(table, path=()):
    for key, value in table.items():
        yield (*path, key)
        if isinstance(value, dict):
            yield from places(value, (*path, key))


junk = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "S", "t", "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("aS"), inner),
    max_leaves=4,
)


@settings(max_examples=600)
@given(name=st.sampled_from(["seirs", "metapop", "two_ages"]), value=junk, data=st.data())
def test_any_value_anywhere_gives_a_model_or_one_clear_error(name, value, data):
    table = description = tomllib.loads((REFERENCE / f"{name}.toml").read_text())
    *parents, key = data.draw(st.sampled_from(list(places(description))))
    for parent in parents:
        table = table[parent]
    table[key] = value
    try:
        outcome = epiloom.Model(**description).compartments
    except epiloom.InputError as error:
        outcome = error.place and error.problem
    assert outcome
