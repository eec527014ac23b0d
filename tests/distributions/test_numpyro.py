import json

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions, infer
from numpyro.infer.util import log_density
from scipy import stats
from support import REFERENCE, SIR_INCIDENCE, assert_mean, reference_model, sir, sir_rates

import epiloom

KEY = jax.random.key(0)
BUILDERS = {
    "discrete": lambda gamma: epiloom.DiscreteTimeStateTransitionModel(
        sir_rates(0.6, gamma), SIR_INCIDENCE, [[40, 10, 0]], 400, time_delta=0.025
    ),
    "continuous": lambda gamma: epiloom.ContinuousTimeStateTransitionModel(
        sir_rates(0.6, gamma), SIR_INCIDENCE, [[40, 10, 0]], 90, end_time=10
    ),
    "named": lambda gamma: epiloom.as_distribution(
        sir(dynamics="continuous", initial={"S": 40, "I": 10}).set(beta=0.6),
        {"gamma": gamma},
        days=10,
    ),
}


def joint(build, events=None):
    gamma = numpyro.sample("gamma", distributions.Gamma(2, 10))
    numpyro.sample("events", build(gamma), obs=events)


def removals_and_exposure(kind, events):
    model = BUILDERS[kind](0.2)
    if kind == "discrete":
        states = model.compute_state(events, include_final_state=True)[..., 0, 1]
        return events[..., 0, 1].sum(-1), 0.025 * np.trapezoid(states)
    spans = np.diff(np.minimum(events.time, 10), prepend=0, append=10)
    infected = model.compute_state(events, include_final_state=True)[..., 0, 1]
    return (events.transition == 1).sum(-1), (spans * infected).sum(-1)


@pytest.mark.parametrize("kind", BUILDERS)
def test_each_predictive_draw_uses_its_own_parameters(kind):
    draws = infer.Predictive(joint, num_samples=500)(KEY, BUILDERS[kind])
    removals, exposure = removals_and_exposure(kind, draws["events"])
    assert_mean(removals - draws["gamma"] * exposure, 0)
    assert np.corrcoef(removals / exposure, draws["gamma"])[0, 1] > 0.9


@pytest.mark.parametrize("kind", BUILDERS)
@pytest.mark.slow
def test_nuts_on_observed_events_finds_the_conjugate_posterior(kind):
    events = BUILDERS[kind](0.3).sample(seed=1)
    chain = infer.MCMC(infer.NUTS(joint), num_warmup=200, num_samples=1500, progress_bar=False)
    chain.run(KEY, BUILDERS[kind], events)
    removals, exposure = removals_and_exposure(kind, events)
    exact, draws = (
        stats.gamma(2 + removals, scale=1 / (10 + exposure)),
        chain.get_samples()["gamma"],
    )
    assert draws.mean() == pytest.approx(exact.mean(), abs=0.2 * exact.std())
    assert draws.std() == pytest.approx(exact.std(), rel=0.12)


def test_gemlibs_joint_log_density_is_met_by_its_model_file():
    case = json.loads((REFERENCE / "gemlib/discrete_metapop_sir.json").read_text())

    def model():
        beta1 = numpyro.sample("beta1", distributions.Gamma(0.5, 10))
        beta2 = numpyro.sample("beta2", distributions.Gamma(0.2, 10))
        law = epiloom.as_distribution(
            reference_model("metapop"), {"beta1": beta1, "beta2": beta2}, days=100
        )
        numpyro.sample("events", law, obs=np.array(case["events"]))

    value, _ = log_density(model, (), {}, {"beta1": 0.05, "beta2": 0.005})
    assert value == pytest.approx(case["independent"]["joint_log_prob_at_alternative"], rel=1e-10)


@pytest.mark.parametrize("kind", BUILDERS)
def test_a_plate_holds_independent_outbreaks(kind):
    def outbreaks(events=None):
        with numpyro.plate("outbreak", 3):
            return numpyro.sample("events", BUILDERS[kind](0.3), obs=events)

    events = numpyro.handlers.seed(outbreaks, 0)()
    each = BUILDERS[kind](0.3).log_prob(events)
    assert len(set(each.tolist())) == 3
    assert log_density(outbreaks, (events,), {}, {})[0] == pytest.approx(each.sum())
