"""The modules of ME2FNet, the multi-level edge-enhanced fusion network of Tong, Zhang and Yang.

Equation numbers are the paper's. docs/me2fnet.md lists how we read its unclear points.
"""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cod_jax.layers import Conv, ConvNorm, adaptive_mean, global_mean, record_attention, resize
from cod_jax.layers.initializers import kernel_init, parameter


def up(x: Array, like: Array) -> Array:
    """The paper's UP: bilinear resizing to another map's size."""
    return resize(x, like.shape[1:3])


def spread(x: Array, factor: int) -> Array:
    """(N, H, W, factor^2 C) -> (N, factor H, factor W, C): each pixel's channels become a square of finer pixels."""
    _, rows, columns, channels = x.shape
    cells = x.reshape(-1, rows, columns, factor, factor, channels // factor**2)
    return cells.swapaxes(2, 3).reshape(-1, factor * rows, factor * columns, channels // factor**2)


class RTEM(nn.Module):
    """Residual texture enhanced module, eq. 1: (N, H, W, C) -> (N, H, W, width). Without `residual` it is TEM."""

    width: int
    residual: bool = True

    @nn.compact
    def __call__(self, feature: Array, train: bool) -> Array:
        def conv(name: str, x: Array, kernel: int | tuple[int, int], dilation: int = 1) -> Array:
            return ConvNorm(self.width, kernel, dilation=dilation, relu=False, name=name)(x, train)

        # The 1x1 reductions of the main branch and the four sub-branches, as one product.
        reduced = ConvNorm(5 * self.width, relu=False, name="reduce")(feature, train)
        main, first, *others = jnp.split(reduced, 5, axis=-1)
        branches = [first]
        for i, x in enumerate(others, start=2):
            k = 2 * i - 1
            if self.residual:
                x = x + branches[-1]
            x = conv(f"branch{i}_column", conv(f"branch{i}_row", x, (1, k)), (k, 1))
            branches.append(conv(f"branch{i}_dilated", x, 3, dilation=k))
        return nn.relu(conv("join", jnp.concatenate(branches, -1), 3) + main)


class LocalChannelAttention(nn.Module):
    """The gate of eq. 3, sigmoid(Conv1d(GAP(x))): (N, H, W, C) -> (N, 1, 1, C)."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channels = x.shape[-1]
        size = int((math.log2(channels) + 1) / 2) | 1
        kernel = parameter(self, "kernel", kernel_init, (size, 1))
        pooled = jnp.pad(global_mean(x), [(0, 0), (0, 0), (0, 0), (size // 2, size // 2)])
        mixed = sum(kernel[tap] * pooled[..., tap : tap + channels] for tap in range(size))
        return record_attention(self, nn.sigmoid(mixed).astype(x.dtype))


class EEM(nn.Module):
    """Edge extraction module, eq. 2-3: F2..F5 -> edge logits (N, H2, W2, 1)."""

    width: int

    @nn.compact
    def __call__(self, features: Sequence[Array], train: bool) -> Array:
        reduced = [
            up(ConvNorm(self.width, name=f"reduce{i}")(feature, train), features[0])
            for i, feature in enumerate(features, start=2)
        ]
        joined = ConvNorm(4 * self.width, 3, name="join")(jnp.concatenate(reduced, -1), train)
        return Conv(1, name="edge").gated(joined, LocalChannelAttention(name="attention")(joined))


class PPM(nn.Module):
    """Pyramid pooling module (Zhao et al., 2017): F5 -> global context (N, H5, W5, width)."""

    width: int
    bins: tuple[int, ...] = (1, 2, 3, 6)

    @nn.compact
    def __call__(self, feature: Array, train: bool) -> Array:
        x = ConvNorm(self.width, name="reduce")(feature, train)
        pooled = [up(ConvNorm(self.width, name=f"bins{b}")(adaptive_mean(x, b), train), x) for b in self.bins]
        return ConvNorm(self.width, 3, name="join")(jnp.concatenate([x, *pooled], -1), train)


class MSCA(nn.Module):
    """Multi-scale channel attention (Dai et al., 2021), the M of eq. 5: a gate shaped like its input."""

    reduction: int = 4

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        def branch(name: str, y: Array) -> Array:
            y = ConvNorm(max(1, x.shape[-1] // self.reduction), name=f"{name}_squeeze")(y, train)
            return ConvNorm(x.shape[-1], relu=False, name=f"{name}_expand")(y, train)

        return record_attention(self, nn.sigmoid(branch("local", x) + branch("global", global_mean(x))))


class BGFM(nn.Module):
    """Boundary-guided fusion module, eq. 4-5. The result is shaped like `low`, the finer of the two levels."""

    @nn.compact
    def __call__(self, low: Array, high: Array, edge: Array | None, context: Array | None, train: bool) -> Array:
        high = up(high, low)
        gate = MSCA(name="attention")(guide(low + high, edge), train)
        x = ConvNorm(low.shape[-1], 3, name="mix")(low * gate + high * (1 - gate), train)
        if context is not None:
            x = x + up(context, low)
        return ConvNorm(low.shape[-1], 3, name="output")(x, train)


def guide(x: Array, edge: Array | None) -> Array:
    """Eq. 4: F_e * S + S."""
    return x if edge is None else up(edge, x) * x + x


def add_levels(low: Array, high: Array, edge: Array | None, context: Array | None) -> Array:
    """What stands in for BGFM in Table 2: levels and context are added, and the edge map multiplies them."""
    x = guide(low + up(high, low), edge)
    return x if context is None else x + up(context, low)
