"""DINOv2 as a backbone, and its published weights."""

import functools
from collections.abc import Mapping

import numpy as np

from cod_jax.aliases import Path, Weights
from cod_jax.backbones.dinov2 import PATCH, DINOv2
from cod_jax.backbones.spec import BackboneSpec, stage_depth


def convert_dinov2(state: Mapping[str, np.ndarray]) -> Weights:
    """From the names of the Hugging Face checkpoints."""
    width = state["layernorm.weight"].shape[0]
    flat = {
        "class_token": state["embeddings.cls_token"][0],
        "positions": state["embeddings.position_embeddings"][0],
        "patches/kernel": state["embeddings.patch_embeddings.projection.weight"].reshape(width, -1),
        "patches/bias": state["embeddings.patch_embeddings.projection.bias"],
        "norm/scale": state["layernorm.weight"],
        "norm/bias": state["layernorm.bias"],
    }
    layers = {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
    layers |= {
        "output": "attention.output.dense",
        "fc1": "mlp.fc1",
        "fc2": "mlp.fc2",
        "norm1": "norm1",
        "norm2": "norm2",
    }
    depth = sum(name.endswith("norm1.weight") for name in state)
    for index in range(depth):
        ours, theirs = f"stage{4 * index // depth + 1}_{index}", f"encoder.layer.{index}"
        for name, layer in layers.items():
            flat[f"{ours}/{name}/{'scale' if name.startswith('norm') else 'kernel'}"] = state[
                f"{theirs}.{layer}.weight"
            ]
            flat[f"{ours}/{name}/bias"] = state[f"{theirs}.{layer}.bias"]
        for number in (1, 2):
            flat[f"{ours}/scale{number}"] = state[f"{theirs}.layer_scale{number}.lambda1"]
    return {f"params/{name}": value.astype(np.float32, copy=False) for name, value in flat.items()}


def _depth(path: Path) -> int:
    return 4 if path[0] == "norm" else stage_depth(path)


def _spec(weights: str, revision: str | None, width: int, depth: int, heads: int) -> BackboneSpec:
    network, options = functools.partial(DINOv2, width, depth, heads), ("remat", "adapter_rank")
    return BackboneSpec(network, (PATCH,) * 3, weights, revision, convert_dinov2, _depth, options)


SMALL = _spec("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", width=384, depth=12, heads=6)
BASE = _spec("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415", width=768, depth=12, heads=12)
LARGE = _spec("facebook/dinov2-large", "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c", width=1024, depth=24, heads=16)
