"""Training examples, without a config."""

from cod_jax.training.splits import TrainingData
from input_pipeline.preprocessing import Preprocessing


def untracked(items, *_):
    return items


def splits(train, val="", size=32, keep_empty=True, negatives=0.0, split=None, **preprocess):
    data = TrainingData(str(train), str(val))
    return data.splits(Preprocessing(size, **preprocess), keep_empty, negatives, untracked, split)
