import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import CONJUGATE, DAILY_COUNTS, arrivals, frame, refusal

import epiloom
from epiloom.api.backtests import jobs
from epiloom.api.backtests.plans import Planner
from epiloom.data.releases import Round
from epiloom.data.sources import read_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WEEKS = pd.date_range("2024-01-06", periods=12, freq="7D")
PLACES = {"01": 3.0, "02": 10.0, "03": 30.0}
LEVEL = {"process": "random_walk", "median": 1, "sigma": 0.03, "initial_sd": 0.3, "every": 7}
SHARED = {
    "step": 7,
    "flows": {"arrival": {"to": "X", "rate": "daily * level"}},
    "filter": {"particles": 2000},
    "forecast": {"horizon": 2, "draws": 400, "first_horizon": 0, "samples": 3},
}
APART = arrivals(
    latents={"level": LEVEL},
    backtest={"each": "place", "parameters": {"daily": PLACES}},
    **SHARED,
)
JOINT = arrivals(
    strata={"place": {"levels": list(PLACES)}},
    parameters={"daily": PLACES},
    latents={"level": LEVEL},
    observations={"cases": {"flow": "arrival", "per": "place", "noise": "poisson"}},
    **SHARED,
).set({"forecast.totals": {"place": "all"}})


def releases():
    """Each comes four days after its newest week, and holds four fifths of that week."""
    random, tables = np.random.default_rng(0), []
    final = pd.DataFrame({k: random.poisson(7 * x, len(WEEKS)) for k, x in PLACES.items()}, WEEKS)
    for end in range(6, len(WEEKS) + 1):
        seen = final[:end].astype(float)
        seen.iloc[-1] = (0.8 * seen.iloc[-1]).round()
        table = seen.rename_axis("date").reset_index().melt("date", None, "place", "cases")
        tables.append(table.assign(as_of=WEEKS[end - 1] + pd.Timedelta(days=4)))
    return pd.concat(tables, ignore_index=True)


VINTAGES = releases()
ROUNDS = pd.DataFrame({"reference_date": WEEKS[7:10], "as_of": WEEKS[7:10] - pd.Timedelta(days=3)})


def of_round(result, index):
    table = result.forecasts
    return table[table["reference_date"] == ROUNDS["reference_date"][index]].reset_index(drop=True)


@pytest.fixture(scope="module")
def joint():
    return epiloom.backtest(JOINT, VINTAGES, ROUNDS)


@pytest.fixture(scope="module")
def apart():
    return epiloom.backtest(APART, VINTAGES, ROUNDS)


@settings(max_examples=5)
@given(st.integers(0, 2**31), st.booleans())
def test_later_data_cannot_change_an_earlier_forecast(joint, seed, with_bad_cells):
    table, random = VINTAGES.copy(), np.random.default_rng(seed)
    others = table["as_of"] != ROUNDS["as_of"][1]
    table.loc[others, "cases"] += random.integers(1, 9, others.sum())
    early = table[table["as_of"] == ROUNDS["as_of"][1]].tail(1).assign(date=WEEKS[8], cases=999)
    if with_bad_cells:
        table.loc[table["as_of"] > ROUNDS["as_of"][1], "cases"] = early["cases"] = -1
    changed = epiloom.backtest(
        JOINT, pd.concat([table, early]).sample(frac=1, random_state=1), ROUNDS
    )
    pd.testing.assert_frame_equal(of_round(changed, 1), of_round(joint, 1))
    assert not of_round(changed, 0).equals(of_round(joint, 0))


def test_a_round_depends_on_no_other_round_or_place(apart):
    alone = epiloom.backtest(APART, VINTAGES[VINTAGES["place"] == "02"], ROUNDS[2:]).forecasts
    assert list(alone["value"]) == list(of_round(apart, 2).query("place == '02'")["value"])


def test_rolling_origins_see_no_later_row_and_say_what_they_ignore():
    final = VINTAGES[VINTAGES["as_of"] == VINTAGES["as_of"].max()].drop(columns="as_of")
    with pytest.warns(UserWarning, match="Revisions are ignored"):
        result = epiloom.backtest(JOINT, final)
    assert list(result.forecasts["reference_date"].unique()) == list(WEEKS[6:])
    changed = final.assign(cases=final["cases"] + 5 * (final["date"] >= WEEKS[7]))
    again = epiloom.backtest(JOINT, changed, WEEKS[7:9])
    pd.testing.assert_frame_equal(of_round(again, 0), of_round(result, 0))
    assert not of_round(again, 1).equals(of_round(result, 1))


