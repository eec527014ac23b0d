import numpy as np
import pandas as pd
import pytest
import scoringrules
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import frame, outside_data, refusal

import epiloom
from epiloom.hubs.columns import LEVELS

NORMAL = stats.norm.ppf(LEVELS)


def forecast(values, ids=LEVELS, kind="quantile", day=5, horizon=1, **labels):
    task = {
        "reference_date": day,
        "target": "cases",
        "horizon": horizon,
        "target_end_date": day + horizon,
    }
    return frame(**task | labels, output_type=kind, output_type_id=ids, value=values)


def scored(table, outcome):
    return epiloom.score(table, frame(day=[6], cases=[outcome])).tasks.iloc[0]


@settings(max_examples=25)
@given(st.integers(0, 2**31), st.floats(0, 150))
def test_the_wis_and_its_parts_are_those_of_the_intervals(seed, outcome):
    """Bracher and others (2021) define them by the central intervals and the median."""
    quantiles = np.sort(np.random.default_rng(seed).gamma(2, 20, 23).round())
    found, alphas = scored(forecast(quantiles), outcome), 2 * np.array(LEVELS[:11])
    for scale, suffix in ((np.asarray, ""), (np.log1p, "_log")):
        low, median, high, y = map(
            scale, (quantiles[:11], quantiles[11], quantiles[:11:-1], outcome)
        )
        parts = {
            "dispersion": (alphas / 2 * (high - low)).sum(),
            "underprediction": np.maximum(y - high, 0).sum() + max(y - median, 0) / 2,
            "overprediction": np.maximum(low - y, 0).sum() + max(median - y, 0) / 2,
        }
        for name, value in (parts | {"wis": sum(parts.values())}).items():
            assert found[name + suffix] == pytest.approx(value / 11.5, abs=1e-9)
    assert found["coverage_95"] == (quantiles[1] <= outcome <= quantiles[-2])
    assert found["coverage_50"] == (quantiles[6] <= outcome <= quantiles[16])


@pytest.mark.parametrize("outcome", [70.0, 100.0, 108.0])
def test_the_crps_is_exact_for_samples_and_near_for_quantiles(outcome):
    samples = np.random.default_rng(0).normal(100, 10, 200)
    paths, stated = (
        forecast(samples, [f"s{x}" for x in range(200)], "sample"),
        forecast(100 + 10 * NORMAL),
    )
    exact = scoringrules.crps_ensemble(outcome, samples, estimator="nrg")
    both, alone = scored(pd.concat([paths, stated]), outcome), scored(stated, outcome)
    assert both["crps"] == scored(paths, outcome)["crps"] == pytest.approx(exact)
    assert both["wis"] == alone["wis"]
    assert alone["crps"] == pytest.approx(scoringrules.crps_normal(outcome, 100, 10), rel=0.01)


def test_other_levels_and_negative_values_give_only_what_they_can():
    found = scored(forecast([-2, 1, 4], [0.25, 0.5, 0.75]), 4)
    assert found["wis"] == pytest.approx(2 * (0.25 * 6 + 0.5 * 3) / 3)
    assert found["coverage_50"] == 1
    assert found[["wis_log", "coverage_95"]].isna().all()


def test_the_flat_baseline_is_a_random_walk_that_knows_only_the_past():
    values = 1e4 + 10 * np.random.default_rng(0).normal(size=3000).cumsum()
    days, sd = np.arange(3000), np.sqrt(np.mean(np.diff(values[:2991]) ** 2))
    walks = [forecast(values[2990] + sd * h**0.5 * NORMAL, day=2990, horizon=h) for h in (1, 4)]
    values[2991:] += 3000  # which would widen and move a baseline that saw it
    truth = frame(day=days, cases=np.where(days > 2990, values[2990] + 5, values))
    found = epiloom.score(pd.concat(walks), truth)
    np.testing.assert_allclose(found.summary("horizon")["relative_wis"], 1, atol=0.04)
    from_zero = pd.concat(walks).assign(reference_date=2991, horizon=lambda x: x["horizon"] - 1)
    assert list(epiloom.score(from_zero, truth).tasks["baseline_wis"]) == list(
        found.tasks["baseline_wis"]
    )


