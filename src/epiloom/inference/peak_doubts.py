"""Signs that one normal law does not describe a fit."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy import special

from epiloom.errors import listing
from epiloom.inference.climbing import Climbed
from epiloom.inference.curvature import Heights, Normal, Peak
from epiloom.inference.target import Target

_CHECKED_DRAWS, _CHECKED_LEVEL = 96, 0.8
_RIVAL_DROP, _RIVAL_SDS = 3.0, 4.0


def far_from_normal(heights: Heights, law: Normal, random: Generator) -> Iterator[str]:
    """A normal law's draws lie below its peak by half a χ². Off a curved ridge, they lie lower."""
    found = heights(np.vstack([law.mean, law.draw(random, _CHECKED_DRAWS)]))
    usual = special.chdtri(len(law.mean), 1 - _CHECKED_LEVEL) / 2
    if not np.quantile(found[1:], 1 - _CHECKED_LEVEL, method="lower") > found[0] - 1.5 * usual - 2:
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
