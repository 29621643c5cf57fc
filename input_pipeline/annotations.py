"""What datasets whose masks are outlines in JSON have in common, and labelme's, which has a file for each photo."""

import abc
import base64
import contextlib
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from input_pipeline.dataset_types import FolderDataset, digest
from input_pipeline.errors import UserError
from input_pipeline.folders import Pair, Pairing, match_listings, scan
from input_pipeline.foreground import AmbiguousMasks
from input_pipeline.image_files import MAX_PIXELS, Encoded, file_bytes, unreadable
from input_pipeline.images import content_id, image_size, pixel_count, read_map
from input_pipeline.layouts import Layout
from input_pipeline.masks import Meaning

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
        with explained(file, f"the annotation of {photo.name}"):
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


class LabelmeDataset(AnnotatedDataset):
    """Photos that each have a labelme file of the same name. Later shapes are drawn over earlier ones."""

    def __init__(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        super().__init__(layout, pairs)
        found: Counter[str] = Counter()
        for index, (_, _, file) in enumerate(pairs):
            if not self._classes or self._classes <= found.keys():
                break
            with explained(file, "it"):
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


def pair_labelme(layout: Layout) -> tuple[FolderDataset, Pairing]:
    pairing = match_listings(scan(layout.images), scan(layout.masks, [".json"]))
    return LabelmeDataset(layout, pairing.pairs), pairing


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
def explained(file: Path, what: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        detail = f"no {error}" if isinstance(error, KeyError) else error
        raise unreadable(file, f"{what} is not valid COCO or labelme JSON ({detail}). Export it again") from error
