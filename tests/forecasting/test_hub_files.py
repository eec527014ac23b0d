import copy
import json

import hubdata
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from support import arrivals, frame, outside_data, refusal

import epiloom

LEVELS = [0.01, 0.025, *(round(0.05 * step, 2) for step in range(1, 20)), 0.975, 0.99]
SATURDAYS = [str(day.date()) for day in pd.date_range("2025-01-04", periods=6, freq="7D")]
NUMBER = {"type": "double", "minimum": 0}
TASK = {
    "task_ids": {
        "reference_date": {"required": None, "optional": SATURDAYS},
        "target": {"required": ["wk inc"], "optional": None},
        "horizon": {"required": [0, 1], "optional": [2]},
        "location": {"required": None, "optional": ["US", "01", "02"]},
        "target_end_date": {"required": None, "optional": SATURDAYS},
    },
    "output_type": {
        "quantile": {"output_type_id": {"required": LEVELS}, "is_required": True, "value": NUMBER},
        "mean": {"output_type_id": {"required": None}, "is_required": False, "value": NUMBER},
        "sample": {
            "output_type_id_params": {
                "type": "integer",
                "min_samples_per_task": 50,
                "max_samples_per_task": 50,
                "compound_taskid_set": ["reference_date", "location", "target"],
            },
            "is_required": False,
            "value": {"type": "integer", "minimum": 0},
        },
    },
    "target_metadata": [{"time_unit": "week"}],
}
TASKS = {
    "rounds": [
        {"round_id_from_variable": True, "round_id": "reference_date", "model_tasks": [TASK]}
    ]
}
MODEL = arrivals(
    step=7,
    strata={"location": {"levels": ["01", "02"]}},
    latents={"shared": {"process": "ar1", "median": 1, "sigma": 0.5, "tau": 1, "every": 7}},
    flows={"arrival": {"to": "X", "rate": {"01": "10 * shared", "02": "0.01 * shared"}}},
    observations={"cases": {"flow": "arrival", "per": "location", "noise": "poisson"}},
    forecast={
        "target": "wk inc",
        "first_horizon": 0,
        "horizon": 2,
        "mean": True,
        "samples": 50,
        "totals": {"location": "US"},
        "model_id": "team-model",
    },
)
DATA = frame(date=np.repeat(SATURDAYS[:2], 2), location=["01", "02"] * 2, cases=[70, 0, 75, 0])


@pytest.fixture(scope="module")
def ahead():
    return epiloom.forecast(epiloom.fit(MODEL, DATA))


@pytest.fixture
def tasks(tmp_path):
    (folder := tmp_path / "hub-config").mkdir()
    (folder / "admin.json").write_text(json.dumps({"file_format": ["csv", "parquet"]}))
    (folder / "tasks.json").write_text(json.dumps(TASKS))
    return folder / "tasks.json"


def test_totals_means_and_samples_come_from_the_joint_draws(ahead):
    table, draws = ahead.to_hubverse().query("horizon == 1"), ahead.draws["cases"].values[:, 1]
    total = table.query("location == 'US'").groupby("output_type")["value"].apply(list)
    assert total["quantile"] == list(np.quantile(draws.sum(1), LEVELS, method="inverted_cdf"))
    assert total["mean"] == [pytest.approx(draws.sum(1).mean())]
    paths = table.query("output_type == 'sample'").pivot(index="output_type_id", columns="location")
    np.testing.assert_array_equal(paths["value"], np.column_stack([draws, draws.sum(1)])[:50])
    assert "is a level" in refusal(ahead.to_hubverse, totals={"location": "01"})


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("ids", ["auto", "character"])
def test_hubdata_reads_back_what_was_written(ahead, tasks, tmp_path, kind, ids):
    tasks.write_text(json.dumps(TASKS | {"output_type_id_datatype": ids}))
    path = ahead.submit(tmp_path / "model-output/team-model", format=kind, tasks=tasks)
    assert path.name == f"2025-01-18-team-model.{kind}"
    epiloom.validate(path, tasks)
    hub, table = hubdata.connect_hub(tmp_path), ahead.to_hubverse()
    found = hub.to_table().to_pandas()
    assert (found["model_id"] == "team-model").all()
    assert list(found["location"]) == list(table["location"])
    np.testing.assert_allclose(found["value"], table["value"])
    np.testing.assert_array_equal(pd.to_numeric(found["output_type_id"]), table["output_type_id"])
    if ids == "character":
        assert list(found["output_type_id"][:23]) == list(map(str, LEVELS))
    if kind == "parquet":
        assert all(x.type == hub.schema.field(x.name).type for x in pq.read_schema(path))


