"""The GPU campaign: its pack, its clock, and its check of results. Stand-ins take the long measurements' place."""

import json
import os
import subprocess
import sys
import time
import types

import cv2
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.campaign import numerics, parts, plan, rows, runner
from benchmarks.campaign.__main__ import main
from benchmarks.campaign.packing import pack_photos
from benchmarks.campaign.plan import Setting, Stage, Task
from cod_jax.layers.target import target
from cod_jax.runtime import GPU_OPTIONS
from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError
from input_pipeline.synthetic import scene
from tests.datasets import write_dataset

STAND_INS = """
import os, pathlib, time

def quick(setting):
    return {"offline": os.environ["HF_HUB_OFFLINE"]}

def wrong(setting):
    raise ValueError("no such kernel")

def crash(setting):
    os._exit(9)

def long(setting):
    saved = pathlib.Path(setting.workdir, "saved")
    if saved.exists():
        return {}
    try:
        time.sleep(60)
    finally:
        saved.touch()
"""


def split(tmp_path, content):
    (tmp_path / "data").mkdir(exist_ok=True)
    (tmp_path / "data" / "weights").write_bytes(content)
    return parts.split(tmp_path / "data", tmp_path, part_bytes=1000)


def test_parts_arrive_one_at_a_time_in_any_order(tmp_path):
    content, inbox, workdir = np.random.default_rng(0).bytes(2500), tmp_path / "inbox", tmp_path / "work"
    made = split(tmp_path, content)
    assert len(made) == 3 and max(path.stat().st_size for path in made) == 1000
    inbox.mkdir()
    for path in made[::-1]:
        assert not (workdir / "data").exists()
        arrived = path.rename(inbox / path.name)
        parts.receive(inbox, workdir)
        arrived.unlink()
    assert (workdir / "data" / "weights").read_bytes() == content
    split(tmp_path, b"other weights")
    with pytest.raises(UserError, match="another pack"):
        parts.receive(tmp_path, workdir)


def test_a_damaged_part_is_named_and_can_be_sent_again(tmp_path):
    first = split(tmp_path, np.random.default_rng(0).bytes(1500))[0]
    whole = first.read_bytes()
    first.write_bytes(whole[:-1])
    with pytest.raises(UserError, match="damaged or cut short"):
        parts.receive(tmp_path, tmp_path / "work")
    first.write_bytes(whole)
    parts.receive(tmp_path, tmp_path / "work")
    assert (tmp_path / "work" / "data" / "weights").stat().st_size == 1500


def test_the_pack_leaves_out_training_photos_that_repeat_a_test_photo(tmp_path):
    photo, mask = scene(2, 0)
    copy = cv2.resize(photo, None, fx=0.8, fy=0.8), cv2.resize(mask.astype(np.uint8), None, fx=0.8, fy=0.8) > 0
    (train,) = open_datasets(str(write_dataset(tmp_path / "a", [scene(0, 0), copy, scene(0, 2)])), "train")
    (test,) = open_datasets(str(write_dataset(tmp_path / "b", [(photo, mask), scene(2, 1)])), "test")
    assert pack_photos(train, test, tmp_path / "pack") == ["1"]
    (packed,) = open_datasets(str(tmp_path / "pack" / "train"), "train")
    assert list(packed.keys) == ["0", "2"]
    np.testing.assert_equal(packed.load(1), train.load(2))


def test_a_limit_cuts_a_stage_and_the_next_command_goes_on(tmp_path, monkeypatch):
    (tmp_path / "stand_ins.py").write_text(STAND_INS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(runner.SHORTEST_SECONDS, "cpu", 0.1)
    long, crash, wrong, quick = (Task(name, f"stand_ins:{name}", {}) for name in ("long", "crash", "wrong", "quick"))
    waiting = Task("waiting", quick.function, {}, needs_data=True)
    stages = [Stage(1, 2.5, [long]), Stage(2, 60, [crash, wrong, waiting, quick])]
    setting = Setting(str(tmp_path / "work"), "cpu", True)

    def command(seconds=100):
        runner.run(stages, runner.Results(setting), time.monotonic() + seconds)
        return runner.Results(setting).by_name

    assert command(runner.GRACE_SECONDS) == {}
    first = command()
    assert first["long"].keys() == {"seconds", "attempts"} and first["quick"]["result"] == {"offline": "1"}
    missing = rows.tables(setting, stages, first)
    assert missing.startswith("**Reduced size.**") and "| quick" not in missing
    for row in ("long | stopped after", "status 9", "ValueError: no such kernel", "waiting | not begun"):
        assert row in missing

    setting.data.mkdir()
    second = command()
    assert [name for name in second if second[name] != first.get(name)] == ["long", "waiting"]
    assert second["long"]["attempts"] == 2 and second["long"]["seconds"] > first["long"]["seconds"] >= 2.5


def test_a_stage_that_ends_short_of_its_limit_does_not_starve_the_later_ones(tmp_path, monkeypatch):
    setting, now = Setting(str(tmp_path), "gpu", False), [0.0]
    setting.data.mkdir()

    def attempt(task, results, end):
        needed = {"the recipe": 250, "me2f:train, plain": 40, "me2f:train, tuned": 250}.get(task.name, 130)
        seconds = min(needed, end - now[0])
        now[0] += seconds
        results.add(task, seconds, {"result": {}} if seconds == needed else {})

    monkeypatch.setattr(runner, "_attempt", attempt)
    monkeypatch.setattr(runner, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    stages, results = plan.stages(setting), runner.Results(setting)
    for _ in range(3):
        runner.run(stages, results, now[0] + 9 * 60)
    assert not results.pending(stages[2]) and not results.pending(stages[3])


def test_sizes_are_never_mixed(tmp_path, capsys):
    assert main([f"--workdir={tmp_path}", "--platform=cpu"]) == 1
    assert "--reduced" in capsys.readouterr().err
    (tmp_path / "results.json").write_text(json.dumps({"platform": "gpu", "reduced": False, "tasks": {}}))
    assert main([f"--workdir={tmp_path}", "--platform=cpu", "--reduced"]) == 1
    assert "another size or platform" in capsys.readouterr().err


def test_each_of_our_gpu_options_is_turned_back_in_words_that_xla_takes():
    flags = plan.gpu_flags()
    assert {flag[2:].partition("=")[0] for flag in flags} == {*GPU_OPTIONS, "xla_gpu_enable_command_buffer"}
    assert "--xla_gpu_autotune_level=4" in flags and "--xla_gpu_enable_triton_gemm=true" in flags
    environment = os.environ | {"XLA_FLAGS": " ".join(flags)}
    subprocess.run([sys.executable, "-c", "import jax; jax.numpy.ones(2) + 1"], env=environment, check=True)


@pytest.mark.parametrize(("slope", "agrees"), [(1.0, True), (1.2, False)])
def test_a_fast_form_with_a_wrong_gradient_is_caught(slope, agrees):
    def loss(weights, dtype):
        outputs = jnp.sin(weights.astype(dtype)).astype(jnp.float32)
        return outputs.sum() * (1 if target().platform == "plain" else slope), outputs

    found = {dtype: numerics.compare(loss, np.linspace(-1, 1, 99, dtype=np.float32), dtype) for dtype in plan.DTYPES}
    assert [precision["agrees"] for precision in found.values()] == [agrees, agrees]
    assert found["float32"]["errors"] == pytest.approx([0, slope - 1], abs=1e-6)
