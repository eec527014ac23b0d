"""`as_distribution`: a named model as one of the state-transition classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from epiloom.data.clock import off_grid
from epiloom.distributions.checks import as_floats, as_scalar, known, require
from epiloom.distributions.continuous import ContinuousTimeStateTransitionModel
from epiloom.distributions.deterministic import DeterministicStateTransitionModel
from epiloom.distributions.discrete import DiscreteTimeStateTransitionModel
from epiloom.distributions.named_network import NamedNetwork, Positions
from epiloom.dynamics import derived
from epiloom.dynamics.beginnings import rounded
from epiloom.dynamics.schedule import DEFAULT_DISCRETE_STEP
from epiloom.dynamics.system import BEGINNING, nan_if_out_of_range
from epiloom.dynamics.transitions import Counts
from epiloom.errors import InputError, require_known
from epiloom.model.expressions import FINITE, POSITIVE, Constant
from epiloom.model.model import Model
from epiloom.model.scope import Scope
from epiloom.model.structure import Definition, Structure
from epiloom.model.timed import Held
from epiloom.numerics.loops import require_room


def _parameter(model: Model, name: str, value: Any) -> Definition:
    """A parameter's definition as these numbers: one, or an array over its axes or the model's."""
    structure = model.resolved.structure
    stated = next(one.expression for one in structure.definitions if one.name == name)
    options = [(), *([stated.axes] if isinstance(stated, Constant) else []), structure.named_axes]
    shapes = [structure.shape(axes) for axes in options]
    if value.shape not in shapes:
        allowed = " or ".join(dict.fromkeys(map(str, shapes)))
        raise InputError(f"parameters.{name}", f"has the shape {value.shape}, but needs {allowed}.")
    return Definition(
        name, f"parameters.{name}", Constant(name, options[shapes.index(value.shape)])
    )


def _latent(model: Model, name: str, path: Any, start: float, days: float | None) -> Definition:
    """A latent's definition as a path: one value that holds throughout, or one for each period."""
    latent, place = model.latents[name], f"parameters.{name}"
    shape = model.resolved.structure.shape(latent.per)
    if path.shape == shape:
        return Definition(name, place, Constant(name, latent.per))
    periods = days and int(np.ceil(days / latent.every - 1e-9))
    if path.shape != (periods, *shape):
        whole = f"{(periods, *shape)}, a value for each period" if periods else "days, for a path"
        raise InputError(place, f"has the shape {path.shape}, but needs {shape} or {whole}.")
    return Definition(name, place, Held(Constant(name, latent.per), start, latent.every))


def _network(
    model: Model, given: Mapping[str, Any], start: float, days: float | None
) -> tuple[NamedNetwork, Any]:
    """The model's network with these values, and its initial state."""
    require_known("parameters", "name", given, [*model.parameters, *model.arrays, *model.latents])
    for name in model.latents.keys() - given.keys():
        raise InputError(
            f"latents.{name}",
            "is random, and the events' law is conditional on it. Give its value, or its path with "
            "a value for each period, among the parameters.",
        )
    values = {name: as_floats(f"parameters.{name}", value) for name, value in given.items()}
    resolved, structure = model.resolved, model.resolved.structure
    definitions = {one.name: one for one in structure.definitions}
    for name, value in values.items():
        require(value, FINITE, lambda *_, name=name: f"parameters.{name}")
        latent = name in model.latents
        definitions[name] = (
            _latent(model, name, value, start, days) if latent else _parameter(model, name, value)
        )
    steady = {name for name in values if isinstance(definitions[name].expression, Constant)}
    structure = replace(
        structure,
        definitions=tuple(definitions.values()),
        latents=(),
        streams=(),
        beginning=None,
        fixed=structure.fixed | steady,
    )
    numbers = derived.without_stale(resolved, derived.stated_numbers(resolved, start), values)
    numbers |= {name: x for name, x in values.items() if name not in model.latents}
    reshaped = _with_parameters(resolved.structure, structure)
    numbers = derived.completed(resolved, reshaped, numbers)
    state = _initial_state(reshaped, numbers)
    numbers = {key: x for key, x in numbers.items() if key != BEGINNING} | values
    positions = Positions.of(resolved.at_start(start, checked=False))
    network = NamedNetwork(numbers, structure, positions, derived.behaviour(resolved))
    return network, positions.state_of(state, np if known(state) else jnp)


def _with_parameters(stated: Structure, changed: Structure) -> Structure:
    """The stated structure, latents and all, with the parameters' new shapes."""
    definitions = tuple(changed.definitions_of[one.name] for one in stated.definitions)
    return replace(stated, definitions=definitions)


def _initial_state(structure: Structure, numbers: dict[str, Any]) -> Counts:
    """In NumPy, and so checked, unless it depends on a value that is being traced."""
    reads = frozenset().union(*(part.initial.reads for part in structure.compartments))
    compiled = Scope(structure, numbers, {}, jnp, nan_if_out_of_range)
    if structure.beginning:
        return rounded(compiled, numbers[BEGINNING], jnp.asarray(0.5))
    plain = known([value for name, value in numbers.items() if name in reads])
    return (Scope(structure, numbers, {}) if plain else compiled).initial_counts()


def as_distribution(
    model: Model,
    parameters: Mapping[str, Any] | None = None,
    *,
    days: float | None = None,
    num_steps: int | None = None,
    dynamics: str | None = None,
) -> Any:
    """A named model as the state-transition class of its dynamics. Observations are left out.

    Args:
        parameters: Values in place of the stated ones, which may be traced. Each latent needs one.
        days: How long it runs. Continuous dynamics without it run to extinction.
        num_steps: In continuous time, a limit on the events of a draw. By default there is none.
    """
    if not isinstance(model, Model):
        raise InputError("model", f"should be a Model, but is {model!r:.60}.")
    model = model.set(dynamics=dynamics) if dynamics and dynamics != model.dynamics else model
    if model.dynamics == "sde" or not model.flows:
        raise InputError("dynamics", "needs flows, and discrete, continuous or ode dynamics.")
    for name in (name for name, flow in model.flows.items() if flow.at):
        raise InputError(f"flows.{name}.at", "moves people in jumps, which these classes cannot.")
    start = model.origin
    days = None if days is None else float(as_scalar("days", days, POSITIVE))
    network, state = _network(model, parameters or {}, start, days)
    shared = network, network.incidence_matrix, state
    if model.dynamics == "continuous":
        end = None if days is None else start + days
        return ContinuousTimeStateTransitionModel(*shared, num_steps, start, end_time=end)
    step = 1.0 if model.dynamics == "ode" else model.step or DEFAULT_DISCRETE_STEP
    if days is None or num_steps is not None or off_grid(np.array(days), step):
        raise InputError("days", f"is needed in place of num_steps, as a multiple of {step:.10g}.")
    require_room("days", round(days / step), "Run for fewer.")
    if model.dynamics == "ode":
        return DeterministicStateTransitionModel(*shared, round(days) + 1, start)
    return DiscreteTimeStateTransitionModel(*shared, round(days / step), start, step)
