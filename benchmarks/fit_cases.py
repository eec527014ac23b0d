"""IF2 and PMMH on sir_small, in one library. fit_speed.py runs it and reads its JSON.

python benchmarks/fit_cases.py epiloom|pypomp if2|pmmh
"""

import json
import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd

MODEL = Path(__file__).parents[1] / "tests" / "reference" / "sir_small.toml"
DATA = pd.read_csv(MODEL.with_suffix(".csv"))
CHAINS = 4
PARTICLES, ITERATIONS = {"if2": 2000, "pmmh": 256}, {"if2": 40, "pmmh": 500}


def in_epiloom(method):
    """A whole fit, which also finds its own start, intervals and paths."""
    import epiloom

    model, particles = epiloom.load(MODEL), epiloom.ParticleFilter(particles=PARTICLES[method])
    several = {"searches" if method == "if2" else "chains": CHAINS}
    settings = {"method": method, "iterations": ITERATIONS[method], **several}
    return lambda seed: epiloom.fit(model, DATA, settings, filter=particles, seed=seed).parameters[
        "mean"
    ]


def in_pypomp(method):
    import jax.numpy as jnp
    import pypomp
    from jax.scipy import stats
    from pypomp.proposals import MVNDiagRW
    from pypomp.random import fast_binomial

    def rinit(theta_, key, covars, t0):
        return {"S": 990.0, "I": 10.0, "C": 0.0}

    def rproc(X_, theta_, key, covars, t, dt):
        rates = jnp.array([theta_["beta"] * X_["I"] / 1000, theta_["gamma"]])
        new, gone = fast_binomial(key, jnp.array([X_["S"], X_["I"]]), -jnp.expm1(-rates * dt))
        return {"S": X_["S"] - new, "I": X_["I"] + new - gone, "C": X_["C"] + new}

    def dmeas(Y_, X_, theta_, covars, t):
        return stats.poisson.logpmf(Y_["cases"], X_["C"] + 1e-6)

    logs = pypomp.ParTrans(lambda x: jax.tree.map(jnp.log, x), lambda x: jax.tree.map(jnp.exp, x))
    starts = pypomp.PompParameters([{"beta": 0.2, "gamma": 0.1}] * CHAINS)
    counts = DATA.set_index(DATA.columns[0])[["cases"]].astype(float)
    model = pypomp.Pomp(
        counts, starts, ["S", "I", "C"], 0.0, rinit, rproc,
        dmeas=dmeas, par_trans=logs, nstep=4, accumvars=["C"],
    )  # fmt: skip

    def run(seed):
        sizes, given = (PARTICLES[method], ITERATIONS[method]), {"theta": starts, "thresh": 0.5}
        if method == "if2":
            steps = pypomp.RWSigma({"beta": 0.02, "gamma": 0.02}).geometric_cooling(0.2)
            model.mif(*sizes, steps, key=jax.random.key(seed), **given)
        else:
            steps = MVNDiagRW({"beta": 0.05, "gamma": 0.05})
            model.pmcmc(*sizes, steps, key=jax.random.key(seed), **given)
        return model.traces()[["beta", "gamma"]].tail(ITERATIONS[method] // 4 + 1).mean()

    return run


def main():
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    library, method = sys.argv[1:]
    run, seconds = {"epiloom": in_epiloom, "pypomp": in_pypomp}[library](method), []
    for seed in range(2):
        began = time.perf_counter()
        estimate = np.round(run(seed), 3).tolist()
        seconds.append(time.perf_counter() - began)
    print(json.dumps({"first": seconds[0], "later": seconds[1], "estimate": estimate}))


if __name__ == "__main__":
    main()
