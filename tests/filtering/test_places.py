"""Many places: the block filter and localisation, against filtering each place alone."""

import numpy as np
import pytest
from support import frame, refusal, sir

import epiloom

BETA = {"process": "ar1", "median": 0.35, "tau": 10, "sigma": 0.2}


def places(count, per="place", **fields):
    return sir(
        dynamics="discrete",
        strata={"place": {"levels": count}},
        parameters={"gamma": 0.2},
        initial={"S": 20_000, "I": 50},
        latents={"beta": BETA | {"per": per}},
        observations={"cases": {"flow": "infection", "noise": "poisson", "per": "place"}},
        **fields,
    )


def simulated(model, days):
    return epiloom.simulate(model, days, seed=4)["cases"].isel(draw=0, time=slice(1, None))


@pytest.fixture(scope="module")
def apart():
    """Thirty separate epidemics, and the particle filter's answers for each."""
    cases, one = simulated(places(30), 20), places(1)
    alone = [
        epiloom.filter(one, x.assign_coords(place=["0"]).to_dataframe())
        for _, x in cases.groupby("place")
    ]
    order = [label for label, _ in cases.groupby("place")]
    means = np.hstack([x.smooth(()).states["beta"][:, 0] for x in alone])
    return cases.to_dataframe(), sum(x.log_likelihood for x in alone), order, means


@pytest.mark.filterwarnings("ignore:.*particles were effective")
@pytest.mark.parametrize(
    "method", ["block", epiloom.EnsembleFilter(members=500)], ids=["block", "enkf"]
)
def test_each_place_is_followed_as_if_alone(apart, method):
    data, total, order, means = apart
    result = epiloom.filter(places(30), data, method)
    assert result.method.axis == "place"
    assert result.log_likelihood == pytest.approx(total, abs=6)
    found = result.smooth(()).states["beta"].sel(place=order)
    assert np.abs((found[:, 0] - means) / found[:, 1]).mean() < 0.2


def levels(count, latents, **fields):
    """A linear Gaussian model, which the unscented filter solves exactly."""
    wave = {"process": "ar1", "tau": 5, "link": "identity"}
    model = epiloom.Model(
        compartments=["X"],
        step=1,
        strata={"place": {"levels": count}},
        latents={name: wave | keys for name, keys in latents.items()},
        observations={"y": {"per": "place", "mean": "level", "noise": "normal", "sd": 0.5}},
        **fields,
    )
    data = epiloom.simulate(model, 20, seed=1)["y"][0, 1:].to_dataframe()
    return model, data, epiloom.filter(model, data, "ukf")


@pytest.mark.slow
def test_localisation_keeps_what_all_places_share():
    own = {"median": "shared", "sigma": 0.3, "per": "place"}
    model, data, exact = levels(60, {"shared": {"median": 0, "sigma": 1}, "level": own})
    result = epiloom.filter(model, data, epiloom.EnsembleFilter(members=500))
    assert result.method.localise == "place"
    assert result.log_likelihood == pytest.approx(exact.log_likelihood, abs=5)
    for name in ("shared", "level"):
        found, right = result.smoothed_states[name], exact.smoothed_states[name]
        assert abs((found[:, 0] - right[:, 0]) / right[:, 1]).mean() < 0.3
        assert (found[:, 1] / right[:, 1]).mean() == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_a_radius_keeps_the_correlations_of_neighbours():
    line = {"axis": "place", "geometry": "planar", "coordinates": [[x, 0] for x in range(40)]}
    fields = {"distances": {"d": line}, "parameters": {"level": "(d <= 1) @ own"}}
    model, data, exact = levels(40, {"own": {"median": 0, "sigma": 1, "per": "place"}}, **fields)
    alone, near = (
        epiloom.filter(model, data, epiloom.EnsembleFilter(localise="place", radius=radius))
        for radius in (None, 25)
    )
    assert near.log_likelihood == pytest.approx(exact.log_likelihood, abs=8)
    assert alone.log_likelihood < exact.log_likelihood - 100


def test_what_blocks_cannot_hold_is_refused_before_the_run():
    data = frame(day=[1, 2], place="0", cases=10)
    assert "latents.beta: is shared by every place" in refusal(
        epiloom.filter, places(2, ()), data, "block"
    )
    assert "needs observations per some axis" in refusal(epiloom.filter, sir(), data, "block")
    assert "needs [distances]" in refusal(
        epiloom.filter, places(2), data, epiloom.EnsembleFilter(radius=1)
    )
