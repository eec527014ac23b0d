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


@pytest.mark.parametrize(("radius", "feels"), [(None, [1, 0, 0]), (5.0, [1, 1, 0])])
def test_a_place_feels_only_the_observations_within_its_radius(radius, feels):
    line = {"axis": "place", "geometry": "planar", "coordinates": [[0, 0], [3, 0], [9, 0]]}
    model = places(3, per=(), distances={"d": line})
    data = frame(day=[5, 10], place="0", cases=[np.nan, 500])
    method = epiloom.EnsembleFilter(localise="place", radius=radius)
    result = epiloom.filter(model, data, method)
    moved = abs(result.states - result.predicted_states).sel(time=10, statistic="mean")
    np.testing.assert_array_equal(moved["I"] > 1e-6, feels)
    assert moved["beta"] > 0.01  # what all places share feels everything


def test_what_blocks_cannot_hold_is_refused_before_the_run():
    data = frame(day=[1, 2], place="0", cases=10)
    assert "latents.beta: is shared by every place" in refusal(
        epiloom.filter, places(2, ()), data, "block"
    )
    assert "needs observations per some axis" in refusal(epiloom.filter, sir(), data, "block")
    assert "needs [distances]" in refusal(
        epiloom.filter, places(2), data, epiloom.EnsembleFilter(radius=1)
    )
    assert "Liu-West works only" in refusal(epiloom.fit, places(2, filter={"method": "ukf"}), data)
