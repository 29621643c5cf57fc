"""Listing, pairing, layouts and DATASET strings."""

import logging
import os
import random
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError
from input_pipeline.folders import list_images, pair_folders
from input_pipeline.images import SOFTWARE, write_png
from input_pipeline.names import unique_names


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def make(root, images="Imgs", masks="GT", stems=("a", "b")):
    return touch(root, *(f"{images}/{s}.jpg" for s in stems), *(f"{masks}/{s}.png" for s in stems))


def summary(spec, role="test"):
    return {dataset.name: list(dataset.keys) for dataset in open_datasets(str(spec), role)}


def test_listing_ignores_junk_and_keeps_names_as_text(tmp_path):
    touch(tmp_path, ".DS_Store", "._a.jpg", "Thumbs.db", "README.md", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.png")
    touch(tmp_path, "$Recycle.Bin/S-1-5/$R01.JPG", "System Volume Information/a.jpg", "lost+found/a.jpg")
    touch(tmp_path, "a.JPG", "é b.v2.Png", "<b>[red].webp", "x/a.tif", "y/a.bmp")
    (tmp_path / "x" / "loop").symlink_to(tmp_path)
    assert list(list_images(tmp_path)) == ["<b>[red]", "a", "x/a", "y/a", "é b.v2"]


@pytest.mark.parametrize("seed", range(20))
def test_no_two_outputs_collide(tmp_path, seed):
    rng = random.Random(seed)
    stems = ["a", "A", "a.jpg", "a.png", "a.jpg~2", "é", unicodedata.normalize("NFD", "é"), "x/a", "X/a"]
    touch(tmp_path, *(rng.choice(stems) + rng.choice([".jpg", ".JPG", ".png"]) for _ in range(15)))
    images = list_images(tmp_path)
    assert sorted(images.values()) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert len({unicodedata.normalize("NFC", key).casefold() for key in images}) == len(images)


@pytest.mark.parametrize("seed", range(40))
def test_pairing_is_by_name_and_loses_nothing(tmp_path, seed):
    rng = random.Random(seed)
    pieces = ["1", "10", "2", "é", " b", ".c", "_", "<i>", "_mask", "_gt"]
    stems = {rng.choice(["", "x/", "y/"]) + "n" + "".join(rng.choices(pieces, k=rng.randint(0, 2))) for _ in range(25)}
    suffix = rng.choice(["", "_mask", "_gt", "_GT"])
    images, masks = tmp_path / "images", tmp_path / "masks"
    expected = [(s, images / (s + rng.choice([".jpg", ".PNG"])), masks / f"{s}{suffix}.png") for s in sorted(stems)]
    touch(tmp_path, *(path for _, *paths in expected for path in paths))
    assert pair_folders(images, masks) == pair_folders(images, masks, every_mask=True) == expected
    assert [key for key, _, _ in expected] == list(list_images(images))

    _, image, mask = rng.choice(expected)
    mask.unlink()
    with pytest.raises(UserError, match="1 image with no mask") as raised:
        pair_folders(images, masks)
    assert image.name in str(raised.value)


def test_pairing_forgives_case_accents_and_one_flat_side(tmp_path):
    touch(tmp_path, "i/sub/Frog.jpg", "i/sub/é.jpg", "m/frog.png", f"m/{unicodedata.normalize('NFD', 'é')}_mask.png")
    assert [key for key, _, _ in pair_folders(tmp_path / "i", tmp_path / "m")] == ["sub/Frog", "sub/é"]


@pytest.mark.parametrize(
    "names",
    [
        ("i/a.jpg", "i/a.png", "m/a.png"),
        ("i/x/a.jpg", "i/y/a.jpg", "m/a.png"),
        ("i/cats/1.jpg", "m/dogs/1.png"),
        ("i/cat_1.jpg", "i/cat_2.jpg", "m/dog_1.png", "m/dog_2.png"),
        ("i/a_1.jpg", "m/a_2.png"),
    ],
)
def test_pairing_never_guesses(tmp_path, names):
    touch(tmp_path, *names)
    with pytest.raises(UserError, match="no mask"):
        pair_folders(tmp_path / "i", tmp_path / "m")


def test_scoring_needs_every_mask_and_notes_spare_predictions(tmp_path, caplog):
    touch(tmp_path, "p/a.png", "p/spare.png", "m/a.png")
    assert len(pair_folders(tmp_path / "p", tmp_path / "m", every_mask=True)) == 1
    assert "spare.png" in caplog.text
    touch(tmp_path, "m/lost.png")
    with pytest.raises(UserError, match=r"1 mask with no prediction .*lost.png"):
        pair_folders(tmp_path / "p", tmp_path / "m", every_mask=True)


@pytest.mark.parametrize(
    "images, masks", [("Imgs", "GT"), ("Image", "GT_Object"), ("images", "masks"), ("IMGS", "gt"), ("Images", "Masks")]
)
def test_usual_layouts(tmp_path, images, masks):
    root = touch(make(tmp_path / "set", images, masks), "Edge/a.png", "GT_Edge/a.png", "GT_Instance/a.png")
    (dataset,) = open_datasets(str(root), "train")
    assert (dataset.name, dataset.keys, dataset.paths) == ("set", ["a", "b"], (root / images, root / masks))


@pytest.mark.parametrize(
    "images, masks",
    [
        ("JPEGImages", "SegmentationClass"),
        ("DUTS-TR-Image", "DUTS-TR-Mask"),
        ("imagesTr", "labelsTr"),
        ("img_dir", "ann_dir"),
        ("train", "train_masks"),
        ("train", "trainannot"),
        ("JPEGImages", "SegmentationClassPNG"),
        ("Task1_Training_Input", "Task1_Training_GroundTruth"),
        ("images", "annotations/trimaps"),
    ],
)
def test_other_tools_layouts(tmp_path, images, masks):
    root = touch(make(tmp_path / "set", images, masks), "ImageSets/a.txt", "Annotations/a.xml", "imagesTs/c.png")
    if masks == "SegmentationClass":
        touch(root, "SegmentationObject/a.png")
    assert summary(root, "train") == summary(root, "test") == {"set": ["a", "b"]}


def test_parts_are_told_by_a_word_in_their_names(tmp_path, caplog):
    caplog.set_level(logging.INFO, "cod_jax")
    for part in ("TR", "VD", "TE1", "TE2"):
        make(tmp_path / f"dis/DIS-{part}", "im", "gt")
        make(tmp_path / "duts", f"DUTS-{part}-Image", f"DUTS-{part}-Mask", [part])
    picked = [list(summary(tmp_path / "dis", role)) for role in ("train", "val", "test")]
    assert picked == [["DIS-TR"], ["DIS-VD"], ["DIS-TE1", "DIS-TE2"]]
    assert "is DIS-TR. Leaving out DIS-TE1, DIS-TE2, DIS-VD." in caplog.text
    assert summary(tmp_path / "duts", "train") == {"duts": ["TR"]}
    assert len(summary(tmp_path / "dis", None)) == len(summary(tmp_path / "duts", None)) == 4
    for part in ("train", "test", "extra"):
        make(tmp_path / "inside", f"images/{part}", f"masks/{part}")
    assert list(summary(tmp_path / "inside", "train")) == ["inside-extra", "inside-train"]
    for name in ("test_tubes", "forest"):
        make(tmp_path / "mine" / name)
    assert len(summary(tmp_path / "mine", "train")) == 2


@pytest.mark.parametrize(
    "image, mask",
    [("{}_0000", "{}"), ("{}_sal_fuse", "{}"), ("pred_{}", "{}"), ("{}", "{}.jpg"), ("{}_img", "{}_label")],
)
@pytest.mark.parametrize("stems", [["moth_1"], ["moth_1", "moth_10", "x"]])
def test_a_part_that_all_names_share_does_not_stop_pairing(tmp_path, image, mask, stems):
    expected = [(s, tmp_path / f"i/{image.format(s)}.png", tmp_path / f"m/{mask.format(s)}.png") for s in stems]
    touch(tmp_path, *(path for _, *paths in expected for path in paths))
    assert pair_folders(tmp_path / "i", tmp_path / "m") == expected


def test_our_predictions_are_not_ground_truth_unasked(tmp_path, caplog):
    make(make(tmp_path, "images", "labels"), "images", "masks")
    with pytest.raises(UserError, match=r"masks and .*labels could each"):
        summary(tmp_path)
    write_png(tmp_path / "masks/b.png", np.zeros((4, 4), np.uint8), {"Software": SOFTWARE})
    assert open_datasets(str(tmp_path), "train")[0].paths[1].name == "labels"
    assert "labels as the ground truth, and not" in caplog.text and "masks," in caplog.text
    shutil.rmtree(tmp_path / "labels")
    with pytest.raises(UserError, match="cod-jax predicted"):
        summary(tmp_path)
    assert list(summary(f"{tmp_path}/images::{tmp_path}/masks").values()) == [["a", "b"]]


def test_whatever_is_left_out_is_named(tmp_path, caplog):
    skipped = ["clip.MOV", "raw.CR3", "sub/new.jxl"]
    touch(make(tmp_path), "GT/c.png", *(f"Imgs/{name}" for name in ["c.HEIC", "notes.txt", "README", *skipped]))
    frames = [Image.new("L", (8, 8), level) for level in (0, 255)]
    frames[0].save(tmp_path / "Imgs/a.jpg", "TIFF", save_all=True, append_images=frames[1:])
    frames[0].save(tmp_path / "GT/a.png")
    frames[0].save(tmp_path / "Imgs/download", "JPEG")
    (dataset,) = open_datasets(str(tmp_path), "test")
    dataset.load(0)
    assert dataset.keys == ["a", "b", "c"]
    assert all(name in caplog.text for name in ("clip.MOV", "raw.CR3", "new.jxl", "download", "a.jpg has 2 frames"))
    assert "notes.txt" not in caplog.text and "README" not in caplog.text


def test_names_are_kept_apart():
    choices = [["a", "x/a"], ["A", "y/a"], ["a-2"], ["a"], ["a"], ["b"]]
    assert unique_names(choices, taken=["B"]) == ["x/a", "y/a", "a-2", "a", "a-3", "b-2"]


def test_role_picks_a_part(tmp_path, caplog):
    camo = make(make(tmp_path / "CAMO", "Images/Train", "GT", "a"), "Images/Test", "GT", "b")
    make(make(tmp_path / "raw", "Train/Image", "Train/GT_Object", "a"), "Test/Image", "Test/GT_Object", "b")
    make(make(tmp_path / "both", "images/train", "masks/train", "a"), "images/test", "masks/test", "b")
    for name in ("CAMO", "raw", "both"):
        assert summary(tmp_path / name, "train") == {name: ["a"]}
        assert summary(tmp_path / name, "test") == {name: ["b"]}
        with pytest.raises(UserError, match="no val part"):
            summary(tmp_path / name, "val")
    assert summary(camo, None) == {"CAMO-Test": ["b"], "CAMO-Train": ["a"]}
    assert list(summary(open_datasets(str(camo), "test")[0].spec, "train").values()) == [["b"]]
    assert not caplog.text


def test_parent_of_several_sets(tmp_path):
    for name in ("CAMO", "NC4K"):
        make(tmp_path / "TestDataset" / name)
    make(tmp_path / "TrainDataset")
    assert list(summary(tmp_path / "TestDataset")) == list(summary(tmp_path)) == ["CAMO", "NC4K"]
    shutil.rmtree(tmp_path / "TestDataset/NC4K/GT")
    for folder in (tmp_path / "TestDataset", tmp_path):
        with pytest.raises(UserError, match="NC4K has images but no mask folder"):
            summary(folder)


def test_lists_commas_and_namesakes(tmp_path):
    comma, old, new = make(tmp_path / "a,b"), make(tmp_path / "old/set"), make(tmp_path / "new/set")
    datasets = open_datasets(f"{old}, {comma},{new},{old},synthetic:2", "test")
    assert [dataset.name for dataset in datasets] == ["old-set", "a,b", "new-set", "synthetic"]
    reopened = open_datasets(",".join(dataset.spec for dataset in datasets), "train")
    assert [dataset.fingerprint() for dataset in reopened] == [dataset.fingerprint() for dataset in datasets]
    assert open_datasets("", "val") == []


def test_explicit_and_mixed_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path, "frogs/a.jpg", "far/away/a_gt.png", "mixed/a.jpg", "mixed/a_mask.png"))
    assert summary("frogs::far/away") == {"frogs": ["a"]}
    assert summary("mixed") == {"mixed": ["a"]}
    assert open_datasets("frogs::far/away", "test")[0].spec == f"{tmp_path}/frogs::{tmp_path}/far/away"


