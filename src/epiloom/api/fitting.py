"""`fit`: parameters and states, given data."""

import os
from pathlib import Path

from threadpoolctl import threadpool_limits

from epiloom.api.filter_doubts import warn_of
from epiloom.api.filter_result import smoothing_of
from epiloom.api.fit_arrays import groups_of
from epiloom.api.fit_doubts import error_of, require_room_in_delays, verdict_on
from epiloom.api.fit_result import Fit
from epiloom.api.inputs import Observed, observe, require_model
from epiloom.api.storage import description_of
from epiloom.api.tasks import task_of_model
from epiloom.api.updating import Update, joined, update_from
from epiloom.data.tables import Source
from epiloom.dynamics.derived import fingerprint
from epiloom.inference import engines
from epiloom.inference.journal import Journal
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.paths import paths_of
from epiloom.inference.target import Failure, Target
from epiloom.methods import Automatic, Method
from epiloom.model.model import Model
from epiloom.numerics.loops import Progress
from epiloom.settings import Filter, ParticleFilter


def _with_settings(model: Model, method: Method | str | None, filter: Filter | str | None) -> Model:
    """A name keeps the model's own settings for that method or filter."""
    given = {"fit": method, "filter": filter}
    keys = {k: f"{k}.method" if isinstance(x, str) else k for k, x in given.items()}
    return model.set({keys[k]: x for k, x in given.items() if x is not None})


def _identity(observed: Observed, seed: int) -> bytes:
    model, series = observed.model, observed.series
    text = f"{seed} {description_of(model)} {fingerprint(model.resolved, observed.timeline.times)}"
    return text.encode() + b"".join(x.tobytes() for x in (series.times, *series.values.values()))


def _fitted(observed: Observed, target: Target, update: Update) -> Fit:
    estimate = engines.estimate(target)
    likelihood = Likelihood(target, estimate.filter or ParticleFilter(particles=1))
    paths = paths_of(likelihood, estimate)
    require_room_in_delays(target, paths)
    groups = groups_of(observed, target, estimate, paths)
    if estimate.run:  # one run's paths merge going back, which its smoother allows for
        task = task_of_model(observed, target.prepared, likelihood.method)
        groups |= smoothing_of(estimate.run, task)[0]._asdict()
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


def fit(
    model: Model,
    data: Source,
    method: Method | str | None = None,
    *,
    filter: Filter | str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    earlier: Fit | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Fit:
    """Estimate the parameters that have priors, and the hidden states.

    `method` and `filter` are names or settings, by default the model's own `[fit]` and `[filter]`.
    An `earlier` fit of the same parameters saves the search for them. Work is kept in the file
    `checkpoint` as it is done, and the same call resumes from it, to the same result.
    """
    require_model(model)
    observed = observe(_with_settings(model, method, filter), data)
    update = update_from(earlier, observed)
    journal = Journal(Path(checkpoint), _identity(observed, seed)) if checkpoint else Journal()
    new = observed.after(len(update.past.timeline.times)) if update.past else observed
    given = new.model, new.timeline, new.series.values, seed
    target = Target(*given, journal, progress, update.draws, update.past)
    try:
        with threadpool_limits(1, "blas"):  # or the last digits would depend on the cores
            result = _fitted(new, target, update)
    except Failure as failure:
        raise error_of(failure, new, target) from None
    except KeyboardInterrupt:
        journal.write()
        raise
    journal.write()
    if earlier and update.past:
        result = joined(earlier, result, observed)
    expects_exact = isinstance(observed.model.fit, Automatic) and observed.model.priors
    warn_of(result.warnings + (result.verdict.approximations[:1] if expects_exact else ()))
    return result
