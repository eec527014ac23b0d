"""The times at which a function of (time, state) jumps or kinks, whatever the state.

A solver that stepped across `(t > 10.4) * (t < 10.5)` could miss it altogether. So each
comparison, rounding, remainder and search that depends on time alone is watched, and a change in
any of them is located by bisection.
"""

from collections.abc import Container
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.numerics.batch import any_in_batch, width
from epiloom.numerics.traced import Operation, Traced, Values, run

_PROBES = np.arange(1, 17) / 16  # for a smooth curve that crosses a threshold and back
_HALVINGS = 60
_MOST_NUMBERS = 1_000_000  # of state, times the switches that fall together
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ROUNDINGS = ("floor", "ceil", "round", "sign")


def _jumps(operation: Operation, values: Values, by_time: Container[int]) -> list[int]:
    """The results in which it turns a varying float into something that changes only in jumps."""
    if not any(slot in by_time and values[slot].dtype == float for slot in operation.inputs):
        return []
    rounds = operation.primitive.name in _ROUNDINGS
    return [
        s for s in operation.outputs if rounds or not jnp.issubdtype(values[s].dtype, jnp.floating)
    ]


def _gap(operation: Operation, values: Values, by_time: Container[int], like: Array) -> Array:
    """For a search, such as `searchsorted`: how far what is sought lies from the nearest entry."""
    floats = [slot for slot in operation.inputs if values[slot].dtype == float]
    sought = [values[s] for s in floats if s in by_time and values[s].shape == like.shape]
    entries = [values[s].ravel() for s in floats if s not in by_time]
    if not (sought and entries):
        return sought[0] if sought else jnp.zeros(like.shape)
    gaps = sought[0][..., None] - jnp.concatenate(entries)
    return jnp.take_along_axis(gaps, jnp.abs(gaps).argmin(-1, keepdims=True), -1)[..., 0]


class _Branch(NamedTuple):
    slot: int  # of the result
    side: Array  # which branch each element is on
    level: Array  # the smooth quantity that decides it


def _branches_of(operation: Operation, values: Values, by_time: Container[int]) -> list[_Branch]:
    name, slot = operation.primitive.name, operation.outputs[0]
    first, last, result = values[operation.inputs[0]], values[operation.inputs[-1]], values[slot]
    jumps = _jumps(operation, values, by_time)
    if jumps and name in _COMPARISONS:
        side = jnp.sign(first - last) if name in ("eq", "ne") else result
        return [_Branch(slot, side, first - last)]
    if jumps or first.dtype != float:
        return [_Branch(s, values[s], _gap(operation, values, by_time, values[s])) for s in jumps]
    if name == "abs":
        return [_Branch(slot, first > 0, first)]
    if name in ("min", "max"):
        return [_Branch(slot, first > last, first - last)]
    if name == "rem":
        return [_Branch(slot, jnp.round((first - result) / last), first / last)]
    return []


