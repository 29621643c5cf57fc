"""Around a run: where it may write, what it keeps, what it says first, and how it ends."""

import gzip
import json
import logging
import os
import shutil
import sys

import jax
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import cod_jax
from cod_jax import UserError, runtime
from cod_jax.cli import main
from cod_jax.metrics import ScoreSheet
from cod_jax.storage import checkpoints
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import distributed, fitting, launch
from input_pipeline import batches, tf_data
from input_pipeline.errors import log
from input_pipeline.synthetic import scene
from tests.configs import SMALL_MODEL, small
from tests.datasets import write_dataset

EXAMPLES = {"save_examples": 2}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = tmp_path_factory.mktemp("original")
    cod_jax.train(small(EXAMPLES), run)
    return run


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_restores_nothing(run, monkeypatch):
    for name in ("restore_variables", "restore_optimizer"):
        monkeypatch.delattr(checkpoints, name)
    before = contents(run)
    assert cod_jax.train(small({"data.test": ""}), run) == {}
    assert contents(run) == before


def test_a_run_needs_no_tensorflow_when_given_a_stream_and_a_writer(original, tmp_path, monkeypatch):
    class Writer(dict):
        write_scalars = dict.setdefault
        flush = close = dict.keys

    monkeypatch.setitem(sys.modules, "clu", None)
    monkeypatch.delattr(tf_data, "import_tensorflow")
    writer = Writer()
    cod_jax.train(small({"data.test": ""}), tmp_path, stream=batches.stream, make_writer=lambda _: writer)
    expected = [row["loss"] for row in RunFolder(original).history() if "loss" in row]
    assert [writer[step]["loss"] for step in range(1, 13)] == expected


def test_tensorboard_gets_the_test_scores(original):
    events = EventAccumulator(str(original / "tensorboard")).Reload()
    (event,) = events.Tensors("test/synthetic/s_measure")
    expected = ScoreSheet.load(original / "scores" / "synthetic.json").summary()["s_measure"]
    assert (event.step, make_ndarray(event.tensor_proto)) == (12, pytest.approx(expected))


def test_python_sees_progress_unless_it_sets_the_loggers_level(run, capsys):
    for level, shown in ((logging.WARNING, 0), (logging.NOTSET, 1)):
        log.setLevel(level)
        cod_jax.train(small({"data.test": ""}), run)
        assert (capsys.readouterr().err.count("has finished training"), log.level) == (shown, level)


def test_a_profile_holds_the_steps_asked_for_and_changes_no_result(original, tmp_path, capsys):
    assert main(["train", f"--config={SMALL_MODEL}", f"--workdir={tmp_path}", "--config.profile=3", "--json"]) == 0
    expected = ScoreSheet.load(original / "scores" / "synthetic.json").summary()
    assert json.loads(capsys.readouterr().out)["synthetic"]["mae"] == expected["mae"]
    (file,) = tmp_path.glob("tensorboard/plugins/profile/*/*.trace.json.gz")
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    assert sorted(int(event["args"]["step_num"]) for event in events if "step_num" in event.get("args", ())) == [
        3,
        4,
        5,
    ]


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"cod-jax {cod_jax.__version__}\n"


def test_a_folder_whose_checkpoints_were_removed_refuses_other_data(run):
    shutil.rmtree(run / "checkpoints")
    before, other = contents(run), small({"data.train": "synthetic:9", "data.test": ""})
    with pytest.raises(UserError, match=r"data\.train has changed.*--overwrite"):
        cod_jax.train(other, run)
    assert contents(run) == before
    cod_jax.train(other, run, overwrite=True)
    assert RunFolder(run).record()["training_images"] == 9 and not list(run.glob("scores/*"))


def test_extending_a_run_renews_its_own_results_and_keeps_other_files(run):
    (run / "scores" / "notes.json").write_text("{}")
    assert main(["evaluate", f"--model={run}", f"--save={run / 'scores'}", "synthetic:2"]) == 0
    before = contents(run)
    cod_jax.train(small(EXAMPLES | {"steps": 30}), run)
    after = contents(run)
    assert int(ScoreSheet.load(run / "scores" / "synthetic.json").sources["step"]) > 12
    same = {path.name for path in before if path.parts[0] in ("scores", "examples") and after[path] == before[path]}
    assert same == {"notes.json", "synthetic-2.json"}


