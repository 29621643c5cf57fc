"""What a model must provide to train, evaluate and export, and how installed models are found."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import flax.struct
import numpy as np
from jax import Array

from input_pipeline.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

ENTRY_POINT_GROUP = "cod_jax.models"

Path = tuple[str, ...]
Weights = dict[str, np.ndarray]
"""Variables by flat name, such as "params/backbone/stem0/kernel"."""


class Predictions(flax.struct.PyTreeNode):
    """Float32 logits at the input's size, each (N, H, W).

    Attributes:
        mask: The model's answer.
        auxiliary: Further mask predictions that only the loss sees.
        edge: The object's outline, if the model predicts one.
    """

    mask: Array
    auxiliary: tuple[Array, ...] = ()
    edge: Array | None = None


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """A model, as published under the `cod_jax.models` entry-point group.

    Attributes:
        configure: Turns the base config into the model's default one, in place, adding fields under `model`.
        network: From a config and a compute dtype, a module called as `(uint8 NHWC images, train)` -> `Predictions`.
        loss: From predictions, (N, H, W) targets "mask" and "edge" in [0, 1], and the config, each image's loss.
        depth: From a module's or parameter's path, its depth for the learning-rate schedules. 0 is the shallowest.
        pretrained: Starting weights for part of the network. A non-empty second argument is a local copy of them.
        frozen: Whether the parameter at a path stays as it is.
        has_frozen_encoder: Whether the network's `encode(images)` method depends on frozen weights only. If so its
            result may be cached, and comes back as the network's `features` argument.
    """

    configure: Callable[[ConfigDict], None]
    network: Callable[[ConfigDict, Any], nn.Module]
    loss: Callable[[Predictions, Mapping[str, Array], ConfigDict], Array]
    depth: Callable[[Path], int] = lambda path: 0
    pretrained: Callable[[ConfigDict, str], Weights] = lambda config, file: {}
    frozen: Callable[[ConfigDict, Path], bool] = lambda config, path: False
    has_frozen_encoder: Callable[[ConfigDict], bool] = lambda config: False


def find_spec(name: str) -> ModelSpec:
    """The installed model of this name."""
    models = entry_points(group=ENTRY_POINT_GROUP)
    if name not in models.names:
        raise UserError(f"No model named {name!r} is installed. Installed models: {', '.join(sorted(models.names))}.")
    return models[name].load()


def field_defaults(cls: type, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    """A dataclass's or module's defaults as config fields, so that each default is written once."""
    hidden = ("parent", "name", "dtype", "remat", *skip)
    return {field.name: field.default for field in dataclasses.fields(cls) if field.name not in hidden}


def from_fields(cls: type, fields: ConfigDict, **extra: Any) -> Any:
    """The inverse of `field_defaults`."""
    return cls(**{name: fields[name] for name in field_defaults(cls) if name in fields}, **extra)
