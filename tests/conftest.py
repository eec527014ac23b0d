import gc
import os
import tempfile

import jax
import pytest
from hypothesis import settings

# The workers share one new cache, and leave the user's own alone.
if "EPILOOM_CACHE" not in os.environ:
    CACHE = tempfile.TemporaryDirectory()
    os.environ["EPILOOM_CACHE"] = CACHE.name
# The workers fill the cores already, so compiling in parallel only adds work.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
gc.set_threshold(100_000)

import epiloom  # noqa: E402, F401  (turns on 64-bit mode before any test touches JAX)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX compiles something."""
    events = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Each compiled kernel holds memory mappings, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()
