"""The models that come with the package. Tests that run one download its backbone, and skip if they cannot."""

import subprocess
import sys

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

import cod_jax
from cod_jax import trees
from cod_jax.backbones import BACKBONES
from cod_jax.backbones.weights import read_state
from cod_jax.cli import main
from cod_jax.config import DATASET_FIELDS, flat_fields, from_saved, resolved
from cod_jax.inference.export import write_export
from cod_jax.storage.export_folder import EXPORT_RECORD, EXPORT_WEIGHTS
from cod_jax.storage.saved_model import FAST, SHIPPED_FOLDER, read_config, read_model
from cod_jax.training.learner import Learner
from cod_jax.training.weights import new_start
from cod_jax.weight_files import read_weights, write_weights
from input_pipeline.storage import read_json
from tests.untrained import write_untrained

RECORD = read_json(SHIPPED_FOLDER / EXPORT_RECORD)


@pytest.fixture(scope="module")
def shipped():
    spec = BACKBONES.find(from_saved(RECORD["config"]).model.backbone)
    code = f"from cod_jax.hub import fetch; fetch({spec.weights!r}, 'model.safetensors', '', {spec.revision!r})"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_HUB_OFFLINE")
        if subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).returncode:
            pytest.skip("the backbone cannot be fetched from Hugging Face")
    return read_model(None)


@pytest.mark.parametrize(("folder", "name"), [(SHIPPED_FOLDER, "me2f_dinov2"), (SHIPPED_FOLDER / FAST, "fast")])
def test_each_was_trained_by_its_preset_and_only_that_part_ships(folder, name):
    record, preset = read_json(folder / EXPORT_RECORD), flat_fields(resolved(cod_jax.load_config(name)))
    assert flat_fields(from_saved(record["config"])) == preset | dict.fromkeys(DATASET_FIELDS, "")
    training = record["training"]
    assert training["step"] * preset["batch_size"] >= preset["epochs"] * training["training_images"]
    assert (folder / EXPORT_WEIGHTS).stat().st_size < 5e6 and record["calibration"]
    assert not any("backbone" in name for name in read_weights(folder / EXPORT_WEIGHTS))


def test_fine_tuning_takes_the_network_of_the_fast_model():
    tuned, fast = resolved(cod_jax.load_config("finetune", {"init_from": FAST})), read_config(FAST)
    assert (tuned.image_size, tuned.search, tuned.teacher) == (fast.image_size, "once", "")
    trained = trees.flatten(Learner(tuned).split(Learner(tuned).shapes)[0])
    assert not trees.misfits(read_weights(SHIPPED_FOLDER / FAST / EXPORT_WEIGHTS), trained)


def test_a_model_of_ones_own_called_fast_is_not_hidden(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / FAST).mkdir()
    assert read_config(FAST).model.backbone == "dinov2_small"
    write_untrained(tmp_path / FAST)
    assert read_config(FAST).model.name == "small"


def test_it_is_the_default_and_finds_a_person(shipped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    assert main(["predict", str(portrait), "--out=masks"]) == 0
    found = np.asarray(Image.open("masks/grace_hopper.png")) > 127
    face, backdrop = found[150:280, 200:320], found[:300, 420:]
    assert face.mean() > 0.9 and backdrop.mean() < 0.1


def test_fine_tuning_starts_from_it_and_trains_only_its_decoder(shipped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shipped").mkdir()
    (tmp_path / "shipped" / EXPORT_RECORD).write_text("{}")  # A namesake must not take its place.
    config = resolved(cod_jax.load_config("finetune", {"data.train": "synthetic:4"}))
    np.testing.assert_equal(
        trees.flatten(new_start(Learner(config)).trained), read_weights(SHIPPED_FOLDER / EXPORT_WEIGHTS)
    )


def test_an_export_of_it_leaves_the_backbone_to_the_hub(shipped, tmp_path):
    write_export(shipped, tmp_path)
    assert (tmp_path / EXPORT_WEIGHTS).read_bytes() == (SHIPPED_FOLDER / EXPORT_WEIGHTS).read_bytes()


def test_another_backbone_is_refused(shipped, tmp_path):
    state = read_state(shipped.config.model.pretrained, BACKBONES.find(shipped.config.model.backbone).revision)
    write_weights(tmp_path / "other.safetensors", state | {"layernorm.bias": state["layernorm.bias"] + 1})
    with pytest.raises(cod_jax.UserError, match=r"is not the backbone that .*shipped was trained on"):
        cod_jax.load(backbone=tmp_path / "other.safetensors")
