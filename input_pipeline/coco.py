"""Datasets in COCO's format, as `cod predict` and labelling tools such as CVAT and Label Studio write it."""

import json
import re
import urllib.parse
from collections import Counter, defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from input_pipeline.annotations import AnnotatedDataset, explained
from input_pipeline.coco_files import FRAMES_MARK, is_ours
from input_pipeline.dataset_types import FolderDataset
from input_pipeline.errors import log
from input_pipeline.folders import Pairing, counted, is_video_name, listed, scan
from input_pipeline.image_files import file_bytes, unreadable
from input_pipeline.images import image_size
from input_pipeline.layouts import Layout
from input_pipeline.names import folded, unique_names

_ADDED_HASH = re.compile(r"^(?:[0-9a-f]{8}(?:__|-))+")  # Label Studio puts these before the names of its copies.


class _Object(NamedTuple):
    labels: tuple[str, str]  # Its category's name and number.
    outline: Any
    box: Any


class CocoDataset(AnnotatedDataset):
    """The photos that a COCO file lists. One with no annotation has an empty mask."""

    def __init__(self, layout: Layout, content: Any, photos: dict[str, tuple[str, Path]]) -> None:
        """`photos` has, by key, each file's relative name and its path."""
        names = {category["id"]: str(category["name"]) for category in content.get("categories", ())}
        self._objects = defaultdict(list)
        for one in content["annotations"]:
            labels = (names.get(category := one.get("category_id"), str(category)), str(category))
            self._objects[str(one["image_id"])].append(_Object(labels, one.get("segmentation"), one.get("bbox")))
        self._entries = _located(content["images"], {key: name for key, (name, _) in photos.items()})
        if strays := self._objects.keys() - {str(entry["id"]) for entry in content["images"]}:
            raise ValueError(f"image_id {min(strays)} is not among the images")
        self._ignores_rotation = isinstance(info := content.get("info"), dict) and "Label Studio" in info.values()
        paths = (photos[key][1] if key in photos else layout.images / key for key in self._entries)
        super().__init__(layout, [(key, path, layout.masks) for key, path in zip(self._entries, paths, strict=True)])
        found = Counter(one.labels[0] for objects in self._objects.values() for one in objects)
        self._check_classes(found, [*names.values(), *map(str, names)])

    def _draw(self, index: int) -> np.ndarray:
        from pycocotools import mask as coco

        entry = self._entries[self.keys[index]][0]
        stated = height, width = self._size(index, entry.get("height"), entry.get("width"))
        # Label Studio draws on the upright photo, and then stretches the polygons to its size before EXIF rotation.
        if self._ignores_rotation and image_size(self._pairs[index][1]) == (width, height):
            height, width = width, height
        stretch = (width / stated[1], height / stated[0])
        objects, runs = self._chosen(index), []
        for outline in (one.outline for one in objects if one.outline):
            if isinstance(outline, dict):
                (height, width), counts = self._size(index, *outline["size"]), outline["counts"]
                if not isinstance(counts, str) and (sum(counts) != height * width or min(counts) < 0):
                    raise ValueError("runs that do not fill the photo")
                runs.append(outline if isinstance(counts, str) else coco.frPyObjects(outline, height, width))
            elif polygons := _polygons(outline, max(height, width), stretch):
                runs += coco.frPyObjects(polygons, height, width)
        mask = np.zeros((height, width), bool, order="F")
        for run in runs:  # One at a time: `merge` trusts runs that `decode` checks.
            one = coco.decode(run) > 0
            if np.count_nonzero(one) != coco.area(run):  # Runs that end early leave the rest of the memory as it was.
                raise ValueError("runs that do not fill the photo")
            mask |= one
        boxes = [one.box for one in objects if not one.outline]
        if not all(box and any(_is_around(box, coco.toBbox(run)) for run in runs) for box in boxes):
            reason = f"an object in {self.keys[index]} has a box but no outline. Draw and export one, or delete the box"
            raise unreadable(self.paths[1], reason)
        return np.ascontiguousarray(mask)

    def _text(self, index: int) -> bytes:
        entry = self._entries[self.keys[index]][0]
        shapes = [one.outline or one.box for one in self._chosen(index)]
        return json.dumps([entry.get("height"), entry.get("width"), shapes] + [True] * self._ignores_rotation).encode()

    def _chosen(self, index: int) -> list[_Object]:
        objects = (one for entry in self._entries[self.keys[index]] for one in self._objects.get(str(entry["id"]), ()))
        return [one for one in objects if self._classes is None or self._classes & set(one.labels)]


