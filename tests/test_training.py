"""Whole runs: what they save, how they resume, and what they refuse."""

import json
import os
import resource
import shutil
import signal

import jax
import numpy as np
import pytest

import cod_jax
from cod_jax import UserError, trees
from cod_jax.optim.optimizer import OptimizerSettings, make_optimizer
from cod_jax.sharding import data_mesh
from cod_jax.storage.checkpoints import Checkpoints, Progress
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.saved_model import read_model
from cod_jax.training import fitting, loop
from cod_jax.training.initialization import random_variables
from cod_jax.training.loop import Plan
from cod_jax.training.monitor import Monitor
from cod_jax.training.objective import Objective
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step
from cod_jax.training.stopping import Interrupted
from input_pipeline.synthetic import scene
from tests.configs import small, tiny_me2f
from tests.datasets import write_dataset
from tests.small_model import Small


def weights(run, checkpoint="last"):
    return trees.flatten(read_model(run, checkpoint).variables)


def at_step(monkeypatch, step, action):
    original = Monitor.step
    monkeypatch.setattr(Monitor, "step", lambda self, n, s: (original(self, n, s), n == step and action()))


def scripted_validation(monkeypatch, losses):
    losses = iter(losses)
    monkeypatch.setattr(fitting, "validate", lambda *_: {"loss": next(losses), "accuracy": 0.0, "dice": 0.0})


def test_a_run_explains_itself(tiny_run):
    run = RunFolder(tiny_run)
    record, history = run.record(), run.history()
    assert record["format_version"] == 2 and record["config"]["model.width"] == 8
    assert record["split"] == record["repeated_photos"] == []
    assert record["launches"][0]["versions"]["jax"] == jax.__version__ and record["fingerprints"]["data.train"]
    epochs = [row for row in history if "epoch" in row]
    assert [row["epoch"] for row in epochs] == [1, 2, 3, 4, 5, 6]
    assert {"train/accuracy", "train/dice", "val/accuracy", "val/dice"} <= epochs[0].keys()
    assert epochs[-1]["train/loss"] < epochs[0]["train/loss"]
    assert history[0]["rate/conv_0"] == pytest.approx(tiny_me2f().optimizer.learning_rate / 2)
    for row, name in ((history[0], "loss"), (epochs[0], "train/loss"), (epochs[0], "val/loss")):
        terms = [value for key, value in row.items() if key.startswith(f"{name}/")]
        assert len(terms) == 3 and sum(terms) == pytest.approx(row[name], rel=1e-5)
    assert list((tiny_run / "tensorboard").glob("events*")) and len(list(tiny_run.glob("examples/masks/*"))) == 2


def test_the_output_holds_only_our_lines(tiny_run):
    lines = tiny_run.with_suffix(".log").read_text().splitlines()
    ours = ("Caching", "Training", "Validation", "Epoch", "Step", "synthetic", "Example", "The run is in", "  ")
    progress = (" so far.", " left.")  # These come only if the machine is slow.
    assert [line for line in lines if line and not line.startswith(ours) and not line.endswith(progress)] == []
    assert any("To try next" in line for line in lines) and any("weighted F" in line for line in lines)


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("small")
    cod_jax.train(small(), run)
    return run


def test_a_finished_run_is_not_trained_again_but_can_be_extended(small_run, tmp_path, caplog):
    run = shutil.copytree(small_run, tmp_path / "moved")
    assert cod_jax.train(small(), run)["synthetic"]["images"] == 7
    np.testing.assert_equal(weights(run), weights(small_run))
    cod_jax.train(small({"data.test": ""}), run)
    assert (run / "run.json").read_bytes() == (small_run / "run.json").read_bytes() and list(run.glob("scores/*"))
    cod_jax.train(small({"steps": 14, "data.test": ""}), run)
    assert [launch["step"] for launch in RunFolder(run).record()["launches"]] == [0, 12]
    assert not list(run.glob("scores/*"))
    assert "schedule is recomputed" in caplog.text and RunFolder(run).steps()[-1] == 14


