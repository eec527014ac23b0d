"""`init`, and the schema that editors use."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
from support import ROOT, command

import epiloom
from epiloom.starters import STARTERS


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def faults():
    schema = json.loads(command("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    # An editor sees a date as text.
    as_seen = lambda text: json.loads(json.dumps(tomllib.loads(text), default=str))  # noqa: E731
    return lambda text: [error.message for error in validator.iter_errors(as_seen(text))]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", STARTERS)
def test_each_starter_meets_its_schema_and_reads_all_its_data(name, faults):
    assert "epiloom forecast new/model.toml" in command("init", name, "--out", "new").stdout
    text = Path("new/model.toml").read_text()
    assert Path("new", text.splitlines()[0].removeprefix("#:schema ")).exists()
    assert not faults(text)
    rows = len(Path("new/data.csv").read_text().splitlines()) - 1
    assert re.search(
        rf"Read (all )?{rows} ", command("check", "new/model.toml", "new/data.csv").stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", STARTERS)
def test_each_starter_gives_a_fit_that_passes_its_checks(name):
    command("init", name)
    command("forecast", "model.toml", "data.csv")
    assert epiloom.load_fit("out/fit.nc").verdict.trusted


def test_init_loses_nothing_and_names_its_templates():
    Path("data.csv").write_text("mine")
    assert "would be lost" in command("init", exits=2).stderr
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("data.csv", "mine")]
    assert "Did you mean 'seir'" in command("init", "seeir", exits=2).stderr


def test_the_schema_accepts_every_model_in_the_manual_and_the_examples(faults):
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    texts = re.findall(r"^```toml file=\S+\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    texts = [x for x in texts if re.search("^(compartments|template|include) ", x, re.MULTILINE)]
    texts += [
        x.read_text() for x in [*ROOT.glob("examples/*/*.toml"), *ROOT.glob("tests/*/*.toml")]
    ]
    assert len(texts) > 25
    assert not [fault for text in texts for fault in faults(text)]


@pytest.mark.parametrize(
    "line",
    [
        'dynamic = "ode"',
        'dynamics = "odes"',
        'flows.infection.form = "S"',
        'latents.x.process = "walk"',
        'data.duplicates = "keep"',
        'forecast.horizon = "four"',
    ],
)
def test_the_schema_finds_a_slip(line, faults):
    assert not faults('template = "SIR"')
    assert faults(f'template = "SIR"\n{line}')