@pytest.mark.parametrize(
    "spec, message",
    [
        ("nowhere", "nowhere does not exist"),
        ("photos", "No dataset in"),
        ("photos/a.jpg", "not a folder"),
        ("photos::nowhere", "nowhere does not exist"),
        ("photos::photos", "both images and masks"),
        ("photos::", "lacks a folder"),
        ("synthetic:0", "positive number"),
        ("synthetic:many", "positive number"),
    ],
)
def test_mistakes_are_explained(tmp_path, monkeypatch, spec, message):
    monkeypatch.chdir(touch(tmp_path, "photos/a.jpg"))
    with pytest.raises(UserError, match=message):
        open_datasets(spec, "train")


def test_mask_of_another_size(tmp_path, caplog):
    make(tmp_path)
    for stem, mask_size in (("a", (196, 100)), ("b", (100, 200))):
        Image.new("RGB", (200, 100)).save(tmp_path / f"Imgs/{stem}.jpg")
        Image.new("L", mask_size).save(tmp_path / f"GT/{stem}.png")
    (dataset,) = open_datasets(str(tmp_path), "test")
    image, mask = dataset.load(0)
    assert (image.shape, mask.shape) == ((100, 200, 3), (100, 196))
    assert "196x100" in caplog.text
    with pytest.raises(UserError, match=r"Imgs/b.jpg is 200x100 .*GT/b.png is 100x200"):
        dataset.load(1)