def test_a_full_disk_spares_the_last_checkpoint(small_run, tmp_path, monkeypatch):
    original, limits = Checkpoints.save, resource.getrlimit(resource.RLIMIT_FSIZE)

    def save(self, step, *rest):
        self.wait()
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]) if step == 6 else limits)
            original(self, step, *rest)
            self.wait()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save)
        with pytest.raises(UserError, match="The last one is intact"):
            cod_jax.train(small({"checkpoint_every": 2}), tmp_path)
    assert RunFolder(tmp_path).steps()[-1] == 4
    cod_jax.train(small(), tmp_path)
    np.testing.assert_equal(weights(tmp_path), weights(small_run))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_run_resumes_bit_for_bit(small_run, tmp_path, monkeypatch, number):
    with monkeypatch.context() as patch:
        at_step(patch, 4, lambda: os.kill(os.getpid(), number))
        with pytest.raises(Interrupted, match=r"saved at step 5\. Run the same command"):
            cod_jax.train(small(), tmp_path)
    cod_jax.train(small({"data.test": ""}), tmp_path)
    np.testing.assert_equal(weights(tmp_path), weights(small_run))
    epochs = ([row for row in RunFolder(run).history() if "epoch" in row] for run in (tmp_path, small_run))
    assert next(epochs) == next(epochs)


def test_muon_and_dropout_resume_bit_for_bit(tmp_path):
    fields = {"optimizer.kind": "muon", "optimizer.schedule": "constant", "model.dropout": 0.5, "data.test": ""}
    for name, steps in (("whole", 4), ("resumed", 3), ("resumed", 4)):
        cod_jax.train(small(fields | {"steps": steps}), tmp_path / name)
    np.testing.assert_equal(weights(tmp_path / "resumed"), weights(tmp_path / "whole"))


def test_dropout_differs_by_seed_and_draw_and_is_off_in_validation():
    network, noise = Small(4, 0.5), jax.random.bits(jax.random.key(0), (2, 8, 8, 3), np.uint8)
    variables, batch = random_variables(network, (8, 8, 3), 0), {"image": noise, "mask": noise[..., 0], "edge": noise}
    objective = Objective(network, lambda found, _: found.mask.sum(), lambda _: 0)

    def loss(seed, draw, train):
        return float(objective(variables, batch, train, seed, draw)[0]["loss"])

    for train, distinct in ((True, 3), (False, 1)):
        assert len({loss(seed, draw, train) for seed, draw in ((0, 0), (0, 0), (0, 1), (1, 0))}) == distinct


def test_one_compiled_step_serves_every_seed():
    network, noise = Small(4, 0.5), jax.random.bits(jax.random.key(0), (4, 8, 8, 3), np.uint8)
    variables = random_variables(network, (8, 8, 3), 0)
    batch = {"image": noise, "mask": noise[..., 0], "edge": noise}
    objective = Objective(network, lambda found, _: found.mask.sum((1, 2)), lambda _: 0)
    optimizer = make_optimizer(OptimizerSettings(), 1, variables["params"], objective.depth)
    states = {seed: TrainState.create(variables, optimizer, seed) for seed in (1, 2**32 + 7)}
    step = make_train_step(objective, optimizer, data_mesh()).lower(states[1], {}, batch).compile()
    for seed, state in jax.device_get(states).items():
        expected = float(objective(variables, batch, True, seed)[0]["loss"].mean())
        assert float(step(state, {}, batch)[1]["loss"]) == pytest.approx(expected, rel=1e-4)


def test_early_stopping_keeps_the_best_and_survives_a_resume(tmp_path, monkeypatch):
    config = small({"patience": 2, "data.test": ""})
    scripted_validation(monkeypatch, [3.0, 1.0, 2.0, 1.5])
    with monkeypatch.context() as patch:
        at_step(patch, 6, lambda: os.kill(os.getpid(), signal.SIGTERM))
        with pytest.raises(Interrupted):
            cod_jax.train(config, tmp_path)
    for _ in range(2):
        cod_jax.train(config, tmp_path)
        assert RunFolder(tmp_path).steps() == [4, 8]
    np.testing.assert_equal(weights(tmp_path, "best"), weights(tmp_path, 4))
    assert trees.fingerprint(weights(tmp_path, "best")) != trees.fingerprint(weights(tmp_path, "last"))


