"""Runs every example in the docs, and checks what the shipped ones write."""

import re
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, command, outside_data

import epiloom

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def run_examples(page, folder):
    names = {}
    for language, file, text in BLOCK.findall(page.read_text()):
        if file:
            (folder / file).write_text(text)
        elif language == "python":
            exec(text, names)
        else:
            for line in re.findall(r"^epiloom (.*)", text.replace("\\\n", ""), re.MULTILINE):
                command(*shlex.split(line))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_manuals_examples_run_without_a_warning(page, tmp_path):
    run_examples(page, tmp_path)


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_demo_forecasts_what_baltimore_went_on_to_report(tmp_path):
    run_examples(ROOT / "examples/baltimore/README.md", tmp_path)
    table = pd.read_csv("out/forecast.csv").pivot_table(
        "value", "target_end_date", "output_type_id"
    )
    assert list(table.index) == list(range(51, 65))
    later = pd.read_csv("examples/baltimore/baltimore_1918.csv", index_col="day")["cases"][50:64]
    assert later.between(table[0.025], table[0.975]).sum() >= 12
    assert (table[0.75] < 200).all()
    page = (tmp_path / "out/report.html").read_text()
    for heading in ["Forecast", "Latent processes", "Parameters", "Effective sample size"]:
        assert f'<img alt="{heading}"' in page


def test_the_hubs_scorer_accepts_the_flusight_example(tmp_path):
    hub, name = outside_data("data/flusight"), "target-hospital-admissions.csv"
    (tmp_path / name).symlink_to(hub / "raw" / name)
    for name in ("locations.csv", "tasks.json"):
        (tmp_path / name).symlink_to(hub / name)
    run_examples(ROOT / "examples/flusight/README.md", tmp_path)
    table = pd.read_csv("out/model-output/myteam-sirs/2025-01-11-myteam-sirs.csv", dtype=str)
    assert table.shape == (53 * 4 * (23 + 100), 8)
    printed = subprocess.check_output(
        [sys.executable, hub / "score.py", "out/model-output"], text=True
    )
    assert "2024-25: 208 of" in printed
    assert float(re.findall(r"to baseline \S+ +\S+ +(\S+)", printed)[0]) < 1


def test_the_us_example_ends_where_the_final_size_equations_say(tmp_path):
    files = sorted(outside_data("data/samples").glob("United_States_*"))
    for file in files:
        (tmp_path / file.name).symlink_to(file)
    run_examples(ROOT / "examples/us_ages/README.md", tmp_path)
    contacts, people = (np.loadtxt(file, delimiter=",") for file in files)
    scale, attacked = 1.8 / np.linalg.eigvals(contacts).real.max(), np.ones(18)
    for _ in range(500):
        attacked = -0.8 * np.expm1(-scale * contacts @ attacked)
    table = pd.read_csv("out/simulation.csv")
    assert table["R_effective"][0] == pytest.approx(1.8 * 0.8, rel=1e-3)
    np.testing.assert_allclose(table["S"][-18:], people[:, 1] * (0.8 - attacked), rtol=2e-3)


def test_the_two_strain_examples_variant_meets_the_residents_immunity(tmp_path):
    run_examples(ROOT / "examples/two_strains/README.md", tmp_path)
    table = pd.read_csv("out/simulation.csv").query("time == 147")
    naive, immune = table.groupby("history")["S"].sum()[["naive", "resident"]] / 1e6
    effective = table.groupby("strain")["R_effective"].sum()
    np.testing.assert_allclose(effective, [2 * naive, 3 * (naive + 0.4 * immune)])


def test_londons_measles_has_the_likelihood_that_pomp_and_dust2_find():
    folder = outside_data("oracles/pomp")
    tables = dict.fromkeys(["pop", "birthrate"], folder / "measles_london_covariates.csv")
    model = epiloom.load("examples/measles/london.toml", tables)
    with pytest.warns(UserWarning, match="particles were effective"):
        found = epiloom.filter(model, folder / "measles_london_cases.csv")
    assert found.log_likelihood == pytest.approx(-3801.5, abs=1.5)


def test_italys_Rt_is_what_the_growth_of_its_weekly_totals_implies(tmp_path):
    name = "dpc-covid19-ita-andamento-nazionale.csv"
    (tmp_path / name).symlink_to(outside_data("data/samples") / name)
    run_examples(ROOT / "examples/italy/README.md", tmp_path)
    table = pd.read_csv("out/states.csv", parse_dates=["time"], index_col="time")
    found = table.query("name == 'Rt'")["q0.5"].rolling(7, center=True).mean()
    cases = pd.read_csv(name, parse_dates=["data"], index_col="data")["nuovi_positivi"]
    weekly = np.log(cases.rolling(7, center=True).sum()).resample("D").first()
    growth = (weekly.diff(14).shift(-7) / 14).shift(-4)  # onsets lead by 1.5 days; reports lag by 5
    assert (found - (1 + 3 * growth) ** 2).abs().mean() < 0.04
    predictions = pd.read_csv("out/predictions.csv", parse_dates=["time"])
    errors = predictions["innovation"] / predictions["sd"]
    assert errors.groupby(predictions["time"].dt.day_of_week).mean().abs().max() < 0.4


def test_the_low_level_example_draws_both_figures(tmp_path, capsys):
    runpy.run_path("examples/low_level_filtering.py")["main"](tmp_path)
    pairs = re.findall(r"Log-likelihood (\S+), .* step by step, (\S+)", capsys.readouterr().out)
    assert [whole == by_hand for whole, by_hand in pairs] == [True, True]
    assert -200 < float(pairs[0][0]) < -130
    assert {path.name for path in tmp_path.glob("*.png")} == {"unscented.png", "particles.png"}


def test_the_manual_shows_every_public_name():
    manual = "".join(page.read_text() for page in MANUAL)
    names = [*epiloom.__all__, *epiloom.mcmc.__all__, *epiloom.draws.__all__]
    assert not [name for name in names if not re.search(rf"[`.]{name}\b", manual)]
