"""Finds out why one particle's step gave NaN, by taking it again with every value watched."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.dynamics.movers import adaptive_ode
from epiloom.dynamics.schedule import Step
from epiloom.dynamics.system import Numbers, State, System, nan_if_out_of_range
from epiloom.errors import InputError
from epiloom.model.expressions import Quantity
from epiloom.model.scope import Scope, out_of_range, unguarded
from epiloom.model.structure import UNIT_R0
from epiloom.numerics.stand_in import Key

NO_BEGINNING = {
    "growing": "the growing mode cannot be scaled. It needs more people than are susceptible, "
    "gives no events to observe, or declines faster than a delay empties.",
    "equilibrium": "the model comes to no equilibrium. Check that births balance deaths.",
    "spin-up": "the model cannot be followed through its spin-up. Check its earlier rates.",
}


def _values_out_of_range(
    system: System, key: Key, state: State, numbers: Numbers, step: Step
) -> list[InputError]:
    found = []

    def note(quantity: Quantity, values: Array, time: Array, chosen: dict[str, Array]) -> None:
        when = "" if np.isnan(time) else f" at t = {float(time):.6g}"
        found.append(out_of_range(system.structure, quantity, values, when, chosen))

    def watch(scope: Scope, quantity: Quantity, values: Array) -> Array:
        # A solver's trial states may be out of range themselves; they prove nothing.
        at_fault = ~jnp.all(quantity.range.holds(values))
        for name in system.structure.populations & scope.given.keys():
            at_fault &= jnp.all(scope.given[name] >= 0)
        time = scope.given.get("t", jnp.nan)
        report = functools.partial(
            jax.debug.callback, functools.partial(note, quantity), values, time, scope.chosen
        )
        lax.cond(at_fault, report, lambda: None)
        return nan_if_out_of_range(scope, quantity, values)

    watched, structure = replace(system, guard=watch), system.structure
    zeros = {stream.name: np.zeros(structure.shape(stream.axes)) for stream in structure.streams}
    jax.block_until_ready(jax.jit(functools.partial(watched.initial, key))(numbers))
    jax.effects_barrier()
    if not found:
        after = jax.jit(functools.partial(watched.advance, key))(state, numbers, step)
        terms = jax.jit(watched.log_density)(zeros, after, numbers, step)
        jax.effects_barrier()
        if all(np.isfinite(x).all() for x in after.values()):
            problem = "its noise is undefined there, as it is for a probability above 1."
            names = [name for name, x in terms.items() if np.isnan(x).any()]
            found += [InputError(f"observations.{name}", problem) for name in names]
    return found


def _fastest_flow(system: System, state: State, numbers: Numbers, step: Step) -> str:
    structure = system.structure
    visible = jax.device_get(system.given(state, numbers)) | {"t": np.float64(step.start)}
    scope = Scope(structure, jax.device_get(numbers), visible, guard=unguarded)
    rates: dict[str, Any] = {
        f"flows.{f.name}": np.max(scope.rate(f))
        for f in structure.flows
        if f.source and (not f.scaling or UNIT_R0 in numbers)
    }
    for gauge in structure.gauges:
        if gauge.delay:
            rates[f"{gauge.place}.delay"] = gauge.stages / np.min(scope.value(gauge.delay))
    if not rates:
        return ""
    place = max(rates, key=rates.__getitem__)
    return f" The fastest is {place}, at {rates[place]:.3g} per person and day."


def explain(system: System, key: Key, state: State, numbers: Numbers, step: Step) -> str:
    """What went wrong in this step, and where in the model."""
    if found := _values_out_of_range(system, key, state, numbers, step):
        return f"{found[0]} Check the formula, and the priors and latents that it reads."
    structure = system.structure
    if structure.beginning and np.isnan(state[structure.compartments[0].name]).any():
        return f"initialise: {NO_BEGINNING[structure.beginning.method]} Narrow the priors."
    for formula in structure.formulas if system.move is adaptive_ode else ():
        if formula.compares & structure.populations:
            return (
                f"the solver cannot pass t = {float(step.start):.6g}, probably because a count "
                f"is held at the threshold in {formula.text!r}. Give the model a short step."
            )
    return (
        f"the model cannot be followed past t = {float(step.start):.6g}: a count overflows, or a "
        "flow is too fast to follow or drains an empty compartment. Check that rates are per "
        f"person and per day.{_fastest_flow(system, state, numbers, step)}"
    )
