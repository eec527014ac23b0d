"""Checks that what a model reads from tables and the calendar suits the times of a run."""

from epiloom.data.clock import TOLERANCE
from epiloom.data.timeline import Timeline
from epiloom.errors import InputError
from epiloom.model.model import Model


def _require_covariates(model: Model, timeline: Timeline) -> None:
    structure, name_of = model.resolved.structure, timeline.clock.name
    spin_up = (structure.beginning and structure.beginning.days) or 0
    spans = dict.fromkeys(structure.quantities, (timeline.origin - spin_up, timeline.times[-1]))
    spans |= {part.initial: (timeline.origin, timeline.origin) for part in structure.compartments}
    if timeline.start > timeline.origin:  # the run goes on from a state that it is given
        spans = {k: (timeline.start, end) for k, (_, end) in spans.items() if end > timeline.start}
    for stream in structure.streams:
        times = timeline.times[timeline.reports(stream.name) & (timeline.times > timeline.start)]
        span = times.min(initial=float("inf")), times.max(initial=-float("inf"))
        spans |= dict.fromkeys(stream.of_noise, span)
    for quantity, (first, last) in spans.items():
        for name in sorted(quantity.reads & model.resolved.covered.keys()):
            low, high = model.resolved.covered[name]
            if first < low - TOLERANCE or last > high + TOLERANCE:
                raise InputError(
                    f"covariates.{name}",
                    f"covers {name_of(low)} to {name_of(high)}, but {quantity.place} reads it from "
                    f'{name_of(first)} to {name_of(last)}. Add rows, or say outside = "hold".',
                )


def require_timed_parts(model: Model, timeline: Timeline) -> None:
    """Refuse a run that leaves a covariate's table, or whose rows have no single weekday."""
    if model.resolved.covered:
        _require_covariates(model, timeline)
    for name, seen in model.observations.items():
        place, period = f"observations.{name}.weekday", timeline.period(name)
        if isinstance(seen.weekday, str):
            raise InputError(place, "is to be taken from the data. Give data, or seven values.")
        daily = period is not None and abs(period - 1) < TOLERANCE
        if seen.weekday and timeline.streams[name].accumulates and not daily:
            raise InputError(place, "needs daily counts. Remove it, or give the period as 1.")
