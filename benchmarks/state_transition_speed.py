"""The state-transition classes beside gemlib's, on one core and in one run."""

import sys
import time

import numpy as np
from measuring import afresh, peak_memory, printed_by, table


def sparse_outbreak(people=100_000):
    began = time.perf_counter()
    import epiloom

    places = np.random.default_rng(0).uniform(0, people**0.5, (people, 2))
    infected = np.arange(people) < 10
    near = {"axis": "person", "geometry": "planar", "coordinates": places, "within": 3}
    model = epiloom.Model(
        compartments=["S", "I", "R"],
        dynamics="continuous",
        strata={"person": {"levels": people}},
        distances={"d": near},
        initial={"S": ~infected, "I": infected},
        flows={
            "infection": {"from": "S", "to": "I", "rate": "0.05 * (exp(-d / 2) @ I)"},
            "recovery": {"from": "I", "to": "R", "rate": 0.1},
        },
    )
    events = epiloom.as_distribution(model).sample(seed=1).to_dataframe()
    return (
        f"A sparse outbreak among {people:,}, to its end: {len(events):,} events, "
        f"{time.perf_counter() - began:.1f} s with imports and compilation, {peak_memory():.2f} GB"
    )


def row_of(case, own, peer):
    cells = [f"{x['seconds'] * 1e6:,.3f} µs; {x['first']:.1f} s" if x else "" for x in (own, peer)]
    return [case, *cells, f"{peer['seconds'] / own['seconds']:.1f}×" if peer else ""]


def main(options):
    ours = printed_by(sys.executable, "state_transition_cases.py", "epiloom")
    theirs = (
        printed_by(options.gemlib, "state_transition_cases.py", "gemlib") if options.gemlib else {}
    )
    header = ["Case", "epiloom; its first call", "gemlib; its first call", "Ratio"]
    table(header, (row_of(case, own, theirs.get(case)) for case, own in ours.items()))
    print(afresh(sparse_outbreak))
