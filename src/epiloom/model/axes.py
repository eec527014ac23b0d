"""Arrays whose dimensions are named axes.

A matrix over one axis twice has the axes `age` and `age'`. The primed one is the column, which
`@` sums over.
"""

import functools
import operator
import string
from collections.abc import Callable, Container, Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from epiloom.errors import InputError
from epiloom.numerics.matrices import Pairs

PRIME = "'"
_SPARSE_USE = (
    "distances with a within can be combined with numbers, with values along their own axis and "
    "with matrices over the same pairs, and then applied with @."
)


class Labelled(NamedTuple):
    """A NumPy or JAX array with a name for each dimension, or a value for each of some pairs."""

    values: Any
    axes: tuple[str, ...] = ()
    pairs: Pairs | None = None

    def along(self, axes: Sequence[str]) -> Any:
        """The values laid out for `axes`, with length 1 along those that they lack."""
        if self.pairs:
            raise InputError("", _SPARSE_USE)
        if not self.axes or self.axes == tuple(axes):
            return self.values
        order = [self.axes.index(axis) for axis in axes if axis in self.axes]
        spread = tuple(slice(None) if axis in self.axes else None for axis in axes)
        return self.values.transpose(order)[spread]

    def total(self, over: Sequence[str]) -> "Labelled":
        """The sum over some axes."""
        if not over:
            return self
        kept = tuple(axis for axis in self.axes if axis not in over)
        values = self.along(self.axes)  # which refuses pairs
        return Labelled(values.sum(tuple(map(self.axes.index, over))), kept)

    def summed_to(self, kept: Container[str]) -> "Labelled":
        """The sum over all axes but some."""
        return self.total([axis for axis in self.axes if axis not in kept])


def primed(axes: Sequence[str]) -> tuple[str, ...]:
    """Axis names with each repeat marked as a column."""
    return tuple(axis + PRIME * axes[:index].count(axis) for index, axis in enumerate(axes))


def all_axes(operands: Sequence[Labelled]) -> tuple[str, ...]:
    """Every axis of any operand, in order of appearance."""
    return tuple(dict.fromkeys(axis for operand in operands for axis in operand.axes))


def elementwise(function: Callable[..., Any], *operands: Labelled) -> Labelled:
    """Apply a function cell by cell, matching axes by name."""
    for sparse in (operand for operand in operands if operand.pairs):
        return sparse._replace(values=function(*(_at_pairs(one, sparse) for one in operands)))
    axes = all_axes(operands)
    return Labelled(function(*(operand.along(axes) for operand in operands)), axes)


def pooled(parts: Iterable[Labelled], kept: Container[str]) -> Labelled:
    """The sum of several arrays, over all axes but some."""
    totals = [part.summed_to(kept) for part in parts]
    return elementwise(lambda *terms: functools.reduce(operator.add, terms), *totals)


def _at_pairs(value: Labelled, sparse: Labelled) -> Any:
    pairs = sparse.pairs
    if pairs is None or value.pairs is pairs or not value.axes:
        return value.values
    if value.pairs or not set(value.axes) <= set(sparse.axes):
        raise InputError("", _SPARSE_USE)
    places = dict(zip(sparse.axes, (pairs.rows, pairs.columns), strict=True))
    return value.values[tuple(places[axis] for axis in value.axes)]


def _renamed(value: Labelled, names: dict[str, str]) -> Labelled:
    return value._replace(axes=tuple(names.get(axis, axis) for axis in value.axes))


def _columns(value: Labelled) -> dict[str, str]:
    return {axis.removesuffix(PRIME): axis for axis in value.axes if axis.endswith(PRIME)}


def contract(xp: ModuleType, left: Labelled, right: Labelled) -> Labelled:
    """`C @ x` = sum over j of C[i][j] x[j]; likewise `x @ C`, and the dot product `w @ x`."""
    varies_by = right.axes
    if (columns := _columns(left)) and not _columns(right):
        right, summed = _renamed(right, columns), set(columns.values())
    elif (columns := _columns(right)) and not _columns(left):
        swap = columns | {column: axis for axis, column in columns.items()}
        return contract(xp, _renamed(right, swap), left)
    elif len(left.axes) == 1 and not columns:
        columns, summed = {left.axes[0]: ""}, set(left.axes)
    else:
        raise InputError(
            "",
            "@ needs a square matrix on one side only, or a vector on its left. For any other "
            "product write sum(A * x, axis).",
        )
    for axis in columns:
        if axis not in varies_by:
            raise InputError("", f"@ sums over {axis}, but one side does not vary by it.")
    if left.pairs:
        (axis,), (column,) = columns, summed
        others = tuple(other for other in right.axes if other != column)
        entries = left.values if left.axes[0] == axis else left.values[left.pairs.mirror]
        return Labelled(left.pairs.times(entries, right.along((column, *others))), (axis, *others))
    axes = all_axes([left, right])
    kept = tuple(axis for axis in axes if axis not in summed)
    letters = dict(zip(axes, string.ascii_letters, strict=False))
    words = ["".join(letters[axis] for axis in group) for group in (left.axes, right.axes, kept)]
    return Labelled(xp.einsum("{},{}->{}".format(*words), left.values, right.values), kept)
