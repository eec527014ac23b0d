"""What the unscented and the ensemble Kalman filter share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from epiloom.errors import InputError
from epiloom.filtering import logarithms, moment_laws
from epiloom.filtering.discounting import Outliers, discount
from epiloom.filtering.engine import Turn, is_observed
from epiloom.numerics import draws
from epiloom.numerics.batch import holds_nan, member
from epiloom.numerics.keys import child
from epiloom.numerics.roots import root_of, whitened
from epiloom.numerics.stand_in import Key, StandIn
from epiloom.state_space import StateSpace, Tree

_KEPT = 0.01  # of the way to the edge of the valid states, which no update takes
_FEW = 30  # a mean below this is vague by nature


def at_random(key: Array, spread: float = 1.0) -> StandIn:
    """A stand-in whose variables are drawn afresh."""
    return StandIn(
        lambda labels, shape: spread * draws.normal(functools.reduce(child, labels, key), shape)
    )


def smoothly(name: str, function: Callable[..., Tree], key: StandIn, *arguments: Tree) -> Tree:
    """One of a space's random functions, under a stand-in."""
    try:
        result = function(key, *arguments)
    except TypeError as error:
        if "StandIn" not in str(error):
            raise
        advice = "For a Gaussian filter, pass the key only to the functions of epiloom.draws."
        raise InputError(name, f"uses its key in some other way. {advice}") from error
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), result)


def valid(space: StateSpace, state: Tree, parameters: Tree) -> Tree:
    return space.project(state, parameters) if space.project else state


def short_of_the_edge(space: StateSpace, before: Tree, after: Tree, parameters: Tree) -> Tree:
    """An updated state, kept valid. A count that an update emptied could never recover."""
    if not space.project:
        return after
    beyond = jax.tree.map(lambda a, b: b + (b - a) * (_KEPT / (1 - _KEPT)), before, after)
    edge = space.project(beyond, parameters)
    return jax.tree.map(
        lambda a, b, x, y: jnp.where(x == y, b, _KEPT * a + (1 - _KEPT) * y),
        before,
        after,
        beyond,
        edge,
    )


def measured(space: StateSpace, turn: Turn, key: Key, state: Tree) -> tuple[Tree, Tree]:
    """The observation's mean and variance or else, with its noise among the variables, itself."""
    if space.moments:
        mean, variance = space.moments(state, turn.parameters, turn.step)
    elif space.draw:
        mean = smoothly("draw", space.draw, key, state, turn.parameters, turn.step)
        variance = jax.tree.map(jnp.zeros_like, mean)
    else:
        raise InputError("moments", "is missing, and a Gaussian filter needs it. Add it.")

    def as_seen(values: Tree) -> Tree:
        return jax.tree.map(
            lambda y, x: jnp.broadcast_to(x, y.shape).astype(float), turn.seen, values
        )

    return as_seen(mean), as_seen(variance)


class Prediction(NamedTuple):
    """Of a flattened observation."""

    mean: Array
    covariance: Array  # without the noise
    noise: Array  # each entry's own variance
    usual: Array  # a mean that a valid state can have


class Innovation(NamedTuple):
    """How an observation differs from its prediction, taking its entries one after another."""

    root: Array  # of its covariance, with rows of zeros for missing entries
    z: Array  # each entry's standardised error, given the earlier ones
    terms: Tree  # its log density, given the same
    health: Array  # the largest of those errors, and the largest relative sd of a positive mean
    perturbations: Array  # the variance of each entry's, in an ensemble

    @property
    def errors(self) -> Array:
        """Those errors, above the sds that they are measured in."""
        return jnp.stack([self.z, jnp.diagonal(self.root)])


def _vagueness(supports: Tree, seen: Tree, predicted: Prediction) -> Array:
    """It counts only where the value is known better than its prediction, and so moves it far."""
    bounded = jax.tree.map(lambda kind, x: (kind != "real") & ~jnp.isnan(x), supports, seen)
    variance = jnp.diagonal(predicted.covariance)
    counted = ravel_pytree(bounded)[0] & (variance > predicted.noise) & (predicted.usual > _FEW)
    return jnp.where(counted, jnp.sqrt(variance) / predicted.usual, 0).max()


