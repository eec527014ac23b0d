"""Markov kernels for parameters and hidden events, which compose as Metropolis-within-Gibbs."""

from epiloom.mcmc.density import Density, from_numpyro
from epiloom.mcmc.feasible import feasible_events
from epiloom.mcmc.initial import InitialState
from epiloom.mcmc.kernel import Kernel
from epiloom.mcmc.moves import Move
from epiloom.mcmc.parameters import NUTS, RandomWalk
from epiloom.mcmc.routes import AddDelete, Transfer
from epiloom.mcmc.sampling import sample

__all__ = [
    "NUTS",
    "AddDelete",
    "Density",
    "InitialState",
    "Kernel",
    "Move",
    "RandomWalk",
    "Transfer",
    "feasible_events",
    "from_numpyro",
    "sample",
]
