"""Bilinear resizing with half-pixel centres and no antialiasing, as PyTorch's `align_corners=False`."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cod_jax.layers.target import target


def resize(x: Array, size: tuple[int, ...]) -> Array:
    """(N, H, W, C) -> (N, *size, C)."""
    for axis, new in zip((1, 2), size, strict=True):
        old = x.shape[axis]
        if new == old:
            continue
        if new % old == 0 and target().platform != "plain":
            x = _upsample(x, axis, new // old)
        else:
            x = mix_axis(x, axis, _interpolation_matrix(old, new))
    return x


def resize_logits(logits: Array, size: tuple[int, ...]) -> Array:
    """(N, H, W, 1) -> float32 (N, *size)."""
    x = logits[..., 0].astype(jnp.float32)
    for axis, new in zip((1, 2), size, strict=True):
        if new != x.shape[axis]:
            x = mix_axis(x, axis, _interpolation_matrix(x.shape[axis], new))
    return x


def mix_axis(x: Array, axis: int, matrix: np.ndarray) -> Array:
    """Applies a (new, old) matrix along one axis."""
    mixed = jnp.tensordot(x, jnp.asarray(matrix, x.dtype), (axis, 1), precision=lax.Precision.HIGHEST)
    return jnp.moveaxis(mixed, -1, axis)


def _interpolation_matrix(old: int, new: int) -> np.ndarray:
    centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(old)))


def _upsample(x: Array, axis: int, factor: int) -> Array:
    """By a whole factor each output mixes a pixel with one neighbour, which fuses into the next operation."""
    length = x.shape[axis]
    first, last = lax.slice_in_dim(x, 0, 1, axis=axis), lax.slice_in_dim(x, length - 1, length, axis=axis)
    padded = jnp.concatenate([first, x, last], axis)
    offsets = ((np.arange(factor) + 0.5) / factor - 0.5).reshape(-1, *[1] * (x.ndim - axis - 1))
    weights = np.maximum(-offsets, 0), 1 - np.abs(offsets), np.maximum(offsets, 0)
    before, centre, after = (
        jnp.expand_dims(lax.slice_in_dim(padded, start, start + length, axis=axis), axis + 1) * weight.astype(x.dtype)
        for start, weight in enumerate(weights)
    )
    return (before + centre + after).reshape(*x.shape[:axis], length * factor, *x.shape[axis + 1 :])