def test_a_file_of_its_own_is_cut_at_each_round(tmp_path):
    final = VINTAGES[VINTAGES["as_of"] == VINTAGES["as_of"].max()]
    seen = JOINT.to_dict()["observations"]
    model = JOINT.set(observations=seen | {"calls": seen["cases"]})
    model, found = model.set({"data.files.calls": tmp_path / "calls.csv"}), []
    for later in (0, 50):
        calls = final["cases"] + later * (final["date"] >= WEEKS[7])
        final.assign(calls=calls).to_csv(tmp_path / "calls.csv")
        found.append(epiloom.backtest(model, VINTAGES, ROUNDS[:2]))
    pd.testing.assert_frame_equal(*(of_round(x, 0) for x in found))
    assert not of_round(found[0], 1).equals(of_round(found[1], 1))
    assert "calls have no releases" in found[0].caveats[0]


def test_by_default_each_release_is_a_round(joint):
    result = epiloom.backtest(JOINT, VINTAGES)
    assert result.tried == 7
    pd.testing.assert_frame_equal(of_round(result, 1), of_round(joint, 1))


def test_each_round_is_the_exact_posterior_prediction_and_shares_its_programs(compilations):
    model = CONJUGATE.set({"forecast.horizon": 1, "forecast.draws": 20_000})
    epiloom.backtest(model, DAILY_COUNTS, [3])
    compilations.clear()
    table = epiloom.backtest(model, DAILY_COUNTS, [2, 9]).forecasts
    assert not compilations
    for day, rows in table.groupby("reference_date"):
        shape, rate = 10 + DAILY_COUNTS["cases"][: int(day)].sum(), 1 + day
        exact = stats.nbinom.ppf(rows["output_type_id"], shape, rate / (rate + 1))
        np.testing.assert_allclose(rows["value"], exact, atol=1)
        assert (rows["target_end_date"] == day + 1).all()


def test_places_and_rounds_share_one_program(apart, compilations):
    epiloom.backtest(APART, VINTAGES, ROUNDS[:1])
    compilations.clear()
    epiloom.backtest(APART.set({"backtest.parameters.daily.01": 4}), VINTAGES)
    assert not compilations


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "map", "if2", "liu-west", "eki", "abc", "nuts"])
def test_rounds_share_the_programs_of_each_engine(method, compilations):
    model = CONJUGATE.set({"dynamics": "discrete", "fit.method": method})
    epiloom.backtest(model, DAILY_COUNTS, [4])
    compilations.clear()
    epiloom.backtest(model, DAILY_COUNTS, [5, 9])
    assert not compilations


def test_places_apart_take_their_own_values_and_samples(apart):
    table = of_round(apart, 0).query("horizon == 0")
    medians = table.query("output_type_id == 0.5").set_index("place")["value"]
    np.testing.assert_allclose(medians, 7 * pd.Series(PLACES), rtol=0.25)
    assert list(table.query("output_type == 'sample'")["output_type_id"]) == list(range(1, 10))
    assert "joint draws" in refusal(epiloom.backtest, JOINT.set({"backtest.each": "x"}), VINTAGES)


@pytest.mark.parametrize(
    ("model", "value"), [(APART, -4), (JOINT, -4), (APART, None), (JOINT, None)]
)
def test_a_place_that_fails_is_reported_and_the_rest_go_on(model, value):
    table = VINTAGES.copy()
    table.loc[(table["place"] == "02") & (table["as_of"] == ROUNDS["as_of"][1]), "cases"] = value
    with pytest.warns(UserWarning, match="1 failure in 1 round. For 2024-03-02, 02: "):
        result = epiloom.backtest(model, table, ROUNDS)
    assert set(of_round(result, 1)["place"]) == {"01", "03"}
    assert set(of_round(result, 2)["place"]) >= set(PLACES)
    (message,) = result.problems.query("kind == 'failed'")["message"]
    assert ("cannot be negative" if value else "no value") in message


def test_a_fit_that_crashes_is_reported_and_tried_again(apart, tmp_path, monkeypatch):
    def crashing(observed, seed):
        if observed.model.data.where["place"] == ("03",):
            raise MemoryError("too little")
        return origin_of(observed, seed)

    origin_of = jobs.origin_of
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "origin_of", crashing)
        first = epiloom.backtest(APART, VINTAGES, ROUNDS, out=tmp_path)
    assert set(first.problems["message"]) == {"MemoryError: too little"}
    again = epiloom.backtest(APART, VINTAGES, ROUNDS, out=tmp_path)
    pd.testing.assert_frame_equal(again.forecasts, apart.forecasts)


