"""The unscented Kalman filter and its Rauch-Tung-Striebel smoother, in square-root form.

The state is `mean + root @ u`, with u standard normal. Observations and the smoother both work
on u, where nothing is singular and no covariance is inverted.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from epiloom.filtering import gaussian
from epiloom.filtering.engine import Normal, Smoothed, Turn
from epiloom.filtering.gaussian import Prediction, smoothly
from epiloom.filtering.sigma_points import Function, Transformed, transformed
from epiloom.numerics import draws
from epiloom.numerics.batch import stored
from epiloom.numerics.keys import child
from epiloom.numerics.loops import compile_loop, require_room
from epiloom.numerics.roots import cross_product, lower_root, root_of, whitened
from epiloom.numerics.stand_in import Key, root
from epiloom.state_space import StateSpace, Tree, kept_in_form

if TYPE_CHECKING:
    from epiloom.filtering.run import Run


class _Update(NamedTuple):
    """The predicted u is `shift + (identity + narrowing) @` the filtered u."""

    shift: Array
    narrowing: Array
    terms: Tree
    health: Array
    errors: Array


class Gaussian(NamedTuple):
    predicted: Normal
    filtered: Normal
    slopes: Array  # of the predicted state, along the u of the step before
    log_likelihood: Array
    update: Any = None

    @property
    def health(self) -> Array:
        return self.update.health


class _Link(NamedTuple):
    """An earlier u, given a later one, is normal with the mean `shift + gain @` that."""

    shift: np.ndarray
    gain: np.ndarray
    covariance: np.ndarray

    def then(self, later: "_Link") -> "_Link":
        covariance = self.covariance + self.gain @ later.covariance @ self.gain.T
        return _Link(self.shift + self.gain @ later.shift, self.gain @ later.gain, covariance)


_kept = jax.jit(gaussian.short_of_the_edge, static_argnums=0)


def _link(belief: Gaussian) -> tuple[Array, Array, Array]:
    back = stored(whitened(belief.predicted.root, belief.slopes.T).T)  # as in `cross_product`
    shift, gain = back @ belief.update.shift, back + back @ belief.update.narrowing
    return shift, gain, jnp.eye(len(back)) - back @ back.T


_link_alone = compile_loop(_link)


@dataclass(frozen=True)
class Unscented:
    space: StateSpace
    weights: str

    def through(self, function: Function, law: Normal, parameters: Tree) -> Transformed:
        project = functools.partial(gaussian.valid, self.space, parameters=parameters)
        bounded = self.space.project and len(law.root)
        return transformed(function, law, project if bounded else None, self.weights)

    def _predicted(self, function: Function, law: Normal, parameters: Tree) -> Gaussian:
        moved = self.through(function, law, parameters)
        mean = gaussian.valid(self.space, moved.unravel(moved.mean), parameters)
        law, size = Normal(mean, lower_root(moved.deviations)), len(moved.mean)
        slopes = jnp.pad(moved.deviations, ((0, size), (0, 0)))[:size]
        return Gaussian(law, law, slopes, jnp.zeros(()))

    def begin(self, key: Array, parameters: Tree) -> Gaussian:
        def initial(key: Key, nothing: Tree) -> Tree:
            return smoothly("initial", self.space.initial, key, parameters)

        return self._predicted(initial, Normal({}, jnp.zeros((0, 0))), parameters)

    def predict(self, belief: Gaussian, turn: Turn) -> Gaussian:
        def advance(key: Key, state: Tree) -> Tree:
            after = smoothly("advance", self.space.advance, key, state, turn.parameters, turn.step)
            return kept_in_form(state, after)

        return self._predicted(advance, belief.filtered, turn.parameters)

    def expected(self, law: Normal, turn: Turn) -> tuple[Prediction, Array]:
        """That of the observation, and the deviations that give its covariance."""
        measure = functools.partial(gaussian.measured, self.space, turn)
        both = self.through(measure, law, turn.parameters)
        (mean, noise), (centre, least) = jnp.split(both.mean, 2), jnp.split(both.centre, 2)
        deviations, noise = both.deviations[:, : len(mean)], jnp.maximum(noise, least / 2)
        covariance = cross_product(deviations, deviations)
        return Prediction(mean, covariance, noise, jnp.maximum(mean, centre)), deviations

    def _updated(self, law: Normal, turn: Turn) -> tuple[Normal, _Update]:
        state, unravel = ravel_pytree(law.mean)
        predicted, deviations = self.expected(law, turn)
        new = gaussian.innovation(self.space, turn.seen, predicted)
        deviations = jnp.concatenate([deviations, jnp.diag(root(predicted.noise))])
        loadings = whitened(new.root, deviations.T)
        on_state = loadings[:, : len(state)]
        shift = new.z @ on_state
        left = lower_root(jnp.eye(len(deviations), len(state)) - cross_product(loadings, on_state))
        moved = unravel(state + law.root @ shift)
        kept = gaussian.short_of_the_edge(self.space, law.mean, moved, turn.parameters)
        update = _Update(shift, left - jnp.eye(len(state)), new.terms, new.health, new.errors)
        return Normal(kept, law.root @ left), update

    def correct(self, belief: Gaussian, turn: Turn) -> Gaussian:
        law = belief.filtered
        after, update = gaussian.if_observed(turn.seen, lambda: self._updated(law, turn), law)
        return Gaussian(law, after, belief.slopes, gaussian.total(update.terms, after), update)

    def laws(self, belief: Gaussian) -> tuple[Normal, Normal]:
        return belief.predicted, belief.filtered

    def terms(self, belief: Gaussian, turn: Turn) -> Tree:
        return jax.tree.map(lambda x: x[None], belief.update.terms)

    def culprit(self, before: Gaussian, after: Gaussian, turn: Turn) -> tuple[Key, Tree] | None:
        (mean, unravel), factor = ravel_pytree(before.filtered.mean), before.filtered.root
        points = mean + 2 * draws.normal(turn.key, (256, len(mean))) @ factor.T
        return gaussian.culprit_among(self.space, jax.vmap(unravel)(points), turn)

    def path(self, key: Array, steps: tuple[Normal, Tree], length: Array) -> Tree:
        """A draw of the state at every step, from what `linked` records. It may not be valid."""

        def back(u: Array, step: Any) -> tuple[Array, Tree]:
            index, (law, (shift, gain, covariance)) = step
            mean, unravel = ravel_pytree(law.mean)
            noise = root_of(covariance) @ draws.normal(child(key, index), u.shape)
            earlier = jnp.where(index < length, shift + gain @ u + noise, u)
            return earlier, unravel(mean + law.root @ u)

        count, size = steps[0].root.shape[:2]
        last = draws.normal(child(key, length), (size,))
        return lax.scan(back, last, (jnp.arange(count), steps), reverse=True)[1]

    def linked(self, belief: Gaussian) -> tuple[Normal, Tree]:
        return belief.filtered, _link(belief)

    def smooth(self, run: "Run", steps: np.ndarray) -> Iterator[Smoothed]:
        size = len(run.last.slopes)
        require_room("smoothing", 3 * len(steps) * size**2, "Use the ensemble filter.")
        laws, links, rows = [], list[_Link](), set(steps.tolist())
        since = None  # the link across the steps since the last row
        for step, belief in enumerate(run.replay(range(steps[-1] + 1))):
            link = _Link(*jax.device_get(_link_alone(belief)))
            since = since.then(link) if since else link
            if step in rows:
                laws.append(jax.tree.map(np.array, belief.filtered))
                links.append(since)
                since = None
        given = _Link(np.zeros(size), np.zeros((size, 0)), np.eye(size))
        for row in reversed(range(len(steps))):
            (mean, unravel), factor = ravel_pytree(laws[row].mean), laws[row].root
            variances, directions = np.linalg.eigh(given.covariance)
            spread = factor @ (directions * np.sqrt(np.maximum(variances, 0))) @ directions.T
            moved = unravel(mean + factor @ given.shift)
            kept = _kept(self.space, laws[row].mean, moved, run.problem.parameters)
            yield Smoothed(row, Normal(kept, spread), len(steps) - 1)
            given = links[row].then(given)
