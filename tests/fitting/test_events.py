"""The method events, against forward recursions, enumeration and particle chains."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from enumeration import histories
from scipy import stats
from scipy.linalg import expm
from support import REFERENCE, SIR, SIR_INCIDENCE, frame, reference_model, refusal, sir
from typer.testing import CliRunner

import epiloom
from epiloom.cli.main import app

PEOPLE, GAMMA = 12, 0.3
PRIOR = {"prior": "gamma", "shape": 4, "rate": 5}
BETAS = np.linspace(0.01, 3, 80)
REMOVALS = [0, 1, 0, 2, np.nan, 1, 2, 0]
STATES = np.array([(s, i) for s in range(PEOPLE + 1) for i in range(PEOPLE + 1 - s)])
WELL, ILL = STATES.T
# From the state of each row to that of each column.
INFECTED, REMOVED = WELL[:, None] - WELL, (WELL + ILL)[:, None] - (WELL + ILL)


def small(dynamics="discrete", **fields):
    description = {
        "dynamics": dynamics,
        "parameters": {"beta": PRIOR, "gamma": GAMMA},
        "initial": {"S": PEOPLE - 1, "I": 1},
        "observations": {"removals": {"flow": "recovery", "noise": "exact"}},
    }
    return sir(**description | fields)


def daily(values, every=1):
    return frame(day=every * np.arange(1, len(values) + 1), removals=values)


def a_day(dynamics, beta):
    """The chance of going from each state to each."""
    if dynamics == "discrete":
        infecting = stats.binom.pmf(
            INFECTED, WELL[:, None], -np.expm1(-beta * ILL / PEOPLE)[:, None]
        )
        return infecting * stats.binom.pmf(REMOVED, ILL[:, None], -np.expm1(-GAMMA))
    rates = ((INFECTED == 1) & (REMOVED == 0)) * (beta * WELL * ILL / PEOPLE)[:, None]
    rates += ((INFECTED == 0) & (REMOVED == 1)) * GAMMA * ILL[:, None]
    return expm(rates - np.diag(rates.sum(axis=1)))


def forward(dynamics, values, every=1, noise=np.equal, seeds=1):
    """The joint density of beta, the last state and the data."""
    joint = []
    for beta in BETAS:
        belief = ([PEOPLE - seeds, seeds] == STATES).all(axis=1) * stats.gamma(4, scale=0.2).pdf(
            beta
        )
        onward = np.linalg.matrix_power(a_day(dynamics, beta), every)
        for value in values:
            belief = belief @ (
                onward if np.isnan(value) else onward * noise(value, REMOVED.clip(0))
            )
        joint.append(belief)
    return np.array(joint)


def assert_agree(draws, values, weights):
    mean = np.average(values, weights=weights)
    sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
    assert float(draws.mean()) == pytest.approx(mean, abs=0.08 * sd)
    assert float(draws.std()) == pytest.approx(sd, rel=0.07)


def assert_exact(fit, joint):
    assert (fit.method, fit.verdict.trusted, fit.verdict.exact) == ("events", True, True)
    assert_agree(fit.posterior["beta"], BETAS, joint.sum(axis=1))
    assert_agree(fit.undetected.isel(time=-1), ILL, joint.sum(axis=0))


LONG = epiloom.Events(ess=2500)


@pytest.fixture(scope="module")
def fit():
    return epiloom.fit(small(), daily(REMOVALS), LONG)


def test_the_posterior_is_that_of_the_forward_recursion(fit):
    joint = forward("discrete", REMOVALS)
    assert_exact(fit, joint)
    assert_agree(fit.events["infection"].sum("time"), PEOPLE - 1 - WELL, joint.sum(axis=0))
    seen = ~np.isnan(REMOVALS)
    assert (fit.events["recovery"].values[..., seen] == np.array(REMOVALS)[seen]).all()
    assert fit.events["recovery"].isel(time=4).std() > 0.5
    assert (fit.initial_state, fit.event_times, fit.filter) == (None, None, None)


def test_a_saved_fit_forecasts_as_the_forward_recursion_does(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    saved = epiloom.load_fit(tmp_path / "fit.nc")
    xr.testing.assert_identical(saved.events, fit.events)
    chances = np.array([forward("discrete", [*REMOVALS, count]).sum() for count in range(7)])
    assert_agree(epiloom.forecast(saved, 1).draws["removals"], np.arange(7), chances)


def test_an_interrupted_fit_resumes_to_the_same_result(fit, tmp_path):
    def stop(done, total):
        if done > 400:
            raise KeyboardInterrupt

    given, path = (small(), daily(REMOVALS), LONG), tmp_path / "checkpoint.db"
    with pytest.raises(KeyboardInterrupt):
        epiloom.fit(*given, checkpoint=path, progress=stop)
    xr.testing.assert_identical(epiloom.fit(*given, checkpoint=path).events, fit.events)


def test_the_default_draws_events_where_counts_are_exact_and_an_update_is_exact(fit):
    revised = [0, 0, 0, 1, np.nan, 0, 0, 1]
    later = epiloom.fit(small(), daily(revised), epiloom.Automatic(ess=2500), earlier=fit)
    assert_exact(later, forward("discrete", revised))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([0, 3, 4, 6, np.nan, 1, 0, 0], "removals, day 4: no history can explain the value 6"),
        ([2, 0, 0, 0, np.nan, 0, 0, 0], "removals, day 1: no history can explain the value 2"),
    ],
)
def test_more_removals_than_people_are_refused_with_the_time(values, words):
    assert words in refusal(epiloom.fit, small(), daily(values), "events")


def test_an_infection_with_nobody_to_cause_it_is_refused():
    model, data = small(initial={"S": PEOPLE}), daily(REMOVALS)
    message = refusal(epiloom.fit, model, data, "events")
    assert message.startswith("infection, day ")
    assert "nobody to cause it" in message


@pytest.mark.slow
@pytest.mark.parametrize("dynamics", ["discrete", "continuous"])
@pytest.mark.parametrize("kind", ["daily", "weekly", "binomial", "poisson"])
def test_each_kind_of_report_gives_the_posterior_of_the_forward_recursion(dynamics, kind):
    values, every = ([1, 3, 2], 3) if kind in ("weekly", "poisson") else (REMOVALS, 1)
    seen, noise = {
        "binomial": ({"probability": 0.7}, lambda y, n: stats.binom.pmf(y, n, 0.7)),
        "poisson": ({"mean": "0.8 * count"}, lambda y, n: stats.poisson.pmf(y, 0.8 * n)),
    }.get(kind, ({}, np.equal))
    seen = {"flow": "recovery", "noise": kind if seen else "exact"} | seen
    fit = epiloom.fit(small(dynamics, observations={"removals": seen}), daily(values, every), LONG)
    assert_exact(fit, forward(dynamics, values, every, noise))


@pytest.mark.slow
@pytest.mark.parametrize("dynamics", ["discrete", "continuous"])
def test_an_uncertain_initial_state_has_the_posterior_of_the_forward_recursion(dynamics):
    parameters = {"beta": PRIOR, "gamma": GAMMA, "x": {"prior": "uniform", "low": 0, "high": 6}}
    initial = {"S": f"{PEOPLE} - floor(x)", "I": "floor(x)"}
    fit = epiloom.fit(
        small(dynamics, parameters=parameters, initial=initial), daily(REMOVALS), LONG
    )
    joint = np.array([forward(dynamics, REMOVALS, seeds=seeds) for seeds in range(6)])
    assert_exact(fit, joint.sum(axis=0))
    assert_agree(fit.initial_state["I"], np.arange(6), joint.sum(axis=(1, 2)))


@pytest.mark.slow
def test_exact_totals_over_units_give_the_enumerated_history():
    contacts, initial = np.array([[1.5, 0.5], [0.5, 0.2]]), np.array([[2, 1, 0], [2, 0, 0]])
    rates = [lambda t, x: contacts @ (x[:, 1] / x.sum(axis=1)), lambda t, x: 0.9]
    events, chances = histories(rates, SIR_INCIDENCE, initial, 4)
    chances *= (events[..., 1].sum(axis=2) == [0, 1, 1, 1]).all(axis=1)
    model = small(
        strata={"age": {"levels": ["young", "old"], "contacts": contacts}},
        parameters={"beta": 1, "gamma": 0.9},
        initial=dict(zip("SI", initial.T.tolist(), strict=False)),
    )
    fit = epiloom.fit(model, daily([0, 1, 1, 1]), epiloom.Events(ess=8000))
    found = np.stack([x.mean(["chain", "draw"]) for x in fit.events.values()], axis=2)
    np.testing.assert_allclose(found, np.average(events, 0, chances), atol=0.035)


@pytest.mark.slow
def test_each_units_uncertain_size_is_found_apart():
    size = {"prior": "lognormal", "mean": 20, "sd": 10, "per": "herd"}
    model = small(
        strata={"herd": {"levels": 12}},
        parameters={"beta": 1, "gamma": GAMMA, "n": size},
        initial={"S": "floor(n)", "I": 2},
        observations={"removals": {"flow": "recovery", "per": "herd", "noise": "exact"}},
    )
    data = daily([2] * 12).merge(frame(herd=model.resolved.structure.levels["herd"]), "cross")
    assert epiloom.fit(model, data, epiloom.Events(ess=100)).initial_state["S"].min() == 22


@pytest.mark.slow
def test_someone_may_go_round_a_cycle_several_times_in_a_day():
    flows = SIR["flows"] | {"recovery": {"from": "I", "to": "S", "rate": 0.1}}
    model = small("continuous", compartments=["S", "I"], flows=flows, initial={"S": 1, "I": 1})
    fit = epiloom.fit(model, daily([0, 0, 3] + [0] * 37), epiloom.Events(ess=100))
    assert (fit.events["infection"].sel(time=3) >= 1).all()


@pytest.mark.slow
def test_nobody_is_called_undetected_where_the_counted_share_a_compartment():
    flows = {
        "infection": {"from": "S", "to": "E", "by": "I", "rate": "beta"},
        "recovery": {"from": "E", "to": "I", "rate": 0.2},
        "missed": {"from": "E", "to": "I", "rate": 0.2},
    }
    model = small(compartments=["S", "E", "I"], flows=flows)
    assert epiloom.fit(model, daily([0, 1, 2]), epiloom.Events(ess=100)).undetected is None


def test_a_line_list_gives_infection_times_before_each_removal(tmp_path, monkeypatch):
    """Whoever is not listed, or has no date, was not removed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pair.toml").write_text(
        """
        compartments = ["S", "I", "R"]
        dynamics = "continuous"
        start = 2025-03-01
        strata.farm.levels = ["a", "=b", "c"]
        initial.S = 1
        flows.infection = { from = "S", to = "I", rate = 0.1 }
        flows.cull = { from = "I", to = "R", rate = 0.5 }
        observations.culled = { flow = "cull", per = "farm", noise = "exact" }
        data = { line_list = true, until = 2025-03-11 }
        fit = { method = "events", ess = 3000 }
        """
    )
    (tmp_path / "farms.csv").write_text("farm,culled\n=b,2025-03-08\na,\n")
    result = CliRunner().invoke(
        app, ["fit", "pair.toml", "farms.csv", "--no-report"], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    times = epiloom.load_fit("out/fit.nc").event_times.query("farm == '=b'")
    days = (times["time"] - pd.Timestamp("2025-03-02")) / pd.Timedelta(days=1)
    assert times.query("flow == 'cull'")["time"].between("2025-03-08", "2025-03-09").all()
    grid = np.linspace(0, 7, 7001)
    culled_on_day_7 = np.exp(-0.5 * np.maximum(6 - grid, 0)) - np.exp(-0.5 * (7 - grid))
    assert_agree(days[times["flow"] == "infection"], grid, np.exp(-0.1 * grid) * culled_on_day_7)

    table = pd.read_csv("out/hidden_times.csv").query("flow == 'infection'")
    undetected = 0.1 / 0.4 * (np.exp(-1) - np.exp(-5))
    occult = undetected / (undetected + np.exp(-1))
    assert list(table["farm"]) == ["a", "'=b", "c"]
    np.testing.assert_allclose(table["chance"], [occult, 1, occult], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("latent", [False, True])
def test_a_larger_outbreak_has_the_posterior_that_particle_chains_find(latent):
    infection = SIR["flows"]["infection"] | {"rate": "beta" + " * drift" * latent}
    drift = {"process": "trend", "median": 1, "sigma": 0.004, "initial_sd": 0.1, "every": 5}
    model = sir(
        dynamics="discrete",
        parameters={
            "beta": {"prior": "lognormal", "mean": 0.4, "sd": 0.2},
            "gamma": {"prior": "lognormal", "mean": 0.2, "sd": 0.04},
        },
        latents={"drift": drift} if latent else {},
        flows=SIR["flows"] | {"infection": infection},
        observations={"removals": {"flow": "recovery", "noise": "binomial", "probability": 0.8}},
    )
    data = daily(epiloom.simulate(model, 30, seed=4)["removals"].values[0, 1:])
    ours, theirs = (epiloom.fit(model, data, x(ess=1200)) for x in (epiloom.Events, epiloom.PMMH))
    assert ours.verdict.trusted
    for pick in (
        lambda fit: fit.posterior["beta"],
        lambda fit: fit.posterior["gamma"],
        lambda fit: fit.paths["drift" if latent else "I"].isel(time=19),
        lambda fit: epiloom.forecast(fit, 3).draws["removals"].isel(time=-1),
    ):
        found, expected = pick(ours).values, pick(theirs).values
        assert found.mean() == pytest.approx(expected.mean(), abs=0.15 * expected.std())
        assert found.std() == pytest.approx(expected.std(), rel=0.1)


def test_gemlibs_example_converges_from_its_own_start_and_refuses_a_unit_with_too_many(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    paths = [str(REFERENCE / f"metapop.{kind}") for kind in ("toml", "csv")]
    result = CliRunner().invoke(app, ["forecast", *paths, "--method", "events"])
    assert result.exit_code == 0, result.output
    table = pd.read_csv("out/parameters.csv")
    assert (table["ess"] >= 400).all()
    assert (table["rhat"] < 1.02).all()
    assert json.loads((tmp_path / "out/summary.json").read_text())["verdict"]["trusted"]
    events = pd.read_csv("out/hidden_events.csv").groupby(["name", "unit"])["mean"].sum()
    assert list(events["removal"]) == [81, 88, 89]
    assert 'alt="Undetected infections"' in (tmp_path / "out/report.html").read_text()

    data = pd.read_csv(paths[1])
    data.loc[(data["unit"] == "b") & (data["day"] == 90), "removals"] = 20
    message = refusal(epiloom.fit, reference_model("metapop"), data, "events")
    assert message.startswith("removals, unit b, day 90: no history can explain the value 20")


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        ({"dynamics": "ode"}, "dynamics"),
        ({"observations.removals.delay": {"mean": 2}}, "observations.removals.delay"),
        ({"observations.removals.mean": "2 * count"}, "observations.removals"),
        ({"observations.removals.flow": ["infection", "recovery"]}, "observations.removals"),
        ({"latents": {"b": {"process": "gamma_noise", "sigma": 0.1}}}, "latents.b"),
    ],
)
def test_a_model_whose_histories_cannot_be_explored_is_refused(changes, place):
    message = refusal(epiloom.fit, small().set(changes), daily(REMOVALS), "events")
    assert message.startswith(f"{place}: the method events cannot fit this")


def test_naming_the_method_keeps_the_settings_that_all_chains_share():
    model = small(fit={"chains": 2, "minutes": 1})
    assert model.set({"fit.method": "events"}).fit == epiloom.Events(chains=2, minutes=1)
    assert model.set({"fit.method": "nuts"}).fit.chains == 4


def test_hidden_events_saved_in_format_1_still_open():
    """The file has culls on 3 and 4 March. It stands for users' files, so never write it anew."""
    fit = epiloom.load_fit(REFERENCE / "fit_format_1_events.nc")
    culls = fit.event_times.query("flow == 'recovery' and herd == 'north'")
    assert list(culls["time"].dt.day) == [3, 4] * fit.events.sizes["draw"]
    gained = (fit.events["infection"] - fit.events["recovery"]).cumsum("time")
    assert (fit.undetected == fit.initial_state["I"] + gained).all()
