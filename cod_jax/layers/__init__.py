"""Layers that the models share. All are NHWC, keep float32 weights, and compute in their input's dtype."""

from cod_jax.layers.convolution import join
from cod_jax.layers.modules import Conv, ConvNorm, global_mean, record_attention, residual_relu
from cod_jax.layers.pooling import adaptive_mean, box_mean, channel_mean, largest, max_pool_2x2, max_pool_3x3
from cod_jax.layers.resize import resize, resize_logits

__all__ = [
    "Conv",
    "ConvNorm",
    "adaptive_mean",
    "box_mean",
    "channel_mean",
    "global_mean",
    "join",
    "largest",
    "max_pool_2x2",
    "max_pool_3x3",
    "record_attention",
    "residual_relu",
    "resize",
    "resize_logits",
]
