"""The example's skill on the hub's own data, by the hub's scorer."""

import re
import subprocess
import sys

import pandas as pd
import pytest
from support import ROOT, outside_data

import epiloom

pytestmark = pytest.mark.slow


def admissions(hub):
    return epiloom.load(
        ROOT / "examples/flusight/admissions.toml", {"locations": hub / "locations.csv"}
    )


def test_both_seasons_beat_the_ensemble_with_honest_intervals(tmp_path):
    hub = outside_data("data/flusight")
    epiloom.backtest(admissions(hub), hub / "vintages.parquet", hub / "rounds.csv", out=tmp_path)
    printed = subprocess.check_output(
        [sys.executable, hub / "score.py", tmp_path / "forecasts"], text=True
    )
    assert printed.count("tasks (100.0%)") == 2
    assert [float(x) < 1 for x in re.findall(r"to ensemble \S+ +\S+ +(\S+)", printed)] == [True] * 2
    theirs = list(map(float, re.findall(r"95% interval (\S+)%", printed)))
    assert [90 <= x <= 98 for x in theirs] == [True] * 2
    for coverage, season in zip(
        theirs, [{"until": "2024-04-27"}, {"since": "2024-11-01"}], strict=True
    ):
        ours = epiloom.score(tmp_path / "forecasts", hub / "truth.csv", **season).summary()
        assert 100 * ours["coverage_95"].item() == pytest.approx(coverage, abs=0.05)


def test_one_absurd_report_counts_about_as_a_missing_one():
    hub = outside_data("data/flusight")
    table = pd.read_parquet(hub / "vintages.parquet").astype({"as_of": str, "date": str})
    table = table[table["as_of"] == "2025-01-08"]
    cell = (table["location"] == "06") & (table["date"] == "2025-01-04")
    tables = (table.assign(value=table["value"].mask(cell, x)) for x in (float("nan"), 1e9))
    found = (epiloom.backtest(admissions(hub), x).forecasts for x in tables)
    blank, absurd = (x.query("output_type_id == 0.5")["value"] for x in found)
    assert (absurd / blank).between(0.95, 1.05).all()
