import os

import jax
import pytest
from hypothesis import settings

import epiloom  # noqa: F401  (turns on 64-bit mode before any test touches JAX)

# The workers fill the cores already, so compiling in parallel only adds work.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")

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
