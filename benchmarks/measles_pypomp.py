"""pypomp's own model of London's measles, filtered. It prints the seconds as JSON."""

import json
import sys

import jax
from measuring import timed

jax.config.update("jax_enable_x64", True)

import pypomp  # noqa: E402
from pypomp.models import UKMeasles  # noqa: E402

ESTIMATES = {
    **{"R0": 56.8, "mu": 0.02, "sigma": 28.9, "gamma": 30.4, "alpha": 0.976, "iota": 2.9},
    **{"rho": 0.488, "sigmaSE": 0.0878, "psi": 0.116, "cohort": 0.557, "amplitude": 0.554},
    **{"S_0": 0.0297, "E_0": 5.17e-5, "I_0": 5.14e-5, "R_0": 0.97},
}
model = UKMeasles.pomp("London", pypomp.PompParameters([ESTIMATES]), "001")


def filtered():
    model.pfilter(int(sys.argv[1]), key=jax.random.key(0), thresh=1.0)
    return model.results()


print(json.dumps(timed(filtered, most_seconds=8)))
