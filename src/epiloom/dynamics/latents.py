"""How latents move. Each is held as its distance from the median, on the link's scale."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from epiloom.model.scope import Scope
from epiloom.model.structure import Process, Structure
from epiloom.numerics import draws
from epiloom.numerics.batch import any_in_batch
from epiloom.numerics.elementary import polynomial
from epiloom.numerics.keys import child
from epiloom.numerics.stand_in import Key, root

Deviations = dict[str, Array]

_MOST_SHARES = 10_000  # in one period
# (2x - 4 tanh(x / 2)) / x^3 in powers of x^2, for where the difference would lose its digits.
_BRIDGE_SERIES = (1 / 6, -1 / 60, 17 / 10080, -31 / 181440)


def held_as(latent: Process) -> tuple[str, ...]:
    """Its names in the state."""
    return (latent.name, f"{latent.name}.slope") if latent.kind == "trend" else (latent.name,)


def all_held(structure: Structure) -> list[str]:
    """The names of all the latents' arrays in the state."""
    return [name for latent in structure.latents for name in held_as(latent)]


def initial(latent: Process, key: Key, scope: Scope) -> Deviations:
    shape = scope.shape(latent.axes)
    spreads = [(key, latent.initial_sd), (child(key, "slope"), latent.slope_sd)]
    deviations = [
        scope.value(sd) * draws.normal(own, shape) if sd else jnp.zeros(shape)
        for own, sd in spreads
    ]
    if latent.slope:
        deviations[1] += scope.value(latent.slope)
    return dict(zip(held_as(latent), deviations, strict=False))


def _trend(
    key: Key, level: Array, slope: Array, sigma: Array, tau: Array | None, days: Array
) -> list[Array]:
    """The slope's move, and the level's given that: exact, however long the period."""
    later = _diffused(child(key, "slope"), slope, sigma, tau, days)
    if tau is None:
        weight, variance = days / 2, days**3 / 12
    else:
        x = days / tau
        direct = tau**2 * (2 * x - 4 * jnp.tanh(x / 2))
        series = days**2 * x * polynomial(_BRIDGE_SERIES, x * x)
        weight, variance = tau * jnp.tanh(x / 2), jnp.where(x < 0.05, series, direct)
    shock = sigma * root(variance) * draws.normal(key, level.shape)
    return [level + weight * (slope + later) + shock, later]


def _diffused(key: Key, now: Array, sigma: Array, tau: Array | None, days: Array) -> Array:
    """The exact move of Brownian motion or, with a `tau`, of Ornstein and Uhlenbeck's process."""
    shock = draws.normal(key, now.shape)
    if tau is None:
        return now + sigma * jnp.sqrt(days) * shock
    return jnp.exp(-days / tau) * now + sigma * root(-jnp.expm1(-2 * days / tau)) * shock


def _relative_gamma(key: Key, variance: Array) -> Array:
    """A gamma draw of mean 1."""
    shape = 1 / jnp.where(variance == 0, 1.0, variance)
    return jnp.where(variance == 0, 1.0, draws.gamma(key, shape) / shape)


def _marks(latent: Process, key: Key, scope: Scope, count: Array) -> Array:
    """What so many arrivals bring together. Each share is one of what the others left."""
    if latent.size:
        size = scope.value(latent.size)
        if not latent.size_sd:
            return count * size
        spread = (scope.value(latent.size_sd) / size) ** 2 / jnp.maximum(count, 1)
        return count * size * _relative_gamma(key, spread)
    assert latent.share is not None
    share = jnp.broadcast_to(scope.value(latent.share), count.shape)
    if not latent.concentration:
        return 1 - (1 - share) ** count
    concentration = scope.value(latent.concentration)

    def arrive(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, taken = carry
        mark = jnp.where(number < count, draws.beta(child(key, number), share, concentration), 0)
        return number + 1, taken + mark * (1 - taken)

    nothing = jnp.where(count <= _MOST_SHARES, 0 * share, jnp.nan)
    count = jnp.where(count <= _MOST_SHARES, count, 0)
    first = jnp.asarray(0), nothing
    return lax.while_loop(lambda carry: any_in_batch(carry[0] < count), arrive, first)[1]


def moved(latent: Process, key: Key, state: Deviations, scope: Scope, days: Array) -> Deviations:
    """The latent after a move that spans `days`. With 0 it holds."""
    now = [state[name] for name in held_as(latent)]
    if latent.rate:
        expected = jnp.broadcast_to(scope.value(latent.rate) * days, now[0].shape)
        marks = _marks(latent, child(key, "marks"), scope, draws.poisson(key, expected))
        return {latent.name: jnp.where(days > 0, marks, now[0])}
    assert latent.sigma is not None
    sigma, tau = scope.value(latent.sigma), scope.value(latent.tau) if latent.tau else None
    if latent.kind == "gamma_noise":
        variance = jnp.broadcast_to(sigma**2 / jnp.where(days > 0, days, jnp.inf), now[0].shape)
        later = [jnp.where(days > 0, _relative_gamma(key, variance) - 1, now[0])]
    elif latent.kind == "trend":
        later = _trend(key, now[0], now[1], sigma, tau, days)
    else:
        later = [_diffused(key, now[0], sigma, tau, days)]
    return dict(zip(held_as(latent), later, strict=True))


def natural(latent: Process, deviation: Array, scope: Scope) -> Array:
    """The value that formulas read."""
    median = scope.value(latent.median)
    if latent.link == "log":
        return median * jnp.exp(deviation)
    if latent.link == "logit":
        return jax.nn.sigmoid(jax.scipy.special.logit(median) + deviation)
    return median + deviation
