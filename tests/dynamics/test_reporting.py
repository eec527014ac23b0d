"""Several signals, delays of any law, weekdays and late reports."""

import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from support import (
    SIR,
    arrivals,
    assert_law,
    assert_mean,
    expected_counts,
    filtered,
    frame,
    outside_data,
    refusal,
    sir,
)

import epiloom

WEEK = np.array([0.4, 1.3, 1.2, 1.1, 1.1, 1.0, 0.9])


def reported(fields=None, **keys):
    seen = {"cases": {"flow": "arrival", "noise": "poisson", **keys}}
    return arrivals(observations=seen, **fields or {})


def test_signals_give_weighted_sums_and_shares():
    by_age = {"flow": "arrival", "per": "age"}
    model = arrivals(
        strata={"age": {"levels": 2}},
        parameters={"daily": [10, 30], "weight": [0.5, 0.1]},
        observations={
            "weighted": {"signals": {"new": by_age}, "mean": "sum(weight * new)", "noise": "exact"},
            "share": by_age
            | {
                "signals": {"everyone": {"occupancy": "X"}},
                "mean": "count / max(everyone, 1)",
                "noise": "exact",
                "period": 2,
            },
        },
    )
    run = epiloom.simulate(model, 4).isel(draw=0)
    np.testing.assert_allclose(run["weighted"][1:], 8)
    np.testing.assert_allclose(run["share"][[2, 4]], [[1 / 4, 3 / 4], [1 / 8, 3 / 8]])
    assert "Only the noise" in refusal(model.set, {"observations.share.mean": "new"})


def by_day(law, days):
    """The chance that an event, at any time of its day, is reported so many days on."""
    return np.array(
        [
            integrate.quad(lambda u, k=k: law.cdf(k + 1 - u) - law.cdf(k - u), 0, 1)[0]
            for k in range(days)
        ]
    )


DELAYS = [
    ({"distribution": "gamma", "mean": 3, "sd": 4}, stats.gamma(9 / 16, scale=16 / 3)),
    (
        {"distribution": "lognormal", "mean": 4, "sd": 2},
        stats.lognorm(np.log(1.25) ** 0.5, scale=4 / 1.25**0.5),
    ),
    ({"probabilities": stats.weibull_min(1.5, scale=5)}, stats.weibull_min(1.5, scale=5)),
]
PULSE = {"parameters": {"daily": "1000 * (t < 1)"}}


@pytest.mark.parametrize(("delay", "law"), DELAYS, ids=["gamma", "lognormal", "scipy"])
def test_one_days_events_are_reported_as_the_delay_says(delay, law):
    cases = epiloom.simulate(reported(PULSE, delay=delay, noise="exact"), 80)["cases"].values[0, 1:]
    np.testing.assert_allclose(cases[:15], 1000 * by_day(law, 15), atol=0.01)
    assert cases.sum() == pytest.approx(1000)


@pytest.mark.parametrize("dynamics", ["discrete", "continuous", "sde"])
def test_delayed_events_are_random_counts_and_none_is_lost(dynamics):
    delay = {"probabilities": [0.1, 0, 0.6, 0.3]}
    model = reported(PULSE | {"dynamics": dynamics}, delay=delay, noise="exact")
    runs = epiloom.simulate(model.set(daily="100 * (t < 1)"), 5, 10_000).isel(time=slice(1, None))
    means = np.array([10, 0, 60, 30, 0])
    assert_mean(runs["cases"], means)
    assert_mean((runs["cases"] - means) ** 2, means)
    np.testing.assert_allclose(runs["cases"].sum("time"), runs["X"][:, -1])
    if dynamics != "sde":
        assert_law(runs["cases"][:, 2], stats.poisson(60))


def test_a_start_on_the_growing_mode_fills_the_delay():
    seen = {"cases": {"flow": "infection", "noise": "poisson", "delay": DELAYS[1][0]}}
    model = sir(initial={"S": 1e12}, observations=seen, initialise={"method": "growing"})
    counts = np.round(1e4 * np.exp(0.2 * np.arange(1, 9)))
    result = epiloom.filter(model, frame(day=np.arange(1, 9), cases=counts), "ukf")
    np.testing.assert_allclose(expected_counts(result), counts, rtol=5e-3)


