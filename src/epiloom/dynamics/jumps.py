"""Flows that move people all at once, when something arrives."""

import jax.numpy as jnp
from jax import Array

from epiloom.dynamics import wiring
from epiloom.dynamics.schedule import Step
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.model.axes import pooled
from epiloom.model.scope import Scope
from epiloom.model.structure import Movement
from epiloom.numerics.keys import child, uniform


def _expected(part: Movement, scope: Scope) -> Array:
    """A mark's people come from each cell in proportion to its count, and never exceed it."""
    assert part.jump is not None
    structure, shape = scope.structure, scope.shape(part.axes)
    amount = jnp.broadcast_to(scope.evaluate(part.name, part.jump).along(part.axes), shape)
    if not part.source:
        return amount
    latent = next(one for one in structure.latents if one.name == part.at)
    if latent.size:
        sources = [scope[x.source or ""] for x in structure.parts_of[part.flow or ""]]
        pool = pooled(sources, latent.axes).along(part.axes)
        amount = amount / jnp.where(pool > 0, pool, 1)
    return scope.given[part.source] * (amount / jnp.maximum(amount.sum(range(part.fan)), 1))


def _whole(expected: Array, fan: int, offset: Array) -> tuple[Array, Array]:
    """Whole numbers with these means, whose total is within 1 of theirs; and what is left over."""
    inner = tuple(range(-fan, 0))  # a cell's destinations lie together, so it is never overdrawn
    ordered = jnp.moveaxis(expected, tuple(range(fan)), inner)
    reached = offset + jnp.cumsum(ordered)
    moved = jnp.diff(jnp.floor(reached), prepend=0).reshape(ordered.shape)
    return jnp.moveaxis(moved, inner, tuple(range(fan))), reached[-1] % 1


def jumped(
    transitions: Transitions, key: Array, counts: Counts, known: Scope, step: Step
) -> Counts:
    """The counts after the jumps at a step's start, in the order of the flows."""
    structure, flows = known.structure, {flow.name: flow for flow in transitions.flows}
    for name, parts in structure.parts_of.items():
        if not (arrivals := parts[0].at):
            continue
        scope = known.also(wiring.present(structure, counts) | {"t": step.start})
        offset = uniform(child(key, name))
        for part in parts:
            moved = jnp.where(step.moves[arrivals] > 0, _expected(part, scope), 0)
            if structure.moves_whole_people:
                moved, offset = _whole(moved, part.fan, offset)
            counts = flows[part.name].after(counts, moved)
    # Shares that add up to 1 may take a rounding error too many.
    return {name: jnp.maximum(count, 0) for name, count in counts.items()}
