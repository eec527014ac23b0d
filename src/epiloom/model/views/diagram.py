"""A model's compartments and flows as an SVG picture."""

from collections import Counter
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, SubElement, tostring

from epiloom.model.graphs import distances

if TYPE_CHECKING:
    from epiloom.model.model import Model

Point = complex

_LETTER, _HEIGHT, _ROW = 7.0, 44.0, 170.0
_INK, _INFECTION, _FAINT = "#333333", "#c0392b", "#666666"


class _Canvas:
    """Grows to hold whatever is drawn."""

    def __init__(self) -> None:
        self.root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self.points: list[Point] = []

    def add(self, tag: str, **attributes: Any) -> Element:
        texts = {
            k.replace("_", "-"): f"{x:.1f}" if isinstance(x, float) else str(x)
            for k, x in attributes.items()
        }
        return SubElement(self.root, tag, texts)

    def text(self, at: Point, words: str, colour: str, size: int = 12) -> None:
        half = _LETTER * len(words) / 2 + 10j
        self.points += [at - half, at + half]
        self.add("text", x=at.real, y=at.imag + 4, fill=colour, font_size=size).text = words

    def arrow(self, start: Point, bend: Point, end: Point, colour: str) -> None:
        heading = (end - bend) / abs(end - bend)
        corners = [end, end - heading * (9 + 4j), end - heading * (9 - 4j)]
        a, b, c, *tip = (
            f"{p.real:.1f},{p.imag:.1f}" for p in [start, bend, end - 4 * heading, *corners]
        )
        self.add("path", d=f"M{a} Q{b} {c}", fill="none", stroke=colour, stroke_width=1.4)
        self.add("polygon", points=" ".join(tip), fill=colour)
        self.points += [start, (start + 2 * bend + end) / 4, end]

    def finished(self, title: str) -> str:
        xs, ys = [p.real for p in self.points], [p.imag for p in self.points]
        left, width = min(xs) - 10, max(xs) - min(xs) + 20
        top, height = min(ys) - 10, max(ys) - min(ys) + 20
        self.root.attrib |= {
            "viewBox": f"{left:.0f} {top:.0f} {width:.0f} {height:.0f}",
            "width": f"{width:.0f}",
            "aria-label": title,
            "style": "max-width:100%;background:#fff;font-family:sans-serif;text-anchor:middle",
        }
        return tostring(self.root, encoding="unicode")


def _grid(names: tuple[str, ...], edges: list[tuple[str, str]]) -> dict[str, tuple[int, int]]:
    """Each compartment's column, which is how far along it is, and its row."""
    columns: dict[str, int] = {}
    for name in names:
        if name not in columns:
            columns = distances([name], edges, columns) | columns
    rows: Counter[int] = Counter()
    places = {}
    for name in names:
        places[name] = columns[name], rows[columns[name]]
        rows[columns[name]] += 1
    return places


def _edge(centre: Point, towards: Point, width: float) -> Point:
    """Where the line from a box's centre to a point leaves the box."""
    way = towards - centre
    return centre + way / max(abs(way.real) / (width / 2 + 2), abs(way.imag) / (_HEIGHT / 2 + 2))


def _note(model: "Model", name: str) -> str:
    """What stands under a compartment's name."""
    stages = [f"{model.stages[name].count} stages"] if name in model.stages else []
    return ", ".join([*model.resolved.structure.axes_of[name], *stages])


def diagram(model: "Model") -> str:
    structure = model.resolved.structure
    flows = [flow for flow in structure.flows if flow.flow]
    groups: dict[tuple[str | None, str | None], list[str]] = {}
    for flow in flows:
        groups.setdefault((flow.source, flow.target), []).append(flow.flow or "")
    infections = {(flow.source, flow.target) for flow in flows if flow.by}
    edges = [(a, b) for a, b in groups if a and b and a != b]
    notes = {name: _note(model, name) for name in model.compartments}
    width = max(60.0, *(max(10 * len(name), 5.6 * len(note)) + 16 for name, note in notes.items()))
    longest = max((len(", ".join(groups[edge])) for edge in edges), default=0)
    grid, pitch = _grid(model.compartments, edges), width + max(70, _LETTER * longest + 24)
    centres = {name: complex(pitch * column, _ROW * row) for name, (column, row) in grid.items()}

    canvas = _Canvas()
    for name, centre in centres.items():
        corner = centre - complex(width, _HEIGHT) / 2
        box = {"x": corner.real, "y": corner.imag, "width": width, "height": _HEIGHT, "rx": 6}
        canvas.add("rect", **box, fill="#eaf1f8", stroke="#2166ac")
        canvas.points += [corner, 2 * centre - corner]
        canvas.text(centre - 7j * bool(notes[name]), name, _INK, 16)
        canvas.text(centre + 11j, notes[name], _FAINT, 10)
    for (source, target), names in groups.items():
        label, colour = ", ".join(names), _INFECTION if (source, target) in infections else _INK
        if source and target and source != target:
            a, b = centres[source], centres[target]
            hops = max(abs(x - y) for x, y in zip(grid[source], grid[target], strict=True))
            bow = 110 + 25 * hops if hops > 1 else 40 * ((target, source) in groups)
            side = (b - a) / abs(b - a) * (1j if hops > 1 or a.real == b.real else -1j)
            bend = (a + b) / 2 + side * bow * (1.4 if hops > 1 else 1)
            start, end = _edge(a, bend, width), _edge(b, bend, width)
            canvas.arrow(start, bend, end, colour)
            clear = 10 + abs(side.real) * _LETTER * len(label) / 2
            canvas.text((start + 2 * bend + end) / 4 + side * clear, label, colour)
        elif source == target:
            top = centres[source or ""] - _HEIGHT / 2 * 1j + width / 6
            canvas.arrow(top - 9, top - 38j, top + 9, _FAINT)
            for line, name in enumerate(names):
                canvas.text(top + 8 - (29 + 13 * line) * 1j, name, _FAINT)
        else:
            centre = centres[source or target or ""]
            vertical = 1j if source else -1j
            near = centre - width / 2 + 4 + _HEIGHT / 2 * vertical
            far = near - 18 + 18 * vertical
            start, end = (near, far) if source else (far, near)
            canvas.arrow(start, (start + end) / 2, end, _FAINT)
            canvas.text(far + 9 * vertical - _LETTER * len(label) / 3, label, _FAINT)
    return canvas.finished("The model's compartments and flows")
