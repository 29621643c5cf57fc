"""Scores the baseline that ignores the photo: the mean training mask, predicted for every test image.

Weighted F favours sharp maps, so a second row cuts the mean at the level that best overlaps the training masks.

python -m benchmarks.mean_mask TRAIN_DATASET TEST_DATASET
"""

import argparse

import numpy as np

from cod_jax.metrics import ScoreSheet, format_table, score_image
from input_pipeline.datasets import open_datasets
from input_pipeline.parallel import thread_map
from input_pipeline.preprocessing import Preprocessing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    arguments = parser.parse_args()
    (train,), (test,) = open_datasets(arguments.train, "train"), open_datasets(arguments.test, "test")
    squash = Preprocessing(256)
    masks = thread_map(lambda index: squash.mask(train.mask(index), (1, 1)), range(len(train)))
    mean = np.rint(sum(masks, np.zeros(squash.shape[:2])) / len(train)).astype(np.uint8)
    cuts = (mean > level for level in range(255))
    best = max(cuts, key=lambda cut: mean[cut].sum() / (255.0 * cut.sum() + mean.sum()))  # Half of Dice.
    summaries = {}
    for name, guess in {"mean": mean, "mean, cut": best * np.uint8(255)}.items():
        sheet = ScoreSheet()
        for index, key in enumerate(test.keys):
            sheet.add(key, score_image(guess, test.mask(index)))
        summaries[f"{test.name}: {name}"] = sheet.summary()
    print(format_table(summaries))


if __name__ == "__main__":
    main()
