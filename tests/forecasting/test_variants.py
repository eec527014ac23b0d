import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from support import CONJUGATE, DAILY_COUNTS, arrivals, refusal, sir

import epiloom

MIXED = arrivals(variants={"low": {"weight": 3, "daily": 8}, "high": {"parameters": {"daily": 20}}})


@pytest.fixture(scope="module")
def mixture():
    return epiloom.fit(MIXED, DAILY_COUNTS[:2])


def test_a_mixtures_forecast_has_the_weighted_law(mixture):
    ahead = epiloom.forecast(mixture, horizon=2, draws=20_000)
    counts, values = np.arange(60), ahead.draws["cases"]
    exact = 0.75 * stats.poisson.cdf(counts, 8) + 0.25 * stats.poisson.cdf(counts, 20)
    np.testing.assert_allclose((values.values[:, :1] <= counts).mean(axis=0), exact, atol=0.012)
    means = values.groupby("variant").mean(...)
    np.testing.assert_allclose(means.sel(variant=["low", "high"]), [8, 20], rtol=0.02)
    assert 0.65 < (values["variant"][:200] == "low").mean() < 0.85  # so samples are mixed too


def test_a_mixture_is_saved_whole_and_updated(mixture, tmp_path):
    mixture.save(tmp_path / "fit.nc")
    again = epiloom.load_fit(tmp_path / "fit.nc")
    assert again.weights == {"low": 0.75, "high": 0.25}
    xr.testing.assert_identical(*(epiloom.forecast(x).draws for x in (mixture, again)))
    later = epiloom.fit(MIXED, DAILY_COUNTS[:3], earlier=again)
    expected = stats.poisson.logpmf(DAILY_COUNTS["cases"][:3], 20).sum()
    assert later.fits["high"].log_likelihood == pytest.approx(expected)
    assert "other variants" in refusal(epiloom.fit, arrivals(), DAILY_COUNTS, earlier=again)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_backtests_and_scenarios_pool_the_variants(mixture):
    table = epiloom.backtest(MIXED.set({"forecast.mean": True}), DAILY_COUNTS, [2]).forecasts
    np.testing.assert_allclose(table.query("output_type == 'mean'")["value"], 11, rtol=0.03)
    found = epiloom.scenarios(mixture, {"half": {"daily": "daily / 2"}}).differences["cases"]
    assert found.mean().item() == pytest.approx(-5.5, rel=0.03)


def test_a_variant_changes_only_what_it_states():
    delay = {"mean": 4, "stages": 3}
    base = sir(observations={"cases": {"flow": "infection", "noise": "poisson", "delay": delay}})
    nested = {"observations": {"cases": {"delay": {"mean": 6}}}}
    more = {
        "latents.noise": {"process": "gamma_noise", "sigma": 0.1},
        "flows.recovery.rate": "noise",
    }
    model = base.set(variants={"a": nested, "b": {"observations.cases.delay.mean": 6}, "c": more})
    expected = base.set({"observations.cases.delay.mean": 6}).to_dict() | {"variants": {}}
    assert model.variant("a").to_dict() == model.variant("b").to_dict() == expected
    assert list(model.variant("c").latents) == ["noise"]
    prior = {"prior": "lognormal", "mean": 9, "sd": 1}
    assert CONJUGATE.set(variants={"a": {"daily": prior}}).variant("a").priors["daily"].sd == 1


def test_a_variants_file_lies_beside_the_model(tmp_path):
    pd.Series([3, 5], ["a", "b"]).to_csv(tmp_path / "other.csv", header=False)
    (tmp_path / "model.toml").write_text(
        'compartments = ["X"]\nstrata.place.levels = ["a", "b"]\n'
        'arrays.size = { axes = "place", values = [1, 2] }\nvariants.big.size = "other.csv"'
    )
    assert epiloom.load(tmp_path / "model.toml").variant("big").arrays["size"].values == (3, 5)


def test_slips_in_variants_are_refused():
    def message(**changes):
        return refusal(lambda: epiloom.check(sir(variants={"a": changes})))

    assert "Did you mean 'beta'" in message(bta=1)
    assert "There are beta, gamma" in message(parameters={"bta": 1})
    assert "above 0" in message(weight=0)
    assert "shared by all" in message(forecast={"horizon": 2})
    assert "same observations" in message(
        observations={"more": {"flow": "recovery", "noise": "poisson"}}
    )
    assert "names a folder" in refusal(sir, variants={"../a": {}})
    assert "variants.low.parameters.daily" in refusal(MIXED.set, daily=3)
