"""Maximum likelihood and the posterior's mode, from several starts."""

from typing import NamedTuple

import numpy as np
from scipy import spatial

from epiloom.errors import InputError, listing
from epiloom.inference.charts import log_prior
from epiloom.inference.climbing import FINE_SPACING, IDLE_GAIN, SPACING, Climbed, climb, heights_of
from epiloom.inference.curvature import Heights, Normal, Peak, peak_of
from epiloom.inference.estimate import Estimate
from epiloom.inference.likelihood import Likelihood
from epiloom.inference.peak_doubts import misshapen, rivals
from epiloom.inference.profiles import profile_intervals
from epiloom.inference.target import Target
from epiloom.methods import MLE, Optimum

_SCREENED_FOR_EACH_START, _NEIGHBOURS = 64, 8
_TINY = 1e-6  # prior sds
_EXACT_SPACING, _FILTER_SPACING = 0.02, 0.2  # in sds, for curvature; a Gaussian filter has kinks


class Summit(NamedTuple):
    peak: Peak
    height: float
    rivals: tuple[str, ...]  # a doubt, if another peak is about as high


def _polished(heights: Heights, best: Climbed, spacing: float) -> tuple[Climbed, Peak]:
    """Climbs on in the units of the curvature, where a narrow ridge is no longer narrow."""
    root = 0.1 * np.eye(len(best.point))
    for _ in range(6):
        peak = peak_of(heights, Normal(best.point, root), spacing, 0.05)
        root, before = peak.law.root, best.height
        best = climb(heights, best.point, root, FINE_SPACING)
        if best.height < before + IDLE_GAIN:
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


def _require_slopes(target: Target, heights: Heights, point: np.ndarray) -> None:
    """Refuse a parameter that acts only in steps, as it does through `floor`."""
    offsets = np.add.outer([-0.5, 0, 0.5], [0, _TINY]).reshape(-1, 1, 1) * np.eye(len(point))
    here, beside = heights(point + np.concatenate(offsets)).reshape(3, 2, -1).swapaxes(0, 1)
    in_steps = ((here == beside) & np.isfinite(here)).all(axis=0) & (here != here[0]).any(axis=0)
    if in_steps.any():
        names = listing(dict.fromkeys(np.array(target.atlas.owners)[in_steps]))
        problem = f"needs slopes, but the likelihood changes only in steps with {names}."
        advice = "Use the default method, pmmh, if2 or eki."
        raise InputError("fit.method", f"{target.model.fit.method} {problem} {advice}")


def summit(likelihood: Likelihood, with_prior: bool, starts: int) -> Summit:
    target, heights = likelihood.target, heights_of(likelihood, with_prior)
    points, ends = _starts(likelihood, starts), list[Climbed]()
    _require_slopes(target, heights_of(likelihood, False), points[0])
    for point in points:
        ends.append(climb(heights, point, np.eye(len(point)), SPACING))
        target.report(len(ends), len(points) + 1)
    spacing = _EXACT_SPACING if target.is_deterministic else _FILTER_SPACING
    best, peak = _polished(heights, max(ends, key=lambda end: end.height), spacing)
    return Summit(peak, best.height, tuple(rivals(peak, [best, *ends])))


def require_no_pooling(target: Target, what: str) -> None:
    if pooled := target.atlas.pooled:
        problem = f"{what} cannot be found where a prior names other parameters, as in"
        raise InputError("fit", f"{problem} {listing(pooled)}. Use the default method.")


def fit(target: Target, settings: Optimum) -> Estimate:
    with_prior = not isinstance(settings, MLE)
    if settings.profile or not with_prior:
        require_no_pooling(target, "maximum likelihood and profile intervals")
    likelihood = Likelihood(target, target.smooth_filter(settings.method))
    top, intervals = summit(likelihood, with_prior, settings.starts), None
    heights = heights_of(likelihood, with_prior)
    if settings.profile:
        intervals = profile_intervals(heights, top.peak.law, top.height, settings.level)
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
