"""Describe an epidemic once; simulate it, fit it to surveillance data and forecast.

Importing epiloom turns on JAX's 64-bit mode: in single precision, one infective in 60 million
infects nobody. The public names load on first use, so that `epiloom --help` need not wait for JAX.
"""

import os
import sys

import lazy_loader

if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

# XLA would share a large sum among its threads, and its last digits would then depend on the
# cores. Work is shared out in `numerics/threads.py` instead.
os.environ.setdefault("PJRT_NPROC", "1")

# __init__.pyi lists the whole public API, for this loader and for type checkers alike.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
