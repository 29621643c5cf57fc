"""ResNet (He et al., 2016) and Res2Net v1b (Gao et al., 2019), as timm defines them."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cod_jax.layers import ConvNorm, join, max_pool_3x3, residual_relu
from cod_jax.layers.target import target

RES2NET_SPLITS = 4
RES2NET_BASE_WIDTH = 26


class _Block(nn.Module):
    planes: int
    stride: int

    def add_shortcut(self, x: Array, y: Array, stride: int, train: bool) -> Array:
        if stride > 1 or x.shape != y.shape:
            x = ConvNorm(y.shape[-1], stride=stride, relu=False, name="shortcut")(x, train)
        return residual_relu(x, y)


class BasicBlock(_Block):
    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = ConvNorm(self.planes, 3, self.stride, name="conv1")(x, train)
        y = ConvNorm(self.planes, 3, relu=False, name="conv2")(y, train)
        return self.add_shortcut(x, y, self.stride, train)


class Bottleneck(_Block):
    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = ConvNorm(self.planes, name="conv1")(x, train)
        y = ConvNorm(self.planes, 3, self.stride, name="conv2")(y, train)
        y = ConvNorm(4 * self.planes, relu=False, name="conv3")(y, train)
        return self.add_shortcut(x, y, self.stride, train)


class Res2NetBlock(_Block):
    """A bottleneck whose 3x3 convolution is a chain over channel splits."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        width = self.planes * RES2NET_BASE_WIDTH // 64
        opens_stage = x.shape[-1] != 4 * self.planes
        y = ConvNorm(RES2NET_SPLITS * width, name="conv1")(x, train)
        *splits, last = jnp.split(y, RES2NET_SPLITS, axis=-1)
        outputs: list[Array] = []
        for i, split in enumerate(splits):
            if outputs and not opens_stage:
                split = split + outputs[-1]
            outputs.append(ConvNorm(width, 3, self.stride, name=f"split{i}")(split, train))
        outputs.append(_branch_pool(last, self.stride) if opens_stage else last)
        y = ConvNorm(4 * self.planes, relu=False, name="conv3")(join(*outputs), train)
        return self.add_shortcut(_shortcut_pool(x) if self.stride > 1 else x, y, 1, train)


def _branch_pool(x: Array, stride: int) -> Array:
    """3x3 mean that counts the padding."""
    padding = ((1, 1), (1, 1))
    if target().platform == "plain":  # jax2onnx drops a pool's own padding.
        x, padding = jnp.pad(x, [(0, 0), *padding, (0, 0)]), ((0, 0), (0, 0))
    mean = nn.avg_pool(x.astype(jnp.float32), window_shape=(3, 3), strides=(stride, stride), padding=padding)
    return mean.astype(x.dtype)


def _shortcut_pool(x: Array) -> Array:
    """2x2 mean that rounds the size up and does not count the padding, which repeating the edge achieves."""
    _, height, width, channels = x.shape
    if height % 2:  # Not `jnp.pad`, whose "edge" mode jax2onnx converts wrongly.
        x = jnp.concatenate([x, x[:, -1:]], 1)
    if width % 2:
        x = jnp.concatenate([x, x[:, :, -1:]], 2)
    cells = x.reshape(-1, x.shape[1] // 2, 2, x.shape[2] // 2, 2, channels)
    return cells.mean((2, 4), dtype=jnp.float32).astype(x.dtype)


class ResNet(nn.Module):
    """(N, H, W, 3) -> four maps, at strides 4, 8, 16 and 32."""

    block: type[nn.Module]
    depths: tuple[int, ...]
    width: int = 64
    deep_stem: bool = False
    remat: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        if self.deep_stem:
            x = ConvNorm(self.width // 2, 3, 2, name="stem0")(x, train)
            x = ConvNorm(self.width // 2, 3, name="stem1")(x, train)
            x = ConvNorm(self.width, 3, name="stem2")(x, train)
        else:
            x = ConvNorm(self.width, 7, 2, name="stem0")(x, train)
        x = max_pool_3x3(x)
        block = nn.remat(self.block, static_argnums=(2,)) if self.remat else self.block
        features = []
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                x = block(self.width * 2**stage, stride, name=f"stage{stage + 1}_{index}")(x, train)
            features.append(x)
        return features
