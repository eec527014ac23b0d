"""The times at which a function of (time, state) jumps or kinks, whatever the state.

A solver that stepped across `(t > 10.4) * (t < 10.5)` could miss it altogether. So each
comparison, rounding and remainder that depends on time alone is watched, and a change in any of
them is located by bisection.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.traced import Operation, Traced, Values, run

_PROBES = np.arange(1, 17) / 16  # for a smooth curve that crosses a threshold and back
_HALVINGS = 60
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ROUNDINGS = ("floor", "ceil", "round", "sign")


def _is_stepwise(operation: Operation, values: Values) -> bool:
    """Whether it turns a float into something that changes only in jumps."""
    first, result = values[operation.inputs[0]], values[operation.outputs[0]]
    if operation.primitive.name == "convert_element_type":
        return first.dtype == float and not jnp.issubdtype(result.dtype, jnp.floating)
    return first.dtype == float and operation.primitive.name in _COMPARISONS + _ROUNDINGS


def _branch(operation: Operation, values: Values) -> tuple[Array, Array] | None:
    """Which branch an operation is on, and the smooth quantity that decides it."""
    name, result = operation.primitive.name, values[operation.outputs[0]]
    first, last = values[operation.inputs[0]], values[operation.inputs[-1]]
    if first.dtype != float:
        return None
    if name in _COMPARISONS:
        return (jnp.sign(first - last) if name in ("eq", "ne") else result), first - last
    if _is_stepwise(operation, values):
        return result, first
    if name == "abs":
        return first > 0, first
    if name in ("min", "max"):
        return first > last, first - last
    if name == "rem":
        return jnp.round((first - result) / last), first / last
    return None


class Switches:
    """Those of a function whose first argument is the time.

    Attributes:
        exist: Whether it has any.
        drifts: Whether it changes with time between them.
    """

    def __init__(self, function: Traced) -> None:
        program, self._values = function.program, function.values
        self._time = program.arguments[0]
        by_time = program.downstream([self._time]) - program.downstream(program.arguments[1:])
        used = program.needed_for(program.results)
        self._watched = [one for one in used if by_time.intersection(one.outputs)]
        self._operations = program.needed_for(by_time)
        self.exist = bool(jax.eval_shape(self._branches, np.float64(0)))
        shapes = jax.eval_shape(self._values_at, np.float64(0))
        stepwise = {one.outputs[0] for one in self._watched if _is_stepwise(one, shapes)}
        self.drifts = bool(program.downstream([self._time], stepwise).intersection(program.results))

    def _values_at(self, time: Array) -> Values:
        return run(self._operations, self._values | {self._time: time})

    def _branches(self, time: Array) -> list[tuple[Array, Array]]:
        values = self._values_at(time)
        return [pair for one in self._watched if (pair := _branch(one, values))]

    def _changed(self, before: Array, after: Array) -> Array:
        """A flag for each element of each watched operation. NaN is a branch like any other."""
        pairs = zip(self._branches(before), self._branches(after), strict=True)
        return jnp.hstack([((a != b) & ((a == a) | (b == b))).ravel() for (a, _), (b, _) in pairs])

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

    def shift(self, before: Array, after: Array) -> Array:
        """Zero, with the derivative of a bracketed switch's time, by the implicit function rule."""

        def levels(time: Array) -> Array:
            return jnp.hstack([level.ravel() for _, level in self._branches(time)])

        changed = self._changed(before, after)
        level, slope = jax.jvp(levels, (lax.stop_gradient(before),), (np.float64(1),))
        level, slope = level[changed.argmax()], lax.stop_gradient(slope[changed.argmax()])
        moving = changed.any() & (slope != 0) & jnp.isfinite(level)
        return jnp.where(moving, lax.stop_gradient(level) - level, 0) / jnp.where(moving, slope, 1)
