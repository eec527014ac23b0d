"""Reproduction numbers, equilibria and initial states, against closed forms."""

import jax
import numpy as np
import pytest
from scipy import linalg, optimize
from support import assert_mean, expected_counts, filtered, frame, reference_model, refusal, sir

import epiloom

BETA, SIGMA, GAMMA, MU = 0.9, 0.5, 0.3, 0.01
VITAL = {"birth": {"to": "S", "rate": "mu * N"}, "death": {"from": "*", "rate": "mu"}}
CONTACTS, SHARES = np.array([[2, 0.8], [0.2, 0.5]]), np.array([0.2, 0.8])


def seir(**fields):
    parameters = {"beta": BETA, "sigma": SIGMA, "gamma": GAMMA, "mu": MU}
    stated = {"template": "SEIR", "parameters": parameters, "initial": {"S": 9e5, "R": 1e5}}
    return epiloom.Model(**stated | fields)


def custom(compartments, initial, **flows):
    keys = ("from", "to", "rate", "by")
    flows = {name: dict(zip(keys, flow, strict=False)) for name, flow in flows.items()}
    return epiloom.Model(compartments=compartments.split(), initial=initial, flows=flows)


def radius(matrix):
    return np.abs(linalg.eigvals(matrix)).max()


def through(rate, stages):
    return (stages * rate / (stages * rate + MU)) ** stages


def metapop():
    model = reference_model("metapop")
    return model, radius(np.eye(3) + 0.1 * np.array(model.arrays["C"].values))


