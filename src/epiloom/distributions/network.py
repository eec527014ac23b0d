"""A model by position: states and transitions are numbered, and the state is [unit, state]."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epiloom.dynamics.transitions import Counts, Route, Transition, Transitions
from epiloom.errors import InputError
from epiloom.model.expressions import NON_NEGATIVE, past_rounding
from epiloom.numerics.derivatives import nan_unless, with_finite_slopes
from epiloom.numerics.traced import Traced, traced

Ends = tuple[tuple[int | None, int | None], ...]
"""Each transition's source and destination, with None for the outside."""

RateFunctions = Sequence[Callable[[Any, Any], Any]] | Callable[[Any, Any], Sequence[Any]]
STATIC = {"static": True}


def incidence_of(ends: Ends, states: int) -> np.ndarray:
    matrix = np.zeros((states, len(ends)))
    for column, own in enumerate(ends):
        for row, change in zip(own, (-1, 1), strict=True):
            if row is not None:
                matrix[row, column] = change
    return matrix


def most_events(ends: Ends, state: np.ndarray) -> int | None:
    """A bound on the number of events from [unit, state], if there are no births and no cycles."""
    states = state.shape[1]
    moves = np.zeros(states + 1)  # the last is the outside
    for _ in range(states + 1):
        for source, target in ends:
            if source is None:
                return None
            moves[source] = max(moves[source], 1 + moves[-1 if target is None else target])
    return max(1, int(np.sum(state @ moves[:-1]))) if moves.max() <= states else None


def words_for(levels: Mapping[str, Sequence[str]], cell: int) -> list[str]:
    """Each axis and its level, at a flat index."""
    place = np.unravel_index(cell, tuple(map(len, levels.values())))
    return [
        f"{axis} {own[int(index)]}"
        for (axis, own), index in zip(levels.items(), place, strict=True)
    ]


