"""Runs and exports as stored bytes: what they keep, how damage is named, and what identifies a model."""

import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from cod_jax import trees
from cod_jax.config import flat_fields, from_saved
from cod_jax.inference.export import write_export
from cod_jax.storage import checkpoints
from cod_jax.storage.identity import digest, joined
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.saved_model import SHIPPED_FOLDER, read_model
from input_pipeline.errors import UserError
from tests import small_model

FINGERPRINTS = {"data.train": "abc"}


def weights(seed, name="head"):
    kernel = np.random.default_rng(seed).normal(size=(40, 500)).astype(np.float32)
    return {f"params/{name}/kernel": kernel, f"params/{name}/bias": kernel[0]}


def start(run, step=0, seed=0, **fields):
    run.path.mkdir(parents=True, exist_ok=True)
    run.write_record(
        step,
        frozen=weights(100, "stem"),
        photos=np.full((5, 24, 24), 7, np.uint8),
        config=flat_fields(small_model.get_config()) | {"seed": seed} | fields,
        total_steps=3,
        training_sets=["Frogs"],
        training_images=5,
        fingerprints=FINGERPRINTS | {"pretrained": None},
    )


def stored_run(path, seed=0, steps=(1,), **fields):
    """A run of made-up weights, whose best step is its first."""
    start(run := RunFolder(path), seed=seed, **fields)
    saver = checkpoints.Checkpoints(run)
    for step in steps:
        variables = trees.unflatten(weights(10 * seed + step))
        saver.save(step, variables, {"count": np.array(step, np.int32)}, checkpoints.Progress(best_step=steps[0]))
    saver.close()
    return run


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return stored_run(tmp_path_factory.mktemp("stored"), steps=(1, 2, 3))


@pytest.fixture
def run(original, tmp_path):
    return RunFolder(shutil.copytree(original.path, tmp_path / "run"))


