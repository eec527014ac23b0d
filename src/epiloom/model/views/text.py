"""A model as a table of flows and as equations."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from epiloom.model.histories import NOVEL, WANING
from epiloom.model.parts import Flow
from epiloom.model.priors import Prior
from epiloom.model.structure import Movement

if TYPE_CHECKING:
    from epiloom.model.model import Model


def written(value: Any) -> str:
    """A value in a few words."""
    if isinstance(value, Prior):
        arguments = ", ".join(f"{key} {written(x)}" for key, x in value.arguments.items())
        per = f" per {', '.join(value.per)}" if value.per else ""
        return f"prior {value.prior}({arguments}){per}"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, str):
        return " ".join(value.split())
    return "a function" if callable(value) else "by level"


def _factor(value: Any) -> str:
    text = written(value)
    return f"({text})" if " " in text or "+" in text or "-" in text else text


def _ends_stages(flow: Movement) -> bool:
    return f"stages.{flow.source}.last" in flow.masks


def _rate(model: "Model", name: str) -> str:
    if name not in model.flows:
        return written(model.strains and model.strains.waning)
    flow, part = model.flows[name], model.resolved.structure.parts_of[name][0]
    rate = "" if flow.rate is None else written(flow.rate)
    if flow.at:
        return f"{_factor(flow.rate)} * {flow.at}" if rate else flow.at
    if flow.R0 is not None:
        return f"to give R0 = {written(flow.R0)}" + f", in proportion to {rate}" * bool(rate)
    stay = f"stages.{part.source}.mean"
    if any(quantity.place == stay for quantity in part.quantities):
        alone = sum(any(q.place == stay for q in x.quantities) for x in _flows(model)) == 1
        mean = _factor(model.stages[part.source or ""].mean)
        return f"1 / {mean}" + ("" if alone else f" in all, in proportion to {rate}")
    return rate


def _flows(model: "Model") -> list[Movement]:
    return [flow for flow in model.resolved.structure.flows if flow.flow]


def _remarks(model: "Model", flow: Flow | None, part: Movement) -> Iterator[str]:
    if _ends_stages(part):
        yield f"after {model.stages[part.source or ''].count} stages"
    if flow and flow.at:
        yield "in a jump at each arrival"
    if flow and flow.along:
        pairs = ", ".join(f"{a} to {b}" for a, b in flow.moves.items())
        yield f"{flow.along} {pairs}" if pairs else f"to the next {flow.along}"
    if flow and flow.between:
        yield f"to any other {flow.between}"
    for axis, shares in flow.into.items() if flow else ():
        yield f"into {axis} {written(shares)}"
    if NOVEL in part.masks:
        yield "by a strain not yet had"
    if part.flow == WANING and not flow:
        yield "forgets a strain"
    elif any(len(relabel.keys) > 1 for relabel in part.relabels):
        yield "adds the strain to the history"


def flows_table(model: "Model") -> pd.DataFrame:
    structure, rows = model.resolved.structure, []
    for name, parts in structure.parts_of.items():
        sources, targets = (
            ", ".join(dict.fromkeys(filter(None, ends)))
            for ends in zip(*((part.source, part.target) for part in parts), strict=True)
        )
        remarks = "; ".join(_remarks(model, model.flows.get(name), parts[0]))
        by, axes = ", ".join(parts[0].by), ", ".join(structure.axes_of[name])
        rows.append([name, sources, targets, by, _rate(model, name), axes, remarks])
    table = pd.DataFrame(rows, columns=["flow", "from", "to", "by", "rate", "axes", "remarks"])
    return table.drop(columns=[name for name in ("axes", "remarks") if not any(table[name])])


def _prevalence(model: "Model", part: Movement) -> str:
    weights = model.flows[part.flow or ""].by or {}
    terms = [name if x == 1 else f"{_factor(x)} * {name}" for name, x in weights.items()]
    people = f"({' + '.join(terms)})" if len(terms) > 1 else terms[0]
    mixed = [name for name, stratum in model.strata.items() if stratum.mixed_by]
    return f"mix({people} / N, {', '.join(mixed)})" if mixed else f"{people} / N"


def _flux(model: "Model", part: Movement) -> str:
    name, source = part.flow or "", part.source
    flow = model.flows.get(name)
    rate = _factor(_rate(model, name).replace(" in all, in proportion to", " * the share of"))
    if flow and flow.R0 is not None:
        relative = "" if flow.rate is None else f" * {_factor(flow.rate)}"
        rate = f"{_factor(flow.R0)} / unit_R0{relative}"
    factors = [rate, _prevalence(model, part)] if part.by else [rate]
    factors += ["susceptibility"] * bool(NOVEL in part.masks and source)
    if source and _ends_stages(part):
        factors += [str(model.stages[source].count), f"{source}[last stage]"]
    elif source and not (flow and flow.at and model.latents[flow.at].share is None):
        factors.append(source)
    remarks = [x for x in _remarks(model, flow, part) if not x.endswith(" stages")]
    return " * ".join(factors) + f"   # {'; '.join(remarks)}" * bool(remarks)


def equations(model: "Model") -> str:
    structure, lines = model.resolved.structure, []

    def term(part: Movement) -> str:
        return part.name.replace(" from ", "_from_")

    for name in model.compartments:
        terms = []
        for part in _flows(model):
            moved = f"moved({term(part)})" if part.relabels else term(part)
            terms += [f"+ {moved}"] * (part.target == name)
            terms += [f"- {term(part)}"] * (part.source == name)
        axes = ", ".join(structure.axes_of[name])
        right = " ".join(terms).removeprefix("+ ") or "0"
        lines.append(f"d{name}{f'[{axes}]' * bool(axes)}/dt = {right}")
    fluxes = [f"{term(part)} = {_flux(model, part)}" for part in _flows(model)]
    return "\n".join([*lines, "", *fluxes]).rstrip()