class Switches:
    """Those of a function whose first argument is the time.

    Attributes:
        exist: Whether it has any.
        drifts: Whether it changes with time between them.
    """

    def __init__(self, function: Traced) -> None:
        program, self._values, self._function = function.program, function.values, function
        self._time = program.arguments[0]
        by_time = program.downstream([self._time]) - program.downstream(program.arguments[1:])
        self._by_time = by_time
        used = program.needed_for(program.results)
        self._watched = [one for one in used if by_time.intersection(one.outputs)]
        self._operations = program.needed_for(by_time)
        self.exist = bool(jax.eval_shape(self._branches, np.float64(0)))
        shapes = jax.eval_shape(self._values_at, np.float64(0))
        stepwise = {slot for one in self._watched for slot in _jumps(one, shapes, by_time)}
        self.drifts = bool(program.downstream([self._time], stepwise).intersection(program.results))

    def _values_at(self, time: Array) -> Values:
        return run(self._operations, self._values | {self._time: time})

    def _branches(self, time: Array) -> list[_Branch]:
        values = self._values_at(time)
        return [x for one in self._watched for x in _branches_of(one, values, self._by_time)]

    def _changed(self, before: Array, after: Array) -> Array:
        """A flag for each element of each watched operation. NaN is a branch like any other."""
        pairs = zip(self._branches(before), self._branches(after), strict=True)
        return jnp.hstack(
            [((a != b) & ((a == a) | (b == b))).ravel() for (_, a, _), (_, b, _) in pairs]
        )

    def _levels(self, time: Array) -> Array:
        return jnp.hstack([branch.level.ravel() for branch in self._branches(time)])

    def bracket(self, start: Array, end: Array) -> tuple[Array, Array]:
        """The last time before the first switch in (start, end] and the first after it.

        Both are `end` if there is none.
        """
        if not self.exist:
            return end, end

        def switched(time: Array) -> Array:
            return self._changed(start, time).any()

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            past = switched(middle)
            return jnp.where(past, ends[0], middle), jnp.where(past, middle, ends[1])

        probes = end - (1 - _PROBES) * (end - start)
        flags = jax.vmap(switched)(probes)
        ends = lax.stop_gradient((start, probes[flags.argmax()]))
        halvings = jnp.where(any_in_batch(flags), _HALVINGS, 0)
        before, after = lax.fori_loop(0, halvings, halve, ends)
        return jnp.where(flags.any(), before, end), jnp.where(flags.any(), after, end)

    def delayed(self, before: Array, after: Array, state: Any) -> Any:
        """Zeros, with the derivative of the state in the times of the bracketed switches.

        A later switch means more of the slope before it. Several may fall together, so they are
        thrown one at a time, each with its own delay by the implicit function rule.
        """
        level, slope = jax.jvp(self._levels, (before,), (np.float64(1),))
        slope, unbroken = lax.stop_gradient((slope, jnp.abs(self._levels(after) - level)))
        moving = self._changed(before, after) & (unbroken < 1e-6 * jnp.abs(slope))
        level = jnp.where(moving, level, 0)
        delays = (lax.stop_gradient(level) - level) / jnp.where(moving, slope, 1)
        room = min(len(moving), max(_MOST_NUMBERS // width(state), 1))
        (chosen,) = jnp.nonzero(moving, size=room, fill_value=len(moving))
        frozen = Switches(lax.stop_gradient(self._function))
        drops = frozen._drops(before, after, lax.stop_gradient(state), moving, chosen)
        delays = jnp.take(delays, chosen, mode="fill", fill_value=0)
        delays = delays * jnp.where(moving.sum() > room, jnp.nan, 1)
        return jax.tree.map(lambda drop: jnp.tensordot(delays, drop, 1), drops)

    def _drops(self, before: Array, after: Array, state: Any, moving: Array, chosen: Array) -> Any:
        """How much the function falls as each chosen switch is thrown."""
        earlier, branches = self._values_at(before), self._branches(before)
        edges = np.cumsum([branch.side.size for branch in branches])[:-1]

        def thrown_up_to(last: Array) -> Any:
            parts = jnp.split(moving & (jnp.arange(len(moving)) > last), edges)
            waiting = {
                x.slot: flags.reshape(x.side.shape)
                for x, flags in zip(branches, parts, strict=True)
            }

            def perform(operation: Operation, *operands: Array) -> Any:
                many, result = operation.primitive.multiple_results, operation(*operands)
                results = [
                    jnp.where(waiting[slot], earlier[slot], x) if slot in waiting else x
                    for slot, x in zip(operation.outputs, result if many else [result], strict=True)
                ]
                return results if many else results[0]

            return self._function(after, state, perform=perform)

        def throw(slopes: Any, index: Array) -> tuple[Any, Any]:
            later = lax.cond(index < len(moving), thrown_up_to, lambda _: slopes, index)
            return later, jax.tree.map(jnp.subtract, slopes, later)

        return lax.scan(throw, self._function(before, state), chosen)[1]
