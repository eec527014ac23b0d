"""A named model by position: its cells are the units, and its flows the transitions."""

import datetime
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epiloom.data.timeline import off_grid
from epiloom.distributions.checks import as_floats, as_scalar, known, require
from epiloom.distributions.continuous import ContinuousTimeStateTransitionModel
from epiloom.distributions.deterministic import DeterministicStateTransitionModel
from epiloom.distributions.discrete import DiscreteTimeStateTransitionModel
from epiloom.distributions.network import STATIC, Ends, Network
from epiloom.dynamics import wiring
from epiloom.dynamics.prepare import behaviour
from epiloom.dynamics.schedule import DEFAULT_DISCRETE_STEP
from epiloom.dynamics.system import nan_if_out_of_range
from epiloom.dynamics.transitions import Counts, Transitions
from epiloom.errors import InputError, require_known
from epiloom.model.expressions import FINITE, POSITIVE, Constant, Held
from epiloom.model.model import Model
from epiloom.model.scope import Scope, unguarded
from epiloom.model.structure import Definition, Structure
from epiloom.numerics.loops import require_room


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NamedNetwork(Network):
    numbers: dict[str, Any]
    structure: Structure = field(metadata=STATIC)
    behaviour: Hashable = field(metadata=STATIC)

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.structure.compartments)

    @property
    def flows(self) -> tuple[str, ...]:
        return tuple(flow.name for flow in self.structure.flows)

    @property
    def ends(self) -> Ends:
        position: dict[str | None, int] = {name: row for row, name in enumerate(self.states)}
        return tuple((position.get(f.source), position.get(f.target)) for f in self.structure.flows)

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels.values()))

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        return self.structure.levels

    def bind(self, counts: Counts, guarded: bool = True) -> tuple[Transitions, Any]:
        numbers = jax.tree.map(jnp.asarray, self.numbers)
        scope = Scope(
            self.structure, numbers, {}, jnp, nan_if_out_of_range if guarded else unguarded
        )
        return wiring.transitions_of(self.structure, False), wiring.settled(scope, counts)


def _parameter(model: Model, name: str, value: Any) -> Definition:
    """A parameter's definition as these numbers: one, or an array over its axes or the model's."""
    structure = model.resolved.structure
    stated = next(one.expression for one in structure.definitions if one.name == name)
    options = [(), *([stated.axes] if isinstance(stated, Constant) else []), tuple(model.strata)]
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
) -> NamedNetwork:
    require_known("parameters", "name", given, [*model.parameters, *model.arrays, *model.latents])
    for name in model.latents.keys() - given.keys():
        raise InputError(
            f"latents.{name}",
            "is random, and the events' law is conditional on it. Give its value, or its path with "
            "a value for each period, among the parameters.",
        )
    values = {name: as_floats(f"parameters.{name}", value) for name, value in given.items()}
    structure = model.resolved.structure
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
        fixed=structure.fixed | steady,
    )
    numbers = model.resolved.with_matrices(values) | values
    return NamedNetwork(numbers, structure, behaviour(model.resolved))


def _initial_state(model: Model, network: NamedNetwork, given: Mapping[str, Any]) -> Any:
    """In NumPy, and so checked, unless it depends on a value that is being traced."""
    structure = network.structure
    reads = frozenset().union(*(part.initial.reads for part in structure.compartments))
    if known([value for name, value in given.items() if name in reads]):
        counts = Scope(structure, network.numbers, {}).initial_counts()
        return np.stack([counts[name].ravel() for name in network.states], axis=-1)
    counts = Scope(structure, network.numbers, {}, jnp, nan_if_out_of_range).initial_counts()
    return network.joined(counts, network.states)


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
    start = 0.0 if isinstance(model.start, datetime.date) else model.start or 0.0
    days = None if days is None else float(as_scalar("days", days, POSITIVE))
    network = _network(model, parameters or {}, start, days)
    shared = network, network.incidence_matrix, _initial_state(model, network, parameters or {})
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
