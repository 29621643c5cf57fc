"""Real processes: two on loopback, pre-emption, and `kill -9`."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import cod_jax
from cod_jax import trees
from cod_jax.metrics import ScoreSheet
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.saved_model import read_model
from cod_jax.training.peers import LOST
from tests import kills
from tests.configs import SMALL_MODEL, flags, small

LONG = {"steps": 60, "checkpoint_every": 5, "validate_every": 10}
ARGUMENTS = [f"--config={SMALL_MODEL}", *flags(LONG)]
DYING = """
import os, sys, jax
from cod_jax import cli, runtime

runtime.prepare_process = lambda: jax.process_index() == {victim} and os.kill(os.getpid(), 9)
sys.exit(cli.main())
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """One process with four devices."""
    run = tmp_path_factory.mktemp("unbroken")
    cod_jax.train(small(LONG), run)
    return run


@contextlib.contextmanager
def two_processes(workdir, program=("-m", "cod_jax")):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cluster = {"distributed.coordinator": f"127.0.0.1:{port}", "distributed.processes": 2}
    arguments = ["train", f"--workdir={workdir}", *ARGUMENTS, *flags(cluster)]
    jobs = [
        subprocess.Popen(
            [sys.executable, *program, *arguments, f"--config.distributed.process_id={index}"],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for index in (0, 1)
    ]
    try:
        yield jobs
    finally:
        for job in jobs:
            job.kill()


def assert_same_training(run, reference):
    found, expected = (trees.flatten(read_model(folder, "last").variables) for folder in (run, reference))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-3, err_msg=name)
    found, expected = (
        [row["val/loss"] for row in RunFolder(f).history() if "val/loss" in row] for f in (run, reference)
    )
    assert found == pytest.approx(expected, rel=1e-3)


def test_two_processes_match_one(unbroken, tmp_path):
    with two_processes(tmp_path) as jobs:
        outputs = [job.communicate(timeout=240)[0] for job in jobs]
        assert [job.returncode for job in jobs] == [0, 0], outputs
    assert_same_training(tmp_path, unbroken)
    assert "on 4 CPU device(s)" in outputs[0] and "Epoch" in outputs[0] and "Epoch" not in outputs[1]
    assert len(list((tmp_path / "tensorboard").iterdir())) == 1
    found, expected = (ScoreSheet.load(run / "scores" / "synthetic.json") for run in (tmp_path, unbroken))
    assert [row["key"] for row in found.rows] == [row["key"] for row in expected.rows] and len(found.rows) == 7
    assert found.summary()["mae"] == pytest.approx(expected.summary()["mae"], abs=5e-3)


def test_pre_empting_one_process_saves_all_and_one_device_resumes(unbroken, tmp_path):
    with two_processes(tmp_path) as jobs:
        while not RunFolder(tmp_path).steps() and jobs[0].poll() is None:
            time.sleep(0.01)
        jobs[1].send_signal(signal.SIGTERM)
        outputs = [job.communicate(timeout=240)[0] for job in jobs]
    step = RunFolder(tmp_path).steps()[-1]
    assert step < 60 and all(f"Stopped and saved at step {step}." in output for output in outputs), outputs
    one_device = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    subprocess.run(kills.command(tmp_path, ARGUMENTS), env=one_device, check=True, capture_output=True)
    assert_same_training(tmp_path, unbroken)


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_process_dies_the_other_says_so_in_a_line(tmp_path, victim):
    with two_processes(tmp_path, ["-c", DYING.format(victim=victim)]) as jobs:
        output = jobs[1 - victim].communicate(timeout=90)[0].splitlines()
        assert jobs[1 - victim].returncode
    ordinary = ("[Gloo] Rank", "Caching", "Training photos", "Validation photos")
    assert [line for line in output if not line.startswith(ordinary)] in ([f"cod: {LOST}"], [f"cod: {LOST}"] * 2)


def test_kills_change_no_bit(unbroken, tmp_path):
    kills.train_with_kills(tmp_path, ARGUMENTS, kills=2)
    assert kills.fingerprints(tmp_path) == kills.fingerprints(unbroken)
