"""The FluSight example's skill, relative to the hub's own baseline.

    python benchmarks/flusight_skill.py FOLDER [--settings]

FOLDER holds the files that examples/flusight/README.md lists. With --settings, each main setting
is also changed in turn, to see whether what is best for one season holds on the other.
"""

import argparse
import time
import warnings
from pathlib import Path

import pandas as pd

import epiloom

EXAMPLE = Path(__file__).parents[1] / "examples/flusight"
TASK = ["reference_date", "location", "horizon"]
SETTINGS = {
    "admitted": (0.004, 0.016),
    "latents.national.sigma": (0.04, 0.16),
    "latents.escape.sigma": (0, 1.0),
    "travel": (0.02, 0.08),
    "seasons.winter.harmonics": [[{"amplitude": x, "peak": "01-06"}] for x in (0, 0.1)],
    "seasons.school_break.factor": (1,),
}


def skill(folder, file, changes):
    """By season, over the tasks that the hub scored."""
    model = epiloom.load(EXAMPLE / file, {"locations": folder / "locations.csv", **changes})
    began = time.perf_counter()
    made = epiloom.backtest(model, folder / "vintages.parquet", folder / "rounds.csv")
    seconds = time.perf_counter() - began
    hub = pd.read_parquet(folder / "scores.parquet").query("role == 'baseline'")
    hub = hub.astype({"reference_date": "datetime64[s]"})
    ours = epiloom.score(made.forecasts, folder / "truth.csv").tasks
    seasons = hub.merge(ours, "left", TASK, suffixes=("_hub", "")).groupby("season")
    means = seasons.mean(numeric_only=True, skipna=False)
    table = {name: means[name] / means[f"{name}_hub"] for name in ("wis_log", "wis")}
    return pd.DataFrame(table).join(means[["coverage_50", "coverage_95"]]).assign(seconds=seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--settings", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    runs = {"as shipped": ("admissions.toml", {})}
    if options.settings:
        changes = [(name, x) for name, values in SETTINGS.items() for x in values]
        runs |= {f"{name} = {x}": ("admissions.toml", {name: x}) for name, x in changes}
    else:
        visits = {"data.files.visits": options.folder / "ed_visits.csv"}
        runs["with visits"] = "with_visits.toml", visits
    found = {}
    for name, run in runs.items():
        found[name] = skill(options.folder, *run)
        print(name, found[name].round(3), sep="\n", flush=True)
    if options.settings:
        scores = pd.DataFrame({name: table["wis_log"] for name, table in found.items()})
        for season, best in scores.idxmin(axis=1).items():
            print(f"Best for {season}: {best}, which gives {scores[best].round(3).to_dict()}")


if __name__ == "__main__":
    main()
