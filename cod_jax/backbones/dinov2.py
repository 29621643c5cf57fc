"""DINOv2 (Oquab et al., 2023), with optional low-rank adapters (Hu et al., 2021)."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from cod_jax.backbones.parts import Linear, gelu, small
from cod_jax.layers import resize
from cod_jax.layers.attention import multi_head_attention
from cod_jax.layers.initializers import parameter
from cod_jax.layers.resize import mix_axis

PATCH = 14
PRETRAINED_GRID = 37


class Block(nn.Module):
    """Pre-norm attention and MLP. The residual stream is float32; the products are in `dtype`."""

    heads: int
    adapter_rank: int
    dtype: jnp.dtype

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, rank = x.shape[-1], self.adapter_rank
        y = nn.LayerNorm(dtype=self.dtype, name="norm1")(x)
        query, key, value = (Linear(width, rank, name=name)(y) for name in ("query", "key", "value"))
        y = Linear(width, rank, name="output")(multi_head_attention(query, key, value, self.heads))
        x += parameter(self, "scale1", nn.initializers.ones, (width,)) * y
        y = Linear(4 * width, rank, name="fc1")(nn.LayerNorm(dtype=self.dtype, name="norm2")(x))
        y = Linear(width, rank, name="fc2")(gelu(y))
        return x + parameter(self, "scale2", nn.initializers.ones, (width,)) * y


def _bicubic_matrix(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic interpolation: Keys' kernel with a = -0.75, and edge pixels repeated."""
    taps = np.arange(-2, old + 2)
    d = np.abs(((np.arange(new) + 0.5) * old / new - 0.5)[:, None] - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, np.where(d < 2, -0.75 * (d - 1) * (d - 2) ** 2, 0))
    return weights @ np.eye(old)[np.clip(taps, 0, old - 1)]


class DINOv2(nn.Module):
    """(N, H, W, 3) -> normalised patch tokens after 1/2, 3/4 and all of the blocks, each (N, H / 14, W / 14, width).

    An image whose sides are no multiple of 14 is resized to the nearest that is, so that the tokens cover it.
    """

    width: int
    depth: int
    heads: int
    adapter_rank: int = 0
    remat: bool = False

    @nn.compact
    def __call__(self, images: Array, train: bool) -> list[Array]:
        rows, columns = (max(1, round(side / PATCH)) for side in images.shape[1:3])
        patches = resize(images, (rows * PATCH, columns * PATCH)).reshape(-1, rows, PATCH, columns, PATCH, 3)
        patches = patches.transpose(0, 1, 3, 5, 2, 4).reshape(-1, rows * columns, 3 * PATCH**2)

        positions = parameter(self, "positions", small, (1 + PRETRAINED_GRID**2, self.width))
        grid = positions[1:].reshape(PRETRAINED_GRID, PRETRAINED_GRID, self.width)
        for axis, size in enumerate((rows, columns)):
            grid = mix_axis(grid, axis, _bicubic_matrix(PRETRAINED_GRID, size))
        x = Linear(self.width, name="patches")(patches) + grid.reshape(-1, self.width)
        class_token = parameter(self, "class_token", small, (1, self.width)) + positions[:1]
        x = jnp.concatenate([jnp.broadcast_to(class_token, (x.shape[0], 1, self.width)), x], axis=1)

        block = nn.remat(Block) if self.remat else Block
        norm = nn.LayerNorm(dtype=images.dtype, name="norm")
        features = []
        for index in range(self.depth):
            # The quarter is the block's stage, which gives it a depth as a ResNet's blocks have.
            name = f"stage{4 * index // self.depth + 1}_{index}"
            x = block(self.heads, self.adapter_rank, images.dtype, name=name)(x)
            if index + 1 in (self.depth // 2, 3 * self.depth // 4, self.depth):
                features.append(norm(x[:, 1:]).reshape(-1, rows, columns, self.width))
        return features
