"""Simulates, filters and smooths a seasonal SEIRS model from its pieces, one step at a time.

    python examples/low_level_filtering.py [FOLDER]

The model is that of the "Low-level filtering" page of CDC's ConfigurableEpi. It writes
unscented.png and particles.png.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import epiloom
from epiloom import Delay, Flow, Latent, Observation, draws

MODEL = epiloom.Model(
    compartments=["S", "E", "I", "R"],
    step=0.25,
    parameters={"R0": 2.0, "gamma": 1.0, "season": "1 + 0.15 * cos(2 * pi * t / 365)"},
    initial={"S": 9980, "E": 10, "I": 10},
    latents={"Rt": Latent(process="ar1", median=1, tau=9.5, sigma=0.34, initial_sd=0.2**0.5)},
    flows={
        "infection": Flow(from_="S", to="E", by="I", rate="gamma * R0 * Rt * season"),
        "onset": Flow(from_="E", to="I", rate=0.5),
        "recovery": Flow(from_="I", to="R", rate="gamma"),
        "waning": Flow(from_="R", to="S", rate=1 / 180),
    },
    observations={
        "reports": Observation(
            compartment="I", rate=1, delay=Delay(mean=2), noise="negative_binomial", dispersion=100
        )
    },
)


def simulate(days, seed):
    """The true Rt and the reports, from the state space's own step and draw."""
    pieces = epiloom.take_apart(MODEL, days=days)
    space, parameters, key = pieces.space, pieces.parameters, jax.random.key(seed)
    advance, draw = jax.jit(space.advance), jax.jit(space.draw)
    state, rows = space.initial(draws.child(key, "start"), parameters), []
    for number, (day, step) in enumerate(zip(pieces.times, pieces.steps, strict=True)):
        own = draws.child(key, number)
        state = advance(draws.child(own, "move"), state, parameters, step)
        reports = draw(draws.child(own, "report"), state, parameters, step)["reports"]
        rows.append([day, float(space.describe(state, parameters)["Rt"]), float(reports)])
    return pd.DataFrame(rows[1:], columns=["day", "Rt", "reports"])  # day 0 has no period


def step_by_step(data, method):
    """The log-likelihood, by predicting and correcting by hand."""
    pieces = epiloom.take_apart(MODEL, data, method)
    stepper = epiloom.Stepper(pieces.space, method, pieces.parameters)
    belief = stepper.start()
    for step, observation in zip(pieces.steps, pieces.observations, strict=True):
        belief = stepper.predict(belief, step)
        belief = stepper.correct(belief, observation)
    return belief.log_likelihood


def band(panel, summary, colour, label):
    mean, low, high = summary.sel(statistic=["mean", "q0.025", "q0.975"]).values.T
    panel.fill_between(summary["time"], low, high, color=colour, alpha=0.2, linewidth=0)
    panel.plot(summary["time"], mean, color=colour, label=label)


def figure_of(result, data, title):
    """The reports beside their predictions, Rt beside its estimates, and any ESS."""
    figure = Figure(figsize=(8, 6 if result.ess is None else 8), layout="constrained")
    panels = figure.subplots(2 if result.ess is None else 3, sharex=True)
    band(panels[0], result.predictions["reports"], "C0", "one step ahead")
    panels[0].plot(data["day"], data["reports"], "k.", label="reports")
    band(panels[1], result.states["Rt"], "C0", "filtered")
    band(panels[1], result.smoothed_states["Rt"], "C3", "smoothed")
    panels[1].plot(data["day"], data["Rt"], "k--", label="truth")
    for panel, name in zip(panels, ["reports", "Rt"], strict=False):
        panel.set_ylabel(name)
        panel.legend(frameon=False)
    if result.ess is not None:
        panels[2].plot(data["day"], result.ess)
        panels[2].set(ylabel="effective particles", ylim=(0, None))
    panels[-1].set_xlabel("day")
    figure.suptitle(f"{title}: means and 95% intervals")
    return figure


def main(folder):
    print("The state:", ", ".join(epiloom.take_apart(MODEL).layout["name"]))
    runs = {
        "unscented": (epiloom.UnscentedFilter(), simulate(days=40, seed=2026)),
        "particles": (epiloom.ParticleFilter(particles=2000), simulate(days=60, seed=2027)),
    }
    for name, (method, data) in runs.items():
        result = epiloom.filter(MODEL, data, method)
        errors = np.sqrt(np.square(result.innovations["reports"]).mean())
        print(f"{result}; step by step, {step_by_step(data, method):.3f}")
        print(f"  Root mean square innovation: {errors:.1f}")
        figure_of(result, data, f"By {method.wording}").savefig(folder / f"{name}.png")


if __name__ == "__main__":
    main(Path(*sys.argv[1:]))
