"""The one error that bad input raises, and helpers for wording it."""

import difflib
import warnings
from collections.abc import Iterable

MOST_LISTED = 12
TOP_LEVEL = "is a top-level key. In a model file, move it above the first [table]."


class InputError(ValueError):
    """Input that epiloom refuses: where the fault is, what it is and what to do about it."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(place, problem)
        self.place = place
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}" if self.place else self.problem

    def within(self, place: str, separator: str = ".") -> "InputError":
        """The same fault, in a larger whole."""
        return InputError(separator.join(filter(None, [place, self.place])), self.problem)


def listing(names: Iterable[object]) -> str:
    """Join names for a message, cutting a long list short."""
    shown = [str(name) for name in names]
    more = len(shown) - MOST_LISTED
    return ", ".join(shown[:MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def counted(count: int, thing: str, things: str = "") -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {things or thing + 's'}"


def unknown(place: str, kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest that is."""
    valid = [str(choice) for choice in choices]
    given = str(name).lower()

    def likeness(choice: str) -> float:
        return difflib.SequenceMatcher(None, given[:100], choice.lower()).ratio()

    problem = f"unknown {kind} {str(name)[:100]!r}."
    if not valid:
        return InputError(place, f"{problem} None is declared.")
    if likeness(nearest := max(valid, key=likeness)) > 0:
        problem += f" Did you mean {nearest!r}?"
    return InputError(place, f"{problem} Choices: {listing(valid)}.")


def require_known(
    place: str, kind: str, names: Iterable[object], choices: Iterable[object]
) -> None:
    """Refuse the first of `names` that is not among `choices`."""
    valid = dict.fromkeys(choices)
    for name in names:
        if name not in valid:
            raise unknown(place, kind, name, valid)


def warn_of(messages: Iterable[str]) -> None:
    """Pass warnings on to the caller of a public function."""
    for message in messages:
        warnings.warn(message, stacklevel=3)
