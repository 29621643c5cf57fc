"""The modules of SINet-V2 (Fan, Ji, Cheng and Shao, "Concealed Object Detection", TPAMI 2021).

The layers are those of the authors' code, where a convolution with BatchNorm has no ReLU.
"""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from cod_jax.layers import Conv, ConvNorm, record_attention
from cod_jax.layers.resize import mix_axis

GROUP_SIZE = 8

LinearConvNorm = functools.partial(ConvNorm, relu=False)


def align_corners(x: Array, like: Array) -> Array:
    """Bilinear resizing to another map's size, with the corner pixels' centres kept in place."""
    for axis in (1, 2):
        old = x.shape[axis]
        distances = np.linspace(0, old - 1, like.shape[axis])[:, None] - np.arange(old)
        x = mix_axis(x, axis, np.maximum(0, 1 - np.abs(distances)))
    return x


class TEM(nn.Module):
    """Texture enhanced module: four branches of growing reach, and a shortcut. (N, H, W, C) -> (N, H, W, width)."""

    width: int

    @nn.compact
    def __call__(self, feature: Array, train: bool) -> Array:
        # The shortcut and all four branches start with a 1x1 convolution of `feature`, so these are one product.
        shortcut, *branches = jnp.split(LinearConvNorm(5 * self.width, name="reduce")(feature, train), 5, axis=-1)
        for i, k in enumerate((3, 5, 7), start=1):
            for name, kernel, dilation in (("row", (1, k), 1), ("column", (k, 1), 1), ("dilated", 3, k)):
                layer = LinearConvNorm(self.width, kernel, dilation=dilation, name=f"{name}{k}")
                branches[i] = layer(branches[i], train)
        return nn.relu(shortcut + LinearConvNorm(self.width, 3, name="join")(jnp.concatenate(branches, -1), train))


class NCD(nn.Module):
    """Neighbour connection decoder: three levels, from fine to coarse -> rough logits (N, H3, W3, 1)."""

    @nn.compact
    def __call__(self, f3: Array, f4: Array, f5: Array, train: bool) -> Array:
        def conv(name: str, x: Array) -> Array:
            return LinearConvNorm(x.shape[-1], 3, name=name)(x, train)

        # Each level is multiplied by its coarser neighbour.
        up5 = align_corners(f5, f4)
        gated4 = f4 * conv("gate4", up5)
        gated3 = f3 * conv("gate3", align_corners(gated4, f3)) * conv("neighbour3", align_corners(f4, f3))

        x = conv("join4", jnp.concatenate([gated4, conv("carry5", up5)], -1))
        x = conv("join3", jnp.concatenate([gated3, conv("carry4", align_corners(x, f3))], -1))
        return Conv(1, name="head")(conv("output", x))


class GRA(nn.Module):
    """Group-reversal attention. It refines a feature map and its one-channel guidance, and returns both."""

    group_size: int

    @nn.compact
    def __call__(self, x: Array, guidance: Array) -> tuple[Array, Array]:
        groups = x.reshape(*x.shape[:3], x.shape[-1] // self.group_size, self.group_size)
        copies = jnp.broadcast_to(guidance[..., None], (*groups.shape[:4], 1))
        interleaved = jnp.concatenate([groups, copies], -1).reshape(*x.shape[:3], x.shape[-1] + groups.shape[3])
        x = x + nn.relu(Conv(x.shape[-1], 3, name="conv")(interleaved))
        return x, guidance + Conv(1, 3, name="score")(x)


class ReverseStage(nn.Module):
    """Corrects (N, H, W, 1) logits by looking at what they leave out, with three GRAs of ever smaller groups."""

    @nn.compact
    def __call__(self, x: Array, logits: Array) -> Array:
        guidance = record_attention(self, 1 - nn.sigmoid(logits))
        for i, group_size in enumerate((x.shape[-1], GROUP_SIZE, 1)):
            x, guidance = GRA(group_size, name=f"gra{i}")(x, guidance)
        return logits + guidance
