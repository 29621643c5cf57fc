"""Frozen backbones, their cached features, and adapters."""

import jax
import numpy as np
import pytest

import cod_jax
from cod_jax import trees
from cod_jax.config import resolved
from cod_jax.inference.loading import read_model
from cod_jax.sharding import data_mesh
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import launch
from cod_jax.training.launch import Trainer
from input_pipeline.splits import TrainingData
from tests.configs import tiny_me2f

FROZEN = {"model.freeze": "backbone", "model.bgfm": False, "model.ppm": False, "data.val": "", "data.test": ""}


def trainer(tmp_path, overrides):
    config = resolved(tiny_me2f(FROZEN | overrides))
    made = Trainer(config, RunFolder(tmp_path), TrainingData(config.data.train, config.data.val))
    made.cache_features()
    return made


def feature_files(made):
    return {view: file.path for view, file in made.batches.examples[0].store.features.items()}


def test_a_frozen_backbone_keeps_its_weights_and_statistics(tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "data_mesh", lambda: data_mesh(jax.devices()[:1]))  # Quicker to compile.
    config = tiny_me2f(FROZEN | {"steps": 2})
    start = trainer(tmp_path / "unused", {})
    cod_jax.train(config, tmp_path / "run")
    end = trees.flatten(read_model(tmp_path / "run").variables)
    frozen, trained = trees.flatten(start.frozen), trees.flatten(start.variables)
    assert "batch_stats/backbone/stem0/mean" in frozen and not any("backbone" in name for name in trained)
    np.testing.assert_equal({name: end[name] for name in frozen}, frozen)
    assert not np.array_equal(end["params/head2/kernel"], trained["params/head2/kernel"])


def test_cached_features_are_those_of_each_view(tmp_path):
    made = trainer(tmp_path, {"augment.vertical_flip": True})
    assert len(set(feature_files(made).values())) == 4
    batch = made.batches[0]
    expected = jax.jit(lambda x: made.network.apply(made.frozen, x, True, method="encode"))(batch["image"])
    for cached, level in zip(batch["features"], expected, strict=True):
        np.testing.assert_allclose(cached, level, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("change", [{"seed": 1}, {"preprocess.keep_aspect": True}, {"data.train": "synthetic:5"}])
def test_the_cache_is_keyed_on_weights_preprocessing_and_data(tmp_path, change):
    files = [
        feature_files(trainer(tmp_path, overrides)) for overrides in ({}, {"optimizer.learning_rate": 1.0}, change)
    ]
    assert files[0] == files[1] and not set(files[0].values()) & set(files[2].values())


def test_other_augmentations_bypass_the_cache(tmp_path):
    assert "features" not in trainer(tmp_path, {"augment.rotate": 5.0}).batches[0]


def test_only_adapters_train_in_a_pretrained_dinov2(tmp_path):
    made = trainer(tmp_path, {"model.backbone": "dinov2_small", "model.freeze": "pretrained", "model.adapter_rank": 2})
    names = {name.rpartition("/")[2] for name in trees.flatten(made.variables["params"]["backbone"])}
    assert names == {"adapter_down", "adapter_up"} and "features" not in made.batches[0]
