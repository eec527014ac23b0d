"""BLAS shares a sum among its threads, so the last digits would depend on the number of cores."""

import functools
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController

_libraries = functools.cache(ThreadpoolController)  # finding them takes longer than a short run


def one_blas_thread() -> AbstractContextManager[object]:
    """It holds for NumPy, and for the factorisations in compiled code."""
    return _libraries().limit(limits=1, user_api="blas")
