"""Clocks, fresh processes and tables, for all the benchmarks."""

import json
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

HERE = Path(__file__).resolve().parent
REFERENCE = HERE.parent / "tests" / "reference"


def seconds_of(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def timed(function, most_seconds=1.0):
    """The seconds of a first call, and the least of those that follow within about that time."""
    first, later = seconds_of(function), [seconds_of(function)]
    while sum(later) < most_seconds:
        later.append(seconds_of(function))
    return first, min(later)


def peak_memory(usage=None):
    """In GB."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * 1024 / 1e9


@contextmanager
def on_cores(count):
    """For the processes that start in this block."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def nothing_compiled():
    """The processes that start in this block share a cache that begins empty."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, EPILOOM_CACHE=folder),
    ):
        yield


def afresh(function, *arguments):
    """Its result in a new process."""
    spawning = multiprocessing.get_context("spawn")
    with nothing_compiled(), ProcessPoolExecutor(1, spawning) as pool:
        return pool.submit(function, *arguments).result()


def printed_by(python, script, *arguments):
    """The JSON that a script prints, in a new process on one core."""
    with nothing_compiled(), on_cores(1):
        return json.loads(subprocess.check_output([python, HERE / script, *map(str, arguments)]))


def table(header, rows):
    """Prints Markdown, a row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
