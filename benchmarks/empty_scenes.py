"""Writes the object-free crops of a dataset as a dataset, on which `cod evaluate` gives the false-positive rate.

python -m benchmarks.empty_scenes DATASET NEW_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np

from input_pipeline.datasets import open_datasets
from input_pipeline.images import write_png
from input_pipeline.negatives import empty_box
from input_pipeline.parallel import thread_map
from input_pipeline.views import part


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    (dataset,) = open_datasets(arguments.dataset, "test")
    arguments.out.mkdir(parents=True)

    def write(index: int) -> bool:
        image, mask = dataset.load(index)
        if box := empty_box(image.shape, mask):
            crop = part(image, box)
            for folder, array in (("images", crop), ("masks", np.zeros(crop.shape[:2], np.uint8))):
                path = arguments.out / folder / f"{dataset.keys[index]}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                write_png(path, array)
        return box is not None

    print(f"{sum(thread_map(write, range(len(dataset))))} of {len(dataset)} photos have an object-free crop.")


if __name__ == "__main__":
    main()