@pytest.mark.parametrize("levels", [[0.25, 0.5, 0.75], [0.025, 0.5, 0.975]])
def test_a_baseline_is_scored_at_the_forecasts_own_levels(levels):
    truth = frame(day=range(7), cases=[50, 60, 50, 60, 50, 60, 65])  # so it steps by 10, either way
    own = forecast([50, 60, 70], levels)
    assert epiloom.score(own, truth).summary()["relative_wis"].item() == pytest.approx(1)
    fuller = pd.concat([own, forecast([0, 500], [0.01, 0.99])])
    assert epiloom.score(own, truth, fuller).summary()["relative_wis"].item() == pytest.approx(1)
    assert epiloom.score(fuller, truth, own).tasks["baseline_wis"].isna().all()


def test_choosing_targets_does_not_change_what_the_baseline_knew():
    both = pd.concat(forecast(60 + NORMAL, horizon=h) for h in (0, 1))
    truth = frame(day=range(7), cases=[50, 52, 50, 53, 51, 80, 82])
    whole, later = (epiloom.score(both, truth, since=day).tasks for day in (5, 6))
    assert whole["baseline_wis"][1] == later["baseline_wis"][0] > 20


def test_a_withdrawn_or_blank_outcome_is_not_scored():
    both = pd.concat(forecast(60 + NORMAL, horizon=h) for h in (1, 2, 3))
    truth = frame(as_of=[8, 9, 9, 9], day=[6, 6, 7, 8], cases=[900, None, -999, 61])
    assert list(epiloom.score(both, truth, blank={"cases": -999}).tasks["observed"]) == [61]


