"""Every engine against posteriors that are known exactly."""

import re

import numpy as np
import pytest
from scipy import optimize, stats
from support import CONJUGATE, COUNTS, DAILY_COUNTS, arrivals, assert_mean, frame, refusal

import epiloom

EXACT = stats.gamma(10 + sum(COUNTS), scale=1 / 11)
EVIDENCE = stats.poisson.logpmf(COUNTS, 12).sum() + stats.gamma(10).logpdf(12) - EXACT.logpdf(12)
BAYESIAN = ["auto", "nuts", "map", "eki", "abc", "liu-west"]


@pytest.mark.parametrize("method", [*BAYESIAN, "pmmh"])
def test_a_conjugate_posterior_and_its_forecast_are_recovered(method):
    fit = epiloom.fit(CONJUGATE, DAILY_COUNTS, method)
    row = fit.parameters.set_index("name").loc["daily"]
    assert row["mean"] == pytest.approx(
        EXACT.mean(), abs=(0.25 if method == "abc" else 0.12) * EXACT.std()
    )
    assert row["sd"] == pytest.approx(EXACT.std(), rel=0.08)
    np.testing.assert_allclose(row[["q0.025", "q0.975"]], EXACT.interval(0.95), rtol=0.02)
    assert fit.log_evidence in (None, pytest.approx(EVIDENCE, abs=0.05))
    assert (fit.log_evidence is not None) == (fit.method in ("pmmh", "liu-west"))
    assert fit.verdict.trusted
    assert fit.verdict.exact == (fit.method in ("pmmh", "nuts"))
    total = epiloom.forecast(fit, horizon=30).draws["cases"].sum("time")
    assert total.var() == pytest.approx(30 * EXACT.mean() + 900 * EXACT.var(), rel=0.15)


@pytest.mark.parametrize("method", BAYESIAN)
def test_with_every_observation_blank_the_prior_comes_back(method):
    fit = epiloom.fit(CONJUGATE, DAILY_COUNTS.assign(cases=np.nan), method)
    assert stats.kstest(fit.posterior["daily"].values.ravel(), stats.gamma(10).cdf).statistic < 0.06
    assert fit.verdict.trusted
    assert "The data did not move daily" in str(fit.verdict)


def test_paths_reports_and_pointwise_terms_belong_to_their_own_draws():
    fit = epiloom.fit(CONJUGATE, DAILY_COUNTS)
    daily = fit.posterior["daily"]
    np.testing.assert_allclose(fit.paths["X"], daily * fit.paths["time"])
    terms = stats.poisson.logpmf(COUNTS, daily.values[..., None])
    np.testing.assert_allclose(fit.pointwise_log_likelihood["cases"], terms)
    errors = (fit.posterior_predictive["cases"] - daily) / np.sqrt(daily)
    assert_mean(np.square(errors.values.ravel()), 1)
    prior = fit.prior["daily"].values.ravel()
    assert stats.kstest(prior, stats.gamma(10).cdf).pvalue > 1e-3


@pytest.mark.parametrize("method", ["mle", "if2"])
def test_maximum_likelihood_ignores_the_prior(method):
    fit, mean = epiloom.fit(CONJUGATE, DAILY_COUNTS, method), np.mean(COUNTS)
    assert fit.parameters["mean"][0] == pytest.approx(mean, rel=1e-4 if method == "mle" else 0.01)
    assert fit.parameters["sd"][0] == pytest.approx(np.sqrt(mean / 10), rel=0.08)
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(COUNTS, mean).sum(), abs=0.01)


LOGNORMAL = {"prior": "lognormal", "mean": 3, "sd": 1.5}
PRODUCT = arrivals(parameters={"a": LOGNORMAL, "b": LOGNORMAL, "daily": "a * b"})


