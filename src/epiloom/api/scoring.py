"""`score`: how good some forecasts were, and how much better than a baseline."""

import functools
from typing import Any

import pandas as pd

from epiloom.api.score_result import Scores
from epiloom.data.releases import AS_OF, Releases, Rounds, read_rounds
from epiloom.data.settings import DataSettings
from epiloom.data.sources import Source, read_table
from epiloom.data.tables import Table
from epiloom.data.timed import TIME_COLUMNS
from epiloom.errors import InputError, listing, require_known, warn_of
from epiloom.hubs.baseline import KnownIn
from epiloom.hubs.columns import (
    END,
    MODEL,
    TARGET,
    place_columns,
)
from epiloom.hubs.scores import as_quantiles
from epiloom.hubs.submissions import read_forecasts
from epiloom.hubs.truth import Truth, finer_than, read_truth


def _read(truth: Source, forecasts: pd.DataFrame, settings: DataSettings) -> Table:
    names = [*forecasts.columns, *forecasts[TARGET].unique(), *TIME_COLUMNS, *settings.time]
    return read_table(truth, settings, "data", [*map(settings.name_in_file, names)])


def _releases(
    vintages: Source, rounds: Rounds, forecasts: pd.DataFrame, settings: DataSettings
) -> KnownIn:
    releases = Releases(_read(vintages, forecasts, settings), AS_OF)
    listed = {x.reference: x for x in read_rounds(rounds, forecasts[END].dtype.kind == "M")}
    cells = forecasts.drop_duplicates([TARGET, *place_columns(forecasts)])

    @functools.cache
    def known_in(reference: float) -> Truth:
        if reference not in listed:
            return {}
        return read_truth(releases.of(releases.day_for(listed[reference])), cells, settings)

    return known_in


def _other_model(baseline: Source, forecasts: pd.DataFrame) -> pd.DataFrame:
    others = read_forecasts(baseline)
    if MODEL in others and others[MODEL].nunique() > 1:
        raise InputError("baseline", f"holds {listing(others[MODEL].unique())}. Give one model.")
    for name in {*place_columns(forecasts)} ^ {*place_columns(others)}:
        raise InputError("baseline", f"differs from the forecasts in having {name}. Match them.")
    return as_quantiles(others)


def score(
    forecasts: Source,
    truth: Source,
    baseline: Source | None = None,
    *,
    vintages: Source | None = None,
    rounds: Rounds | None = None,
    target: str | None = None,
    **data: Any,
) -> Scores:
    """Score a hub's table, file or folder of forecasts.

    The baseline is other forecasts, or else flat. The flat one knows `truth` up to each round or,
    with `vintages` and `rounds`, that round's release. Further keywords are the keys of `[data]`:
    they say how to read the truth, and `since` and `until` choose targets by their time.
    """
    try:
        settings = DataSettings(**data)
    except InputError as error:
        raise error.within("data") from None
    if (vintages is None) != (rounds is None) or not (vintages is None or baseline is None):
        problem = (
            "go with rounds, which name each round's release, and only with the flat baseline."
        )
        raise InputError("vintages", f"{problem} A backtest writes its own to rounds_used.csv.")
    rows = read_forecasts(forecasts)
    if target is not None:
        require_known("target", "target", [target], rows[TARGET].unique())
        rows = rows[rows[TARGET] == target]
    known = read_truth(_read(truth, rows, settings), rows, settings)
    if gaps := finer_than(rows, known):
        problem = "The truth has a row every {:g} d, and the forecasts a horizon every {:g} d."
        warn_of([f"{problem.format(*gaps)} Each is scored against one row: sum counts first."])
    if baseline is not None:
        other, note = _other_model(baseline, rows), "The baseline is the one given."
        return Scores.of(rows, known, other, note, settings)
    if vintages is None or rounds is None:
        note = "The baseline is flat. It knew revised values, so give vintages for a fair one."
        return Scores.of(rows, known, lambda _: known, note, settings)
    note = "The baseline is flat, and knew each round's release."
    return Scores.of(rows, known, _releases(vintages, rounds, rows, settings), note, settings)
