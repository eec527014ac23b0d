"""What follows from a model at its stated values: worked out once, outside any run, and checked."""

import functools
import math
from collections.abc import Callable, Collection, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epiloom.dynamics.beginnings import equilibrium, worked_out
from epiloom.dynamics.faults import NO_BEGINNING
from epiloom.dynamics.fingerprints import behaviour
from epiloom.dynamics.growing_mode import FIRST_COUNTS, FirstCounts, on_the_mode
from epiloom.dynamics.linearised import Linearised, at_invasion, unit_R0
from epiloom.dynamics.movers import adaptive_ode
from epiloom.dynamics.system import BEGINNING, Numbers, System, nan_if_out_of_range
from epiloom.dynamics.transitions import Counts
from epiloom.errors import InputError
from epiloom.model.expressions import Quantity
from epiloom.model.formula import Formula
from epiloom.model.infection import Infection
from epiloom.model.resolve import Resolved
from epiloom.model.scope import Scope
from epiloom.model.structure import ORIGIN, UNIT_R0, Structure

MOST_CELLS_AT_EQUILIBRIUM = 10_000  # it takes a dense Jacobian
_FINITE = (
    "Check that the infected all recover or die, and that none moves to a level that starts empty "
    "and that others meet."
)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _compiled(
    function: Callable[..., Any],
    structure: Structure,
    infection: Infection | None,
    behaviour: Hashable,
    numbers: Numbers,
) -> Any:
    known = Scope(structure, numbers, {}, jnp, nan_if_out_of_range).at_medians()
    return function(infection, known, numbers[ORIGIN])


def _at_stated(function: Callable[..., Any], resolved: Resolved, numbers: Numbers) -> Any:
    """`function(infection, scope, time)` at the start, with latents at their medians."""
    structure = resolved.structure
    start = resolved.at_start(numbers[ORIGIN])
    for quantity in (one for flow in structure.flows for one in flow.quantities):
        start.value(quantity)  # which names a value out of range; compiled code would give NaN
    spins_up = function is worked_out and not structure.needs_infection
    infection = None if spins_up else resolved.infection
    return jax.device_get(_compiled(function, structure, infection, behaviour(resolved), numbers))


def rate_numbers(resolved: Resolved, origin: float) -> Numbers:
    """The numbers that the rates read, at the stated values."""
    for place in resolved.undated:
        raise InputError(
            place,
            "needs the calendar. Give the model a start date or, for numbered days, the date of "
            "day 0 as day_zero.",
        )
    numbers = resolved.with_matrices() | {ORIGIN: np.float64(origin)}
    if resolved.structure.scales_to_R0:
        numbers[UNIT_R0] = _at_stated(unit_R0, resolved, numbers)
        if np.isnan(numbers[UNIT_R0]).any():
            place = next(flow.R0.place for flow in resolved.structure.flows if flow.R0)
            raise InputError(place, f"cannot be met, since R0 would be infinite. {_FINITE}")
    return numbers


def stated_numbers(resolved: Resolved, origin: float, first: FirstCounts | None = None) -> Numbers:
    """All the numbers that a run at the stated values reads."""
    numbers, beginning = rate_numbers(resolved, origin), resolved.structure.beginning
    if beginning and beginning.stream:
        if first is None:
            raise InputError(
                "initialise", "scales to the first counts. Give data, or an incidence."
            )
        numbers[FIRST_COUNTS] = first
    return numbers | ({BEGINNING: _beginning(resolved, numbers)} if beginning else {})


_completed = jax.jit(System.completed, static_argnums=0)


def completed(resolved: Resolved, structure: Structure, numbers: Numbers) -> Numbers:
    """Numbers that may be traced, with all that `without_stale` took worked out afresh."""
    if not (structure.scales_to_R0 or structure.beginning):
        return numbers
    infection = resolved.infection if structure.needs_infection else None
    system = System(structure, adaptive_ode, False, behaviour(resolved), infection)
    return _completed(system, numbers) | numbers


def without_stale(resolved: Resolved, numbers: Numbers, varying: Collection[str]) -> Numbers:
    """The numbers, less any that were worked out from parameters that will vary."""
    structure = resolved.structure
    reads = {key: structure.behind(Formula.of(x).reads) for x, key in structure.factors.items()}
    behind_unit = [part.initial for part in structure.compartments]
    behind_unit += [latent.median for latent in structure.latents]
    behind_unit += [one for flow in structure.flows for one in flow.quantities]
    reads[UNIT_R0] = {name for quantity in behind_unit for name in quantity.reads}
    reads[BEGINNING] = {
        name for quantity in _behind_beginning(structure) for name in quantity.reads
    }
    return {key: x for key, x in numbers.items() if reads.get(key, set()).isdisjoint(varying)}


