"""Times the input pipeline: decoding into an empty cache, then tf.data's steady rate. Also gives the peak memory.

python -m benchmarks.pipeline DATASET [--size=416]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from unittest import mock

from benchmarks.memory import peak_bytes
from cod_jax.training.splits import TrainingData
from cod_jax.tuning import keep_freed_memory
from input_pipeline import tf_data
from input_pipeline.augmentation import Augmentation
from input_pipeline.batch_type import Batch
from input_pipeline.batches import Batches
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.storage import CACHE_VARIABLE

BATCH = 16
MIN_STEPS = 300


def measure(dataset: str, size: int, stream: Callable[[Batches, range], Iterator[Batch]]) -> dict[str, float]:
    """Fills a temporary cache, then draws batches from it through `stream`."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, {CACHE_VARIABLE: cache}):
        started = time.perf_counter()
        with TrainingData(dataset, "") as data:
            examples = data.splits(Preprocessing(size), True, 0, lambda items, *_: items).train
            caching_seconds = time.perf_counter() - started
            batches = Batches(examples, BATCH, 3, Augmentation())
            drawn = stream(batches, range(1 + max(MIN_STEPS, batches.steps_per_epoch)))
            next(drawn)
            started = time.perf_counter()
            rate = sum(len(batch["image"]) for batch in drawn) / (time.perf_counter() - started)
    return {"pairs": len(examples), "caching_seconds": caching_seconds, "images_per_second": rate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--size", type=int, default=416)
    arguments = parser.parse_args()
    keep_freed_memory()
    result = measure(arguments.dataset, arguments.size, tf_data.stream)
    print(f"{result['pairs']} pairs found, hashed, decoded and cached in {result['caching_seconds']:.1f} s")
    print(f"{result['images_per_second']:.0f} triples/s; peak memory {peak_bytes() // 2**20} MiB")


if __name__ == "__main__":
    main()
