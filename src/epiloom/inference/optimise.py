"""Maximum likelihood and the posterior's mode, from several starts.

Slopes are central differences. They come as one batch from the program that gives the values, so
nothing more is compiled.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import optimize, spatial, special

from epiloom.errors import InputError, listing
from epiloom.inference.charts import log_prior
from epiloom.inference.curvature import Heights, Normal, Peak, peak_of
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.target import Target
from epiloom.methods import MLE, Optimum

_SCREENED_FOR_EACH_START, _NEIGHBOURS = 64, 8
_SPACING, _FINE_SPACING = 1e-4, 2e-3  # for slopes: in prior sds, and in the peak's own
_EXACT_SPACING, _FILTER_SPACING = 0.02, 0.2  # for curvature; a Gaussian filter has kinks
_IDLE_STEPS, _IDLE_GAIN = 6, 1e-3
_CHECKED_DRAWS = 32
_FURTHEST = 30.0  # prior sds, beyond which nothing is run
_OPEN_END = 6.0  # prior sds, beyond which a profile interval has no end
_RIVAL_DROP, _RIVAL_SDS = 3.0, 4.0


class Climbed(NamedTuple):
    point: np.ndarray
    height: float


class Summit(NamedTuple):
    peak: Peak
    height: float
    rivals: tuple[str, ...]  # a doubt, if another peak is about as high


def heights_of(likelihood: Likelihood, with_prior: bool) -> Heights:
    def heights(points: np.ndarray) -> np.ndarray:
        found = likelihood(np.clip(points, -_FURTHEST, _FURTHEST))
        return found + log_prior(points) if with_prior else found

    return heights


def _climb(
    heights: Heights, start: np.ndarray, basis: np.ndarray, spacing: float, enough: float = np.inf
) -> Climbed:
    """By L-BFGS, along the columns of `basis`, until it gains nothing or is high `enough`."""
    size = basis.shape[1]
    offsets = spacing * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    best = Climbed(start, float(heights(start[None])[0]))
    first = best.height

    def descent(along: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        points = start + (along + offsets) @ basis.T
        found = heights(points)
        if found[0] > best.height:
            best = Climbed(points[0], float(found[0]))
        if not np.isfinite(found).all():  # worse than the start, so that the line search retreats
            return 1.0, np.zeros(size)
        ahead, behind = found[1:].reshape(2, -1)
        # A cliff would make it retreat all the way, so a fall counts by its logarithm.
        fall, slope = first - found[0], (behind - ahead) / (2 * spacing)
        return (np.log1p(fall), slope / (1 + fall)) if fall > 0 else (fall, slope)

    reached = [first]

    def stop_if_idle(along: np.ndarray) -> None:
        # Along a flat ridge it would creep on for ever, to where the model is stiff and slow.
        reached.append(best.height)
        is_idle = len(reached) > _IDLE_STEPS and best.height < reached[-_IDLE_STEPS] + _IDLE_GAIN
        if is_idle or best.height > enough:
            raise StopIteration

    if size and -np.inf < first < enough:
        options = {"maxiter": 100 + 10 * size, "ftol": 1e-12, "gtol": 1e-3, "maxls": 12}
        optimize.minimize(
            descent,
            np.zeros(size),
            jac=True,
            method="L-BFGS-B",
            callback=stop_if_idle,
            options=options,
        )
    return best


def _polished(heights: Heights, best: Climbed, spacing: float) -> tuple[Climbed, Peak]:
    """Climbs on in the units of the curvature, where a narrow ridge is no longer narrow."""
    root = 0.1 * np.eye(len(best.point))
    for _ in range(6):
        peak = peak_of(heights, Normal(best.point, root), spacing, 0.05)
        root, before = peak.law.root, best.height
        best = _climb(heights, best.point, root, _FINE_SPACING)
        if best.height < before + _IDLE_GAIN:
            break
    return best, peak._replace(law=Normal(best.point, root))


def _starts(likelihood: Likelihood, count: int) -> np.ndarray:
    target = likelihood.target
    if target.earlier is not None:
        centre = np.median(target.earlier, axis=0)[None]
        if np.isfinite(likelihood(centre)).all():
            return np.vstack([centre, target.stated])[:count]
    points, scores = likelihood.screened(_SCREENED_FOR_EACH_START * count)
    heights = scores + log_prior(points)
    # The stated values come first, and then the best of the points that top their neighbours.
    neighbours = spatial.KDTree(points).query(points, _NEIGHBOURS)[1]
    is_top = heights >= heights[neighbours].max(axis=1)
    ranked = np.lexsort([-heights, ~is_top, np.arange(len(points)) > 0])
    return points[ranked[np.isfinite(scores[ranked])][:count]]


def far_from_normal(heights: Heights, law: Normal, random: Generator) -> Iterator[str]:
    """A normal law's draws lie below its peak by half their dimension. Off a curved ridge, more."""
    found = heights(np.vstack([law.mean, law.draw(random, _CHECKED_DRAWS)]))
    if not np.median(found[1:]) > found[0] - len(law.mean) - 3:
        yield (
            "The parameters trade off along a curve that a normal law cannot follow, so intervals "
            "and forecasts are unreliable. Use the method pmmh, or the default."
        )


