"""Whatever a model file holds, it gives a model or one clear error. The long run is marked slow."""

import copy
import datetime
import random
import re
import shutil
import tomllib

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, SIR

import epiloom
from epiloom.model.formula import parse
from epiloom.model.schema import schema

TOKENS = [
    *"+ - * / ** % @ < >= == ( ) ( ) , . [ ] { } : = ' \" \\ # ; ~ ^ _ \0 \n".split(" "),  # noqa: SIM905
    *"S I N t pi beta age sum where min exp log lambda if else for in not and None".split(),  # noqa: SIM905
    *["0", "1", "0.5", "1e308", "1e999", "9" * 400, "1j", "0x1f", "é", "__import__", "f'", "..."],
]
ODD_VALUES = [
    *[0, -1, 1, 2, 0.5, 1e-300, 1e300, 10**18, float("nan"), float("inf"), True, False],
    *["", " ", "x", "S", "I", "N", "t", "*", "rest", "age", "beta", "1 / 0", "9 ** 9 ** 9", "\0"],
    *["log(0)", "sum(I)", "I @ I", "-1", "a.csv", ".", "é" * 300, "01-15"],
    *[[], [[]], [1], [1, 2], ["S"], ["S", "S"], [[1, 2], [3]], [[1, 2], [3, 4]], [{}], ["x", 1]],
    *[
        {},
        {"x": 1},
        {"x": {}},
        {"prior": "x"},
        {"axes": 1, "values": 1},
        {"axes": "age", "values": []},
    ],
    *[
        datetime.date(2024, 1, 1),
        datetime.date(1, 1, 1),
        datetime.datetime(2024, 1, 1, 5),
        datetime.time(5),
    ],
]
KEYS = sorted({key for x in [schema(), *schema()["$defs"].values()] for key in x["properties"]})


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except epiloom.InputError as error:
        assert len(str(error)) < 2000  # noqa: PT017
        return None


@settings(max_examples=500)
@given(st.lists(st.sampled_from(TOKENS), max_size=12).map(" ".join) | st.text())
def test_any_text_is_a_formula_or_is_refused(text):
    if formula := outcome(parse, text):
        assert parse(formula.text) == formula
    outcome(lambda: epiloom.Model(**SIR | {"parameters": {"beta": text, "gamma": 1}}))


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    """The folder and the description of each model in the manual and among the starters."""
    folder, paths = tmp_path_factory.mktemp("manual"), []
    for page in sorted(ROOT.glob("docs/*.md")):
        (own := folder / page.stem).mkdir()
        for name, text in re.findall(
            r"^```\w+ file=(\S+)\n(.*?)^```", page.read_text(), re.M | re.S
        ):
            (own / name).write_text(text)
            paths += [own / name] * name.endswith(".toml")
    for starter in sorted(ROOT.glob("src/epiloom/starters/*/model.toml")):
        paths.append(
            shutil.copytree(starter.parent, folder / f"init-{starter.parent.name}") / starter.name
        )
    return [(x.parent, tomllib.loads(x.read_text())) for x in paths if outcome(epiloom.load, x)]


def places_in(value):
    """Each table or list, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def mutated(description, others, chance):
    description = copy.deepcopy(description)
    for _ in range(chance.choice([1, 1, 2, 3])):
        holder, key = chance.choice(list(places_in(description)))
        donor, its_key = chance.choice(list(places_in(chance.choice([description, others]))))
        value = copy.deepcopy(chance.choice([donor[its_key], *chance.sample(ODD_VALUES, 2)]))
        match chance.randrange(6):
            case 0 if len(holder) > 1:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[chance.choice(KEYS)] = value
            case 2 if isinstance(holder, dict):
                holder[str(chance.choice([its_key, *ODD_VALUES[12:26]]))] = holder.pop(key)
            case _:
                holder[key] = value
    return description


@pytest.mark.parametrize("count", [2000, pytest.param(60_000, marks=pytest.mark.slow)])
def test_any_change_to_a_model_file_gives_a_model_or_is_refused(seeds, count):
    loaded = 0
    for seed in range(count):
        chance = random.Random(seed)
        (folder, description), (_, others) = chance.choices(seeds, k=2)
        text = tomli_w.dumps(mutated(description, others, chance))
        if seed % 10 == 0:
            cut = chance.randrange(len(text))
            text = text[:cut] + chance.choice(TOKENS) + text[cut + chance.randrange(9) :]
        (folder / "changed.toml").write_text(text)
        loaded += outcome(epiloom.load, folder / "changed.toml") is not None
    assert 0.03 * count < loaded < 0.6 * count


@pytest.mark.parametrize(
    "formula",
    [
        "__import__('pathlib').Path('ran').touch()",
        "open('ran', 'w')",
        "exp.__globals__",
        "(lambda: open('ran', 'w'))()",
        "[open('ran', 'w') for x in (1,)]",
        'f\'{open("ran", "w")}\'',
        "sum(I, open('ran', 'w'))",
    ],
)
def test_a_model_file_cannot_run_code(formula, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = tomli_w.dumps(SIR | {"parameters": {"beta": formula, "gamma": 1}})
    (tmp_path / "model.toml").write_text(text)
    assert outcome(epiloom.load, "model.toml") is None
    assert not (tmp_path / "ran").exists()
