"""The law of one stream's report, given the state at its time."""

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics import wiring
from epiloom.dynamics.transitions import Counts
from epiloom.model.axes import Labelled
from epiloom.model.scope import Scope
from epiloom.model.structure import Stream
from epiloom.numerics import outliers
from epiloom.numerics.densities import mixture
from epiloom.numerics.keys import child, uniform


class Report:
    def __init__(self, stream: Stream, state: Counts, scope: Scope) -> None:
        signals = {
            gauge.known_as: Labelled(
                wiring.headcount(gauge, gauge.occupied, scope)
                if gauge.occupied
                else state[wiring.tally(gauge.name)],
                gauge.axes,
            )
            for gauge in stream.gauges
        }
        scope, self.noise = scope.counting(signals), stream.noise
        self.mean = jnp.broadcast_to(scope.value(stream.mean), scope.shape(stream.axes))
        self.law = [self.mean, *map(scope.value, stream.arguments)]
        self.knows_trials = stream.knows_trials
        self.outliers = scope.value(stream.outliers) if stream.outliers else None

    @property
    def expectation(self) -> Array:
        return self.noise.expectation(*self.law)

    def moments(self) -> tuple[Array, Array]:
        """Those of an ordinary report, since outliers have no finite variance."""
        assert self.noise.variance is not None
        variance = jnp.broadcast_to(self.noise.variance(*self.law), self.mean.shape)
        return self.expectation, variance

    def _outlier(self) -> outliers.Outlier | outliers.AnyOf:
        if self.knows_trials:
            return outliers.AnyOf(self.law[1])
        variance = self.moments()[1] if self.noise.variance else 1.0
        return outliers.Outlier(self.noise.support, self.mean, variance)

    def as_outlier(self, seen: Array) -> tuple[Array, Array]:
        """The chance that each value is one, and its log density if so."""
        nothing = jnp.zeros(self.mean.shape)
        if self.outliers is None:
            return nothing, nothing
        density = self._outlier().log_density(jnp.where(jnp.isnan(seen), 0.0, seen))
        return jnp.where(jnp.isnan(seen), nothing, self.outliers), nothing + density

    def log_density(self, seen: Array) -> Array:
        missing = jnp.isnan(seen)
        value = jnp.where(missing, 0.0, seen)  # keeps NaN out of gradients
        term = self.noise.log_density(value, *self.law)
        if self.outliers is not None:
            term = mixture(term, self._outlier().log_density(value), self.outliers)
        return jnp.where(missing, 0.0, term)

    def draw(self, key: Array) -> Array:
        assert self.noise.draw is not None
        value = self.noise.draw(key, *self.law)
        if self.outliers is None:
            return value
        which, how_far = uniform(child(key, "outliers"), (2, *self.mean.shape))
        return jnp.where(which < self.outliers, self._outlier().quantile(how_far), value)