def test_a_profile_interval_lets_the_other_parameters_follow():
    model = PRODUCT.set({"flows.arrival.rate": "where(t < 5, a, daily)"})
    table = epiloom.fit(model, DAILY_COUNTS, "mle").parameters.set_index("name")
    first, last = sum(COUNTS[:5]), sum(COUNTS[5:])

    def excess(ratio):  # given their total, the later counts are binomial
        best, own = stats.binom.logpmf(
            last, first + last, [last / (first + last), ratio / (1 + ratio)]
        )
        return best - own - stats.chi2(1).ppf(0.95) / 2

    ends = [optimize.brentq(excess, last / first, end) for end in (0.1, 10)]
    np.testing.assert_allclose(table.loc["b", ["profile_low", "profile_high"]], ends, rtol=1e-3)


def test_what_the_data_cannot_identify_is_named_and_has_no_interval():
    with pytest.warns(UserWarning, match="a whole line of values of a, b"):
        table = epiloom.fit(PRODUCT, DAILY_COUNTS, "mle").parameters
    assert (list(table["profile_low"]), list(table["profile_high"])) == ([0, 0], [np.inf] * 2)


@pytest.mark.parametrize("method", ["auto", "eki", "liu-west"])
def test_a_ridge_keeps_the_priors_width_along_it(method):
    draws = epiloom.fit(PRODUCT, DAILY_COUNTS, method).posterior
    assert np.log(draws["a"] / draws["b"]).std() == pytest.approx(np.sqrt(2 * np.log(1.25)), 0.08)
    assert (draws["a"] * draws["b"]).std() == pytest.approx(np.sqrt(sum(COUNTS)) / 10, rel=0.08)


def test_a_thin_curved_ridge_is_followed_to_its_ends():
    """The data fix b + a² to a thousandth, so a's marginal is the prior along that curve."""
    normal = {"prior": "normal", "mean": 0, "sd": 1}
    model = arrivals(parameters={"a": normal, "b": normal, "daily": 1}).set(
        {
            "observations.cases": {
                "flow": "arrival",
                "mean": "98 + count + b + a * a",
                "noise": "normal",
                "sd": 1e-3,
            }
        }
    )
    a = epiloom.fit(model, frame(day=[1, 2], cases=101)).posterior["a"].values.ravel()
    grid = np.linspace(-3, 3, 2001)
    reached = np.cumsum(stats.norm.pdf(grid) * stats.norm.pdf(2 - grid**2))
    assert stats.kstest(a, lambda x: np.interp(x, grid, reached / reached[-1])).statistic < 0.05


def test_two_modes_are_weighed_by_default_and_doubted_by_an_optimiser():
    model = arrivals(parameters={"a": {"prior": "normal", "mean": 0.5, "sd": 2}, "daily": "a * a"})
    odds = np.exp(2 * 0.5 * np.sqrt(np.mean(COUNTS)) / 4)
    positive = (epiloom.fit(model, DAILY_COUNTS).posterior["a"] > 0).mean()
    assert positive == pytest.approx(odds / (1 + odds), abs=0.04)
    with pytest.warns(UserWarning, match="Another start ended far away"):
        epiloom.fit(model, DAILY_COUNTS, "map")


def test_the_seed_fixes_a_fit_and_other_counts_compile_nothing(compilations):
    first = epiloom.fit(CONJUGATE, DAILY_COUNTS, seed=1).posterior
    compilations.clear()
    assert first.equals(epiloom.fit(CONJUGATE, DAILY_COUNTS, seed=1).posterior)
    assert not first.equals(epiloom.fit(CONJUGATE, DAILY_COUNTS, seed=2).posterior)
    epiloom.fit(CONJUGATE.set({"daily.rate": 0.9}), DAILY_COUNTS.assign(cases=COUNTS[::-1]))
    assert not compilations


@pytest.mark.parametrize("method", [*BAYESIAN, "if2"])
def test_a_formulas_fault_is_raised_and_never_fitted_around(method):
    model = arrivals(parameters={"daily": {"prior": "normal", "mean": 10, "sd": 6}})
    assert "flows.arrival.rate: is -" in refusal(epiloom.fit, model, DAILY_COUNTS, method)


