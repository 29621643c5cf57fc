"""Further views of the training photos, like those that a search shows the network.

They depend on a photo's content alone, so that a frozen encoder's features for them can be cached.
"""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from input_pipeline.entries import Shelf, Track
from input_pipeline.examples import VERSION, Example, ExampleStore, Photo, decoding
from input_pipeline.negatives import empty_box
from input_pipeline.storage import cache_key
from input_pipeline.views import Box, View, box_at, centre_of, rescaled, sides_of

_LAYOUT = np.dtype([("shape", np.int64, 2), ("object", np.int64, 4), ("empty", np.int64, 4)])
_LARGEST_SCENE = 4000  # Its longer side, which bounds the memory that making it takes.


@dataclasses.dataclass(frozen=True)
class Layout:
    """A photo's height and width, the box of all its objects, and its largest object-free box."""

    shape: np.ndarray
    object: Box | None
    empty: Box | None


def extra_views(photos: Sequence[Photo], count: int, store: ExampleStore, track: Track) -> list[Example]:
    """`count` more examples of each photo."""
    if not count:
        return []

    def record(photo: Photo, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        box = rescaled((top, top + height, left, left + width), mask.shape, image.shape) if width else 0
        return np.array((image.shape[:2], box, empty_box(image.shape, mask) or 0), _LAYOUT)

    def key(photo: Photo) -> str:
        return cache_key(VERSION, "layout", photo.pair_id)

    shelf = Shelf(store.lease, "crops", _LAYOUT, key, decoding(record, lambda photo: photo))
    shelf.fill(photos, track, "Finding the objects")
    examples = []
    for photo in photos:
        known = shelf.read(photo)
        boxes = (tuple(known[name].tolist()) if known[name].any() else None for name in ("object", "empty"))
        layout = Layout(known["shape"], *boxes)
        for number in range(count):
            rng = np.random.default_rng(int(cache_key(photo.photo_id, number), 16))
            examples.append(Example(store, photo, draw_view(layout, rng)._replace(flip=1 - number % 2)))
    return examples


def draw_view(layout: Layout, rng: np.random.Generator) -> View:
    """Half are close looks. The rest are distant, blurred or partial, or show a sharp scene with nothing in it."""
    kind = rng.choice(["close", "distant", "blurred", "tile", "empty"], p=[0.5, 0.18, 0.1, 0.12, 0.1])
    if kind in ("distant", "empty") and layout.empty and layout.shape.max() <= _LARGEST_SCENE / 3:
        return _scene(layout, rng, with_photo=kind == "distant")
    if kind == "blurred":
        return View(pixels=int(rng.integers(100, 220)))
    if kind == "tile" or not layout.object:
        sides = layout.shape.min() * rng.uniform(0.45, 0.8) * np.ones(2)
        return View(box_at(layout.shape * rng.random(2), sides, tuple(layout.shape)))
    sides = np.maximum(
        np.multiply(sides_of(layout.object), rng.uniform(1.2, 2.0)), layout.shape * rng.uniform(0.2, 0.35)
    )
    sides = np.minimum(sides, layout.shape * rng.uniform(0.85, 1, 2))
    centre = centre_of(layout.object) + rng.uniform(-0.06, 0.06, 2) * sides
    return View(box_at(centre, sides, tuple(layout.shape)))


def _scene(layout: Layout, rng: np.random.Generator, with_photo: bool) -> View:
    """A wider scene of the photo's own background, with the photo somewhere in it or not at all."""
    sides = np.rint(
        layout.shape.max() * rng.uniform(1.4, 3) * np.ones(2) if with_photo else layout.shape * rng.uniform(1, 2.5)
    )
    corner = -np.rint((sides - layout.shape) * rng.random(2)) if with_photo else layout.shape
    (top, left), (bottom, right) = corner.astype(int).tolist(), (corner + sides).astype(int).tolist()
    return View((top, bottom, left, right), backdrop=layout.empty)