def test_fingerprint_follows_content_and_not_place(tmp_path):
    def fingerprint(folder):
        return open_datasets(str(folder), "train")[0].fingerprint()

    mask = make(tmp_path / "first") / "GT/a.png"
    mask.write_bytes(b"one")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copy)
    assert fingerprint(copy) == fingerprint(tmp_path / "first")
    assert fingerprint(copy) == "129832292f016aaacda4e41857e93ef96438fdb8ee34b997b8b1d47a09cb630e"  # Runs record it.
    before = mask.stat()
    mask.write_bytes(b"two")
    os.utime(mask, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprint(copy) != fingerprint(tmp_path / "first")


def test_synthetic_roles_share_no_scene():
    datasets = [open_datasets("synthetic", role)[0] for role in ("train", "val", "test")]
    assert [len(dataset) for dataset in datasets] == [1024, 32, 64]
    assert len({dataset.load(0)[0].tobytes() for dataset in datasets}) == 3
    (reopened,) = open_datasets(datasets[2].spec, "train")
    np.testing.assert_array_equal(reopened.load(5)[0], datasets[2].load(5)[0])


def test_import_is_light():
    heavy = "{'jax', 'tensorflow', 'tensorflow_datasets'}"
    code = f"import sys, input_pipeline.datasets; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
