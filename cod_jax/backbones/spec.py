"""What a backbone must provide for a model to be built on it."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from cod_jax.aliases import Path, Weights

ADAPTER_PREFIX = "adapter"
"""How the names of adapters' parameters start. They train while the pretrained ones stay frozen."""


def stage_depth(path: Path) -> int:
    """The N of a module whose name starts with "stageN", and 0 for the rest, such as the stem."""
    stage = re.match(r"stage(\d+)", path[0])
    return int(stage[1]) if stage else 0


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """A backbone, as published under the `cod_jax.backbones` entry-point group or in a launch file's `BACKBONES`.

    Attributes:
        network: Given `name` and its `options`, makes a module called as `(normalised NHWC images, train)`, which
            computes in their dtype and returns a list of NHWC feature maps.
        strides: How many pixels a cell of each map spans, from the finest map to the coarsest.
        weights: Its default weights: a hub name, a file or a folder. With none, it starts from random ones.
        revision: The commit of `weights` on the hub.
        convert: From a checkpoint's arrays, the module's variables by flat name, such as "params/stem/kernel".
        depth: From a path within the module, its depth for the learning-rate schedules, from 0 to 4.
        options: Which of the keywords "remat" and "adapter_rank" `network` takes.
        mean, std: Of each channel of the images that it was trained on, in [0, 1]. The defaults are ImageNet's.
        smallest_side: Of an image that it can take.
    """

    network: Callable[..., nn.Module]
    strides: tuple[int, ...]
    weights: str = ""
    revision: str | None = None
    convert: Callable[[Weights], Weights] = dict
    depth: Callable[[Path], int] = stage_depth
    options: tuple[str, ...] = ()
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    smallest_side: int = 1

    def build(self, name: str | None = None, **options: Any) -> nn.Module:
        """The module, with those of `options` that it takes."""
        return self.network(name=name, **{key: value for key, value in options.items() if key in self.options})

    def normalise(self, images: Array, dtype: Any) -> Array:
        """uint8 (N, H, W, 1 or 3) -> the module's (N, H, W, 3) input."""
        mean, std = np.array([self.mean, self.std], np.float32)
        return ((images.astype(jnp.float32) / 255 - mean) / std).astype(dtype)
