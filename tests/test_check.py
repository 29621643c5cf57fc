"""`cod check`: faults, benchmark counts and repeated photos."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from cod_jax.checking.benchmarks import count_note
from cod_jax.checking.repeats import find_repeats, thumbnail
from cod_jax.cli import main

SHARED = Path(__file__).parents[2] / "shared/data/cod"


def photo(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    return Image.fromarray(cv2.resize(coarse, (160, 120), interpolation=cv2.INTER_CUBIC))


def add(root, stem, image, share=0.25, mask_size=None):
    width, height = mask_size or image.size
    mask = np.zeros((height, width), bool)
    mask[: round(share * height)] = True
    for folder in ("Imgs", "GT"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    image.save(root / "Imgs" / f"{stem}.jpg", quality=60)
    Image.fromarray(mask).save(root / "GT" / f"{stem}.png")


def check(capsys, *folders):
    status = main(["check", *map(str, folders), "--json"])
    return status, json.loads(capsys.readouterr().out)


def repeats(result):
    return {(pair["first"]["key"], pair["second"]["key"]) for pair in result["near_duplicates"]}


def test_every_fault_is_listed_in_one_run(tmp_path, capsys):
    root = tmp_path / "set"
    for seed, stem in enumerate(["[red]good", "no_label", "no_photo", "broken"]):
        add(root, stem, photo(seed))
    add(root, "empty", photo(4), share=0)
    add(root, "narrow", photo(5), share=0.5, mask_size=(158, 120))
    add(root, "[red]turned", photo(6), mask_size=(120, 160))
    (root / "GT/no_label.png").unlink()
    (root / "Imgs/no_photo.jpg").unlink()
    for name in ("Imgs/broken.jpg", "GT/broken.png"):
        (root / name).write_text("gone")

    status, result = check(capsys, root)
    found = result["datasets"]["set"]
    assert (status, result["usable"], found["images"], found["pairs"]) == (1, False, 6, 5)
    assert found["images_without_mask"] == [str(root / "Imgs/no_label.jpg")]
    assert found["masks_without_image"] == [str(root / "GT/no_photo.png")]
    assert found["empty_masks"] == [str(root / "GT/empty.png")]
    assert "broken.jpg" in found["unreadable"][0] and "broken.png" in found["unreadable"][1]
    assert {m["mask_size"]: m["usable"] for m in found["size_mismatches"]} == {"158x120": True, "120x160": False}
    assert (found["object_size"]["min"], found["object_size"]["max"]) == (0.25, 0.5)

    assert main(["check", str(root)]) == 1
    text = capsys.readouterr().out
    assert all(name in text for name in ("no_label.jpg", "no_photo.png", "broken.jpg", "[red]turned.png", "empty.png"))


def test_repeats_within_and_between_datasets(tmp_path, capsys):
    train, test = tmp_path / "one", tmp_path / "two"
    for seed in range(30):
        add(train, f"p{seed}", photo(seed))
    add(train, "same", photo(0))
    add(test, "resized", photo(1).resize((90, 90)))
    add(test, "mirrored", ImageOps.mirror(photo(2)))
    add(test, "cropped", photo(3).crop((3, 2, 158, 118)))
    add(test, "darker", photo(4).convert("L").point(lambda value: value * 0.7))
    next_frame = photo(5)
    next_frame.paste(photo(99).crop((0, 0, 30, 30)), (60, 40))
    add(test, "next_frame", next_frame)
    for stem, level in (("black", 0), ("white", 255), ("grey", 128)):
        add(test, stem, Image.new("L", (50, 50), level))

    status, result = check(capsys, train, test)
    assert status == 0
    assert repeats(result) == {
        ("p0", "same"),
        ("p1", "resized"),
        ("p2", "mirrored"),
        ("p3", "cropped"),
        ("p4", "darker"),
    }
    main(["check", str(train), str(test)])
    assert "one/p2 = two/mirrored (mirrored)" in capsys.readouterr().out


def test_repeats_of_known_photos_only():
    thumbnails = np.stack([thumbnail(np.asarray(photo(seed))) for seed in (0, 0, 1, 2, 2, 1)])
    assert [repeat[:2] for repeat in find_repeats(thumbnails, known=3)] == [(2, 5)]


def test_many_copies_give_linearly_many_pairs():
    found = find_repeats(np.stack([thumbnail(np.asarray(photo(0)))] * 300))
    assert {repeat.second for repeat in found} == set(range(1, 300))
    assert len(found) < 10 * 300


@pytest.mark.parametrize(
    "name, prefixes, count, folder, expected",
    [
        ("CAMO", ["x"], 248, "TestDataset/CAMO/Imgs", "250 test images, but has 248"),
        ("CAMO", ["x"], 250, "CAMO/Imgs", None),
        ("CAMO-Train", ["x"], 1000, "CAMO/Images/Train", None),
        ("mine", ["COD10K-CAM-"], 2000, "mine/Imgs", "2,026"),
        ("nc4k", ["x"], 4120, "nc4k/Imgs", "4,121"),
        ("TrainDataset", ["camourflage_", "COD10K-CAM-"], 40, "TrainDataset/Imgs", "4,040"),
        ("TrainDataset", ["camourflage_", "COD10K-CAM-"], 4040, "TrainDataset/Imgs", None),
        ("TrainDataset", ["polyp"], 40, "TrainDataset/Imgs", None),
        ("camouflage", ["x"], 40, "camouflage/Imgs", None),
    ],
)
def test_benchmark_counts(name, prefixes, count, folder, expected):
    note = count_note(name, [f"{prefixes[i % len(prefixes)]}{i}" for i in range(count)], count, Path(folder))
    assert note is None if expected is None else expected in note


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real photos in ../shared/data/cod")
def test_real_repeats(capsys):
    _, result = check(capsys, SHARED)
    numbers = {frozenset(key.replace("_", "-").rpartition("-")[2] for key in pair) for pair in repeats(result)}
    known = "00280=3594 00295=1340 00324=1311 00557=3183 00617=2060 00925=2880 00156=72 00169=1886 00463=2513"
    assert {pair for pair in numbers if len(pair) == 2} == {frozenset(pair.split("=")) for pair in known.split()}
    sides = [(pair["first"], pair["second"]) for pair in result["near_duplicates"]]
    resized = {first["key"] for first, second in sides if first["key"] == second["key"]}
    assert resized == {path.stem for path in SHARED.glob("FullSize/Imgs/*")}