def misshapen(target: Target, heights: Heights, peak: Peak) -> Iterator[str]:
    if peak.flat.any():
        names = listing(dict.fromkeys(np.array(target.atlas.owners)[peak.flat]))
        yield (
            f"The fit is about as good along a whole line of values of {names}, so the estimate is "
            "arbitrary there. Fix a parameter, or use the default method."
        )
    elif curved := list(far_from_normal(heights, peak.law, target.random)):
        yield from curved
    elif not peak.is_settled or np.linalg.norm(peak.step) > 1:
        yield "The search did not end at a smooth peak. Use the default method."


def rivals(peak: Peak, ends: list[Climbed]) -> Iterator[str]:
    (mean, root), best = peak.law, max(end.height for end in ends)
    far = [x for x in ends if np.linalg.norm(np.linalg.solve(root, x.point - mean)) > _RIVAL_SDS]
    if not peak.flat.any() and any(end.height > best - _RIVAL_DROP for end in far):
        yield (
            "Another start ended far away with about as good a fit, and the intervals may leave it "
            "out. Use the method pmmh."
        )


def summit(likelihood: Likelihood, with_prior: bool, starts: int) -> Summit:
    target, heights = likelihood.target, heights_of(likelihood, with_prior)
    points, ends = _starts(likelihood, starts), list[Climbed]()
    for point in points:
        ends.append(_climb(heights, point, np.eye(len(point)), _SPACING))
        target.report(len(ends), len(points) + 1)
    spacing = _EXACT_SPACING if target.is_deterministic else _FILTER_SPACING
    best, peak = _polished(heights, max(ends, key=lambda end: end.height), spacing)
    return Summit(peak, best.height, tuple(rivals(peak, [best, *ends])))


def _profile_end(heights: Heights, top: Summit, index: int, score: float) -> float:
    """Where the best fit with one coordinate held has fallen by half the square of `score`."""
    mean, root = top.peak.law
    direction = root[index] / np.linalg.norm(root[index])
    along = np.sign(score) * root @ direction  # one sd of it, with the others following
    across = root @ np.linalg.svd(direction[None])[2][1:].T
    ridge = {0.0: mean}

    @functools.cache  # a second climb could end higher, and change the sign
    def excess(sds: float) -> float:
        if not sds:
            return -abs(score)
        nearest = min(ridge, key=lambda known: abs(known - sds))
        starts = ridge[nearest] + (sds - nearest) * np.array(
            [along, along * (np.arange(len(mean)) == index)]
        )
        found = _climb(
            heights,
            starts[heights(starts).argmax()],
            across,
            _FINE_SPACING,
            top.height - score**2 / 8,
        )
        ridge[sds] = found.point
        return float(np.sqrt(2 * np.clip(top.height - found.height, 0, 1e4))) - abs(score)

    furthest = max(_OPEN_END - np.sign(score) * mean[index], 2) / abs(along[index])
    inner, outer = 0.0, min(abs(score) / 2, furthest)
    while excess(outer) < 0:
        if outer == furthest:
            return np.sign(score) * np.inf
        inner, outer = outer, min(1.5 * outer, furthest)
    return float(mean[index] + along[index] * optimize.brentq(excess, inner, outer, xtol=2e-3))


def require_no_pooling(target: Target, place: str, what: str) -> None:
    if pooled := target.atlas.pooled:
        problem = f"{what} cannot be found where a prior names other parameters, as in"
        raise InputError(place, f"{problem} {listing(pooled)}. Use the default method.")


def fit(target: Target, settings: Optimum) -> Estimate:
    with_prior = not isinstance(settings, MLE)
    if settings.profile or not with_prior:
        require_no_pooling(target, "fit", "maximum likelihood and profile intervals")
    likelihood = Likelihood(target, target.smooth_filter(settings.method))
    top, intervals = summit(likelihood, with_prior, settings.starts), None
    heights = heights_of(likelihood, with_prior)
    if settings.profile:
        score = special.ndtri(0.5 + settings.level / 2)
        every = range(target.atlas.size)
        intervals = np.array(
            [[_profile_end(heights, top, i, z) for i in every] for z in (-score, score)]
        )
    what = "posterior" if with_prior else "likelihood"
    return Estimate(
        settings.method,
        f"The {what} was maximised from several starts, with {likelihood.wording}.",
        top.peak.law.draw(target.random, settings.draws)[None],
        likelihood.method,
        inexact=(*likelihood.inexact, f"The draws are from a normal law at the {what}'s peak."),
        doubts=(*misshapen(target, heights, top.peak), *top.rivals),
        ess=np.nan,
        point=top.peak.law.mean,
        intervals=intervals,
    )
