"""Compartments and flows as a graph."""

from collections.abc import Collection, Iterable

Edges = Collection[tuple[str, str]]


def distances(starts: Iterable[str], edges: Edges, barred: Collection[str] = ()) -> dict[str, int]:
    """How many edges away each compartment is that can be reached without entering `barred`."""
    found = dict.fromkeys(starts, 0)
    for steps in range(len(edges)):
        reached = [b for a, b in edges if found.get(a) == steps and b not in barred]
        found = dict.fromkeys(reached, steps + 1) | found
    return found


def backwards(edges: Edges) -> Edges:
    return [(b, a) for a, b in edges]
