"""Checkpoints, and updates with new rows."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from support import CONJUGATE, COUNTS, DAILY_COUNTS, REFERENCE, arrivals, frame, refusal

import epiloom
from epiloom.inference.likelihood import Likelihood


def stopping_after(calls):
    counter = iter(range(calls, -1, -1))

    def progress(done, total):
        if not next(counter):
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("method", ["auto", "nuts", "map", "eki", "abc", "if2"])
def test_an_interrupted_fit_resumes_to_the_same_result(method, tmp_path):
    path, given = tmp_path / "checkpoint.db", (CONJUGATE, DAILY_COUNTS, method)
    with pytest.raises(KeyboardInterrupt):
        epiloom.fit(*given, checkpoint=path, progress=stopping_after(1))
    assert path.exists()
    resumed, whole = epiloom.fit(*given, checkpoint=path), epiloom.fit(*given)
    for name, group in whole.groups.items():
        xr.testing.assert_identical(resumed.groups[name], group)


def test_a_resumed_fit_does_not_repeat_its_runs(tmp_path, monkeypatch):
    calls, batch = [], Likelihood.batch
    monkeypatch.setattr(Likelihood, "batch", lambda *given: calls.append(1) or batch(*given))
    epiloom.fit(
        CONJUGATE, DAILY_COUNTS, epiloom.PMMH(iterations=3000), checkpoint=tmp_path / "work.db"
    )
    first = len(calls)
    epiloom.fit(
        CONJUGATE, DAILY_COUNTS, epiloom.PMMH(iterations=3000), checkpoint=tmp_path / "work.db"
    )
    assert len(calls) - first < first / 3


@pytest.mark.slow
def test_a_checkpoint_never_serves_other_data_or_other_code(tmp_path):
    def mean(factor, counts):
        model = CONJUGATE.set({"flows.arrival.rate": lambda daily: factor * daily})
        data, path = DAILY_COUNTS.assign(cases=counts), tmp_path / "checkpoint.db"
        return float(epiloom.fit(model, data, checkpoint=path).posterior["daily"].mean())

    for factor, counts in [(1, COUNTS), (1, [9] * 10), (2, COUNTS)]:
        assert mean(factor, counts) == pytest.approx(
            (10 + sum(counts)) / (1 + 10 * factor), abs=0.1
        )


def test_a_file_that_is_no_checkpoint_is_refused_and_kept(tmp_path):
    (path := tmp_path / "notes.txt").write_text("day,cases\n" * 20)
    message = refusal(epiloom.fit, CONJUGATE, DAILY_COUNTS, checkpoint=path)
    assert "cannot be used as a checkpoint" in message
    assert path.read_text() == "day,cases\n" * 20


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_command_resumes_to_the_same_files(how, tmp_path):
    def command(out):
        files = [REFERENCE / f"sir_small.{kind}" for kind in ("toml", "csv")]
        return [
            sys.executable,
            "-m",
            "epiloom",
            "fit",
            *files,
            "--no-report",
            "--out",
            tmp_path / out,
        ]

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    with subprocess.Popen(command("stopped")) as process:
        while not (tmp_path / "stopped/checkpoint.db").exists():
            time.sleep(0.1)
        time.sleep(4)
        process.send_signal(how)
    assert not (tmp_path / "stopped/parameters.csv").exists()
    for out in ("stopped", "whole"):
        subprocess.run(command(out), check=True)
    for name in ("parameters.csv", "states.csv", "summary.json"):
        assert (tmp_path / "stopped" / name).read_text() == (tmp_path / "whole" / name).read_text()
    assert not (tmp_path / "stopped/checkpoint.db").exists()


@pytest.mark.parametrize("method", ["auto", "map", "eki", "abc", "liu-west"])
@pytest.mark.parametrize("third", [11, 20])
def test_an_update_is_the_posterior_of_all_the_rows_as_they_now_stand(method, third):
    earlier = epiloom.fit(CONJUGATE, DAILY_COUNTS[:6], method)
    counts = [*COUNTS[:2], third, *COUNTS[3:]]
    fit = earlier.update(DAILY_COUNTS.assign(cases=counts))
    exact = stats.gamma(10 + sum(counts), scale=1 / 11)
    assert fit.parameters["mean"][0] == pytest.approx(exact.mean(), abs=0.15 * exact.std())
    assert fit.parameters["sd"][0] == pytest.approx(exact.std(), rel=0.1)
    assert fit.revised == ("day 3",) * (third != COUNTS[2])
    assert "with 4 new rows" in str(fit.verdict)
    assert list(fit.states["time"]) == list(range(1, 11))
    assert list(epiloom.forecast(fit, horizon=1).draws["time"]) == [11]
    carried_on = method == "liu-west" and not fit.revised
    assert fit.paths.sizes["time"] == (4 if carried_on else 10)
    if carried_on:
        whole = epiloom.fit(CONJUGATE, DAILY_COUNTS, method)
        assert fit.log_evidence == pytest.approx(whole.log_evidence, abs=0.05)
        np.testing.assert_allclose(fit.states["X"][-1], whole.states["X"][-1], rtol=0.1)


def test_an_update_of_other_parameters_or_of_the_last_rows_alone_is_refused():
    other = arrivals(parameters={"rate": {"prior": "exponential", "mean": 9}, "daily": "rate"})
    earlier = epiloom.fit(CONJUGATE, DAILY_COUNTS)
    assert "Fit this model afresh" in refusal(epiloom.fit, other, DAILY_COUNTS, earlier=earlier)
    assert "lack the first 8 rows" in refusal(earlier.update, DAILY_COUNTS[8:])


def test_an_update_takes_its_weekdays_from_the_new_release(tmp_path):
    model = arrivals(day_zero="2025-01-05")
    model = model.set({"observations.cases.weekday": "from_data"})
    data = frame(day=range(1, 71), cases=np.random.default_rng(0).poisson(10, 70))
    epiloom.fit(model, data[:35]).save(tmp_path / "fit.nc")
    assert (
        epiloom.load_fit(tmp_path / "fit.nc").update(data).model == epiloom.fit(model, data).model
    )
