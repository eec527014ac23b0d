"""The joint density of a model's parameters, its hidden events and its data."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from epiloom.distributions.named_network import NamedNetwork, Positions
from epiloom.distributions.network import STATIC
from epiloom.dynamics import latents, wiring
from epiloom.dynamics.beginnings import rounded
from epiloom.dynamics.schedule import Step
from epiloom.dynamics.system import BEGINNING, Numbers, State, System
from epiloom.inference.charts import Atlas, log_prior
from epiloom.inference.events.grid import Grid
from epiloom.inference.events.suitability import exact_streams
from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.ledger import Ledger
from epiloom.mcmc.ledgers import StepLedger, TimeLedger
from epiloom.mcmc.starting import NAME as EVENTS
from epiloom.model.axes import Labelled
from epiloom.model.expressions import Constant
from epiloom.model.scope import Scope
from epiloom.model.structure import CLOCK, Definition, Process, Structure
from epiloom.model.timed import Held
from epiloom.numerics.batch import member
from epiloom.numerics.resampling import running_total
from epiloom.numerics.stand_in import StandIn

PARAMETERS = "parameters"
"""Standard normal in the prior: the atlas's coordinates, any rounding, and the latents' shocks."""

_PENALTY = 200.0  # for each person by whom a report is missed, during the search for a start


@functools.lru_cache(maxsize=64)
def _of_flows(structure: Structure, held: tuple[Held, ...]) -> Structure:
    """The flows alone, with each latent as a known path."""
    paths = [Definition(x.path.key, f"latents.{x.path.key}", x) for x in held]
    definitions = (*structure.definitions, *paths)
    return replace(structure, definitions=definitions, latents=(), streams=(), beginning=None)


def _wandered(latent: Process, every: float, shocks: Array, scope: Scope) -> State:
    """The latent's deviations before its first move, and after each."""

    def key(normals: Array) -> StandIn:
        return StandIn(lambda labels, shape: normals[len(labels)].reshape(shape))

    def move(now: State, normals: Array) -> tuple[State, State]:
        return latents.moved(latent, key(normals), now, scope, jnp.asarray(every)), now

    last, earlier = lax.scan(move, latents.initial(latent, key(shocks[0]), scope), shocks[1:])
    return {name: jnp.concatenate([earlier[name], x[None]]) for name, x in last.items()}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ModelDensity(Target):
    """Over `PARAMETERS` and `EVENTS`.

    Attributes:
        noisy: The streams that are scored. Exact ones only tie events together.
        held: Each latent as a path, and `shocks` the shape of those that drive it.
        moves: How often each latent has moved by each row.
        floor: Above 0 while a start is sought, when nothing is quite impossible.
    """

    system: System = field(metadata=STATIC)
    positions: Positions = field(metadata=STATIC)
    has_times: bool = field(metadata=STATIC)
    noisy: tuple[str, ...] = field(metadata=STATIC)
    held: tuple[Held, ...] = field(metadata=STATIC)
    shocks: tuple[tuple[int, ...], ...] = field(metadata=STATIC)
    numbers: Numbers
    atlas: Atlas
    edges: Any
    ties: Any
    cuts: Any
    opens: dict[str, Any]
    closes: Any
    moves: dict[str, Any]
    steps: Step  # that end at the rows
    seen: dict[str, Any]
    floor: Any

    @classmethod
    def of(cls, grid: Grid) -> "ModelDensity":
        target, structure = grid.target, grid.structure
        schedule, exact = target.prepared.schedule, exact_streams(target.model)
        noisy = [stream for stream in structure.streams if stream not in exact]
        ties, most = np.zeros(grid.shape, np.int32), 0
        for stream in exact:
            labels = grid.labels(stream)
            ties, most = np.where(labels > 0, most + labels, ties), most + labels.max()
        moves = {k: np.cumsum(x > 0)[schedule.rows] for k, x in schedule.steps.moves.items()}
        held = [
            Held(
                Constant(x.name, x.axes), target.timeline.origin, target.model.latents[x.name].every
            )
            for x in structure.latents
        ]
        return cls(
            system=target.prepared.system,
            positions=grid.positions,
            has_times=grid.has_times,
            noisy=tuple(stream.name for stream in noisy),
            held=tuple(held),
            shocks=tuple(
                (1 + int(moves[x.name][-1]), len(latents.held_as(x)), *structure.shape(x.axes))
                for x in structure.latents
            ),
            numbers=target.prepared.numbers,
            atlas=target.atlas,
            edges=grid.edges,
            ties=ties if exact else None,
            cuts=None if (cuts := grid.cuts(noisy)).all() else cuts,
            opens=grid.opens,
            closes=grid.closes,
            moves=moves,
            steps=member(schedule.steps, schedule.rows),
            seen=dict(target.seen),
            floor=np.float64(0),
        )

    @property
    def sizes(self) -> list[int]:
        """Of the parts of `PARAMETERS`."""
        rounds = bool(self.system.structure.beginning)
        return [self.atlas.size, int(rounds), *map(math.prod, self.shocks)]

    def rest(self, position: Position) -> Array:
        return log_prior(position[PARAMETERS])

    def ledgers(self, position: Position) -> dict[str, Ledger]:
        return {EVENTS: self.at(position).ledger}

    def at(self, position: Position) -> "Given":
        return Given(self, position[PARAMETERS])


