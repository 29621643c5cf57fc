"""What a step minimises and reports for a batch."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jax import Array

from cod_jax.aliases import Path
from cod_jax.layers.modules import ATTENTION
from cod_jax.layers.target import Rounding
from cod_jax.predictions import Predictions
from cod_jax.trees import Tree
from input_pipeline.batch_type import Batch


@dataclasses.dataclass(frozen=True)
class Objective:
    """A network, its loss, the depth of a module's path, and the dtype and the products that it computes in.

    The loss gives a value for each image, or a mapping of named terms that add up to it.
    """

    network: nn.Module
    loss: Callable[[Predictions, Mapping[str, Array]], Array | Mapping[str, Array]]
    depth: Callable[[Path], int]
    dtype: Any = jnp.float32
    rounding: Rounding = Rounding.NONE

    def __call__(
        self, variables: Tree, batch: Batch, train: bool, seed: Array | int = 0, draw: Array | int = 0
    ) -> tuple[dict[str, Array], Tree]:
        """Each image's loss, its terms, accuracy and Dice, and the collections that the forward pass wrote.

        `draw` numbers the microbatches of a run, so dropout needs no state to resume.
        """
        cached: dict[str, Any] = {"features": batch["features"]} if "features" in batch else {}
        mutable = ["batch_stats", ATTENTION] if train else []
        rngs = {"dropout": jax.random.fold_in(jax.random.key(seed), draw)}
        predictions, written = self.network.apply(
            variables, batch["image"], train, mutable=mutable, rngs=rngs, **cached
        )
        targets = {"mask": batch["mask"].astype(jnp.float32) / 255, "edge": batch["edge"].astype(jnp.float32) / 255}
        loss = self.loss(predictions, targets)
        terms = {f"loss/{name}": term for name, term in loss.items()} if isinstance(loss, Mapping) else {}
        found, truth = predictions.mask >= 0, targets["mask"] > 0.5
        overlap, sizes = (found & truth).sum((1, 2)), found.sum((1, 2)) + truth.sum((1, 2))
        scores = {
            "loss": sum(terms.values()) if terms else loss,
            "accuracy": 1 - (sizes - 2 * overlap) / truth[0].size,
            "dice": jnp.where(sizes > 0, 2 * overlap / jnp.maximum(sizes, 1), 1),
        }
        return scores | terms, dict(written)

    def attention_by_depth(self, written: Tree) -> dict[int, Array]:
        """Eq. 3's sum, over the attention blocks at each depth, of their mean gate."""
        sums: dict[int, Array] = {}
        for path, gate in flatten_dict(written.get(ATTENTION, {})).items():
            depth = self.depth(path)
            sums[depth] = sums.get(depth, 0) + gate.mean(dtype=jnp.float32)
        return sums
