"""Compiled calls on every core. JAX releases Python's lock while they run."""

import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from epiloom.numerics.batch import divided_up, joined, member, on_a_cpu, width

_FEWEST_NUMBERS, _MOST_SHARES = 25_000, 32


def cores() -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return len(allowed) or os.cpu_count() or 1


@functools.cache  # finding them takes longer than a short run
def _libraries() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # JAX's BLAS, which is found only if it is loaded
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS shares a sum among its threads, so the last digits would depend on the cores."""
    return _libraries().limit(limits=1, user_api="blas")


def even_shares(batch: Any, fewest_members: int = 1) -> int:
    """Into how many parts to cut a batch for the cores, however many of those there are."""
    members = len(jax.tree.leaves(batch)[0])
    most = min(width(batch) // _FEWEST_NUMBERS, members // fewest_members, _MOST_SHARES)
    return 1 << (most.bit_length() - 1) if most and on_a_cpu() else 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix=__name__)


def side_by_side(
    function: Callable[..., Any],
    *items: Iterable[Any],
    fetch: Callable[[Any], Any] = jax.device_get,
) -> list[Any]:
    """`map`, with the results on the host. They do not depend on the number of cores."""

    def done(own: tuple[Any, ...]) -> Any:
        return fetch(function(*own))

    arguments = list(zip(*items, strict=True))
    if threading.current_thread().name.startswith(__name__):  # a worker must not wait for another
        return list(map(done, arguments))
    kept = int(len(arguments) <= cores())  # doing one here saves waking a thread, and being woken
    calls = [_pool().submit(done, own) for own in arguments[kept:]]
    try:
        return [*map(done, arguments[:kept]), *(call.result() for call in calls)]
    finally:  # after an error, none may be left running into the caller's next step
        wait([call for call in calls if not call.cancel()])


def in_batches(function: Callable[..., Any], lanes: int, *arrays: Any) -> Any:
    """`function` of arrays of any length, from calls on `lanes` rows each, which compile once."""
    count = len(arrays[0])
    batches = np.minimum(np.arange(divided_up(count, lanes) * lanes), count - 1).reshape(-1, lanes)
    found = side_by_side(lambda rows: function(*member(arrays, rows)), batches)
    return member(joined(found), slice(count))
