"""Runs a posterior's draws on past the data."""

import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from jax import Array

from epiloom.dynamics.prepare import Prepared
from epiloom.dynamics.simulation import sample_paths
from epiloom.inference.posterior import Posterior
from epiloom.numerics.batch import member, width
from epiloom.numerics.loops import Progress, require_room
from epiloom.state_space import Carrier, with_own_parameters


def run_ahead(
    future: Prepared, posterior: Posterior, key: Array, draws: int, progress: Progress | None = None
) -> dict[str, np.ndarray]:
    """Paths that each keep one draw's parameters and state, with new process and report noise."""
    joint = Carrier(posterior.states, posterior.parameters)
    require_room("draws", draws * width(member(joint, 0)), "Ask for fewer draws.")
    starts = member(joint, np.arange(draws) % len(posterior))
    space = with_own_parameters(future.space, operator.or_)
    return sample_paths(replace(future, space=space), key, draws, starts, progress)


def allotted(weights: Mapping[str, float], draws: int) -> dict[str, int]:
    """Whole shares of the draws, for those that get any."""
    counts = np.diff(np.round(draws * np.cumsum([0, *weights.values()]))).astype(int)
    return {name: int(count) for name, count in zip(weights, counts, strict=True) if count}
