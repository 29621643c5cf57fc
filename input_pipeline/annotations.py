"""Datasets whose masks are outlines in JSON: COCO's one file for all photos, and labelme's one file for each."""

import abc
import base64
import contextlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from input_pipeline.dataset_types import FolderDataset, digest
from input_pipeline.errors import UserError, log
from input_pipeline.folders import Pair, Pairing, counted, listed, match_listings, scan
from input_pipeline.foreground import AmbiguousMasks
from input_pipeline.image_files import MAX_PIXELS, Encoded, file_bytes, unreadable
from input_pipeline.images import content_id, image_size, pixel_count, read_map
from input_pipeline.layouts import Layout
from input_pipeline.masks import Meaning
from input_pipeline.names import folded

_LINE_WIDTH, _POINT_RADIUS = 10, 5  # As labelme's own export draws them.
_BACKGROUND, _IGNORE = "_background_", "__ignore__"


class AnnotatedDataset(FolderDataset):
    """Every annotation is the object, unless `::foreground=` names the classes that are."""

    def __init__(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        super().__init__(layout, pairs)
        self.meaning = Meaning()
        self._classes = set(layout.foreground.split("+")) if layout.foreground else None

    @property
    def reading(self) -> str:
        return f"the object is foreground={self.foreground}" if self.foreground else "every annotation is the object"

    def sources(self, index: int) -> tuple[Path, np.ndarray]:
        _, photo, file = self._pairs[index]
        with _explained(file, f"the annotation of {photo.name}"):
            return photo, self._draw(index)

    def pixel_count(self, index: int) -> int:
        return pixel_count(self._pairs[index][1])

    def _ids_of(self, index: int) -> tuple[str, str]:
        return content_id(self._pairs[index][1]), digest([self._text(index), (self.foreground or "").encode()])

    def _size(self, index: int, height: Any, width: Any) -> tuple[int, int]:
        height, width = (int(height), int(width)) if height and width else image_size(self._pairs[index][1])
        if not (height > 0 and 0 < height * width <= MAX_PIXELS):
            raise ValueError(f"a size of {width}x{height}")
        return height, width

    def _check_classes(self, found: Counter[str], known: Iterable[str] = ()) -> None:
        if self._classes and (unknown := self._classes - {*found, *known}):
            raise _ask(self.paths[1], f"nothing is called {', '.join(sorted(unknown))}", found)

    @abc.abstractmethod
    def _draw(self, index: int) -> np.ndarray: ...

    @abc.abstractmethod
    def _text(self, index: int) -> bytes:
        """All that the mask is drawn from."""


class CocoDataset(AnnotatedDataset):
    """The photos that a COCO file lists. One with no annotation has an empty mask."""

    def __init__(self, layout: Layout, photos: dict[str, Path]) -> None:
        file = layout.masks
        with _explained(file, "it"):
            content = json.loads(file_bytes(file))
            names = {category["id"]: str(category["name"]) for category in content.get("categories", ())}
            self._objects = defaultdict(list)
            for one in content["annotations"]:
                labels = (names.get(category := one.get("category_id"), str(category)), str(category))
                self._objects[str(one["image_id"])].append((labels, one.get("segmentation")))
            self._entries = _located(content["images"], photos, layout)
            if strays := self._objects.keys() - {str(entry["id"]) for entry in content["images"]}:
                raise ValueError(f"image_id {min(strays)} is not among the images")
        pairs = [(key, photos.get(key, layout.images / key), file) for key in self._entries]
        super().__init__(layout, pairs)
        found = Counter(labels[0] for objects in self._objects.values() for labels, _ in objects)
        self._check_classes(found, [*names.values(), *map(str, names)])

    def _draw(self, index: int) -> np.ndarray:
        from pycocotools import mask as coco

        entry = self._entries[self.keys[index]][0]
        height, width = self._size(index, entry.get("height"), entry.get("width"))
        runs = []
        for outline in self._outlines(index):
            if not outline:
                reason = f"an object in {self.keys[index]} has a box but no outline. Export the segmentation masks too"
                raise unreadable(self.paths[1], reason)
            if isinstance(outline, dict):
                (height, width), counts = self._size(index, *outline["size"]), outline["counts"]
                if not isinstance(counts, str) and (sum(counts) != height * width or min(counts) < 0):
                    raise ValueError("runs that do not fill the photo")
                runs.append(outline if isinstance(counts, str) else coco.frPyObjects(outline, height, width))
            elif polygons := _polygons(outline, max(height, width)):
                runs += coco.frPyObjects(polygons, height, width)
        mask = np.zeros((height, width), bool, order="F")
        for run in runs:  # One at a time: `merge` trusts runs that `decode` checks.
            one = coco.decode(run) > 0
            if np.count_nonzero(one) != coco.area(run):  # Runs that end early leave the rest of the memory as it was.
                raise ValueError("runs that do not fill the photo")
            mask |= one
        return np.ascontiguousarray(mask)

    def _text(self, index: int) -> bytes:
        entry = self._entries[self.keys[index]][0]
        return json.dumps([entry.get("height"), entry.get("width"), self._outlines(index)]).encode()

    def _outlines(self, index: int) -> list[Any]:
        objects = (one for entry in self._entries[self.keys[index]] for one in self._objects.get(str(entry["id"]), ()))
        return [outline for labels, outline in objects if self._classes is None or self._classes & set(labels)]


class LabelmeDataset(AnnotatedDataset):
    """Photos that each have a labelme file of the same name. Later shapes are drawn over earlier ones."""

    def __init__(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        super().__init__(layout, pairs)
        found: Counter[str] = Counter()
        for index, (_, _, file) in enumerate(pairs):
            if not self._classes or self._classes <= found.keys():
                break
            with _explained(file, "it"):
                found.update(str(shape["label"]) for shape in json.loads(self._text(index))["shapes"])
        self._check_classes(found)

    def _draw(self, index: int) -> np.ndarray:
        content = json.loads(self._text(index))
        canvas = Image.new("L", self._size(index, content.get("imageHeight"), content.get("imageWidth"))[::-1])
        labels = [str(shape["label"]) for shape in content["shapes"]]
        if _IGNORE in labels and not self._classes:
            raise _ask(self._pairs[index][2], f"{_IGNORE} marks pixels to ignore", Counter(labels))
        for label, shape in zip(labels, content["shapes"], strict=True):
            if label == _BACKGROUND or not self._classes or label in self._classes:
                _draw_shape(ImageDraw.Draw(canvas), shape, label != _BACKGROUND)
        return np.asarray(canvas) > 0

    def _text(self, index: int) -> bytes:
        return file_bytes(self._pairs[index][2])


def pair_coco(layout: Layout) -> tuple[FolderDataset, Pairing]:
    """A photo that the file lists but the folder lacks counts as a mask with no image."""
    photos, skipped = scan(layout.images)
    dataset = CocoDataset(layout, photos)
    if unlisted := [photos[key] for key in sorted(photos.keys() - set(dataset.keys))]:
        count, names = counted(len(unlisted), "image"), listed(unlisted, layout.images)
        log.warning("Leaving out %s in %s that %s does not list: %s.", count, layout.images, layout.masks.name, names)
    missing = [layout.images / key for key in dataset.keys if key not in photos]
    return dataset, Pairing(list(dataset._pairs), [], missing, skipped)


def pair_labelme(layout: Layout) -> tuple[FolderDataset, Pairing]:
    pairing = match_listings(scan(layout.images), scan(layout.masks, [".json"]))
    return LabelmeDataset(layout, pairing.pairs), pairing


def _located(entries: list[Any], photos: dict[str, Path], layout: Layout) -> dict[str, list[Any]]:
    """COCO's entries by their photo's key. Tools write paths from their own machine, so the longest ending counts."""
    by_ending = defaultdict(list)
    for key, path in photos.items():
        parts = folded(path.relative_to(layout.images).as_posix()).split("/")
        for start in range(len(parts)):
            by_ending[tuple(parts[start:])].append((start, key))
    located: dict[str, list[Any]] = defaultdict(list)
    for entry in entries:
        name = PureWindowsPath(entry["file_name"])
        given = tuple(map(folded, name.parts))
        found = next(filter(None, (by_ending.get(given[start:]) for start in range(len(given)))), [])
        whole = [key for start, key in found if start == 0 or len(found) == 1]
        key = whole[0] if whole else name.as_posix().lstrip("/")
        if any(other["file_name"] != entry["file_name"] for other in located[key]):
            key = name.as_posix().lstrip("/") + " "  # Another entry has that photo, so this one's is missing.
        located[key].append(entry)
    return dict(sorted(located.items()))


def _polygons(outline: list[Any], side: int) -> list[list[float]]:
    """Those with an area. pycocotools would take four numbers for a box, and allocates by the outline's length."""
    polygons = [np.asarray(one, float).ravel() for one in (outline if isinstance(outline[0], list) else [outline])]
    if not all(np.abs(polygon).max(initial=0) <= 10 * side for polygon in polygons):
        raise ValueError("a point far outside the photo")
    return [polygon.tolist() for polygon in polygons if len(polygon) >= 6]


def _draw_shape(pen: ImageDraw.ImageDraw, shape: dict[str, Any], is_object: bool) -> None:
    points, ink = [(float(x), float(y)) for x, y in shape["points"]], int(is_object)
    match kind := shape.get("shape_type") or "polygon":
        case "rectangle":
            pen.rectangle([*np.min(points, axis=0), *np.max(points, axis=0)], fill=ink)
        case "circle" | "point":
            pen.circle(points[0], _POINT_RADIUS if kind == "point" else math.dist(*points), fill=ink)
        case "line" | "linestrip":
            pen.line(points, fill=ink, width=_LINE_WIDTH)
        case "mask":
            patch = read_map(Encoded("a labelme mask", base64.b64decode(shape["mask"]))) > 0
            pen.bitmap([int(side) for side in np.min(points, axis=0)], Image.fromarray(patch), fill=ink)
        case "polygon" | "oriented_rectangle" | "rotation":
            pen.polygon(points, fill=ink)
        case _:
            raise ValueError(f"a shape of type {kind}")


def _ask(where: Path, problem: str, found: Counter[str]) -> AmbiguousMasks:
    classes = ", ".join(f"{name} ({count:,})" for name, count in found.most_common())
    example = next((name for name, _ in found.most_common() if name not in (_IGNORE, _BACKGROUND)), "NAME")
    return AmbiguousMasks(
        f"Cannot tell what the object is in {where}: {problem}. Classes found: {classes}.\n"
        f"Name the object's classes after the dataset, joined by +, as in ::foreground={example}.",
        where,
    )


@contextlib.contextmanager
def _explained(file: Path, what: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        detail = f"no {error}" if isinstance(error, KeyError) else error
        raise unreadable(file, f"{what} is not valid COCO or labelme JSON ({detail}). Export it again") from error
