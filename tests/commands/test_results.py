"""What every result offers: a plot, a table, a page, and a view in a notebook."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import CONJUGATE, COUNTS, DAILY_COUNTS, arrivals, frame, refusal

import epiloom

LABEL = "<i>&north"


@pytest.fixture(scope="module")
def results():
    model = arrivals(
        strata={"place": {"levels": ["01", "02"], "titles": [LABEL, "South"]}},
        observations={"cases": {"flow": "arrival", "per": "place", "noise": "poisson"}},
    )
    data = frame(day=np.repeat([1, 2, 3, 4, 5], 2), place=["01", "02"] * 5, cases=COUNTS)
    fit = epiloom.fit(model, data)
    with pytest.warns(UserWarning, match="Revisions are ignored"):
        replayed = epiloom.backtest(
            model.set({"forecast.horizon": 1}), data, frame(reference_date=[3, 4])
        )
    return {
        "check": epiloom.check(model, data),
        "simulate": epiloom.simulate(model, 3, 2),
        "filter": epiloom.filter(model, data),
        "fit": fit,
        "forecast": epiloom.forecast(fit, 2),
        "scenarios": epiloom.scenarios(fit, {LABEL: {"daily": 5}}, 2),
        "backtest": replayed,
        "score": replayed.score(),
    }


def test_each_has_a_figure_and_a_table(results):
    rows = {name: len(result.to_dataframe()) for name, result in results.items()}
    expected = {"check": 10, "simulate": 16, "filter": 10, "fit": 0, "forecast": 4, "score": 4}
    assert rows.items() >= (expected | {"backtest": 2 * 2 * 23}).items()
    for result in results.values():
        assert any(panel.has_data() for panel in result.plot().axes)
    assert list(results["check"].to_dataframe()["cases"]) == COUNTS
    assert "South" in results["forecast"].plot().axes[1].get_title("left")


@pytest.mark.parametrize("name", ["filter", "fit", "forecast", "scenarios", "backtest", "score"])
def test_a_page_leads_with_its_answer_needs_nothing_else_and_keeps_labels_as_text(
    results, name, tmp_path
):
    results[name].report(tmp_path / "page.html", LABEL)
    page = (tmp_path / "page.html").read_text()
    for text in (page, results[name]._repr_html_()):
        assert 0 < text.index('class="answer"') < text.index('class="verdict') < text.index("<h2")
        assert "<i>" not in text
        assert not re.search(r'<script|<link|(src|href)="(?!data:|#)', text)
    assert f"<title>{html.escape(LABEL)}</title>" in page


def test_a_forecasts_answer_is_that_of_its_negative_binomial():
    ahead = epiloom.forecast(epiloom.fit(CONJUGATE, DAILY_COUNTS), 2, draws=20_000)
    law = stats.nbinom(10 + sum(COUNTS), 11 / 12)
    (answer,) = ahead.answers
    day, middle, _, low, high, last, newest, chance = map(float, re.findall(r"\d+", answer))
    assert (day, last, newest) == (12, 10, 17)
    np.testing.assert_allclose([low, middle, high], law.ppf([0.025, 0.5, 0.975]), atol=1)
    assert chance == pytest.approx(100 * law.sf(17), abs=1.5)


def test_a_simulation_is_still_a_dataset(results):
    runs = results["simulate"]
    assert isinstance(runs["X"].to_series(), pd.Series)
    assert len(runs.sel(draw=0).plot("cases").axes) == 2


def test_a_simulations_table_counts_nobody_twice():
    runs = epiloom.simulate(arrivals(strata={"place": {"levels": 2}}), 3)
    assert runs.to_dataframe()["cases"].sum() == runs["cases"].sum() > 0


def test_an_answer_averages_shares_and_compares_with_a_complete_report():
    share = {"per": "place", "mean": "0.1 + 0 * count", "noise": "normal", "sd": 0.001}
    seen = {
        "cases": {"flow": "arrival", "noise": "poisson", "reported": [0.3]},
        "share": {"occupancy": "X", **share},
    }
    model = arrivals(strata={"place": {"levels": 2}}, observations=seen)
    data = frame(day=[1, 2], cases=[21, 6], share_0=0.1, share_1=0.1)
    cases, shares = epiloom.forecast(epiloom.fit(model, data), 1).answers
    assert "the report of day 1, which was 21" in cases
    assert "share (averaged over place) on day 3: 0.1 (" in shares


def test_a_state_space_with_a_vector_for_a_state_is_plotted():
    walk = epiloom.StateSpace(
        initial=lambda key, _: epiloom.draws.normal(key, (2,)),
        advance=lambda key, x, *_: x,
        log_density=lambda y, x, *_: -((y - x[0]) ** 2),
    )
    assert len(epiloom.filter(walk, [0.5, 0.2]).plot().axes) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: epiloom.ParticleFilter(1000), "only named arguments"),
        (lambda: epiloom.load(None), "should be a path"),
        (lambda: epiloom.load_fit(3), "should be a path"),
        (lambda: epiloom.check(arrivals()).report("."), "cannot be written"),
    ],
)
def test_a_slip_in_python_is_one_clear_error(call, message):
    assert message in refusal(call)