class Network(ABC):
    """A pytree that gives `Transitions`, and translates between their counts and positions."""

    @property
    @abstractmethod
    def states(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def flows(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def ends(self) -> Ends: ...

    @property
    @abstractmethod
    def cells(self) -> tuple[int, ...]:
        """The shape of a compartment, whose cells in C order are the units."""

    @property
    def levels(self) -> dict[str, tuple[str, ...]] | None:
        """The labels along each dimension of `cells`, if the model has names."""
        return None

    @property
    def read_states(self) -> Sequence[int]:
        """Those whose counts the rates may depend on."""
        return range(len(self.states))

    @abstractmethod
    def bind(self, counts: Counts, guarded: bool = True) -> tuple[Transitions, Any]:
        """The transitions and their parameters. If `guarded`, an invalid rate becomes NaN."""

    @property
    def incidence_matrix(self) -> np.ndarray:
        return incidence_of(self.ends, len(self.states))

    def split(self, array: Array, names: Sequence[str]) -> Counts:
        """An array [..., unit, name] as an array for each name."""
        shape = (*array.shape[:-2], *self.cells)
        return {name: array[..., index].reshape(shape) for index, name in enumerate(names)}

    def joined(self, arrays: Counts, names: Sequence[str], leading: tuple[int, ...] = ()) -> Array:
        """The inverse of `split`."""
        parts = [jnp.broadcast_to(arrays[name], (*leading, *self.cells)) for name in names]
        return jnp.stack(parts, axis=-1).reshape(*leading, -1, len(names))

    def __call__(self, time: Array, state: Array) -> tuple[Array, ...]:
        """Each transition's rate in each unit, valid or not."""
        counts = self.split(jnp.asarray(state, float), self.states)
        transitions, parameters = self.bind(counts, guarded=False)
        rates = transitions.rates(jnp.asarray(time, float), counts, parameters)
        return tuple(self.joined(rates, self.flows).T)

    def name_unit(self, unit: int) -> str:
        return ", ".join(words_for(self.levels, unit)) if self.levels else f"unit {unit}"

    def place(self, flow: int, unit: int, time: Any) -> str:
        """Where a fault is, for a message."""
        return f"transition {self.flows[flow]}, {self.name_unit(unit)}, t = {float(time):.6g}"


def transitions_between(network: Network) -> tuple[Transition, ...]:
    states = network.states
    return tuple(
        Transition(
            name,
            None if source is None else states[source],
            () if target is None else (Route(states[target]),),
        )
        for name, (source, target) in zip(network.flows, network.ends, strict=True)
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FunctionNetwork(Network):
    """An incidence matrix and rate functions, with what those close over as the leaves."""

    rates: Traced
    shape: tuple[int, int] = field(metadata=STATIC)  # of the state
    incidence: Ends = field(metadata=STATIC)

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(f"state {index}" for index in range(self.shape[1]))

    @property
    def flows(self) -> tuple[str, ...]:
        return tuple(map(str, range(len(self.incidence))))

    @property
    def ends(self) -> Ends:
        return self.incidence

    @property
    def cells(self) -> tuple[int, ...]:
        return self.shape[:1]

    def bind(self, counts: Counts, guarded: bool = True) -> tuple[Transitions, Any]:
        states, program = self.states, self.rates.program
        feels = [slot in program.downstream(program.arguments[1:]) for slot in program.results]

        def rates(time: Array, counts: Counts) -> Counts:
            state = self.joined(counts, states)
            table = {}
            given = self.rates(time, state, perform=with_finite_slopes)
            for name, (source, _), rate, felt in zip(
                self.flows, self.ends, given, feels, strict=True
            ):
                if source is None:
                    rate = past_rounding(jnp, rate, state.sum(axis=1)) if felt else rate
                    rate = jnp.broadcast_to(rate, self.cells)  # each unit has its own births
                table[name] = nan_unless(NON_NEGATIVE.holds, rate) if guarded else rate
                if felt and source is not None:
                    # Dividing by an empty unit is harmless where there is nobody to move
                    excused = (counts[states[source]] == 0) & ~jnp.isfinite(rate)
                    table[name] = jnp.where(excused, 0.0, table[name])
            return table

        flows = transitions_between(self)
        like = {name: counts[name] for name in states}
        transitions = Transitions(flows, lambda t, x, f: f(t, {name: x[name] for name in states}))
        return transitions, traced(rates, np.float64(0), like).folded()


def _ends_of(incidence_matrix: Any) -> Ends:
    try:
        matrix = np.asarray(incidence_matrix, float)
    except jax.errors.TracerArrayConversionError:
        raise InputError(
            "incidence_matrix", "must be known when compiling. Build it with NumPy, or outside jit."
        ) from None
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(
            "incidence_matrix", "needs a row for each state and a column for each transition."
        )
    ends = []
    for index, column in enumerate(matrix.T):
        if sorted(column[column != 0]) not in ([-1, 1], [-1], [1]):
            raise InputError(
                f"incidence_matrix, transition {index}",
                f"has the column {column.tolist()}. It needs -1 at the source and 1 at the "
                "destination, or only one of them for a death or a birth. Rows are states.",
            )
        rows = {change: row for row, change in enumerate(column)}
        ends.append((rows.get(-1), rows.get(1)))
    return tuple(ends)


def network_of(functions: RateFunctions, incidence_matrix: Any, shape: tuple[int, ...]) -> Network:
    """The network of gemlib's arguments, for a state of this shape."""
    if isinstance(functions, Network):
        return functions
    ends, states = _ends_of(incidence_matrix), len(incidence_matrix)
    if len(shape) != 2 or shape[1] != states or not shape[0]:
        raise InputError(
            "initial_state",
            f"has the shape {shape}, but needs a row for each unit and a column for each of the "
            f"incidence matrix's {states} states.",
        )

    if not (
        callable(functions) or (isinstance(functions, Iterable) and all(map(callable, functions)))
    ):
        advice = "Write a constant rate as lambda t, state: 0.1."
        raise InputError("transition_rate_fn", f"should be a list of functions. {advice}")

    def rates(time: Array, state: Array) -> list[Array]:
        given = (
            functions(time, state) if callable(functions) else [f(time, state) for f in functions]
        )
        if len(given) != len(ends):
            problem = f"gives {len(given)} rates, but the incidence matrix has {len(ends)} columns."
            raise InputError("transition_rate_fn", problem)
        for index, rate in enumerate(given):
            if np.shape(rate) not in ((), (1,), shape[:1]):
                problem = f"gives the shape {np.shape(rate)}, but should give () or {shape[:1]}."
                raise InputError(f"transition_rate_fn, transition {index}", problem)
        return [jnp.asarray(rate, float) for rate in given]

    state = jax.ShapeDtypeStruct(shape, np.float64)
    return FunctionNetwork(traced(rates, np.float64(0), state), (shape[0], states), ends)
