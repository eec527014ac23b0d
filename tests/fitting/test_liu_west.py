import numpy as np
import pytest
from scipy import stats
from support import REFERENCE, arrivals, frame, reference_model, refusal

import epiloom

COUNTS = [9, 14, 11, 16, 12, 10, 15, 13, 12, 17]
DATA = frame(day=range(1, 11), cases=COUNTS)
CONJUGATE = arrivals(parameters={"daily": {"prior": "gamma", "shape": 10, "rate": 1}})
EXACT = stats.gamma(10 + sum(COUNTS), scale=1 / 11)


@pytest.mark.parametrize("move_after", ["resampling", "observation"])
def test_a_conjugate_posterior_and_its_evidence_are_recovered(move_after):
    fit = epiloom.fit(CONJUGATE, DATA, epiloom.LiuWest(move_after=move_after))
    row = fit.parameters.set_index("name").loc["daily"]
    assert row["mean"] == pytest.approx(EXACT.mean(), abs=0.1 * EXACT.std())
    assert row["sd"] == pytest.approx(EXACT.std(), rel=0.05)
    np.testing.assert_allclose(row[["q0.025", "q0.975"]], EXACT.interval(0.95), rtol=0.02)
    joint = stats.poisson.logpmf(COUNTS, 12).sum() + stats.gamma(10).logpdf(12)
    assert fit.log_likelihood == pytest.approx(joint - EXACT.logpdf(12), abs=0.1)


def test_the_jitter_keeps_the_correlation_of_parameters_that_the_data_cannot_part():
    prior = {"prior": "lognormal", "mean": 3, "sd": 1.5}
    model = arrivals(parameters={"a": prior, "b": prior, "daily": "a * b"})
    draws = epiloom.fit(model, DATA).posterior
    ratio, product = np.log(draws["a"] / draws["b"]), draws["a"] * draws["b"]
    assert ratio.std() == pytest.approx(np.sqrt(2 * np.log(1.25)), rel=0.08)  # as in the prior
    assert product.std() == pytest.approx(np.sqrt(sum(COUNTS)) / 10, rel=0.08)
    assert len(np.unique(ratio)) > 3000


def test_configurable_epis_example_has_its_known_posterior():
    model, data = reference_model("seirs"), REFERENCE / "seirs.csv"
    fits = [epiloom.fit(model, data, seed=seed).posterior["R0"] for seed in range(5)]
    assert np.mean(fits) == pytest.approx(1.735, abs=0.1)
    assert np.mean([fit.std() for fit in fits]) == pytest.approx(0.32, abs=0.06)


def test_a_posterior_that_the_jitters_floor_holds_open_is_warned_of():
    with pytest.warns(UserWarning, match="The data pin daily"):
        epiloom.fit(CONJUGATE, frame(day=range(1, 401), cases=12))


def test_a_fit_that_collapses_is_refused_with_the_day_and_stream():
    model = CONJUGATE.set({"observations.cases.mean": "count * (t != 4)"})
    assert "collapsed at day 4: no particle can give the observed cases" in refusal(
        epiloom.fit, model, DATA
    )


def test_an_unknown_method_is_refused():
    assert "Did you mean 'liu-west'?" in refusal(epiloom.fit, CONJUGATE, DATA, "liuwest")
