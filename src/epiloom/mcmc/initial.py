"""Changing the initial state, with early events that make up for it."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epiloom.errors import require_known
from epiloom.mcmc.density import Position, Target
from epiloom.mcmc.events import Learned, OnEvents, intensity
from epiloom.mcmc.kernel import any_below, chance_of, chosen, tuned
from epiloom.mcmc.ledger import Change, History, Ledger
from epiloom.numerics import draws
from epiloom.numerics.elementary import log
from epiloom.numerics.keys import child, uniform

_WANTED, _WIDEST = 0.25, 30.0


def _remedies(ledger: Ledger, hidden: np.ndarray) -> np.ndarray:
    """[root, transition, state]: the events that carry one person too many there to the root.

    A negative number takes events back. A state that hidden transitions do not join to the root
    keeps its surplus.
    """
    incidence = ledger.incidence
    remedies = np.zeros((len(incidence), *incidence.T.shape))
    links: list[tuple[int, Any, Any]] = [
        (flow, *ends)
        for flow, ends in enumerate(ledger.network.ends)
        if hidden[flow] and None not in ends
    ]
    for root, remedy in enumerate(remedies):
        reached = [root]
        for near in reached:
            for flow, source, target in links:
                far = {source: target, target: source}.get(near, near)
                if far not in reached:
                    remedy[:, far] = remedy[:, near]
                    remedy[flow, far] = 1 if far == source else -1
                    reached.append(far)
    return remedies


def _made_up(
    key: Array, ledger: Ledger, history: History, weights: Array, needed: Array
) -> tuple[Change, Array]:
    """So many more events of each transition and unit, each lot at one early step.

    The ratio allows for choosing those steps: among the events for fewer, and by weight for more.
    """
    steps, free = ledger.shape[1], ledger.ties_in(None) == 0
    reach = 0.5 * (2.0 * steps) ** uniform(child(key, "reach"))
    early = free * jnp.exp(-jnp.minimum(jnp.arange(steps) / reach, 200))[:, None]

    def chances(events: Array, adding: Array) -> Array:
        own = early * jnp.where(adding[:, None], weights, events)
        total = own.sum(axis=1, keepdims=True)
        return own / jnp.where(total > 0, total, 1)

    onward = chances(history.events, needed > 0)
    step = (onward / -log(uniform(key, onward.shape))).argmax(axis=1, keepdims=True)
    touched = (jnp.arange(steps)[:, None] == step) & (needed != 0)[:, None]
    gain = touched * needed[:, None]
    later = jnp.maximum(history.events + gain, 0)
    ratios = jnp.where(onward > 0, chances(later, needed < 0) / onward, 0)
    return Change(None, gain, ledger.gains(gain), touched), log(jnp.where(touched, ratios, 1)).sum()


@dataclass(frozen=True)
class InitialState(OnEvents):
    """Changes one entry of a `part` that the initial state rests on, and the hidden events with it.

    Where more people start as infected, as many early infections go, or else more removals come,
    so that later counts stay as they were. A part with a discrete support moves in whole steps,
    and half the time another entry along its last dimension takes the opposite step.

    Attributes:
        entries: The flat indices to choose among; by default all.
    """

    part: str
    entries: tuple[int, ...] | None = None

    def _entries(self, position: Position) -> np.ndarray:
        require_known("kernel", "part", [self.part], position)
        return np.array(self.entries or range(np.size(position[self.part])))

    def start(self, density: Target, position: Position) -> Learned:
        return self._learned(density, position, jnp.zeros(len(self._entries(position))))

    def _shifted(self, key: Array, part: Array, entry: Array, scale: Array, whole: bool) -> Array:
        stride = scale * draws.normal(child(key, "stride")) * 4 ** -uniform(child(key, "size"))
        if not whole:
            return part.ravel().at[entry].add(stride).reshape(part.shape)
        stride = (jnp.sign(stride) + jnp.trunc(stride)).astype(part.dtype)
        width = part.shape[-1] if part.ndim else 1
        other = (
            entry - entry % width + (entry + 1 + any_below(child(key, "other"), width - 1)) % width
        )
        back = stride * (width > 1) * (uniform(child(key, "paired")) < 0.5)
        return part.ravel().at[entry].add(stride).at[other].add(-back).reshape(part.shape)

    def step(
        self, density: Target, key: Array, position: Position, tuning: Learned, adapting: Array
    ) -> tuple[Position, Learned]:
        entries, weights = self._entries(position), intensity(tuning.usual.events)
        whole = density.support(self.part, position).is_discrete

        def attempt(turn: Array, now: Any) -> Any:
            (here, score), learned = now
            log_scales, turns = learned.log_scales, learned.turns
            own, ledger = child(key, turn), density.ledger(self.name, here)
            kind = any_below(child(own, "entry"), len(entries))
            given = here[self.part], jnp.take(entries, kind), jnp.exp(log_scales[kind]), whole
            there = here | {self.part: self._shifted(own, *given)}
            surplus = (density.ledger(self.name, there).initial - ledger.initial).T
            remedies = _remedies(ledger, self.hidden_in(ledger))
            # One choice more than there are roots makes up for nothing.
            root = any_below(child(own, "root"), len(remedies) + 1)
            remedy = jnp.take(remedies, root, axis=0, mode="fill", fill_value=0)
            history = ledger.open(here[self.name])
            needed = jnp.nan_to_num(remedy @ surplus)
            change, log_ratio = _made_up(child(own, "events"), ledger, history, weights, needed)
            later = ledger.after(child(own, "times"), history, change)
            there[self.name] = ledger.value(later)
            new_score = density(there)
            if ledger.has_times:
                moved = density.ledger(self.name, there)
                of_counts = moved.of_counts(moved.open(there[self.name]))
                log_ratio += of_counts - ledger.of_counts(history)
            possible = (later.events >= 0).all() & (log_ratio > -jnp.inf)
            crowded = possible & ledger.is_crowded(history, change.events.sum())
            chance = (possible & ~crowded) * chance_of(new_score - score + log_ratio)
            accepted = uniform(own) < chance
            log_scale = tuned(log_scales[kind], 2 * (chance - _WANTED), turns[kind], adapting)
            log_scale = log_scale.clip(0 if whole else -_WIDEST, _WIDEST)
            return chosen(accepted, (there, new_score), (here, score)), learned._replace(
                log_scales=log_scales.at[kind].set(log_scale),
                turns=turns.at[kind].add(adapting * 1.0),
                tally=learned.tally.plus(1, accepted, adapting, crowded),
            )

        first = (position, density(position)), tuning
        (position, _), tuning = lax.fori_loop(0, self.times, attempt, first)
        history = density.ledger(self.name, position).open(position[self.name])
        return position, self._taught(tuning, history, adapting)
