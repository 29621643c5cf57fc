"""A frozen encoder's outputs, computed once and kept on disk."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from cod_jax import runtime, trees, tuning
from cod_jax.console import track
from cod_jax.inference.folding import fold
from cod_jax.layers.target import tracing_for
from cod_jax.trees import Tree
from input_pipeline.entries import Shelf
from input_pipeline.examples import Example, ExampleStore
from input_pipeline.storage import cache_key

VERSION = 2
"""Part of every cache key. Raise it when an encoder's results change on some platform, but not in their plain form."""

ACCELERATOR_BATCH = 16


def cache_features(
    network: nn.Module, frozen: Tree, dtype: str, wanted: Sequence[tuple[Sequence[Example], list[int]]]
) -> None:
    """Gives the examples, which share a store, their features as float16, for each flip that is wanted of them.

    A flipped image's features are not its flipped features, so each flip is an entry of its own.
    """
    views = [example.flipped(flip) for examples, flips in wanted for example in examples for flip in flips]
    store = views[0].store
    store.features = feature_shelf(network, frozen, dtype, store)
    store.features.fill(views, track, "Computing features")


def feature_shelf(network: nn.Module, frozen: Tree, dtype: str, store: ExampleStore) -> Shelf[Example]:
    """Where the features of a store's examples are kept. `dtype` is the config's."""

    def encode(weights: Tree, images: jax.Array) -> list[jax.Array]:
        levels: Any = network.apply(weights, images, method="encode")
        return [level.astype(np.float16) for level in levels]

    with tracing_for("plain"):
        program = jax.jit(encode).lower(frozen, jax.ShapeDtypeStruct((1, *store.preprocessing.shape), np.uint8))
    # A backbone's code can be edited, or given other settings, with no change to its weights.
    rounded = runtime.rounds_products(dtype)
    encoder = cache_key(VERSION, trees.fingerprint(trees.flatten(frozen)), program.as_text(), rounded)
    record = np.dtype([(f"level{i}", np.float16, level.shape[1:]) for i, level in enumerate(program.out_info)])
    fast_encode = runtime.jit(encode, runtime.compute_dtype(dtype), rounded)
    batch_size = 1 if jax.default_backend() == "cpu" else ACCELERATOR_BATCH

    def make(examples: Iterator[Example]) -> Iterator[tuple[Example, np.ndarray]]:
        tuning.keep_freed_memory(despite_huge_pages=True)
        weights = None
        while batch := list(itertools.islice(examples, batch_size)):
            weights = weights or fold(network, frozen, store.preprocessing.shape, rounded, "encode")
            images = [example.read()[0] for example in batch]
            levels = jax.device_get(fast_encode(weights, np.stack(images + images[-1:] * (batch_size - len(batch)))))
            for row, example in enumerate(batch):
                yield example, np.array(tuple(level[row] for level in levels), record)

    return Shelf(store.lease, "features", record, lambda view: cache_key(encoder, view.input_key), make)
