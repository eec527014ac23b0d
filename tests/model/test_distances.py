import jax
import numpy as np
import pytest
from support import frame, refusal, scattered

import epiloom
from epiloom.spatial import pdist, sparse_pdist

FARMS = "farm,herd,longitude,latitude\nA,10,179.5,0\nB,20,-179.5,0\nC,30,0,90\n"
MODEL = """
compartments = ["X"]
strata.farm.levels = "farms.csv"
arrays.herd = { axes = "farm", values = "farms.csv", column = "herd" }
distances.d = { axis = "farm", geometry = "lonlat", coordinates = "farms.csv" }
flows.entry = { to = "X", rate = "d @ herd" }
"""
DEGREE = 6371.0088 * np.pi / 180


@pytest.fixture
def farms(tmp_path):
    (tmp_path / "farms.csv").write_text(FARMS)
    (tmp_path / "farms.toml").write_text(MODEL)
    return tmp_path / "farms.toml"


def test_one_table_gives_levels_values_and_great_circle_distances(farms):
    rates = epiloom.check(epiloom.load(farms)).rates["entry"]
    assert list(rates["farm"]) == ["A", "B", "C"]
    np.testing.assert_allclose(rates / DEGREE, [20 + 2700, 10 + 2700, 2700])
    near = epiloom.load(farms, {"distances.d.within": 89.9 * DEGREE})
    np.testing.assert_allclose(epiloom.check(near).rates["entry"] / DEGREE, [20, 10, 0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"distances.d.columns": ["latitude", "longitude"]}, "longitude and then of latitude"),
        ({"distances.d.geometry": "planar"}, "unknown column 'x'"),
        ({"distances.d.coordinates": [[0, 0]]}, "a row of numbers for each of the 3 levels"),
        ({"distances.d.axis": "farms"}, "Did you mean 'farm'?"),
        ({"strata.farm.levels": ["A", "B"]}, "unknown level 'C'"),
        ({"distances.d.within": 5, "flows.entry.rate": "sum(d)"}, "and then applied with @"),
        ({"distances.d.within": 5, "flows.entry.rate": "d"}, "is a matrix"),
    ],
)
def test_a_fault_in_distances_is_refused(farms, changes, message):
    assert message in refusal(epiloom.load, farms, changes)


def test_too_many_pairs_are_refused_before_they_take_memory():
    description = {"axis": "person", "geometry": "planar", "coordinates": np.zeros((20_000, 2))}
    fields = {"compartments": ["X"], "strata": {"person": {"levels": 20_000}}}
    assert "distances.d.within: there would be 400,000,000 pairs" in refusal(
        epiloom.Model, **fields, distances={"d": description}
    )


@pytest.mark.filterwarnings("ignore:The data pin scale")
@pytest.mark.slow
def test_a_kernels_parameter_is_estimated_and_the_fit_is_saved_whole(tmp_path):
    model, distances = scattered(
        600, 1.5, observations={"cases": {"flow": "infection", "noise": "poisson"}}
    )
    model = model.set(
        {"dynamics": "ode", "step": 1, "initial.S": 1e4, "initial.I": 1, "gamma": 0, "beta": 1e-7},
        scale={"prior": "uniform", "low": 0.5, "high": 2},
    )
    expected = 1e-3 * (np.exp(-distances / 0.7) * (distances <= 1.5)).sum()
    model = model.set({"observations.cases.mean": "1000 * count", "filter.particles": 500})
    fit = epiloom.fit(model, frame(day=[1, 2], cases=round(1000 * expected)))
    assert fit.posterior["scale"].mean() == pytest.approx(0.7, abs=0.03)
    fit.save(tmp_path / "fit.nc")
    ahead = epiloom.forecast(epiloom.load_fit(tmp_path / "fit.nc"), 1, draws=500)
    assert ahead.draws["cases"].mean() == pytest.approx(1000 * expected, rel=0.03)


def test_sparse_distances_stand_in_their_own_cells():
    points = np.random.default_rng(0).uniform(0, 10, (50, 3))
    exact = np.linalg.norm(points[:, None] - points, axis=2)
    np.testing.assert_allclose(pdist(points, points[:7]), exact[:, :7])
    for sparse in [sparse_pdist(points, lambda d: d <= 4, 16), sparse_pdist(points, within=4)]:
        np.testing.assert_allclose(sparse.todense(), exact * (exact <= 4))
        assert sparse.nse == (exact <= 4).sum()


@pytest.mark.parametrize("geometry", ["planar", "lonlat"])
def test_distances_have_gemlibs_defaults_and_can_be_traced(geometry):
    points = np.random.default_rng(0).uniform(0, 80, (5, 2))
    exact = pdist(points, geometry=geometry)
    np.testing.assert_allclose(jax.jit(lambda x: pdist(x, x, geometry))(points), exact, atol=1e-9)
    np.testing.assert_allclose(sparse_pdist(points, geometry=geometry).todense(), exact)
    assert "must be a distance" in refusal(sparse_pdist, points, within=-1)