def test_a_truth_with_more_rows_than_horizons_gives_a_warning():
    weekly = pd.concat(
        forecast(60 + NORMAL, horizon=days).assign(horizon=days // 7) for days in (7, 14)
    )
    with pytest.warns(UserWarning, match="a row every 1 d"):
        epiloom.score(weekly, frame(day=range(20), cases=9))


PLACES = {"01": 10, "02": 30, "US": 40}
TRUTH = pd.concat(
    frame(day=range(8), location=k, value=x + np.arange(8) * x) for k, x in PLACES.items()
)
FORECASTS = pd.concat(
    forecast(x * (6 + NORMAL), horizon=h, location=k) for k, x in PLACES.items() for h in (1, 2, 3)
)


def test_averages_leave_out_totals_and_unknown_outcomes_and_say_so():
    found = epiloom.score(FORECASTS, TRUTH)
    assert found.summary()["tasks"].item() == 4
    assert found.summary()["wis"].item() == found.tasks.query("location != 'US'")["wis"].mean()
    assert list(found.summary("location")["location"]) == list(PLACES)
    assert "3 of the tasks" in str(found)
    assert "total of the others: location US" in str(found)


def test_a_total_is_told_by_its_sum_or_its_name_and_only_along_its_own_column():
    def totals(name, chosen="day >= 0", **options):
        tables = (x.replace({"location": {"US": name}}) for x in (FORECASTS, TRUTH.query(chosen)))
        return set(epiloom.score(*tables, **options).tasks.query("total_over != ''")["location"])

    assert totals("99") == totals("99", without={"location": "01"}) == {"99"}
    assert totals("99", "location != '01'") == totals("99", "day == 6") == set()
    assert totals("US", "location != '01'") == {"US"}
    by_age = (pd.concat(x.assign(age=age) for age in "ab") for x in (FORECASTS, TRUTH))
    assert list(epiloom.score(*by_age).summary("age")["tasks"]) == [4, 4]


def test_skill_is_a_ratio_of_means_over_shared_tasks(tmp_path):
    worse = FORECASTS.assign(value=FORECASTS["value"] / 2).query("horizon == 1")
    for name, table in (("a-good", FORECASTS), ("a-bad", worse)):
        table.to_csv(tmp_path / f"5-{name}.csv", index=False)
    found = epiloom.score(tmp_path, TRUTH, baseline=worse).summary().set_index("model_id")
    means = [epiloom.score(x, TRUTH, until=6).summary()["wis"].item() for x in (FORECASTS, worse)]
    assert found["relative_wis"].to_dict() == pytest.approx(
        {"a-bad": 1, "a-good": means[0] / means[1]}
    )


def test_the_truth_may_come_in_the_hubs_shapes():
    usual = epiloom.score(FORECASTS, TRUTH).tasks
    series = TRUTH.rename(columns={"day": "target_end_date", "value": "observation"}).assign(
        as_of=9
    )
    series = pd.concat([series, series.assign(as_of=8, observation=0)]).assign(target="cases")
    series = pd.concat([series, series.assign(target="deaths", observation=1)])
    pd.testing.assert_frame_equal(epiloom.score(FORECASTS, series).tasks, usual)
    own = TRUTH.set_axis(["when", "state", "n"], axis=1)
    found = epiloom.score(FORECASTS, own, time="when", columns={"location": "state", "value": "n"})
    pd.testing.assert_frame_equal(found.tasks, usual)


def test_what_cannot_be_scored_is_refused():
    def message(forecasts=FORECASTS, truth=TRUTH, **options):
        return refusal(epiloom.score, forecasts, truth, **options)

    assert "has 20 quantiles, unlike" in message(FORECASTS[3:])
    assert "go with rounds" in message(vintages=TRUTH)
    assert "twice" in message(pd.concat([FORECASTS, FORECASTS]))
    assert "fall as the level rises" in message(FORECASTS.assign(value=-FORECASTS["value"]))
    assert "outcome of no forecast" in message(truth=TRUTH.assign(location="x" + TRUTH["location"]))
    assert "same time as" in message(truth=pd.concat([TRUTH.assign(age=x) for x in "ab"]))
    assert "unknown column 'location'" in message(truth=TRUTH[:8].drop(columns="location"))
    assert "several targets" in message(pd.concat([FORECASTS, FORECASTS.assign(target="deaths")]))
    assert "not a hub's table" in message(TRUTH)


def test_scores_and_the_flat_baseline_agree_with_the_flusight_hubs():
    hub = outside_data("data/flusight")
    known = {"vintages": hub / "vintages.parquet", "rounds": hub / "rounds.csv"}
    found = epiloom.score(hub / "raw/2025-01-11-FluSight-ensemble.csv", hub / "truth.csv", **known)
    theirs = pd.read_parquet(hub / "scores.parquet").astype({"reference_date": "datetime64[s]"})
    both = found.tasks.merge(
        theirs, on=["reference_date", "location", "horizon"], suffixes=("", "_hub")
    )
    ensemble, baseline = (both[both["role"] == role] for role in ("ensemble", "baseline"))
    assert len(ensemble) == found.summary()["tasks"].item() == 208
    for name in ("wis", "wis_log"):
        np.testing.assert_allclose(ensemble[name], ensemble[f"{name}_hub"], rtol=1e-4, atol=1e-4)
        assert baseline[f"baseline_{name}"].mean() == pytest.approx(
            baseline[f"{name}_hub"].mean(), rel=0.05
        )


def test_a_code_that_lost_its_zero_is_matched_and_a_partial_baseline_is_no_verdict():
    ours = pd.concat(forecast(20 + NORMAL, day=day, location="06") for day in range(1, 11))
    truth = frame(day=range(1, 12), location=6, cases=20)
    scores = epiloom.score(ours, truth, forecast(50 + NORMAL, location="06"))
    assert len(scores.tasks) == 10
    assert "With only 1 scored round" in scores._repr_html_()
