"""What kernels sample: a density over named parts, of which some may be histories of events."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints

from epiloom.distributions.base import StateTransitionDistribution
from epiloom.errors import InputError, unknown
from epiloom.mcmc.ledger import Ledger
from epiloom.mcmc.ledgers import ledger_of

Position = dict[str, Any]
_NUMPYRO = threading.RLock()  # all threads share its one stack of handlers


class Target(ABC):
    """A pytree. Its log density is `rest` plus that of each history, which a `Ledger` keeps."""

    @abstractmethod
    def rest(self, position: Position) -> Array: ...

    @abstractmethod
    def ledgers(self, position: Position) -> dict[str, Ledger]: ...

    def support(self, name: str, position: Position) -> constraints.Constraint:
        return constraints.real

    def order(self, position: Position) -> list[str]:
        """The parts, each after any that its support rests on."""
        return list(position)

    def ledger(self, name: str, position: Position) -> Ledger:
        if name not in (ledgers := self.ledgers(position)):
            raise unknown("kernel", "history of events", name, ledgers)
        return ledgers[name]

    def without(self, names: Collection[str], position: Position) -> Array:
        """The log density, less the terms of some histories."""
        others = [(x, position[k]) for k, x in self.ledgers(position).items() if k not in names]
        return sum((x.log_prob(x.open(value)) for x, value in others), self.rest(position))

    def __call__(self, position: Position) -> Array:
        return self.without((), position)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Density(Target):
    """A log density over a dictionary of parts.

    Attributes:
        log_density: A JAX function of the position, for all but the laws of `events`.
        events: For each part that is a history, its state-transition distribution or a function
            of the position that gives it.
        supports: A NumPyro constraint for each part that is not free to be any real number.
    """

    log_density: Callable[[Position], Any] = lambda position: 0.0
    events: Mapping[str, Any] = field(default_factory=dict)
    supports: Mapping[str, constraints.Constraint] = field(default_factory=dict)

    def rest(self, position: Position) -> Array:
        inside = [x(position[name]).all() for name, x in self.supports.items()]
        return jnp.where(
            jnp.array(inside, bool).all(), jnp.sum(self.log_density(position)), -jnp.inf
        )

    def ledgers(self, position: Position) -> dict[str, Ledger]:
        def law(given: Any) -> Any:
            return given if isinstance(given, StateTransitionDistribution) else given(position)

        return {name: ledger_of(name, law(given)) for name, given in self.events.items()}

    def support(self, name: str, position: Position) -> constraints.Constraint:
        return self.supports.get(name, constraints.real)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class _OfNumPyro(Target):
    model: Callable[[], Any]

    def _sites(self, position: Position) -> dict[str, Any]:
        def value_of(site: dict[str, Any]) -> Any:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["name"] not in position:
                raise InputError(
                    "position", f"lacks {site['name']}. Give every latent site a value."
                )
            return position[site["name"]]

        with _NUMPYRO:
            trace = handlers.trace(
                handlers.substitute(self.model, substitute_fn=value_of)
            ).get_trace()
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        latent = [name for name, site in sites.items() if not site["is_observed"]]
        for name in position.keys() - set(latent):
            raise unknown("position", "latent site", name, latent)
        return sites

    @staticmethod
    def _is_history(site: dict[str, Any]) -> bool:
        plain = site["scale"] is None and not site["is_observed"]
        return plain and isinstance(site["fn"], StateTransitionDistribution)

    def rest(self, position: Position) -> Array:
        def term(site: dict[str, Any]) -> Array:
            law, value = site["fn"], site["value"]
            terms = law.log_prob(value) * (1 if site["scale"] is None else site["scale"])
            if site["is_observed"]:
                return terms.sum()
            # NumPyro leaves the support to its own samplers, and may score values outside it.
            return jnp.where(law.support(value).all(), terms.sum(), -jnp.inf)

        others = [site for site in self._sites(position).values() if not self._is_history(site)]
        return sum(map(term, others), jnp.zeros(()))

    def ledgers(self, position: Position) -> dict[str, Ledger]:
        sites = self._sites(position).items()
        return {name: ledger_of(name, site["fn"]) for name, site in sites if self._is_history(site)}

    def support(self, name: str, position: Position) -> constraints.Constraint:
        return self._sites(position)[name]["fn"].support

    def order(self, position: Position) -> list[str]:
        return list(self._sites(position))


def from_numpyro(model: Callable[..., Any], *arguments: Any, **keywords: Any) -> Target:
    """The joint density of a NumPyro model, whose parts are its latent sites."""
    return _OfNumPyro(functools.partial(model, *arguments, **keywords))