def test_a_late_release_keeps_the_meaning_of_the_horizons():
    late = ROUNDS[1:2].assign(as_of=ROUNDS["as_of"][0])
    result = epiloom.backtest(JOINT, VINTAGES, late)
    ends = result.forecasts.groupby("horizon")["target_end_date"].unique()
    assert [list(x) for x in ends] == [[WEEKS[8]], [WEEKS[9]]]
    assert "The data end at 2024-02-17" in result.warnings[0]


def test_a_round_off_the_datas_rhythm_is_refused_and_a_later_release_is_doubted():
    assert "would end at 2024-02-24" in refusal(epiloom.backtest, JOINT, VINTAGES, ["2024-02-28"])
    result = epiloom.backtest(JOINT, VINTAGES, ROUNDS[:1].assign(as_of=ROUNDS["as_of"][2]))
    assert "holds later revisions" in result.warnings[0]


def test_rounds_follow_the_target_and_not_a_daily_stream_beside_it():
    seen = {"flow": "arrival", "noise": "poisson"}
    model = arrivals(
        observations={"cases": seen | {"period": 7}, "calls": seen},
        forecast={"first_horizon": 0, "horizon": 1, "observations": "cases"},
    )
    days = pd.date_range("2024-12-29", "2025-01-14")
    data = frame(
        as_of="2025-01-15", date=days, calls=10, cases=np.where(days.day_of_week == 5, 70, np.nan)
    )
    table = epiloom.backtest(model, data).forecasts
    assert {*table["reference_date"], *table["target_end_date"]} == {pd.Timestamp("2025-01-18")}
    both = model.set({"forecast.observations": ["cases", "calls"]})
    assert "Horizon 0 of calls" in refusal(epiloom.backtest, both, data)


def test_a_line_list_has_no_zeros_after_its_release():
    model = arrivals(data={"line_list": True, "until": 30}, start=0)
    people = pd.concat(frame(as_of=day, cases=np.repeat(range(1, day), 10)) for day in (15, 22))
    planner = Planner(model, read_table(people), 0)
    assert planner.archive.rounds(None) == [(14, 15), (21, 22)]
    (job,) = planner.plan(Round(18)).jobs
    np.testing.assert_array_equal(job.observed.series.values["cases"], [10] * 14 + [np.nan] * 4)


def test_late_reports_are_judged_from_earlier_releases_only(tmp_path):
    stub = VINTAGES[VINTAGES["as_of"] == VINTAGES["as_of"].min()].assign(as_of=WEEKS[-1], cases=1)
    late = {"observations.cases.reported": {"vintages": tmp_path / "past.csv", "rows": 1}}
    shares = []
    for table in (VINTAGES, pd.concat([VINTAGES, stub])):
        table.to_csv(tmp_path / "past.csv")
        planner = Planner(JOINT.set(late), read_table(VINTAGES), 0)
        (job,) = planner.plan(planner.archive.rounds(ROUNDS)[-1]).jobs
        shares.append(job.observed.model.observations["cases"].reported[0]["values"])
    assert shares[0] == shares[1] == pytest.approx([0.8] * 3, abs=0.02)


def test_a_places_values_come_before_its_variants_and_after_set():
    def daily(model):
        planner = Planner(model, read_table(VINTAGES), 0)
        jobs = planner.plan(planner.archive.rounds(ROUNDS)[0]).jobs
        return [epiloom.check(job.observed.model).rates["arrival"].item() for job in jobs]

    assert daily(APART.set(variants={"more": {"daily": "2 * daily"}})) == [6, 20, 60]
    assert daily(APART.set(daily=4)) == [4, 4, 4]
    one = APART.set({"data.where": {"place": "03", "as_of": "2024-02-21"}})
    assert epiloom.check(one, VINTAGES.astype({"as_of": str})).rates["arrival"] == 30


def test_a_place_that_a_release_lacks_is_reported_and_an_unknown_one_is_refused():
    table = VINTAGES[(VINTAGES["place"] != "02") | (VINTAGES["as_of"] != ROUNDS["as_of"][1])]
    assert list(epiloom.backtest(APART, table, ROUNDS).problems["place"]) == ["02"]
    other = VINTAGES.replace({"place": {"01": "10"}})
    assert "unknown level of place '10'" in refusal(epiloom.backtest, JOINT, other, ROUNDS)


