"""A backbone of four strided convolutions, which ME2FNet takes as `model.backbone=tiny_cnn`."""

import flax.linen as nn
from jax import Array

from cod_jax.backbones import BackboneSpec


class TinyCNN(nn.Module):
    """Normalised (N, H, W, 3) images -> four maps, at strides 4, 8, 16 and 32."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        features = []
        for stage, stride in enumerate((4, 2, 2, 2), start=1):
            # A name that starts with "stageN" gives the module depth N in the learning-rate schedules.
            conv = nn.Conv(8 * stage, (stride + 1, stride + 1), stride, dtype=x.dtype, name=f"stage{stage}")
            x = nn.relu(conv(x))
            features.append(x)
        return features


SPEC = BackboneSpec(network=TinyCNN, strides=(4, 8, 16, 32))
