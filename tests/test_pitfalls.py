"""Faults that users of epidemic and filtering libraries have met, each with its right answer."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import (
    ARRIVALS,
    REFERENCE,
    SIR,
    arrivals,
    assert_law,
    assert_mean,
    expected_counts,
    filtered,
    frame,
    reference_model,
    refusal,
    sir,
)

import epiloom
from epiloom.api.inputs import observe
from epiloom.dynamics.prepare import prepare
from epiloom.numerics.batch import member
from epiloom.numerics.densities import negative_binomial_log_prob, poisson_log_prob

UNKNOWN_DAILY = {"daily": {"prior": "lognormal", "mean": 14, "sd": 4}}
DEATHS = {"deaths": {"flow": "arrival", "mean": "0.1 * count", "noise": "poisson"}}


def poisson_log_likelihood(counts, means):
    return pytest.approx(stats.poisson.logpmf(counts, means).sum())


def test_01_a_count_covers_its_own_period_not_the_burn_in_or_the_gap():
    result = filtered(arrivals(start=-28), frame(day=[7, 14, 28], cases=[66, 71, 80]))
    np.testing.assert_allclose(expected_counts(result), 70)
    assert result.log_likelihood == poisson_log_likelihood([66, 71, 80], 70)


def test_02_a_blank_is_an_absent_row_and_a_zero_is_scored():
    blank = frame(day=[1, 2, 3, 4], cases=[12, None, 15, 9])
    zero = filtered(arrivals(), blank.fillna(0)).log_likelihood
    assert filtered(arrivals(), blank).log_likelihood == poisson_log_likelihood([12, 15, 9], 10)
    assert zero == poisson_log_likelihood([12, 0, 15, 9], 10)
    random = sir(dynamics="discrete")
    with_row, without = (filtered(random, data, 2000) for data in (blank, blank.dropna()))
    assert with_row.log_likelihood == pytest.approx(without.log_likelihood, abs=0.5)


def test_03_weekly_totals_give_a_daily_flow_and_weekly_forecasts():
    fit = epiloom.fit(arrivals(parameters=UNKNOWN_DAILY), frame(day=range(7, 57, 7), cases=70))
    assert float(fit.posterior["daily"].mean()) == pytest.approx(10, abs=0.15)
    ahead = epiloom.forecast(fit, horizon=3).draws
    np.testing.assert_array_equal(ahead["time"], [63, 70, 77])
    np.testing.assert_allclose(ahead["cases"].mean("draw"), 70, atol=1.5)


def test_04_partly_missing_rows_use_the_values_present():
    model = arrivals(observations=ARRIVALS["observations"] | DEATHS)
    data = frame(day=[1, 2, 3, 4], cases=[9, 12, 10, 7], deaths=[1, None, 3, None])
    result = filtered(model, data)
    assert result.log_likelihood == poisson_log_likelihood([9, 12, 10, 7, 1, 3], [10] * 4 + [1] * 2)
    assert result.states.notnull().all().to_dataarray().all()

    prepared = prepare(model, observe(model, data).timeline)
    step, space = member(prepared.schedule.steps, 1), prepared.space

    def total(tally):
        state = {"X": 0.0, "cases.count": tally, "deaths.count": tally}
        terms = space.log_density({"cases": 12.0, "deaths": np.nan}, state, prepared.numbers, step)
        return sum(terms.values())

    assert jax.grad(total)(10.0) == pytest.approx(12 / 10 - 1)


def test_04_a_wholly_blank_stream_is_no_stream():
    both = SIR["observations"] | {"deaths": {"flow": "recovery", "noise": "poisson"}}
    data = frame(day=[1, 2, 3], cases=[4, 6, 5], deaths=np.nan)
    one, two = (sir(dynamics="discrete", observations=seen) for seen in (SIR["observations"], both))
    assert filtered(two, data, 2000).log_likelihood == filtered(one, data, 2000).log_likelihood


def test_05_irregular_dates_meet_their_own_windows_or_are_refused():
    dates = ["2024-01-04", "2024-01-08", "2024-01-11", "2024-01-15"]
    data = frame(date=dates, cases=[30, 40, 30, 40])
    assert "2024-01-08" in refusal(filtered, arrivals(), data)
    model = arrivals(start="2024-01-01").set({"observations.cases.period": "since_previous"})
    result = filtered(model, data)
    np.testing.assert_allclose(expected_counts(result), [30, 40, 30, 40])
    np.testing.assert_array_equal(result.ess["time"], pd.to_datetime(dates))


def test_05_weeks_dated_on_wednesdays_stay_so_through_a_year_of_53_weeks():
    dates = pd.date_range("2020-12-16", periods=7, freq="W-WED")
    fit = epiloom.fit(arrivals(parameters=UNKNOWN_DAILY), frame(date=dates[:5], cases=70))
    np.testing.assert_array_equal(fit.states["time"], dates[:5])
    np.testing.assert_array_equal(epiloom.forecast(fit, horizon=2).draws["time"], dates[5:])


def test_06_unknown_names_are_refused_with_their_place_and_the_choices():
    compartments = ["Susceptible", "Infected"]
    assert refusal(epiloom.Model, compartments=compartments, initial={"Infectd": 1}) == (
        "initial: unknown compartment 'Infectd'. Did you mean 'Infected'? "
        "Choices: Susceptible, Infected."
    )
    undeclared = refusal(sir, parameters={"gamma": 0.2, "beta0": 1})
    assert undeclared.startswith("flows.infection.rate: unknown name 'beta'. Did you mean 'beta0'?")
    assert refusal(sir, flow={}).startswith("flow: unknown key 'flow'. Did you mean 'flows'?")


def test_07_stratification_keeps_every_transition():
    ages, regions = np.array([0.3, 0.7]), np.array([0.9, 0.1])
    seeds = [[10, 0], [0, 0]]
    model = sir(
        strata={
            "age": {"levels": ["young", "old"], "contacts": [ages, ages]},
            "region": {"levels": ["north", "south"], "contacts": [regions, regions]},
        },
        initial={"S": 1000 * np.outer(ages, regions) - seeds, "I": seeds},
    )
    run, plain = (epiloom.simulate(one, days=60) for one in (model, sir()))
    assert sum(run[name].isel(draw=0, time=0).size for name in "SIR") == 12
    assert (run["recovery"].sum("time") > 10).all()
    assert run["R"].sel(age="old", region="south", time=60) > 10
    for name in "SIR":
        np.testing.assert_allclose(run[name].sum(["age", "region"]), plain[name], rtol=1e-6)


def test_08_a_contact_matrixs_rows_are_those_who_are_infected():
    force = epiloom.check(reference_model("two_ages")).rates["infection"]
    assert force.to_series().to_dict() == pytest.approx({"child": 0.008, "adult": 0.005})


def test_09_competing_exits_are_one_multinomial_draw():
    model = epiloom.Model(
        compartments=["A", "B", "C"],
        dynamics="discrete",
        initial={"A": 100},
        flows={"b": {"from": "A", "to": "B", "rate": 2}, "c": {"from": "A", "to": "C", "rate": 3}},
    )
    end = epiloom.simulate(model, days=1, draws=50_000).sel(time=1)
    leaving = -np.expm1(-5)
    assert (end["A"] + end["B"] + end["C"] == 100).all()
    assert_law(end["A"], stats.binom(100, 1 - leaving))
    assert_law(end["B"], stats.binom(100, 0.4 * leaving))
    assert_law(end["C"], stats.binom(100, 0.6 * leaving))
    assert_mean(np.transpose([end["b"], end["c"]]), [39.73, 59.6])
    law = stats.multinomial(100, [0.4 * leaving, 0.6 * leaving, 1 - leaving])
    score = epiloom.as_distribution(model, days=1).log_prob([[[41, 58]]])
    assert float(score) == pytest.approx(law.logpmf([41, 58, 1]))


def test_10_count_densities_hold_at_the_extremes():
    assert negative_binomial_log_prob(0, 0, 5) == poisson_log_prob(0, 0) == 0
    assert negative_binomial_log_prob(3, 0, 5) == poisson_log_prob(3, 0) == -np.inf
    assert jax.grad(negative_binomial_log_prob, (1, 2))(0.0, 0.0, 5.0) == (-1, 0)
    assert jax.grad(poisson_log_prob, 1)(0.0, 0.0) == -1
    counts = np.array([9e6, 1e7, 1.2e7])
    expected = stats.nbinom.logpmf(counts, 500, 500 / (500 + 1e7))
    np.testing.assert_allclose(negative_binomial_log_prob(counts, 1e7, 500), expected, atol=1e-6)
    nobody_infected = sir(dynamics="discrete", initial={"S": 0})
    assert filtered(nobody_infected, frame(day=[1, 2], cases=0), 2000).log_likelihood == 0


def test_11_a_seed_gives_the_same_output_in_another_process():
    path = REFERENCE / "metapop.toml"
    code = f"epiloom.simulate(epiloom.load({str(path)!r}), 30, 4, seed=5)['I'].values.tolist()"
    command = [sys.executable, "-c", f"import epiloom; print({code})"]
    assert subprocess.check_output(command, text=True).strip() == str(eval(code))


def test_11_replicates_start_afresh_and_are_alike_and_independent():
    model = sir(dynamics="discrete")
    runs = [epiloom.simulate(model, 10, 100, seed=seed)["S"].values for seed in range(150)]
    first, hundredth = np.array(runs)[:, 0], np.array(runs)[:, 99]
    assert (hundredth[:, 0] == 990).all()
    assert stats.mannwhitneyu(first[:, -1], hundredth[:, -1]).pvalue > 1e-3
    assert stats.pearsonr(first[:, -1], hundredth[:, -1]).pvalue > 1e-3


def test_11_a_scenario_that_changes_nothing_is_the_baseline():
    model = sir(dynamics="discrete")
    baseline = epiloom.simulate(model, 10, 100, seed=3)
    np.random.seed(1)
    assert epiloom.simulate(model.set(beta=0.4), 10, 100, seed=3).identical(baseline)
    assert not epiloom.simulate(model, 10, 100, seed=4).equals(baseline)


def test_12_a_collapse_gives_minus_infinity_with_its_date_and_stream():
    data = frame(date=pd.date_range("2025-03-01", periods=5), cases=[0, 0, 5, 2, 0])
    with pytest.warns(UserWarning, match="collapsed at 2025-03-03.*cases"):
        result = filtered(sir(dynamics="discrete", initial={"S": 1000}), data, 2000)
    assert result.log_likelihood == -np.inf
    assert (result.collapse.time, result.collapse.streams) == (data["date"][2], ("cases",))
    np.testing.assert_array_equal(result.conditional_log_likelihood, [0, 0, -np.inf])
    np.testing.assert_allclose(result.states["S"].sel(statistic="mean"), [1000, 1000])


def test_12_a_single_nan_weight_is_reported():
    space = epiloom.StateSpace(
        initial=lambda key, _: epiloom.draws.normal(key),
        advance=lambda key, x, _, step: x,
        log_density=lambda y, x, _, step: jax.numpy.where((step == 2) & (x > 3), np.nan, 0.0),
    )
    message = refusal(filtered, space, np.zeros(5), 1000, resample_below=0)
    assert message.startswith("on the way to step 2: the state or its weight is NaN")


def test_14_the_linear_case_converges_to_its_exact_answer():
    space = epiloom.StateSpace(
        initial=lambda key, _: epiloom.draws.normal(key),
        advance=lambda key, x, _, step: x + epiloom.draws.normal(key),
        log_density=lambda y, x, _, step: jax.scipy.stats.norm.logpdf(y, x),
    )
    result = filtered(space, [1.0], 400_000)
    mean, sd = result.summarise(()).states["state"].values[0]
    assert (mean, sd**2, result.log_likelihood) == pytest.approx((2 / 3, 2 / 3, -1.63491), abs=6e-3)


def test_15_a_parameter_never_leaves_its_support():
    # A negative rate that reached the model would be refused.
    prior = {"prior": "gamma", "shape": 0.3, "rate": 1, "value": 0.01}
    wide = epiloom.LiuWest(discount=0.4, jitter_floor=1, move_after="observation")
    data = frame(day=range(1, 31), cases=0)
    with pytest.warns(UserWarning, match="The data pin"):
        fit = epiloom.fit(arrivals(parameters={"daily": prior}), data, wide)
    assert fit.posterior["daily"].min() > 0


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        ({"prior": "gamma", "shape": 0.5, "rate": 10}, stats.gamma(0.5, scale=0.1)),
        ({"prior": "beta", "alpha": 2, "beta": 5}, stats.beta(2, 5)),
        ({"prior": "uniform", "low": 1, "high": 4}, stats.uniform(1, 3)),
    ],
)
def test_15_with_every_observation_blank_the_draws_follow_the_prior(prior, law):
    fit = epiloom.fit(arrivals(parameters={"daily": prior}), frame(day=range(1, 31), cases=np.nan))
    assert stats.kstest(fit.posterior["daily"].values.ravel(), law.cdf).pvalue > 1e-3


def test_16_a_series_near_zero_gives_a_file_that_a_hub_takes(tmp_path):
    model = arrivals(parameters={"daily": {"prior": "exponential", "mean": 0.1}})
    data = frame(date=pd.date_range("2024-11-02", periods=4, freq="7D"), cases=[0, 1, 0, 0])
    fit = epiloom.fit(model.set({"forecast.mean": True}), data)
    table = pd.read_csv(
        epiloom.forecast(fit, horizon=1).submit(tmp_path), dtype=str, keep_default_na=False
    )
    middle = [f"0.{hundredths:02}".rstrip("0") for hundredths in range(5, 100, 5)]
    assert list(table["output_type_id"]) == ["0.01", "0.025", *middle, "0.975", "0.99", ""]
    assert list(table["output_type"]) == ["quantile"] * 23 + ["mean"]
    values = table["value"][:23].astype(int)
    assert values.is_monotonic_increasing
    assert values[0] == 0 < values[22]
