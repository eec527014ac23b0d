"""A fit's verdict, and the errors that stop one, in the user's terms."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from epiloom.api import filter_doubts
from epiloom.api.fit_result import by_name
from epiloom.api.inputs import Observed
from epiloom.api.labels import Labels
from epiloom.api.tasks import task_of_model
from epiloom.dynamics.step_check import halving_error
from epiloom.errors import InputError, listing
from epiloom.inference import verdict
from epiloom.inference.estimate import Estimate
from epiloom.inference.paths import Paths
from epiloom.inference.target import Failure, Target
from epiloom.model.delays import require_room_for_delays
from epiloom.model.scope import Scope
from epiloom.numerics.batch import member

_CHECKED_DRAWS = 20
_MOST_LOST, _LARGEST_STEP_ERROR = 0.05, 0.01


def error_of(failure: Failure, observed: Observed, target: Target) -> InputError:
    run, values = failure.run, ""
    if failure.at is not None and target.atlas.size:
        arrays = target.atlas.values(failure.at[None, None])
        named = by_name(Labels.of_priors(observed.model).dataset(arrays, ("chain", "draw")))
        values = listing(f"{name} = {x.item():.4g}" for name, x in named.items())
    if run.fault:
        error = failure.prepared.error(run.fault)
        return InputError(error.place, error.problem + f" This was with {values}." * bool(values))
    if not run.collapsed:
        return InputError("fit", f"a simulation with {values} gave NaN. Check the observations.")
    collapse = filter_doubts.collapse_of(
        run, task_of_model(observed, failure.prepared, failure.method)
    )
    if not values:
        return InputError("", collapse.message)
    return InputError(
        "fit",
        f"no values that were tried give the data any chance. With {values}: {collapse.message} "
        "Or widen the priors, or give the observation a noise that allows any value.",
    )


def require_room_in_delays(target: Target, paths: Paths) -> None:
    structure, values = target.model.resolved.structure, paths.ends.parameters
    if values and any(gauge.daily for gauge in structure.gauges):
        for index in range(min(len(paths.ends), _CHECKED_DRAWS)):
            numbers = target.prepared.numbers | member(values, index)
            require_room_for_delays(Scope(structure, numbers, {}), "the fitted values")


def _of_step(target: Target, centre: np.ndarray) -> Iterator[str]:
    """A fixed step was checked at the stated values only."""
    model = target.model
    if model.dynamics == "ode" and model.step and model.priors:
        prepared = target.prepared
        numbers = prepared.numbers | target.atlas.values(centre)
        error = halving_error(prepared.system, numbers, prepared.schedule.steps, model.step)
        if error > _LARGEST_STEP_ERROR:
            yield (
                f"The step of {model.step:g} is too long for the fitted values: halving it changes "
                f"a count by {error:.1%}. Shorten it, or remove it."
            )


def _of_filter(observed: Observed, estimate: Estimate, paths: Paths) -> Iterator[str]:
    """Noise does not bias the chains of particle MCMC, whose mixing shows any harm."""
    timeline, method = observed.timeline, estimate.filter
    if method and (estimate.method != "pmmh" or estimate.inexact):
        health = np.median(paths.health, axis=0)
        yield from filter_doubts.of_health(
            health, method, lambda row: timeline.clock.name(timeline.times[row]), observed
        )
    if paths.lost > _MOST_LOST:
        yield (
            f"{paths.lost:.0%} of the draws cannot explain the data at all, so paths and forecasts "
            "use the others. Use the default method."
        )


def verdict_on(
    observed: Observed,
    target: Target,
    estimate: Estimate,
    paths: Paths,
    groups: Mapping[str, xr.Dataset],
    news: tuple[str, ...],
) -> verdict.Verdict:
    posterior, prior = (
        {name: x.ravel() for name, x in by_name(groups[group]).items()}
        for group in ("posterior", "prior")
    )
    names, ess, rhat = (groups["parameters"][x].values for x in ("name", "ess", "rhat"))
    priors = [observed.model.priors[owner] for owner in target.atlas.owners]
    limits = {
        k: (x.law.low, x.law.high)
        for k, x in zip(names, priors, strict=True)
        if x.prior == "uniform"
    }
    uses_prior = estimate.method not in ("mle", "if2")
    doubts = (
        *observed.warnings,
        *verdict.of_limits(posterior, limits),
        *estimate.doubts,
        *(() if estimate.run else verdict.of_mixing(names, ess, rhat)),
        *_of_filter(observed, estimate, paths),
        *_of_step(target, estimate.centre),
        *(verdict.of_conflict(posterior, prior) if uses_prior else ()),
        *verdict.of_predictions(observed.series.values, paths.shown.drawn),
    )
    notes = (*verdict.of_precision(ess), *verdict.of_learning(posterior, prior), *news)
    return verdict.Verdict(doubts, estimate.inexact, notes)
