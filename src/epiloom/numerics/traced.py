"""A Python function taken apart into its operations and the numbers that it closes over.

The operations are hashable and the numbers are ordinary arguments, so a closure can cross `jit`
and a custom derivative. It also shows which results depend on which arguments.
"""

import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

Values = dict[int, Any]
"""What has been computed so far, by slot."""


class Operation(NamedTuple):
    primitive: Primitive
    settings: tuple[tuple[str, Any], ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def __call__(self, *operands: Any) -> Any:
        return self.primitive.bind(*operands, **self.primitive.get_bind_params(dict(self.settings)))


def run(
    operations: Iterable[Operation],
    values: Values,
    perform: Callable[..., Any] = Operation.__call__,
) -> Values:
    """The values, with the results of these operations added."""
    values = dict(values)
    for operation in operations:
        result = perform(operation, *(values[slot] for slot in operation.inputs))
        results = result if operation.primitive.multiple_results else [result]
        values.update(zip(operation.outputs, results, strict=True))
    return values


@dataclass(frozen=True)
class Program:
    """Operations on numbered slots. Equal programs compute the same function."""

    operations: tuple[Operation, ...]
    arguments: tuple[int, ...]
    constants: tuple[int, ...]
    results: tuple[int, ...]
    result_structure: Any

    def downstream(self, slots: Iterable[int], blocked: Container[int] = ()) -> set[int]:
        """These slots, and all that depend on any of them other than through a `blocked` one."""
        reached = set(slots)
        for operation in self.operations:
            if any(slot in reached and slot not in blocked for slot in operation.inputs):
                reached.update(operation.outputs)
        return reached

    def needed_for(self, slots: Iterable[int]) -> list[Operation]:
        """The operations that these slots depend on, in order."""
        wanted, needed = set(slots), []
        for operation in reversed(self.operations):
            if wanted.intersection(operation.outputs):
                wanted.update(operation.inputs)
                needed.append(operation)
        return needed[::-1]

    @cached_property
    def reads_first_argument(self) -> bool:
        return not self.downstream(self.arguments[:1]).isdisjoint(self.results)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function as a pytree, whose leaves are the numbers in it. It takes the traced shapes."""

    program: Program = field(metadata={"static": True})
    constants: tuple[Any, ...]

    @property
    def values(self) -> Values:
        return dict(zip(self.program.constants, self.constants, strict=True))

    def folded(self) -> "Traced":
        """The same function, with all that reads no argument worked out now."""
        program = self.program
        varying = program.downstream(program.arguments)
        later = tuple(one for one in program.operations if varying.intersection(one.inputs))
        now = [one for one in program.operations if varying.isdisjoint(one.inputs)]
        values, read = run(now, self.values), {slot for one in later for slot in one.inputs}
        kept = tuple(slot for slot in values if slot in read or slot in program.results)
        return Traced(
            replace(program, operations=later, constants=kept), tuple(map(values.get, kept))
        )

    def __call__(self, *arguments: Any, perform: Callable[..., Any] = Operation.__call__) -> Any:
        program = self.program
        given = dict(zip(program.arguments, jax.tree.leaves(arguments), strict=True))
        values = run(program.operations, self.values | given, perform)
        return jax.tree.unflatten(program.result_structure, [values[s] for s in program.results])


def traced(function: Callable[..., Any], *examples: Any) -> Traced:
    """Trace a function afresh, at arguments shaped like the examples."""
    closed, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*examples)
    arguments = tuple(range(len(jax.tree.leaves(examples))))
    fresh = itertools.count(len(arguments))
    constants: Values = {}
    operations: list[Operation] = []

    def constant(value: Any, variable: Any) -> int:
        slot = next(fresh)
        plain = isinstance(value, jax.Array)
        constants[slot] = value if plain else np.asarray(value, variable.aval.dtype)
        return slot

    def inline(closed: Any, inputs: Sequence[int]) -> tuple[int, ...]:
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        slots.update(
            zip(jaxpr.constvars, map(constant, closed.consts, jaxpr.constvars), strict=True)
        )

        def read(atoms: Iterable[Any]) -> tuple[int, ...]:
            return tuple(constant(a.val, a) if isinstance(a, Literal) else slots[a] for a in atoms)

        for equation in jaxpr.eqns:
            operands = read(equation.invars)
            if equation.primitive.name == "jit":
                outputs = inline(equation.params["jaxpr"], operands)
            else:
                outputs = tuple(next(fresh) for _ in equation.outvars)
                settings = tuple(equation.params.items())
                operations.append(Operation(equation.primitive, settings, operands, outputs))
            slots.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    results = inline(closed, arguments)
    program = Program(
        tuple(operations), arguments, tuple(constants), results, jax.tree.structure(shapes)
    )
    return Traced(program, tuple(constants.values()))
