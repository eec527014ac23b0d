"""The unscented and ensemble filters on named models."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from support import REFERENCE, SIR, arrivals, frame, reference_model, refusal, sir

import epiloom
from epiloom.filtering import moment_laws

GAUSSIAN = ["ukf", "enkf"]
WOBBLE = {"beta": {"process": "ar1", "median": 0.4, "tau": 10, "sigma": 0.3}}


def blank(days):
    return frame(day=np.arange(1, days + 1), cases=np.nan)


@pytest.mark.parametrize("method", GAUSSIAN)
@pytest.mark.parametrize(("name", "particles"), [("seirs", -178.16), ("sir_large", -780.50)])
def test_defaults_come_within_3_of_the_particle_likelihood(name, particles, method):
    for seed in range(3):
        found = epiloom.filter(reference_model(name), REFERENCE / f"{name}.csv", method, seed=seed)
        assert found.log_likelihood == pytest.approx(particles, abs=3)


@pytest.mark.parametrize("method", GAUSSIAN)
def test_the_gradient_is_that_of_the_log_likelihood(method):
    model, data = reference_model("sir_large"), REFERENCE / "sir_large.csv"
    function = epiloom.log_likelihood(model, data, method)
    value, slopes = jax.value_and_grad(function)({"beta": 0.305, "gamma": 0.1})

    def at(beta):
        return epiloom.filter(model.set(beta=beta), data, method).log_likelihood

    assert value == pytest.approx(at(0.305), abs=1e-7)
    assert slopes["beta"] == pytest.approx((at(0.305 + 1e-6) - at(0.305 - 1e-6)) / 2e-6, rel=1e-4)


def test_a_particle_likelihood_has_a_value_but_refuses_a_gradient():
    model, data = sir(dynamics="discrete"), frame(day=[1, 2], cases=[4, 6])
    function = epiloom.log_likelihood(model, data, seed=2)
    assert function({"beta": 0.5}) == pytest.approx(
        epiloom.filter(model.set(beta=0.5), data, seed=2).log_likelihood
    )
    assert "no derivative" in refusal(jax.grad(function), {"beta": 0.5})
    assert "Did you mean 'beta'" in refusal(function, {"bta": 0.5})


def chain(dynamics, people):
    flows = {"onset": {"from": "E", "to": "I", "rate": 0.9}, "end": {"from": "I", "rate": 0.3}}
    seen = {"cases": {"flow": "onset", "noise": "poisson"}}
    description = {"compartments": ["E", "I"], "flows": flows, "observations": seen}
    return epiloom.Model(**description, dynamics=dynamics, initial={"E": people})


def binomial_moments(dynamics, people, days):
    """Each person of `chain` is in I or not, independently."""
    stay = np.exp([-0.9, -0.3])
    daily = np.array([[stay[0], 1 - stay[0]], [0, stay[1]]])
    daily = daily if dynamics == "discrete" else linalg.expm(np.array([[-0.9, 0.9], [0, -0.3]]))
    chance = np.array([np.linalg.matrix_power(daily, day)[0, 1] for day in range(1, days + 1)])
    return np.column_stack([people * chance, np.sqrt(people * chance * (1 - chance))])


@pytest.mark.parametrize(
    ("dynamics", "tolerance"), [("discrete", 1e-9), ("sde", 0.01), ("continuous", 0.01)]
)
def test_the_unscented_filter_has_the_demographic_variance_and_lets_a_chain_die_out(
    dynamics, tolerance
):
    found = epiloom.filter(chain(dynamics, 3), blank(40), "ukf").states["I"][:, :2]
    np.testing.assert_allclose(found, binomial_moments(dynamics, 3, 40), rtol=tolerance)


def test_the_ensemble_has_the_demographic_variance_and_lets_a_chain_die_out():
    method = epiloom.EnsembleFilter(members=20_000)
    many = epiloom.filter(chain("discrete", 500), blank(8), method).states["I"][:, :2]
    np.testing.assert_allclose(many, binomial_moments("discrete", 500, 8), rtol=0.02)
    few = epiloom.filter(chain("discrete", 3), blank(20), method).summarise([0]).states["I"]
    np.testing.assert_allclose(few[:, 0], binomial_moments("discrete", 3, 20)[:, 0], rtol=0.15)
    assert few.min() == 0


@pytest.mark.parametrize("method", ["ukf", pytest.param("enkf", marks=pytest.mark.slow)])
def test_a_closed_population_stays_closed_through_extinction_and_an_absent_strain_absent(method):
    model = sir(parameters={"gamma": 0.2}, latents=WOBBLE, step=0.5).with_strains(2, "complete")
    model = model.set({"initial.I": [10, 0]})
    data = epiloom.simulate(model, 365, seed=1)["cases"][0, 1:].to_dataframe()
    assert data["cases"][-100:].sum() == 0
    pieces = epiloom.take_apart(model, data, method)
    stepper, people = (
        epiloom.Stepper(pieces.space, method, pieces.parameters),
        pieces.layout["name"].isin([*"SIR"]),
    )
    belief = stepper.start()
    for step, seen in zip(pieces.steps, pieces.observations, strict=True):
        belief = stepper.correct(stepper.predict(belief, step), seen)
        mean, covariance = belief.mean, belief.covariance
        assert sum(mean[name].sum() for name in "SIR") == pytest.approx(1000, abs=1e-6)
        assert covariance[np.ix_(people, people)].sum() < 1e-6
        assert np.linalg.eigvalsh(covariance).min() > -1e-9
        assert mean["I"][1] == 0 <= mean["I"][0]
    assert mean["I"][0] < 1e-3
    assert belief.log_likelihood == pytest.approx(epiloom.filter(model, data).log_likelihood, abs=3)
    assert np.isfinite(epiloom.filter(model, data, method).smoothed_states.to_dataarray()).all()


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        ({"noise": "poisson"}, stats.poisson(10).logpmf),
        ({"noise": "negative_binomial", "dispersion": 4}, stats.nbinom(4, 4 / 14).logpmf),
        (
            {"noise": "lognormal", "sigma": 0.5},
            stats.lognorm(0.5, scale=10 * np.exp(-1 / 8)).logpdf,
        ),
    ],
)
def test_with_a_known_state_the_score_is_the_noises_own(noise, law):
    model = arrivals(observations={"cases": {"flow": "arrival", **noise}}, step=1)
    result = epiloom.filter(model, frame(day=[1, 2, 3], cases=[1, 9, 30]), "ukf")
    np.testing.assert_allclose(result.conditional_log_likelihood, law([1, 9, 30]), rtol=1e-8)
    frozen = law.__self__
    np.testing.assert_allclose(
        result.predictions["cases"][0, 2:], frozen.ppf([0.025, 0.25, 0.5, 0.75, 0.975])
    )


score_counts = jax.jit(
    lambda mean, variance: moment_laws.log_density("count", np.arange(40_000.0), mean, variance)
)


@given(st.floats(-2, 3), st.floats(-3, 1.5))
def test_the_count_law_adds_up_and_has_the_predicted_moments(log_mean, log_ratio):
    mean, counts = 10**log_mean, np.arange(40_000)
    variance = max(
        mean * 10**log_ratio, mean % 1 * (1 - mean % 1)
    )  # the least that a count can have
    chances = np.exp(score_counts(mean, variance))
    assert chances.sum() == pytest.approx(1, abs=1e-6)
    assert chances @ counts == pytest.approx(mean, rel=1e-3)
    if variance >= mean:
        np.testing.assert_allclose(
            [chances @ counts, chances @ (counts - mean) ** 2], [mean, variance], rtol=1e-5
        )


@pytest.mark.parametrize("method", GAUSSIAN)
def test_a_rate_out_of_range_and_an_impossible_count_are_named(method):
    latents = {"beta": WOBBLE["beta"] | {"link": "identity"}}
    message = refusal(
        epiloom.filter, sir(parameters={"gamma": 0.2}, latents=latents, step=0.5), blank(9), method
    )
    assert "flows.infection.rate: is -" in message
    with pytest.warns(
        UserWarning, match="collapsed at day 2: no state can give the observed cases"
    ):
        result = epiloom.filter(
            sir(initial={"S": 9}, step=0.5), frame(day=[1, 2, 3], cases=[0, 5, 0]), method
        )
    assert result.log_likelihood == -np.inf
    assert "reaches the end" in refusal(result.smooth)


def test_a_high_count_does_not_make_the_next_in_its_row_seem_too_certain():
    stream = {"mean": "2 * z", "noise": "negative_binomial", "dispersion": 5, "period": 1}
    latent = {"process": "ar1", "median": 1, "tau": 1, "sigma": 0.7}
    model = arrivals(latents={"z": latent}, observations={"a": stream, "b": stream}, step=1)
    both = stats.norm.expect(lambda u: stats.nbinom.pmf(20, 5, 5 / (5 + 2 * np.exp(0.7 * u))) ** 2)
    found = epiloom.filter(model, frame(day=[1], a=20, b=20), "ukf").log_likelihood
    assert found == pytest.approx(np.log(both), abs=1.5)


def test_the_ensemble_warns_of_a_handful_of_people():
    with pytest.warns(UserWarning, match="Most values of cases are below 5"):
        epiloom.filter(chain("discrete", 3), frame(day=[1, 2], cases=[2, 0]), "enkf")


@pytest.mark.parametrize("method", GAUSSIAN)
def test_a_vague_start_is_warned_of_and_its_smoothed_states_are_still_possible(method):
    seen = {"cases": {"flow": "infection", "noise": "negative_binomial", "dispersion": 20}}
    walk = {"process": "random_walk", "median": 0.45, "sigma": 0.02, "initial_sd": 0.8}
    fields = {"parameters": {"gamma": 0.33}, "initial": {"S": 1e6, "I": 200}, "step": 0.5}
    model = sir(**fields, latents={"beta": walk}, observations=seen)
    data = frame(day=[7, 14, 21, 28], cases=[690, 2220, 2680, 5000])
    with pytest.warns(UserWarning, match="too skewed for a Gaussian filter"):
        result = epiloom.filter(model, data, method)
    means = result.smoothed_states[[*"SIR"]].sel(statistic="mean").to_dataarray()
    assert means.min() > 0
    np.testing.assert_allclose(means.sum("variable"), 1_000_200)


def test_a_wild_surprise_is_warned_of():
    with pytest.warns(UserWarning, match="At day 2 a value lay 31 sds"):
        epiloom.filter(arrivals(step=1), frame(day=[1, 2], cases=[10, 108]), "ukf")


def test_gamma_noise_that_is_too_skewed_is_refused_with_a_period_that_would_do():
    model = arrivals(parameters={}, latents={"daily": {"process": "gamma_noise", "sigma": 3}})
    assert "make its every at least 5" in refusal(epiloom.filter, model, blank(5), "ukf")


@pytest.mark.parametrize("method", GAUSSIAN)
@pytest.mark.slow
def test_streams_with_different_periods_and_partly_missing_rows_agree_with_particles(method):
    seen = SIR["observations"] | {
        "weekly": {"flow": "recovery", "noise": "binomial", "probability": 0.4, "period": 7},
        "ill": {"occupancy": "I", "noise": "normal", "sd": 30},
    }
    model = sir(dynamics="discrete", initial={"S": 20_000, "I": 100}, observations=seen)
    data = (
        epiloom.simulate(model, 28, seed=2)[[*seen]]
        .isel(draw=0, time=slice(1, None))
        .to_dataframe()
    )
    data.loc[::2, "ill"] = np.nan
    exact, found = (
        epiloom.filter(model, data, x) for x in (epiloom.ParticleFilter(particles=40_000), method)
    )
    assert found.log_likelihood == pytest.approx(exact.log_likelihood, abs=1)
    gap = (found.smoothed_states["I"] - exact.smoothed_states["I"])[:, :2] / exact.smoothed_states[
        "I"
    ][:, 1]
    assert abs(gap).max() < 0.35


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", [*GAUSSIAN, "particle"])
def test_each_smoothers_band_covers_the_true_Rt(method):
    model = reference_model("seirs")
    runs, covered = epiloom.simulate(model, 60, 200, seed=1).isel(time=slice(1, None)), []
    for _, run in runs.groupby("draw"):
        data = run["reports"][0].to_dataframe()
        band = epiloom.filter(model, data, method).smooth([0.025, 0.975]).states["Rt"].values[:, 2:]
        covered.append((band[:, 0] <= run["Rt"].values[0]) & (run["Rt"].values[0] <= band[:, 1]))
    print(f"{method}: {np.mean(covered):.1%}")
    assert 0.9 <= np.mean(covered) <= 0.98
