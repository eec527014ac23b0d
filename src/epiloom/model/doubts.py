"""What a model is allowed to say, but more often says by a slip."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from epiloom.data.cells import names_a_total

if TYPE_CHECKING:
    from epiloom.model.model import Model


def doubts(model: "Model") -> Iterator[str]:
    structure, step = model.resolved.structure, model.step or 1.0
    for name in [*model.priors, *model.latents]:
        if name in structure.unread:
            yield f"Nothing reads {name}, so the data can say nothing of it. Use it, or remove it."
    for name in [*model.covariates, *model.seasons, *model.interventions]:
        if name in structure.unread:
            yield f"Nothing reads {name}, so it has no effect. Put it in a formula, or remove it."
    for axis, stratum in model.strata.items():
        if totals := [x for x in stratum.levels if names_a_total(x) and len(stratum.levels) > 1]:
            yield (
                f"The level {totals[0]!r} of {axis} looks like a total, but is modelled as people "
                "of its own. Remove it: [forecast] totals adds one up."
            )
    for stream in structure.streams:
        read = frozenset().union(*(quantity.reads for quantity in stream.of_noise))
        for name in (x.known_as for x in stream.gauges if x.known_as not in read):
            if name != "count" or read <= structure.fixed | {"t"}:
                yield f"{stream.mean.place} does not read {name}, so it ignores that signal."
    for flow in structure.flows if model.dynamics == "discrete" else ():
        if not flow.flow:  # between stages, each of which lasts at least a step
            hazard = step * np.max(model.resolved.at_start(model.origin, False).rate(flow))
            if hazard > 0 and (excess := hazard / -np.expm1(-hazard) - 1) > 0.1:
                yield (
                    f"With a step of {step:g}, the stay in {flow.source} is {excess:.0%} longer "
                    "than its mean, since people move once a step. Shorten the step."
                )