def test_under_a_cyclic_rate_patience_counts_cycles():
    plan = Plan(range(1000), 10, 100, 1, "loss", patience=2, cycle_steps=320)
    assert not plan.is_out_of_patience(Progress(best_step=100, stale=63), 730)
    assert plan.is_out_of_patience(Progress(best_step=100, stale=64), 740)


def test_validation_counts_each_image_once():
    def step(batch):
        return dict.fromkeys(("loss", "accuracy", "dice"), batch["value"])

    batches = [{"value": np.array(values, np.float32)} for values in ([1, 2, 3, 4], [10, 1, 2, 3])]
    assert loop.validate(step, batches, 5, data_mesh())["loss"] == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"optimizer.learning_rate": 0.1}, "optimizer.learning_rate was 0.02 and is now 0.1"),
        ({"data.train": "synthetic:17"}, "data.train has changed"),
        ({"steps": 3}, "already taken 12 steps"),
    ],
)
def test_another_experiment_is_refused(small_run, tmp_path, overrides, message):
    run = shutil.copytree(small_run, tmp_path / "run")
    with pytest.raises(UserError, match=message):
        cod_jax.train(small(overrides), run)
    assert (run / "run.json").read_bytes() == (small_run / "run.json").read_bytes()


def test_a_folder_in_use_or_with_other_files_is_refused(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(UserError, match="in use by another run"):
        cod_jax.train(small(), tmp_path)
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match="holds other files"):
        cod_jax.train(small(), tmp_path)
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(UserError, match="not written by cod train"):
        cod_jax.train(small(), tmp_path)


def test_test_data_neither_trains_nor_chooses_a_checkpoint(tmp_path):
    folder = write_dataset(tmp_path / "data" / "Test", [scene(0, 0)])
    with pytest.raises(UserError, match="has no train part"):
        cod_jax.train(small({"data.train": folder.parent}), tmp_path / "run")
    with pytest.raises(UserError, match="is in both"):
        cod_jax.train(small({"data.val": folder, "data.test": folder}), tmp_path / "run")


def test_a_faulty_test_file_is_named_before_the_first_step(tmp_path):
    folder = write_dataset(tmp_path / "data", [scene(0, 0)])
    (folder / "Imgs" / "0.png").write_text("no photo")
    with pytest.raises(UserError, match=r"0\.png"):
        cod_jax.train(small({"data.test": folder}), tmp_path / "run")
    assert not RunFolder(tmp_path / "run").steps()


def test_a_non_finite_step_is_named_and_never_saved(tmp_path, monkeypatch):
    original = fitting.make_train_step

    def poisoned(*arguments):
        step = original(*arguments)

        def take(state, frozen, batch):
            if state.step == 4:
                state = state.replace(params=jax.tree.map(lambda x: np.asarray(x) * np.nan, state.params))
            return step(state, frozen, batch)

        return take

    monkeypatch.setattr(fitting, "make_train_step", poisoned)
    with pytest.raises(UserError, match="not finite at step 5"):
        cod_jax.train(small({"checkpoint_every": 1}), tmp_path)
    assert RunFolder(tmp_path).steps()[-1] == 4
    assert all(np.isfinite(array).all() for array in weights(tmp_path).values())


def test_a_warm_start_takes_the_earlier_weights_and_a_small_dataset_trains(small_run, tmp_path):
    cod_jax.train(
        small({"init_from": small_run, "data.train": "synthetic:3", "optimizer.learning_rate": 0.0}), tmp_path / "next"
    )
    np.testing.assert_array_equal(
        *(weights(run, "best")["params/head/kernel"] for run in (small_run, tmp_path / "next"))
    )
    with pytest.raises(UserError, match="another network"):
        cod_jax.train(small({"init_from": small_run, "model.width": 5}), tmp_path / "other")


def test_unreachable_weights_name_the_local_file_option(tmp_path):
    with pytest.raises(UserError, match=r"--config\.model\.pretrained=FILE"):
        cod_jax.train(tiny_me2f({"model.pretrained": "nobody/nothing"}), tmp_path)


def test_a_newer_format_is_refused(tiny_run, tmp_path):
    record = json.loads((tiny_run / "run.json").read_text()) | {"format_version": 99}
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="newer cod-jax"):
        cod_jax.load(tmp_path)
