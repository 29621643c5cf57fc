"""Seeded weights and inputs that the comparisons with PyTorch and the tests share. It needs no PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from cod_jax import trees
from cod_jax.backbones import BACKBONE, BACKBONES
from cod_jax.backbones.weights import load_backbone
from cod_jax.trees import Tree

IMAGE_SIZES = {"even": (64, 96), "odd": (75, 53)}
GOLDEN_VALUES = 512


def _draw(rng: np.random.Generator, name: str, shape: Sequence[int], fan_in: float, is_gain: bool) -> np.ndarray:
    """Nothing is left at 0 or 1, which would hide a mistake."""
    noise = 2 * rng.random(shape, np.float32) - 1
    if not is_gain:
        return np.asarray(noise * np.float32(0.2 if len(shape) <= 1 else (3 / fan_in) ** 0.5))
    # Small residual branches keep rounding errors from compounding over 50 layers.
    return (1 + 0.3 * noise) * np.float32(0.2 if name.endswith(("conv3/scale", "bn3.weight")) else 1)


def seeded_variables(shapes: Mapping[str, Any]) -> Tree:
    """Random parameters and BatchNorm statistics, shaped like our variables."""
    rng, gains = np.random.default_rng(0), ("scale", "scale1", "scale2", "var")
    return trees.unflatten(
        {
            name: _draw(rng, name, leaf.shape, np.prod(leaf.shape[:-1]), name.endswith(gains))
            for name, leaf in sorted(trees.flatten(shapes).items())
        }
    )


def seeded_state(shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """The same for a PyTorch state dict."""
    rng = np.random.default_rng(0)
    return {
        name: _draw(rng, name, shape, np.prod(shape[1:]), len(shape) == 1 and not name.endswith(("bias", "mean")))
        for name, shape in sorted(shapes.items())
    }


def seeded_images(size: str) -> np.ndarray:
    """A normalised (1, H, W, 3) input."""
    return 4 * np.random.default_rng(1).random((1, *IMAGE_SIZES[size], 3), np.float32) - 2


def backbone_stages(backbone: str, source: str, sizes: Sequence[str]) -> dict[str, list[np.ndarray]]:
    """Our backbone's feature maps at each size, with weights that came through our loader."""
    variables = {name: tree[BACKBONE] for name, tree in trees.unflatten(load_backbone(backbone, source)).items()}
    apply = jax.jit(BACKBONES.find(backbone).build().apply, static_argnums=2)
    with jax.default_matmul_precision("highest"):
        return {size: jax.device_get(apply(variables, seeded_images(size), False)) for size in sizes}


def sample(stage: np.ndarray) -> np.ndarray:
    """The few values of a feature map that are kept as golden, drawn from all over it."""
    return stage.ravel()[(np.random.default_rng(2).random(GOLDEN_VALUES) * stage.size).astype(int)]


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, over the largest expected magnitude."""
    if found.shape != expected.shape:
        raise ValueError(f"The shape is {found.shape}, not {expected.shape}.")
    return float(np.abs(found - expected).max() / np.abs(expected).max())
