"""The ensemble filter on the log scale and with outliers, against answers on a grid."""

import numpy as np
import pytest
from scipy import stats
from support import arrivals, frame, refusal, sir

import epiloom

GRID = np.linspace(-6, 6, 4001)
SPREAD = {"process": "random_walk", "median": 1, "sigma": 0, "initial_sd": 1}
IN_LOGS = epiloom.EnsembleFilter(members=20_000, scale="log")


def level_of(result):
    """The mean and the sd of the latent's logarithm, after the last row."""
    logs = np.log(result.clouds()["level"][-1].values)
    return logs.mean(axis=0), logs.std(axis=0)


def exact(likelihood, sd=1.0):
    weights = stats.norm.pdf(GRID, 0, sd) * likelihood
    mean = np.average(GRID, weights=weights)
    evidence = np.log(np.trapezoid(weights, GRID))
    return mean, np.average((GRID - mean) ** 2, weights=weights) ** 0.5, evidence


def seen_as(**keys):
    seen = {"mean": "daily * level", **keys}
    return arrivals(latents={"level": SPREAD}, observations={"cases": seen}, start=0, step=1)


def test_on_the_log_scale_a_log_normal_model_is_exact():
    values, model = [50, 80, 35], seen_as(noise="lognormal", sigma=0.5)
    found = epiloom.filter(model, frame(day=[1, 2, 3], cases=values), IN_LOGS)
    terms = [stats.lognorm.pdf(y, 0.5, scale=10 * np.exp(GRID - 0.125)) for y in values]
    np.testing.assert_allclose(
        [*level_of(found), found.log_likelihood], exact(np.prod(terms, 0)), atol=0.03
    )


@pytest.mark.parametrize("count", [20, 600])
def test_a_vague_prediction_meets_a_count_far_better_in_logs(count):
    model = seen_as(noise="negative_binomial", dispersion=50).set(daily=100)
    data, means = frame(day=[1], cases=[count]), 100 * np.exp(GRID)
    mean, sd, evidence = exact(stats.nbinom.pmf(count, 50, 50 / (50 + means)))
    found = epiloom.filter(model, data, IN_LOGS)
    assert level_of(found)[0] == pytest.approx(mean, abs=0.3 * sd)
    assert level_of(found)[1] == pytest.approx(sd, rel=0.3)
    assert found.log_likelihood == pytest.approx(evidence, abs=0.1)


@pytest.mark.parametrize("value", [11, 25, 30, 1e5])
def test_an_outlier_is_believed_as_far_as_the_mixture_says(value):
    model = seen_as(noise="lognormal", sigma=0.2, outliers=0.05).set(
        {"latents.level.initial_sd": 0.2}
    )
    means = 10 * np.exp(GRID)
    usual, wild = (
        stats.lognorm.pdf(value, 0.2, scale=means / np.exp(0.02)),
        stats.lomax.pdf(value, 2, scale=means),
    )
    mean, sd, evidence = exact(0.95 * usual + 0.05 * wild, 0.2)
    found = epiloom.filter(model, frame(day=[1], cases=[value]), IN_LOGS)
    assert level_of(found)[0] == pytest.approx(mean, abs=0.08)
    assert level_of(found)[1] == pytest.approx(sd, rel=0.25)
    assert found.log_likelihood == pytest.approx(evidence, abs=0.03)
    assert "enkf" in refusal(epiloom.filter, model, frame(day=[1], cases=[value]), "ukf")


@pytest.mark.parametrize("scale", ["log", "natural"])
def test_places_tell_a_shared_jump_from_one_bad_report(scale):
    model = seen_as(noise="lognormal", sigma=0.1, outliers=0.01).stratify("place", 8)
    model = model.set({"latents.level.initial_sd": 0.2, "observations.cases.per": "place"})
    data = frame(day=1, place=range(8), cases=[13.0] * 7 + [1e6])
    found = epiloom.filter(model, data, epiloom.EnsembleFilter(members=2000, scale=scale))
    mean = exact(stats.lognorm.pdf(13, 0.1, scale=10 * np.exp(GRID - 0.005)) ** 7, 0.2)[0]
    assert level_of(found)[0] == pytest.approx(mean, abs=0.03)


def test_in_logs_people_are_conserved_and_an_uncertain_total_is_learnt():
    level = {"level": SPREAD | {"initial_sd": 0.3}}
    flows = sir().to_dict()["flows"] | {"arrival": {"to": "S", "rate": "daily * level"}}
    flows["infection"] = flows["infection"] | {"rate": "beta * level"}
    seen = {"people": {"occupancy": ["S", "I", "R"], "noise": "lognormal", "sigma": 0.01}}
    model = sir(
        latents=level, flows=flows, step=0.5, parameters={"beta": 0.4, "gamma": 0.2, "daily": 0}
    )
    model = model.set(observations=model.to_dict()["observations"] | seen)
    method, data = (
        epiloom.EnsembleFilter(members=500, scale="log"),
        frame(day=[5, 10], cases=[90, 400]),
    )
    for daily in (0, 1e-6):
        members = epiloom.filter(model.set(daily=daily), data.assign(people=None), method).clouds()
        np.testing.assert_allclose(sum(members[name] for name in "SIR"), 1000, rtol=1e-7)
    counted = data.assign(cases=None, people=[1650, 2300])
    members = epiloom.filter(model.set(daily=100), counted, method).clouds()
    np.testing.assert_allclose(
        sum(members[x] for x in "SIR").mean("particle"), [1650, 2300], rtol=0.01
    )
