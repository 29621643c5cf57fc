"""A two-layer network, and all that cod-jax needs to train, evaluate, report on and export it."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from cod_jax import ModelSpec, Predictions


class TinyNet(nn.Module):
    """uint8 (N, H, W, C) -> float32 (N, H, W) logits."""

    width: int
    dtype: Any

    @nn.compact
    def __call__(self, images: Array, train: bool) -> Predictions:
        x = images.astype(self.dtype) / 127.5 - 1
        x = nn.relu(nn.Conv(self.width, (5, 5), dtype=self.dtype, name="features")(x))
        logits = nn.Conv(1, (3, 3), dtype=self.dtype, name="head")(x)
        return Predictions(mask=logits[..., 0].astype(jnp.float32))


def configure(config: ConfigDict) -> None:
    config.model.width = 8
    config.optimizer.learning_rate = 1e-2
    config.image_size = 64


def network(config: ConfigDict, dtype: Any) -> TinyNet:
    return TinyNet(config.model.width, dtype)


SPEC = ModelSpec(configure=configure, network=network)
