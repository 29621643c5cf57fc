"""ConvNeXt (Liu et al., 2022), as timm defines it."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from cod_jax.backbones.parts import Depthwise, Linear, gelu, patches
from cod_jax.layers.initializers import parameter

FIRST_SCALE = 1e-6


class Block(nn.Module):
    """A 7x7 depthwise convolution and an MLP. The residual stream is float32; the products are in `dtype`."""

    dtype: jnp.dtype

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        y = nn.LayerNorm(dtype=self.dtype, name="norm")(Depthwise(7, name="depthwise")(x.astype(self.dtype)))
        y = Linear(width, name="fc2")(gelu(Linear(4 * width, name="fc1")(y)))
        return x + parameter(self, "scale", lambda _, shape: np.full(shape, FIRST_SCALE, np.float32), (width,)) * y


class ConvNeXt(nn.Module):
    """(N, H, W, 3) -> four maps, at strides 4, 8, 16 and 32. Their sizes are rounded down."""

    depths: tuple[int, ...]
    width: int
    remat: bool = False

    @nn.compact
    def __call__(self, images: Array, train: bool) -> list[Array]:
        block = nn.remat(Block) if self.remat else Block
        x = nn.LayerNorm(name="stem_norm")(Linear(self.width, name="stem")(patches(images, 4)))
        features = []
        for stage, depth in enumerate(self.depths, start=1):
            if stage > 1:
                x = nn.LayerNorm(dtype=images.dtype, name=f"stage{stage}_down_norm")(x)
                x = Linear(2 * x.shape[-1], name=f"stage{stage}_down")(patches(x, 2)).astype(jnp.float32)
            for index in range(depth):
                x = block(images.dtype, name=f"stage{stage}_{index}")(x)
            features.append(x.astype(images.dtype))
        return features
