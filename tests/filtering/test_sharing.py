"""Work that is shared among cores gives what one call would, for any number of cores."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from support import REFERENCE, frame, reference_model, refusal, sir

import epiloom
from epiloom.dynamics import simulation
from epiloom.filtering import divided, sharing
from epiloom.numerics import threads

DATA = frame(day=[1, 2, 4], cases=[5, np.nan, 9])


@pytest.fixture
def small_shares(monkeypatch):
    return lambda: monkeypatch.setattr(threads, "_FEWEST_NUMBERS", 100)


@pytest.fixture
def on_cores(monkeypatch):
    def use(count):
        monkeypatch.setattr(divided, "cores", lambda: count)
        monkeypatch.setattr(divided, "_NUMBERS_BY_SQUARED_CORES", 1)

    return use


def test_a_large_cloud_has_the_exact_likelihood_and_the_same_bits_on_any_cores(on_cores):
    model, found = reference_model("sir_small").set({"data.until": 20}), []
    for cores in (1, 3):
        on_cores(cores)
        method = epiloom.ParticleFilter(particles=30_011)
        found.append(epiloom.filter(model, REFERENCE / "sir_small.csv", method))
    assert sharing.is_worthwhile(found[0]._run.last)
    assert found[0].log_likelihood == found[1].log_likelihood
    exact = np.loadtxt(REFERENCE / "sir_small_exact.csv", delimiter=",", skiprows=1, usecols=1)
    np.testing.assert_allclose(found[0].conditional_log_likelihood, exact[:20], atol=0.03)


@pytest.mark.parametrize(
    "method",
    [
        epiloom.ParticleFilter(particles=777),
        epiloom.EnsembleFilter(members=777),
        epiloom.BlockFilter(particles=777),
    ],
    ids=lambda method: method.method,
)
def test_a_shared_filter_is_the_same_filter(method, small_shares):
    seen = {"cases": {"flow": "infection", "per": "place", "noise": "poisson"}}
    model = sir(dynamics="discrete", strata={"place": {"levels": 1}}, observations=seen)
    whole = epiloom.filter(model, DATA.assign(place=0), method)
    expected = whole.states["I"]
    small_shares()
    shared = epiloom.filter(model, DATA.assign(place=0), method)
    assert sharing.is_worthwhile(shared._run.last)
    assert shared.log_likelihood == pytest.approx(whole.log_likelihood, rel=1e-10)
    np.testing.assert_allclose(shared.states["I"], expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("resample_below", [0.05, 1])
def test_a_divided_cloud_is_the_whole_one_between_rows_and_after_lopsided_weights(
    resample_below, small_shares, on_cores
):
    """The third row leaves all the weight on a few particles, which every core must fetch."""
    space = epiloom.StateSpace(
        initial=lambda key, _: epiloom.draws.normal(key, (2,)),
        advance=lambda key, x, *_: x + epiloom.draws.normal(key, (2,)),
        log_density=lambda y, x, *_: jnp.where(x[1] > 1, -jnp.inf, -((y - x[0]) ** 2)),
    )
    data = [np.nan, 0.3, np.nan, np.nan, 11, 9, np.nan, 8, np.nan, np.nan]
    method = epiloom.ParticleFilter(particles=1001, resample_below=resample_below)

    def found():
        result = epiloom.filter(space, data, method)
        last, by_step = result._run.last, (result.conditional_log_likelihood, result.ess)
        return *by_step, last.particles, last.log_weights, *result.smooth().states.values()

    whole = found()
    small_shares()
    on_cores(5)
    for ours, expected in zip(found(), whole, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-9)


def test_a_divided_cloud_names_the_first_fault_between_rows(small_shares):
    data = frame(day=[10, 20, 30], cases=[30, 200, 300])
    drift = {"process": "ar1", "median": 1, "tau": 9, "sigma": 0.01}  # which makes each day a step
    model = sir(dynamics="discrete", latents={"m": drift}).set(beta="m * (20 - I) / 25")
    method = epiloom.ParticleFilter(particles=777)
    whole = refusal(epiloom.filter, model, data, method)
    small_shares()
    assert refusal(epiloom.filter, model, data, method) == whole
    assert not re.search(r"day \d0", whole)


@pytest.mark.filterwarnings("ignore:The filter collapsed")
def test_a_shared_filter_stops_at_a_collapse_and_names_a_fault(small_shares):
    small_shares()
    model, method = sir(dynamics="discrete"), epiloom.ParticleFilter(particles=777)
    result = epiloom.filter(model.set(beta=0), frame(day=[1, 2, 3], cases=[0, 4, 0]), method)
    assert (result.collapse.time, result.collapse.streams) == (2, ("cases",))
    message = refusal(epiloom.filter, model.set(beta="0.4 - 0.3 * t"), DATA, method)
    assert "on the way to day 3" in message


def test_shared_draws_are_the_same_draws_and_the_first_fault_is_named(small_shares):
    model, faulty = sir(dynamics="discrete"), sir(dynamics="discrete").set(beta="(20 - I) / 25")
    whole, message = epiloom.simulate(model, 5, 101), refusal(epiloom.simulate, faulty, 30, 101)
    small_shares()
    assert epiloom.simulate(model, 5, 101).equals(whole)
    assert refusal(epiloom.simulate, faulty, 30, 101) == message


def test_rows_are_the_same_through_a_buffer_of_any_length(monkeypatch):
    drift = {"process": "ar1", "median": 1, "tau": 9, "sigma": 0.2}
    model = sir(dynamics="discrete", latents={"m": drift}).set(beta="0.4 * m")
    whole = epiloom.simulate(model, 70, 5, every=7)
    monkeypatch.setattr(simulation, "_MOST_BUFFERED_ROWS", 3)
    assert epiloom.simulate(model, 70, 5, every=7).equals(whole)


def test_a_shared_state_may_hold_a_plain_number(small_shares):
    small_shares()
    space = epiloom.StateSpace(
        initial=lambda key, _: {"x": epiloom.draws.normal(key), "c": 0.0},
        advance=lambda key, state, *_: {"x": state["x"], "c": 0.0},
        log_density=lambda y, state, *_: -((y - state["x"]) ** 2) / 2,
    )
    result = epiloom.filter(space, [0.0], epiloom.ParticleFilter(particles=4000))
    assert result.log_likelihood == pytest.approx(-np.log(2) / 2, abs=0.03)
