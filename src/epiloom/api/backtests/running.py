"""`backtest`: a forecast for each past round, from what was known in it."""

import hashlib
import importlib.metadata
import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from epiloom.api.backtests import workers as running
from epiloom.api.backtests.folder import Folder
from epiloom.api.backtests.jobs import FAILED, Outcome, Problem
from epiloom.api.backtests.plans import Plan, Planner
from epiloom.api.backtests.result import Backtest
from epiloom.api.forecasting import hub_of
from epiloom.api.inputs import require_draws, require_model, require_observations, table_for
from epiloom.api.mixture import variants_of
from epiloom.api.storage import description_of
from epiloom.data.releases import Round, Rounds
from epiloom.data.sources import Source
from epiloom.errors import InputError, listing, warn_of
from epiloom.hubs.columns import ID, REFERENCE, TYPE
from epiloom.hubs.submissions import Hub
from epiloom.model.model import Model
from epiloom.numerics.keys import seed_key
from epiloom.numerics.loops import Progress


def _caveats(planner: Planner, rounds: list[Round]) -> Iterator[str]:
    """The ways in which a round may know more than was known at its time."""
    model = planner.model
    if not planner.archive.releases:
        yield (
            "The data have no column as_of, so each round takes today's values up to its time. "
            "Revisions are ignored, which flatters the forecasts."
        )
        if late := [name for name, seen in model.observations.items() if seen.reported]:
            yield f"Each round takes its last rows of {listing(late)} as incomplete. They are not."
    elif rounds[0].as_of is None:
        yield "The rounds have no as_of, so each takes the last release by its reference_date."
    if planner.archive.releases and (files := model.data.files):
        yield f"The files of {listing(files)} have no releases, so their revisions are ignored."
    if names := [name for variant in variants_of(model).values() for name in variant.covariates]:
        yield f"Every round knows the whole of {listing(dict.fromkeys(names))}, future included."


def _assembled(plan: Plan, outcomes: Mapping[int, Outcome], planner: Planner) -> Outcome:
    """One round's table, from those of its jobs."""
    ordered = [outcomes[index] for index in sorted(outcomes)]
    problems = [*plan.problems, *(problem for x in ordered for problem in x.problems)]
    settings, parts = planner.model.forecast, list[pd.DataFrame]()
    for table in (x.table for x in ordered if x.table is not None):
        # Places that were fitted apart share no sample.
        earlier = len(parts) * settings.samples * len(planner.model.targets)
        parts.append(table.assign(**{ID: table[ID] + earlier * (table[TYPE] == "sample")}))
    if not parts:
        return Outcome(None, problems)
    table = pd.concat(parts, ignore_index=True).assign(**{REFERENCE: planner.label(plan)})
    return Outcome(table, problems, all(x.is_final for x in ordered))


def _checked(outcome: Outcome, hub: Hub) -> Outcome:
    """A round that the hub would refuse has failed."""
    try:
        if outcome.table is not None:
            hub.require_valid(outcome.table)
    except InputError as error:
        return Outcome(None, [*outcome.problems, Problem("", FAILED, str(error))])
    return outcome


def _setup(model: Model, seed: int) -> str:
    text = f"{importlib.metadata.version('epiloom')} {seed} {description_of(model)}"
    return hashlib.sha256(text.encode()).hexdigest()


def _outcomes(
    plans: list[Plan], planner: Planner, workers: int | None, scheduler: Any
) -> Generator[tuple[Plan, Outcome], None, None]:
    """Each round, as soon as its last job has ended."""
    yield from ((plan, Outcome(None, plan.problems)) for plan in plans if not plan.jobs)
    owners, jobs = [x for x in plans for _ in x.jobs], [job for x in plans for job in x.jobs]
    found: dict[float, dict[int, Outcome]] = {plan.reference: {} for plan in plans}
    far = jobs and (workers or scheduler)
    with closing(running.on_dask(jobs, workers, scheduler) if far else running.here(jobs)) as ends:
        for index, outcome in ends:
            plan = owners[index]
            found[plan.reference][index] = outcome
            if len(found[plan.reference]) == len(plan.jobs):
                yield plan, _assembled(plan, found.pop(plan.reference), planner)


def backtest(
    model: Model,
    vintages: Source,
    rounds: Rounds | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Backtest:
    """For each round, fit the model to that round's release alone, and forecast.

    `rounds` is a table of `reference_date` and `as_of`, or a list of reference dates. With `out`,
    each round is written as it ends, and the same call does not do it again. `workers` starts a
    Dask cluster on this machine, and `scheduler` is the address of one to join.
    """
    require_model(model)
    require_observations(model)
    require_draws(model)
    seed_key(seed, "backtest")
    if workers is not None and (scheduler or not isinstance(workers, int) or workers < 1):
        raise InputError("workers", "should be a whole number above 0, and go without a scheduler.")
    planner, hub = Planner(model, table_for(model, vintages), int(seed)), hub_of(model.forecast)
    plans = list(map(planner.plan, listed := planner.archive.rounds(rounds)))
    names = {plan.reference: hub.file_name(planner.label(plan)) for plan in plans}
    folder = None if out is None else Folder(Path(out), hub, _setup(model, seed), names.values())
    results = {
        plan.reference: Outcome(*kept)
        for plan in plans
        if folder and (kept := folder.finished(names[plan.reference], plan.identity))
    }
    resumed, waiting = len(results), [x for x in plans if x.reference not in results]
    with closing(_outcomes(waiting, planner, workers, scheduler)) as outcomes:
        for plan, outcome in outcomes:
            results[plan.reference] = outcome = _checked(outcome, hub)
            if folder and outcome.table is not None:
                known_as = plan.identity if outcome.is_final else None
                folder.keep(outcome.table, known_as, outcome.problems)
            if progress:
                progress(len(results), len(plans))
    if not (made := [x for x in plans if results[x.reference].table is not None]):
        first = next(x for x in results[plans[0].reference].problems if x.kind == FAILED)
        where = [planner.archive.clock.name(plans[0].reference), *filter(None, [first.place])]
        raise InputError("", f"No round could be forecast. For {listing(where)}: {first.message}")
    for plan in plans:
        if folder and results[plan.reference].table is None:
            folder.discard(names[plan.reference])
    caveats = list(_caveats(planner, listed))
    if folder and (others := folder.others(names.values())):
        caveats.append(f"The folder also holds {listing(others)}, from earlier runs.")
    result = Backtest.of(planner, made, dict(sorted(results.items())), resumed, caveats)
    warn_of(result.warnings)
    return result
