"""Composed kernels on users' own densities."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from enumeration import histories
from numpyro import distributions
from scipy import stats
from support import SIR_INCIDENCE, refusal, sir_rates

import epiloom
from epiloom import mcmc


def outbreak(beta=1.5, state=((3, 1, 0),), steps=4):
    return epiloom.DiscreteTimeStateTransitionModel(
        sir_rates(beta, 0.5), SIR_INCIDENCE, jnp.asarray(state), steps
    )


def only_removals(*counts):
    return np.stack([np.zeros(len(counts)), counts], axis=1)[:, None]


@pytest.mark.parametrize(
    "kernel", [mcmc.RandomWalk, pytest.param(mcmc.NUTS, marks=pytest.mark.slow)]
)
def test_a_numpyro_model_has_its_enumerated_posterior(kernel):
    """Removals are seen exactly, and infections through noise at another site."""
    removals, tests = only_removals(0, 1, 0, 1), np.array([1, 0, 0, 0])

    def joint(tests):
        beta = numpyro.sample("beta", distributions.Gamma(3, 2))
        events = numpyro.sample("events", outbreak(beta))
        numpyro.sample("tests", distributions.Poisson(events[:, 0, 0] + 0.1), obs=tests)

    betas, weights, totals = np.linspace(0.1, 6, 30), [], []
    for beta in betas:
        events, chances = histories(sir_rates(beta, 0.5), SIR_INCIDENCE, [[3, 1, 0]], 4)
        chances *= (events[..., 1] == removals[..., 1]).all(axis=(1, 2))
        chances *= stats.poisson.pmf(tests, events[:, :, 0, 0] + 0.1).prod(axis=1)
        weights.append(chances.sum() * stats.gamma(3, scale=0.5).pdf(beta))
        totals.append(np.average(events[..., 0].sum(axis=(1, 2)), weights=chances))

    start = {"beta": 1.0, "events": mcmc.feasible_events(outbreak(), removals, [0])}
    kernel = 3 * kernel("beta") >> 10 * mcmc.Move("events", [0], open_end=True)
    found = mcmc.sample(kernel, mcmc.from_numpyro(joint, tests), start, draws=4000)
    assert (found["events"][..., 1] == removals[..., 1]).all()
    assert found["beta"].mean() == pytest.approx(np.average(betas, weights=weights), abs=0.025)
    infections = found["events"][..., 0].sum(axis=(2, 3))
    assert infections.mean() == pytest.approx(np.average(totals, weights=weights), abs=0.03)
    assert all(0.2 < share < 0.99 for share in found.acceptance.values())


@dataclasses.dataclass(frozen=True)
class Count(mcmc.Kernel):
    """Not a sampler: it records how it was called."""

    factor: int

    def start(self, density, position):
        return 0.0

    def step(self, density, key, position, tuning, adapting):
        tuning += adapting
        return {"x": (self.factor * position["x"] + 1) % 1009, "tuned": tuning}, tuning


def test_kernels_run_in_order_and_tune_in_the_warm_up_alone():
    kernel, start = 2 * (Count(2) >> Count(3) * 2), {"x": 0, "tuned": 0}
    found = mcmc.sample(kernel, lambda x: 0.0, start, warmup=25, draws=3, thin=2, chains=1)
    x, expected = 0, []
    for factor in [2, 3, 3] * 2 * 31:
        expected.append(x := (factor * x + 1) % 1009)
    assert found["x"].tolist() == [expected[6 * 27 - 1 :: 12]]
    assert (found["tuned"] == 4 * 25).all()


def test_the_built_in_kernels_learn_nothing_after_the_warm_up():
    density = mcmc.Density(lambda x: -(x["b"] ** 2), {"z": lambda x: outbreak(jnp.exp(x["b"]))})
    position = {"b": jnp.zeros(()), "z": jnp.zeros((4, 1, 2))}
    kernel = mcmc.RandomWalk("b") >> mcmc.Move("z", [0, 1], open_end=True)
    tuning = kernel.start(density, position)
    step = jax.jit(
        lambda adapting: kernel.step(density, jax.random.key(0), position, tuning, adapting)
    )

    def learned(tuning):
        return np.hstack([x.ravel() for x in jax.tree.leaves([own[:-1] for own in tuning])])

    assert (learned(step(False)[1]) == learned(tuning)).all()
    assert (learned(step(True)[1]) != learned(tuning)).any()


def test_a_support_may_rest_on_another_part():
    def joint():
        numpyro.sample(
            "below", distributions.Uniform(0, numpyro.sample("top", distributions.Beta(2, 2)))
        )

    kernel = 4 * (mcmc.RandomWalk(["below", "top"]) >> mcmc.RandomWalk("top"))
    found = mcmc.sample(kernel, mcmc.from_numpyro(joint), {"top": 0.5, "below": 0.2}, draws=2000)
    assert found["top"].mean() == pytest.approx(0.5, abs=0.015)
    assert (found["below"] / found["top"]).mean() == pytest.approx(0.5, abs=0.02)


def test_a_start_keeps_the_chain_of_transmission_through_a_long_silence():
    removals = only_removals(1, *[0] * 30, 1, 2, 0)
    law = outbreak(steps=34)
    events = mcmc.feasible_events(law, removals, [0])
    assert np.isfinite(law.log_prob(events))
    assert (events[..., 1] == removals[..., 1]).all()


def test_events_that_no_history_has_are_refused_with_their_unit_and_time():
    message = refusal(mcmc.feasible_events, outbreak(), only_removals(0, 2, 3, 0), [0])
    assert "transition 1, unit 0, t = 2: are more than" in message


@pytest.mark.parametrize(
    ("kernel", "position", "words"),
    [
        (mcmc.Move("z", [0]), {"z": only_removals(0, 2, 0, 0)}, "log density -inf"),
        (mcmc.Move("z", [0]), {"z": only_removals(0, 0, 0)}, "needs (4, 1, 2)"),
        (mcmc.Move("z", [0]), {"z": only_removals(0, 0.5, 0, 0)}, "transition 1, unit 0, t = 1"),
        (mcmc.Move("z", [2]), {"z": only_removals(0, 0, 0, 0)}, "some of 0 to 1, but are [2]"),
        (mcmc.Move("y", [0]), {"z": only_removals(0, 0, 0, 0)}, "unknown history of events 'y'"),
        (mcmc.NUTS("z"), {"z": only_removals(0, 0, 0, 0)}, "needs real numbers"),
        (mcmc.NUTS("beta"), {"z": only_removals(0, 0, 0, 0)}, "unknown part 'beta'"),
        (mcmc.NUTS("z"), {"beta": 1.0}, "unknown part 'z'"),
    ],
)
def test_bad_input_is_refused(kernel, position, words):
    assert words in refusal(mcmc.sample, kernel, mcmc.Density(events={"z": outbreak()}), position)


def test_a_numpyro_model_that_is_passed_bare_is_refused():
    def joint(data=None):
        numpyro.sample("x", distributions.Normal())

    for model in (joint, lambda: joint()):
        assert "from_numpyro" in refusal(mcmc.sample, mcmc.RandomWalk("x"), model, {"x": 0})
