import numpy as np
import pytest
import xarray as xr
from support import CONJUGATE, COUNTS, DAILY_COUNTS, arrivals, frame, refusal

import epiloom

POSTERIOR_MEAN = (10 + sum(COUNTS)) / 11


@pytest.fixture(scope="module")
def fit():
    return epiloom.fit(CONJUGATE, DAILY_COUNTS)


def test_a_scenario_that_changes_nothing_is_the_forecast_exactly(fit):
    with pytest.warns(UserWarning, match="same changes no report"):
        found = epiloom.scenarios(fit, {"none": {}, "same": {"daily": "1 * daily"}}, seed=3)
    assert not found.differences["cases"].any()
    xr.testing.assert_identical(
        found.forecasts["baseline"].draws, epiloom.forecast(fit, seed=3).draws
    )


def test_differences_rest_on_common_random_numbers_and_each_draws_own_values(fit):
    found = epiloom.scenarios(fit, {"less": {"daily": "0.9 * daily"}, "fixed": {"daily": 20}}, 3)
    less = found.differences["cases"].sel(scenario="less")
    assert less.max() <= 0
    assert less.std() < 0.2 * found.draws["cases"].sel(scenario="baseline").std()
    table = found.summary().set_index(["scenario", "measure", "time"])
    assert table["mean"]["less", "cumulative", 13] == pytest.approx(-0.3 * POSTERIOR_MEAN, rel=0.03)
    assert table["mean"]["fixed", "period", 11] == pytest.approx(20 - POSTERIOR_MEAN, abs=0.2)
    assert table["q0.025"]["less", "cumulative", 13] == np.quantile(
        less.sum("time"), 0.025, method="inverted_cdf"
    )
    assert table["chance_lower"]["less", "period", 12] == (less.sel(time=12) < 0).mean()
    assert set(found.to_hubverse()["scenario_id"]) == {"baseline", "less", "fixed"}


def test_an_intervention_or_a_covariate_may_be_new_and_cover_only_the_future(tmp_path):
    data = frame(date=["2025-01-01", "2025-01-02"], cases=[990, 1010])
    fit = epiloom.fit(arrivals(parameters={"daily": 1000}), data)
    frame(date=["2025-01-03", "2025-01-04"], share=[0.5, 0.25]).to_csv(tmp_path / "share.csv")
    (tmp_path / "scenarios.toml").write_text(
        "[closed]\ninterventions.shut = { start = 2025-01-04, factor = 0 }\n"
        'flows.arrival.rate = "daily * shut"\n'
        '[fewer]\ncovariates.share = { values = "share.csv", interpolation = "next" }\n'
        'daily = "daily * share"'
    )
    found = epiloom.scenarios(fit, tmp_path / "scenarios.toml", 2).draws["cases"].mean("draw")
    np.testing.assert_allclose(found, [[1000, 1000], [1000, 0], [500, 250]], rtol=0.01)


def test_under_R0_fewer_contacts_mean_fewer_infections():
    """Transmission per contact must stay as fitted, or scaling to R0 would undo the scenario."""
    model = epiloom.Model(
        template="SIR",
        parameters={"R0": 2, "gamma": 0.2, "meeting": 1},
        initial={"S": 1e9, "I": 1e4},
        flows={"infection": {"R0": "R0", "rate": "meeting"}},
        observations={"ill": {"occupancy": "I", "noise": "normal", "sd": 1}},
        filter={"particles": 10},
    )
    fit = epiloom.fit(model, frame(day=[1, 2], ill=1e4 * np.exp([0.2, 0.4])))
    changes = {"contacts": {"meeting": 0.75}, "R0": {"R0": 1.5}, "isolation": {"gamma": 0.3}}
    found = epiloom.scenarios(fit, changes, 1, draws=10)
    growth = np.log(found.draws["ill"].mean("draw") / 1e4) - 0.4
    np.testing.assert_allclose(growth[:, 0], [0.2, 0.1, 0.1, 0.1], atol=1e-3)
    assert set(found.summary()["measure"]) == {"period"}


def test_a_formula_of_a_parameter_disturbs_no_other():
    model = arrivals(
        parameters={"daily": 2, "daily_before": 8},
        flows={"arrival": {"to": "X", "rate": "daily + daily_before"}},
    )
    fit = epiloom.fit(model.set(variants={"a": {"daily": "3 * daily"}}), DAILY_COUNTS[:2])
    found = epiloom.scenarios(fit, {"x": {"daily": "2 * daily"}}).draws["cases"]
    np.testing.assert_allclose(found.mean(["draw", "time"]), [14, 20], rtol=0.01)


def test_what_cannot_follow_from_the_fit_is_refused(fit):
    def message(**changes):
        return refusal(epiloom.scenarios, fit, {"x": changes})

    assert message(initial={"X": 5}).startswith("scenario x, initial: cannot change")
    assert "cannot take a prior" in message(daily={"prior": "gamma", "shape": 1, "rate": 1})
    assert "fit it again" in message(observations={"cases": {"delay": {"mean": 2}}})
    assert "nothing reads it" in message(interventions={"unread": {"start": 11}})
    assert "Choose another name" in refusal(epiloom.scenarios, fit, {"baseline": {}})
