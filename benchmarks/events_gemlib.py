"""Fits metapop by gemlib's data-augmentation MCMC, for `events_speed.py`. Prints JSON."""

import json
import sys
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gemlib import mcmc
from gemlib.distributions import DiscreteTimeStateTransitionModel

MOVES = 200_000
INCIDENCE = np.array([[-1.0, 0], [1, -1], [0, 1]])


class Position(NamedTuple):
    log_betas: jax.Array
    events: jax.Array


def main(given):
    mixing, initial, start = (np.array(given[x], float) for x in ("mixing", "initial", "events"))

    def log_density(log_betas, events):
        betas = jnp.exp(log_betas)
        rates = [
            lambda t, x: (betas[0] * x[:, 1] + betas[1] * (mixing @ x[:, 1])) / x.sum(axis=1),
            lambda t, x: jnp.full(len(initial), 0.1),
        ]
        law = DiscreteTimeStateTransitionModel(rates, INCIDENCE, initial, len(start))
        return law.log_prob(events) + (np.array([0.5, 0.2]) * log_betas - 10 * betas).sum()

    def on_events(kernel):
        return mcmc.MwgStep(kernel, "events", lambda _: {"initial_conditions": initial})

    def chain(units, shift, count, rounds):
        move = mcmc.discrete_time.move_events(INCIDENCE, 0, units, shift, count)
        occult = mcmc.discrete_time.right_censored_events_mh(INCIDENCE, 0, (79, 100), 1)
        kernel = mcmc.MwgStep(mcmc.adaptive_rwmh(), "log_betas")
        kernel >>= rounds * (on_events(move) >> on_events(occult))
        first = Position(jnp.log(jnp.array([0.1, 0.01])), jnp.asarray(start))
        return lambda key: mcmc.mcmc(MOVES // rounds, kernel, log_density, first, key)[0][0]

    for tuning in given["tunings"]:
        began, key = time.perf_counter(), jax.random.key(given["seed"])
        compiled = jax.jit(chain(*tuning)).lower(key).compile()
        ready = time.perf_counter()
        beta1 = np.exp(compiled(key))[:, 0].tolist()
        seconds = time.perf_counter() - ready
        print(json.dumps({"compile": ready - began, "seconds": seconds, "beta1": beta1}))


if __name__ == "__main__":
    main(json.load(sys.stdin))
