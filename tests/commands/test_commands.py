import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import REFERENCE, command, reference_model

import epiloom

SMALL = [REFERENCE / "sir_small.toml", REFERENCE / "sir_small.csv"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_does_not_wait_for_jax():
    arguments = [sys.executable, "-X", "importtime", "-m", "epiloom", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "forecast" in done.stdout
    assert " jax" not in done.stderr


def test_check_tells_how_the_model_and_data_were_read():
    printed = command("check", REFERENCE / "metapop.toml", REFERENCE / "metapop.csv").stdout
    assert "Compartments: 3, in 9 cells. At the start: S 299, I 1, R 0" in printed
    assert "a 0.001, b 0.000574501, c 0.000883009" in printed
    assert "Each covers 1 day, ending at its own time" in printed


def test_simulate_writes_a_row_for_each_draw_time_and_level():
    path = REFERENCE / "metapop.toml"
    command("simulate", path, "--days", 6, "--every", 2, "--draws", 2, "--seed", 3, "--out", "a/b")
    table = pd.read_csv("a/b/simulation.csv")
    assert " ".join(table) == "draw time unit S I R removals infection removal"
    assert table.iloc[0].tolist() == [0, 0, "a", 99, 1, 0, 0, 0, 0]
    runs = epiloom.simulate(reference_model("metapop"), 6, 2, every=2, seed=3)
    np.testing.assert_array_equal(table["I"], runs["I"].values.ravel())


def test_options_and_set_win_over_the_file():
    changes = ["--set", "beta=0", "--set", "gamma=1 / 4", "--set", "start=2025-03-01"]
    command("simulate", SMALL[0], "--days", 4, "--dynamics", "ode", *changes)
    last = pd.read_csv("out/simulation.csv").iloc[-1]
    assert (last["date"], last["I"]) == ("2025-03-05", pytest.approx(10 / np.e))


@pytest.mark.parametrize("dynamics", ["continuous", "sde"])
def test_every_dynamics_simulates_as_in_python_and_filters(dynamics):
    command("simulate", SMALL[0], "--days", 9, "--dynamics", dynamics)
    runs = epiloom.simulate(reference_model("sir_small"), 9, dynamics=dynamics)
    np.testing.assert_allclose(pd.read_csv("out/simulation.csv")["I"], runs["I"][0])
    command("filter", *SMALL, "--dynamics", dynamics, "--particles", 2000, "--no-report")
    # The data came from short discrete steps, whose exact value is -240.76.
    assert json.loads(Path("out/summary.json").read_text())["log_likelihood"] == pytest.approx(
        -240.76, abs=2
    )


def test_filter_writes_what_python_gives(tmp_path):
    command("filter", *SMALL, "--seed", 2, "--filter", "particle", "--no-report")
    result = epiloom.filter(reference_model("sir_small"), SMALL[1], seed=2)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["log_likelihood"] == result.log_likelihood
    states = pd.read_csv("out/states.csv").query("name == 'I'")
    np.testing.assert_allclose(states["mean"], result.states["I"].sel(statistic="mean"))
    assert not (tmp_path / "out/report.html").exists()


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("first", [0, 5], ids=["later", "at the first row"])
def test_a_collapse_is_a_result_with_its_date_and_stream(tmp_path, first):
    (tmp_path / "data.csv").write_text(f"date,cases\n2025-03-01,{first}\n2025-03-02,5\n")
    changes = ["--set", "initial.I=0", "--set", "observations.cases.mean=count"]
    when = "2025-03-01" if first else "2025-03-02"
    result = command("filter", SMALL[0], "data.csv", *changes)
    assert result.stderr.startswith(f"Warning: The filter collapsed at {when}")
    summary = json.loads((tmp_path / "out/summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["log_likelihood"] == -np.inf
    assert summary["collapse"] == {"time": when, "streams": ["cases"]}
    assert f"collapsed at {when}" in (tmp_path / "out/report.html").read_text()


def test_fit_writes_parameters_and_a_fit_that_loads():
    command("fit", *SMALL, "--method", "liu-west", "--set", "gamma=0.1", "--no-report")
    table = pd.read_csv("out/parameters.csv")
    assert " ".join(table) == "name mean sd q0.025 q0.25 q0.5 q0.75 q0.975 ess rhat"
    ((name, low, high),) = table[["name", "q0.025", "q0.975"]].values
    assert name == "beta"
    assert low < 0.2 < high < 0.25  # the value that the data were simulated with
    assert epiloom.load_fit("out/fit.nc").posterior["beta"].mean() == pytest.approx(
        table["mean"][0]
    )


def test_a_prior_is_simulated_and_a_point_estimate_is_written_and_updated(tmp_path):
    (tmp_path / "m.toml").write_text(
        'compartments = ["X"]\nparameters.daily = { prior = "gamma", shape = 10, rate = 1 }\n'
        'flows.in = { to = "X", rate = "daily" }\n'
        'observations.cases = { flow = "in", noise = "poisson" }'
    )
    command("simulate", "m.toml", "--prior", "--draws", 1000, "--days", 1)
    assert pd.read_csv("out/simulation.csv")["daily"].var() == pytest.approx(10, rel=0.15)
    (tmp_path / "data.csv").write_text("day,cases\n1,9\n2,14\n3,13\n")
    command("fit", "m.toml", "data.csv", "--set", "data.until=2")
    for heading in ("Parameters", "Traces", "Predictive check"):
        assert f'<img alt="{heading}"' in (tmp_path / "out/report.html").read_text()
    Path("out/fit.nc").rename("old.nc")
    command("fit", "m.toml", "data.csv", "--method", "mle", "--update", "old.nc", "--no-report")
    assert pd.read_csv("out/parameters.csv")["mean"][0] == pytest.approx(12, rel=1e-4)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["log_likelihood"] == pytest.approx(stats.poisson.logpmf([9, 14, 13], 12).sum())
    assert "with 1 new row." in summary["verdict"]["notes"][-1]
    assert not (tmp_path / "out/checkpoint.db").exists()


def test_users_text_stays_text_in_the_report_and_the_tables(tmp_path):
    level = "=<script>$a^$"
    (tmp_path / "<b>.toml").write_text(
        f'compartments = ["X"]\nstrata.age.levels = ["{level}"]\n'
        'flows.in = { to = "X", rate = "5 * (t < 9)" }\n'
        'observations.cases = { flow = "in", per = "age", noise = "poisson" }'
    )
    (tmp_path / "data.csv").write_text(f"day,age,cases\n1,{level},4\n2,{level},6\n")
    command("forecast", "<b>.toml", "data.csv", "--horizon", 1, "--draws", 50, "--particles", 16)
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in page
    assert "<b>" not in page
    assert "=&lt;script&gt;$a^$" in page
    assert set(pd.read_csv("out/forecast.csv")["age"]) == {f"'{level}"}
    assert len(pd.read_csv("out/forecast_draws.csv")) == 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "absent.toml"], "absent.toml: cannot be read"),
        (["filter", SMALL[0], "absent.csv"], "absent.csv: cannot be read"),
        (["filter", *SMALL, "--set", "betta=1"], "Did you mean 'beta'?"),
        (["filter", *SMALL, "--set", "beta"], "should be NAME=VALUE"),
        (["filter", *SMALL, "--set", "beta=nan"], "must be a finite number"),
        (["filter", *SMALL, "--particles", "0"], "filter.particles"),
        (["filter", REFERENCE / "two_ages.toml", SMALL[1]], "the model has none"),
        (["fit", SMALL[0], REFERENCE / "seirs.csv"], "unknown column 'cases'"),
        (["forecast", *SMALL, "--horizon", "0"], "forecast.horizon"),
        (["simulate", SMALL[0], "--days", "nan"], "days: is nan"),
        (["simulate", SMALL[0], "--days", "10", "--every", "7"], "not a multiple"),
        (["simulate", SMALL[0], "--dynamics", "odes"], "Did you mean 'ode'?"),
    ],
)
def test_refused_input_exits_with_2_and_one_message_and_writes_nothing(arguments, message):
    (line,) = command(*arguments, exits=2).output.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert not Path("out").exists()


