"""The cache of compiled programs, and the choice of a device."""

import os
import subprocess
import sys

import jax
import pytest
from support import REFERENCE

from epiloom import jax_setup


def simulated(folder, *options, **environment):
    inherited = {k: x for k, x in os.environ.items() if not k.startswith("JAX_")}
    command = ["-m", "epiloom", "simulate", REFERENCE / "sir_small.toml", *options]
    return subprocess.run(
        [sys.executable, *command],
        env=inherited | environment,
        cwd=folder,
        capture_output=True,
        text=True,
    )


def test_a_repeated_command_compiles_nothing_and_a_damaged_cache_changes_nothing(tmp_path):
    def run(*options):
        logged = {"JAX_LOG_COMPILES": "1", "EPILOOM_CACHE": str(tmp_path / "cache")}
        log = simulated(tmp_path, "--device", "cpu", *options, **logged).stderr
        compiled = log.count("Finished XLA compilation") - log.count("compilation cache hit")
        return compiled, (tmp_path / "out/simulation.csv").read_text(), "Warning" in log

    first, table, _ = run()
    assert first > 0
    assert run("--set", "beta=0.3", "--seed", "5")[0] == 0
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    assert run() == (first, table, False)


def test_a_full_cache_loses_its_oldest_programs_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(jax_setup, "MOST_BYTES", 400_000)
    for age, name in enumerate(["notes.txt", *(f"jit_f-{x * 64}-cache" for x in "edcba")]):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (age, age))
    jax_setup._make_room(tmp_path)
    assert sorted(path.name[:7] for path in tmp_path.iterdir()) == ["jit_f-a", "jit_f-b", "notes.t"]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")
def test_a_gpu_that_is_not_there_is_refused(tmp_path):
    done = simulated(tmp_path, "--device", "gpu")
    assert (done.returncode, done.stderr.count("Error: --device")) == (2, 1)
    assert not (tmp_path / "out").exists()


def test_the_users_own_settings_are_kept_and_an_empty_cache_is_none(tmp_path):
    (flags := tmp_path / "flags").write_text("--xla_cpu_parallel_codegen_split_count=1")
    inherited = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "inherited")}
    inherited |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert not simulated(tmp_path, XLA_FLAGS=str(flags), EPILOOM_CACHE="", **inherited).returncode
    assert {path.name for path in tmp_path.iterdir()} == {"flags", "out"}


def test_the_blas_that_jax_loads_late_keeps_to_one_thread():
    script = """if True:
        import jax, threadpoolctl
        from epiloom.numerics.threads import one_blas_thread
        with one_blas_thread():
            jax.numpy.linalg.cholesky(jax.numpy.eye(3))
            print({x["num_threads"] for x in threadpoolctl.threadpool_info()})
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{1}\n"