CASES = {
    "births and deaths": lambda: (seir(flows=VITAL), BETA * SIGMA / (SIGMA + MU) / (GAMMA + MU)),
    "stages": lambda: (
        seir(flows=VITAL).with_stages("E", 3).with_stages("I", 4),
        BETA * through(SIGMA, 3) * (1 - through(GAMMA, 4)) / MU,
    ),
    "ages": lambda: (
        seir().stratify("age", 2, contacts=CONTACTS, shares=SHARES).set(gamma=[0.3, 0.1]),
        radius(BETA * CONTACTS * SHARES[:, None] / SHARES / [0.3, 0.1]),
    ),
    "strains": lambda: (
        seir(initial={"S": 9e5}).with_strains(["a", "b"], 0.5).set(gamma={"a": 0.3, "b": 0.2}),
        [3, 4.5],
    ),
    "places that never meet": lambda: (sir().stratify("place", 2).set(beta=[0.4, 0.1]), [2, 0.5]),
    "a formula that couples places": lambda: metapop(),
    "no recovery": lambda: (seir(template="SEI", initial={"S": 1}), np.inf),
    "mass action, with its denominator written out": lambda: (
        custom("S I R", {"S": 50, "I": 50}, a=("S", "I", "2 * I / (S + I + R)"), b=("I", "R", 0.5)),
        4,
    ),
    "vectors": lambda: (
        custom(
            "S I U V",
            {"S": 100, "U": 1000},
            bite=("S", "I", "0.3 * V / 100"),
            feed=("U", "V", "0.2 * I / 100"),
            cure=("I", "S", 0.1),
            renew=("V", "U", 0.25),
        ),
        np.sqrt(0.3 * 0.2 * 10 / (0.1 * 0.25)),
    ),
    "shedding into water": lambda: (
        custom(
            "S I W",
            {"S": 100},
            drink=("S", "I", "0.5 * W / (W + 1e4)"),
            cure=("I", "S", 0.2),
            shed=(None, "W", "30 * I"),
            decay=("W", None, 0.25),
        ),
        100 * 0.5 / 1e4 * 30 / (0.2 * 0.25),
    ),
    "a leaky vaccine, which some start with": lambda: (
        custom(
            "S I R V",
            {"S": 5, "R": 1, "V": 4},
            a=("S", "I", 0.6, "I"),
            leak=("V", "I", 0.15, "I"),
            jab=("S", "V", 0.01),
            b=("I", "R", 0.3),
            wane=("R", "S", 0.1),
        ),
        2 * 0.6 + 0.5 * 0.4,
    ),
    "importation and waning": lambda: (
        custom(
            "S I R",
            {"S": 10},
            a=("S", "I", 0.6, "I"),
            arrive=("S", "I", 0.01),
            b=("I", "R", 0.3),
            wane=("R", "S", 0.1),
        ),
        2,
    ),
    "tuberculosis, with reinfection and relapse": lambda: (
        custom(
            "S L I R",
            {"S": 10, "L": 5},
            a=("S", "L", 6, "I"),
            again=("L", "I", 1, "I"),
            wake=("L", "I", 0.1),
            clear=("L", None, 0.4),
            cure=("I", "R", 2),
            back=("R", "L", 3, "I"),
            relapse=("R", "I", 0.1),
            die=("R", None, 0.3),
        ),
        6 * 0.2 / (2 * 0.75),
    ),
    "shedding into the next place's water": lambda: (
        epiloom.Model(
            compartments=["S", "I", "W"],
            strata={"place": {"levels": 2}},
            arrays={"C": {"axes": ["place", "place"], "values": CONTACTS}},
            initial={"S": [10, 40]},
            flows={
                "drink": {"from": "S", "to": "I", "rate": "W / 100"},
                "cure": {"from": "I", "to": "S", "rate": 0.2},
                "shed": {"to": "W", "rate": "C @ I"},
                "decay": {"from": "W", "rate": 0.5},
            },
        ),
        radius(np.diag([10, 40]) @ CONTACTS / 10),
    ),
    "vaccination into an empty level": lambda: (
        sir()
        .stratify("dose", 2, shares=[1, 0], mixing="proportionate")
        .with_flows(jab={"along": "dose", "rate": 0.1}),
        2,
    ),
    "reinfection and crowded care": lambda: (
        custom(
            "S I R",
            {"S": 10, "R": 90},
            a=("S", "I", 0.6, "I"),
            again=("R", "I", 0.1, "I"),
            b=("I", "R", "0.3 / (1 + I)"),
        ),
        2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_R0_has_its_closed_form(case):
    model, expected = CASES[case]()
    np.testing.assert_allclose(epiloom.reproduction_number(model), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "rate",
    [
        "(t > 100) * (t < 110) * I / (S + I + R)",
        "where(t < 5, 0, I / (S + I + R))",
        "min(I / (S + I + R), 0.1)",
        "off * I / (S + I + R)",
        "(1 - on) * I / (S + I + R)",
        "I / N * (1 + R / N)",
        "I / N * (I > 10)",
        lambda t, S, I, R: (t > 5) * I / (S + I + R),  # noqa: E741
    ],
)
def test_the_infected_are_found_though_a_rate_is_off_or_flat_at_the_start(rate):
    flows = {
        "infection": {"from": "S", "to": "I", "rate": rate},
        "admission": {"from": "I", "to": "H", "rate": 0.1},
        "intensive": {"from": "H", "to": "U", "rate": "0.05 * (U < 500)"},
        "discharge": {"from": ["I", "H", "U"], "to": "R", "rate": 0.2},
        "jab": {"from": "S", "to": "V", "rate": "min(100 / (S + R), 0.05)"},
    }
    model = sir(compartments=[*"SIHURV"], parameters={"off": 0, "on": 1}, flows=flows)
    infection = model.resolved.infection
    assert (infection.flows, infection.infected) == (("infection",), ("I",))


def test_the_effective_R_is_the_average_of_a_capped_or_cautious_epidemic():
    capped = sir(R_effective=True).set(
        {"flows.infection": {"from": "S", "to": "I", "rate": "min(0.5 * I / (S + I + R), 0.02)"}}
    )
    run = epiloom.simulate(capped, 30, every=10).isel(draw=0)
    np.testing.assert_allclose(
        run["R_effective"], np.minimum(0.5 / 1000, 0.02 / run["I"]) * run["S"] / 0.2
    )
    cautious = sir(R_effective=True).stratify("age", 2, contacts=CONTACTS, shares=SHARES)
    scaled = {"from": "S", "to": "I", "by": "I", "R0": "3 * exp(-sum(I) / 20)"}
    end = epiloom.simulate(cautious.set({"flows.infection": scaled}), 20).isel(draw=0, time=-1)
    left = radius(CONTACTS * (end["S"].values / (1000 * SHARES))[:, None]) / radius(CONTACTS)
    assert end["R_effective"] == pytest.approx(3 * np.exp(-float(end["I"].sum()) / 20) * left)


def test_an_R0_that_cannot_be_met_or_that_cancels_a_rate_is_refused():
    scaled = {"from": "S", "to": "I", "by": "I", "R0": 2}
    model = sir().stratify("place", 2, contacts=CONTACTS, shares=[1, 0])
    model = model.with_flows(move={"along": "place", "rate": 0.001})
    assert epiloom.reproduction_number(model) == np.inf
    assert "starts empty" in refusal(epiloom.simulate, model.set({"flows.infection": scaled}))
    model = sir().with_strains(["a", "b"], "complete")
    model = model.set({"flows.infection": scaled | {"rate": {"a": 1, "b": 1.5}}})
    assert "rate: would have no effect" in refusal(epiloom.simulate, model)


def test_R0_and_growth_of_weakly_coupled_places_match_dense_eigenvalues():
    random = np.random.default_rng(0)
    journeys, beta = random.random((40, 40)) * (1 - np.eye(40)), random.uniform(0.38, 0.4, 40)
    travel = {"journeys": journeys, "strength": 0.001}
    model = sir().stratify("place", 40, travel=travel).set(beta=beta)
    mixing = 0.999 * np.eye(40) + 0.001 * journeys / journeys.sum(axis=1, keepdims=True)
    leading = radius(beta[:, None] * mixing)
    assert epiloom.reproduction_number(model) == pytest.approx(leading / 0.2, rel=1e-9)
    assert epiloom.growth_rate(model) == pytest.approx(leading - 0.2, rel=1e-9)


@pytest.mark.parametrize("beta", [0.9, 0.1])
def test_the_growth_rate_solves_the_euler_lotka_equation(beta):
    def renewal(r):
        return beta * (1 + r / 1.5) ** -3 * (1 - (1 + r / 0.6) ** -2) / r - 1

    model = seir().with_stages("E", 3).with_stages("I", 2).set(beta=beta)
    assert epiloom.growth_rate(model) == pytest.approx(optimize.brentq(renewal, -0.5, 1.01))


def test_transmission_given_as_R0_has_that_R0_and_its_gradient():
    flows = VITAL | {"infection": {"R0": {"a": 2, "b": 3}, "rate": {"young": 1, "old": 2}}}
    strata = {"age": {"levels": ["young", "old"], "contacts": CONTACTS, "shares": SHARES}}
    strains = {"levels": ["a", "b"], "cross_immunity": "complete"}
    model = seir(flows=flows, strata=strata, strains=strains).with_stages("I", 2)
    np.testing.assert_allclose(epiloom.reproduction_number(model), [2, 3])

    def infections(model, gamma):
        return epiloom.as_distribution(model, {"gamma": gamma}, days=2).log_prob(np.ones((2, 2, 2)))

    plain = sir(dynamics="discrete").stratify("age", 2, contacts=CONTACTS, shares=SHARES)
    unit = radius(CONTACTS)
    scaled = plain.set({"flows.infection": {"from": "S", "to": "I", "by": "I", "R0": 2}})
    stated = plain.set({"flows.infection.rate": f"2 * gamma / {unit}"})
    found = [jax.value_and_grad(infections, 1)(model, 0.25) for model in (scaled, stated)]
    np.testing.assert_allclose(*found, rtol=1e-8)


@pytest.mark.slow
def test_each_particle_meets_R0_with_its_own_infectious_period():
    parameters = {"gamma": {"prior": "uniform", "low": 0.1, "high": 0.5}}
    flows = {"infection": {"from": "S", "to": "I", "by": "I", "R0": 2}}
    scaled = sir(parameters=parameters, flows=sir().flows | flows)
    stated = sir(parameters=parameters | {"beta": "2 * gamma"})
    data = frame(day=[1, 2, 3], cases=[6, 8, 11])
    fits = [epiloom.fit(model.set({"filter.particles": 500}), data) for model in (scaled, stated)]
    np.testing.assert_allclose(*(fit.posterior["gamma"] for fit in fits), rtol=1e-6)


def test_the_effective_R_follows_the_susceptible_the_season_and_the_latent():
    latents = {"x": {"process": "ar1", "median": 1, "tau": 5, "sigma": 0.3}}
    model = sir(latents=latents, R_effective=True, dynamics="discrete")
    runs = epiloom.simulate(model.set(beta="0.4 * x * (1 + sin(t) / 2)"), 30, 5)
    expected = 2 * runs["x"] * (1 + np.sin(runs["time"]) / 2) * runs["S"] / 1000
    np.testing.assert_allclose(runs["R_effective"], expected)


def test_the_effective_R_is_one_at_any_endemic_equilibrium():
    saturating = {"from": "S", "to": "E", "rate": "beta * I / (N + 50 * I)"}
    model = seir(flows=VITAL, R_effective=True, initialise={"method": "equilibrium"})
    runs = epiloom.simulate(model.set({"flows.infection": saturating}), 2)
    np.testing.assert_allclose(runs["R_effective"], 1, rtol=1e-7)


@pytest.mark.parametrize(("beta", "mu"), [(BETA, MU), (5, 1 / 30_000), (0.31, 1e-4)])
def test_the_endemic_equilibrium_has_its_closed_form(beta, mu):
    found = epiloom.equilibrium(seir(flows=VITAL).set(beta=beta, mu=mu))
    R0 = beta * SIGMA / (SIGMA + mu) / (GAMMA + mu)
    np.testing.assert_allclose(
        [found["S"], found["I"]], [1e6 / R0, 1e6 * mu * (R0 - 1) / beta], 1e-6
    )


def test_vaccination_shows_in_the_disease_free_equilibrium_and_its_R():
    jab = {"jab": {"from": "S", "to": "V", "rate": 0.03}}
    model = seir(compartments=["V"], flows=VITAL | jab)
    found = epiloom.equilibrium(model, "disease-free")
    np.testing.assert_allclose(found.to_dataarray(), [2.5e5, 0, 0, 0, 7.5e5], rtol=1e-7)
    assert epiloom.reproduction_number(model, "disease-free") == pytest.approx(
        float(epiloom.reproduction_number(model)) / 4
    )


@pytest.mark.parametrize(("fading", "protected"), [(0, 400), (0.01, 0)])
def test_an_equilibrium_keeps_the_vaccinated_unless_they_leave(fading, protected):
    flows = {
        "jab": {"from": "S", "to": "V", "rate": "0.01 * (t > 100)"},
        "fading": {"from": "V", "to": "S", "rate": fading},
    }
    initial = {"S": 600, "V": 400} if protected else {"V": 1000}
    found = epiloom.equilibrium(
        seir(template="SIS", compartments=["V"], flows=flows, initial=initial)
    )
    expected = [1000 / 3, 2000 / 3 - protected, protected]
    np.testing.assert_allclose(found.to_dataarray(), expected, rtol=1e-6, atol=1e-6)


def test_a_missing_equilibrium_is_refused():
    assert "infection dies out" in refusal(epiloom.equilibrium, seir())
    growing = seir(flows=VITAL | {"birth": {"to": "S", "rate": "2 * mu * N"}})
    assert "comes to no equilibrium" in refusal(epiloom.equilibrium, growing)


def test_the_equilibrium_is_a_function_of_the_parameters():
    model = seir(template="SIS", initial={"S": 900}, initialise={"method": "equilibrium"})

    def infected(values):
        return epiloom.as_distribution(model, values, days=1).initial_state[0, 1]

    slopes = jax.grad(infected)({"beta": BETA, "gamma": GAMMA})
    np.testing.assert_allclose(list(slopes.values()), [900 * GAMMA / BETA**2, -900 / BETA], 1e-6)


def test_too_many_equilibria_for_memory_are_refused():
    model = seir(template="SIS", initial={"S": 900}, initialise={"method": "equilibrium"})
    model = model.stratify("place", 100).set(beta={"prior": "uniform", "low": 0.5, "high": 1})
    model = model.set({"observations": sir().observations})
    assert "Use fewer particles" in refusal(epiloom.fit, model, frame(day=[1, 2], cases=[1, 2]))


def test_a_start_on_the_growing_mode_grows_steadily_from_the_first_count():
    seen = {"flow": "admission", "delay": {"mean": 4, "stages": 2}, "mean": "count / 2"}
    model = seir(
        compartments=["H"],
        flows={
            "worsening": {"from": "I", "to": "H", "rate": 0.1},
            "admission": {"from": "H", "to": "R", "rate": 0.4},
        },
        initial={"S": 1e14},
        initialise={"method": "growing"},
        observations={"cases": seen | {"noise": "poisson"}},
    )
    model = model.with_stages("E", 2).stratify("age", 2, contacts=CONTACTS, shares=SHARES)
    growth = np.exp(2 * float(epiloom.growth_rate(model)) * np.arange(5))
    result = filtered(model, frame(day=[2, 4, 6, 8, 10], cases=[20, np.nan, 50, 90, 300]))
    np.testing.assert_allclose(
        expected_counts(result), 160 * growth / growth[[0, 2, 3]].sum(), 1e-6
    )
    assert "Give data, or an incidence" in refusal(epiloom.simulate, model)


def test_each_separate_epidemic_is_scaled_to_its_own_first_counts():
    seen = {"cases": {"occupancy": "I", "per": "place", "noise": "poisson"}}
    model = sir(initial={"S": 1e12}, observations=seen, strata={"place": {"levels": ["a", "b"]}})
    model = model.set({"beta": [0.5, 0.1], "initialise": {"method": "growing", "rows": 1}})
    data = frame(day=[1, 1, 2, 2], place=[*"abab"], cases=[30, 70, 0, 0])
    expected = [[30, 70], [30 * np.exp(0.3), 70 * np.exp(-0.1)]]
    np.testing.assert_allclose(expected_counts(filtered(model, data)), expected, rtol=1e-6)


def test_whole_people_on_the_mode_keep_their_means_and_their_total():
    start = {"method": "growing", "incidence": 0.7}
    ode = epiloom.simulate(seir(initialise=start), 1).isel(draw=0, time=0)
    assert float(BETA * 0.9 * ode["I"]) == pytest.approx(0.7)
    runs = epiloom.simulate(seir(initialise=start, dynamics="discrete"), 1, 4000).isel(time=0)
    counts = np.transpose([runs[name] for name in "SEIR"])
    assert (counts.sum(axis=1) == 1e6).all()
    assert (counts % 1 == 0).all()
    assert_mean(counts, [ode[name] for name in "SEIR"])
    assert "initial.I: is set by" in refusal(epiloom.simulate, sir(initialise=start))
    assert "more people" in refusal(epiloom.simulate, seir(initialise=start | {"incidence": 1e6}))


def test_a_spin_up_is_a_run_that_began_earlier():
    model = seir(flows=VITAL, initial={"S": 9e5, "I": 10}).set(beta="1 + 0.2 * cos(t / 58)")
    earlier = epiloom.simulate(model.set(start=-1000), 1010, every=10)["I"][0, -2:]
    later = model.set({"initialise": {"method": "spin-up", "days": 1000}})
    np.testing.assert_allclose(epiloom.simulate(later, 10, every=10)["I"][0], earlier, rtol=1e-6)


def test_the_size_of_the_start_is_estimated():
    parameters = {"beta": 0.4, "gamma": 0.2, "size": {"prior": "gamma", "shape": 20, "rate": 1}}
    start = {"method": "growing", "incidence": "size"}
    model = sir(initial={"S": 1e12}, parameters=parameters, initialise=start, start=0)
    model = model.set({"observations.cases.period": 1})
    posterior = epiloom.fit(model, frame(day=[1], cases=[30])).posterior["size"]
    assert posterior.mean() == pytest.approx(50 / (1 + np.expm1(0.2) / 0.2), rel=0.01)