def zero_part_of(path):
    file = max((path, *path.rglob("*")), key=lambda file: file.is_file() * file.stat().st_size)
    with file.open("rb+") as stream:
        stream.seek(file.stat().st_size // 2)
        stream.write(bytes(16))


def test_the_latest_and_the_best_are_kept_in_a_few_arrays(run):
    assert run.steps() == [1, 3]
    np.testing.assert_equal(trees.flatten(read_model(run.path).variables), weights(1) | weights(100, "stem"))
    np.testing.assert_equal(checkpoints.restore_optimizer(run, 3), {"count": 3})
    assert list(checkpoints._read_item(run, 3, "variables")) == ["float32"]
    assert read_model(run.path).training_photos().shape == (5, 24, 24)


def test_any_dtype_and_shape_comes_back(tmp_path):
    state = {"a": np.ones((2, 3), "bfloat16"), "b/0": np.array(True), "c": np.ones((0, 2)), "d": np.eye(3, dtype="f").T}
    saver = checkpoints.Checkpoints(run := RunFolder(tmp_path))
    saver.save(1, trees.unflatten(weights(0)), state, checkpoints.Progress())
    saver.close()
    for name, array in checkpoints.restore_optimizer(run, 1).items():
        np.testing.assert_array_equal(array, state.pop(name), strict=True)
    assert not state


@pytest.mark.parametrize("part", ["variables", "contents", "progress/metadata"])
def test_a_damaged_checkpoint_is_named_and_the_other_loads(run, original, part):
    zero_part_of(run.checkpoints / "3" / part)
    with pytest.raises(UserError, match=r"checkpoints/3 is damaged.*step 1") as caught:
        checkpoints.restore_progress(run, 3)
        read_model(run.path, "last")
    assert caught.value.paths == (str(run.checkpoints / "3"),)
    assert read_model(run.path).identity == read_model(run.path, 1).identity == read_model(original.path).identity


@pytest.mark.parametrize("file", ["frozen.safetensors", "training_photos.safetensors", "export/weights.safetensors"])
def test_a_damaged_file_is_named(run, file):
    write_export(read_model(run.path), run.path / "export")
    zero_part_of(run.path / file)
    with pytest.raises(UserError, match=f"{file} is damaged"):
        read_model((run.path / file).parent).training_photos()


@pytest.mark.parametrize("name", ["run.json", "export/model.json"])
def test_a_record_that_lacks_any_key_loads_or_gives_one_line(run, name):
    write_export(read_model(run.path), run.path / "export")
    file, refused = run.path / name, set()
    record = json.loads(file.read_text())
    for key in record:
        file.write_text(json.dumps({other: value for other, value in record.items() if other != key}))
        try:
            read_model(file.parent)
        except UserError as error:
            assert str(error).startswith(f"{file} has no valid {key}") and "\n" not in str(error)
            refused.add(key)
    assert record.keys() - refused <= {"cod_jax", "began_in_format"}
    file.write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(UserError, match="newer cod-jax"):
        read_model(file.parent)


def test_a_model_is_known_by_its_weights(run, original, tmp_path):
    saved = read_model(run.path)
    write_export(saved, tmp_path / "full")
    write_export(saved, tmp_path / "half", half=True)
    assert saved.identity == read_model(original.path).identity == read_model(tmp_path / "full").identity
    for model in (saved, half := read_model(tmp_path / "half")):
        assert model.weights_digest == digest(trees.flatten(model.variables))

    def with_fields(fields):
        return dataclasses.replace(saved, config=from_saved(flat_fields(saved.config) | fields)).identity

    assert with_fields({"epochs": 99, "data.train": "elsewhere"}) == saved.identity
    others = half.identity, read_model(run.path, "last").identity, with_fields({"preprocess.keep_aspect": True})
    assert len({saved.identity, *others, with_fields({"image_size": 64})}) == 5


def test_a_digest_sees_names_and_shapes_but_not_order():
    a, b = np.arange(4), np.ones(4)
    assert digest({"a": a, "b": b}) == digest({"b": b, "a": a}) == joined([digest({"a": a}), digest({"b": b})])
    assert digest({"a": b, "b": a}) != digest({"a": a, "b": b}) != digest({"a": a.reshape(2, 2), "b": b})


def test_the_shipped_model_records_its_digest():
    assert json.loads((SHIPPED_FOLDER / "model.json").read_text())["weights_digest"]


def test_an_export_holds_no_picture_of_the_training_photos(run, tmp_path):
    write_export(read_model(run.path), tmp_path / "out")
    assert not any(bytes([7] * 24) in file.read_bytes() for file in (tmp_path / "out").iterdir())


def test_a_run_without_its_checkpoints_is_not_trained_over(run):
    fields, other = run.record()["config"], {"data.train": "other"}
    assert run.resume_step(fields | {"epochs": 99, "remat": True}, FINGERPRINTS, overwrite=True) == 3
    run.write_history([{"step": 1}])
    shutil.rmtree(run.checkpoints)
    assert run.resume_step(fields, FINGERPRINTS) == 0  # As after a kill during the first save.
    with pytest.raises(UserError, match=r"data\.train has changed"):
        run.resume_step(fields, other)
    run.scores.mkdir()
    (run.scores / "Frogs.json").write_text("{}")
    with pytest.raises(UserError, match="checkpoints were removed"):
        run.resume_step(fields, FINGERPRINTS)
    assert run.resume_step(fields, other, overwrite=True) == 0


def test_starting_afresh_clears_the_old_weights_and_nothing_else(run):
    (run.path / "notes.txt").write_text("mine")
    start(run, seed=1)
    assert not run.steps() and (run.path / "notes.txt").read_text() == "mine"


def test_reading_a_run_leaves_the_callers_logging_alone(tmp_path):
    run = stored_run(tmp_path, **{"model.name": "camo_unet"})
    program = (
        "import logging, sys; from cod_jax.storage.saved_model import read_model; read_model(sys.argv[1]);"
        "assert (logging.root.handlers, logging.root.level, logging.getLogger('absl').filters) == ([], 30, [])"
    )
    assert subprocess.run([sys.executable, "-c", program, run.path], capture_output=True, check=True).stderr == b""