def test_a_terminal_gets_progress_bars_and_a_pipe_gets_none(monkeypatch):
    assert not command("simulate", SMALL[0]).stderr
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = command("simulate", SMALL[0]).stderr
    assert "Simulating" in shown
    assert "100%" in shown


def test_another_filter_sets_aside_the_files_settings_and_can_smooth():
    Path("model.toml").write_text(SMALL[0].read_text() + "[filter]\nresample_below = 1\n")
    options = ["--filter", "enkf", "--particles", 300, "--set", "filter.inflation=1.01", "--smooth"]
    command("filter", "model.toml", SMALL[1], *options)
    method = epiloom.EnsembleFilter(members=300, inflation=1.01)
    result = epiloom.filter(reference_model("sir_small"), SMALL[1], method)
    assert (
        json.loads(Path("out/summary.json").read_text())["log_likelihood"] == result.log_likelihood
    )
    states = pd.read_csv("out/states.csv").query("name == 'I'")
    np.testing.assert_allclose(states["mean"], result.smoothed_states["I"][:, 0])
    assert (states["given_until"] == np.minimum(states["time"] + 15, 100)).all()
    np.testing.assert_allclose(
        pd.read_csv("out/predictions.csv")["innovation"], result.innovations["cases"]
    )
    assert "later data too" in Path("out/report.html").read_text()


