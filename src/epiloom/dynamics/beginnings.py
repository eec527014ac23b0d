"""Initial states that are worked out: on the growing mode, at equilibrium, or after a spin-up."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from epiloom.dynamics import queues, wiring
from epiloom.dynamics.growing_mode import growing
from epiloom.dynamics.linearised import susceptible
from epiloom.dynamics.ode import vector_field
from epiloom.dynamics.packing import Packing
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.model.expressions import NON_NEGATIVE
from epiloom.model.infection import Infection
from epiloom.model.scope import Scope
from epiloom.model.structure import Structure
from epiloom.numerics.derivatives import nan_if_not
from epiloom.numerics.integrators import adaptive, piecewise
from epiloom.numerics.steady import steady_state

_SEEDED = 1e-3  # of the susceptible, to set off towards an endemic state
_LEGS = 100  # of a spin-up


def _untallied(structure: Structure) -> Transitions:
    """The transitions without their tallies, which never come to rest."""
    transitions = wiring.transitions_of(structure)
    tallies = {name for gauge in structure.gauges for name in wiring.chain(gauge)[-1:]}
    flows = [
        replace(flow, routes=tuple(r for r in flow.routes if r.compartment not in tallies))
        for flow in transitions.flows
    ]
    return replace(transitions, flows=tuple(flows))


def equilibrium(infection: Infection, known: Scope, time: Any, endemic: bool) -> Counts:
    """The steady state of the model's stated people, at the rates of one time."""
    structure, transitions = known.structure, _untallied(known.structure)
    protected = [x for x, home in infection.homes if x != home and x in infection.spared]
    counts = susceptible(infection, known, protected)

    def at_rest(transitions: Transitions, counts: Counts) -> Counts:
        field = vector_field(transitions, known, counts)
        return steady_state(field, jnp.asarray(time, float), counts)

    if protected or not endemic:
        closed = {flow.name for flow in structure.flows if flow.target in infection.infected}
        flows = tuple(flow for flow in transitions.flows if flow.name not in closed)
        free = at_rest(replace(transitions, flows=flows), counts)
        if not endemic:
            return free
        # There may be nobody to infect until protection has waned.
        counts = {name: jnp.where(jnp.isnan(x), counts[name], x) for name, x in free.items()}
    for flow, own in zip(structure.flows, transitions.flows, strict=False):
        if flow.name in infection.flows:
            masks = [known[mask].along(flow.axes) for mask in flow.masks]
            share = _SEEDED / math.prod(known.shape(flow.axes[: flow.fan]))
            seeds = share * counts[flow.source or ""] * math.prod(masks)
            counts = own.after(counts, jnp.broadcast_to(seeds, known.shape(flow.axes)))
    return at_rest(transitions, counts)


def _spun_up(known: Scope, time: Any, days: float) -> Counts:
    counts = jax.tree.map(jnp.asarray, wiring.with_hidden(known, known.initial_counts()))
    field, leg = vector_field(_untallied(known.structure), known, counts), days / _LEGS

    def run(counts: Counts, start: Array) -> tuple[Counts, None]:
        longest, span = max(1, leg / 1000), jnp.asarray(leg)
        solve = Partial(adaptive)
        return piecewise(solve, field, start, counts, span, longest, even_if_smooth=True), None

    return lax.scan(run, counts, time - days + leg * np.arange(_LEGS))[0]


def rounded(scope: Scope, counts: Counts, offset: Array) -> Counts:
    """Whole people if need be, with each stratum's total. A uniform `offset` keeps the means."""
    structure = scope.structure
    if not structure.moves_whole_people:
        return counts
    people = {part.name: part.axes for part in structure.compartments}
    strata = Packing(scope, people, structure.population_axes)
    reached = jnp.cumsum(strata.packed(counts), axis=1)
    total = reached[:, -1:]
    total = jnp.where(jnp.abs(total - total.round()) < 1e-7 * total, total.round(), total)
    reached = jnp.floor(jnp.minimum(reached, total).at[:, -1:].set(total) + offset)
    hidden = {name: jnp.floor(x + offset) for name, x in counts.items() if name not in people}
    return strata.unpacked(jnp.diff(reached, axis=1, prepend=0)) | hidden


def worked_out(infection: Infection | None, known: Scope, time: Any) -> Counts:
    """The initial state that `[initialise]` asks for, hidden compartments included; or NaN."""
    beginning = known.structure.beginning
    assert beginning is not None
    if beginning.days:
        counts = _spun_up(known, time, beginning.days)
    elif infection and beginning.method == "growing":
        counts = growing(infection, known, time)
    else:
        assert infection is not None
        counts = equilibrium(infection, known, time, endemic=True)
    counts = counts | queues.filled(known, time, jax.tree.map(jnp.asarray, counts))
    sound = jnp.stack([NON_NEGATIVE.holds(x).all() for x in counts.values()]).all()
    return nan_if_not(sound, counts)
