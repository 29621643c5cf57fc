"""Multi-head attention, in the form that is fastest on each platform."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cod_jax.layers import rounded
from cod_jax.layers.target import target
from cod_jax.sharding import split_over_devices

_cudnn_attention = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")


def multi_head_attention(query: Array, key: Array, value: Array, heads: int) -> Array:
    """softmax(Q K^T / sqrt(d)) V for each head. Each is (N, tokens, heads * d), with any number of keys."""
    shape = query.shape
    query, key, value = (x.reshape(-1, x.shape[1], heads, x.shape[2] // heads) for x in (query, key, value))
    if query.dtype == jnp.bfloat16 and target().has_flash_attention:
        # JAX's own way to share cuDNN's attention out is a Python callback, which no compile cache can hold.
        return split_over_devices(_flash_attention, query, key, value).reshape(shape)
    query = query * query.shape[-1] ** -0.5
    if target().rounds_products:
        return split_over_devices(_attend_by_head, query, key, value).reshape(shape)
    return _attend(query.swapaxes(1, 2), key.transpose(0, 2, 3, 1), value.swapaxes(1, 2)).swapaxes(1, 2).reshape(shape)


def _unnormalised(scores: Array) -> Array:
    return jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))


def _attend(query: Array, transposed_key: Array, value: Array) -> Array:
    if target().for_onnx:
        return jnp.matmul(jax.nn.softmax(jnp.matmul(query, transposed_key)), value)
    weights = _unnormalised(jnp.matmul(query, transposed_key, preferred_element_type=jnp.float32))
    # Normalising after the product divides d numbers per query, not one per key.
    return (weights.astype(value.dtype) @ value / weights.sum(-1, keepdims=True)).astype(value.dtype)


@jax.jit
def _attend_by_head(query: Array, key: Array, value: Array) -> Array:
    """With bfloat16 products, which XLA takes on a CPU only between single matrices. One head's scores fit a cache."""

    def attend(head: list[Array]) -> Array:
        query, key, value = head
        # What all keys share moves no softmax, but is so large in DINOv2 that it would take most of their digits.
        weights = _unnormalised(rounded.inner(query, key - key.mean(0)))
        mixed = jnp.matmul(weights.astype(jnp.bfloat16), value.astype(jnp.bfloat16), preferred_element_type=jnp.float32)
        return mixed / weights.sum(-1, keepdims=True)

    results = jax.lax.map(attend, [x.swapaxes(1, 2).reshape(-1, x.shape[1], x.shape[3]) for x in (query, key, value)])
    return results.reshape(query.swapaxes(1, 2).shape).swapaxes(1, 2)


@jax.custom_vjp
def _flash_attention(query: Array, key: Array, value: Array) -> Array:
    """Only cuDNN's gradient needs even lengths, so a frozen backbone pads nothing."""
    return _cudnn_attention(query, key, value)


def _with_even_lengths(query: Array, key: Array, value: Array) -> Array:
    """An odd sequence gets one masked token more."""
    batch, queries, keys = query.shape[0], query.shape[1], key.shape[1]
    if queries % 2 == keys % 2 == 0:
        return _cudnn_attention(query, key, value)
    padded = (jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0)]) for x in (query, key, value))
    query_lengths, key_lengths = (jnp.full(batch, count, jnp.int32) for count in (queries, keys))
    return _cudnn_attention(*padded, query_seq_lengths=query_lengths, key_value_seq_lengths=key_lengths)[:, :queries]


def _backward(pull_back: Any, grad: Array) -> Any:
    return pull_back(grad)


_flash_attention.defvjp(functools.partial(jax.vjp, _with_even_lengths), _backward)
