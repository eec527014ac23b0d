"""Compares Liu-West's posterior with the exact one, found by importance sampling.

python benchmarks/liu_west_accuracy.py
"""

import warnings
from pathlib import Path

import numpy as np
from scipy import special, stats

import epiloom

REFERENCE_MODELS = Path(__file__).parents[1] / "tests" / "reference"
PROPOSALS, SEEDS = 2000, 5


def cases():
    """Each has lognormal priors only, which keeps the importance weights simple."""
    for name in ("seirs", "sir_small"):
        yield (
            name,
            epiloom.load(REFERENCE_MODELS / f"{name}.toml"),
            REFERENCE_MODELS / f"{name}.csv",
        )
    noise_free = epiloom.load(REFERENCE_MODELS / "sir_small.toml", {"dynamics": "ode"})
    seeds = epiloom.Prior(prior="lognormal", mean=20, sd=20, value=10)
    noise_free = noise_free.set(
        {
            "parameters": noise_free.parameters | {"seeds": seeds},
            "initial": {"S": 1e5, "I": "seeds"},
        }
    )
    run = epiloom.simulate(noise_free, days=150).isel(draw=0, time=slice(1, None))
    yield "noise-free SIR", noise_free, run["cases"].to_dataframe()


def log_prior(model, logs):
    variances = np.log1p([(prior.sd / prior.mean) ** 2 for prior in model.priors.values()])
    centres = np.log([prior.mean for prior in model.priors.values()]) - variances / 2
    return stats.norm.logpdf(logs, centres, np.sqrt(variances)).sum(axis=1)


def exact_moments(model, data, logs):
    """Importance sampling with an unbiased likelihood, refitting its proposal as it goes."""
    if model.dynamics == "ode":
        model = model.set(step=None)  # a fixed step may be too long for a wild proposal
    random = bool(model.latents) or model.dynamics != "ode"
    method = epiloom.ParticleFilter(particles=2000 if random else 1)
    weights = np.full(len(logs), 1 / len(logs))
    for turn in range(10):
        spread = 2 * np.cov(logs.T, aweights=weights)
        proposal = stats.multivariate_t(weights @ logs, spread, df=5, seed=turn)
        logs = proposal.rvs(PROPOSALS).reshape(PROPOSALS, -1)
        models = (model.set(dict(zip(model.priors, np.exp(row), strict=True))) for row in logs)
        scores = [
            epiloom.filter(m, data, method, seed=i).log_likelihood for i, m in enumerate(models)
        ]
        log_weights = scores + log_prior(model, logs) - proposal.logpdf(logs)
        weights = special.softmax(log_weights)
        if 1 / (weights @ weights) > PROPOSALS / 4:
            mean = weights @ np.exp(logs)
            return mean, np.sqrt(weights @ (np.exp(logs) - mean) ** 2)
        while 1 / (weights @ weights) < 50:  # too few to fit the next proposal to
            log_weights = log_weights / 2
            weights = special.softmax(log_weights)
    raise SystemExit("Importance sampling did not converge.")


def main():
    warnings.simplefilter("ignore", UserWarning)
    print("model           parameter  moved after   error of the mean, in sds  sd over exact sd")
    for name, model, data in cases():
        fits = {
            when: np.array(
                [
                    epiloom.fit(model, data, epiloom.LiuWest(move_after=when), seed=seed)
                    .posterior.to_dataarray()
                    .values[:, 0]
                    for seed in range(SEEDS)
                ]
            )
            for when in ("resampling", "observation")
        }
        mean, sd = exact_moments(model, data, np.log(fits["resampling"][0].T))
        for when, draws in fits.items():
            errors = np.sqrt(np.mean((draws.mean(axis=2) - mean) ** 2, axis=0)) / sd
            widths = draws.std(axis=2).mean(axis=0) / sd
            for parameter, error, width in zip(model.priors, errors, widths, strict=True):
                print(
                    f"{name:<16}{parameter:<11}{when:<14}{error:>25.2f}{width:>18.2f}", flush=True
                )


if __name__ == "__main__":
    main()