def test_faults_in_rounds_and_releases_are_named():
    def message(rounds, table=VINTAGES, **options):
        return refusal(epiloom.backtest, JOINT, table, rounds, **options)

    assert "unknown release '2024-02-24'" in message(ROUNDS.assign(as_of=ROUNDS["reference_date"]))
    assert "as in an earlier row" in message([WEEKS[8], WEEKS[8]])
    assert "unlike the data's times" in message([14])
    assert "no release by 2024-01-20" in message([WEEKS[2]])
    assert "above 0" in message(ROUNDS, workers=0)
    changes_only = VINTAGES[(VINTAGES["as_of"] < WEEKS[7]) | (VINTAGES["date"] >= WEEKS[7])]
    assert "not only what changed" in message(ROUNDS[1:], changes_only)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_only_what_has_changed_is_done_again(joint, tmp_path, kind):
    def run(table=VINTAGES, rounds=ROUNDS, seed=0):
        model = JOINT.set({"forecast.format": kind})
        return epiloom.backtest(model, table, rounds, out=tmp_path, seed=seed)

    assert run(rounds=ROUNDS[:2]).resumed == 0
    whole = run()
    assert whole.resumed == 2
    pd.testing.assert_frame_equal(whole.forecasts, joint.forecasts)
    files = sorted((tmp_path / "forecasts").iterdir())
    assert files[0].name == f"2024-02-24-epiloom-model.{kind}"
    files[0].write_text("damaged")
    revised = VINTAGES.assign(cases=VINTAGES["cases"] + (VINTAGES["as_of"] == ROUNDS["as_of"][2]))
    assert run(revised).resumed == 1
    assert "also holds 2024-03-02" in run(rounds=ROUNDS[:1]).caveats[-1]
    assert "would be mixed" in refusal(run, rounds=ROUNDS[:1], seed=1)
    assert run(VINTAGES[VINTAGES["as_of"] != ROUNDS["as_of"][2]], seed=1).resumed == 0
    assert [file.exists() for file in files] == [True, True, False]


def test_a_backtest_scores_itself_as_score_would(joint):
    final = VINTAGES[VINTAGES["as_of"] == VINTAGES["as_of"].max()]
    direct = epiloom.score(joint.forecasts, final, vintages=VINTAGES, rounds=joint.rounds)
    pd.testing.assert_frame_equal(joint.score().summary("horizon"), direct.summary("horizon"))
    assert len(joint.plot().axes) == 4


MODEL_FILE = """
compartments = ["X"]
step = 7
parameters.daily = 10
latents.level = { process = "random_walk", median = 1, sigma = 0.03, initial_sd = 0.3, every = 7 }
flows.arrival = { to = "X", rate = "daily * level" }
observations.cases = { flow = "arrival", noise = "poisson" }
filter.particles = 200_000
backtest = { each = "place", parameters.daily = "places.csv" }
"""


def test_finished_rounds_survive_a_kill(tmp_path):
    (tmp_path / "model.toml").write_text(MODEL_FILE)
    pd.Series(PLACES, name="daily").to_csv(tmp_path / "places.csv", index_label="place")
    VINTAGES.to_csv(tmp_path / "vintages.csv")
    command = [sys.executable, "-m", "epiloom", "backtest", "model.toml", "vintages.csv"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while process.poll() is None and not (record := tmp_path / "out/backtest.json").exists():
            time.sleep(0.01)
        process.kill()
    done = json.loads(record.read_text())["rounds"]
    written = {name: (tmp_path / "out/forecasts" / name).stat().st_mtime_ns for name in done}
    model = epiloom.load(tmp_path / "model.toml")
    result = epiloom.backtest(model, tmp_path / "vintages.csv", out=tmp_path / "out")
    assert 0 < result.resumed == len(done) < result.tried
    assert written == {
        name: (tmp_path / "out/forecasts" / name).stat().st_mtime_ns for name in done
    }
    first = epiloom.backtest(model, VINTAGES.head(18)).forecasts
    pd.testing.assert_frame_equal(result.forecasts.head(len(first)), first)


def test_a_cluster_gives_the_same_forecasts_though_a_worker_is_killed():
    from distributed import Client, LocalCluster

    def kill_one(done, total):
        if done == 1:
            os.kill(next(iter(before.values())), signal.SIGKILL)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        before = client.run(os.getpid)
        far = epiloom.backtest(
            APART, VINTAGES, scheduler=cluster.scheduler_address, progress=kill_one
        )
        assert next(iter(before)) not in client.nthreads()
    pd.testing.assert_frame_equal(far.forecasts, epiloom.backtest(APART, VINTAGES).forecasts)


@pytest.mark.parametrize("count", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_the_number_of_workers_changes_nothing(joint, count):
    far = epiloom.backtest(JOINT, VINTAGES, ROUNDS, workers=count)
    pd.testing.assert_frame_equal(far.forecasts, joint.forecasts)