def test_a_start_at_equilibrium_fills_the_delay():
    flows = SIR["flows"] | {"waning": {"from": "R", "to": "S", "rate": 0.1}}
    seen = {"cases": {"flow": "infection", "noise": "exact", "delay": DELAYS[1][0]}}
    model = sir(flows=flows, observations=seen, initialise={"method": "equilibrium"})
    np.testing.assert_allclose(epiloom.simulate(model, 5)["cases"][0, 1:], 100 / 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("delay", "words"),
    [
        ({"probabilities": [0.5, 0.3]}, "add up to 0.8"),
        ({"mean": 3, "sd": 1}, "sd: does not go with an Erlang delay"),
        ({"distribution": "gamma", "mean": 30, "sd": 5, "longest": 20}, "unreported after 20 days"),
    ],
)
def test_a_faulty_delay_is_refused(delay, words):
    assert words in refusal(reported, delay=delay)


@pytest.mark.slow
def test_a_delay_has_room_for_its_prior_and_is_never_cut_short_unseen():
    delay = {"distribution": "gamma", "mean": "wait", "sd": 1}
    prior = {"prior": "uniform", "low": 1, "high": 30, "value": 3}
    model = reported({"parameters": PULSE["parameters"] | {"wait": prior}, "step": 1}, delay=delay)
    chances = by_day(stats.gamma(625, scale=1 / 25), 40)
    data = frame(day=np.arange(1, 41), cases=np.round(1000 * chances))
    expected = stats.poisson(1000 * chances)
    found = epiloom.log_likelihood(model, data, "ukf")({"wait": 25})
    assert found == pytest.approx(expected.logpmf(data["cases"]).sum(), abs=0.01)
    short = model.set({"observations.cases.delay.longest": 14})
    assert np.isnan(epiloom.log_likelihood(short, data, "ukf")({"wait": 25}))
    few = epiloom.ParticleFilter(particles=500)
    assert "at the fitted values it leaves" in refusal(epiloom.fit, short, data[:12], filter=few)


def test_a_delay_in_days_refuses_rows_between_them():
    model = reported(delay={"probabilities": [1]})
    assert "part-way through one" in refusal(epiloom.simulate, model, 2, every=0.5)


def test_weekdays_scale_the_count_of_their_own_date_in_the_fit_and_the_forecast():
    dates = pd.date_range("2024-12-26", periods=9)  # from a Thursday
    fit = epiloom.fit(
        reported(weekday=5 * WEEK),
        frame(date=dates, cases=9),
        filter=epiloom.ParticleFilter(particles=9),
    )
    np.testing.assert_allclose(expected_counts(fit), 10 * WEEK[dates.day_of_week])
    assert_mean(epiloom.forecast(fit, 3).draws["cases"], 10 * WEEK[[5, 6, 0]])
    weekly = frame(date=dates[::7], cases=70)
    assert "needs daily counts" in refusal(filtered, reported(weekday=WEEK), weekly)


def test_weekdays_are_found_in_growing_data_with_gaps():
    dates = pd.date_range("2021-03-02", periods=40)
    cases = np.round(1e4 * np.exp(0.12 * np.arange(40)) * WEEK[dates.day_of_week])
    model = reported({"parameters": {"daily": "1e4 * exp(0.12 * t)"}}, weekday="from_data")
    found = epiloom.filter(
        model, frame(date=dates, cases=cases).drop(17), epiloom.ParticleFilter(particles=9)
    )
    np.testing.assert_allclose(found.observed.model.observations["cases"].weekday, WEEK, rtol=0.01)
    assert "needs 4 weeks" in refusal(filtered, model, frame(date=dates, cases=cases)[:20])
    assert "Give data" in refusal(epiloom.simulate, model.set(start=datetime.date(2021, 1, 1)))


def test_weekdays_by_level_may_be_silent_on_most_days_and_ignore_a_dump():
    dates = pd.date_range("2021-03-04", periods=60)
    weeks = {"a": WEEK, "b": np.array([3, 0, 2, 0, 2, 0, 0]), "c": np.array([0, 0, 7, 0, 0, 0, 0])}
    data = pd.concat(
        frame(date=dates, place=place, cases=np.round(1e4 * week[dates.day_of_week]))
        for place, week in weeks.items()
    )
    data.iloc[30, 2] = 500_000
    fields = {"strata": {"place": {"levels": [*weeks]}}, "parameters": {"daily": 1e4}}
    model = reported(fields, per="place", weekday="from_data")
    found = expected_counts(filtered(model, data))[4:11].T / 1e4
    np.testing.assert_allclose(found, [*weeks.values()], atol=0.01)
    assert "from Monday: 0.000" in str(epiloom.check(model, data))


