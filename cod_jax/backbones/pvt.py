"""PVTv2, the improved pyramid vision transformer (Wang et al., 2022), as timm defines it."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cod_jax.backbones.parts import Depthwise, Linear, gelu, patches
from cod_jax.layers.attention import multi_head_attention
from cod_jax.layers.convolution import convolve
from cod_jax.layers.initializers import kernel_init, parameter

HEADS = (1, 2, 5, 8)
REDUCTIONS = (8, 4, 2, 1)
MLP_RATIOS = (8, 8, 4, 4)
EPSILON_AFTER_CONVOLUTION = 1e-5
"""The authors leave these norms at PyTorch's default. The others have 1e-6, which is Flax's."""


class OverlappingPatches(nn.Module):
    """(N, H, W, C) -> float32 (N, ceil(H / stride), ceil(W / stride), width)."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        size = 2 * self.stride - 1
        kernel = parameter(self, "kernel", kernel_init, (size, size, x.shape[-1], self.width))
        bias = parameter(self, "bias", nn.initializers.zeros, (self.width,))
        x = convolve(x, kernel.astype(x.dtype), self.stride) + bias
        return nn.LayerNorm(EPSILON_AFTER_CONVOLUTION, name="norm")(x)


class Block(nn.Module):
    """Attention over a map that is `reduction` times coarser, then an MLP with a depthwise convolution.

    The residual stream is float32; the products are in `dtype`.
    """

    heads: int
    reduction: int
    mlp_ratio: int
    dtype: jnp.dtype

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        coarse = y = nn.LayerNorm(dtype=self.dtype, name="norm1")(x)
        if self.reduction > 1:
            coarse = Linear(width, name="reduce")(patches(y, self.reduction))
            coarse = nn.LayerNorm(EPSILON_AFTER_CONVOLUTION, dtype=self.dtype, name="reduce_norm")(coarse)
        key, value = jnp.split(Linear(2 * width, name="key_value")(_tokens(coarse)), 2, axis=-1)
        y = multi_head_attention(Linear(width, name="query")(_tokens(y)), key, value, self.heads)
        x += Linear(width, name="output")(y).reshape(-1, *x.shape[1:])
        y = Linear(self.mlp_ratio * width, name="fc1")(nn.LayerNorm(dtype=self.dtype, name="norm2")(x))
        return x + Linear(width, name="fc2")(gelu(Depthwise(3, name="depthwise")(y)))


def _tokens(x: Array) -> Array:
    return x.reshape(-1, x.shape[1] * x.shape[2], x.shape[3])


class PVTv2(nn.Module):
    """(N, H, W, 3) -> four normalised maps, at strides 4, 8, 16 and 32."""

    depths: tuple[int, ...]
    head_width: int = 64
    remat: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        block, dtype = nn.remat(Block) if self.remat else Block, x.dtype
        features = []
        stages = zip(self.depths, HEADS, REDUCTIONS, MLP_RATIOS, strict=True)
        for stage, (depth, heads, reduction, mlp_ratio) in enumerate(stages, start=1):
            name, stride = ("stem", 4) if stage == 1 else (f"stage{stage}_down", 2)
            x = OverlappingPatches(heads * self.head_width, stride, name=name)(x)
            for index in range(depth):
                x = block(heads, reduction, mlp_ratio, dtype, name=f"stage{stage}_{index}")(x)
            x = nn.LayerNorm(dtype=dtype, name=f"stage{stage}_norm")(x)
            features.append(x)
        return features
