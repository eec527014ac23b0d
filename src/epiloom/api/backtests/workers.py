"""Runs jobs here or on a Dask cluster. A job's result does not depend on where it ran."""

import logging
import signal
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from epiloom.api.backtests.jobs import Job, Outcome, failure, run
from epiloom.errors import InputError
from epiloom.numerics.threads import cores, one_blas_thread

Endings = Generator[tuple[int, Outcome], None, None]
"""Each job's position and outcome, as it ends."""


def here(jobs: Sequence[Job]) -> Endings:
    # The first compiles for all. A fit of parameters uses every core already.
    estimates = any(x.model.priors for job in jobs for x in job.variants.values())
    alone = len(jobs) if estimates else 1
    yield from enumerate(map(run, jobs[:alone]))
    pool = ThreadPoolExecutor(cores())
    with one_blas_thread():  # each job's own limit is lifted as it ends
        try:
            calls = {pool.submit(run, job): i for i, job in enumerate(jobs[alone:], alone)}
            yield from ((calls[call], call.result()) for call in as_completed(calls))
        finally:
            pool.shutdown(cancel_futures=True)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def on_dask(jobs: Sequence[Job], workers: int | None, scheduler: Any) -> Endings:
    """On a scheduler's cluster or on a new one that listens only to this machine."""
    try:
        import distributed
    except ImportError:
        problem = 'needs Dask. Install it with pip install ".[dask]".'
        raise InputError("workers" if workers else "scheduler", problem) from None
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    local |= {"n_workers": min(workers or 1, len(jobs)), "threads_per_worker": 1}
    try:
        client = distributed.Client(scheduler, set_as_default=False, **({} if scheduler else local))
    except (OSError, ValueError) as error:
        raise InputError("scheduler", f"cannot be reached ({error}). Check its address.") from None
    with client:
        if not scheduler:  # Ctrl-C reaches every process here, and this one closes the others
            client.run(_ignore_interrupts)
        calls = {client.submit(run, job, pure=False): index for index, job in enumerate(jobs)}
        for call in distributed.as_completed(list(calls), loop=client.loop):
            index = calls.pop(call)
            try:
                outcome = call.result()
            except Exception as error:  # Dask gives up on a job that has killed several workers
                outcome = failure(jobs[index], error)
            call.release()
            yield index, outcome