@pytest.mark.parametrize("method", ["auto", "map", "eki", "if2", "liu-west"])
def test_data_that_nothing_explains_are_refused_with_the_day_and_stream(method):
    model = CONJUGATE.set({"observations.cases.mean": "count * (t != 4)"})
    message = refusal(epiloom.fit, model, DAILY_COUNTS, method)
    assert re.search(r"collapsed at day 4: no \w+ can give the observed cases", message)


RANDOM = CONJUGATE.set(dynamics="discrete")
POOLED = CONJUGATE.set(parameters={"mu": LOGNORMAL, "daily": LOGNORMAL | {"mean": "mu"}})


@pytest.mark.parametrize(
    ("model", "method", "filter", "message"),
    [
        (CONJUGATE, "liuwest", None, "Did you mean 'liu-west'?"),
        (CONJUGATE, epiloom.ParticleFilter(), None, "Pass a name or settings"),
        (RANDOM, "nuts", "particle", "Choose the filter ukf or enkf, or the method pmmh"),
        (RANDOM, "if2", "ukf", "if2 needs the particle filter"),
        (RANDOM.set({"observations.cases.outliers": 0.01}), "map", None, "auto, pmmh and if2 use"),
        (
            CONJUGATE.set({"flows.arrival.rate": "floor(daily)"}),
            "nuts",
            None,
            "only in steps with daily",
        ),
        (POOLED, "mle", None, "a prior names other parameters, as in daily"),
        (arrivals(), "pmmh", None, "no parameter has a prior"),
        (CONJUGATE, epiloom.LiuWest(memory={"dayly": 5}), None, "Did you mean 'daily'?"),
    ],
)
def test_an_engine_that_does_not_suit_is_refused_with_the_way_out(model, method, filter, message):
    assert message in refusal(epiloom.fit, model, DAILY_COUNTS, method, filter=filter)


@pytest.mark.parametrize(
    ("counts", "method", "doubt"),
    [
        ([2, 25] * 5, None, "lie outside the fit's own 99% intervals"),
        (90, None, "beyond all but a thousandth of the prior"),
        (COUNTS, epiloom.PMMH(iterations=20), "The chains disagree|as few as"),
    ],
)
def test_the_verdict_doubts_a_poor_model_prior_or_run(counts, method, doubt):
    with pytest.warns(UserWarning, match=doubt):
        fit = epiloom.fit(CONJUGATE, DAILY_COUNTS.assign(cases=counts), method)
    assert str(fit.verdict).startswith("Do not trust")


def test_prior_predictive_runs_need_no_data():
    runs = epiloom.simulate(CONJUGATE, days=2, draws=5000, prior=True)
    assert stats.kstest(runs["daily"], stats.gamma(10).cdf).pvalue > 1e-3
    np.testing.assert_allclose(runs["X"].sel(time=2), 2 * runs["daily"])
    assert_mean(np.square(runs["cases"].sel(time=1) - 10), 20)


def test_a_posterior_pressed_against_a_uniform_priors_limit_is_doubted():
    model = CONJUGATE.set(daily={"prior": "uniform", "low": 1, "high": 10})
    with pytest.warns(UserWarning, match="press daily against its prior's limit of 10"):
        epiloom.fit(model, DAILY_COUNTS)
    assert epiloom.fit(model.set({"daily.high": 20}), DAILY_COUNTS).verdict.trusted


def test_a_normal_law_on_a_curved_ridge_is_doubted():
    model = PRODUCT.set(daily="1000 * (a + b)", a=LOGNORMAL | {"mean": 6, "sd": 6})
    with pytest.warns(UserWarning, match="a curve that a normal law cannot follow"):
        epiloom.fit(model, DAILY_COUNTS.assign(cases=9000), "map")


def test_plain_rejection_on_one_count_is_exact():
    method = epiloom.ABC(rounds=1, distance="values", draws=1000)
    draws = epiloom.fit(CONJUGATE, frame(day=[1, 2], cases=[14, None]), method).posterior["daily"]
    assert stats.kstest(draws.values.ravel(), stats.gamma(24, scale=1 / 2).cdf).pvalue > 1e-3
