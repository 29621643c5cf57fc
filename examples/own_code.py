"""A launch file that brings a loss and a backbone of its own, with nothing installed."""

import flax.linen as nn
import jax
from jax import Array
from ml_collections import ConfigDict

from cod_jax.backbones import BackboneSpec
from cod_jax.config import load_config


def squared_error(logits: Array, targets: Array) -> Array:
    return ((jax.nn.sigmoid(logits) - targets) ** 2).mean((1, 2))


class Patches(nn.Module):
    """One map at stride 8. It is no pyramid, so ME2FNet adds its neck."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        return [nn.gelu(nn.Conv(32, (8, 8), 8, dtype=x.dtype, name="stem")(x))]


LOSSES = {"squared_error": squared_error}
BACKBONES = {"patches": BackboneSpec(network=Patches, strides=(8,))}


def get_config() -> ConfigDict:
    config = load_config("quickstart")
    config.model.update(backbone="patches", neck_zoom=2)
    config.loss.kind = "weighted_iou,squared_error:2"
    return config
