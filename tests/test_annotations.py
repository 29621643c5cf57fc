"""COCO's and labelme's JSON files as datasets."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from cod_jax.cli import main
from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

SQUARE, CORNER = np.zeros((2, 30, 40), bool)
SQUARE[5:15, 10:20], CORNER[:4, 0] = True, True
POLYGON = [[10, 5, 20, 5, 20, 15, 10, 15]]


def photos(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        Image.new("RGB", (40, 30)).save(folder / name)


def write_coco(file, outlines):
    """`outlines` has each photo's (category, segmentation) pairs."""
    objects = [(number, *one) for number, within in enumerate(outlines.values()) for one in within]
    content = {
        "images": [{"id": n, "file_name": name, "width": 40, "height": 30} for n, name in enumerate(outlines)],
        "annotations": [{"image_id": n, "category_id": kind, "segmentation": shape} for n, kind, shape in objects],
        "categories": [{"id": 1, "name": "moth"}, {"id": 2, "name": "leaf"}],
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content), encoding="utf-8-sig")


def masks(spec, role="train"):
    (dataset,) = open_datasets(str(spec), role)
    return {key: dataset.load(index)[1].tolist() for index, key in enumerate(dataset.keys)}


def test_polygons_and_both_kinds_of_runs(tmp_path, caplog):
    photos(tmp_path / "train", "a.jpg", "b.jpg", "c.jpg", "unlisted.jpg")
    runs = {"size": [30, 40], "counts": coco.encode(np.asfortranarray(SQUARE, np.uint8))["counts"].decode()}
    plain = {"size": [30, 40], "counts": [0, 4, 1196]}
    outlines = {"a.jpg": [(1, [[1, 1, 9, 9], *POLYGON])], "C:\\mine\\b.jpg": [(1, runs), (2, plain)], "c.jpg": []}
    write_coco(file := tmp_path / "train/_annotations.coco.json", outlines)
    expected = {"a": SQUARE.tolist(), "b": (SQUARE | CORNER).tolist(), "c": (SQUARE & CORNER).tolist()}
    assert masks(tmp_path) == masks(f"{file.parent}::{file}") == expected
    assert "unlisted.jpg" in caplog.text
    for option in ("leaf", "2"):
        assert masks(f"{tmp_path}::foreground={option}")["b"] == CORNER.tolist()
    whole, leaf = open_datasets(f"{tmp_path},{tmp_path}::foreground=leaf", "train")
    assert whole.pair_id(1) != leaf.pair_id(1) == open_datasets(leaf.spec, "test")[0].pair_id(1)
    with pytest.raises(UserError, match=r"nothing is called frog.*moth \(2\)"):
        masks(f"{tmp_path}::foreground=frog")
    assert main(["check", str(tmp_path)]) == 0


@pytest.mark.parametrize(
    "folder, file",
    [
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images/{}", "annotations/instances_{}.json"),
        ("images", "annotations/{}.json"),
        ("{}", "{}.json"),
        ("{}/data", "{}/labels.json"),
    ],
)
def test_coco_layouts(tmp_path, folder, file):
    for part in ("train", "val"):
        photos(tmp_path / folder.format(part), f"{part}.jpg")
        write_coco(tmp_path / file.format(part, part), {f"{part}.jpg": [(1, POLYGON)]})
    assert masks(tmp_path) == {"train": SQUARE.tolist()}
    assert list(masks(tmp_path, "val")) == list(masks(tmp_path, "test")) == ["val"]


@pytest.mark.parametrize(
    "outlines, message",
    [
        ({"a.jpg": [(1, [])]}, "a box but no outline"),
        ({"a.jpg": [], "gone.jpg": []}, "lacks: gone.jpg"),
        ({"x/a.jpg": [], "y/a.jpg": []}, "lacks: y/a.jpg"),
        ({"a.jpg": [(1, {"size": [30, 40], "counts": [5, 99999]})]}, "do not fill"),
        ({"a.jpg": [(1, [[0, 0, 1e12, 0, 5, 5]])]}, "far outside"),
    ],
)
def test_faulty_coco_files(tmp_path, outlines, message):
    photos(tmp_path, "a.jpg")
    write_coco(tmp_path / "result.json", outlines)
    with pytest.raises(UserError, match=message):
        masks(tmp_path)
    assert main(["check", str(tmp_path)]) == 1


@pytest.mark.parametrize("images, files", [(".", "."), ("images", "images"), ("images", "labels")])
def test_labelme(tmp_path, images, files):
    Image.new("L", (10, 10), 1).save(patch := io.BytesIO(), "PNG")
    shapes = {
        "polygon": [{"label": "moth", "points": [[10, 5], [19, 5], [19, 14], [10, 14]]}],
        "box": [{"label": "moth", "shape_type": "rectangle", "points": [[19, 14], [10, 5]]}],
        "patch": [{"label": "moth", "shape_type": "mask", "points": [[10, 5], [19, 14]]}],
        "circle": [{"label": "leaf", "shape_type": "circle", "points": [[20, 15], [30, 15]]}],
    }
    shapes["patch"][0]["mask"] = base64.b64encode(patch.getvalue()).decode()
    photos(tmp_path / images, *(f"{name}.jpg" for name in shapes))
    (tmp_path / files).mkdir(exist_ok=True)
    for name, drawn in shapes.items():
        content = {"shapes": drawn, "imagePath": f"{name}.jpg", "imageHeight": 30, "imageWidth": 40}
        (tmp_path / files / f"{name}.json").write_text(json.dumps(content))
    found = masks(tmp_path)
    assert found == masks(open_datasets(str(tmp_path), "test")[0].spec)
    assert found["polygon"] == found["box"] == found["patch"] == SQUARE.tolist()
    assert np.sum(found["circle"]) == pytest.approx(np.pi * 10.5**2, rel=0.03)
    assert not np.any(masks(f"{tmp_path}::foreground=moth")["circle"])
    photos(tmp_path / images, "unlabelled.jpg")
    with pytest.raises(UserError, match=r"no mask .*unlabelled.jpg"):
        masks(tmp_path)
