"""What an engine is given to fit, and how it fails."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from epiloom.data.timeline import Timeline
from epiloom.dynamics.prepare import Prepared, Seen, prepare
from epiloom.dynamics.suitability import require_gaussian, settled_filter
from epiloom.errors import InputError
from epiloom.filtering.run import Run
from epiloom.inference.charts import Atlas
from epiloom.inference.journal import Journal
from epiloom.inference.posterior import Posterior
from epiloom.model.model import Model
from epiloom.numerics.batch import width
from epiloom.numerics.keys import child, seed_key
from epiloom.numerics.loops import Progress
from epiloom.settings import EnsembleFilter, Filter, ParticleFilter, UnscentedFilter

MOST_FOR_SIGMA_POINTS = 40  # numbers in the state; beyond that an ensemble is quicker
_MEMBERS = 500
_FURTHEST_START = 4.0  # prior sds


class Past(NamedTuple):
    """Rows that are filtered already, and the draws after them."""

    timeline: Timeline
    seen: Seen
    ends: Posterior


@dataclass(frozen=True, eq=False)
class Target:
    """A model and its data, seen as a standard normal prior times a likelihood.

    Attributes:
        before: The draws of an earlier fit to start from, by name.
        past: What the timeline continues, for an engine that makes one pass.
    """

    model: Model
    timeline: Timeline
    seen: Seen
    seed: int
    journal: Journal = field(default_factory=Journal)
    progress: Progress | None = None
    before: Mapping[str, np.ndarray] | None = None
    past: Past | None = None

    @cached_property
    def key(self) -> Array:
        key = seed_key(self.seed, "fit")
        return child(key, -len(self.past.timeline.times)) if self.past else key

    @cached_property
    def random(self) -> np.random.Generator:
        """For all that engines draw outside compiled code."""
        return np.random.default_rng(np.asarray(jax.random.key_data(self.key)))

    def tickets(self, count: int) -> np.ndarray:
        """Labels that each give a run random numbers of its own, and can repeat it."""
        return self.random.integers(2**62, size=count)

    def report(self, done: float, total: float) -> None:
        if self.progress:
            self.progress(int(min(done, total)), int(total))

    def prepared_for(self, method: Filter | None) -> Prepared:
        model, (after, seen) = self.model, self.past[:2] if self.past else (None, self.seen)
        return prepare(model, self.timeline, model.priors, after=after, seen=seen, method=method)

    @cached_property
    def prepared(self) -> Prepared:
        return self.prepared_for(None)

    def observations(self, prepared: Prepared) -> dict[str, np.ndarray]:
        return {name: prepared.schedule.by_step(values) for name, values in self.seen.items()}

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas.of(self.model.priors, self.prepared.numbers)

    @cached_property
    def stated(self) -> np.ndarray:
        """The coordinates of the model's stated values."""
        (found,) = self.atlas.vectors(self.prepared.numbers, 1)
        return np.clip(np.nan_to_num(found), -_FURTHEST_START, _FURTHEST_START)

    @cached_property
    def earlier(self) -> np.ndarray | None:
        """The coordinates of those earlier draws that the prior allows."""
        if not self.before:
            return None
        found = self.atlas.vectors(dict(self.before), len(next(iter(self.before.values()))))
        found = found[np.isfinite(found).all(axis=1)]
        return found if len(np.unique(found, axis=0)) > 2 * self.atlas.size + 2 else None

    @cached_property
    def width(self) -> int:
        """How many numbers the state holds."""
        return width(jax.eval_shape(self.prepared.space.initial, self.key, self.prepared.numbers))

    @property
    def is_deterministic(self) -> bool:
        return self.model.is_deterministic

    @property
    def named_filter(self) -> Filter | None:
        """The model's filter, if the user said which."""
        model = self.model
        named = "filter" in model.model_fields_set and "method" in model.filter.model_fields_set
        return settled_filter(model, model.filter) if named else None

    def particle_filter(self, particles: int) -> ParticleFilter:
        """With the model's settings, where it states them."""
        stated = self.model.filter.stated if isinstance(self.model.filter, ParticleFilter) else {}
        return ParticleFilter(particles=particles).model_copy(update=stated)

    def require_particles(self, engine: str) -> None:
        if not isinstance(self.model.filter, ParticleFilter):
            problem = f"is {self.model.filter.method}, but {engine} needs the particle filter."
            raise InputError("filter.method", f"{problem} Choose that, or eki.")

    @cached_property
    def gaussian_filter(self) -> Filter | None:
        """The one that the user named, or else one that suits the model, if any does."""
        if self.named_filter and self.named_filter.is_gaussian:
            return self.named_filter
        try:
            require_gaussian(self.model)
        except InputError:
            return None
        if self.width <= MOST_FOR_SIGMA_POINTS:
            return UnscentedFilter()
        return settled_filter(self.model, EnsembleFilter(members=_MEMBERS))

    def smooth_filter(self, engine: str) -> Filter:
        """One whose likelihood has no noise, as `engine` needs."""
        if self.is_deterministic:
            return ParticleFilter(particles=1)
        refusal = functools.partial(InputError, "fit.method")
        if self.named_filter and not self.named_filter.is_gaussian:
            problem = f"{engine} needs a smooth likelihood, but that of particles is noisy."
            raise refusal(f"{problem} Choose the filter ukf or enkf, or the method pmmh or if2.")
        try:
            require_gaussian(self.model, self.named_filter)
        except InputError as error:
            problem = f"{engine} needs a Gaussian filter, but {error.place} {error.problem}"
            raise refusal(f"{problem} The methods auto, pmmh and if2 use particles.") from None
        assert self.gaussian_filter is not None
        return self.gaussian_filter


class Failure(Exception):
    """A run that met a fault or collapsed, for the caller to put in the user's terms."""

    def __init__(
        self, run: Run, prepared: Prepared, method: Filter, at: np.ndarray | None = None
    ) -> None:
        self.run, self.prepared, self.method, self.at = run, prepared, method, at
