"""Times each way of fitting, and compares its posterior with the exact one on a grid.

python benchmarks/engine_accuracy.py [METHOD ...]

The boarding school's data are read from the folder that EPILOOM_REFERENCE_DATA names, if it is set.
"""

import itertools
import os
import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
from scipy import special, stats

import epiloom

jax.config.update("jax_enable_compilation_cache", False)  # so that a first call compiles

MODELS = Path(__file__).parents[1] / "tests" / "reference"
METHODS = ("auto", "pmmh", "nuts", "eki", "liu-west", "abc", "map", "if2")
SEEDS = 2
GRID_POINTS = {1: 81, 2: 25, 3: 11}  # along each axis, by the number of parameters
GRID_SDS, GRID_PARTICLES = 5, 5000


def cases():
    """Each has lognormal priors only, which keeps the grid's weights simple."""
    for name in ("seirs", "sir_small"):
        yield name, epiloom.load(MODELS / f"{name}.toml"), MODELS / f"{name}.csv"
    priors = epiloom.load(MODELS / "sir_small.toml").priors
    yield "sir_large", epiloom.load(MODELS / "sir_large.toml", priors), MODELS / "sir_large.csv"
    if shared := os.environ.get("EPILOOM_REFERENCE_DATA"):
        data = Path(shared) / "oracles" / "pomp" / "boarding_school_flu.csv"
        yield "boarding_school", epiloom.load(MODELS / "boarding_school.toml"), data
    ode = epiloom.load(MODELS / "sir_small.toml", {"dynamics": "ode", "step": None})
    seeds = epiloom.Prior(prior="lognormal", mean=20, sd=20, value=10)
    ode = ode.set(parameters=ode.parameters | {"seeds": seeds}, initial={"S": 1e5, "I": "seeds"})
    run = epiloom.simulate(ode, days=150).isel(draw=0, time=slice(1, None))
    yield "noise-free ODE", ode, run["cases"].to_dataframe()


def on_a_grid(model, data, rough):
    """The posterior's means and sds. Rough draws only place the grid, along their own axes."""
    logs, size = np.log(rough), rough.shape[1]
    line = np.linspace(-GRID_SDS, GRID_SDS, GRID_POINTS[size])
    offsets = np.array(list(itertools.product(line, repeat=size)))
    points = logs.mean(axis=0) + offsets @ np.linalg.cholesky(np.atleast_2d(np.cov(logs.T))).T
    score = epiloom.log_likelihood(model, data, epiloom.ParticleFilter(particles=GRID_PARTICLES))
    scores = [
        float(score(dict(zip(model.priors, np.exp(point), strict=True)), jax.random.key(index)))
        for index, point in enumerate(points)
    ]
    variances = np.log1p([(prior.sd / prior.mean) ** 2 for prior in model.priors.values()])
    centres = np.log([prior.mean for prior in model.priors.values()]) - variances / 2
    prior = stats.norm.logpdf(points, centres, np.sqrt(variances)).sum(axis=1)
    weights = special.softmax(scores + prior)
    if weights[np.abs(offsets).max(axis=1) == GRID_SDS].sum() > 0.01:
        raise SystemExit("The grid does not hold the posterior.")
    mean = weights @ np.exp(points)
    return mean, np.sqrt(weights @ (np.exp(points) - mean) ** 2)


def main():
    warnings.simplefilter("ignore", UserWarning)
    print(
        "model            method    first s  later s  error in sds  sd ratio     least ESS  doubts"
    )
    for name, model, data in cases():
        rough = epiloom.fit(model, data, seed=SEEDS).posterior.to_dataarray().values
        mean, sd = on_a_grid(model, data, rough.reshape(len(rough), -1).T)
        print(f"{name:<17}exact: {mean.round(4)} ± {sd.round(4)}", flush=True)
        for method in sys.argv[1:] or METHODS:
            jax.clear_caches()
            fits, seconds = [], []
            for seed in range(SEEDS):
                began = time.perf_counter()
                fits.append(epiloom.fit(model, data, method, seed=seed))
                seconds.append(time.perf_counter() - began)
            means, sds, ess = (
                np.array([x.parameters[k] for x in fits]) for k in ("mean", "sd", "ess")
            )
            doubted = sum(not fit.verdict.trusted for fit in fits)
            print(
                f"{name:<17}{method:<10}{seconds[0]:>7.1f}{np.median(seconds[1:]):>9.1f}"
                f"{np.max(np.abs(means - mean) / sd):>14.2f}{np.min(sds / sd):>6.2f} to "
                f"{np.max(sds / sd):<5.2f}{ess.min():>8.0f}{doubted:>8}",
                flush=True,
            )


if __name__ == "__main__":
    main()
