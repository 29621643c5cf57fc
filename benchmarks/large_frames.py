"""Sets a dataset's photos into 12 MP frames, and writes them as a dataset beside the same frames without the photo.

    python -m benchmarks.large_frames DATASET NEW_FOLDER [--count=20] [--background=mirrored|enlarged]

A photo is shrunk to at most 640 px and laid at a seeded place. The rest of the frame is its own largest object-free
crop: mirrored over and over at the photo's scale, or enlarged to fill the frame. `cod evaluate` then gives the Dice on
the first kind of frame, and the false-positive rate on the second.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from input_pipeline.datasets import Dataset, open_datasets
from input_pipeline.negatives import empty_box
from input_pipeline.views import View, part

FRAME = (3000, 4000)
PHOTO_SIDE = 640

Pair = tuple[np.ndarray, np.ndarray]


def frames(dataset: Dataset, is_mirrored: bool) -> Iterator[tuple[str, Pair, Pair]]:
    """Each photo that has an object and an object-free crop: its key, its frame, and its empty frame."""
    for index, key in enumerate(dataset.keys):
        image, mask = dataset.load(index)
        size = [round(side * min(1, PHOTO_SIDE / max(image.shape))) for side in image.shape[1::-1]]
        image, mask = (cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in (image, mask * np.uint8(255)))
        if not mask.any() or not (box := empty_box(image.shape, mask > 0)):
            continue
        if is_mirrored:
            beside = View((-FRAME[0], 0, -FRAME[1], 0), backdrop=box)
            background = beside.cut(image, mask)[0]
        else:
            background = cv2.resize(part(image, box), FRAME[::-1], interpolation=cv2.INTER_CUBIC)
        empty = background, np.zeros(FRAME, np.uint8)
        top, left = np.random.default_rng(index).integers(0, np.subtract(FRAME, mask.shape))
        filled = background.copy(), empty[1].copy()
        for frame, photo in zip(filled, (image, mask), strict=True):
            frame[top : top + size[1], left : left + size[0]] = photo
        yield key, filled, empty


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--background", choices=("mirrored", "enlarged"), default="mirrored")
    arguments = parser.parse_args()
    (dataset,) = open_datasets(arguments.dataset, "test")
    arguments.out.mkdir(parents=True)
    for key, filled, empty in itertools.islice(frames(dataset, arguments.background == "mirrored"), arguments.count):
        for name, (image, mask) in ((key, filled), (f"{key}-empty", empty)):
            for file, array in ((f"images/{name}.jpg", image), (f"masks/{name}.png", mask)):
                (arguments.out / file).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(array).save(arguments.out / file, quality=92)


if __name__ == "__main__":
    main()