def changed(table, query, **values):
    table = table.copy()
    table.loc[table.query(query).index[:1], list(values)] = list(values.values())
    return table


FAULTS = {
    "take the location '1'": lambda x: changed(x, "location == '01'", location="1"),
    "take the output_type 'median'": lambda x: changed(
        x, "output_type == 'mean'", output_type="median"
    ),
    "unknown output_type_id '0.33'": lambda x: changed(x, "horizon == 1", output_type_id=0.33),
    "lacks 0.01": lambda x: x[1:],
    "repeats the quantile 0.01": lambda x: pd.concat([x, x[:1]]),
    "forecast that falls": lambda x: changed(x, "output_type_id == 0.5", value=1e6),
    "takes 0 to inf": lambda x: changed(x, "output_type == 'mean'", value=-1),
    "every row needs a value": lambda x: changed(x, "output_type == 'mean'", value=np.nan),
    "whole numbers": lambda x: changed(x, "output_type == 'sample'", value=0.5),
    "49 samples, but the hub takes 50": lambda x: x[x["output_type_id"] != 7],
    "does not cover every horizon": lambda x: changed(x, "output_type_id == 7", output_type_id=99),
    "horizon 1, output_type quantile, which": lambda x: x[x["horizon"] == 0],
    "plus 7 days for each horizon": lambda x: x.assign(horizon=x["horizon"] + 1),
    "Give each round a file": lambda x: changed(x, "horizon == 1", reference_date=SATURDAYS[0]),
    "no round 2025-01-19": lambda x: x.assign(reference_date="2025-01-19"),
    "unknown column 'note'": lambda x: x.assign(note="a"),
    "lacks the column location": lambda x: x.drop(columns="location"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_each_broken_rule_is_named(ahead, tasks, words):
    assert words in refusal(epiloom.validate, FAULTS[words](ahead.to_hubverse()), tasks)


def test_a_files_name_and_types_are_checked(ahead, tasks, tmp_path):
    path, table = ahead.submit(tmp_path), ahead.to_hubverse()
    for words, options in (("commas", {"sep": ";"}), ("00:00:00", {"date_format": "%F %T"})):
        table.to_csv(other := tmp_path / "2025-01-18-a-b.csv", index=False, **options)
        assert words in refusal(epiloom.validate, other, tasks)
    assert "of the round 2025-01-11" in refusal(
        epiloom.validate, path := path.rename(tmp_path / "2025-01-11-a-b.csv"), tasks
    )
    assert "should be named like" in refusal(
        epiloom.validate, path.rename(tmp_path / "a.csv"), tasks
    )
    ahead.to_hubverse().to_parquet(path := tmp_path / "2025-01-18-a-b.parquet")
    assert "the hub holds it as date32" in refusal(epiloom.validate, path, tasks)
    assert "hub's tasks.json" in refusal(epiloom.validate, path, tasks.with_name("admin.json"))


def test_nothing_is_submitted_that_the_hub_would_refuse(ahead, tasks, tmp_path):
    assert "takes 50" in refusal(ahead.submit, tmp_path / "new", samples=10, tasks=tasks)
    assert not (tmp_path / "new").exists()


def test_chances_must_add_up(tasks):
    rules = copy.deepcopy(TASKS)
    kinds = {
        "pmf": {"output_type_id": {"required": ["up", "down"], "optional": None}, "value": NUMBER}
    }
    rules["rounds"][0]["model_tasks"][0]["output_type"] = kinds
    tasks.write_text(json.dumps(rules))
    table = frame(
        horizon=[0, 0, 1, 1], target_end_date=np.repeat(SATURDAYS[:2], 2), value=[0.3, 0.7] * 2
    )
    table = table.assign(reference_date=SATURDAYS[0], target="wk inc", location="US")
    table = table.assign(output_type="pmf", output_type_id=["up", "down"] * 2)
    epiloom.validate(table, tasks)
    assert "add up to 1" in refusal(epiloom.validate, table.assign(value=0.4), tasks)


def test_the_flusight_ensembles_own_file_is_valid():
    hub = outside_data("data/flusight")
    epiloom.validate(path := hub / "raw/2025-01-11-FluSight-ensemble.csv", hub / "tasks.json")
    assert "lacks" in refusal(
        epiloom.validate, pd.read_csv(path, dtype=str)[1:], hub / "tasks.json"
    )
