"""Commented models with simulated data, for `epiloom init`. Each is a folder here."""

from importlib.resources import files

STARTERS = {
    "sir": "an outbreak among a few thousand people, with daily cases",
    "seir": "a city's weekly cases, with transmission that drifts",
    "seirs": "years of weekly admissions, with seasons and waning immunity",
    "ages": "three age groups, with a contact matrix and a wide table",
    "places": "regions that share a trend, forecast with their total",
}


def files_of(name: str) -> dict[str, str]:
    return {file.name: file.read_text("utf-8") for file in (files(__name__) / name).iterdir()}