def test_an_edited_example_is_kept_and_the_scores_are_still_saved(run, caplog):
    Image.new("L", (4, 4)).save(next(run.glob("examples/masks/*")))
    before = contents(run / "examples")
    assert cod_jax.train(small(EXAMPLES | {"steps": 30}), run)["synthetic"]["images"] == 7
    assert contents(run / "examples") == before and "pictures were not renewed" in caplog.text
    cod_jax.train(small(EXAMPLES | {"steps": 30}), run, overwrite=True)
    assert not set(contents(run / "examples").values()) & set(before.values())


def test_datasets_leaks_and_an_idle_gpu_are_named_before_the_first_step(tmp_path, monkeypatch, capsys):
    class Stop(Exception):
        pass

    def fit(*arguments):
        raise Stop

    train = write_dataset(tmp_path / "moths", [scene(0, index) for index in range(3)])
    test = write_dataset(tmp_path / "owls", [scene(2, 0), scene(0, 1)])
    monkeypatch.setattr(launch, "fit", fit)
    monkeypatch.setattr(runtime, "warn_of_unused_gpu", lambda: print("An idle GPU", file=sys.stderr))
    data = [f"--config.data.train={train}", f"--config.data.test={test}"]
    with pytest.raises(Stop):
        main(["train", f"--config={SMALL_MODEL}", f"--workdir={tmp_path / 'run'}", *data])
    notes = capsys.readouterr().err
    assert "An idle GPU" in notes and "moths" in notes and "owls" in notes
    assert len(RunFolder(tmp_path / "run").record()["repeated_photos"]) == 1


def test_batch_norm_can_take_each_devices_own_statistics(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fitting, "make_train_step", lambda *arguments: asked.append(arguments[-1]))
    monkeypatch.setattr(fitting.Loop, "run", lambda *_: None)
    for kind in ("global", "per_device"):
        cod_jax.train(small({"batch_norm": kind, "data.test": ""}), tmp_path / kind)
    assert asked == [False, True]


@pytest.mark.parametrize("command", [["train"], ["sweep", "--config=me2f_ablation"]])
def test_a_url_is_no_workdir(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*command, "--workdir=gs://bucket/run"]) == 1
    assert "--workdir is a URL (gs://bucket/run)" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_closed_pipe_costs_nothing(original, tmp_path, monkeypatch):
    for name in ("stdout", "stderr"):
        reader, writer = os.pipe()
        os.close(reader)
        monkeypatch.setattr(sys, name, os.fdopen(writer, "w"))
    assert main(["train", f"--config={SMALL_MODEL}", f"--workdir={tmp_path}"]) == 0
    for stream in (sys.stdout, sys.stderr):
        stream.close()  # As at exit, where what is left unwritten would raise.
    found, expected = (ScoreSheet.load(folder / "scores" / "synthetic.json") for folder in (tmp_path, original))
    np.testing.assert_equal(found.rows, expected.rows)


def test_the_command_leaves_xlas_errors_visible(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    assert main(["train", "--show"]) == 0
    assert "TF_CPP_MIN_LOG_LEVEL" not in os.environ


@pytest.mark.parametrize(
    ("tasks", "visible", "expected"), [(2, "0,1,2,3", [0, 1, 2, 3]), (8, "0,1,2,3", None), (8, "2", [0]), (2, "", None)]
)
def test_no_gpu_of_a_slurm_task_is_left_idle(monkeypatch, tasks, visible, expected):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    for name, value in {"SLURM_NTASKS": tasks, "SLURM_STEP_NUM_NODES": 2, "CUDA_VISIBLE_DEVICES": visible}.items():
        monkeypatch.setenv(name, str(value))
    distributed.initialize(small({"distributed.detect": True}).distributed)
    assert calls == [{"local_device_ids": expected}]