def test_learned_weekdays_are_parameters_that_a_fit_finds():
    dates = pd.date_range("2021-03-01", periods=56)
    data = frame(date=dates, cases=np.random.default_rng(0).poisson(10 * WEEK[dates.day_of_week]))
    table = epiloom.fit(reported(weekday="learned"), data).parameters.set_index("name")["mean"]
    assert table["cases_monday"] / table.mean() == pytest.approx(0.5, abs=0.12)


def test_the_newest_rows_are_incomplete_but_the_forecast_is_not():
    data = frame(day=[7, 14, 21, 28, 35], cases=[70, 70, 60, 40, np.nan])
    fit = epiloom.fit(
        reported(reported=[0.5, 0.9]), data, filter=epiloom.ParticleFilter(particles=9)
    )
    np.testing.assert_allclose(expected_counts(fit), [70, 70, 63, 35, 70])
    assert_mean(epiloom.forecast(fit, 2).draws["cases"], 70)


def test_each_levels_own_newest_row_is_the_incomplete_one():
    model = reported({"strata": {"place": {"levels": ["a", "b"]}}}, per="place", reported=[0.5])
    data = frame(day=[1, 2, 3, 1, 2], place=[*"aaabb"], cases=5)
    np.testing.assert_allclose(expected_counts(filtered(model, data)).T, [[10, 10, 5], [10, 5, 10]])
    assert "0.6 for 60%" in refusal(reported, reported=[60, 90])


def releases(shares, last):
    return pd.concat(
        frame(
            as_of=f"release {end}",
            day=day,
            place=["a", "b"],
            cases=10_000 * np.array(shares(end - day)),
        )
        for end in range(1, last + 1)
        for day in range(1, end + 1)
    )


def test_vintages_give_each_levels_shares_and_later_releases_play_no_part(tmp_path):
    known = releases(lambda age: {0: [0.5, 0.8], 1: [0.75, 1]}.get(age, [1, 1]), 30)
    later = releases(lambda age: [2, 2], 33).query("as_of == 'release 33'")
    pd.concat([known, later]).round().to_csv(tmp_path / "vintages.csv")
    vintages = {"vintages": tmp_path / "vintages.csv", "rows": 2}
    fields = {"strata": {"place": {"levels": ["a", "b"]}}, "parameters": {"daily": 10_000}}
    model = reported(fields, per="place", reported=vintages)
    found = expected_counts(filtered(model, known.query("as_of == 'release 30'").round()))
    np.testing.assert_allclose(found[-3:] / 10_000, [[1, 1], [0.75, 1], [0.5, 0.8]], atol=0.005)
    in_one_file = model.set({"data.where": {"as_of": "release 30"}})
    np.testing.assert_array_equal(expected_counts(filtered(in_one_file, known.round())), found)
    settled = known.query("as_of == 'release 30' and day <= 20").round()
    assert "revised already" in refusal(filtered, model, settled)
    assert "Give more releases" in refusal(
        filtered, model, known.query("as_of == 'release 2'").round()
    )


def test_vintages_count_ages_from_each_levels_own_newest_value(tmp_path):
    behind = {0: [0.5, np.nan], 1: [0.8, 0.5], 2: [1, 0.8]}
    table = releases(lambda age: behind.get(age, [1, 1]), 20).round()
    table.to_csv(tmp_path / "vintages.csv")
    fields = {"strata": {"place": {"levels": ["a", "b"]}}, "parameters": {"daily": 10_000}}
    model = reported(fields, per="place", reported={"vintages": tmp_path / "vintages.csv"})
    data = table.query("as_of == 'release 20'")
    found = expected_counts(filtered(model, data))[-4:].T / 10_000
    np.testing.assert_allclose(found, [[1, 1, 0.8, 0.5], [1, 0.8, 0.5, 1]])
    too_few = model.set({"observations.cases.reported.rows": 1})
    assert "reported.rows: is 1, but" in refusal(filtered, too_few, data)


def test_flusights_newest_week_was_a_little_incomplete():
    path = outside_data("data/flusight/vintages.parquet")
    table = pd.read_parquet(path).query("location == '06'").astype({"as_of": str, "date": str})
    newest = table.loc[table.groupby("as_of")["date"].transform("max") == table["date"]]
    final = table.query("as_of == '2025-07-09'")
    pairs = newest.merge(final, on="date").query("date <= '2025-06-07'")
    data = {"data": {"where": {"location": "06"}}}
    checked = reported(data, column="value", reported={"vintages": path})
    share = filtered(checked, final).observed.model.observations["cases"].reported[0]
    assert share == pytest.approx((pairs["value_x"] / pairs["value_y"]).mean(), abs=0.02)