def _behind_beginning(structure: Structure) -> set[Quantity]:
    noise = {one for stream in structure.streams for one in stream.of_noise}
    scaled = structure.beginning and structure.beginning.stream
    return set(structure.quantities) - (set() if scaled else noise)


def _basic(infection: Infection, known: Scope, time: Any) -> Any:
    return at_invasion(infection, known, time).reproduction_number().values


def _at_rest(infection: Infection, known: Scope, time: Any) -> Any:
    counts = equilibrium(infection, known, time, endemic=False)
    line = Linearised(infection, known, time, counts, infection.infected)
    return line.reproduction_number().values


def _growth(infection: Infection, known: Scope, time: Any) -> Any:
    return at_invasion(infection, known, time).growing_mode()[0].values


# The same functions each time, so that `jit` finds its compiled program.
_EQUILIBRIA = {kind: functools.partial(equilibrium, endemic=kind) for kind in (False, True)}


def _found(values: Any, what: str) -> Any:
    if np.isnan(values).any():
        raise InputError("flows", f"{what} was not found. {_FINITE}")
    return values


def reproduction_number(
    resolved: Resolved, origin: float, at_equilibrium: bool = False
) -> np.ndarray:
    """For each separate epidemic: among the stated people, or at the disease-free equilibrium."""
    numbers = rate_numbers(resolved, origin)
    if at_equilibrium:
        steady_counts(resolved, numbers, endemic=False)  # which says why, if there is none
    values = _at_stated(_at_rest if at_equilibrium else _basic, resolved, numbers)
    return _found(values, "the reproduction number")


def growth_rate(resolved: Resolved, origin: float) -> np.ndarray:
    """For each separate epidemic, among the stated people."""
    return _found(_at_stated(_growth, resolved, rate_numbers(resolved, origin)), "the growth rate")


def steady_counts(resolved: Resolved, numbers: Numbers, endemic: bool) -> Counts:
    """An equilibrium, or the reason why there is none."""
    structure = resolved.structure
    cells = sum(math.prod(structure.shape(part.axes)) for part in structure.compartments)
    if cells > MOST_CELLS_AT_EQUILIBRIUM:
        limit = f"{MOST_CELLS_AT_EQUILIBRIUM:,} cells, and the model has {cells:,}"
        raise InputError("equilibrium", f"the limit is {limit}. Use a spin-up.")
    counts = _at_stated(_EQUILIBRIA[endemic], resolved, numbers)
    if any(np.isnan(x).any() for x in counts.values()):
        raise InputError("equilibrium", NO_BEGINNING["equilibrium"])
    infected = sum(counts[name].sum() for name in resolved.infection.infected)
    if endemic and infected <= 1e-12 * sum(x.sum() for x in counts.values()):
        raise InputError(
            "equilibrium",
            "infection dies out, so none is endemic. That takes an R0 above 1, and births or "
            "waning to renew the susceptible.",
        )
    return counts


def _beginning(resolved: Resolved, numbers: Numbers) -> Counts:
    """The initial state that `[initialise]` gives, or the reason why it gives none."""
    structure, beginning = resolved.structure, resolved.structure.beginning
    assert beginning is not None
    if beginning.method == "equilibrium":
        counts = steady_counts(resolved, numbers, endemic=True)
        if not any(gauge.daily for gauge in structure.gauges):
            return counts
    if beginning.size:
        start = resolved.at_start(0.0)
        for name in on_the_mode(resolved.infection, structure):
            if start.given[name].any():
                raise InputError(f"initial.{name}", "is set by the growing mode. Remove it.")
        for axis in set(start[beginning.size.place].axes) - {*resolved.infection.separate}:
            problem = f"varies by {axis}, but the mode decides how infections are spread along it."
            raise InputError(beginning.size.place, problem)
    counts = _at_stated(worked_out, resolved, numbers)
    if any(np.isnan(x).any() for x in counts.values()):
        raise InputError("initialise", NO_BEGINNING[beginning.method])
    return counts