def test_filter_writes_whole_paths():
    command("filter", *SMALL, "--paths", 3, "--no-report")
    paths = pd.read_csv("out/paths.csv")
    assert len(paths) == 300
    assert (paths.groupby("draw")["S"].diff().dropna() <= 0).all()
    assert (paths[["S", "I", "R"]].sum(axis=1) == 1000).all()


def test_a_mixture_goes_through_every_command_of_forecasting():
    Path("model.toml").write_text(
        'compartments = ["X"]\nparameters.daily = 10\n'
        'flows.arrival = { to = "X", rate = "daily" }\n'
        'observations.cases = { flow = "arrival", noise = "poisson" }\n'
        "variants = { low = { daily = 8 }, high = { daily = 12 } }\nforecast.mean = true"
    )
    Path("data.csv").write_text("day,cases\n1,9\n2,11\n3,10\n4,12\n")
    Path("rounds.csv").write_text("reference_date\n2\n3\n")
    Path("more.toml").write_text('more.daily = "daily + 5"')
    command("forecast", "model.toml", "data.csv", "--no-report", "--set", "forecast.format=parquet")
    table = pd.read_parquet("out/model-output/epiloom-model/4-epiloom-model.parquet")
    np.testing.assert_allclose(table.query("output_type == 'mean'")["value"], 10, rtol=0.03)
    assert Path("out/variants/high/states.csv").exists()
    command("scenarios", "out/fit.nc", "more.toml", "--no-report")
    assert pd.read_csv("out/differences.csv")["mean"].iloc[-1] == pytest.approx(20, rel=0.02)
    printed = command("backtest", "model.toml", "data.csv", "--rounds", "rounds.csv", "--no-report")
    assert "Revisions are ignored" in printed.stderr
    command("score", "out/forecasts", "data.csv", "--baseline", "out/forecasts", "--no-report")
    assert list(pd.read_csv("out/scores.csv")["observed"]) == [10, 12, 12]
    assert (pd.read_csv("out/summary.csv")["relative_wis"].round(9) == 1).all()
