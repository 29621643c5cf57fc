"""Times the input pipeline: decoding into an empty cache, then tf.data's steady rate. Also gives the peak memory.

python -m benchmarks.pipeline DATASET [--size=416]
"""

import argparse
import os
import tempfile
import time

from benchmarks.memory import peak_bytes
from cod_jax.runtime import keep_freed_memory
from input_pipeline import tf_data
from input_pipeline.augmentation import Augmentation
from input_pipeline.batches import Batches
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.splits import TrainingData
from input_pipeline.storage import CACHE_VARIABLE

BATCH = 16
MIN_STEPS = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--size", type=int, default=416)
    arguments = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as os.environ[CACHE_VARIABLE]:
        started = time.perf_counter()
        data = TrainingData(arguments.dataset, "")
        examples = data.splits(Preprocessing(arguments.size), True, 0, lambda items, *_: items).train
        print(f"{len(examples)} pairs found, hashed, decoded and cached in {time.perf_counter() - started:.1f} s")
        batches = Batches(examples, BATCH, 3, Augmentation())
        stream = tf_data.stream(batches, range(1 + max(MIN_STEPS, batches.steps_per_epoch)))
        next(stream)
        started = time.perf_counter()
        count = sum(len(batch["image"]) for batch in stream)
        rate = count / (time.perf_counter() - started)
    print(f"{rate:.0f} triples/s; peak memory {peak_bytes() // 2**20} MiB")


if __name__ == "__main__":
    main()
