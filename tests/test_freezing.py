"""Frozen backbones, their cached features, and adapters."""

from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

import cod_jax
from cod_jax import trees
from cod_jax.config import resolved
from cod_jax.sharding import data_mesh
from cod_jax.storage.saved_model import read_model
from cod_jax.training import fitting
from cod_jax.training.features import cache_features
from cod_jax.training.feed import Feed
from cod_jax.training.learner import Learner
from cod_jax.training.weights import new_start
from input_pipeline.synthetic import scene
from tests.configs import tiny_me2f
from tests.datasets import write_dataset
from tests.examples import splits

FROZEN = {"model.freeze": "backbone", "model.bgfm": False, "model.ppm": False, "data.val": "", "data.test": ""}


def prepared(overrides):
    """A run's learner, starting weights and training batches."""
    config = resolved(tiny_me2f(FROZEN | overrides))
    learner = Learner(config)
    start, feed = new_start(learner), Feed.of(config, splits(config.data.train))
    feed.add_features(learner, start.frozen)
    return learner, start, feed.train


def test_a_frozen_backbone_keeps_its_weights_and_statistics(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "data_mesh", lambda: data_mesh(jax.devices()[:1]))  # Quicker to compile.
    config = tiny_me2f(FROZEN | {"steps": 2})
    start = new_start(Learner(resolved(config)))
    cod_jax.train(config, tmp_path / "run")
    end = trees.flatten(read_model(tmp_path / "run").variables)
    frozen, trained = trees.flatten(start.frozen), trees.flatten(start.trained)
    assert "batch_stats/backbone/stem0/mean" in frozen and not any("backbone" in name for name in trained)
    np.testing.assert_equal({name: end[name] for name in frozen}, frozen)
    assert not np.array_equal(end["params/head2/kernel"], trained["params/head2/kernel"])


def test_cached_features_are_those_of_each_flip():
    learner, start, batches = prepared({"augment.vertical_flip": True})
    batch = batches[0]
    expected = jax.jit(lambda x: learner.network.apply(start.frozen, x, True, method="encode"))(batch["image"])
    for cached, level in zip(batch["features"], expected, strict=True):
        np.testing.assert_allclose(cached, level, rtol=2e-3, atol=1e-5)


def test_runs_with_other_heads_share_features():
    first, second = (prepared({"model.width": width})[2].examples[0] for width in (8, 4))
    assert first.store.features.path(first) == second.store.features.path(second)


def test_other_augmentations_bypass_the_cache():
    assert "features" not in prepared({"augment.rotate": 5.0})[2][0]


def test_only_adapters_train_in_a_pretrained_dinov2():
    _, start, batches = prepared(
        {"model.backbone": "dinov2_small", "model.freeze": "pretrained", "model.adapter_rank": 2}
    )
    names = {name.rpartition("/")[2] for name in trees.flatten(start.trained["params"]["backbone"])}
    assert names == {"adapter_down", "adapter_up"} and "features" not in batches[0]


class Encoder(nn.Module):
    offset: float = 0.0

    @nn.compact
    def encode(self, images):
        return [images[:, ::4, ::4] * self.param("gain", nn.initializers.ones, ()) + self.offset]


@pytest.fixture
def computed(tmp_path, monkeypatch):
    """Caches the features of some splits, with both flips for training, and counts those that were written."""
    monkeypatch.setenv("COD_JAX_CACHE", str(tmp_path / "cache"))

    def count(parts, gain=1.0, offset=0.0):
        def files():
            return {(path, path.stat().st_ino) for path in tmp_path.glob("cache/entries/*.features")}

        before, weights = files(), {"params": {"gain": np.float32(gain)}}
        cache_features(Encoder(offset), weights, "float32", [(parts.train, [0, 1]), (parts.val, [0])])
        return len(files() - before)

    return count


def test_only_a_new_photo_costs_features(tmp_path, computed):
    pairs = [scene(0, index) for index in range(151)]
    assert computed(splits(write_dataset(tmp_path / "a", pairs[:150]))) == 2 * 150
    assert computed(splits(write_dataset(tmp_path / "a", pairs))) == 2
    assert computed(splits(tmp_path / "a", "0.2")) == 0
    renamed_and_corrected = [(image, np.roll(mask, 5, 0)) for image, mask in pairs[9::-1]]
    assert computed(splits(write_dataset(tmp_path / "b", renamed_and_corrected))) == 0


def test_a_new_photo_costs_few_features_with_a_held_out_share_and_crops(computed):
    parts = splits("synthetic:20", "0.2", negatives=0.5)
    assert computed(parts) == 2 * len(parts.train) + len(parts.val)
    for count in (21, 22, 23):  # Its own flips, one displaced photo's flip, and one crop's flips.
        assert 1 <= computed(splits(f"synthetic:{count}", "0.2", negatives=0.5)) <= 5


def test_no_features_are_computed_for_left_out_photos_or_unusable_crops(tmp_path, computed):
    (image, mask), (other, _) = scene(0, 0), scene(0, 1)
    assert computed(splits(write_dataset(tmp_path / "a", [(image, mask | True)]), negatives=1.0)) == 2
    assert (
        computed(splits(write_dataset(tmp_path / "b", [(image, mask), (other, mask & False)]), keep_empty=False)) == 0
    )


def test_features_are_keyed_on_weights_code_and_preprocessing(computed):
    parts = splits("synthetic:1")
    assert [computed(parts), computed(parts), computed(parts, gain=2.0), computed(parts, offset=1.0)] == [2, 0, 2, 2]
    assert computed(splits("synthetic:1", relight_shadows=True)) == computed(splits("synthetic:1", size=(32, 64))) == 2


def test_damaged_features_are_computed_again(computed):
    parts = splits("synthetic:1")
    computed(parts)
    example = parts.train[0].flipped(1)
    path = Path(example.store.features.path(example))
    intact = path.read_bytes()
    path.write_bytes(bytes(100) + intact[100:])
    np.testing.assert_array_equal(example.read_features(), [example.read()[0][::4, ::4]])
    assert path.read_bytes() == intact
