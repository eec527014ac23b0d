"""Bad input is an error wherever its value is known. Under `jit` it makes the result NaN."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epiloom.distributions.network import Network
from epiloom.errors import InputError
from epiloom.model.expressions import NON_NEGATIVE, Range

COUNT = Range(
    "a whole number that is not negative", lambda x: NON_NEGATIVE.holds(x) & (x == x.round())
)


def known(*trees: Any) -> bool:
    """Whether these have values now, and are not being traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def as_floats(place: str, given: Any) -> Any:
    """An array of doubles, which stays in NumPy, and so can be checked, if it has a value."""
    try:
        return np.asarray(given, float) if known(given) else jnp.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(place, f"should be numbers, but is {given!r:.60}.") from None


def require(values: Any, allowed: Range, place: Callable[..., str]) -> None:
    """Refuse the first known value that is out of range. `place` takes its indices."""
    if known(values) and not np.all(holds := allowed.holds(values := np.asarray(values))):
        index = np.unravel_index(np.argmin(holds), values.shape)
        raise InputError(place(*index), f"is {values[index]:.10g}, but must be {allowed.wording}.")


def as_scalar(place: str, given: Any, allowed: Range) -> Any:
    value = as_floats(place, given)
    if value.ndim:
        raise InputError(place, f"should be one number, but has the shape {value.shape}.")
    require(value, allowed, lambda: place)
    return value


def as_size(place: str, given: Any) -> int:
    """A positive whole number that is known when compiling."""
    value = np.asarray(given).tolist() if known(given) else given
    if not (isinstance(value, int | float) and value >= 1 and value % 1 == 0):
        raise InputError(place, f"should be a fixed whole number from 1, but is {given!r:.60}.")
    return int(value)


def require_state(
    network: Network, state: Any, allowed: Range, what: str = "initial_state"
) -> None:
    require(
        state, allowed, lambda *at: f"{what}, {network.states[at[-1]]}, {network.name_unit(at[-2])}"
    )


def rate_fault(network: Network, state: Any, times: Any, otherwise: str) -> InputError:
    """The error for the first invalid rate in a state, at any of some ascending times."""
    times = np.ravel(times)
    rates = np.stack(
        jax.jit(jax.vmap(Network.__call__, (None, 0, None)))(network, times, state), -1
    )
    try:
        require(
            rates,
            NON_NEGATIVE,
            lambda k, unit, flow: f"the rate of {network.place(flow, unit, times[k])}",
        )
    except InputError as error:
        return error
    return InputError(f"at t = {times[0]:.6g}", otherwise)
