"""Whether to trust a fit, in plain words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from epiloom.errors import listing

FEWEST_EFFECTIVE, ENOUGH_EFFECTIVE, MOST_RHAT = 100, 400, 1.05
_UNMOVED_GAP, _UNMOVED_SD = 0.1, 0.88  # between the distribution functions; in prior sds
_PRESSED = 1.2  # sds
_TAIL, _MOST_OUTSIDE, _SURPRISING = 0.01, 0.05, 1e-3

Draws = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Verdict:
    """What is known of a fit's worth.

    Attributes:
        doubts: Reasons not to trust it.
        approximations: How its engine differs from the posterior, beyond Monte Carlo error.
        notes: What else is worth knowing.
    """

    doubts: tuple[str, ...]
    approximations: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def trusted(self) -> bool:
        return not self.doubts

    @property
    def exact(self) -> bool:
        return not self.approximations

    @property
    def headline(self) -> str:
        if self.doubts:
            return "Do not trust this fit as it stands."
        if self.approximations:
            return "This fit passed its checks, but is approximate."
        return "This fit passed its checks, and is exact up to Monte Carlo error."

    @property
    def reasons(self) -> tuple[str, ...]:
        return (*self.doubts, *self.approximations, *self.notes)

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"- {reason}" for reason in self.reasons)])


def of_mixing(names: np.ndarray, ess: np.ndarray, rhat: np.ndarray) -> Iterator[str]:
    """Either may be NaN, where an engine has none."""
    if (rhat > MOST_RHAT).any():
        yield (
            f"The chains disagree about {listing(names[rhat > MOST_RHAT])}: R-hat is up to "
            f"{np.max(rhat):.3g}. Run them for longer, or narrow the priors."
        )
    elif (ess < FEWEST_EFFECTIVE).any():
        yield (
            f"The draws of {listing(names[ess < FEWEST_EFFECTIVE])} are worth as few as "
            f"{np.min(ess):.0f} independent ones. Ask for more, or use the default method."
        )


def of_precision(ess: np.ndarray) -> Iterator[str]:
    if len(ess) and FEWEST_EFFECTIVE <= ess.min() < ENOUGH_EFFECTIVE:
        yield f"With an effective sample size of {ess.min():.0f}, the outer quantiles are rough."


def _ranks(posterior: Draws, prior: Draws) -> dict[str, np.ndarray]:
    """The share of the prior below each draw."""
    return {k: np.searchsorted(np.sort(prior[k]), x) / len(prior[k]) for k, x in posterior.items()}


def of_conflict(posterior: Draws, prior: Draws) -> Iterator[str]:
    if far := [k for k, x in _ranks(posterior, prior).items() if np.median(x) in (0, 1)]:
        yield (
            f"The data put {listing(far)} beyond all but a thousandth of the prior, which is then "
            "holding the estimate back. Check the prior, its units and the data."
        )


def of_limits(posterior: Draws, limits: Mapping[str, tuple[float, float]]) -> Iterator[str]:
    """Draws that are densest at an end lie no further from it than a half-normal's do."""
    for name, (low, high) in limits.items():
        mean, sd = posterior[name].mean(), posterior[name].std()
        for end in {low, high} - {0} if sd < (high - low) / 10 else ():
            if abs(mean - end) < _PRESSED * sd:
                yield (
                    f"The data press {name} against its prior's limit of {end:g}, which makes it "
                    "look more certain than it is. Widen the prior, unless that limit is a fact."
                )


def of_learning(posterior: Draws, prior: Draws) -> Iterator[str]:
    def is_unmoved(ranks: np.ndarray) -> bool:
        gaps = np.sort(ranks) - np.linspace(0, 1, len(ranks))
        spread = special.ndtri(ranks.clip(1e-4, 1 - 1e-4)).std()
        return bool(np.abs(gaps).max() < _UNMOVED_GAP and spread > _UNMOVED_SD)

    if same := [name for name, ranks in _ranks(posterior, prior).items() if is_unmoved(ranks)]:
        yield f"The data did not move {listing(same)}: what is shown is about the prior."


def of_predictions(seen: Draws, drawn: Draws) -> Iterator[str]:
    """`drawn` has new reports of the same rows, along its first dimension."""
    for name, reports in drawn.items():
        given = ~np.isnan(seen[name])
        values, reports = seen[name][given], reports[:, given]
        tails = np.minimum((reports <= values).mean(axis=0), (reports >= values).mean(axis=0))
        outside, count = int((tails < _TAIL / 2).sum()), len(values)
        if (
            outside > _MOST_OUTSIDE * count
            and special.bdtrc(outside - 1, count, _TAIL) < _SURPRISING
        ):
            yield (
                f"{outside:,} of {count:,} values of {name} lie outside the fit's own 99% "
                "intervals. The model does not describe them, so its intervals are too narrow. "
                "Give the observation more noise, or the model a latent process."
            )
