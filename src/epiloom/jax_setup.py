"""How JAX is set up for the whole process, without waiting for it to load."""

import atexit
import itertools
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import platformdirs

from epiloom.errors import InputError, require_known

_PLATFORMS = {"cpu": "cpu", "gpu": "cuda,cpu"}
_PROGRAM = re.compile(r"-[0-9a-f]{64}-cache$")
MOST_BYTES = 10**9
_LEAST_BYTES = 200_000  # that a program counts as, so that the folder stays quick to list


def configure(name: str, value: object) -> None:
    if "jax" in sys.modules:
        sys.modules["jax"].config.update(name, value)
    else:
        os.environ[name.upper()] = str(value)


def _make_room(folder: Path) -> None:
    """Removes the oldest. JAX can too, but it then reads the folder for each program it adds."""
    if "jax" not in sys.modules:  # so none was added
        return
    with suppress(OSError):  # another process is doing the same
        programs = [(x.stat(), x) for x in folder.iterdir() if _PROGRAM.search(x.name)]
        programs.sort(key=lambda program: -program[0].st_mtime)
        totals = itertools.accumulate(max(about.st_size, _LEAST_BYTES) for about, _ in programs)
        for total, (_, path) in zip(totals, programs, strict=True):
            if total > MOST_BYTES:
                path.unlink()


def _keep_programs_in(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        atexit.register(_make_room, folder)
        configure("jax_compilation_cache_dir", str(folder))
        configure("jax_persistent_cache_min_compile_time_secs", 0)
        # A program whose entry is half-written, or cannot be written, is simply compiled.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _widen_small_loops() -> None:
    """XLA compiles a loop on under 1 kB as one kernel, and launches many at each turn of others.

    That makes a small model's events up to five times as slow. `jit` cannot set this option.
    """
    flags = os.environ.get("XLA_FLAGS", "").strip()
    names_a_file = flags and not flags.startswith("--")
    if not (names_a_file or "xla_backend_extra_options" in flags):
        option = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=16000"
        os.environ["XLA_FLAGS"] = f"{flags} {option}".strip()


def apply() -> None:
    """64-bit numbers, small loops, and a cache on disk: `EPILOOM_CACHE`, or JAX's, or our own."""
    configure("jax_enable_x64", True)
    _widen_small_loops()
    if "jax" in sys.modules:
        has_one = sys.modules["jax"].config.jax_compilation_cache_dir
    else:
        has_one = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    usual = None if has_one else platformdirs.user_cache_dir("epiloom")
    if folder := os.environ.get("EPILOOM_CACHE", usual):
        with suppress(OSError):  # a home that cannot be written
            _keep_programs_in(Path(folder).expanduser().resolve())
    elif folder == "":
        configure("jax_compilation_cache_dir", "")


def use_device(name: str) -> None:
    """Before any work is done. The processes that this one starts use it too."""
    require_known("--device", "device", [name], _PLATFORMS)
    os.environ["JAX_PLATFORMS"] = _PLATFORMS[name]
    import jax

    jax.config.update("jax_platforms", _PLATFORMS[name])
    try:
        jax.devices(name)
    except (RuntimeError, AssertionError):
        advice = "Install epiloom with its extra `cuda`, on a machine with an NVIDIA card."
        raise InputError("--device", f"JAX has no support for a GPU here. {advice}") from None
