"""Where the people who move along a flow arrive, cell by cell."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.model.axes import Labelled
from epiloom.model.structure import Movement, Relabel, Structure


def _shifted(moved: Labelled, axis: str, before: int, kept: int, after: int) -> Labelled:
    axes = (axis, *(one for one in moved.axes if one != axis))
    widths = [(before, after)] + [(0, 0)] * (len(axes) - 1)
    return Labelled(jnp.pad(jnp.asarray(moved.along(axes))[:kept], widths), axes)


def _relabelled(structure: Structure, moved: Labelled, relabel: Relabel) -> Labelled:
    axis, keys, table = relabel
    if axis not in keys:
        arrived = moved.total([axis])
        return arrived._replace(axes=tuple(axis if one in keys else one for one in arrived.axes))
    if not table:
        return _shifted(moved, axis, 1, -1, 0)
    others = tuple(one for one in moved.axes if one not in keys)
    chosen = np.reshape(table, structure.shape(keys))
    flags = np.equal.outer(np.arange(len(structure.levels[axis])), chosen).astype(float)
    return Labelled(jnp.tensordot(flags, moved.along((*keys, *others)), len(keys)), (axis, *others))


def laid_out(structure: Structure, people: Labelled, compartment: str) -> Array:
    """People in a compartment's cells: summed over axes that it lacks, and in its first stage."""
    axes = structure.cells_of[compartment]
    people = people.summed_to(axes)
    for stage in set(axes) - set(people.axes):
        first = Labelled(people.values[None], (stage, *people.axes))
        people = _shifted(first, stage, 0, 1, len(structure.levels[stage]) - 1)
    return people.along(axes)


def arrivals(structure: Structure, flow: Movement, moved: Array) -> Array:
    """What the flow's target gains from these events. It is linear in them."""
    people = Labelled(moved, flow.axes)
    for relabel in flow.relabels:
        people = _relabelled(structure, people, relabel)
    return laid_out(structure, people, flow.target or "")
