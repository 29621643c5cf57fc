"""Preprocessing, edges, augmentation, crops and batches."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cod_jax.inference.output import Output
from input_pipeline import tf_data
from input_pipeline.augmentation import Augmentation
from input_pipeline.batches import Batches, stream
from input_pipeline.edges import edge_map
from input_pipeline.negatives import empty_box
from input_pipeline.preprocessing import Preprocessing, quantise
from input_pipeline.shadows import find_shadows, relight
from input_pipeline.synthetic import scene
from input_pipeline.views import View
from tests.datasets import write_dataset
from tests.examples import splits


def test_no_brightness_threshold_finds_the_synthetic_objects():
    best = []
    for index in range(16):
        image, mask = scene(0, index)
        bright = image.mean(-1) > np.arange(0, 256, 4)[:, None, None]
        guesses = np.concatenate([bright, ~bright])
        best.append(((guesses & mask).sum((1, 2)) / (guesses | mask).sum((1, 2))).max())
    assert np.mean(best) < 0.3  # With each image's own best threshold and sign.


@pytest.mark.parametrize("keep_aspect", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (90, 40), (33, 33)])
@pytest.mark.parametrize("size", [64, (64, 96), (96, 64)])
def test_the_way_out_undoes_the_way_in(size, shape, keep_aspect):
    preprocessing = Preprocessing(size, keep_aspect)
    mask = np.zeros(shape, bool)
    mask[:, : (shape[1] + 1) // 2] = True
    logits = preprocessing.mask(mask, shape).astype(np.float32) - 127.5
    probability = Output({"mask": preprocessing.unpadded(logits, shape)}, shape).probability()
    assert probability.shape == shape and probability.dtype == np.float32
    assert ((probability > 0.5) == mask).mean() > 0.97


def test_keeping_the_aspect_pads_with_black():
    image = Preprocessing(32, keep_aspect=True, grayscale=True).image(np.full((10, 20, 3), 200, np.uint8))
    assert image.shape == (32, 32, 1)
    assert (image[8:24] == 200).all() and not image[:8].any() and not image[24:].any()


@pytest.mark.parametrize(
    ("photo", "rows", "columns"),
    [((10, 20), (0, 32), (0, 64)), ((10, 10), (0, 32), (16, 48)), ((10, 40), (8, 24), (0, 64))],
)
def test_a_photo_keeps_its_aspect_in_an_oblong_input(photo, rows, columns):
    expected = np.zeros((32, 64, 3), np.uint8)
    expected[slice(*rows), slice(*columns)] = 200
    found = Preprocessing((32, 64), keep_aspect=True).image(np.full((*photo, 3), 200, np.uint8))
    np.testing.assert_array_equal(found, expected)


def test_strongly_negative_logits_give_a_black_mask():
    logits = np.random.default_rng(0).uniform(-200, -10, (16, 16)).astype(np.float32)
    assert not quantise(Output({"mask": logits}, (40, 30)).probability()).any()


def test_shadows_are_relit_and_dark_objects_are_not():
    image = np.full((100, 100, 3), (180, 150, 100), np.uint8)
    image[10:30, 10:30] = (72, 60, 40)
    image[70:90, 70:90] = (10, 30, 110)
    assert find_shadows(image)[0][[20, 80, 50], [20, 80, 50]].tolist() == [True, False, False]
    lit = relight(image)
    assert lit[20, 20, 0] > 140
    np.testing.assert_array_equal(lit[50:, 50:], image[50:, 50:])


@pytest.mark.parametrize("width", [1, 2, 3, 6])
def test_the_edge_band_has_the_given_width(width):
    mask = np.zeros((20, 20), np.uint8)
    mask[:, 10:] = 255
    assert ((edge_map(mask, width) == 255).sum(1) == width).all()
    assert not edge_map(np.full_like(mask, 255), width).any()


@pytest.fixture(scope="module")
def self_masked(tmp_path_factory):
    """Each photo is its own mask, so any misalignment shows."""
    folder = tmp_path_factory.mktemp("aligned")
    masks = [scene(5, index)[1][:96] for index in range(4)]
    write_dataset(folder, [(np.dstack([mask * np.uint8(255)] * 3), mask) for mask in masks])
    return folder


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.builds(Augmentation, st.booleans(), st.booleans(), st.floats(0, 0.3), st.floats(0, 180), st.floats(0, 1)),
    st.booleans(),
    st.integers(0, 1000),
)
def test_image_mask_and_edge_stay_aligned(self_masked, augmentation, grey_and_padded, step):
    examples = splits(self_masked, size=(40, 56), keep_aspect=grey_and_padded, grayscale=grey_and_padded).train
    batch = Batches(examples, 3, 2, augmentation)[step]
    assert np.abs(batch["image"][..., 0].astype(int) - batch["mask"]).max() <= 1
    for mask, edge in zip(batch["mask"] > 127, batch["edge"], strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1, mode="edge"), (3, 3))
        np.testing.assert_array_equal(edge == 255, windows.any((2, 3)) & ~windows.all((2, 3)))


@pytest.mark.parametrize("field", ["flip", "vertical_flip", "translate", "rotate", "scale", "color"])
@pytest.mark.parametrize("grayscale", [False, True])
def test_each_augmentation_changes_images_and_only_colour_spares_masks(field, grayscale):
    examples = splits("synthetic:8", grayscale=grayscale).train
    plain = Batches(examples, 8, 2, Augmentation(flip=False))[0]
    amount = {"rotate": 30.0, "flip": True, "vertical_flip": True}.get(field, 0.3)
    changed = Batches(examples, 8, 2, Augmentation(**{"flip": False, field: amount}))[0]
    assert not np.array_equal(changed["image"], plain["image"])
    assert np.array_equal(changed["mask"], plain["mask"]) == (field == "color")


def test_each_epoch_shows_each_example_once_in_a_new_order():
    batches = Batches(splits("synthetic:6").train, 4, 2, Augmentation(flip=False))
    stream = [image.tobytes() for step in range(3) for image in batches[step]["image"]]
    assert len(set(stream[:6])) == 6 and set(stream[:6]) == set(stream[6:]) and stream[:6] != stream[6:]


def test_a_batch_depends_on_seed_and_step_alone():
    def batch(step, **options):
        return Batches(splits("synthetic:3").train, 8, 2, Augmentation(rotate=20.0), **options)[step]["image"]

    np.testing.assert_array_equal(np.concatenate([batch(5, share=(i, 2)) for i in (0, 1)]), batch(5))
    assert not np.array_equal(batch(5), batch(5, seed=1))


@pytest.mark.parametrize("streaming", [tf_data.stream, stream])
def test_streams_yield_the_same_batches_from_any_step(streaming):
    batches = Batches(splits("synthetic:6").train, 4, 2, Augmentation(translate=0.2))
    streamed = list(streaming(batches, range(3, 7)))
    np.testing.assert_equal(streamed, [batches[step] for step in range(3, 7)])


def test_importing_tensorflow_leaves_the_log_level_as_it_was(monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    tf_data.import_tensorflow.__wrapped__()
    assert os.environ["TF_CPP_MIN_LOG_LEVEL"] == "1" and "TF_ENABLE_ONEDNN_OPTS" not in os.environ


def test_batches_stream_on_a_bare_machine():
    program = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "platformdirs", "clu", "ml_collections"]))
from input_pipeline.batches import Batches, stream
from tests.examples import splits
print([batch["image"].shape for batch in stream(Batches(splits("synthetic:3").train, 2, 2), range(2))])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == str([(2, 32, 32, 3)] * 2)


def test_a_prepared_twin_gives_the_same_batches(tmp_path):
    from cod_jax.cli import main

    folder = write_dataset(tmp_path / "frogs", [scene(3, index) for index in range(5)])
    assert main(["prepare", str(folder), f"--out={tmp_path / 'tfds'}"]) == 0
    twins = [f"tfds:frogs::data_dir={tmp_path / 'tfds'}", folder]
    made = []
    for index, dataset in enumerate(twins):
        with pytest.MonkeyPatch.context() as patch:  # Twins share a cache key, which would prove nothing.
            patch.setenv("COD_JAX_CACHE", str(tmp_path / f"cache{index}"))
            made.append(Batches(splits(dataset).train, 4, 2, Augmentation())[1])
    np.testing.assert_equal(*made)


def test_empty_crops_avoid_the_object():
    for index in range(6):
        _, mask = scene(1, index)
        box = empty_box(mask.shape, mask)
        assert box is None or not View(box).cut(mask, mask)[1].any()
    assert empty_box((50, 50, 3), np.ones((50, 50), bool)) is None
    assert empty_box((50, 60, 3), np.zeros((50, 60), bool)) == (0, 50, 0, 60)


def test_a_view_cuts_the_same_part_from_a_mask_of_another_size():
    mask = np.zeros((20, 40), bool)
    mask[5:10, 20:30] = True
    cut = View((10, 20, 40, 60)).cut(np.zeros((40, 80, 3)), mask)[1]
    assert cut.shape == (5, 10) and cut.all()
