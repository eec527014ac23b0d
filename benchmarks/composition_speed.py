"""Times building, compiling and solving SEIRS × places × ages × two strains, each afresh."""

import time

import numpy as np
from measuring import afresh


def build(places, ages, immunity):
    import epiloom

    random = np.random.default_rng(0)
    journeys = random.random((places, places)) * (1 - np.eye(places))
    parameters = {"beta": 0.06, "latent_period": 2, "infectious_period": 4, "immune_period": 200}
    return (
        epiloom.Model(template="SEIRS", parameters=parameters, initial={"S": 3e8, "I": 1000})
        .stratify("place", places, travel={"journeys": journeys, "strength": 0.05})
        .stratify("age", ages, contacts=random.random((ages, ages)) * 20 / ages)
        .with_strains(["a", "b"], immunity)
        .set(beta={"a": 0.05, "b": 0.06})
    )


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def measure(places, ages, immunity):
    import epiloom

    simulate, r0 = epiloom.simulate, epiloom.reproduction_number  # imports are not timed
    model, building = timed(build, places, ages, immunity)
    first, *later = (timed(simulate, model, 365)[1] for _ in range(4))
    cells = sum(simulate(model, 1)[name][0, 0].size for name in model.compartments)
    return (
        f"{places:>6} {ages:>4} {immunity!s:>9} {cells:>8,} {building:>7.2f} s "
        f"{first - min(later):>7.2f} s {min(later):>7.2f} s {timed(r0, model)[1]:>7.2f} s"
    )


def main(options):
    print("places ages  immunity    cells     build   compile    a year        R0")
    for case in [(2, 2, "complete"), (52, 18, "complete"), (52, 18, 0.5), (520, 18, "complete")]:
        print(afresh(measure, *case))
