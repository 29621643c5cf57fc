"""How well `Model.detect` tells photos from empty scenes, counts their animals, and knows its own mistakes.

python -m benchmarks.objects PHOTOS EMPTY_SCENES [--model=fast]

The counts are right only for the shipped models' validation photos.
"""

import argparse

import numpy as np

import cod_jax
from input_pipeline.datasets import open_datasets

ANIMALS = {
    "COD10K-CAM-1-Aquatic-13-Pipefish-493": 6,
    "COD10K-CAM-1-Aquatic-9-GhostPipefish-394": 2,
    **{f"camourflage_{number:05}": 2 for number in (201, 261, 340, 401, 589, 596, 615, 671, 1002, 1071)},
    **{f"camourflage_{number:05}": 3 for number in (754, 1088)},
}
"""The validation photos with more than one masked animal. The counts are model-labelled, from the photos and masks."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("empty")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    model = cod_jax.load(arguments.model)
    presences, counts, objects = {}, [], []
    for path in (arguments.photos, arguments.empty):
        (dataset,) = open_datasets(path, "test")
        for index, key in enumerate(dataset.keys):
            image, truth = dataset.load(index)
            found = model.detect(image)
            presences.setdefault(bool(truth.any()), []).append(found.presence)
            if truth.any():
                counts.append((ANIMALS.get(key, 1), len(found.objects)))
            for one in found.objects:
                rows, columns = np.nonzero(one.mask)
                under = truth[
                    (rows + one.y) * truth.shape[0] // image.shape[0],
                    (columns + one.x) * truth.shape[1] // image.shape[1],
                ]
                objects.append((one.confidence, under.mean() > 0.5))

    ranks = np.sign(np.subtract.outer(presences[True], presences[False]))
    print(f"Area under the ROC curve of presence: {(ranks.mean() + 1) / 2:.3f}")
    for name, pairs in (("one animal", [c for c in counts if c[0] == 1]), ("several", [c for c in counts if c[0] > 1])):
        print(f"Photos with {name}: the count is right in {sum(true == n for true, n in pairs)} of {len(pairs)}")
    for low, high in ((0, 0.5), (0.5, 0.8), (0.8, 1)):
        outcomes = [is_true for confidence, is_true in objects if low < confidence <= high]
        print(f"Confidence {low} to {high}: {sum(outcomes)} of {len(outcomes)} objects are true")


if __name__ == "__main__":
    main()
