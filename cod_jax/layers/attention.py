"""Multi-head attention, in the form that is fastest on each platform."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from cod_jax.layers.target import target


def multi_head_attention(query: Array, key: Array, value: Array, heads: int) -> Array:
    """softmax(Q K^T / sqrt(d)) V for each head. All are (N, tokens, heads * d)."""
    shape = query.shape
    query, key, value = (x.reshape(-1, shape[1], heads, shape[2] // heads) for x in (query, key, value))
    if query.dtype == jnp.bfloat16 and _has_flash_attention():
        return _flash_attention(query, key, value).reshape(shape)
    query = query * query.shape[-1] ** -0.5
    return _attend(query.swapaxes(1, 2), key.transpose(0, 2, 3, 1), value.swapaxes(1, 2)).swapaxes(1, 2).reshape(shape)


def _attend(query: Array, transposed_key: Array, value: Array) -> Array:
    scores = jnp.matmul(query, transposed_key, preferred_element_type=jnp.float32)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    # Normalising after the product divides d numbers per query, not one per key.
    return (weights.astype(value.dtype) @ value / weights.sum(-1, keepdims=True)).astype(value.dtype)


def _flash_attention(query: Array, key: Array, value: Array) -> Array:
    attend = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
    batch, tokens = query.shape[:2]
    if tokens % 2 == 0:
        return attend(query, key, value)
    # cuDNN's gradient needs an even length, so one masked token is added.
    padded = (jnp.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)]) for x in (query, key, value))
    lengths = jnp.full(batch, tokens, jnp.int32)
    return attend(*padded, query_seq_lengths=lengths, key_value_seq_lengths=lengths)[:, :tokens]


def _has_flash_attention() -> bool:
    device = jax.local_devices()[0]
    return target() == "gpu" and "NVIDIA" in device.device_kind and float(device.compute_capability) >= 8