class Given:
    """The model, given its parameters and latents."""

    def __init__(self, density: ModelDensity, vector: Array) -> None:
        self.density, system, structure = density, density.system, density.system.structure
        own, rounding, *shocks = jnp.split(vector, np.cumsum(density.sizes)[:-1])
        self.numbers = system.completed(
            density.numbers | density.atlas.natural(density.atlas.split(own))
        )
        self.scope = scope = Scope(structure, self.numbers, {}, jnp, system.guard)
        self.deviations: State = {}  # by row
        paths = {}
        for latent, held, shape, normals in zip(
            structure.latents, density.held, density.shocks, shocks, strict=True
        ):
            wandered = _wandered(latent, held.every, normals.reshape(shape), scope)
            paths[latent.name] = latents.natural(latent, wandered[latent.name][1:], scope)
            self.deviations |= member(wandered, density.moves[latent.name])
        self.initial = (
            rounded(scope, self.numbers[BEGINNING], ndtr(rounding[0]))
            if structure.beginning
            else scope.initial_counts()
        )
        flows = _of_flows(structure, density.held)
        self.network = NamedNetwork(
            self.numbers | paths, flows, density.positions, system.behaviour
        )
        self.ledger = (TimeLedger if density.has_times else StepLedger)(
            self.network,
            density.positions.state_of(self.initial, jnp),
            density.edges,
            density.ties,
            self._reports if density.noisy else None,
            density.cuts,
            density.floor,
        )

    def tallies(self, events: Any) -> State:
        """Of each signal and flow, from the start until each edge."""
        structure, network = self.scope.structure, self.network
        transitions = wiring.transitions_of(structure, True)
        nobody = wiring.with_hidden(self.scope, jax.tree.map(jnp.zeros_like, self.initial), True)

        def of_step(moved: State) -> State:
            after = transitions.after(nobody, network.gathered(moved, network.positions.flows))
            return {name: after[name] for name in wiring.hidden_axes(structure, True)}

        by_step = jax.vmap(of_step)(self.ledger.named(events, network.flows))
        return {k: running_total(jnp.concatenate([0 * x[:1], x])) for k, x in by_step.items()}

    def states(self, events: Any, counts: Any) -> State:
        """The system's whole state at each row."""
        density, network, structure = self.density, self.network, self.scope.structure
        at_rows = self.ledger.named([x[density.closes] for x in counts], network.states)
        state = jax.vmap(lambda x: network.gathered(x, network.positions.states))(at_rows)
        state = wiring.present(structure, state) | self.deviations
        so_far = self.tallies(events)
        for stream in structure.streams:
            for name in (wiring.tally(gauge.name) for gauge in stream.gauges if gauge.flows):
                opens = density.opens[stream.name]
                state[name] = so_far[name][density.closes] - so_far[name][opens]
        return state | ({CLOCK: density.edges[density.closes]} if structure.shows_R else {})

    def report_terms(self, events: Any, counts: Any) -> State:
        """The log density of each noisy value."""
        density, system = self.density, self.density.system

        def lenient(terms: Array, misses: Array) -> Array:
            excused = (density.floor > 0) & (terms == -jnp.inf)
            return jnp.where(excused, -_PENALTY * (1 + jnp.abs(misses)), terms)

        def of_row(seen: State, state: State, step: Step) -> State:
            terms = system.log_density(seen, state, self.numbers, step)
            means = lax.stop_gradient(system.expected(state, self.numbers, step))
            return {name: lenient(terms[name], seen[name] - means[name]) for name in density.noisy}

        return jax.vmap(of_row)(density.seen, self.states(events, counts), density.steps)

    def _by_unit(self, stream: str, terms: Array) -> Array:
        """[row, unit]. A value that covers several units is shared among them."""
        structure, units = self.scope.structure, self.density.positions.units
        own = Labelled(terms, ("time", *structure.axes_of[stream]))
        own = own.total([axis for axis in own.axes[1:] if axis not in units])
        spread = jnp.broadcast_to(
            own.along(("time", *units)), (len(terms), *structure.shape(units))
        )
        return spread.reshape(len(terms), -1) * (own.values.size / spread.size)

    def _reports(self, events: Any, counts: Any, by_unit: bool) -> Array:
        by_row: Any = sum(
            self._by_unit(name, x) if by_unit else x.reshape(len(x), -1).sum(axis=1, keepdims=True)
            for name, x in self.report_terms(events, counts).items()
        )
        last_steps = jnp.maximum(self.density.closes - 1, 0)
        return jax.ops.segment_sum(by_row, last_steps, len(self.density.edges) - 1)