def _natural_term(
    support: str,
    value: Array,
    mean: Array,
    variance: Array,
    first: Array,
    noise: Array,
    usual: Array,
) -> Array:
    """`first` is the mean before any entry of the observation was met."""
    if support != "real":
        # Earlier entries have moved the mean, and the noise grows with it.
        first, mean = (jnp.maximum(x, _KEPT * jnp.maximum(usual, 0)) for x in (first, mean))
        growth = (mean / jnp.where(first > 0, first, 1)) ** (1 if support == "count" else 2)
        variance = jnp.maximum(variance - noise, 0) + noise * growth
    return moment_laws.log_density(support, value, mean, variance)


def innovation(
    space: StateSpace,
    seen: Tree,
    predicted: Prediction,
    in_logs: bool = False,
    outliers: Outliers | None = None,
) -> Innovation:
    """If `in_logs`, the prediction and the errors are on the scale of `logarithms`."""
    supports, (values, unravel) = moment_laws.supports(space, seen), ravel_pytree(seen)
    present = ~jnp.isnan(values)
    filled = unravel(jnp.where(present, values, 1.0))
    if in_logs:
        values = ravel_pytree(jax.tree.map(logarithms.of_value, supports, filled))[0]

    def ordinary(shift: Array, variance: Array) -> Array:
        moments = [predicted.mean + shift, jnp.where(present, variance, 1.0)]
        moments += [] if in_logs else [predicted.mean, predicted.noise, predicted.usual]
        law = logarithms.log_density if in_logs else _natural_term
        return ravel_pytree(jax.tree.map(law, supports, filled, *map(unravel, moments)))[0]

    errors, noise = jnp.where(present, values - predicted.mean, 0.0), predicted.noise
    covariance = jnp.where(present[:, None] & present, predicted.covariance + jnp.diag(noise), 0.0)
    added = wider = jnp.zeros_like(noise)
    if outliers:
        added, wider = discount(outliers, errors, covariance, noise, ordinary)
        covariance += jnp.diag(added)
    root = root_of(covariance)
    z = whitened(root, errors[:, None])[:, 0]
    variance = jnp.maximum(jnp.diagonal(root) ** 2 - added, jnp.where(added > 0, noise, 0))
    terms = ordinary((jnp.tril(root, -1) * z).sum(axis=1), variance)
    terms = jnp.where(present, outliers.mixed_with(terms) if outliers else terms, 0.0)
    vagueness = 0.0 if in_logs else _vagueness(supports, seen, predicted)
    health = lax.stop_gradient(jnp.array([jnp.abs(z).max(), vagueness]))
    return Innovation(root, z, unravel(terms), health, noise + added + wider)


def if_observed(
    seen: Tree, update: Callable[[], tuple[Any, Any]], unchanged: Any
) -> tuple[Any, Any]:
    """`update()`, a result and an account of it; for a blank step, `unchanged` and zeros."""
    update = jax.jit(update)  # so that it is traced once
    nothing = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(update)[1])
    return lax.cond(is_observed(seen), update, lambda: (unchanged, nothing))


def total(terms: Tree, state: Tree) -> Array:
    """The step's log-likelihood, or NaN if the state is not finite."""
    sound = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()
    return jnp.where(sound, ravel_pytree(terms)[0].sum(), jnp.nan)


def culprit_among(space: StateSpace, states: Tree, turn: Turn) -> tuple[Key, Tree] | None:
    """One of these states whose step gives NaN under shocks twice the usual size, and its key."""

    def key_of(index: Array) -> StandIn:
        return at_random(child(turn.key, index), spread=2.0)

    def trial(index: Array, state: Tree) -> Tree:
        key = key_of(index)
        after = space.advance(key, valid(space, state, turn.parameters), turn.parameters, turn.step)
        return after, measured(
            space, turn, child(key, "seen"), valid(space, after, turn.parameters)
        )

    count = len(jax.tree.leaves(states)[0])
    faulty = holds_nan(jax.jit(jax.vmap(trial))(jnp.arange(count), states))
    if not faulty.any():
        return None
    return key_of(faulty.argmax()), valid(space, member(states, faulty.argmax()), turn.parameters)
