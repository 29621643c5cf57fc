"""Held-out photos, and photos that are judged on though they were trained on."""

import hashlib
import io
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cod_jax.checking.repeats import thumbnail
from cod_jax.checking.trained_on import find_trained_on
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import holding_out
from cod_jax.training.splits import FORMAT_1, TrainingData
from input_pipeline.augmentation import Augmentation
from input_pipeline.batches import Batches
from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.synthetic import scene
from tests.datasets import write_dataset
from tests.examples import splits, untracked


def scenes(indices):
    return [scene(0, index) for index in indices]


def copy_of(index):
    """Resized and re-encoded."""
    image, mask = scene(0, index)
    encoded = io.BytesIO()
    Image.fromarray(image).resize((100, 100)).save(encoded, "JPEG", quality=80)
    return np.asarray(Image.open(encoded)), np.asarray(Image.fromarray(mask).resize((100, 100)))


def ids(examples):
    return {example.photo.photo_id for example in examples}


def test_a_validation_fraction_is_held_out_of_training_and_of_the_crops():
    parts = splits("synthetic:20", "0.25", negatives=1.0)
    assert parts.photos == 15 < len(parts.train) and len(parts.val) == 5
    assert not ids(parts.val) & ids(parts.train)
    assert not any(crop.read()[1].any() for crop in parts.train[15:])


@pytest.mark.parametrize("fraction", ["0.05", "0.25", "0.5"])
def test_a_held_out_fraction_keeps_copies_on_one_side(tmp_path, fraction):
    write_dataset(tmp_path / "a", scenes(range(8)) * 2)
    write_dataset(tmp_path / "b", map(copy_of, range(8)))
    parts = splits(tmp_path, fraction)
    train, val = ({int(e.photo.name.split("/")[1]) % 8 for e in part} for part in (parts.train, parts.val))
    assert not train & val and len(parts.val) == 3 * len(val) == 3 * max(1, 8 * float(fraction))


def test_copies_that_only_the_leak_check_finds_stay_on_one_side_too(tmp_path, monkeypatch):
    monkeypatch.setattr(holding_out, "find_repeats", lambda thumbnails: [])
    parts = splits(write_dataset(tmp_path, [*scenes(range(8)), *map(copy_of, range(8))]), "0.5")
    names = [{int(example.photo.name.split("/")[1]) % 8 for example in part} for part in (parts.train, parts.val)]
    assert names[1] and not names[0] & names[1]


def test_one_photo_and_its_copies_cannot_be_split(tmp_path):
    with pytest.raises(UserError, match="only one photo, or copies of it"):
        splits(write_dataset(tmp_path, [scene(0, 0)] * 2), "0.5")


@pytest.mark.parametrize("cameras", [1, 2])
def test_frames_of_fixed_cameras_still_give_the_share(tmp_path, cameras):
    frames = []
    for index in range(24):
        image, mask = scene(0, index % cameras)[0], np.zeros((128, 128), bool)
        mask[40:46, 4 * index : 4 * index + 6] = True
        frames.append((np.where(mask[..., None], image + 2, image), mask))
    with TrainingData(str(write_dataset(tmp_path, frames * 2)), "0.125") as data:
        parts = data.splits(Preprocessing(32), True, 0, untracked)
        assert len(parts.val) == 6 == len(data.check_tests(parts, [], untracked))
    assert not ids(parts.val) & ids(parts.train)


def test_the_split_follows_content_and_a_new_photo_displaces_at_most_one(tmp_path):
    before = splits(write_dataset(tmp_path / "a", scenes(range(12))), "0.25", negatives=0.5)
    renamed = splits(write_dataset(tmp_path / "b", scenes(reversed(range(12)))), "0.25", negatives=0.5)
    assert ids(before.val) == ids(renamed.val) and ids(before.train[9:]) == ids(renamed.train[9:])
    assert len(ids(before.val) - ids(splits(write_dataset(tmp_path / "c", scenes(range(13))), "0.25").val)) <= 1


