"""From PyTorch's names and layouts to those of the layers in `parts`."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from cod_jax.aliases import Weights

Rules = Mapping[str, str | Callable[[re.Match[str]], str]]
"""Patterns and their replacements, which are applied to a name in turn."""


def convert(state: Weights, rules: Rules, is_patches: str) -> Weights:
    """Renames all but the classifier. `is_patches` matches the convolutions that here are a `Linear` on patches."""
    weights = {}
    for name, value in state.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        name = name.replace(".", "/")
        if name.startswith("head/"):
            continue
        if value.ndim == 4 and re.search(is_patches, name):
            value = value.transpose(0, 2, 3, 1).reshape(len(value), -1)
        elif value.ndim == 4:
            value = value[:, 0].transpose(1, 2, 0) if "depthwise" in name else value.transpose(2, 3, 1, 0)
        name = re.sub("weight$", "scale" if value.ndim == 1 else "kernel", name)
        weights[f"params/{name}"] = np.ascontiguousarray(value, np.float32)
    return weights
