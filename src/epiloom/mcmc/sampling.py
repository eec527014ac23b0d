"""`sample`: draws from any density, by any kernel."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import numpy as np
from numpyro import handlers

from epiloom.distributions.checks import COUNT, as_floats, as_size, require
from epiloom.distributions.events import EventList
from epiloom.errors import InputError, require_known
from epiloom.mcmc import chains as running
from epiloom.mcmc.density import Density, Position, Target
from epiloom.mcmc.kernel import Kernel, acceptance
from epiloom.mcmc.ledger import Ledger
from epiloom.mcmc.lists import with_enough_rows, with_equal_rows, with_room, with_rows
from epiloom.numerics.batch import divided_up, joined, member, stacked, width
from epiloom.numerics.keys import child, seed_key
from epiloom.numerics.loops import Progress, require_room
from epiloom.numerics.threads import side_by_side


@dataclass(frozen=True, eq=False)
class Draws:
    """What `sample` gives.

    Attributes:
        parts: Each part of the position, over (chain, draw, ...). `draws[name]` gives one.
        acceptance: The share of each kernel's proposals that were accepted after the warm-up.
        last: Where each chain ended, to go on from.
    """

    parts: dict[str, Any]
    acceptance: dict[str, float]
    last: list[Position]

    def __getitem__(self, name: str) -> Any:
        require_known("draws", "part", [name], self.parts)
        return self.parts[name]


def checked_history(name: str, ledger: Ledger, value: Any) -> Any:
    flows, steps, units = ledger.shape
    if not ledger.has_times:
        if (events := as_floats(name, value)).shape != (steps, units, flows):
            problem = f"has the shape {events.shape}, but needs {(steps, units, flows)}"
            raise InputError(name, f"{problem}: steps, units and transitions.")

        def place(step: int, unit: int, flow: int) -> str:
            return f"{name}, {ledger.network.place(flow, unit, ledger.edges[step])}"

        require(events, COUNT, place)
        return events
    if not isinstance(value, EventList) or value.ndim != 1 or value.truncated:
        raise InputError(name, "should be one EventList that is not truncated.")
    order = np.argsort(value.time, kind="stable")
    return with_rows(EventList(*(np.asarray(x)[order] for x in value)), len(order), flows)


def _as_target(density: Any, position: Any) -> Target:
    def refuse(*_: Any) -> NoReturn:
        advice = "Pass a NumPyro model as from_numpyro(model)."
        raise InputError("density", f"should be a function of the position. {advice}")

    if isinstance(density, Target):
        return density
    try:
        inspect.signature(density).bind(position)
    except TypeError:
        refuse()
    # A NumPyro model of one argument would pass that check, so any of its sites refuses too.
    handlers.substitute(density, substitute_fn=refuse)(jax.tree.map(np.asarray, position))
    return Density(density)


def _checked(density: Target, position: Any) -> Position:
    parts: Position = {
        k: x if isinstance(x, EventList) else np.asarray(x) for k, x in position.items()
    }
    ledgers = density.ledgers(parts)
    require_known("events", "part", ledgers, parts)
    parts |= {name: checked_history(name, x, parts[name]) for name, x in ledgers.items()}
    for name in parts.keys() - ledgers.keys():
        support = density.support(name, parts)
        if not np.all(support(parts[name])):
            raise InputError(f"position, {name}", f"lies outside its support, {support}.")
        parts[name] = parts[name].astype(int if support.is_discrete else float)
    if not np.isfinite(found := running.score(density, parts)):
        advice = " Events must be possible, as those of feasible_events are." * bool(ledgers)
        raise InputError(
            "position", f"has the log density {found}. Start where it is finite.{advice}"
        )
    return parts


def sample(
    kernel: Kernel,
    density: Target | Callable[[Position], Any],
    position: Position | Sequence[Position],
    *,
    warmup: int = 500,
    draws: int = 1000,
    thin: int = 1,
    chains: int = 4,
    keep: Sequence[str] | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Draws:
    """Run chains from one position, or one from each of a list.

    Kernels tune themselves for `warmup` steps, and then never again. Each draw is `thin` steps
    after the last, and holds the parts that `keep` names, by default all.
    """
    if not isinstance(kernel, Kernel):
        raise InputError("kernel", f"should be a Kernel, such as RandomWalk, not {kernel!r:.60}.")
    draws, thin = as_size("draws", draws), as_size("thin", thin)
    several = isinstance(position, list | tuple)
    given: list[Any] = list(position) if several else [position]
    if not given or not all(isinstance(one, Mapping) for one in given):
        raise InputError("position", f"should be a dictionary of parts, but is {position!r:.60}.")
    target = _as_target(density, given[0])
    starts = [_checked(target, one) for one in given]
    starts *= 1 if several else as_size("chains", chains)
    names = list(starts[0]) if keep is None else [keep] if isinstance(keep, str) else keep
    require_known("keep", "part", names, starts[0])
    numbers = len(starts) * draws * width([starts[0][name] for name in names])
    require_room("draws", numbers, "Keep fewer parts or draws.")
    lists = {k: x.shape[0] for k, x in target.ledgers(starts[0]).items() if x.has_times}
    starts = with_room(starts, lists)

    def batch(adapting: bool, chains: list[running.Chain]) -> tuple[list[running.Chain], Any]:
        given = kernel, running.everything, target, 1 if adapting else thin, adapting
        both = side_by_side(functools.partial(running.advanced, *given), chains)
        return [chain for chain, _ in both], [found for _, found in both]

    keys = [child(seed_key(seed, "mcmc"), number) for number in range(len(starts))]
    states = side_by_side(functools.partial(running.begun, kernel, target), keys, starts)
    warm = divided_up(as_size("warmup", warmup), running.BATCH) if warmup else 0
    total, batches = warm + divided_up(draws, running.BATCH), []
    for done in range(total):
        states, found = with_enough_rows(functools.partial(batch, done < warm), states, lists)
        if done >= warm:
            batches.append(stacked([{name: one[name] for name in names} for one in found], axis=1))
        if progress:
            progress(done + 1, total)
    batches = with_equal_rows(batches, {name: lists[name] for name in lists.keys() & names})
    parts = jax.tree.map(lambda x: x.swapaxes(0, 1), member(joined(batches), slice(draws)))
    return Draws(parts, acceptance([x.tuning for x in states]), [x.position for x in states])
