"""`StateSpace`: all that a filter or a simulator knows of a model."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from epiloom.errors import InputError
from epiloom.numerics.keys import child
from epiloom.numerics.stand_in import Key

Tree = Any
"""A JAX pytree of arrays."""


SHARED = -1


class Blocks(NamedTuple):
    """The block of each number, counted from 0, or -1 if all share it.

    `states` and `observations` are pytrees like those, whose leaves broadcast to theirs.
    """

    states: Tree
    observations: Tree
    distances: ArrayLike | None = None  # between the blocks


def _whole_state(state: Tree, parameters: Tree) -> Tree:
    return state


def _no_explanation(key: Array, state: Tree, parameters: Tree, step: Tree) -> str:
    return "the state or its weight is NaN. Check the state space's functions at this step."


@dataclass(frozen=True)
class StateSpace:
    """A hidden Markov process, as pure JAX functions of one particle.

    `step` is one row of the run's inputs, such as a time or covariates. Each step first advances
    the state and then meets that step's observation. A function signals a fault by returning NaN.

    Gaussian filters need a state of floats, whose randomness all comes from `epiloom.draws`. They
    meet an observation through `moments` or, failing that, through `draw`.

    Attributes:
        initial: `(key, parameters) -> state`, a draw of the state before the first step.
        advance: `(key, state, parameters, step) -> state`, a draw of the next state.
        log_density: `(observation, state, parameters, step) -> terms`. NaN marks a missing
            entry of the observation. Terms shaped like the observation are independent, and
            those of missing entries are left out; a single joint term must do that itself.
        draw: `(key, state, parameters, step) -> observation`. Optional.
        moments: `(state, parameters, step) -> (mean, variance)` of the observation. Optional.
        describe: `(state, parameters) -> values` to report; by default the state.
        project: `(state, parameters) -> state`, a valid state near one that a Gaussian filter
            made. It must leave valid ones as they are. By default every state is valid.
        totals: `(state, parameters) -> totals`, shaped like the state, for an ensemble on the log
            scale. An array of counts has the totals that they are part of, and any other has None.
        outliers: `(observation, state, parameters, step) -> (chances, log densities)`, for an
            ensemble: that each entry is an outlier, which `moments` leave out; and its own if so.
        support: Whether observations are "real", "positive" or "count", for all or by their keys.
            Gaussian filters score them by a law of that kind.
        blocks: `(parameters) -> Blocks`, for the block filter and for localising an ensemble.
        explain: `(key, state, parameters, step) -> str`, called outside `jit` to say why that
            step of that particle gave NaN.
        scratch: A hint for speed. If `advance` holds about ten times more temporaries than its
            state has numbers, 10 makes the batches that much smaller, to stay in cache.
    """

    initial: Callable[[Key, Tree], Tree]
    advance: Callable[[Key, Tree, Tree, Tree], Tree]
    log_density: Callable[[Tree, Tree, Tree, Tree], Tree]
    draw: Callable[[Array, Tree, Tree, Tree], Tree] | None = None
    moments: Callable[[Tree, Tree, Tree], tuple[Tree, Tree]] | None = None
    describe: Callable[[Tree, Tree], Tree] = _whole_state
    project: Callable[[Tree, Tree], Tree] | None = None
    totals: Callable[[Tree, Tree], Tree] | None = None
    outliers: Callable[[Tree, Tree, Tree, Tree], tuple[Tree, Tree]] | None = None
    support: str | Mapping[str, str] = field(default="real", hash=False)
    blocks: Callable[[Tree], Blocks] | None = None
    explain: Callable[[Array, Tree, Tree, Tree], str] = _no_explanation
    scratch: int = 1


def particle_key(key: Array, step: ArrayLike, particle: ArrayLike) -> Array:
    """The key of one particle at one step, whatever the number of particles or steps."""
    return child(child(child(key, step), "advance"), particle)


def kept_in_form(before: Tree, after: Tree, types_too: bool = False) -> Tree:
    """The state `after` a step, which must be laid out as it was."""

    def form(leaf: Any) -> Any:
        return f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}" if types_too else jnp.shape(leaf)

    old, new = (jax.tree.map(form, state) for state in (before, after))
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        problem = f"turns a state of the form {old} into one of {new}."
        raise InputError("advance", f"{problem} Make it agree with `initial`, where 0 is not 0.0.")
    return after


def initial_key(key: Array, particle: ArrayLike) -> Array:
    return child(child(key, "initial"), particle)


@functools.partial(jax.jit, static_argnums=(0, 3))
def initial_states(space: StateSpace, key: Array, parameters: Tree, count: int) -> Tree:
    """Independent draws of the initial state."""
    keys = jax.vmap(initial_key, (None, 0))(key, jnp.arange(count))
    states = jax.vmap(space.initial, (0, None))(keys, parameters)
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), states)  # no weak types, for `jit`


class Fault(NamedTuple):
    """The step at which a run met NaN, and the state space's account of it."""

    step: int
    problem: str


class Carrier(NamedTuple):
    """A particle with parameters of its own."""

    state: Tree
    own: Tree


@functools.lru_cache(maxsize=64)  # the same functions, so that `jit` finds its compiled program
def with_own_parameters(
    space: StateSpace,
    combine: Callable[[Tree, Tree], Tree],
    draw_own: Callable[[Array, Tree], Tree] | None = None,
) -> StateSpace:
    """`space` for `Carrier` particles, each run with `combine(shared parameters, own)`."""

    def initial(key: Array, shared: Tree) -> Carrier:
        own = draw_own(child(key, "own"), shared) if draw_own else {}
        return Carrier(space.initial(child(key, "state"), combine(shared, own)), own)

    def unpacking(function: Any, position: int) -> Any:
        """`function`, whose state and parameters are the arguments from `position` on."""

        def on_carrier(*arguments: Any) -> Any:
            particle, shared, *after = arguments[position:]
            parameters = combine(shared, particle.own)
            return function(*arguments[:position], particle.state, parameters, *after)

        return function and on_carrier

    def advance(key: Array, particle: Carrier, shared: Tree, step: Tree) -> Carrier:
        return particle._replace(state=unpacking(space.advance, 1)(key, particle, shared, step))

    return replace(
        space,
        initial=initial,
        advance=advance,
        log_density=unpacking(space.log_density, 1),
        draw=unpacking(space.draw, 1),
        moments=unpacking(space.moments, 0),
        describe=unpacking(space.describe, 0),
        explain=unpacking(space.explain, 1),
        project=None,
        totals=None,
        outliers=None,
        blocks=None,
    )
