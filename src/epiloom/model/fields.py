"""The kinds of value that a model's fields accept."""

import numbers
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import jax
import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, PlainValidator

from epiloom.errors import InputError
from epiloom.model.formula import Names, parse


class Block:
    """Many numbers as one read-only array, since lists of them would be slow to build."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers = np.array(numbers, float)
        self.numbers.setflags(write=False)
        if not np.isfinite(self.numbers).all():
            raise InputError("", "holds a number that is not finite.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Block) and np.array_equal(self.numbers, other.numbers)

    def __repr__(self) -> str:
        return f"<numbers of shape {self.numbers.shape}>"


Value = float | str | Callable[..., Any] | tuple[Any, ...] | dict[str, Any] | Block
"""A number, a formula or a function; or one for each level, in a list or by name."""

MOST_AXES = 8
_LARGEST_LIST = 1000


def as_value(given: Any, depth: int = 0) -> Value:
    """Plain numbers, text, tuples and dicts, from those or their NumPy and pandas forms."""
    if isinstance(given, Block):
        return given
    if isinstance(given, np.ndarray | jax.Array) and given.dtype.kind in "biuf":
        given = np.asarray(given, float)
        if given.size > _LARGEST_LIST and not depth:
            return Block(given)
    if isinstance(given, pd.DataFrame):
        given = given.to_dict("index")
    elif isinstance(given, pd.Series):
        given = given.to_dict()
    elif hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, numbers.Real) and not isinstance(given, bool):
        if not abs(float(given)) < np.inf:
            raise InputError("", f"is {given}, but must be a finite number.")
        return float(given)
    if isinstance(given, str) or callable(given):
        return given
    if isinstance(given, Mapping) and depth < MOST_AXES:
        inner = depth + (given.keys() != {"axes", "values"})
        return {str(level): as_value(part, inner) for level, part in given.items()}
    if isinstance(given, list | tuple) and depth < MOST_AXES:
        return tuple(as_value(part, depth + 1) for part in given)
    raise InputError(
        "", f"should be a number or a formula, or one for each level, but is {given!r:.80}."
    )


def as_array(value: Value) -> np.ndarray:
    """Plain numbers as an array, which is empty if the value holds anything else."""
    try:
        return value.numbers if isinstance(value, Block) else np.array(value, float)
    except (TypeError, ValueError):
        return np.empty(0)


def as_number(given: Any) -> float:
    """A number, or arithmetic on numbers such as "1 / 12"."""
    if isinstance(given, str):
        with np.errstate(all="ignore"):
            given = parse(given).evaluate(Names()).values
    if not isinstance(value := as_value(given), float):
        raise InputError("", f"should be a number, but is {given!r:.80}.")
    return value


# The type after a validator is what the JSON Schema lets a model file hold.
WrittenValue = float | str | list[Any] | dict[str, Any]
ValueField = Annotated[Value, PlainValidator(lambda given: as_value(given), WrittenValue)]
_ARITHMETIC = BeforeValidator(as_number, float | str)
Number = Annotated[float, _ARITHMETIC]
Positive = Annotated[float, Field(gt=0), _ARITHMETIC]
Days = Annotated[float, Field(ge=1e-4), _ARITHMETIC]
