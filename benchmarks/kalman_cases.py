"""The unscented filter on `seirs`, in one library. `kalman_speed.py` runs this file.

The peers get the same state and Runge-Kutta step, written out by hand. They take only additive
normal noise, so each count's variance is worked out from the count itself.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

REFERENCE = Path(__file__).parents[1] / "tests" / "reference"
COUNTS = np.loadtxt(REFERENCE / "seirs.csv", delimiter=",", skiprows=1)[:, 1]
VARIANCES = COUNTS + COUNTS**2 / 100 + 1
MEMORY = np.exp(-1 / 9.5)
# S, E, I, R, those awaiting report, the day's reports and the next day's log Rt. The peers need a
# little noise on every count, or their covariance is singular.
START = np.array([9980.0, 10, 10, 0, 0, 0, 0])
NOISE = np.diag([1e-6] * 6 + [0.34**2 * (1 - MEMORY**2)])
SPREAD = NOISE + np.diag([0] * 6 + [0.2 * MEMORY**2])


def day(xp, state, start):
    def slopes(t, x):
        s, e, i, r, waiting, _ = x
        new = 2 * xp.exp(state[6]) * (1 + 0.15 * xp.cos(2 * np.pi * t / 365)) * s * i / 10_000
        return xp.array(
            [r / 180 - new, new - e / 2, e / 2 - i, i - r / 180, i - waiting / 2, waiting / 2]
        )

    x = xp.append(state[:5], 0)
    for quarter in range(4):
        t = start + quarter / 4
        a = slopes(t, x)
        b = slopes(t + 1 / 8, x + a / 8)
        c = slopes(t + 1 / 8, x + b / 8)
        x = x + (a + 2 * b + 2 * c + slopes(t + 1 / 4, x + c / 4)) / 24
    return xp.append(x, MEMORY * state[6])


def with_filterpy():
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    def run():
        points = MerweScaledSigmaPoints(7, alpha=1, beta=0, kappa=0)
        ukf = UnscentedKalmanFilter(
            7, 1, 1, lambda x: x[5:6], lambda x, _, t: day(np, x, t), points
        )
        ukf.x, ukf.P, ukf.Q, total = START, SPREAD, NOISE, 0.0
        for start, (count, variance) in enumerate(zip(COUNTS, VARIANCES, strict=True)):
            ukf.predict(t=start)
            ukf.update(count, R=variance)
            total += ukf.log_likelihood
        return total

    return run


def with_dynamax():
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    from dynamax.nonlinear_gaussian_ssm import ParamsNLGSSM, UKFHyperParams, unscented_kalman_filter

    # It meets an observation before it takes a step, so it starts with one that says nothing.
    counts, variances = np.append(0, COUNTS)[:, None], np.append(1, VARIANCES)[:, None, None]

    @jax.jit
    def total(start):
        model = ParamsNLGSSM(
            start,
            SPREAD,
            lambda x, t: day(jnp, x, t[0]),
            NOISE,
            lambda x, t: x[5:6],
            jnp.asarray(variances),
        )
        days, weights = jnp.arange(len(counts), dtype=float)[:, None], UKFHyperParams(1.0, 0, 0)
        return unscented_kalman_filter(
            model, jnp.asarray(counts), weights, days, []
        ).marginal_loglik

    return lambda: total(START)


def with_epiloom():
    import epiloom

    model = epiloom.load(REFERENCE / "seirs.toml")
    total = epiloom.log_likelihood(model, REFERENCE / "seirs.csv", "ukf")
    return lambda: total({"R0": 2.0})


def with_epiloom_from_the_file():
    import epiloom

    model = epiloom.load(REFERENCE / "seirs.toml")
    return lambda: epiloom.filter(model, REFERENCE / "seirs.csv", "ukf").log_likelihood


def main(library):
    run, seconds = globals()[f"with_{library}"](), []
    while len(seconds) < 10 or (len(seconds) < 2000 and sum(seconds[1:]) < 2):
        began = time.perf_counter()
        value = float(run())
        seconds.append(time.perf_counter() - began)
    print(json.dumps({"seconds": min(seconds), "first": seconds[0], "log_likelihood": value}))


if __name__ == "__main__":
    main(sys.argv[1])