def test_a_resumed_run_keeps_its_recorded_split():
    parts = splits("synthetic:8", "0.25", split=[0, 7])
    assert [example.photo.index for example in parts.val] == parts.split == [0, 7]


def test_a_format_1_run_keeps_its_split_crops_and_order():
    """The numbers were printed by version 0.1."""
    parts = splits("synthetic:9,synthetic:5::seed=7", "0.25", negatives=0.7, split=FORMAT_1)
    assert parts.split == FORMAT_1
    assert [example.photo.index for example in parts.val] == [4, 5, 2]
    brightness = [example.read()[0].mean() for example in parts.train[parts.photos :]]
    np.testing.assert_allclose(brightness, [112.2, 127.2, 100.7, 104.6, 121.9, 150.7, 111.4, 147.0], atol=0.06)
    batch = Batches(parts.train, 32, 2, Augmentation(vertical_flip=True), seed=3)[1]
    assert hashlib.sha256(batch["mask"] > 127).hexdigest()[:12] == "8148ce4e8a89"


def test_a_format_1_run_knows_its_masks_when_they_are_given_a_foreground(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "formats" / "run-v1-small_muon.zip", tmp_path)
    (old,) = (RunFolder(file.parent) for file in tmp_path.rglob("run.json"))
    folder = write_dataset(tmp_path / "photos", scenes(range(2)))
    plain, chosen = (TrainingData(f"{folder}{option}", "0.5") for option in ("", "::foreground=255"))
    assert chosen.fingerprints_for(old) == plain.fingerprints != chosen.fingerprints
    assert chosen.fingerprints_for(RunFolder(tmp_path / "new")) == chosen.fingerprints


def test_images_with_no_object_can_be_left_out(tmp_path, caplog):
    image, mask = scene(0, 0)
    write_dataset(tmp_path, [(image, mask), (image, mask & False), (image, mask & False)])
    assert len(splits(tmp_path).train) == 3
    assert len(splits(tmp_path, keep_empty=False).train) == 1
    assert "Left out 2 training images" in caplog.text


def test_a_truncated_photo_is_named_before_training(tmp_path):
    path = write_dataset(tmp_path, scenes(range(3))) / "Imgs" / "2.png"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match=r"2\.png"):
        splits(tmp_path)


def test_datasets_and_repeated_photos_are_counted_and_named(tmp_path, caplog):
    caplog.set_level(logging.INFO, "cod_jax")
    write_dataset(tmp_path / "train" / "frogs", scenes(range(4)))
    write_dataset(tmp_path / "train" / "moths", scenes([4, 5]))
    val = write_dataset(tmp_path / "held", [scene(0, 10), copy_of(5)])
    test = write_dataset(tmp_path / "wild", [copy_of(1), scene(0, 20), scene(0, 4), copy_of(10)])
    with TrainingData(str(tmp_path / "train"), str(val)) as data:
        parts = data.splits(Preprocessing(32), True, 0, untracked)
        found = data.check_tests(parts, open_datasets(str(test), "test"), untracked)
    assert [tuple(leak.values()) for leak in found] == [
        ("held/1", "validation", "moths/1", "training"),
        ("wild/0", "test", "frogs/1", "training"),
        ("wild/2", "test", "moths/0", "training"),
        ("wild/3", "test", "held/0", "validation"),
    ]
    assert "Training photos: 4 from frogs, 2 from moths." in caplog.text
    assert "Validation photos: 2 from held." in caplog.text
    assert "2 of the 4 test photos of wild repeat training photos" in caplog.text and "wild/0 = frogs/1" in caplog.text


def test_the_record_of_training_photos_finds_their_copies_and_no_others():
    record = splits("synthetic:30").training_photos
    photos = [copy_of(3)[0], scene(0, 7)[0][:, ::-1].copy(), *(image for image, _ in scenes(range(29, 60)))]
    assert find_trained_on(record, list(map(thumbnail, photos))) == {0: 3, 1: 7, 2: 29}
    assert record.nbytes == 30 * 48 * 48
