"""Field types that `[data]` shares with the rest of a model file."""

import datetime
import math
import numbers
import os
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from epiloom.data.clock import Moment
from epiloom.errors import InputError


def _as_moment(value: Any) -> Moment:
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    try:
        return datetime.date.fromisoformat(str(value).removesuffix(" 00:00:00"))
    except ValueError:
        problem = f"should be a number of days or a date such as 2025-01-31, but is {value!r:.80}."
        raise InputError("", problem) from None


def _as_texts(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, datetime.date) else item for item in items]


def path_as_text(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


# The type after a validator is what the JSON Schema lets a model file hold.
Label = str | float
PathField = Annotated[str, BeforeValidator(path_as_text)]
MomentField = Annotated[Moment, PlainValidator(_as_moment, float | datetime.date)]
OneOrMore = Annotated[tuple[str, ...], BeforeValidator(_as_texts, Label | list[Label])]
