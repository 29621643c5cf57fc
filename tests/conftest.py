"""Shared set-up: four virtual CPU devices, private caches, no network, and one small trained run."""

import os
import shutil
import tempfile

import pytest

# Before JAX is imported. Subprocesses and xdist workers inherit these, and so share compiled programs.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # Tiny models spend their time compiling.
os.environ["HF_HUB_OFFLINE"] = "1"


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        cache = os.environ["COD_JAX_CACHE"] = tempfile.mkdtemp(prefix="cod-jax-tests-")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("JAX_COMPILATION_CACHE_DIR", f"{cache}/compiled")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of a shrunken quickstart. Tests must not change it."""
    from filelock import FileLock

    import cod_jax
    from tests.configs import tiny_me2f

    base = tmp_path_factory.getbasetemp()
    run = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "tiny_run"
    with FileLock(run.with_suffix(".lock")):
        if not (run / "scores").exists():
            cod_jax.train(tiny_me2f(), run)
    return run
