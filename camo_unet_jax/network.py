"""CAMO-UNet, Figure 8 of its paper. Equation numbers are the paper's; docs/camo-unet.md lists our readings."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from camo_unet_jax.attention import CBAM, ChannelAttention, SelfAttention, SpatialAttention
from cod_jax.layers import Conv, ConvNorm, join, max_pool_2x2, resize, resize_logits
from cod_jax.predictions import Predictions
from input_pipeline.settings import setting

STAGES = 4


class ResidualBlock(nn.Module):
    """Eq. 15: two parallel Conv-BN-ReLU branches plus the input. `sequential` chains them, as the prose reads."""

    features: int
    sequential: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        if self.sequential:
            y = ConvNorm(self.features, 3, name="second")(ConvNorm(self.features, 3, name="first")(x, train), train)
        else:
            # Both branches read x, so they are one convolution of twice the width.
            first, second = jnp.split(ConvNorm(2 * self.features, 3, name="branches")(x, train), 2, axis=-1)
            y = first + second
        return y + (x if x.shape[-1] == self.features else Conv(self.features, name="projection")(x))


class EncoderStage(nn.Module):
    """Eq. 4 and 6, then a residual block."""

    features: int
    sequential: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = ConvNorm(self.features, 3, name="conv")(x, train)
        return ResidualBlock(self.features, self.sequential, name="residual")(x, train)


class DecoderStage(nn.Module):
    """Upsamples, adds the skip (eq. 16), concatenates it (eq. 10) and convolves. The result is shaped like `skip`."""

    @nn.compact
    def __call__(self, x: Array, skip: Array, train: bool) -> Array:
        features = skip.shape[-1]
        if x.shape[-1] != features:  # A 1x1 projection commutes with upsampling, and is cheaper before it.
            x = Conv(features, name="projection")(x)
        x = resize(x, skip.shape[1:3]) + skip
        x = ConvNorm(features, 3, name="first")(join(x, skip), train)
        return ConvNorm(features, 3, name="second")(x, train)


class CamoUNet(nn.Module):
    """uint8 (N, H, W, C), at least 16 px a side -> one mask prediction. A module's name ends in its depth.

    Attributes:
        width: Filters of the first stage; each later stage doubles them.
        spatial_attention, channel_attention, self_attention: Each switches that kind off everywhere, CBAM included.
        cbam: CBAM on every skip, in place of spatial attention on the top one and channel attention on the rest.
        sequential_residual: See `ResidualBlock`.
    """

    width: int = setting(32, at_least=2, at_most=1024)
    spatial_attention: bool = True
    channel_attention: bool = True
    self_attention: bool = True
    cbam: bool = False
    sequential_residual: bool = False
    remat: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: Array, train: bool) -> Predictions:
        encoder = nn.remat(EncoderStage, static_argnums=(2,)) if self.remat else EncoderStage
        decoder = nn.remat(DecoderStage, static_argnums=(3,)) if self.remat else DecoderStage
        x = inputs = (images.astype(jnp.float32) / 255).astype(self.dtype)

        skips = []
        for depth in range(STAGES):
            x = encoder(self.width * 2**depth, self.sequential_residual, name=f"encoder{depth}")(x, train)
            skips.append(self._attend(x, depth))
            x = max_pool_2x2(x)  # Eq. 5 and 7.

        x = ConvNorm(x.shape[-1], 3, name=f"first{STAGES}")(x, train)  # Eq. 8.
        x = ConvNorm(x.shape[-1], 3, name=f"second{STAGES}")(x, train)  # Eq. 9.
        if self.channel_attention:
            x = ChannelAttention("joined", name=f"recalibration{STAGES}")(x)
        if self.self_attention:
            x = SelfAttention(name=f"self_attention{STAGES}")(x)

        for depth in reversed(range(STAGES)):
            x = decoder(name=f"decoder{depth}")(x, skips[depth], train)

        # The top skip has the input's size, so x has it too (eq. 12). Then eq. 13 and 14.
        logits = Conv(1, name="head0")(x, inputs)
        return Predictions(resize_logits(logits, images.shape[1:3]))

    def _attend(self, skip: Array, depth: int) -> Array:
        name = f"skip{depth}"
        if self.cbam:
            return CBAM(self.channel_attention, self.spatial_attention, name=name)(skip)
        if depth == 0:
            return SpatialAttention(name=name)(skip) if self.spatial_attention else skip
        return ChannelAttention(name=name)(skip) if self.channel_attention else skip
