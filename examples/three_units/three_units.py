"""gemlib's worked example: an SIR epidemic on three connected units of 100 people."""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
from numpyro.distributions import Gamma
from numpyro.infer.util import log_density

from epiloom import DiscreteTimeStateTransitionModel

INCIDENCE = np.array([[-1, 0], [1, -1], [0, 1]])  # rows S, I, R; columns infection, removal
INITIAL_STATE = np.array([[99, 1, 0], [100, 0, 0], [100, 0, 0]])
CONNECTIONS = np.array(
    [
        [0, 2.1629545460551136, 9.653214611189975],
        [5.745005337275046, 0, 3.5490518026974427],
        [8.830089761589903, 6.3256039029641435, 0],
    ]
)


def epidemic(within, between):
    def infection(t, state):
        infected = state[:, 1]
        return (within * infected + between * CONNECTIONS @ infected) / state.sum(axis=1)

    def removal(t, state):
        return 0.1

    return DiscreteTimeStateTransitionModel(
        [infection, removal], INCIDENCE, INITIAL_STATE, num_steps=100
    )


def joint():
    beta1 = numpyro.sample("beta1", Gamma(0.5, 10))
    beta2 = numpyro.sample("beta2", Gamma(0.2, 10))
    return numpyro.sample("events", epidemic(beta1, beta2))


def plot(totals):
    figure, panel = plt.subplots(figsize=(9, 4), layout="constrained")
    for curves, name, colour in zip(
        totals.T, "SIR", ["#2166ac", "#d6604d", "#4d9221"], strict=True
    ):
        panel.plot(curves, color=colour, alpha=0.2, linewidth=1)
        panel.plot([], color=colour, label=name)
    panel.set(xlabel="day", ylabel="people in all three units", title="100 epidemics")
    figure.legend(loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    model = epidemic(0.1, 0.01)
    states = model.compute_state(model.sample(100, seed=0))
    plot(states.sum(axis=2)).savefig("three_units.png")

    events = numpyro.handlers.seed(joint, 9)()
    score, _ = log_density(joint, (), {}, {"beta1": 0.05, "beta2": 0.005, "events": events})
    print(f"A draw from the joint model has {events[..., 0].sum():.0f} infections.")
    print(f"Its log density at beta1 = 0.05 and beta2 = 0.005 is {score:.4f}.")