def pair_coco(layout: Layout) -> tuple[FolderDataset, Pairing]:
    """A photo that the file lists but the folder lacks counts as a mask with no image."""
    file = layout.masks
    with explained(file, "it"):
        content = json.loads(file_bytes(file))
        frames = _frames_beside(file)
        # The folder that held all of a prediction's inputs may be as wide as the disk, so it is not searched.
        named = [entry["file_name"] for entry in content["images"]] if is_ours(content) else []
        images = {name: layout.images / name for name in named if name.removesuffix(".jpg") not in frames}
        is_whole = named and all(path.is_file() for path in images.values())
        images, skipped = (_by_key(images), []) if is_whole else scan(layout.images)
        photos = frames | {key: (path.relative_to(layout.images).as_posix(), path) for key, path in images.items()}
        dataset = CocoDataset(layout, content, photos)
    if unlisted := [images[key] for key in sorted(images.keys() - set(dataset.keys))]:
        count, names = counted(len(unlisted), "image"), listed(unlisted, layout.images)
        log.warning("Leaving out %s in %s that %s does not list: %s.", count, layout.images, file.name, names)
    missing = [path for key, path, _ in dataset._pairs if key not in photos]
    return dataset, Pairing(list(dataset._pairs), [], missing, [path for path in skipped if not is_video_name(path)])


def _by_key(files: dict[str, Path]) -> dict[str, Path]:
    return dict(
        zip(unique_names(((name.rpartition(".")[0], name) for name in files), "{}~{}"), files.values(), strict=True)
    )


def _frames_beside(file: Path) -> dict[str, tuple[str, Path]]:
    """The frames of clips, which `cod predict` keeps beside its table."""
    folders = (mark.parent for mark in file.parent.glob(f"*/{FRAMES_MARK}"))
    frames = ((f"{folder.name}/{key}", path) for folder in folders for key, path in scan(folder).images.items())
    return {key: (key + path.suffix, path) for key, path in frames}


def _located(entries: list[Any], names: dict[str, str]) -> dict[str, list[Any]]:
    """COCO's entries by their photo's key. Tools write paths from their own machine, so the longest ending counts."""
    by_ending = defaultdict(list)
    for key, name in names.items():
        parts = folded(name).split("/")
        for start in range(len(parts)):
            by_ending[tuple(parts[start:])].append((start, key))
    located: dict[str, list[Any]] = defaultdict(list)
    for entry in entries:
        path = PureWindowsPath(entry["file_name"])
        found = next(filter(None, map(by_ending.get, _endings(path))), [])
        whole = [key for start, key in found if start == 0 or len(found) == 1]
        key = whole[0] if whole else path.as_posix().lstrip("/")
        if any(other["file_name"] != entry["file_name"] for other in located[key]):
            key = path.as_posix().lstrip("/") + " "  # Another entry has that photo, so this one's is missing.
        located[key].append(entry)
    return dict(sorted(located.items()))


def _endings(name: PureWindowsPath) -> list[tuple[str, ...]]:
    """From the longest to the shortest, as they are and then without what a labelling tool adds to a name."""
    given = tuple(map(folded, name.parts))
    plain = tuple(
        folded(urllib.parse.unquote(_ADDED_HASH.sub("", part), errors="surrogateescape")) for part in name.parts
    )
    return [parts[start:] for start in range(len(given)) for parts in (given, plain)]


def _is_around(box: Any, outline_box: np.ndarray) -> bool:
    """Labelling tools import an object's box as a shape of its own, and export it as one more object."""
    corners, sides = np.reshape([box, outline_box], (2, 2, 2)).swapaxes(0, 1)
    shared = np.maximum((corners + sides).min(0) - corners.max(0), 0).prod()
    return bool(shared > sides.prod(1).min() / 2)


def _polygons(outline: list[Any], side: int, stretch: tuple[float, float]) -> list[list[float]]:
    """Those with an area. pycocotools would take four numbers for a box, and allocates by the outline's length."""
    polygons = [np.asarray(one, float).ravel() for one in (outline if isinstance(outline[0], list) else [outline])]
    if not all(np.abs(polygon).max(initial=0) <= 10 * side for polygon in polygons):
        raise ValueError("a point far outside the photo")
    return [(polygon * np.resize(stretch, len(polygon))).tolist() for polygon in polygons if len(polygon) >= 6]
