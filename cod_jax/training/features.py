"""A frozen encoder's outputs, computed once and kept on disk."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from cod_jax.console import track
from cod_jax.layers.target import compiler_options
from cod_jax.trees import Tree
from input_pipeline.augmentation import flipped
from input_pipeline.examples import Example, ExampleStore
from input_pipeline.storage import RecordFile, cache_key

VERSION = 1
"""Part of every cache key. Raise it when an encoder's arithmetic changes."""

ACCELERATOR_BATCH = 16


def cache_features(
    network: nn.Module, frozen: Tree, identity: Any, wanted: Sequence[tuple[Sequence[Example], list[int]]]
) -> None:
    """Gives the examples' stores their features, as float16, for each view that is wanted of them.

    A flipped image's features are not its flipped features, so each view is an entry of its own.
    `identity` stands for the encoder's weights and precision; the store's key, for the data and its preprocessing.
    """

    @functools.partial(jax.jit, compiler_options=compiler_options())
    def encode(weights: Tree, images: jax.Array) -> list[jax.Array]:
        levels: Any = network.apply(weights, images, method="encode")
        return [level.astype(np.float16) for level in levels]

    weights = jax.device_put(frozen, jax.local_devices()[0])
    batch_size = 1 if jax.default_backend() == "cpu" else ACCELERATOR_BATCH

    def build(store: ExampleStore, view: int) -> RecordFile:
        count = store.records.count

        def images(start: int) -> np.ndarray:
            positions = (min(position, count - 1) for position in range(start, start + batch_size))
            return np.stack([flipped(Example(store, position).read()[0], view) for position in positions])

        shapes = encode.eval_shape(weights, images(0))
        dtype = np.dtype([(f"level{i}", np.float16, level.shape[1:]) for i, level in enumerate(shapes)])

        def records(done: int) -> Iterator[np.ndarray]:
            for start in range(done, count, batch_size):
                levels = jax.device_get(encode(weights, images(start)))
                for row in range(min(batch_size, count - start)):
                    yield np.array(tuple(level[row] for level in levels), dtype)

        file = RecordFile("features", cache_key(VERSION, identity, store.records.key, view), dtype, count)
        file.build(lambda done: track(records(done), "Computing features", count - done))
        return file

    for examples, views in wanted:
        for store in dict.fromkeys(example.store for example in examples):
            store.features |= {view: build(store, view) for view in views if view not in store.features}
