"""What a model must provide to train, evaluate and export, and how models are found."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import flax.linen as nn
from jax import Array

from cod_jax.aliases import Path, Weights
from cod_jax.backbones import BACKBONE, BackboneSpec
from cod_jax.losses import Loss
from cod_jax.predictions import Predictions
from cod_jax.registry import Registry

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def configured_loss(predictions: Predictions, targets: Mapping[str, Array], config: ConfigDict) -> dict[str, Array]:
    """The losses that the config's `loss` fields choose."""
    return from_fields(Loss, config.loss)(predictions, targets)


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """A model, as published under the `cod_jax.models` entry-point group or in a launch file's `MODELS`.

    Attributes:
        configure: Turns the base config into the model's default one, in place, adding fields under `model`.
        network: From a config and a compute dtype, a module called as `(uint8 NHWC images, train)` -> `Predictions`.
        loss: From predictions, (N, H, W) targets "mask" and "edge" in [0, 1], and the config, each image's loss; or a
            dict of such terms, which are logged and summed.
        depth: From a module's or parameter's path, its depth for the learning-rate schedules. 0 is the shallowest.
        pretrained: Starting weights for part of the network. A non-empty second argument is a local copy of them.
        frozen: Whether the parameter at a path stays as it is.
        has_frozen_encoder: Whether the network's `encode(images)` method depends on frozen weights only. If so its
            result may be cached, and comes back as the network's `features` argument.
        backbone: The spec of the network's module named "backbone", which then gives the depths within that module.
        settings: For "model" and "loss", a dataclass whose fields, defaults and ranges are that section's.
        settle: Fills in, in place, the fields that follow from others, once all overrides have been made.
    """

    configure: Callable[[ConfigDict], None]
    network: Callable[[ConfigDict, Any], nn.Module]
    loss: Callable[[Predictions, Mapping[str, Array], ConfigDict], Array | dict[str, Array]] = configured_loss
    depth: Callable[[Path], int] = lambda path: 0
    pretrained: Callable[[ConfigDict, str], Weights] = lambda config, file: {}
    frozen: Callable[[ConfigDict, Path], bool] = lambda config, path: False
    has_frozen_encoder: Callable[[ConfigDict], bool] = lambda config: False
    backbone: Callable[[ConfigDict], BackboneSpec | None] = lambda config: None
    settings: Mapping[str, type] = dataclasses.field(default_factory=dict, hash=False)
    settle: Callable[[ConfigDict], None] = lambda config: None

    @property
    def sections(self) -> dict[str, type]:
        """`settings`, and the `loss` fields if the config chooses the loss."""
        return {**({"loss": Loss} if self.loss is configured_loss else {}), **self.settings}

    def depth_for(self, config: ConfigDict) -> Callable[[Path], int]:
        """The depth of any path in this config's network."""
        backbone = self.backbone(config)
        return lambda path: backbone.depth(path[1:]) if backbone and path[0] == BACKBONE else self.depth(path)


MODELS: Registry[ModelSpec] = Registry("model", "cod_jax.models")


def find_spec(name: str) -> ModelSpec:
    return MODELS.find(name)


def field_defaults(cls: type) -> dict[str, Any]:
    """A dataclass's or module's defaults as config fields, so that each default is written once."""
    hidden = ("parent", "name", "dtype", "remat") if issubclass(cls, nn.Module) else ()
    fields = dataclasses.fields(cls)
    return {f.name: f.default for f in fields if f.name not in hidden and f.default is not dataclasses.MISSING}


def from_fields(cls: type, fields: ConfigDict, **extra: Any) -> Any:
    """The inverse of `field_defaults`."""
    return cls(**{name: fields[name] for name in field_defaults(cls) if name in fields}, **extra)
