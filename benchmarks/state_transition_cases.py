"""The cases that `state_transition_speed.py` times, written once for gemlib and for epiloom.

Run as `python state_transition_cases.py LIBRARY`, it prints their timings as JSON.
"""

import importlib
import json
import sys
import time

import jax
import numpy as np

LIBRARY = importlib.import_module(f"{sys.argv[1]}.distributions")
SIR = np.array([[-1.0, 0], [1, -1], [0, 1]])
GAMMA, RANGE = 0.1, 2.0


def coupled_units(units, people, steps):
    """Beta -> a discrete SIR model whose units are all coupled."""
    coupling = np.random.default_rng(0).uniform(0, 2 / units, (units, units)) + np.eye(units)
    state = np.tile([people, 0.0, 0.0], (units, 1))
    state[0] += np.array([-1, 1, 0]) * max(people // 1000, 3)

    def model(beta):
        rates = [lambda t, x: beta * (coupling @ x[:, 1]) / x.sum(axis=1), lambda t, x: GAMMA]
        return LIBRARY.DiscreteTimeStateTransitionModel(rates, SIR, state, num_steps=steps)

    return model


def one_unit(beta):
    rates = [lambda t, x: beta * x[:, 1] / 10_000, lambda t, x: GAMMA]
    state = np.array([[9980.0, 20, 0]])
    return LIBRARY.ContinuousTimeStateTransitionModel(rates, SIR, state, num_steps=20_000)


def individuals(count, events, named):
    """Beta -> an SIR model of people scattered at unit density, with an exponential kernel.

    gemlib has no named models, so it runs the same one as rate functions.
    """
    places = np.random.default_rng(0).uniform(0, count**0.5, (count, 2))
    infected = 1.0 * (np.arange(count) < 10)
    if named and sys.argv[1] == "epiloom":
        import epiloom

        model = epiloom.Model(
            compartments=["S", "I", "R"],
            dynamics="continuous",
            strata={"person": {"levels": count}},
            distances={"d": {"axis": "person", "geometry": "planar", "coordinates": places}},
            parameters={"beta": 0.02},
            initial={"S": 1 - infected, "I": infected},
            flows={
                "infection": {"from": "S", "to": "I", "rate": f"beta * (exp(-d / {RANGE}) @ I)"},
                "recovery": {"from": "I", "to": "R", "rate": GAMMA},
            },
        )
        return lambda beta: epiloom.as_distribution(model, {"beta": beta}, num_steps=events)
    kernel = jax.numpy.asarray(np.exp(-np.linalg.norm(places[:, None] - places, axis=2) / RANGE))
    state = np.column_stack([1 - infected, infected, 0 * infected])
    return lambda beta: LIBRARY.ContinuousTimeStateTransitionModel(
        [lambda t, x: beta * (kernel @ x[:, 1]), lambda t, x: GAMMA], SIR, state, num_steps=events
    )


def timed(function, *arguments):
    """The result, the seconds of the first call, and the least of those that follow."""
    seconds = []
    while len(seconds) < 3 or (sum(seconds[1:]) < 1.5 and len(seconds) < 50):
        began = time.perf_counter()
        result = jax.block_until_ready(function(*arguments))
        seconds.append(time.perf_counter() - began)
    return result, {"first": seconds[0], "seconds": min(seconds[1:])}


def drawing(model, shape=()):
    return timed(jax.jit(lambda key: model.sample(shape, seed=key)), jax.random.key(1))[1]


def per_event(model):
    events, timing = timed(jax.jit(lambda key: model.sample(seed=key)), jax.random.key(1))
    return timing | {"seconds": timing["seconds"] / int(np.isfinite(events.time).sum())}


def scoring(build, beta, transform=lambda function: function):
    events = build(beta).sample(seed=jax.random.key(1))
    score = jax.jit(transform(lambda beta, events: build(beta).log_prob(events)))
    return timed(score, beta, events)[1]


CASES = {
    "discrete, 3 units, 1,000 draws": lambda: drawing(coupled_units(3, 100, 70)(0.15), (1000,)),
    "discrete, 380 units, a draw": lambda: drawing(coupled_units(380, 100_000, 100)(0.15)),
    "discrete, 380 units, log_prob": lambda: scoring(coupled_units(380, 100_000, 100), 0.15),
    "discrete, 380 units, with its gradient": lambda: scoring(
        coupled_units(380, 100_000, 100), 0.15, jax.value_and_grad
    ),
    "one unit of 10,000, an event": lambda: per_event(one_unit(0.3)),
    "1,000 individuals, an event": lambda: per_event(individuals(1000, 2000, False)(0.02)),
    "1,000 individuals, log_prob": lambda: scoring(individuals(1000, 2000, False), 0.02),
    "1,000 individuals, named, an event": lambda: per_event(individuals(1000, 2000, True)(0.02)),
    "1,000 individuals, named, log_prob": lambda: scoring(individuals(1000, 2000, True), 0.02),
    "5,000 individuals, named, an event": lambda: per_event(individuals(5000, 2000, True)(0.02)),
}

if __name__ == "__main__":
    print(json.dumps({name: case() for name, case in CASES.items()}))
