"""Shared set-up: four virtual CPU devices, private caches, no network, and one small trained run."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

from cod_jax import tuning

# Before JAX is imported. Subprocesses and xdist workers inherit these, and so share compiled programs.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # Tiny models spend their time compiling.
if metadata.version("jaxlib").startswith("0.10."):  # Later versions have dropped this flag, and would abort.
    # XLA's older code generator compiles a step five times as fast. .ci/wheel trains with the default one.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["HF_HUB_OFFLINE"] = "1"


def pytest_configure(config):
    tuning.collect_garbage_rarely()  # As the commands do.
    if not hasattr(config, "workerinput"):
        cache = os.environ["COD_JAX_CACHE"] = tempfile.mkdtemp(prefix="cod-jax-tests-")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("JAX_COMPILATION_CACHE_DIR", f"{cache}/compiled")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
        info = Path(cache, "site", "small_model-0.dist-info")  # Publishes tests/small_model.py, as pip would.
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: small-model\nVersion: 0\n")
        (info / "entry_points.txt").write_text("[cod_jax.models]\nsmall = tests.small_model:SPEC\n")
        os.environ["PYTHONPATH"] = os.pathsep.join([str(info.parent), str(config.rootpath)])
    sys.path.append(str(Path(os.environ["COD_JAX_CACHE"], "site")))


@pytest.fixture
def unrendered(monkeypatch):
    """A report's figures are built but saved empty, as rendering is most of its time. test_report.py renders them."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished `cod train` of a shrunken quickstart, with its output beside it. Tests must not change it."""
    from filelock import FileLock

    from tests.configs import TINY_ME2F, flags

    base = tmp_path_factory.getbasetemp()
    run = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "tiny_run"
    with FileLock(run.with_suffix(".lock")):
        if not (run / "scores").exists():
            user = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
            command = [sys.executable, "-m", "cod_jax", "train", f"--workdir={run}", *flags(TINY_ME2F)]
            with run.with_suffix(".log").open("w") as log:
                subprocess.run(command, env=user | {"JAX_NUM_CPU_DEVICES": "1"}, stdout=log, stderr=log, check=True)
    return run
