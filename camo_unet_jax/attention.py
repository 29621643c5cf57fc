"""The attention blocks of CAMO-UNet (Figures 10 and 11, and "Attention blocks"). Each keeps its input's shape."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cod_jax.layers import Conv, channel_mean, global_mean, largest, record_attention

REDUCTION = 8


def _global_max(x: Array) -> Array:
    return largest(largest(x, 1), 2)


class SpatialAttention(nn.Module):
    """Gates each pixel by a 7x7 convolution of its mean and largest channel."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        summary = jnp.concatenate([channel_mean(x), largest(x, -1)], -1)
        return x * record_attention(self, nn.sigmoid(Conv(1, 7, name="conv")(summary)))


class ChannelAttention(nn.Module):
    """Gates each channel by two dense layers on pooled values.

    Attributes:
        pooling: "mean" on the skips; "shared" is CBAM's, the same layers on the mean and on the maximum, summed;
            "joined" is the bottleneck's recalibration, the layers on both side by side.
    """

    pooling: str = "mean"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        squeeze = Conv(max(4, x.shape[-1] // REDUCTION), name="squeeze")
        expand = Conv(x.shape[-1], name="expand")

        def dense(pooled: Array) -> Array:
            return expand(nn.relu(squeeze(pooled)))

        if self.pooling == "shared":
            logits = dense(jnp.concatenate([global_mean(x), _global_max(x)], 1)).sum(1, keepdims=True)
        elif self.pooling == "joined":
            logits = dense(jnp.concatenate([global_mean(x), _global_max(x)], -1))
        else:
            logits = dense(global_mean(x))
        return x * record_attention(self, nn.sigmoid(logits))


class CBAM(nn.Module):
    """Convolutional block attention (Woo et al., 2018): channel attention, then spatial attention."""

    channel: bool = True
    spatial: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.channel:
            x = ChannelAttention("shared", name="channel")(x)
        return SpatialAttention(name="spatial")(x) if self.spatial else x


class SelfAttention(nn.Module):
    """x + W_S softmax(Q K^T / sqrt(d)) L over all positions, with d = C / 8."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, height, width, channels = x.shape
        d = max(4, channels // REDUCTION)
        query, key, value = (
            Conv(d, use_bias=False, name=name)(x).reshape(-1, height * width, d) for name in ("query", "key", "value")
        )
        weights = nn.softmax(jnp.matmul(query, key.swapaxes(1, 2), preferred_element_type=jnp.float32) * d**-0.5)
        # A softmax always averages 1 / N, so eq. 3 sees each query's largest weight.
        record_attention(self, weights.max(-1).reshape(-1, height, width, 1))
        return x + Conv(channels, name="output")((weights.astype(x.dtype) @ value).reshape(-1, height, width, d))
