"""Driving a compiled loop from Python, a span of steps at a time."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from epiloom.errors import InputError

Progress = Callable[[int, int], None]
"""Called with the steps done and the steps in all."""

MOST_NUMBERS = 500_000_000  # 4 GB in one result or one cloud
_SPAN_SECONDS = 0.1


_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # XLA uses a CPU's widest vectors only when asked to
    # YNNPACK shares a sum among its threads, so the last digits would depend on the cores.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
compile_wide = functools.partial(jax.jit, compiler_options=_OPTIONS)
"""`jax.jit` for a few operations on large arrays, each of which XLA splits among the cores."""

compile_loop = functools.partial(
    jax.jit, compiler_options=_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
)
"""`jax.jit` for an outermost loop, whose many short operations are up to twice as slow if split."""


def spans(total: int, progress: Progress | None = None) -> Iterator[tuple[int, int]]:
    """Consecutive ranges of steps, each short enough for a progress bar and for Ctrl-C."""
    first, length = 0, 2
    while first < total:
        began, last = time.perf_counter(), min(first + length, total)
        yield first, last
        first = last
        if time.perf_counter() - began < _SPAN_SECONDS:
            length *= 8
        if progress:
            progress(last, total)


def round_length(length: int, least: int = 32) -> int:
    """Runs that are padded to the same length share a compiled program."""
    return max(least, 1 << (length - 1).bit_length())


def padded(tree: Any, least: int = 512) -> Any:
    """Per-step arrays, with zeros up to a round length."""

    def pad(leaf: Any) -> np.ndarray:
        leaf = np.asarray(leaf)
        whole = np.zeros((round_length(len(leaf), least), *leaf.shape[1:]), leaf.dtype)
        whole[: len(leaf)] = leaf
        return whole

    return jax.tree.map(pad, tree)


def require_room(place: str, numbers: int, advice: str) -> None:
    """Refuse a request that is too large, before it takes memory."""
    if numbers > MOST_NUMBERS:
        problem = f"this needs {numbers:,} numbers at once, and the limit is {MOST_NUMBERS:,}."
        raise InputError(place, f"{problem} {advice}")
