"""How the command starts, and what makes loading quick."""

import fnmatch
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from cod_jax import cli, tuning
from cod_jax.__main__ import start
from cod_jax.inference import traces
from cod_jax.tuning import HUGE_PAGES
from cod_jax.weight_files import read_weights, write_weights

PROGRAM = """
import os, sys, cod_jax.cli, cod_jax.__main__
cod_jax.cli.main = lambda: print(os.environ.get("GLIBC_TUNABLES"), sys.argv[1:], input()) or 3
sys.exit(cod_jax.__main__.start())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="glibc")
@pytest.mark.parametrize(
    ("name", "own", "expected"),
    [
        ("cod", None, HUGE_PAGES),
        ("cod", "", ""),
        ("cod", "glibc.malloc.perturb=0", "glibc.malloc.perturb=0"),
        ("wrapper.py", None, None),
    ],
)
def test_it_restarts_with_huge_pages_only_itself_and_unless_the_user_has_chosen(name, own, expected, tmp_path):
    (tmp_path / name).write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    environment |= {} if own is None else {"GLIBC_TUNABLES": own}
    command = [sys.executable, tmp_path / name, "train", "a b", "蛙"]
    result = subprocess.run(command, env=environment, input="typed", capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (3, f"{expected} ['train', 'a b', '蛙'] typed\n")


def test_jax_shares_loaded_weights_and_never_changes_them(tmp_path):
    saved = {"odd": np.arange(3, dtype=np.float16), "kernel": np.arange(4096, dtype=np.float32).reshape(64, 64)}
    write_weights(tmp_path / "weights.safetensors", saved)
    loaded = read_weights(tmp_path / "weights.safetensors")
    placed = jax.device_put(loaded["kernel"])
    assert placed.unsafe_buffer_pointer() == loaded["kernel"].ctypes.data
    jax.jit(lambda x: x + 1, donate_argnums=0)(placed).block_until_ready()
    np.testing.assert_equal(loaded, saved)


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        ("train", [], ["restart", "gc"]),
        ("train", ["/dev/nvidia0"], ["gc"]),
        ("train", ["/dev/accel0"], ["gc"]),
        ("predict", [], ["gc", "traces"]),
        ("score", [], []),
    ],
)
def test_a_trick_applies_only_where_it_gains(command, files, expected, monkeypatch):
    calls = []
    for name in ("JAX_PLATFORMS", "GLIBC_TUNABLES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(sys, "argv", ["cod", command])
    monkeypatch.setattr(sys, "orig_argv", ["python", "cod", command])
    monkeypatch.setattr(tuning.glob, "glob", lambda pattern: fnmatch.filter(files, pattern))
    monkeypatch.setattr(os, "execve", lambda *_: calls.append("restart"))
    monkeypatch.setattr(tuning, "collect_garbage_rarely", lambda: calls.append("gc"))
    monkeypatch.setattr(traces, "keep_traces", lambda: calls.append("traces"))
    monkeypatch.setattr(cli, "main", lambda: 0)
    assert start() == 0 and calls == expected
