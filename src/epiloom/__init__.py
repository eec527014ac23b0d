"""Describe an epidemic once; simulate it, fit it to surveillance data and forecast.

Importing epiloom turns on JAX's 64-bit mode: in single precision, one infective in 60 million
infects nobody. It also keeps compiled programs on disk. The public names load on first use, so
that `epiloom --help` need not wait for JAX.
"""

import lazy_loader

from epiloom import jax_setup

jax_setup.apply()

# __init__.pyi lists the whole public API, for this loader and for type checkers alike.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
