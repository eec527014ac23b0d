"""`fit`: parameters and states, given data."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from epiloom.api.filter_doubts import of_health
from epiloom.api.filter_result import smoothing_of
from epiloom.api.fit_arrays import groups_of
from epiloom.api.fit_doubts import error_of, require_room_in_delays, verdict_on
from epiloom.api.fit_result import Fit, Origin
from epiloom.api.inputs import Observed, require_model, table_for
from epiloom.api.mixture import ALONE, Mixture, fits_in, in_variant, observe_variants, of_variant
from epiloom.api.storage import description_of
from epiloom.api.tasks import task_of_model
from epiloom.api.updating import Update, joined, update_from
from epiloom.data.files import as_path
from epiloom.data.sources import Source
from epiloom.dynamics.fingerprints import fingerprint
from epiloom.errors import InputError, warn_of
from epiloom.inference import engines
from epiloom.inference.estimate import Estimate
from epiloom.inference.journal import Journal
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.paths import ends_of_pass, paths_of
from epiloom.inference.target import Failure, Target
from epiloom.methods import Automatic, Method
from epiloom.model.model import Model
from epiloom.numerics.loops import Progress
from epiloom.numerics.threads import one_blas_thread
from epiloom.settings import Filter, ParticleFilter


def _with_settings(model: Model, method: Method | str | None, filter: Filter | str | None) -> Model:
    """A name keeps the model's own settings for that method or filter."""
    given = {"fit": method, "filter": filter}
    keys = {k: f"{k}.method" if isinstance(x, str) else k for k, x in given.items()}
    return model.set({keys[k]: x for k, x in given.items() if x is not None})


def identity(observed: Observed, seed: int) -> bytes:
    """All that a fit depends on."""
    model, series = observed.model, observed.series
    text = f"{seed} {description_of(model)} {fingerprint(model.resolved, observed.timeline.times)}"
    return text.encode() + b"".join(x.tobytes() for x in (series.times, *series.values.values()))


@contextmanager
def _working_on(observed: Observed, target: Target) -> Iterator[None]:
    try:
        with one_blas_thread():
            yield
    except Failure as failure:
        raise error_of(failure, observed, target) from None


def _likelihood_of(target: Target, estimate: Estimate) -> Likelihood:
    return Likelihood(target, estimate.filter or ParticleFilter(particles=1))


def _fitted(observed: Observed, target: Target, estimate: Estimate, update: Update) -> Fit:
    likelihood = _likelihood_of(target, estimate)
    paths = paths_of(likelihood, estimate)
    require_room_in_delays(target, paths)
    groups = groups_of(observed, target, estimate, paths)
    if estimate.run:  # one run's paths merge going back, which its smoother allows for
        task = task_of_model(observed, target.prepared, likelihood.method)
        groups |= smoothing_of(estimate.run, task)[0]._asdict()
    if estimate.run or estimate.members:
        score = None if target.atlas.size else estimate.log_evidence
    else:
        score = (
            None if estimate.is_blind or estimate.histories else likelihood.afresh(estimate.centre)
        )
    return Fit(
        method=estimate.method,
        account=estimate.account,
        verdict=verdict_on(observed, target, estimate, paths, groups, update.news),
        filter=estimate.filter,
        seed=int(target.seed),
        log_likelihood=score,
        log_evidence=estimate.log_evidence,
        revised=update.revised,
        groups=groups,
        series=observed.series,
        left_to_data=observed.left_to_data,
        _model=observed.model,
    )


def origin_of(observed: Observed, seed: int) -> tuple[Origin, tuple[str, ...]]:
    """Only what a forecast needs of a fit, and its doubts. One pass of a filter needs no paths."""
    target = Target(observed.model, observed.timeline, observed.series.values, seed)
    with _working_on(observed, target):
        estimate = engines.estimate(target)
        if observed.model.priors or not (run := estimate.run or estimate.members):
            whole = _fitted(observed, target, estimate, Update())
            return whole.origin, _warnings_of(whole)
        likelihood = _likelihood_of(target, estimate)
        given = run.health, likelihood.method, likelihood.prepared.schedule.name, observed
        doubts = *observed.warnings, *of_health(*given)
        return Origin(observed, ends_of_pass(likelihood, estimate)), doubts


def _warnings_of(result: Fit) -> tuple[str, ...]:
    expects_exact = isinstance(result.model.fit, Automatic) and result.model.priors
    return result.warnings + (result.verdict.approximations[:1] if expects_exact else ())


def _fit_one(
    observed: Observed,
    seed: int,
    progress: Progress | None,
    earlier: Fit | None,
    checkpoint: str | os.PathLike[str] | None,
) -> Fit:
    update = update_from(earlier, observed)
    journal = (
        Journal(as_path("checkpoint", checkpoint), identity(observed, seed))
        if checkpoint
        else Journal()
    )
    new = observed.after(len(update.past.timeline.times)) if update.past else observed
    given = new.model, new.timeline, new.series.values, seed
    target = Target(*given, journal, progress, update.draws, update.past)
    try:
        with _working_on(new, target):
            result = _fitted(new, target, engines.estimate(target), update)
    except KeyboardInterrupt:
        journal.write()
        raise
    journal.write()
    return joined(earlier, result, observed) if earlier and update.past else result


def fit(
    model: Model,
    data: Source,
    method: Method | str | None = None,
    *,
    filter: Filter | str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    earlier: Fit | Mixture | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Any:
    """Estimate the parameters that have priors, and the hidden states.

    It gives a `Fit` or, for a model with variants, a `Mixture` of their fits.

    `method` and `filter` are names or settings, by default the model's own `[fit]` and `[filter]`.
    An `earlier` fit of the same parameters saves the search for them. Work is kept in the file
    `checkpoint` as it is done, and the same call resumes from it, to the same result.
    """
    require_model(model)
    model, fits = _with_settings(model, method, filter), {}
    before = {} if earlier is None else fits_in("earlier", earlier)
    variants = observe_variants(model, table_for(model, data))
    if before and before.keys() != variants.keys():
        raise InputError("the earlier fit", "has other variants. Fit this model afresh.")
    for name, observed in variants.items():
        with in_variant(name):
            fits[name] = _fit_one(observed, seed, progress, before.get(name), checkpoint)
        warn_of(of_variant(name, _warnings_of(fits[name])))
    return Mixture(fits, model.weights) if model.variants else fits[ALONE]
